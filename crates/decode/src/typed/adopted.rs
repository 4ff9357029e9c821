//! Arrow streams that are logged and applied as they came, without a copy.

use arrow_array::RecordBatch;
use arrow_schema::{DataType, TimeUnit};
use bytes::Bytes;
use foldhash::HashMap;
use millrace_core::ArrowRows;

use super::{ArrowStream, TypedBatch, TypedParser, read_untrusted};
use crate::rows::Rows;
use crate::{Columns, DecodeError};

/// The batch of a stream that has just one, and whose buffers are not compressed.
fn only_batch(mut stream: Bytes) -> Result<Option<RecordBatch>, DecodeError> {
    let (mut reader, mut found) = (ArrowStream::default(), None);
    while let Some(message) = ArrowStream::split_message(&mut stream)? {
        if reader.memory_for(&message)? > message.len() {
            return Ok(None);
        }
        if reader.read_untyped(message)?.is_some_and(|batch| found.replace(batch).is_some()) {
            return Ok(None);
        }
    }
    Ok(found)
}

/// An instant is the same number whatever zone it is shown in.
fn has_same_layout(from: &DataType, to: &DataType) -> bool {
    let is_instant =
        |each: &DataType| matches!(each, DataType::Timestamp(TimeUnit::Microsecond, Some(_)));
    from == to || (is_instant(from) && is_instant(to))
}

impl TypedParser {
    /// See [`crate::Decoder::adopt`].
    pub fn adopt(&self, stream: &Bytes, rows: &Rows) -> Option<(ArrowRows, usize)> {
        let batch = only_batch(stream.clone()).ok()??;
        let batch = read_untrusted("Arrow", || TypedBatch::new(&batch)).ok()?;
        let Columns { definitions, builders, .. } = &rows.columns;
        let mut column_ids = vec![None; batch.columns.len()];
        for (column, feeder) in self.bind(&batch, builders.len()).ok()?.into_iter().enumerate() {
            let definition = &definitions[column];
            let Some(field) = feeder else {
                (definition.nullable && definition.default.is_none()).then_some(())?;
                continue;
            };
            has_same_layout(batch.schema.field(field).data_type(), &definition.column_type.arrow())
                .then_some(())?;
            batch.columns[field].unchanged(&builders[column], 0..batch.rows, &rows.rules)?;
            column_ids[field] = Some(definition.id.0);
        }
        // The applier fills in the missing columns all at once.
        let is_bounded = batch.rows * rows.row_size_min() <= 16 * stream.len();
        let column_ids = column_ids.into_iter().collect::<Option<_>>()?;
        (is_bounded && batch.rows > 0)
            .then(|| (ArrowRows { column_ids, stream: stream.clone() }, batch.rows))
    }
}

impl Columns {
    /// Adopted rows as a batch of these columns, which shares their buffer. Columns may have been
    /// added or dropped since.
    pub fn adopted_batch(&mut self, rows: &ArrowRows) -> Result<RecordBatch, DecodeError> {
        let batch = only_batch(rows.stream.clone())?
            .ok_or_else(|| DecodeError::Unreadable("logged rows are not one batch".into()))?;
        let arrays: HashMap<_, _> = rows.column_ids.iter().zip(batch.columns()).collect();
        Ok(self.batch_from(batch.num_rows(), |column| arrays.get(&column.id.0).copied())?)
    }
}
