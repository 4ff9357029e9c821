//! Comparing strings quickly, and the bounds of a chunk.

use std::ops::Range;

use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::layout::Layout;

pub(super) const HEAD_SIZE: usize = size_of::<u128>();
/// By a string's length. A table is quicker than a shift of 128 bits.
static HEAD_MASKS: [u128; HEAD_SIZE + 1] = {
    let (mut masks, mut length) = ([0; _], 1);
    while length <= HEAD_SIZE {
        masks[length] = u128::MAX << (8 * (HEAD_SIZE - length));
        length += 1;
    }
    masks
};
/// Longer bounds are shortened, as the library's are.
const BOUND_SIZE_MAX: usize = 64;

/// A string in a buffer. What follows it there lets a short one be read in a single step.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub bytes: &'a [u8],
    onward: &'a [u8],
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn new(buffer: &'a [u8], span: Range<usize>) -> Self {
        Self { onward: &buffer[span.start..], bytes: &buffer[span] }
    }

    /// Its first bytes, padded with zeros. Heads that differ order as their strings do.
    #[inline(always)]
    pub fn head(self) -> u128 {
        let bytes = self.onward.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; HEAD_SIZE];
            padded[..self.onward.len()].copy_from_slice(self.onward);
            padded
        });
        u128::from_be_bytes(bytes) & HEAD_MASKS[self.bytes.len().min(HEAD_SIZE)]
    }

    /// Copies all but its first `skipped` bytes, and returns how many. `room` needs a head to spare.
    #[inline(always)]
    pub fn copy_from(self, skipped: usize, room: &mut [u8]) -> usize {
        let length = self.bytes.len() - skipped;
        match self.onward.get(skipped..skipped + HEAD_SIZE) {
            Some(chunk) if length <= HEAD_SIZE => room[..HEAD_SIZE].copy_from_slice(chunk),
            _ => room[..length].copy_from_slice(&self.bytes[skipped..]),
        }
        length
    }
}

/// The least and the greatest.
pub(super) fn extremes(values: &impl Layout) -> Option<(&[u8], &[u8])> {
    #[cold]
    #[inline(never)]
    fn widen<'a>(extremes: &mut [Text<'a>; 2], text: Text<'a>) -> [u128; 2] {
        let [least, greatest] = extremes;
        *least = std::cmp::min_by_key(*least, text, |each| each.bytes);
        *greatest = std::cmp::max_by_key(*greatest, text, |each| each.bytes);
        extremes.map(Text::head)
    }

    let mut rows = values.present_rows();
    let mut extremes = [values.text(rows.next()?); 2];
    let [mut least, mut greatest] = extremes.map(Text::head);
    for row in rows {
        let head = values.text(row).head();
        if head <= least || head >= greatest {
            [least, greatest] = widen(&mut extremes, values.text(row));
        }
    }
    Some((extremes[0].bytes, extremes[1].bytes))
}

/// The starts of the least and the greatest string: enough of each to tell if it was shortened.
#[derive(Default)]
pub(super) struct Bounds(Option<[Vec<u8>; 2]>);

impl Bounds {
    pub fn include(&mut self, text: &[u8]) {
        let start = &text[..text.len().min(BOUND_SIZE_MAX + 1)];
        let [least, greatest] = self.0.get_or_insert_with(|| [start.into(), start.into()]);
        if start < &least[..] {
            *least = start.into();
        } else if start > &greatest[..] {
            *greatest = start.into();
        }
    }

    pub fn into_statistics(self, null_count: usize) -> Statistics {
        let [least, greatest] = self.0.map_or([None, None], |both| both.map(Some));
        let is_whole = |bound: &Option<Vec<u8>>| {
            bound.as_ref().is_some_and(|bytes| bytes.len() <= BOUND_SIZE_MAX)
        };
        let (is_min_exact, is_max_exact) = (is_whole(&least), is_whole(&greatest));
        let max = greatest
            .map(shorten)
            .and_then(|start| if is_max_exact { Some(start) } else { successor(start) });
        let (min, max) = least
            .map(shorten)
            .zip(max)
            .map(|(min, max)| (min.into_bytes().into(), max.into_bytes().into()))
            .unzip();
        let statistics =
            ValueStatistics::<ByteArray>::new(min, max, None, Some(null_count as u64), false);
        Statistics::ByteArray(
            statistics.with_min_is_exact(is_min_exact).with_max_is_exact(is_max_exact),
        )
    }
}

/// Cuts between characters.
fn shorten(bytes: Vec<u8>) -> String {
    bytes[..bytes.len().min(BOUND_SIZE_MAX)]
        .utf8_chunks()
        .next()
        .map_or("", |chunk| chunk.valid())
        .into()
}

/// A string above all that begin with `start`.
fn successor(mut start: String) -> Option<String> {
    loop {
        if let Some(next) = (start.pop()?..=char::MAX).nth(1) {
            start.push(next);
            return Some(start);
        }
    }
}
