//! Numbers: in a dictionary while they fit, and else integers as steps and doubles as they are.

use std::collections::hash_map::Entry;

use arrow_array::Array;
use arrow_buffer::{ArrowNativeType, ScalarBuffer, ToByteSlice};
use bytes::Bytes;
use foldhash::HashMap;
use millrace_decode::with_best_instructions;
use parquet::basic::Encoding;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::compression::Effort;
use super::hints::Hints;
use super::packing::Deltas;
use super::{Chunk, ChunkWriter, PageCompressor};

pub(super) trait Number: ArrowNativeType {
    const IS_INTEGER: bool = true;

    /// Distinct for distinct bits, and in the values' order. An integer's is its value.
    fn rank(self) -> i64;

    fn is_nan(self) -> bool {
        false
    }

    fn statistics(bounds: Bounds, null_count: u64) -> Statistics;
}

impl Number for i32 {
    fn rank(self) -> i64 {
        self.into()
    }

    fn statistics(bounds: Bounds, null_count: u64) -> Statistics {
        let statistics = bounds.statistics(null_count, |rank| rank as i32);
        Statistics::Int32(statistics.with_backwards_compatible_min_max(true))
    }
}

impl Number for i64 {
    fn rank(self) -> i64 {
        self
    }

    fn statistics(bounds: Bounds, null_count: u64) -> Statistics {
        let statistics = bounds.statistics(null_count, |rank| rank);
        Statistics::Int64(statistics.with_backwards_compatible_min_max(true))
    }
}

/// Turns a double's bits into its place in IEEE 754's total order, and back.
fn flip_if_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

impl Number for f64 {
    const IS_INTEGER: bool = false;

    fn rank(self) -> i64 {
        flip_if_negative(self.to_bits().cast_signed())
    }

    fn is_nan(self) -> bool {
        self.is_nan()
    }

    fn statistics(bounds: Bounds, null_count: u64) -> Statistics {
        let value = |rank| Self::from_bits(flip_if_negative(rank).cast_unsigned());
        let statistics = bounds.statistics(null_count, value);
        Statistics::Double(statistics.with_nan_count(Some(bounds.nan_count)))
    }
}

/// As ranks. NaNs have no part in them.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    least: i64,
    greatest: i64,
    nan_count: u64,
}

impl Bounds {
    const NONE: Self = Self { least: i64::MAX, greatest: i64::MIN, nan_count: 0 };

    /// Without a branch, so that a fold of it takes several values a step.
    #[inline(always)]
    fn with<T: Number>(self, value: &T) -> Self {
        let (rank, is_nan) = (value.rank(), value.is_nan());
        Self {
            least: self.least.min(if is_nan { i64::MAX } else { rank }),
            greatest: self.greatest.max(if is_nan { i64::MIN } else { rank }),
            nan_count: self.nan_count + u64::from(is_nan),
        }
    }

    fn is_empty(self) -> bool {
        self.least > self.greatest
    }

    fn statistics<T>(self, null_count: u64, value: impl Fn(i64) -> T) -> ValueStatistics<T> {
        let bounds = (!self.is_empty()).then(|| (value(self.least), value(self.greatest)));
        let (min, max) = bounds.unzip();
        ValueStatistics::new(min, max, None, Some(null_count), false)
    }
}

#[derive(Default)]
struct Dictionary<T> {
    values: Vec<T>,
    index_by_rank: HashMap<i64, u16>,
    hints: Hints,
}

