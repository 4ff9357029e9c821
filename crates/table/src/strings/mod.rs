//! Writes a string column's pages.
//!
//! The library's writer compares, measures and copies each string on its own, which took more
//! time than parsing it. This one works on whole batches, and leaves to zstd what bit packing
//! would save. The pages are ordinary Parquet, and the library still frames them.

mod bounds;
mod compression;
mod dictionary;
mod layout;
mod packing;

use arrow_buffer::NullBufferBuilder;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use self::bounds::Bounds;
pub(crate) use self::compression::PageCompressor;
use self::dictionary::Dictionary;
use self::layout::Layout;
use crate::encoding::{PAGE_SIZE, zstd_level};

/// One row group's values of a column that is not nested.
pub(crate) struct StringChunk {
    column: ColumnDescPtr,
    column_index: usize,
    /// It may be full, and still be needed by earlier pages.
    dictionary: Option<Dictionary>,
    uses_dictionary: bool,
    page: OpenPage,
    pages: Vec<CompressedPage>,
    compressed_size: usize,
    bounds: Bounds,
    row_count: usize,
    null_count: usize,
    text_size: usize,
}

/// Has either indices, or prefixes and suffixes.
struct OpenPage {
    validity: NullBufferBuilder,
    indices: Vec<u16>,
    prefix_lengths: Vec<i32>,
    suffix_lengths: Vec<i32>,
    suffixes: Vec<u8>,
}

impl OpenPage {
    fn new() -> Self {
        let (indices, prefix_lengths, suffix_lengths, suffixes) = Default::default();
        Self {
            validity: NullBufferBuilder::new(0),
            indices,
            prefix_lengths,
            suffix_lengths,
            suffixes,
        }
    }

    fn size(&self) -> usize {
        self.validity.len() / 8
            + 2 * self.indices.len()
            + 8 * self.suffix_lengths.len()
            + self.suffixes.len()
    }
}

impl StringChunk {
    pub fn new(column: ColumnDescPtr, column_index: usize, uses_dictionary: bool) -> Self {
        let (dictionary, pages, bounds) = Default::default();
        let page = OpenPage::new();
        Self {
            column,
            column_index,
            dictionary,
            uses_dictionary,
            page,
            pages,
            compressed_size: 0,
            bounds,
            row_count: 0,
            null_count: 0,
            text_size: 0,
        }
    }

    pub fn memory_size(&self) -> usize {
        self.compressed_size
            + self.page.size()
            + self.dictionary.as_ref().map_or(0, Dictionary::memory_size)
    }

    pub fn write(&mut self, values: &impl Layout, compressor: &mut PageCompressor) -> Result<()> {
        if self.uses_dictionary && !self.add_as_indices(values) {
            self.end_page(compressor)?;
            self.uses_dictionary = false;
        }
        if !self.uses_dictionary {
            self.add_as_suffixes(values);
        }
        match values.nulls() {
            Some(nulls) => self.page.validity.append_buffer(nulls),
            None => self.page.validity.append_n_non_nulls(values.len()),
        }
        self.row_count += values.len();
        self.null_count += values.null_count();
        self.text_size += values.text_size();
        if self.page.size() >= PAGE_SIZE { self.end_page(compressor) } else { Ok(()) }
    }

    /// Returns false, and adds no index, if the dictionary has no room for them all.
    fn add_as_indices(&mut self, values: &impl Layout) -> bool {
        let (dictionary, indices) =
            (self.dictionary.get_or_insert_default(), &mut self.page.indices);
        let count_before = indices.len();
        for row in values.present_rows() {
            let text = values.text(row);
            let Some(index) = dictionary.index_of(text, |new| self.bounds.include(new.bytes))
            else {
                indices.truncate(count_before);
                return false;
            };
            indices.push(index);
        }
        true
    }

