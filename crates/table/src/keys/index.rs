//! The key index: a hash table for each slot, in memory, rebuilt from the files at each start.

use std::hint::black_box;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry as Found;
use millrace_core::Slot;
use millrace_schema::TableSpec;

use super::{KeyHash, hashes_of};
use crate::files::{FileId, Files, LiveFile, Location};
use crate::reader::{Reader, live_row_numbers};
use crate::{TableError, TableFolder};

/// The most memory that a key takes, however long it is: an entry and its control byte, in a hash
/// table that has just doubled and so is 7/16 full.
pub const BYTES_PER_KEY: usize = (size_of::<Entry>() + 1) * 16 / 7;

const LOOKAHEAD: usize = 64;

type Tag = [u32; 3];

struct Entry {
    tag: Tag,
    location: Location,
}

fn tag_of(key: KeyHash) -> Tag {
    [0, 32, 64].map(|shift| (key.0 >> shift) as u32)
}

fn hash_of(tag: &Tag) -> u64 {
    u64::from(tag[0]) | u64::from(tag[1]) << 32
}

fn rehash(entry: &Entry) -> u64 {
    hash_of(&entry.tag)
}

fn find(slot: &HashTable<Entry>, key: KeyHash) -> Option<Location> {
    let tag = tag_of(key);
    slot.find(hash_of(&tag), |entry| entry.tag == tag).map(|entry| entry.location)
}

/// Has no slots, and takes no memory, until it is first used.
#[derive(Default)]
pub(crate) struct KeyIndex {
    slots: Vec<HashTable<Entry>>,
}

/// Some slots of an index, which one thread can change beside the others.
pub(crate) struct Bucket<'a> {
    first_slot: usize,
    slots: &'a mut [HashTable<Entry>],
}

impl KeyIndex {
    /// Reads the keys of `files`, which are of the schema `version`.
    pub fn build(
        folder: &TableFolder,
        table: &TableSpec,
        version: u32,
        files: &Files,
    ) -> Result<Self, TableError> {
        let mut index = Self::default();
        index.add_files(folder, table, version, files.iter().collect()).map(|()| index)
    }

    /// The same for further files.
    pub fn add_files(
        &mut self,
        folder: &TableFolder,
        table: &TableSpec,
        version: u32,
        files: Vec<(FileId, &LiveFile)>,
    ) -> Result<(), TableError> {
        let columns: Vec<_> = table.key_columns().cloned().collect();
        if columns.is_empty() || files.is_empty() {
            return Ok(());
        }
        let rows: u64 = files.iter().map(|(_, file)| file.live_rows()).sum();
        let mut all = self.whole();
        all.slots.iter_mut().for_each(|slot| slot.reserve(rows as usize / Slot::COUNT, rehash));
        for (id, file) in files {
            let mut numbers = live_row_numbers(file)?;
            for batch in Reader::new(folder, &columns, version).live_rows(file)? {
                let locations = numbers.by_ref().map(|row| Location { file: id, row });
                let mut has_twin = false;
                all.insert_all(hashes_of(table, &batch?)?.into_iter().zip(locations), |_| {
                    has_twin = true
                });
                if has_twin {
                    let cause = "another program has added a row whose key the table had already; \
                                 undo its commit, or delete one of the two rows with it";
                    return Err(TableError::unusable(&folder.path(&file.add.path), cause));
                }
            }
        }
        Ok(())
    }

