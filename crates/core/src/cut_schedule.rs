//! When each table's batch is cut.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use crate::{Notice, Stamp, TableId};

/// The node's rules for cutting batches.
#[derive(Clone, Copy, Debug)]
pub struct CutPolicy {
    /// The pause after a table's last commit, unless the table sets its own.
    pub interval: Duration,
    /// A batch of this size is cut without waiting.
    pub batch_bytes: usize,
    /// Intervals stretch so that all active tables together stay near this rate.
    pub commits_per_second: u32,
}

struct Table {
    interval: Duration,
    last_commit: Stamp,
    pending_bytes: usize,
    /// The earliest deadline of the writes since the last cut, if there were any.
    pending: Option<Stamp>,
    publishing: bool,
    /// Its key in `CutSchedule::queue`.
    due: Option<Stamp>,
}

/// Decides which tables to cut. A table has one batch in flight at a time.
pub struct CutSchedule {
    policy: CutPolicy,
    tables: HashMap<TableId, Table>,
    queue: BTreeSet<(Stamp, TableId)>,
    publishing_count: usize,
}

impl CutSchedule {
    /// A schedule without tables.
    pub fn new(policy: CutPolicy) -> Self {
        Self { policy, tables: HashMap::default(), queue: BTreeSet::new(), publishing_count: 0 }
    }

    /// Adds a table, with its own interval if it has one.
    pub fn add_table(&mut self, id: TableId, interval: Option<Duration>) {
        let table = Table {
            interval: interval.unwrap_or(self.policy.interval),
            last_commit: Stamp::ZERO,
            pending_bytes: 0,
            pending: None,
            publishing: false,
            due: None,
        };
        self.tables.insert(id, table);
    }

    /// Gives a table another interval of its own, or none.
    pub fn set_interval(&mut self, id: TableId, interval: Option<Duration>) {
        let Some(table) = self.tables.get_mut(&id) else { return };
        table.interval = interval.unwrap_or(self.policy.interval);
        self.reschedule(id);
    }

    /// Forgets a table; later events about it are ignored.
    pub fn remove_table(&mut self, id: TableId) {
        let Some(table) = self.tables.remove(&id) else { return };
        self.publishing_count -= usize::from(table.publishing);
        if let Some(due) = table.due {
            self.queue.remove(&(due, id));
        }
    }

    /// A shard has writes for the table.
    pub fn handle_notice(&mut self, id: TableId, notice: Notice) {
        let Some(table) = self.tables.get_mut(&id) else { return };
        table.pending_bytes += notice.new_bytes;
        table.pending = Some(table.pending.map_or(notice.deadline, |old| old.min(notice.deadline)));
        self.reschedule(id);
    }

    /// The table's batch is done with; `committed_at` is `None` if it held nothing to commit.
    pub fn handle_published(&mut self, id: TableId, committed_at: Option<Stamp>) {
        let Some(table) = self.tables.get_mut(&id) else { return };
        table.publishing = false;
        table.last_commit = committed_at.unwrap_or(table.last_commit);
        self.publishing_count -= 1;
        self.reschedule(id);
    }

    /// Other nodes are making a commit to the table, so its pause starts again.
    pub fn handle_shared_commit(&mut self, id: TableId, now: Stamp) {
        self.tables.entry(id).and_modify(|table| table.last_commit = now);
    }

    /// When [`Self::poll_due`] next has a table to return.
    pub fn next_due(&self) -> Option<Stamp> {
        self.queue.first().map(|&(due, _)| due)
    }

    /// The next table to cut now. It is not returned again before [`Self::handle_published`].
    pub fn poll_due(&mut self, now: Stamp) -> Option<TableId> {
        self.next_due().filter(|&due| due <= now)?;
        let (_, id) = self.queue.pop_first()?;
        let table = self.tables.get_mut(&id)?;
        *table = Table { pending_bytes: 0, pending: None, publishing: true, due: None, ..*table };
        self.publishing_count += 1;
        Some(id)
    }

    fn reschedule(&mut self, id: TableId) {
        let Some(table) = self.tables.get_mut(&id).filter(|table| !table.publishing) else {
            return;
        };
        let Some(deadline) = table.pending else { return };
        let active = (self.queue.len() + self.publishing_count) as u32;
        let stretched = Duration::from_secs(1) * active / self.policy.commits_per_second;
        let due = if table.pending_bytes >= self.policy.batch_bytes {
            Stamp::ZERO
        } else {
            deadline.min(table.last_commit + table.interval.max(stretched))
        };
        if let Some(old) = table.due.replace(due) {
            self.queue.remove(&(old, id));
        }
        self.queue.insert((due, id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: TableId = TableId::from_u128(0);
    const PATIENT: Notice = Notice { new_bytes: 10, deadline: Stamp::NEVER };

    fn at(millis: u64) -> Stamp {
        Stamp::ZERO + Duration::from_millis(1_000_000 + millis)
    }

    fn schedule(tables: u128) -> CutSchedule {
        let interval = Duration::from_millis(200);
        let mut schedule =
            CutSchedule::new(CutPolicy { interval, batch_bytes: 100, commits_per_second: 100 });
        (0..tables).for_each(|id| schedule.add_table(TableId::from_u128(id), None));
        schedule
    }

    /// One table that committed at time 0 and has a further write.
    fn busy_table() -> CutSchedule {
        let mut schedule = schedule(1);
        schedule.handle_notice(TABLE, PATIENT);
        assert_eq!(schedule.poll_due(at(0)), Some(TABLE), "a lone write publishes at once");
        schedule.handle_notice(TABLE, PATIENT);
        assert_eq!(schedule.next_due(), None, "one batch at a time");
        schedule.handle_published(TABLE, Some(at(0)));
        schedule
    }

    #[test]
    fn the_next_cut_comes_one_interval_after_the_commit() {
        let mut schedule = busy_table();
        assert_eq!(schedule.poll_due(at(199)), None);
        assert_eq!(schedule.poll_due(at(200)), Some(TABLE));
        schedule.handle_published(TABLE, Some(at(201)));
        assert_eq!(schedule.next_due(), None, "an idle table is never cut");
    }

    #[test]
    fn a_deadline_or_a_full_batch_cuts_sooner() {
        let mut schedule = busy_table();
        schedule.handle_notice(TABLE, Notice { new_bytes: 0, deadline: at(50) });
        schedule.handle_notice(TABLE, Notice { new_bytes: 0, deadline: at(5000) });
        assert_eq!(schedule.next_due(), Some(at(50)));
        schedule.handle_notice(TABLE, Notice { new_bytes: 90, ..PATIENT });
        assert_eq!(schedule.poll_due(at(1)), Some(TABLE));
    }

    #[test]
    fn many_active_tables_stay_near_the_commit_budget() {
        let mut schedule = schedule(1000);
        (0..1000).for_each(|id| schedule.handle_notice(TableId::from_u128(id), PATIENT));
        let mut commits = 0;
        for millis in 0..100_000 {
            while let Some(table) = schedule.poll_due(at(millis)) {
                schedule.handle_notice(table, PATIENT);
                schedule.handle_published(table, Some(at(millis)));
                commits += 1;
            }
        }
        assert!((10_000..=11_000).contains(&commits), "{commits} commits in 100 s");
    }
}
