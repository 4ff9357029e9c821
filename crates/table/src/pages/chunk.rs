//! What the chunks of all types share: NULLs, finished pages, and the entry in the footer.

use arrow_array::Array;
use arrow_buffer::NullBufferBuilder;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::compression::{Effort, PageCompressor};
use super::packing;
use crate::encoding::{PAGE_SIZE, zstd_level};

/// Values that take next to no room would else share one page, which readers unpack whole.
const PAGE_ROWS: usize = 1 << 16;

pub(crate) struct Chunk {
    column: ColumnDescPtr,
    column_index: usize,
    /// Of the rows of the open page.
    validity: NullBufferBuilder,
    /// The open page's values, if they are in the dictionary.
    indices: Vec<u16>,
    pages: Vec<CompressedPage>,
    compressed_size: usize,
    row_count: usize,
    pub(super) null_count: usize,
}

impl Chunk {
    pub fn new(column: ColumnDescPtr, column_index: usize) -> Self {
        let (indices, pages, compressed_size, row_count, null_count) = Default::default();
        let validity = NullBufferBuilder::new(0);
        Self {
            column,
            column_index,
            validity,
            indices,
            pages,
            compressed_size,
            row_count,
            null_count,
        }
    }

    /// The open page has `value_size` bytes besides any indices.
    pub(super) fn is_page_full(&self, value_size: usize) -> bool {
        self.open_size() + value_size >= PAGE_SIZE || self.validity.len() >= PAGE_ROWS
    }

    fn open_size(&self) -> usize {
        self.validity.len() / 8 + size_of_val(&self.indices[..])
    }

    pub(super) fn memory_size(&self) -> usize {
        self.compressed_size + self.open_size()
    }

    /// Adds all `count` indices or, if one is `None`, none. Returns whether it did.
    #[inline(never)]
    pub(super) fn add_indices(
        &mut self,
        count: usize,
        indices: impl Iterator<Item = Option<u16>>,
    ) -> bool {
        let start = self.indices.len();
        self.indices.resize(start + count, 0);
        for (slot, index) in self.indices[start..].iter_mut().zip(indices) {
            let Some(index) = index else {
                self.indices.truncate(start);
                return false;
            };
            *slot = index;
        }
        true
    }

    /// Counts rows whose values have been added.
    pub(super) fn end_rows(&mut self, values: &dyn Array) {
        match values.nulls() {
            Some(nulls) => self.validity.append_buffer(nulls),
            None => self.validity.append_n_non_nulls(values.len()),
        }
        self.row_count += values.len();
        self.null_count += values.null_count();
    }

    /// Ends a page that has indices, or nothing but NULLs.
    pub(super) fn end_indexed_page(&mut self, compressor: &mut PageCompressor) -> Result<()> {
        let (indices, mut bytes) = (std::mem::take(&mut self.indices), Vec::new());
        // A page of NULLs needs no dictionary, which may never get a value.
        let encoding = if indices.is_empty() {
            Encoding::PLAIN
        } else {
            packing::dictionary_indices(&indices, &mut bytes);
            Encoding::RLE_DICTIONARY
        };
        self.end_page(encoding, [&bytes, &[]], Effort::AsPays, compressor)
    }

    /// Ends a page whose values are `head` and then `tail`, two kinds of bytes.
    pub(super) fn end_page(
        &mut self,
        encoding: Encoding,
        [head, tail]: [&[u8]; 2],
        effort: Effort,
        compressor: &mut PageCompressor,
    ) -> Result<()> {
        let (rows, validity) = (self.validity.len(), self.validity.finish());
        if rows == 0 {
            return Ok(());
        }
        let mut bytes = Vec::new();
        if self.column.max_def_level() > 0 {
            packing::definition_levels(rows, validity, &mut bytes);
        }
        bytes.extend_from_slice(head);
        let buf = compressor.compress_values(self.column_index, [&bytes, tail], rows, effort)?;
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
        self.pages.push(CompressedPage::new(page, bytes.len() + tail.len()));
        Ok(())
    }

    /// After the last page. `dictionary` is that page's bytes, and its number of values.
    pub(super) fn finish(
        self,
        dictionary: (&[u8], usize),
        statistics: Statistics,
        text_size: Option<usize>,
        compressor: &mut PageCompressor,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let is_needed = self.pages.iter().any(|page| page.encoding() == Encoding::RLE_DICTIONARY);
        let dictionary_page = is_needed.then(|| {
            let (plain, num_values) = (dictionary.0, dictionary.1 as u32);
            let page = |buf| Page::DictionaryPage {
                buf,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            compressor
                .compress_dictionary(plain)
                .map(|buf| CompressedPage::new(page(buf), plain.len()))
        });
        let mut out =
            TrackedWrite::new(Vec::with_capacity(self.compressed_size + 64 * self.pages.len()));
        let (mut uncompressed_size, mut data_offset) = (0, None);
        let pages = Vec::from_iter(dictionary_page.transpose()?.into_iter().chain(self.pages));
        let encoding_stats = count_by_encoding(&pages);
        let encodings = encoding_stats.iter().map(|each| each.encoding).chain([Encoding::RLE]);
        for page in pages {
            let is_data = page.compressed_page().is_data_page();
            let written = SerializedPageWriter::new(&mut out).write_page(page)?;
            uncompressed_size += written.uncompressed_size;
            data_offset = data_offset.or(is_data.then_some(written.offset));
        }
        let bytes = Bytes::from(out.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(Compression::ZSTD(zstd_level()))
            .set_encodings(encodings.collect())
            .set_page_encoding_stats(encoding_stats)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_size as i64)
            .set_unencoded_byte_array_data_bytes(text_size.map(|size| size as i64))
            .set_num_values(self.row_count as i64)
            .set_dictionary_page_offset(is_needed.then_some(0))
            .set_data_page_offset(data_offset.unwrap_or(0) as i64)
            .set_statistics(statistics)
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

/// Tells a reader whether the dictionary has every value, so that it may skip the chunk by that.
fn count_by_encoding(pages: &[CompressedPage]) -> Vec<PageEncodingStats> {
    let mut counts = Vec::<PageEncodingStats>::new();
    for (page_type, encoding) in pages.iter().map(|page| (page.page_type(), page.encoding())) {
        match counts
            .iter_mut()
            .find(|each| (each.page_type, each.encoding) == (page_type, encoding))
        {
            Some(each) => each.count += 1,
            None => counts.push(PageEncodingStats { page_type, encoding, count: 1 }),
        }
    }
    counts
}
