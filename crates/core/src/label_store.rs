//! One shard's memory of callers' labels.
//!
//! Entries sit in a ring in order of arrival, so forgetting the oldest is cheap. The ring is
//! made of fixed chunks and the index is split by slot, so neither ever grows by one long copy
//! that would stall the shard.

use std::collections::VecDeque;
use std::time::Duration;

use hashbrown::HashTable;

use crate::{LabelEntry, LabelKey, Slot, SlotMap, Stamp};

const CHUNK_ENTRIES: usize = 4096;

/// How long and how many labels a node remembers.
#[derive(Clone, Copy, Debug)]
pub struct LabelLimits {
    /// A label older than this is forgotten.
    pub retention: Duration,
    /// Past this many on the whole node, the oldest are forgotten early.
    pub count_max: usize,
}

/// What the store knows about a label sent with a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelVerdict {
    /// This body has been loaded under this label.
    Retry,
    /// It has not. Once it is, it is to be remembered under this key.
    New(LabelKey),
}

/// Remembers labels for a time, up to a count.
pub struct LabelStore {
    retention: Duration,
    capacity: usize,
    ring: Ring,
    index: Vec<HashTable<u32>>,
    forgotten_through: Option<Stamp>,
}

/// A queue whose entries keep their (wrapping) positions as the front moves on.
#[derive(Default)]
struct Ring {
    chunks: VecDeque<Vec<LabelEntry>>,
    first_chunk_position: u32,
    front: u32,
    len: usize,
}

impl Ring {
    fn get(&self, position: u32) -> &LabelEntry {
        let offset = position.wrapping_sub(self.first_chunk_position) as usize;
        &self.chunks[offset / CHUNK_ENTRIES][offset % CHUNK_ENTRIES]
    }

    fn oldest(&self) -> Option<&LabelEntry> {
        (self.len > 0).then(|| self.get(self.front))
    }

    fn push(&mut self, entry: LabelEntry) -> u32 {
        match self.chunks.back_mut() {
            Some(chunk) if chunk.len() < CHUNK_ENTRIES => chunk.push(entry),
            _ => self.chunks.push_back(vec![entry]),
        }
        self.len += 1;
        self.front.wrapping_add(self.len as u32 - 1)
    }

    fn pop(&mut self) {
        self.len -= 1;
        self.front = self.front.wrapping_add(1);
        if self.front.wrapping_sub(self.first_chunk_position) as usize == CHUNK_ENTRIES {
            self.chunks.pop_front();
            self.first_chunk_position = self.front;
        }
    }
}

impl LabelStore {
    /// The most memory that one label takes, with its index at its emptiest.
    pub const BYTES_PER_LABEL: usize = LabelEntry::SIZE + 12;

    /// An empty store for `shard`'s share of the node's labels.
    pub fn new(limits: LabelLimits, slots: SlotMap, shard: usize) -> Self {
        let share = (limits.count_max * slots.slots_of(shard).len()).div_ceil(Slot::COUNT);
        // Hashing is not perfectly even. With this slack the node as a whole reaches its count.
        let slack = if slots.shards() > 1 { 5 * share.isqrt() } else { 0 };
        Self {
            retention: limits.retention,
            capacity: share + slack,
            ring: Ring::default(),
            index: vec![HashTable::new(); Slot::COUNT],
            forgotten_through: None,
        }
    }

    /// The first write remembered under `key`.
    pub fn get(&self, key: LabelKey, now: Stamp) -> Option<&LabelEntry> {
        let is_match = |&position: &u32| self.ring.get(position).key == key;
        let position = self.index[key.slot().index()].find(key.index_hash(), is_match)?;
        Some(self.ring.get(*position)).filter(|entry| now.since(entry.stamp) <= self.retention)
    }

    /// Judges a merge commit, where one label may carry many bodies and each loads once.
    pub fn judge(&self, key: LabelKey, fingerprint: u64, now: Stamp) -> LabelVerdict {
        let further_key = key.with_fingerprint(fingerprint);
        match self.get(key, now) {
            Some(first) if first.fingerprint == fingerprint => LabelVerdict::Retry,
            _ if self.get(further_key, now).is_some() => LabelVerdict::Retry,
            Some(_) => LabelVerdict::New(further_key),
            None => LabelVerdict::New(key),
        }
    }

