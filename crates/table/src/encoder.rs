//! Record batches to the bytes of a Parquet file.

use arrow_array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;

use crate::encoding::writer_properties;
use crate::{FileStats, TableError};

/// A row group is held in memory until it is complete. It is closed at about this size.
const ROW_GROUP_MEMORY: usize = 12 << 20;
const STEP_SIZE: usize = 384 << 10;

/// Encodes one file. Memory stays bounded as long as the output is taken.
pub struct FileEncoder {
    writer: ArrowWriter<Vec<u8>>,
}

impl FileEncoder {
    /// An encoder whose encodings suit rows like those of `sample`, which it does not write.
    pub fn new(sample: &RecordBatch) -> Result<Self, TableError> {
        let options = ArrowWriterOptions::new()
            .with_properties(writer_properties(sample))
            .with_skip_arrow_metadata(true);
        Ok(Self {
            writer: ArrowWriter::try_new_with_options(Vec::new(), sample.schema(), options)?,
        })
    }

    /// Divides a batch into pieces that each take about a millisecond to encode.
    pub fn steps(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
        let step_count = (batch.get_array_memory_size() / STEP_SIZE).max(1);
        let (rows, step_rows) = (batch.num_rows(), batch.num_rows().div_ceil(step_count).max(1));
        (0..rows)
            .step_by(step_rows)
            .map(move |start| batch.slice(start, step_rows.min(rows - start)))
    }

    /// Adds rows, and returns the next bytes of the file if some are ready.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, TableError> {
        self.writer.write(batch)?;
        if self.writer.memory_size() >= ROW_GROUP_MEMORY {
            let size = self.writer.in_progress_size();
            self.writer.inner_mut().reserve(size);
            self.writer.flush()?;
        }
        Ok(std::mem::take(self.writer.inner_mut()))
    }

    /// Returns the last bytes of the file, and what it holds.
    pub fn finish(mut self) -> Result<(Vec<u8>, FileStats), TableError> {
        let metadata = self.writer.finish()?;
        Ok((std::mem::take(self.writer.inner_mut()), FileStats::of(&metadata)))
    }
}
