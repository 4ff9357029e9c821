//! When a shard's open transactions run out of time.
//!
//! Leases are checked on a tick, and only time in which the shard ran counts against them. After
//! a pause, or a start-up, renewals may be waiting unread.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Stamp, TxnId};

/// Why a transaction is to be aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// Nobody renewed it.
    Lease,
    /// It was not decided by its deadline.
    Deadline,
}

struct Entry {
    lease: Duration,
    renewed: Stamp,
    deadline: Stamp,
}

/// The transactions that can expire.
pub struct Leases {
    tick: Duration,
    last_tick: Stamp,
    entries: BTreeMap<TxnId, Entry>,
}

impl Leases {
    /// A transaction expires within `tick` of its time.
    pub fn new(tick: Duration) -> Self {
        Self { tick, last_tick: Stamp::ZERO, entries: BTreeMap::default() }
    }

    /// Sets a transaction's limits, with a fresh lease. Without either it is never aborted.
    pub fn handle_terms(
        &mut self,
        txn: TxnId,
        lease: Option<Duration>,
        deadline: Stamp,
        now: Stamp,
    ) {
        if self.entries.is_empty() {
            self.last_tick = now;
        }
        self.handle_ended(txn);
        if lease.is_some() || deadline != Stamp::NEVER {
            let lease = lease.unwrap_or(Duration::MAX);
            self.entries.insert(txn, Entry { lease, renewed: now, deadline });
        }
    }

    /// Starts its lease again.
    pub fn handle_renewal(&mut self, txn: TxnId, now: Stamp) {
        self.entries.entry(txn).and_modify(|entry| entry.renewed = now);
    }

    /// Forgets it.
    pub fn handle_ended(&mut self, txn: TxnId) {
        self.entries.remove(&txn);
    }

    /// When to call [`Self::poll_expired`].
    pub fn next_due(&self) -> Option<Stamp> {
        (!self.entries.is_empty()).then(|| self.last_tick + self.tick)
    }

    /// The transactions to abort, which are reported again until they have ended. One that
    /// `is_busy` with a request has its lease renewed.
    pub fn poll_expired(
        &mut self,
        now: Stamp,
        is_busy: impl Fn(TxnId) -> bool,
    ) -> Vec<(TxnId, Expiry)> {
        let pause = now.since(self.last_tick + 2 * self.tick);
        self.last_tick = now;
        let mut expired = Vec::new();
        for (&txn, entry) in &mut self.entries {
            entry.renewed = if is_busy(txn) { now } else { now.min(entry.renewed + pause) };
            if now >= entry.deadline {
                expired.push((txn, Expiry::Deadline));
            } else if now.since(entry.renewed) >= entry.lease {
                expired.push((txn, Expiry::Lease));
            }
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_nanos(10);
    const LEASE: Option<Duration> = Some(Duration::from_nanos(100));

    /// Ticks up to `end`, and returns when each transaction expired.
    fn run(leases: &mut Leases, end: u64, renews: TxnId) -> Vec<(u64, TxnId, Expiry)> {
        let mut all = Vec::new();
        while let Some(now) = leases.next_due().filter(|due| due.0 <= end) {
            leases.handle_renewal(renews, now);
            for (txn, expiry) in leases.poll_expired(now, |txn| txn == TxnId(9)) {
                leases.handle_ended(txn);
                all.push((now.0, txn, expiry));
            }
        }
        all
    }

    #[test]
    fn a_lease_ends_unless_renewed_or_busy_and_a_deadline_ends_regardless() {
        let mut leases = Leases::new(TICK);
        leases.handle_terms(TxnId(1), LEASE, Stamp::NEVER, Stamp(0));
        leases.handle_terms(TxnId(2), LEASE, Stamp(500), Stamp(0));
        leases.handle_terms(TxnId(9), LEASE, Stamp::NEVER, Stamp(0));
        let expected = [(100, TxnId(1), Expiry::Lease), (500, TxnId(2), Expiry::Deadline)];
        assert_eq!(run(&mut leases, 2000, TxnId(2)), expected);
    }

    #[test]
    fn a_transaction_without_limits_needs_no_tick() {
        let mut leases = Leases::new(TICK);
        leases.handle_terms(TxnId(1), LEASE, Stamp(500), Stamp(0));
        leases.handle_terms(TxnId(1), None, Stamp::NEVER, Stamp(1));
        assert_eq!(leases.next_due(), None);
    }

    #[test]
    fn a_pause_of_the_shard_does_not_count() {
        let mut leases = Leases::new(TICK);
        leases.handle_terms(TxnId(1), LEASE, Stamp::NEVER, Stamp(0));
        assert_eq!(leases.poll_expired(Stamp(5000), |_| false), []);
        assert_eq!(run(&mut leases, 9000, TxnId(0)), [(5080, TxnId(1), Expiry::Lease)]);
    }
}
