//! A Parquet file, a batch at a time.

use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::reader::ChunkReader;

use super::{TypedBatch, read_untrusted};
use crate::DecodeError;

const BATCH_SIZE: i64 = 4 << 20;
const BATCH_ROWS_MAX: i64 = 32 << 10;

/// Reads page by page, so its memory does not depend on the size of row groups. It blocks if its
/// source does.
pub struct ParquetBatches {
    reader: ParquetRecordBatchReader,
    /// What the file says its pages hold when decompressed.
    pub inflated_size: u64,
}

impl From<ParquetError> for DecodeError {
    fn from(error: ParquetError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl ParquetBatches {
    /// Reads the footer of a file, or of bytes.
    pub fn open(source: impl ChunkReader + 'static) -> Result<Self, DecodeError> {
        read_untrusted("Parquet", || {
            let found = ArrowReaderMetadata::load(&source, ArrowReaderOptions::new())?;
            // As views, the strings of a dictionary are not copied for each row that has them.
            let as_view = |field: &Arc<Field>| match field.data_type() {
                DataType::Utf8 | DataType::LargeUtf8 => {
                    Field::clone(field).with_data_type(DataType::Utf8View)
                }
                DataType::Binary | DataType::LargeBinary => {
                    Field::clone(field).with_data_type(DataType::BinaryView)
                }
                _ => Field::clone(field),
            };
            let schema =
                Schema::new(found.schema().fields().iter().map(as_view).collect::<Vec<_>>());
            let metadata = found.metadata();
            let inflated_size = metadata
                .row_groups()
                .iter()
                .map(|group| group.total_byte_size())
                .fold(0, i64::saturating_add);
            let row_size = inflated_size / metadata.file_metadata().num_rows().max(1)
                + 16 * schema.fields().len() as i64;
            let batch_rows = (BATCH_SIZE / row_size.max(1)).clamp(1, BATCH_ROWS_MAX);
            let wanted = ArrowReaderMetadata::try_new(
                metadata.clone(),
                ArrowReaderOptions::new().with_schema(schema.into()),
            )?;
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source, wanted);
            Ok(Self {
                reader: builder.with_batch_size(batch_rows as usize).build()?,
                inflated_size: inflated_size as u64,
            })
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
