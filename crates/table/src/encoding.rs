//! Chooses each column's Parquet encoding from a sample of its values.
//!
//! The library's default tries a dictionary for every column, which is slow, and large, where
//! values seldom repeat.

use std::hash::Hash;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use foldhash::HashSet;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

const SAMPLE_ROWS: usize = 2048;
/// Small enough to stay in the core's cache from encoding to compression, and to keep each pause
/// of the shard short.
const PAGE_SIZE: usize = 256 << 10;

pub(crate) fn writer_properties(sample: &RecordBatch) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_created_by(concat!("millrace version ", env!("CARGO_PKG_VERSION")).into())
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_size_limit(PAGE_SIZE)
        .set_write_batch_size(4096);
    let sample = sample.slice(0, sample.num_rows().min(SAMPLE_ROWS));
    for (field, values) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        if let Some(encoding) = encoding_without_dictionary(values) {
            let path = ColumnPath::new(vec![field.name().clone()]);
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
        return seldom_repeat(strings.iter().flatten()).then_some(Encoding::DELTA_BYTE_ARRAY);
    }
    let width = values.data_type().primitive_width()?;
    let data = values.to_data();
    let cells = data.buffers()[0].chunks_exact(width).skip(data.offset()).take(data.len());
    let present = cells.enumerate().filter(|&(row, _)| data.is_valid(row)).map(|(_, cell)| cell);
    seldom_repeat(present).then_some(match values.data_type() {
        DataType::Float32 | DataType::Float64 | DataType::Decimal128(..) => Encoding::PLAIN,
        _ => Encoding::DELTA_BINARY_PACKED,
    })
}

/// True from about 10,000 distinct values in the column, for a full sample.
fn seldom_repeat<T: Hash + Eq>(values: impl Iterator<Item = T>) -> bool {
    let mut count = 0;
    let distinct: HashSet<T> = values.inspect(|_| count += 1).collect();
    distinct.len() * 10 >= count * 9 && count > 0
}
