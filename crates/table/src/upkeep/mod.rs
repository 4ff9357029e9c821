//! Keeps a table healthy: compaction, expiry of partitions, checkpoints and vacuum.
//!
//! The table's writer plans a [`Chore`], which then runs beside its commits, and takes back the
//! outcome. A table has one chore at a time.

mod pace;
mod policy;
mod rewrite;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use millrace_schema::Table;

pub use self::pace::Pace;
pub(crate) use self::pace::Pacer;
pub(crate) use self::policy::pack;
pub(crate) use self::rewrite::{Rewrite, Rewritten};
use crate::delta::{Operation, Vacuum, now_millis};
use crate::partition::{oldest_live_period, period_of};
use crate::sites::{Removal, is_versioned};
use crate::{DeltaTable, TableError};

/// A partition counts as quiet once it has had no new file for this long, or for the retention.
const QUIET_AFTER: Duration = Duration::from_secs(300);
/// A chore is holding up the next once so many commits have passed it.
const COMMITS_PER_CHORE_MAX: u64 = 64;
/// Reading less takes little time and memory.
const HEAVY_SIZE_MIN: u64 = 1 << 20;

/// Work that needs no hold on its table.
pub struct Chore(Work);

enum Work {
    Rewrite(Vec<Rewrite>),
    Vacuum(Vacuum),
}

/// For [`DeltaTable::absorb`]. Dropping it removes what the chore wrote.
pub struct ChoreOutcome(Outcome);

enum Outcome {
    Rewritten(Vec<Rewritten>),
    Vacuumed { oldest_version: u64 },
}

impl Chore {
    /// Whether it takes as much memory as encoding a large batch does.
    pub fn is_heavy(&self) -> bool {
        let Work::Rewrite(rewrites) = &self.0 else { return false };
        let inputs = rewrites.iter().flat_map(|rewrite| &rewrite.inputs);
        inputs.map(|file| file.add.size).sum::<u64>() >= HEAVY_SIZE_MIN
    }

    /// Does the work. It changes nothing that a kept version needs.
    pub fn run(self, pace: &Pace) -> Result<ChoreOutcome, TableError> {
        let pacer = &mut Pacer::new(Some(pace));
        Ok(ChoreOutcome(match self.0 {
            Work::Rewrite(rewrites) => Outcome::Rewritten(
                rewrites.into_iter().map(|each| each.run(pacer)).collect::<Result<_, _>>()?,
            ),
            Work::Vacuum(vacuum) => Outcome::Vacuumed { oldest_version: vacuum.run(pacer)? },
        }))
    }
}

impl DeltaTable {
    /// Writes a checkpoint, if one is due by the number of commits.
    pub fn checkpoint_if_due(&mut self) -> Result<(), TableError> {
        self.log.checkpoint_if_due()
    }

    /// Drops expired partitions, and returns the routine chore that is due next, if one is.
    pub fn plan_chore(
        &mut self,
        table: &Arc<Table>,
        retention: Duration,
    ) -> Result<Option<Chore>, TableError> {
        self.refresh(table)?;
        self.planned_at = self.log.version();
        let is_convertible = self.log.schema_version() >= table.oldest_compatible_version;
        if is_convertible {
            self.converted.clear();
            if self.log.check_may_remove().is_ok() {
                self.expire_partitions(table)?;
            }
            self.tidy_tombstones(table, retention)?;
        }
        let oldest_needed = self.oldest_needed_version()?;
        let orphans = self.orphans.take_if(|orphans| orphans.is_due());
        let sweep = orphans.and_then(|orphans| self.log.plan_sweep(orphans));
        if let Some(vacuum) = sweep.map_or_else(
            || self.log.plan_vacuum(retention, oldest_needed),
            |sweep| Ok(Some(sweep)),
        )? {
            return Ok(Some(Chore(Work::Vacuum(vacuum))));
        }
        let quiet_since = now_millis() - QUIET_AFTER.min(retention).as_millis() as i64;
        let mut partitions = self.log.files.by_partition_and_origin();
        partitions.sort_by_key(|files| std::cmp::Reverse(files.len()));
        let due = partitions.into_iter().filter(|_| is_convertible).filter_map(|files| {
            let is_quiet = files.iter().all(|file| file.add.modification_time < quiet_since);
            policy::next_compaction(&files, is_quiet)
        });
        Ok(self.chores(table, due).into_iter().next())
    }

