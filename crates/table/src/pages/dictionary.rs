//! The distinct strings of a chunk.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::bounds::{HEAD_SIZE, Text};
use super::hints::Hints;

const SIZE_MAX: usize = 1 << 20;

struct Entry {
    head: u128,
    hash: u64,
    start: u32,
    length: u32,
}

#[derive(Default)]
pub(super) struct Dictionary {
    /// The dictionary page: each string after its length.
    plain: Vec<u8>,
    entries: Vec<Entry>,
    indices: HashTable<u16>,
    hasher: RandomState,
    hints: Hints,
}

impl Dictionary {
    /// Must come before each batch of strings.
    pub fn expect(&mut self, count: usize) {
        self.hints.make_room(self.entries.len(), count);
    }

    /// `None` if the string is new and there is no room. `on_added` sees each string once.
    #[inline(always)]
    pub fn index_of(&mut self, text: Text<'_>, on_added: impl FnOnce(Text<'_>)) -> Option<u16> {
        let head = text.head();
        let key = ((head >> 64) as u64).swap_bytes() ^ (head as u64).rotate_left(32);
        let hint = *self.hints.slot(key);
        if self.is_at(hint, text, head) {
            return Some(hint);
        }
        self.look_up(text, head, on_added).inspect(|&index| *self.hints.slot(key) = index)
    }

    #[inline(always)]
    fn is_at(&self, index: u16, text: Text<'_>, head: u128) -> bool {
        let length = text.bytes.len();
        self.entries.get(usize::from(index)).is_some_and(|entry| {
            (entry.head == head && entry.length as usize == length)
                && (length <= HEAD_SIZE
                    || self.plain[entry.start as usize..][..length] == *text.bytes)
        })
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        text: Text<'_>,
        head: u128,
        on_added: impl FnOnce(Text<'_>),
    ) -> Option<u16> {
        let is_short = text.bytes.len() <= HEAD_SIZE;
        let hash =
            if is_short { self.hasher.hash_one(head) } else { self.hasher.hash_one(text.bytes) };
        let known = self.indices.find(hash, |&index| self.is_at(index, text, head)).copied();
        known.or_else(|| self.add(text, head, hash).inspect(|_| on_added(text)))
    }

    fn add(&mut self, text: Text<'_>, head: u128, hash: u64) -> Option<u16> {
        let index = u16::try_from(self.entries.len())
            .ok()
            .filter(|_| self.plain.len() + text.bytes.len() <= SIZE_MAX)?;
        let length = text.bytes.len() as u32;
        self.plain.extend_from_slice(&length.to_le_bytes());
        self.entries.push(Entry { head, hash, start: self.plain.len() as u32, length });
        self.plain.extend_from_slice(text.bytes);
        self.indices.insert_unique(hash, index, |&other| self.entries[usize::from(other)].hash);
        Some(index)
    }

    pub fn memory_size(&self) -> usize {
        self.plain.len()
            + size_of_val(&self.entries[..])
            + self.indices.allocation_size()
            + self.hints.memory_size()
    }

    /// The page's bytes, and its number of values.
    pub fn page(&self) -> (&[u8], usize) {
        (&self.plain, self.entries.len())
    }
}
