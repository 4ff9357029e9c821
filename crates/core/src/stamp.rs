//! Points on the node's clock, which order every write.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Slot, TxnId, WriterId};

/// Nanoseconds since the Unix epoch on a node-wide clock that never goes back.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Stamp(pub u64);

impl Stamp {
    /// Earlier than any write.
    pub const ZERO: Self = Self(0);
    /// Later than any write: no deadline.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time from `earlier` to this stamp, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl From<SystemTime> for Stamp {
    fn from(time: SystemTime) -> Self {
        Self::ZERO + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

impl Add<Duration> for Stamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Stamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Turns clock readings into one shard's strictly increasing stamps and transaction ids.
#[derive(Debug)]
pub struct Stamper {
    slot: Slot,
    last_stamp: Stamp,
    last_txn_tick: u64,
}

impl Stamper {
    /// `slot` is one that the shard owns; it makes the shard's transaction ids its own.
    pub fn new(slot: Slot) -> Self {
        Self { slot, last_stamp: Stamp::ZERO, last_txn_tick: 0 }
    }

    /// A stamp later than every one given or passed before.
    pub fn stamp(&mut self, now: Stamp) -> Stamp {
        self.last_stamp = now.max(Stamp(self.last_stamp.0 + 1));
        self.last_stamp
    }

    /// Promises that no later stamp is at or before `cut`.
    pub fn pass(&mut self, cut: Stamp) {
        self.last_stamp = self.last_stamp.max(cut);
    }

    /// An id that no shard has given or will give.
    pub fn txn_id(&mut self, now: Stamp) -> TxnId {
        self.txn_id_in(self.slot, now)
    }

    /// The same, in another of the shard's slots.
    pub fn txn_id_in(&mut self, slot: Slot, now: Stamp) -> TxnId {
        self.last_txn_tick = (now.0 >> Slot::BITS).max(self.last_txn_tick + 1);
        TxnId(self.last_txn_tick << Slot::BITS | slot.index() as u64)
    }

    /// An id for a new writer, which this shard owns.
    pub fn writer_id(&mut self, now: Stamp) -> WriterId {
        WriterId(self.txn_id(now).0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_increase_on_a_clock_that_stands_still_and_past_a_cut() {
        let mut stamper = Stamper::new(Slot::from_low_bits(0));
        assert_eq!(stamper.stamp(Stamp(10)), Stamp(10));
        assert_eq!(stamper.stamp(Stamp(10)), Stamp(11));
        stamper.pass(Stamp(50));
        assert_eq!(stamper.stamp(Stamp(20)), Stamp(51));
    }

    #[test]
    fn txn_ids_differ_and_name_their_slot() {
        let slot = Slot::from_low_bits(7);
        let mut stamper = Stamper::new(slot);
        let (first, second) = (stamper.txn_id(Stamp(5000)), stamper.txn_id(Stamp(5000)));
        assert!(first < second);
        assert_eq!((first.slot(), second.slot()), (slot, slot));
    }
}