    /// Divides all slots among this many buckets.
    pub fn buckets(&mut self, count: usize) -> Vec<Bucket<'_>> {
        self.slots.resize_with(Slot::COUNT, HashTable::new);
        let mut rest = &mut self.slots[..];
        let start = |bucket| bucket * Slot::COUNT / count;
        let bucket = |at| {
            let slots = rest.split_off_mut(..start(at + 1) - start(at)).unwrap_or_default();
            Bucket { first_slot: start(at), slots }
        };
        (0..count).map(bucket).collect()
    }

    pub fn get(&self, key: KeyHash) -> Option<Location> {
        find(self.slots.get(key.slot())?, key)
    }

    pub fn whole(&mut self) -> Bucket<'_> {
        self.buckets(1).remove(0)
    }

    /// Forgets the keys whose rows `files` no longer have.
    pub fn retain_live(&mut self, files: &Files) {
        let is_live =
            |Location { file, row }| files.get(file).is_some_and(|file| !file.mask.contains(row));
        self.slots.iter_mut().for_each(|slot| slot.retain(|entry| is_live(entry.location)));
    }

    /// Gives back the memory that deletes have freed.
    pub fn shrink(&mut self) {
        let is_sparse = |slot: &&mut HashTable<Entry>| 16 * slot.len() < 7 * slot.num_buckets();
        self.slots.iter_mut().filter(is_sparse).for_each(|slot| slot.shrink_to_fit(rehash));
    }

    #[cfg(test)]
    pub fn memory_size(&self) -> usize {
        self.slots.iter().map(HashTable::allocation_size).sum()
    }
}

impl Bucket<'_> {
    pub fn has(&self, key: KeyHash) -> bool {
        key.slot().wrapping_sub(self.first_slot) < self.slots.len()
    }

    pub fn get(&self, key: KeyHash) -> Option<Location> {
        find(&self.slots[key.slot() - self.first_slot], key)
    }

    /// `replaced` gets where each key's row was, if it had one.
    pub fn insert_all(
        &mut self,
        mut entries: impl Iterator<Item = (KeyHash, Location)>,
        mut replaced: impl FnMut(Location),
    ) {
        let mut chunk = Vec::with_capacity(LOOKAHEAD);
        loop {
            chunk.extend(entries.by_ref().take(LOOKAHEAD));
            if chunk.is_empty() {
                return;
            }
            // Nearly every key misses the cache twice. These reads depend on nothing, so they overlap.
            let homes = || chunk.iter().map(|&(key, _)| self.home_of(key));
            black_box(homes().flatten().count());
            black_box(homes().flatten().fold(0, |sum, entry| sum ^ entry.tag[0]));
            chunk.drain(..).filter_map(|(key, at)| self.insert(key, at)).for_each(&mut replaced);
        }
    }

    /// The entry in the place where the search for this key starts.
    fn home_of(&self, key: KeyHash) -> Option<&Entry> {
        let slot = &self.slots[key.slot() - self.first_slot];
        slot.get_bucket(key.0 as usize & (slot.num_buckets() - 1))
    }

    fn insert(&mut self, key: KeyHash, location: Location) -> Option<Location> {
        let (tag, slot) = (tag_of(key), &mut self.slots[key.slot() - self.first_slot]);
        match slot.entry(hash_of(&tag), |entry| entry.tag == tag, rehash) {
            Found::Occupied(mut found) => {
                Some(std::mem::replace(&mut found.get_mut().location, location))
            }
            Found::Vacant(place) => {
                place.insert(Entry { tag, location });
                None
            }
        }
    }

    pub fn remove(&mut self, key: KeyHash) -> Option<Location> {
        let (tag, slot) = (tag_of(key), &mut self.slots[key.slot() - self.first_slot]);
        let found = slot.find_entry(hash_of(&tag), |entry| entry.tag == tag).ok()?;
        Some(found.remove().0.location)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_follows_the_keys_as_they_come_and_go() {
        let (mut index, mut random) = (KeyIndex::default(), fastrand::Rng::with_seed(1));
        let (mut keys, location) =
            (Vec::new(), Location { file: Files::default().new_id(), row: 0 });
        for count in [10_000, 118_000, 230_000, 500_000, 210_000, 5000] {
            let mut all = index.whole();
            keys.resize_with(count.max(keys.len()), || KeyHash(random.u128(..)));
            keys.iter().for_each(|&key| _ = all.insert(key, location));
            assert!(keys.drain(count..).all(|key| all.remove(key).is_some()));
            index.shrink();
            assert!(index.memory_size() <= 48 * count + 64 * Slot::COUNT, "{count} keys");
        }
        assert_eq!(BYTES_PER_KEY, 48);
    }
}
