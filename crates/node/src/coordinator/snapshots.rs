//! The versions at which all of a replica's tables show the same moment of its source.
//!
//! Delta Lake commits each table on its own, so their latest versions may not.

use std::collections::BTreeMap;
use std::time::Instant;

use millrace_core::{Stamp, TableId};
use serde::Serialize;

use super::Coordinator;
use crate::load::Refusal;

/// The answer to `GET /api/{db}/snapshot`.
#[derive(Serialize)]
pub(crate) struct Snapshot {
    position: String,
    tables: BTreeMap<String, u64>,
}

/// The last such moment.
pub(super) struct Consistent {
    position: String,
    /// Each with the stamp of its last batch, and a version that has just that batch's rows.
    tables: Vec<(TableId, Stamp, u64)>,
    /// When a table first went on, after which the version here ages towards its removal.
    left: Option<Instant>,
}

impl Coordinator {
    pub(super) fn handle_consistent(&self, replica: &str, position: String) {
        let tables = self
            .tables_of(replica)
            .into_iter()
            .map(|each| (each.id, each.summary().position, each.summary().version));
        self.consistent
            .borrow_mut()
            .insert(replica.into(), Consistent { position, tables: tables.collect(), left: None });
    }

    pub(super) fn handle_leaving_snapshot(&self, replica: &str) {
        if let Some(consistent) = self.consistent.borrow_mut().get_mut(replica) {
            self.follow_compactions(consistent);
            consistent.left.get_or_insert_with(Instant::now);
        }
    }

    fn follow_compactions(&self, consistent: &mut Consistent) {
        for (id, stamp, version) in &mut consistent.tables {
            let latest = self.table(*id).map(|publisher| publisher.summary());
            *version = latest
                .filter(|latest| latest.position == *stamp)
                .map_or(*version, |latest| latest.version);
        }
    }

    pub(super) fn snapshot(&self, database: &str) -> Result<Snapshot, Refusal> {
        let replica = self.context.replicas.of_database(database);
        let replica = replica
            .ok_or_else(|| Refusal::NotFound(format!("no replica has the database {database}")))?;
        let none_yet = || {
            Refusal::Unavailable(format!(
                "the tables of {database} are not at one position just now; see the replica's status"
            ))
        };
        let mut all = self.consistent.borrow_mut();
        let consistent = all.get_mut(&replica).ok_or_else(none_yet)?;
        self.follow_compactions(consistent);
        let (mut tables, default_retention) = (BTreeMap::new(), self.context.config.retention());
        for &(id, _, version) in &consistent.tables {
            let table = self.table(id).ok_or_else(none_yet)?.table();
            // Its reader needs time too.
            let age_max = table.spec.properties.retention().unwrap_or(default_retention) / 2;
            if consistent.left.is_some_and(|left| left.elapsed() > age_max) {
                return Err(none_yet());
            } else if table.spec.name.database == database {
                tables.insert(table.spec.name.table.clone(), version);
            }
        }
        Ok(Snapshot { position: consistent.position.clone(), tables })
    }
}
