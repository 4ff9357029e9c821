//! Parquet's integer encodings, with widths of whole bytes. Those need no bit shuffling, and zstd
//! codes bytes by their frequency, which packed bits would hide from it.

use arrow_buffer::NullBuffer;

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

fn put_zigzag(out: &mut Vec<u8>, value: i32) {
    put_varint(out, ((value << 1) ^ (value >> 31)).cast_unsigned().into());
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

/// `DELTA_BINARY_PACKED`, for one length or more.
pub(super) fn deltas(lengths: &[i32], out: &mut Vec<u8>) {
    [BLOCK_VALUES, MINIBLOCKS, lengths.len()]
        .into_iter()
        .for_each(|count| put_varint(out, count as u64));
    put_zigzag(out, lengths[0]);
    let deltas: Vec<i32> =
        lengths.iter().zip(&lengths[1..]).map(|(before, after)| after - before).collect();
    for block in deltas.chunks(BLOCK_VALUES) {
        let (min, max) = block
            .iter()
            .fold((i32::MAX, i32::MIN), |(min, max), &delta| (min.min(delta), max.max(delta)));
        let width = (u32::BITS - max.abs_diff(min).leading_zeros()).div_ceil(8) as usize;
        let miniblocks = block.len().div_ceil(MINIBLOCK_VALUES);
        put_zigzag(out, min);
        out.extend(
            (0..MINIBLOCKS).map(|index| if index < miniblocks { 8 * width as u8 } else { 0 }),
        );
        let end = out.len() + width * miniblocks * MINIBLOCK_VALUES;
        match width {
            0 => {}
            1 => out.extend(block.iter().map(|delta| delta.abs_diff(min) as u8)),
            _ => block.iter().for_each(|delta| {
                out.extend_from_slice(&delta.abs_diff(min).to_le_bytes()[..width])
            }),
        }
        out.resize(end, 0);
    }
}