    /// Whether no chore can fall due before the next commit.
    pub fn is_at_rest(&self, table: &Table) -> bool {
        self.log.is_vacuumed()
            && self.orphans.is_none()
            && self.sites.tombstones.is_empty()
            && table.spec.properties.live_partitions().is_none()
    }

    /// Whether the writes are outrunning the chore that was planned last.
    pub fn is_chore_overdue(&self) -> bool {
        let totals = self.log.totals();
        self.log.version() >= self.planned_at + COMMITS_PER_CHORE_MAX
            || totals.masked_rows > totals.rows
    }

    /// The chores of `OPTIMIZE TABLE`.
    pub fn plan_optimize(&mut self, table: &Arc<Table>) -> Result<Vec<Chore>, TableError> {
        self.refresh(table)?;
        let partitions = self.log.files.by_partition_and_origin().into_iter();
        let groups = partitions.flat_map(|files| policy::full_compaction(&files));
        Ok(self.chores(table, groups))
    }

    /// Chores that convert the files ahead of an `ALTER TABLE`, whose commit then has only the files
    /// left that came meanwhile. There are none unless `altered` follows straight on `table`.
    pub fn plan_conversion(
        &mut self,
        table: &Arc<Table>,
        altered: &Arc<Table>,
    ) -> Result<Vec<Chore>, TableError> {
        self.refresh(table)?;
        self.log.check_may_remove()?;
        self.catch_up(table)?;
        self.converted.clear();
        // Its history would say that the files' version has the new names already.
        if altered.oldest_compatible_version != self.log.schema_version() + 1 {
            return Ok(Vec::new());
        }
        Ok(self
            .chores(altered, self.log.files.by_partition_and_origin().into_iter().flat_map(pack)))
    }

    fn chores(
        &self,
        table: &Arc<Table>,
        groups: impl Iterator<Item = policy::Group>,
    ) -> Vec<Chore> {
        let rewrite = |inputs| self.rewrite(table, self.log.schema_version(), inputs);
        let bundles = policy::bundle(groups).into_iter();
        bundles
            .map(|groups| Chore(Work::Rewrite(groups.into_iter().map(rewrite).collect())))
            .collect()
    }

    /// Commits what a chore has made, as no change to the data.
    pub fn absorb(&mut self, table: &Arc<Table>, outcome: ChoreOutcome) -> Result<(), TableError> {
        self.refresh(table)?;
        match outcome.0 {
            Outcome::Vacuumed { oldest_version } => self.log.handle_vacuumed(oldest_version),
            Outcome::Rewritten(all) if all[0].plan.is_conversion() => self.converted.extend(all),
            Outcome::Rewritten(_) if self.awaits_replica(table) => {}
            // The table has got a twin since, and the rows would lose their age.
            Outcome::Rewritten(all)
                if !is_versioned(&all[0].plan.table.spec) && self.stamping(table).is_some() => {}
            Outcome::Rewritten(all) => {
                // Columns that the table has gained must be in the log before they are in a file.
                self.catch_up(table)?;
                all.into_iter().for_each(|each| each.install(&mut self.log.files, &mut self.index));
                self.commit_if_changed(table, Operation::Optimize)?;
            }
        }
        Ok(())
    }

    fn expire_partitions(&mut self, table: &Arc<Table>) -> Result<(), TableError> {
        let names = self.log.files.iter().filter_map(|(_, file)| file.add.partition());
        let Some(oldest) = oldest_live_period(&table.spec, names, now_millis() * 1000) else {
            return Ok(());
        };
        let mut expired = BTreeSet::new();
        let doomed = self.rows_of_partitions(table, |name| {
            let is_expired = period_of(name).is_some_and(|period| *period < *oldest);
            expired.extend(is_expired.then(|| name.to_owned()));
            is_expired
        })?;
        self.remove_rows(table, doomed, Some(Removal::Partitions(expired.into_iter().collect())))
            .map(drop)
    }
}
