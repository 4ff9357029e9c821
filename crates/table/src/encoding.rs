//! Chooses each column's Parquet encoding from a sample of its values.
//!
//! The library's default tries a dictionary for every column, which is slow, and large, where
//! values seldom repeat.

use std::hash::Hash;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use foldhash::{HashSet, HashSetExt};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use crate::pages::writer_for;

const SAMPLE_ROWS: usize = 4096;
/// Small enough to stay in the core's cache from encoding to compression, and to keep each pause
/// of the shard short.
pub(crate) const PAGE_SIZE: usize = 256 << 10;
/// With more distinct values than this in a column, the other encodings are faster and no larger.
const DICTIONARY_VALUES_MAX: usize = 10_000;

pub(crate) fn zstd_level() -> ZstdLevel {
    ZstdLevel::default()
}

pub(crate) fn writer_properties(sample: &RecordBatch) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_created_by(concat!("millrace version ", env!("CARGO_PKG_VERSION")).into())
        .set_compression(Compression::ZSTD(zstd_level()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_size_limit(PAGE_SIZE)
        .set_write_batch_size(4096);
    let sample = sample.slice(0, sample.num_rows().min(SAMPLE_ROWS));
    for (field, values) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        let (path, encoding) =
            (ColumnPath::new(vec![field.name().clone()]), encoding_without_dictionary(values));
        let compression = match encoding {
            // The library would set up a compressor for it in vain.
            _ if writer_for(field.data_type()).is_some() => Compression::UNCOMPRESSED,
            // Plain numbers repeat only a few bytes at a time, which is where zstd is slowest.
            Some(Encoding::PLAIN) => Compression::SNAPPY,
            _ => Compression::ZSTD(zstd_level()),
        };
        properties = properties.set_column_compression(path.clone(), compression);
        if let Some(encoding) = encoding {
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path, encoding);
        }
    }
    properties.build()
}

/// The encoding for values that a dictionary would not suit.
fn encoding_without_dictionary(values: &dyn Array) -> Option<Encoding> {
    if let Some(strings) = values.as_string_opt::<i32>() {
        return outgrows_dictionary(strings.iter().flatten()).then_some(Encoding::DELTA_BYTE_ARRAY);
    }
    if let Some(strings) = values.as_string_view_opt() {
        return outgrows_dictionary(strings.iter().flatten()).then_some(Encoding::DELTA_BYTE_ARRAY);
    }
    let width = values.data_type().primitive_width()?;
    let data = values.to_data();
    let cells = data.buffers()[0].chunks_exact(width).skip(data.offset()).take(data.len());
    let present = cells.enumerate().filter(|&(row, _)| data.is_valid(row)).map(|(_, cell)| cell);
    // Times repeat in runs, and their small steps pack faster than a dictionary finds them.
    let is_rising = values
        .as_primitive_opt::<TimestampMicrosecondType>()
        .is_some_and(|times| times.iter().flatten().is_sorted());
    (is_rising || outgrows_dictionary(present)).then_some(match values.data_type() {
        DataType::Float32 | DataType::Float64 | DataType::Decimal128(..) => Encoding::PLAIN,
        _ => Encoding::DELTA_BINARY_PACKED,
    })
}

/// Judges by the birthday rule: n draws from d values repeat about n² / 2d times.
fn outgrows_dictionary<T: Hash + Eq>(sample: impl Iterator<Item = T>) -> bool {
    let sample: Vec<T> = sample.collect();
    let repeats_max = (sample.len() * sample.len()).div_ceil(2 * DICTIONARY_VALUES_MAX);
    let mut distinct = HashSet::with_capacity(sample.len());
    let repeats = sample.iter().filter(|&value| !distinct.insert(value));
    repeats.take(repeats_max).count() < repeats_max
}
