//! A guess at a value's place in a dictionary, which takes a multiplication and one load.
//!
//! It only stands before the hash table, so values that collide cost no more than a look there.

/// 2⁶⁴ over the golden ratio, which spreads keys that are close together.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
const SLOTS_PER_VALUE: usize = 4;
const SLOTS_MIN: usize = 64;
const SLOTS_MAX: usize = 1 << 15;

#[derive(Default)]
pub(super) struct Hints(Vec<u16>);

impl Hints {
    /// Before each batch, for the values that are known and some of those that are coming.
    pub fn make_room(&mut self, known: usize, coming: usize) {
        let values = known.max(coming / 16);
        let slots = (SLOTS_PER_VALUE * values).next_power_of_two().clamp(SLOTS_MIN, SLOTS_MAX);
        if slots > self.0.len() {
            self.0 = vec![0; slots];
        }
    }

    /// The index that was last put there, for this key or another.
    #[inline(always)]
    pub fn slot(&mut self, key: u64) -> &mut u16 {
        let place = key.wrapping_mul(SPREAD) >> (u64::BITS - self.0.len().trailing_zeros());
        &mut self.0[place as usize]
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
