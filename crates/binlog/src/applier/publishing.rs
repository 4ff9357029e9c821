//! Closes a batch: one commit for each table that it changed.

use std::collections::BTreeMap;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use millrace_core::lock;
use millrace_schema::{Table, TableName, TableSpec};

use super::follower::Follower;
use super::{Applier, Batch, IDLE_TABLE_INTERVAL};
use crate::changes::read_batches;
use crate::definition::{SourceTable, target_name};
use crate::destination::{Bookmark, Reached, Update};
use crate::error::{Error, Result};
use crate::replica::Context;

type Targets = BTreeMap<TableName, Arc<Table>>;

impl Applier<'_> {
    pub(super) fn reached(&self) -> Reached {
        let oldest_undecided = self.undecided.values().min_by_key(|(.., group)| group);
        Reached {
            position: self.position.clone(),
            undecided_from: oldest_undecided.map(|(_, before, _)| before.clone()),
        }
    }

    /// Only between groups, or before the one statement of a group.
    pub(super) fn publish(&mut self) -> Result<()> {
        let reached = Rc::new(self.reached());
        let stores_all = Instant::now() >= self.idle_tables_due;
        let (mut updates, mut current, mut copied, mut invalid_dates) =
            (Vec::new(), Vec::new(), Vec::new(), 0);
        for (name, follower) in &mut self.members.followers {
            if !follower.catch_up(&self.position, &self.boundary) {
                continue;
            }
            copied.extend(follower.copy.is_some().then(|| name.clone()));
            invalid_dates += std::mem::take(&mut follower.writer.invalid_dates);
            if follower.is_changed || stores_all && follower.stored.as_ref() != Some(&reached) {
                let update =
                    follower.take_update(self.context, name, &mut self.members.targets, &reached);
                updates.push(update.map_err(|error| error.about(name))?);
            }
            current.push(self.members.targets[&target_name(name)].id);
        }
        let is_consistent = current.len() == self.members.followers.len()
            && !self.members.awaits_copies()
            && !self.has_copies_to_take_in;
        let (has_changes, position) = (!updates.is_empty(), self.position.to_string());
        self.context.destination.commit(updates, is_consistent.then(|| position.clone()))?;

        self.memory.reached.extend(current.into_iter().map(|id| (id, reached.clone())));
        copied.iter().try_for_each(|name| self.members.forget_copy(name))?;
        if stores_all {
            self.idle_tables_due = Instant::now() + IDLE_TABLE_INTERVAL;
        }
        let batch = std::mem::replace(&mut self.batch, Batch::open());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut status = lock(&self.context.status);
        status.position = Some(position);
        status.lag_seconds =
            batch.behind_since.map(|time| now.saturating_sub(time.into())).or(status.lag_seconds);
        status.batches += u64::from(has_changes);
        status.transactions += batch.transactions;
        status.row_changes += batch.row_changes;
        status.invalid_dates += invalid_dates;
        Ok(())
    }
}

impl Follower {
    fn take_update(
        &mut self,
        context: &Context,
        name: &TableName,
        targets: &mut Targets,
        reached: &Rc<Reached>,
    ) -> Result<Update> {
        let (copy, target) = (self.copy.take(), target_name(name));
        if copy.is_some() {
            let table = table_for_copy(context, &self.definition, &target, targets.get(&target))?;
            targets.insert(target.clone(), table);
        }
        let bookmark = Bookmark {
            source: name.clone(),
            reached: Reached::clone(reached),
            copy: self.copy_id,
            schema_version: targets[&target].schema_version,
            definition: self.definition.clone(),
        };
        self.seal()?;
        let copied = copy
            .as_ref()
            .map(|_| File::open(context.copies.rows_path(name)).and_then(read_batches))
            .transpose()?;
        (self.is_changed, self.stored) = (false, Some(reached.clone()));
        Ok(Update {
            table: targets[&target].id,
            bookmark: serde_json::to_string(&bookmark).expect("it is plain data"),
            replaces_with: std::mem::take(&mut self.is_cleared)
                .then(|| copy.map_or(0, |copy| copy.rows)),
            batches: Box::new(
                copied.into_iter().flatten().chain(self.take_changes().into_batches()?),
            ),
        })
    }
}

/// A table that is there already keeps its identity and its history, whatever its columns become.
fn table_for_copy(
    context: &Context,
    definition: &SourceTable,
    name: &TableName,
    existing: Option<&Arc<Table>>,
) -> Result<Arc<Table>> {
    let Some(existing) = existing else {
        let spec =
            TableSpec::of_successors(name.clone(), definition.successors()).map_err(Error::Halt)?;
        return Ok(context.destination.create(spec)?);
    };
    let next = Arc::new(existing.replaced_by(definition.successors()).map_err(Error::Halt)?);
    if next != *existing {
        context.destination.redefine(next.clone())?;
    }
    Ok(next)
}