    /// Remembers a write, and forgets the oldest if the store is full.
    pub fn insert(&mut self, entry: LabelEntry, now: Stamp) {
        let position = self.ring.push(entry);
        let ring = &self.ring;
        let indexed = self.index[entry.key.slot().index()]
            .entry(
                entry.key.index_hash(),
                |&other| ring.get(other).key == entry.key,
                |&other| ring.get(other).key.index_hash(),
            )
            .or_insert(position)
            .into_mut();
        // A label that was forgotten and used again comes back twice after a restart.
        if ring.get(*indexed).stamp < entry.stamp {
            *indexed = position;
        }
        // Two per insert: expiry outruns arrival, yet no call takes long.
        for _ in 0..2 {
            self.forget_oldest_if_due(now);
        }
    }

    fn forget_oldest_if_due(&mut self, now: Stamp) {
        let Some(&oldest) = self.ring.oldest() else { return };
        if self.ring.len <= self.capacity && now.since(oldest.stamp) <= self.retention {
            return;
        }
        let index = &mut self.index[oldest.key.slot().index()];
        if let Ok(indexed) = index.find_entry(oldest.key.index_hash(), |&at| at == self.ring.front)
        {
            indexed.remove();
        }
        self.ring.pop();
        self.note_forgotten(oldest.stamp);
    }

    /// Records that labels up to `stamp` may be missing.
    pub fn note_forgotten(&mut self, stamp: Stamp) {
        self.forgotten_through = self.forgotten_through.max(Some(stamp));
    }

    /// How far back every label is remembered: the retention, unless the count cut it short.
    pub fn reach(&self, now: Stamp) -> Duration {
        self.forgotten_through.map_or(self.retention, |stamp| now.since(stamp).min(self.retention))
    }

    /// The number of entries held.
    pub fn count(&self) -> usize {
        self.ring.len
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::{DatabaseId, TableTag};

    fn key(number: u64) -> LabelKey {
        LabelKey::new(DatabaseId(Uuid::nil()), &number.to_string())
    }

    fn store(retention_nanos: u64, count_max: usize) -> LabelStore {
        let limits = LabelLimits { retention: Duration::from_nanos(retention_nanos), count_max };
        LabelStore::new(limits, SlotMap::new(1), 0)
    }

    fn insert(store: &mut LabelStore, key: LabelKey, fingerprint: u64, at: u64) {
        store.insert(
            LabelEntry { key, table: TableTag(0), fingerprint, stamp: Stamp(at) },
            Stamp(at),
        );
    }

    #[test]
    fn the_newest_labels_stay_and_the_reach_says_so() {
        let mut store = store(1_000_000, 10_000);
        // Positions wrap during the test.
        let start = u32::MAX - 15_000;
        store.ring = Ring { first_chunk_position: start, front: start, ..Ring::default() };
        assert_eq!(store.reach(Stamp(0)), Duration::from_nanos(1_000_000));
        for number in 0..30_000 {
            insert(&mut store, key(number), 0, number);
        }
        let now = Stamp(30_000);
        for number in 0..30_000 {
            assert_eq!(store.get(key(number), now).is_some(), number >= 20_000, "{number}");
        }
        assert_eq!(store.reach(now), Duration::from_nanos(10_001));
        assert!(store.ring.chunks.len() <= 4);
    }

    #[test]
    fn an_expired_label_can_be_used_again() {
        let mut store = store(100, 10);
        insert(&mut store, key(1), 7, 0);
        assert!(store.get(key(1), Stamp(100)).is_some());
        assert_eq!(store.judge(key(1), 7, Stamp(101)), LabelVerdict::New(key(1)));
        insert(&mut store, key(1), 8, 101);
        assert_eq!(store.get(key(1), Stamp(102)).unwrap().fingerprint, 8);
        assert_eq!(store.count(), 1);
    }

    #[test]
    fn each_body_under_one_label_loads_once() {
        let mut store = store(1000, 100);
        for body in 0..5 {
            let LabelVerdict::New(under) = store.judge(key(1), body, Stamp(body)) else {
                panic!("body {body} is new");
            };
            assert_eq!(under.slot(), key(1).slot());
            insert(&mut store, under, body, body);
        }
        for body in 0..5 {
            assert_eq!(store.judge(key(1), body, Stamp(9)), LabelVerdict::Retry);
        }
        // The first body has expired; the others are still known.
        assert_eq!(store.judge(key(1), 4, Stamp(1002)), LabelVerdict::Retry);
    }

    #[test]
    fn shards_together_reach_the_node_count() {
        let slots = SlotMap::new(7);
        let limits = LabelLimits { retention: Duration::MAX, count_max: 50_000 };
        let mut stores: Vec<_> =
            (0..7).map(|shard| LabelStore::new(limits, slots, shard)).collect();
        for number in 0..50_000 {
            insert(&mut stores[slots.owner(key(number).slot())], key(number), 0, number);
        }
        assert_eq!(stores.iter().map(LabelStore::count).sum::<usize>(), 50_000);
    }
}
