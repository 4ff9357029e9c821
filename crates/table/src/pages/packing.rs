//! Parquet's integer encodings.

use arrow_buffer::{NullBuffer, ToByteSlice};
use millrace_decode::with_best_instructions;

use super::numbers::Number;

const BLOCK_VALUES: usize = 128;
const MINIBLOCKS: usize = 4;
const MINIBLOCK_VALUES: usize = BLOCK_VALUES / MINIBLOCKS;

fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn put_zigzag(out: &mut Vec<u8>, value: i64) {
    put_varint(out, ((value << 1) ^ (value >> 63)).cast_unsigned());
}

/// Starts a run of the RLE and bit-packing hybrid, which holds its values in groups of eight.
fn put_packed_run_header(out: &mut Vec<u8>, values: usize) {
    put_varint(out, (values.div_ceil(8) as u64) << 1 | 1);
}

/// The levels of a version 1 page, after their size. Arrow's validity bits are those levels.
pub(super) fn definition_levels(rows: usize, validity: Option<NullBuffer>, out: &mut Vec<u8>) {
    let mut levels = Vec::new();
    match validity {
        Some(validity) => {
            put_packed_run_header(&mut levels, rows);
            levels.extend_from_slice(&validity.inner().sliced()[..rows.div_ceil(8)]);
        }
        None => {
            put_varint(&mut levels, (rows as u64) << 1);
            levels.push(1);
        }
    }
    out.extend_from_slice(&(levels.len() as u32).to_le_bytes());
    out.extend_from_slice(&levels);
}

/// In whole bytes, which zstd codes by their frequency. Packed bits would hide that from it.
pub(super) fn dictionary_indices(indices: &[u16], out: &mut Vec<u8>) {
    let width = if indices.iter().fold(0, |all, index| all | index) > 0xff { 2 } else { 1 };
    out.push(8 * width);
    put_packed_run_header(out, indices.len());
    let end = out.len() + usize::from(width) * indices.len().next_multiple_of(8);
    match width {
        1 => out.extend(indices.iter().map(|&index| index as u8)),
        _ => out.extend(indices.iter().flat_map(|index| index.to_le_bytes())),
    }
    out.resize(end, 0);
}

/// Integers in `DELTA_BINARY_PACKED`.
#[derive(Default)]
pub(super) struct Deltas<T> {
    first: T,
    count: usize,
    blocks: Vec<u8>,
    /// The last value that is packed, and those that do not fill a block yet.
    unpacked: Vec<T>,
}

impl<T: Number> Deltas<T> {
    pub fn size(&self) -> usize {
        self.blocks.len() + size_of_val(&self.unpacked[..])
    }

    pub fn extend(&mut self, mut values: &[T]) {
        if let (0, Some(&first)) = (self.count, values.first()) {
            self.first = first;
        }
        self.count += values.len();
        while let Some(block) = values.split_off(..BLOCK_VALUES + 1 - self.unpacked.len()) {
            self.unpacked.extend_from_slice(block);
            self.pack();
        }
        self.unpacked.extend_from_slice(values);
    }

    fn pack(&mut self) {
        with_best_instructions(
            #[inline(always)]
            || put_block(&self.unpacked, &mut self.blocks),
        );
        self.unpacked.drain(..self.unpacked.len() - 1);
    }

    /// `None` if it has no value.
    pub fn finish(mut self) -> Option<Vec<u8>> {
        if self.unpacked.len() > 1 {
            self.pack();
        }
        let mut header = Vec::new();
        for count in [BLOCK_VALUES, MINIBLOCKS, self.count] {
            put_varint(&mut header, count as u64);
        }
        put_zigzag(&mut header, self.first.rank());
        (self.count > 0).then(|| [header, self.blocks].concat())
    }
}

/// Packs the steps between the values, of which there are at most a block's.
#[inline(always)]
fn put_block<T: Number>(values: &[T], out: &mut Vec<u8>) {
    let (mut deltas, count) = ([0; BLOCK_VALUES], values.len() - 1);
    // Readers add in the column's own width, and wrap around.
    let spare_bits = 64 - 8 * size_of::<T>();
    for (delta, (before, after)) in deltas.iter_mut().zip(values.iter().zip(&values[1..])) {
        *delta = after.rank().wrapping_sub(before.rank()) << spare_bits >> spare_bits;
    }
    let min = deltas[..count].iter().fold(i64::MAX, |min, &delta| min.min(delta));
    deltas[..count].iter_mut().for_each(|delta| *delta = delta.wrapping_sub(min));
    put_zigzag(out, min);
    let widths_start = out.len();
    out.extend([0; MINIBLOCKS]);
    for (index, miniblock) in deltas.as_chunks().0.iter().enumerate() {
        out[widths_start + index] = put_miniblock(miniblock, out);
    }
}

/// Packs the values in as few bits as the largest needs, and returns that number.
#[inline(always)]
fn put_miniblock(values: &[i64; MINIBLOCK_VALUES], out: &mut Vec<u8>) -> u8 {
    let width = u64::BITS - values.iter().fold(0, |all, value| all | value).leading_zeros();
    if width > 0 {
        let (mut words, mut word, mut index, mut filled) = ([0; MINIBLOCK_VALUES + 1], 0, 0, 0);
        for value in values.iter().map(|value| value.cast_unsigned()) {
            word |= value << filled;
            filled += width;
            if filled >= u64::BITS {
                (words[index], index, filled) = (word, index + 1, filled - u64::BITS);
                word = value.unbounded_shr(width - filled);
            }
        }
        words[index] = word;
        out.extend_from_slice(&words.to_byte_slice()[..MINIBLOCK_VALUES / 8 * width as usize]);
    }
    width as u8
}
