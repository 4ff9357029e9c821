//! Comparing strings quickly, and the bounds of a chunk.

use std::ops::Range;

use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::layout::Layout;

pub(super) const HEAD_SIZE: usize = size_of::<u128>();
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
        u128::from_be_bytes(bytes)
            & !u128::MAX.unbounded_shr(8 * self.bytes.len().min(HEAD_SIZE) as u32)
    }

    /// Appends all but its first `skipped` bytes.
    #[inline(always)]
    pub fn append_from(self, skipped: usize, out: &mut Vec<u8>) {
        let end = out.len() + self.bytes.len() - skipped;
        match self.onward[skipped..].first_chunk::<HEAD_SIZE>() {
            Some(chunk) if self.bytes.len() - skipped <= HEAD_SIZE => out.extend_from_slice(chunk),
            _ => out.extend_from_slice(&self.bytes[skipped..]),
        }
        out.truncate(end);
    }
}

/// The least and the greatest.
pub(super) fn extremes(values: &impl Layout) -> Option<(&[u8], &[u8])> {
    let mut rows = values.present_rows();
    let first = rows.next().map(|row| values.text(row)).map(|text| (text.head(), text.bytes))?;
    let (mut least, mut greatest) = (first, first);
    for row in rows {
        let text = values.text(row);
        let candidate = (text.head(), text.bytes);
        if candidate.0 <= least.0 || candidate.0 >= greatest.0 {
            (least, greatest) = (least.min(candidate), greatest.max(candidate));
        }
    }
    Some((least.1, greatest.1))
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
