//! The committer of a cluster's node, which writes its own files and offers them to the leader.

use std::sync::Arc;
use std::time::Duration;

use millrace_core::Stamp;
use millrace_schema::Table;
use millrace_table::{DeltaLog, Offer, Orphans, TableFolder, write_part};

use super::delta::files;
use super::{Commit, Committer, Part, SinkError, Summary};
use crate::cluster::Membership;

pub(super) struct Offerer {
    membership: Arc<Membership>,
    folder: TableFolder,
    /// It may be behind the table's. The leader then refuses the offer, and this is opened again.
    position: Stamp,
    orphan_grace: Duration,
    orphans: Option<Orphans>,
    /// As of the last commit.
    table: Option<Arc<Table>>,
}

impl Offerer {
    pub fn open(
        membership: &Arc<Membership>,
        folder: TableFolder,
        table: &Table,
        orphan_grace: Duration,
    ) -> Result<Self, SinkError> {
        // Writing a batch's files again would be in vain.
        membership.check_has_had_leader()?;
        let position = match table.takes_blind_appends() {
            true => DeltaLog::open(&folder, table)?.position_of(membership.id),
            false => Stamp::ZERO,
        };
        let membership = membership.clone();
        Ok(Self { membership, folder, position, orphan_grace, orphans: None, table: None })
    }

    fn offer_for(&self, commit: &Commit<'_>) -> Result<Offer, SinkError> {
        let (from, to, mut parts) = (self.position, commit.position, Vec::new());
        for part in commit.parts {
            parts.push((part.schema_version, str::from_utf8(part.content.bytes())?.into()));
        }
        if commit.rows.is_empty() {
            return Ok(Offer { from, to, parts });
        }
        // The files of an offer that has failed must stay, in case it lands after all.
        let unsettled = self.membership.unsettled_offer(commit.table.id);
        if let Some(offer) = unsettled.filter(|offer| (offer.from, offer.to) == (from, to)) {
            return Ok(offer);
        }
        let files = write_part(&self.folder, commit.table, commit.mutations())?;
        Ok(Offer {
            from,
            to,
            parts: vec![(commit.table.schema_version, serde_json::to_string(&files)?)],
        })
    }
}

impl Committer for Offerer {
    fn summary(&self) -> Summary {
        // Definitions are for the owner to commit.
        Summary { position: self.position, schema_version: u32::MAX, ..Summary::default() }
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<(), SinkError> {
        self.membership.offer(commit.table.id, self.offer_for(commit)?)?;
        (self.position, self.table) = (commit.position, Some(commit.table.clone()));
        Ok(())
    }

    fn upkeep(&mut self) -> Result<(), SinkError> {
        if let Some(table) = self.table.clone()
            && let Some(orphans) = self.orphans.take_if(|orphans| orphans.is_due())
        {
            let folder = self.folder.clone();
            // It may read every kept commit, which the next batch need not wait for.
            self.membership.in_background(move || {
                if let Err(error) = DeltaLog::open(&folder, &table).and_then(|log| orphans.sweep(&log)) {
                    tracing::warn!(table = %table.spec.name, %error, "cannot remove files that were never committed");
                }
            });
        }
        Ok(())
    }

    fn remove_orphans(&mut self, staged: &[Part]) -> Result<(), SinkError> {
        self.orphans = Some(Orphans::find(&self.folder, &files(staged)?, self.orphan_grace)?);
        Ok(())
    }
}
