//! Reads rows back, for a quick look. Real queries belong in a Delta Lake reader.

use std::fs::File;
use std::path::Path;

use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::TableError;

/// The batches of a Parquet file. It blocks.
pub fn read_data_file(
    path: &Path,
) -> Result<impl Iterator<Item = Result<RecordBatch, TableError>> + use<>, TableError> {
    let file = File::open(path).map_err(TableError::at(path))?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).and_then(|builder| builder.build());
    let batches = reader.map_err(|error| TableError::unusable(path, error))?;
    let path = path.to_owned();
    Ok(batches.map(move |batch| batch.map_err(|error| TableError::unusable(&path, error))))
}