impl<T: Number> Dictionary<T> {
    /// `None` if the value is new and there is no room.
    #[inline(always)]
    fn index_of(&mut self, value: T) -> Option<u16> {
        let hint = *self.hints.slot(value.rank().cast_unsigned());
        match self.values.get(usize::from(hint)) {
            Some(found) if found.rank() == value.rank() => Some(hint),
            _ => self.look_up(value),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, value: T) -> Option<u16> {
        let index = match self.index_by_rank.entry(value.rank()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => {
                let index = *place.insert(u16::try_from(self.values.len()).ok()?);
                self.values.push(value);
                index
            }
        };
        *self.hints.slot(value.rank().cast_unsigned()) = index;
        Some(index)
    }

    fn memory_size(&self) -> usize {
        size_of_val(&self.values[..])
            + self.index_by_rank.capacity() * size_of::<(i64, u16)>()
            + self.hints.memory_size()
    }
}

pub(super) struct NumberWriter<T> {
    chunk: Chunk,
    /// It may be full, and still be needed by earlier pages.
    dictionary: Dictionary<T>,
    uses_dictionary: bool,
    /// Without the dictionary, the open page has one of these two.
    deltas: Deltas<T>,
    plain: Vec<T>,
    bounds: Bounds,
    /// The ranks of the least and the greatest NaN, while there is no other value.
    nan_ranks: [i64; 2],
}

impl<T: Number> NumberWriter<T> {
    pub fn boxed(chunk: Chunk, uses_dictionary: bool) -> Box<dyn ChunkWriter> {
        let (dictionary, deltas, plain) = Default::default();
        let (bounds, nan_ranks) = (Bounds::NONE, [i64::MAX, i64::MIN]);
        Box::new(Self { chunk, dictionary, uses_dictionary, deltas, plain, bounds, nan_ranks })
    }

    /// Returns false, and adds no index, if the dictionary has no room for them all.
    fn add_as_indices(&mut self, values: &[T]) -> bool {
        self.dictionary.hints.make_room(self.dictionary.values.len(), values.len());
        let indices = values.iter().map(|&value| self.dictionary.index_of(value));
        self.chunk.add_indices(values.len(), indices)
    }

    fn page_size(&self) -> usize {
        self.deltas.size() + size_of_val(&self.plain[..])
    }

    fn end_page(&mut self, compressor: &mut PageCompressor) -> Result<()> {
        let plain = std::mem::take(&mut self.plain);
        if let Some(deltas) = std::mem::take(&mut self.deltas).finish() {
            let encoding = Encoding::DELTA_BINARY_PACKED;
            self.chunk.end_page(encoding, [&[], &deltas], Effort::AsPays, compressor)
        } else if !plain.is_empty() {
            // They repeat only a few bytes at a time, which is where searching is slowest.
            let page = [&[], plain.to_byte_slice()];
            self.chunk.end_page(Encoding::PLAIN, page, Effort::Skim, compressor)
        } else {
            self.chunk.end_indexed_page(compressor)
        }
    }
}

impl<T: Number> ChunkWriter for NumberWriter<T> {
    fn write(&mut self, values: &dyn Array, compressor: &mut PageCompressor) -> Result<()> {
        let data = values.to_data();
        let mut present =
            ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
        if let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) {
            present = nulls.valid_indices().map(|row| present[row]).collect();
        }
        if self.uses_dictionary && !self.add_as_indices(&present) {
            self.end_page(compressor)?;
            self.uses_dictionary = false;
        }
        match self.uses_dictionary {
            true => {}
            false if T::IS_INTEGER => self.deltas.extend(&present),
            false => self.plain.extend_from_slice(&present),
        }
        self.bounds = with_best_instructions(
            #[inline(always)]
            || present.iter().fold(self.bounds, Bounds::with),
        );
        if self.bounds.is_empty() {
            let widen = |[least, greatest]: [i64; 2], rank| [least.min(rank), greatest.max(rank)];
            self.nan_ranks = present.iter().map(|nan| nan.rank()).fold(self.nan_ranks, widen);
        }
        self.chunk.end_rows(values);
        let is_full = self.chunk.is_page_full(self.page_size());
        if is_full { self.end_page(compressor) } else { Ok(()) }
    }

    fn memory_size(&self) -> usize {
        self.chunk.memory_size() + self.page_size() + self.dictionary.memory_size()
    }

    fn finish(
        mut self: Box<Self>,
        compressor: &mut PageCompressor,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        self.end_page(compressor)?;
        // Parquet's total order for floats asks for this.
        if self.bounds.is_empty() {
            [self.bounds.least, self.bounds.greatest] = self.nan_ranks;
        }
        let statistics = T::statistics(self.bounds, self.chunk.null_count as u64);
        let dictionary = (self.dictionary.values.to_byte_slice(), self.dictionary.values.len());
        self.chunk.finish(dictionary, statistics, None, compressor)
    }
}
