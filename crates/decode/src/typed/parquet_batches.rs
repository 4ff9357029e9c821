//! A Parquet file, a batch at a time.

use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::ChunkReader;

use super::{TypedBatch, read_untrusted};
use crate::DecodeError;

const BATCH_SIZE: i64 = 10 << 20;
/// What writers make a page and a dictionary by default, together.
const COLUMN_MEMORY: i64 = 2 << 20;
const BATCH_ROWS_MAX: i64 = 32 << 10;

/// Reads page by page, so its memory does not depend on the size of row groups. It blocks if its
/// source does.
pub struct ParquetBatches {
    reader: ParquetRecordBatchReader,
    /// What the file says its pages hold when decompressed.
    pub inflated_size: u64,
    /// About what it takes: a page and the dictionary of each column, and two batches.
    pub memory: usize,
}

impl From<ParquetError> for DecodeError {
    fn from(error: ParquetError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// Starts to read a file in batches of about `batch_size` bytes. Strings come as views, so that those
/// of a dictionary are not copied for each row that has them.
pub fn parquet_reader<R: ChunkReader + 'static>(
    source: R,
    batch_size: i64,
) -> Result<ParquetRecordBatchReaderBuilder<R>, ParquetError> {
    let found = ArrowReaderMetadata::load(&source, ArrowReaderOptions::new())?;
    let as_view = |field: &Arc<Field>| {
        Field::clone(field).with_data_type(match field.data_type() {
            DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
            DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
            other => other.clone(),
        })
    };
    let schema = Schema::new(found.schema().fields().iter().map(as_view).collect::<Vec<_>>());
    let row_size = |group: &RowGroupMetaData| {
        let sizes = group.columns().iter().map(|chunk| {
            chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0))
        });
        sizes.fold(16 * group.num_columns() as i64, |sum, size| {
            sum.saturating_add(size / group.num_rows().max(1))
        })
    };
    let row_size = found.metadata().row_groups().iter().map(row_size).fold(1, i64::max);
    let options = ArrowReaderOptions::new().with_schema(schema.into());
    let wanted = ArrowReaderMetadata::try_new(found.metadata().clone(), options)?;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source, wanted);
    Ok(builder.with_batch_size((batch_size / row_size).clamp(1, BATCH_ROWS_MAX) as usize))
}

impl ParquetBatches {
    /// Reads the footer of a file, or of bytes.
    pub fn open(source: impl ChunkReader + 'static) -> Result<Self, DecodeError> {
        read_untrusted("Parquet", || {
            let builder = parquet_reader(source, BATCH_SIZE)?;
            let sizes = builder.metadata().row_groups().iter().map(|group| group.total_byte_size());
            let inflated_size = sizes.fold(0, i64::saturating_add) as u64;
            let pages = builder.metadata().row_groups().iter().map(|group| {
                group
                    .columns()
                    .iter()
                    .map(|chunk| chunk.uncompressed_size().clamp(0, COLUMN_MEMORY))
                    .sum()
            });
            let memory =
                (pages.fold(0, i64::max) + 2 * BATCH_SIZE.min(inflated_size as i64)) as usize;
            Ok(Self { reader: builder.build()?, inflated_size, memory })
        })
    }

    /// The names and types of its columns.
    pub fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }

    /// The next rows, if there are any.
    pub fn next_batch(&mut self) -> Result<Option<TypedBatch>, DecodeError> {
        read_untrusted("Parquet", || {
            self.reader.next().transpose()?.as_ref().map(TypedBatch::new).transpose()
        })
    }
}
