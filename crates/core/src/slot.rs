//! The fixed partitions of the key space, and today's division of them among shards.

/// One of 1,024 partitions. What is stored may depend on a slot, never on a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(u16);

impl Slot {
    pub(crate) const BITS: u32 = 10;
    /// How many slots there are, and so the most shards that a node can have.
    pub const COUNT: usize = 1 << Self::BITS;

    /// The slot of a hash or an id.
    pub fn from_low_bits(bits: u64) -> Self {
        Self((bits % Self::COUNT as u64) as u16)
    }

    /// Its position among all slots.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Which shard owns each slot in this run of the node.
#[derive(Clone, Copy, Debug)]
pub struct SlotMap {
    shards: usize,
}

impl SlotMap {
    /// Deals the slots to `shards` shards in turn.
    ///
    /// # Panics
    /// If a shard would get no slot, or there is no shard.
    pub fn new(shards: usize) -> Self {
        assert!((1..=Slot::COUNT).contains(&shards), "a node has 1 to 1024 shards");
        Self { shards }
    }

    /// The number of shards.
    pub fn shards(self) -> usize {
        self.shards
    }

    /// The shard that owns `slot`.
    pub fn owner(self, slot: Slot) -> usize {
        slot.index() % self.shards
    }

    /// The slots that `shard` owns; there is at least one.
    pub fn slots_of(self, shard: usize) -> impl ExactSizeIterator<Item = Slot> {
        (shard..Slot::COUNT).step_by(self.shards).map(|index| Slot(index as u16))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_exactly_one_owner() {
        for shards in [1, 3, 64, 1024] {
            let map = SlotMap::new(shards);
            let mut total = 0;
            for shard in 0..shards {
                assert!(map.slots_of(shard).all(|slot| map.owner(slot) == shard));
                total += map.slots_of(shard).len();
            }
            assert_eq!(total, Slot::COUNT);
        }
    }
}
