//! Native writers: the last sequence number of each is what makes a resend load once.

use std::time::Duration;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Slot, Stamp};

/// Names a writer. Its low bits are its slot, so the id alone finds the owning shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriterId(pub u64);

impl WriterId {
    /// The slot whose shard serves this writer.
    pub fn slot(self) -> Slot {
        Slot::from_low_bits(self.0)
    }

    /// The id under which a user's writer of this name is kept, in the same slot. Otherwise one user
    /// could take another's sequence numbers, whose writes would then pass for repeats.
    pub fn of_user(self, user: &str) -> Self {
        Self(self.0 ^ xxh3_64(user.as_bytes()) << Slot::BITS)
    }
}

/// A writer has been loaded up to and including this sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WriterMark {
    /// Whose writes.
    pub writer: WriterId,
    /// The last of them.
    pub sequence: u64,
}

/// Remembers writers for a time after their last write, up to a count.
#[derive(Clone, Debug)]
pub struct WriterStore {
    retention: Duration,
    count_max: usize,
    last_writes: HashMap<WriterId, (u64, Stamp)>,
    forgotten_through: Option<Stamp>,
}

impl WriterStore {
    /// The most writers that a node remembers.
    pub const COUNT_MAX: usize = 100_000;

    /// Writers whose last write was up to `forgotten_through` may be missing from the start.
    pub fn new(retention: Duration, count_max: usize, forgotten_through: Option<Stamp>) -> Self {
        Self { retention, count_max, last_writes: HashMap::default(), forgotten_through }
    }

    /// 0 if no write is remembered.
    pub fn last_sequence(&self, writer: WriterId) -> u64 {
        self.last_writes.get(&writer).map_or(0, |&(sequence, _)| sequence)
    }

    /// Notes a write. They may come in any order.
    pub fn insert(&mut self, mark: WriterMark, stamp: Stamp) {
        let last = self.last_writes.entry(mark.writer).or_default();
        *last = (last.0.max(mark.sequence), last.1.max(stamp));
        if self.last_writes.len() > self.count_max {
            // A quarter at a time, so that the cost per writer is constant.
            let mut stamps: Vec<_> = self.last_writes.values().map(|&(_, stamp)| stamp).collect();
            self.forget_through(*stamps.select_nth_unstable(self.count_max / 4).1);
        }
    }

    /// Forgets the writers that have been silent for the retention.
    pub fn forget_expired(&mut self, now: Stamp) {
        self.forget_through(now - self.retention);
    }

    fn forget_through(&mut self, newest: Stamp) {
        self.last_writes.retain(|_, &mut (_, stamp)| {
            if stamp <= newest {
                self.forgotten_through = self.forgotten_through.max(Some(stamp));
            }
            stamp > newest
        });
    }

    /// The last write of the most recent writer that was forgotten.
    pub fn forgotten_through(&self) -> Option<Stamp> {
        self.forgotten_through
    }

    /// How far back every writer is remembered.
    pub fn reach(&self, now: Stamp) -> Duration {
        now.since(self.forgotten_through.unwrap_or(Stamp::ZERO))
    }

    /// Each writer's last write.
    pub fn iter(&self) -> impl Iterator<Item = (WriterMark, Stamp)> {
        let mark = |(&writer, &(sequence, stamp))| (WriterMark { writer, sequence }, stamp);
        self.last_writes.iter().map(mark)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_writer_within_the_reach_has_its_highest_sequence() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut store = WriterStore::new(Duration::from_nanos(300), 100, None);
        let mut model = HashMap::default();
        for now in (1..20_000).map(Stamp) {
            let writer = WriterId(random.u64(..if now.0 % 4000 < 2000 { 500 } else { 50 }));
            model.insert(writer, now);
            store.insert(WriterMark { writer, sequence: now.0 }, now);
            store.insert(WriterMark { writer, sequence: now.0 - 1 }, Stamp(now.0 - 1));
            if now.0 % 100 == 0 {
                store.forget_expired(now);
                assert!(store.iter().count() <= 100 && store.reach(now).as_nanos() >= 75);
                let within = model.iter().filter(|(_, at)| now.since(**at) < store.reach(now));
                within.for_each(|(&writer, at)| assert_eq!(store.last_sequence(writer), at.0));
            }
        }
    }
}
