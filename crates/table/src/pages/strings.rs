//! Strings: in a dictionary while they fit, and else without the start that all have in common.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;

use super::bounds::{self, Bounds, HEAD_SIZE};
use super::compression::Effort;
use super::dictionary::Dictionary;
use super::layout::Layout;
use super::packing::Deltas;
use super::{Chunk, ChunkWriter, PageCompressor};

pub(super) struct StringWriter {
    chunk: Chunk,
    /// It may be full, and still be needed by earlier pages.
    dictionary: Dictionary,
    uses_dictionary: bool,
    page: Suffixes,
    bounds: Bounds,
    text_size: usize,
}

#[derive(Default)]
struct Suffixes {
    prefix_lengths: Deltas<i32>,
    lengths: Deltas<i32>,
    bytes: Vec<u8>,
}

impl Suffixes {
    fn size(&self) -> usize {
        self.prefix_lengths.size() + self.lengths.size() + self.bytes.len()
    }
}

impl StringWriter {
    pub fn boxed(chunk: Chunk, uses_dictionary: bool) -> Box<dyn ChunkWriter> {
        let (dictionary, page, bounds, text_size) = Default::default();
        Box::new(Self { chunk, dictionary, uses_dictionary, page, bounds, text_size })
    }

    fn add(&mut self, values: &impl Layout, compressor: &mut PageCompressor) -> Result<()> {
        if self.uses_dictionary && !self.add_as_indices(values) {
            self.end_page(compressor)?;
            self.uses_dictionary = false;
        }
        let text_size = values.text_size();
        if !self.uses_dictionary {
            self.add_as_suffixes(values, text_size);
        }
        self.text_size += text_size;
        Ok(())
    }

    /// Returns whether the dictionary had room for all. If not, the page has none of them.
    fn add_as_indices(&mut self, values: &impl Layout) -> bool {
        self.dictionary.expect(values.len());
        let indices = values.present_rows().map(
            #[inline(always)]
            |row| self.dictionary.index_of(values.text(row), |new| self.bounds.include(new.bytes)),
        );
        self.chunk.add_indices(values.present_count(), indices)
    }

    /// What the least and the greatest value have in common, all have, so only the first repeats it.
    fn add_as_suffixes(&mut self, values: &impl Layout, text_size: usize) {
        let Some((least, greatest)) = bounds::extremes(values) else { return };
        [least, greatest].into_iter().for_each(|extreme| self.bounds.include(extreme));
        let common = least.iter().zip(greatest).take_while(|(left, right)| left == right).count();
        let mut lengths = vec![0; values.present_count()];
        let start = self.page.bytes.len();
        self.page.bytes.resize(start + text_size - (lengths.len() - 1) * common + HEAD_SIZE, 0);
        let size = copy_suffixes(values, common, &mut self.page.bytes[start..], &mut lengths);
        self.page.bytes.truncate(start + size);
        self.page.lengths.extend(&lengths);
        lengths.fill(common as i32);
        lengths[0] = 0;
        self.page.prefix_lengths.extend(&lengths);
    }

    fn end_page(&mut self, compressor: &mut PageCompressor) -> Result<()> {
        let Suffixes { prefix_lengths, lengths, bytes } = std::mem::take(&mut self.page);
        let Some((prefix_lengths, lengths)) = prefix_lengths.finish().zip(lengths.finish()) else {
            return self.chunk.end_indexed_page(compressor);
        };
        let page = [&[prefix_lengths, lengths].concat()[..], &bytes];
        self.chunk.end_page(Encoding::DELTA_BYTE_ARRAY, page, Effort::AsPays, compressor)
    }
}

/// Copies the first value whole, and the others without their first `common` bytes. Returns the size.
#[inline(never)]
fn copy_suffixes(
    values: &impl Layout,
    common: usize,
    room: &mut [u8],
    lengths: &mut [i32],
) -> usize {
    let (mut end, mut skipped) = (0, 0);
    for (row, length) in values.present_rows().zip(lengths) {
        let copied = values.text(row).copy_from(skipped, &mut room[end..]);
        (*length, end, skipped) = (copied as i32, end + copied, common);
    }
    end
}

impl ChunkWriter for StringWriter {
    fn write(&mut self, values: &dyn Array, compressor: &mut PageCompressor) -> Result<()> {
        match values.as_string_view_opt() {
            Some(views) => self.add(views, compressor)?,
            None => self.add(values.as_string::<i32>(), compressor)?,
        }
        self.chunk.end_rows(values);
        let is_full = self.chunk.is_page_full(self.page.size());
        if is_full { self.end_page(compressor) } else { Ok(()) }
    }

    fn memory_size(&self) -> usize {
        self.chunk.memory_size() + self.page.size() + self.dictionary.memory_size()
    }

    fn finish(
        mut self: Box<Self>,
        compressor: &mut PageCompressor,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        self.end_page(compressor)?;
        let statistics = self.bounds.into_statistics(self.chunk.null_count);
        self.chunk.finish(self.dictionary.page(), statistics, Some(self.text_size), compressor)
    }
}
