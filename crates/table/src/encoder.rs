//! Record batches to the bytes of a Parquet file.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::ZstdLevel;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;
use zstd::bulk::Compressor;

use crate::encoding::writer_properties;
use crate::strings::StringChunk;
use crate::{FileStats, TableError};

/// A row group is held in memory until it is complete. It is closed when it has grown by this.
const ROW_GROUP_MEMORY: usize = 12 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;
const STEP_SIZE: usize = 384 << 10;

/// Encodes one of a row group's leaf columns.
enum Leaf {
    Strings(Box<StringChunk>),
    Other(Box<ArrowColumnWriter>),
}

/// Encodes one file. Memory stays bounded as long as the output is taken.
pub struct FileEncoder {
    schema: SchemaRef,
    file: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    compressor: Compressor<'static>,
    /// Of the open row group; empty if there is none.
    leaves: Vec<Leaf>,
    rows: usize,
    empty_memory: usize,
}

impl FileEncoder {
    /// An encoder whose encodings suit rows like those of `sample`, which it does not write.
    pub fn new(sample: &RecordBatch) -> Result<Self, TableError> {
        let options = ArrowWriterOptions::new()
            .with_properties(writer_properties(sample))
            .with_skip_arrow_metadata(true);
        let (file, factory) =
            ArrowWriter::try_new_with_options(Vec::new(), sample.schema(), options)?
                .into_serialized_writer()?;
        let compressor = Compressor::new(ZstdLevel::default().compression_level())
            .map_err(ParquetError::from)?;
        Ok(Self {
            schema: sample.schema(),
            file,
            factory,
            compressor,
            leaves: Vec::new(),
            rows: 0,
            empty_memory: 0,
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
        if self.leaves.is_empty() {
            self.start_row_group()?;
        }
        let mut leaves = self.leaves.iter_mut().peekable();
        for (field, values) in self.schema.fields().iter().zip(batch.columns()) {
            if let Some(Leaf::Strings(chunk)) =
                leaves.next_if(|leaf| matches!(leaf, Leaf::Strings(_)))
            {
                chunk.write(values.as_string(), &mut self.compressor)?;
                continue;
            }
            for values in compute_leaves(field, values)? {
                let Some(Leaf::Other(writer)) = leaves.next() else {
                    unreachable!("each leaf has a writer")
                };
                writer.write(&values)?;
            }
        }
        self.rows += batch.num_rows();
        if self.rows >= ROW_GROUP_ROWS || self.memory_size() >= self.empty_memory + ROW_GROUP_MEMORY
        {
            self.end_row_group()?;
        }
        Ok(std::mem::take(self.file.inner_mut()))
    }

    /// Returns the last bytes of the file, and what it holds.
    pub fn finish(mut self) -> Result<(Vec<u8>, FileStats), TableError> {
        if !self.leaves.is_empty() {
            self.end_row_group()?;
        }
        let metadata = self.file.finish()?;
        Ok((std::mem::take(self.file.inner_mut()), FileStats::of(&metadata)))
    }

    fn memory_size(&self) -> usize {
        let size = |leaf: &Leaf| match leaf {
            Leaf::Strings(chunk) => chunk.memory_size(),
            Leaf::Other(writer) => writer.memory_size(),
        };
        self.leaves.iter().map(size).sum()
    }

    fn start_row_group(&mut self) -> Result<(), ParquetError> {
        let writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        let columns = self.file.schema_descr();
        let leaf = |(index, writer)| {
            let column = columns.column(index);
            if *self.schema.field(columns.get_column_root_idx(index)).data_type() != DataType::Utf8
            {
                return Leaf::Other(Box::new(writer));
            }
            let uses_dictionary = self.file.properties().dictionary_enabled(column.path());
            Leaf::Strings(StringChunk::new(column, uses_dictionary).into())
        };
        self.leaves = writers.into_iter().enumerate().map(leaf).collect();
        (self.rows, self.empty_memory) = (0, self.memory_size());
        Ok(())
    }

    fn end_row_group(&mut self) -> Result<(), ParquetError> {
        let size = self.memory_size().saturating_sub(self.empty_memory);
        self.file.inner_mut().reserve(size);
        let mut group = self.file.next_row_group()?;
        for leaf in self.leaves.drain(..) {
            match leaf {
                Leaf::Strings(chunk) => {
                    let (bytes, description) = chunk.finish(&mut self.compressor)?;
                    group.append_column(&bytes, description)?;
                }
                Leaf::Other(writer) => writer.close()?.append_to_row_group(&mut group)?,
            }
        }
        group.close().map(drop)
    }
}
