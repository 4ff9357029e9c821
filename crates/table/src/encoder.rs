//! Record batches to the bytes of a Parquet file.

use std::io::{self, Write};
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;

use crate::encoding::writer_properties;
use crate::pages::{Chunk, ChunkWriter, PageCompressor, writer_for};
use crate::{FileStats, TableError};

/// A row group is held in memory until it is complete. It is closed when it has grown by this.
const ROW_GROUP_MEMORY: usize = 12 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;
const PIECE_SIZE: usize = 64 << 10;
const STEP_SIZE: usize = 384 << 10;
/// A column's dictionary and page have left the cache by its next turn, so a turn should be long.
const RUN_ROWS: usize = 8192;
/// A row group can end only between slices of rows.
const SLICE_SIZE_MAX: usize = 6 << 20;

/// Some columns of some rows.
pub struct Step {
    rows: RecordBatch,
    columns: Range<usize>,
}

/// Encodes one of a row group's leaf columns.
enum Leaf {
    Own(Box<dyn ChunkWriter>),
    Library(Box<ArrowColumnWriter>),
}

/// Output in pieces of a page's size, which can reuse the memory of the pages that they replace.
#[derive(Default)]
struct Pieces(Vec<Vec<u8>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = match self.0.last_mut() {
            Some(last) if last.len() < PIECE_SIZE => last,
            _ => {
                self.0.push(Vec::with_capacity(PIECE_SIZE));
                return self.write(bytes);
            }
        };
        piece.write(&bytes[..bytes.len().min(PIECE_SIZE - piece.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn array_size(array: &ArrayRef) -> usize {
    match (array.as_string_view_opt(), array.data_type().primitive_width()) {
        (Some(views), _) => views.lengths().map(|length| length as usize + 4).sum(),
        (_, Some(width)) => width * array.len(),
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

/// Numbers are taken as plain memory, so another type would pass for other values.
fn check_type(field: &Field, found: &DataType) -> Result<(), ParquetError> {
    let (name, expected) = (field.name(), field.data_type());
    let fits = expected == found || (expected.is_string() && found.is_string());
    let misfit = || ParquetError::ArrowError(format!("column {name} is {expected}, not {found}"));
    fits.then_some(()).ok_or_else(misfit)
}

/// The bytes of a batch's own values. Its arrays may be slices of far larger buffers.
pub fn batch_size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_size).sum()
}

/// Encodes one file. Memory stays bounded as long as the output is taken.
pub struct FileEncoder {
    schema: SchemaRef,
    file: SerializedFileWriter<Pieces>,
    factory: ArrowRowGroupWriterFactory,
    compressor: PageCompressor,
    /// Of the open row group; empty if there is none.
    leaves: Vec<Leaf>,
    /// Those that have had the rows of the last step, unless all have.
    leaves_done: usize,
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
            ArrowWriter::try_new_with_options(Pieces::default(), sample.schema(), options)?
                .into_serialized_writer()?;
        let compressor =
            PageCompressor::new(file.schema_descr().num_columns()).map_err(ParquetError::from)?;
        Ok(Self {
            schema: sample.schema(),
            file,
            factory,
            compressor,
            leaves: Vec::new(),
            leaves_done: 0,
            rows: 0,
            empty_memory: 0,
        })
    }

    /// Divides a batch into pieces that each take about a millisecond to encode.
    pub fn steps(batch: &RecordBatch) -> impl Iterator<Item = Step> {
        let (rows, sizes) =
            (batch.num_rows(), Vec::from_iter(batch.columns().iter().map(array_size)));
        let (size, largest) =
            (sizes.iter().sum::<usize>(), sizes.iter().copied().max().unwrap_or(0));
        let slice_count = (rows / RUN_ROWS)
            .min(size / STEP_SIZE)
            .max(largest / STEP_SIZE)
            .max(size.div_ceil(SLICE_SIZE_MAX))
            .max(1);
        let (mut groups, mut filled) = (Vec::<Range<usize>>::new(), 0);
        for (column, size) in sizes.into_iter().enumerate() {
            match groups.last_mut().filter(|_| filled < STEP_SIZE) {
                Some(group) => (group.end, filled) = (column + 1, filled + size / slice_count),
                None => {
                    groups.push(column..column + 1);
                    filled = size / slice_count;
                }
            }
        }
        let slice_rows = rows.div_ceil(slice_count).max(1);
        (0..rows).step_by(slice_rows).flat_map(move |start| {
            let rows = batch.slice(start, slice_rows.min(rows - start));
            groups.clone().into_iter().map(move |columns| Step { rows: rows.clone(), columns })
        })
    }

    /// Takes each of a batch's steps in turn. Its strings may be views. Returns the next bytes of
    /// the file if some are ready.
    pub fn write(
        &mut self,
        Step { rows: batch, columns }: &Step,
    ) -> Result<Vec<Vec<u8>>, TableError> {
        if self.leaves.is_empty() {
            self.start_row_group()?;
        }
        let mut leaves = self.leaves[self.leaves_done..].iter_mut().peekable();
        for (field, values) in
            self.schema.fields()[columns.clone()].iter().zip(&batch.columns()[columns.clone()])
        {
            if let Some(Leaf::Own(chunk)) = leaves.next_if(|leaf| matches!(leaf, Leaf::Own(_))) {
                check_type(field, values.data_type())?;
                chunk.write(values, &mut self.compressor)?;
                continue;
            }
            for values in compute_leaves(field, values)? {
                let Some(Leaf::Library(writer)) = leaves.next() else {
                    unreachable!("each leaf has a writer")
                };
                writer.write(&values)?;
            }
        }
        let leaves_left = leaves.len();
        self.leaves_done = (self.leaves.len() - leaves_left) % self.leaves.len();
        if leaves_left > 0 {
            return Ok(Vec::new());
        }
        self.rows += batch.num_rows();
        if self.rows >= ROW_GROUP_ROWS || self.memory_size() >= self.empty_memory + ROW_GROUP_MEMORY
        {
            self.end_row_group()?;
        }
        Ok(std::mem::take(&mut self.file.inner_mut().0))
    }

    /// Returns the last bytes of the file, and what it holds.
    pub fn finish(mut self) -> Result<(Vec<Vec<u8>>, FileStats), TableError> {
        if !self.leaves.is_empty() {
            self.end_row_group()?;
        }
        let metadata = self.file.finish()?;
        Ok((std::mem::take(&mut self.file.inner_mut().0), FileStats::of(&metadata)))
    }

    pub(crate) fn memory_size(&self) -> usize {
        let size = |leaf: &Leaf| match leaf {
            Leaf::Own(chunk) => chunk.memory_size(),
            Leaf::Library(writer) => writer.memory_size(),
        };
        self.leaves.iter().map(size).sum()
    }

    fn start_row_group(&mut self) -> Result<(), ParquetError> {
        let writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        let columns = self.file.schema_descr();
        let leaf = |(index, writer)| {
            let column = columns.column(index);
            let field = self.schema.field(columns.get_column_root_idx(index));
            let Some(new_writer) = writer_for(field.data_type()) else {
                return Leaf::Library(Box::new(writer));
            };
            let uses_dictionary = self.file.properties().dictionary_enabled(column.path());
            Leaf::Own(new_writer(Chunk::new(column, index), uses_dictionary))
        };
        self.leaves = writers.into_iter().enumerate().map(leaf).collect();
        (self.rows, self.empty_memory) = (0, self.memory_size());
        Ok(())
    }

    fn end_row_group(&mut self) -> Result<(), ParquetError> {
        let mut group = self.file.next_row_group()?;
        for leaf in self.leaves.drain(..) {
            match leaf {
                Leaf::Own(chunk) => {
                    let (bytes, description) = chunk.finish(&mut self.compressor)?;
                    group.append_column(&bytes, description)?;
                }
                Leaf::Library(writer) => writer.close()?.append_to_row_group(&mut group)?,
            }
        }
        group.close().map(drop)
    }
}