    /// What the least and the greatest value have in common, all have, so only the first repeats it.
    fn add_as_suffixes(&mut self, values: &impl Layout) {
        let Some((least, greatest)) = bounds::extremes(values) else { return };
        [least, greatest].into_iter().for_each(|extreme| self.bounds.include(extreme));
        let common = least.iter().zip(greatest).take_while(|(left, right)| left == right).count();
        let OpenPage { prefix_lengths, suffix_lengths, suffixes, .. } = &mut self.page;
        let mut prefix = 0;
        suffixes.reserve(values.text_size());
        for row in values.present_rows() {
            let text = values.text(row);
            suffix_lengths.push((text.bytes.len() - prefix) as i32);
            text.append_from(prefix, suffixes);
            prefix = common;
        }
        prefix_lengths.push(0);
        prefix_lengths.resize(suffix_lengths.len(), common as i32);
    }

    fn end_page(&mut self, compressor: &mut PageCompressor) -> Result<()> {
        let rows = self.page.validity.len();
        if rows == 0 {
            return Ok(());
        }
        let (mut page, mut bytes) =
            (std::mem::replace(&mut self.page, OpenPage::new()), Vec::new());
        bytes.reserve(page.size() - page.suffixes.len());
        if self.column.max_def_level() > 0 {
            packing::definition_levels(rows, page.validity.finish(), &mut bytes);
        }
        // A page of NULLs needs no dictionary, which may never get a value.
        let encoding = if !page.indices.is_empty() {
            packing::dictionary_indices(&page.indices, &mut bytes);
            Encoding::RLE_DICTIONARY
        } else if !page.suffix_lengths.is_empty() {
            packing::deltas(&page.prefix_lengths, &mut bytes);
            packing::deltas(&page.suffix_lengths, &mut bytes);
            Encoding::DELTA_BYTE_ARRAY
        } else {
            Encoding::PLAIN
        };
        let buf = compressor.compress_values(self.column_index, [&bytes, &page.suffixes], rows)?;
        let size = bytes.len() + page.suffixes.len();
        self.compressed_size += buf.len();
        let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        let page = Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding,
            rep_level_encoding,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(page, size));
        Ok(())
    }

    /// The chunk's bytes, and what the footer is to say about them.
    pub fn finish(mut self, compressor: &mut PageCompressor) -> Result<(Bytes, ColumnCloseResult)> {
        self.end_page(compressor)?;
        let is_needed = self.pages.iter().any(|page| page.encoding() == Encoding::RLE_DICTIONARY);
        let dictionary_page = self.dictionary.filter(|_| is_needed).map(|dictionary| {
            let (plain, num_values) = dictionary.into_plain();
            let page = |buf| Page::DictionaryPage {
                buf,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            compressor
                .compress_dictionary(&plain)
                .map(|buf| CompressedPage::new(page(buf), plain.len()))
        });
        let mut out =
            TrackedWrite::new(Vec::with_capacity(self.compressed_size + 64 * self.pages.len()));
        let (mut encodings, mut uncompressed_size, mut data_offset) =
            (vec![Encoding::RLE], 0, None);
        for page in dictionary_page.transpose()?.into_iter().chain(self.pages) {
            encodings.push(page.encoding());
            let is_data = page.compressed_page().is_data_page();
            let written = SerializedPageWriter::new(&mut out).write_page(page)?;
            uncompressed_size += written.uncompressed_size;
            data_offset = data_offset.or(is_data.then_some(written.offset));
        }
        let bytes = Bytes::from(out.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(Compression::ZSTD(zstd_level()))
            .set_encodings(encodings)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_size as i64)
            .set_unencoded_byte_array_data_bytes(Some(self.text_size as i64))
            .set_num_values(self.row_count as i64)
            .set_dictionary_page_offset(is_needed.then_some(0))
            .set_data_page_offset(data_offset.unwrap_or(0) as i64)
            .set_statistics(self.bounds.into_statistics(self.null_count))
            .build()?;
        let (bytes_written, rows_written) = (bytes.len() as u64, self.row_count as u64);
        let (bloom_filter, column_index, offset_index) = Default::default();
        Ok((
            bytes,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter,
                column_index,
                offset_index,
            },
        ))
    }
}
