//! Writes the pages of the commonest columns: strings, integers, times and doubles.
//!
//! The library's writer compares, measures and copies each value on its own, which takes more time
//! than parsing it. These work on whole batches. The pages are ordinary Parquet, and the library
//! still frames them.

mod bounds;
mod chunk;
mod compression;
mod dictionary;
mod hints;
mod layout;
mod numbers;
mod packing;
mod strings;

use arrow_array::Array;
use arrow_schema::{DataType, TimeUnit};
use bytes::Bytes;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;

pub(crate) use self::chunk::Chunk;
pub(crate) use self::compression::PageCompressor;
use self::numbers::NumberWriter;
use self::strings::StringWriter;

/// Takes one row group's values of a column that is not nested.
pub(crate) trait ChunkWriter: Send {
    fn write(&mut self, values: &dyn Array, compressor: &mut PageCompressor) -> Result<()>;

    fn memory_size(&self) -> usize;

    /// The chunk's bytes, and what the footer is to say about them.
    fn finish(
        self: Box<Self>,
        compressor: &mut PageCompressor,
    ) -> Result<(Bytes, ColumnCloseResult)>;
}

/// Is told whether to try a dictionary.
type NewWriter = fn(Chunk, bool) -> Box<dyn ChunkWriter>;

/// `None` for the types that are left to the library.
pub(crate) fn writer_for(data_type: &DataType) -> Option<NewWriter> {
    Some(match data_type {
        DataType::Utf8 | DataType::Utf8View => StringWriter::boxed,
        DataType::Int32 | DataType::Date32 => NumberWriter::<i32>::boxed,
        DataType::Int64 | DataType::Timestamp(TimeUnit::Microsecond, _) => {
            NumberWriter::<i64>::boxed
        }
        DataType::Float64 => NumberWriter::<f64>::boxed,
        _ => return None,
    })
}
