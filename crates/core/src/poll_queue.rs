//! The slow poll that covers a lost push: one per awaited transaction, however many wait for it.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;

use crate::{Stamp, TableId, TxnId};

/// After this many unanswered polls in a row, waiters are told that publishing timed out.
const FAILURES_MAX: u32 = 2;

/// What the coordinator needs to answer a poll without keeping state per transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PollTarget {
    /// The transaction asked about.
    pub txn: TxnId,
    /// Its table.
    pub table: TableId,
    /// The stamp of its first write.
    pub opened: Stamp,
}

/// One shard's timer queue of polls.
pub struct PollQueue {
    interval: Duration,
    /// In order of time, since every poll is scheduled one interval from its `now`.
    timers: VecDeque<(Stamp, PollTarget)>,
    /// Failures in a row of each transaction that has a timer or a poll in flight.
    failures: HashMap<TxnId, u32>,
}

impl PollQueue {
    /// A queue that waits `interval` before each poll.
    pub fn new(interval: Duration) -> Self {
        Self { interval, timers: VecDeque::new(), failures: HashMap::default() }
    }

    /// Starts polling for a transaction, unless that is under way.
    pub fn handle_subscribed(&mut self, target: PollTarget, now: Stamp) {
        self.failures.entry(target.txn).or_insert_with(|| {
            self.timers.push_back((now + self.interval, target));
            0
        });
    }

    /// When [`Self::poll_due`] is next worth calling.
    pub fn next_due(&self) -> Option<Stamp> {
        self.timers.front().map(|&(due, _)| due)
    }

    /// The next poll to send. Transactions that nobody awaits any more leave the queue.
    pub fn poll_due(
        &mut self,
        now: Stamp,
        is_awaited: impl Fn(TxnId) -> bool,
    ) -> Option<PollTarget> {
        while self.next_due()? <= now {
            let (_, target) = self.timers.pop_front()?;
            if is_awaited(target.txn) {
                return Some(target);
            }
            self.failures.remove(&target.txn);
        }
        None
    }

    /// Schedules the poll after this one. Returns whether too many in a row went unanswered.
    #[must_use]
    pub fn handle_result(&mut self, target: PollTarget, answered: bool, now: Stamp) -> bool {
        self.timers.push_back((now + self.interval, target));
        let failures = self.failures.entry(target.txn).or_default();
        *failures = if answered { 0 } else { *failures + 1 };
        *failures >= FAILURES_MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: PollTarget =
        PollTarget { txn: TxnId(1), table: TableId::from_u128(1), opened: Stamp(0) };

    #[test]
    fn many_subscribers_share_one_poll_per_interval() {
        let mut queue = PollQueue::new(Duration::from_nanos(100));
        let mut polls = Vec::new();
        for now in (0..1000).map(Stamp) {
            if now.0 < 350 {
                queue.handle_subscribed(TARGET, now);
            }
            while let Some(target) = queue.poll_due(now, |_| now.0 < 350) {
                polls.push(now.0);
                assert!(!queue.handle_result(target, true, now));
            }
        }
        assert_eq!(polls, [100, 200, 300]);
        assert!(queue.next_due().is_none() && queue.failures.is_empty());
    }

    #[test]
    fn only_failures_in_a_row_give_up() {
        let mut queue = PollQueue::new(Duration::from_nanos(1));
        let gave_up =
            [false, true, false, false].map(|ok| queue.handle_result(TARGET, ok, Stamp(0)));
        assert_eq!(gave_up, [false, false, false, true]);
    }
}
