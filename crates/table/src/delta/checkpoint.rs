//! Checkpoints: a table's state as one Parquet file, converted a batch at a time in both directions.

use std::path::Path;
use std::sync::Arc;

use arrow_json::reader::Decoder;
use arrow_json::{LineDelimitedWriter, ReaderBuilder};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::actions::Action;
use crate::TableError;
use crate::reader::Chunks;

const BATCH_ROWS: usize = 1024;
const ROW_GROUP_ROWS: usize = 32 * BATCH_ROWS;

fn schema() -> Schema {
    let field = |name, data_type| Field::new(name, data_type, true);
    let text = |name| field(name, DataType::Utf8);
    let int = |name| field(name, DataType::Int32);
    let long = |name| field(name, DataType::Int64);
    let flag = |name| field(name, DataType::Boolean);
    let list = |name| Field::new_list(name, text("element"), true);
    let map = |name| {
        Field::new_map(
            name,
            "key_value",
            text("key").with_nullable(false),
            text("value"),
            false,
            true,
        )
    };
    let record = |name, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let vector = || {
        let place = [text("storageType"), text("pathOrInlineDv"), int("offset")];
        record("deletionVector", [&place[..], &[int("sizeInBytes"), long("cardinality")]].concat())
    };
    let add = vec![
        text("path"),
        map("partitionValues"),
        long("size"),
        long("modificationTime"),
        flag("dataChange"),
        text("stats"),
        map("tags"),
        vector(),
    ];
    let metadata = vec![
        text("id"),
        text("name"),
        text("description"),
        record("format", vec![text("provider"), map("options")]),
        text("schemaString"),
        list("partitionColumns"),
        long("createdTime"),
        map("configuration"),
    ];
    let protocol = vec![
        int("minReaderVersion"),
        int("minWriterVersion"),
        list("readerFeatures"),
        list("writerFeatures"),
    ];
    Schema::new(vec![
        record("txn", vec![text("appId"), long("version"), long("lastUpdated")]),
        record("add", add),
        record(
            "remove",
            vec![text("path"), long("deletionTimestamp"), flag("dataChange"), vector()],
        ),
        record("metaData", metadata),
        record("protocol", protocol),
    ])
}

pub(super) struct CheckpointWriter {
    decoder: Decoder,
    writer: ArrowWriter<Vec<u8>>,
}

impl CheckpointWriter {
    pub fn new() -> Result<Self, TableError> {
        let schema = Arc::new(schema());
        let properties = WriterProperties::builder()
            // Setting zstd up for each of its many columns would take longer than all else.
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .build();
        let decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
        Ok(Self { decoder, writer: ArrowWriter::try_new(Vec::new(), schema, Some(properties))? })
    }

    pub fn push(&mut self, action: &Action) -> Result<(), TableError> {
        self.decoder.serialize(std::slice::from_ref(action))?;
        if self.decoder.len() >= BATCH_ROWS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), TableError> {
        self.decoder.flush()?.map_or(Ok(()), |batch| Ok(self.writer.write(&batch)?))
    }

    /// Returns the file, and the number of its actions.
    pub fn finish(mut self) -> Result<(Vec<u8>, i64), TableError> {
        self.flush()?;
        let count = self.writer.finish()?.file_metadata().num_rows();
        Ok((std::mem::take(self.writer.inner_mut()), count))
    }
}

/// `path` is where the file is from.
pub(super) fn read(
    file: Chunks,
    path: &Path,
    mut visit: impl FnMut(Action),
) -> Result<(), TableError> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(file).and_then(|builder| {
        // `stats_parsed` and its like repeat other fields, in types that need not convert.
        let leaves = builder.parquet_schema().columns().iter().enumerate();
        let wanted = leaves.filter(|(_, leaf)| {
            leaf.path().parts().get(1).is_none_or(|name| !name.ends_with("_parsed"))
        });
        let projection = ProjectionMask::leaves(builder.parquet_schema(), wanted.map(|(at, _)| at));
        builder.with_projection(projection).with_batch_size(BATCH_ROWS).build()
    });
    for batch in batches.map_err(|error| TableError::unusable(path, error))? {
        // By way of JSON, the same structs read another writer's checkpoint, whatever its columns.
        let mut lines = LineDelimitedWriter::new(Vec::new());
        lines.write(&batch?)?;
        Action::parse_all(&lines.into_inner(), path)?.into_iter().for_each(&mut visit);
    }
    Ok(())
}
