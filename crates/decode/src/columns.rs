//! A table's columns under construction.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{ArrowError, Schema, SchemaRef};
use millrace_schema::Column;

use crate::column::ColumnBuilder;

/// Whole rows that are valid for one table. They leave as a block for the log or as Arrow.
#[derive(Debug, Default)]
pub struct Columns {
    pub(crate) definitions: Vec<Column>,
    pub(crate) builders: Vec<ColumnBuilder>,
    pub(crate) rows: usize,
    /// Made on first use: most small loads never need it.
    schema: Option<SchemaRef>,
}

impl Columns {
    /// No rows of these columns.
    pub fn new(definitions: &[Column]) -> Self {
        let mut columns = Self::default();
        definitions.iter().for_each(|column| columns.add(column.clone()));
        columns
    }

    /// Adds a column, in which the rows so far are NULL.
    pub(crate) fn add(&mut self, column: Column) {
        let mut builder = ColumnBuilder::new(&column.column_type, column.nullable);
        (0..self.rows).for_each(|_| builder.push_placeholder());
        self.builders.push(builder);
        self.definitions.push(column);
        self.schema = None;
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The size of their values.
    pub fn byte_size(&self) -> usize {
        self.builders.iter().map(ColumnBuilder::byte_size).sum()
    }

    /// Adds a value that is known to fit a column of fixed width, as its low bits.
    #[inline]
    pub fn push_bits(&mut self, column: usize, bits: i128) {
        let builder = &mut self.builders[column];
        let end = builder.data.len() + builder.width;
        // A copy of constant size is no call.
        builder.data.extend_from_slice(&bits.to_le_bytes());
        builder.data.truncate(end);
    }

    /// Adds a value to a string or binary column. [`Self::take_batch`] checks that strings are UTF-8.
    #[inline]
    pub fn push_bytes(&mut self, column: usize, bytes: &[u8]) {
        self.builders[column].push_stored(bytes);
    }

    /// Adds a NULL to a column that takes one.
    pub fn push_null(&mut self, column: usize) {
        self.builders[column].push_placeholder();
    }

    /// Drops all but the first `rows` rows, and any part of a further one.
    pub(crate) fn truncate(&mut self, rows: usize) {
        self.builders.iter_mut().for_each(|builder| builder.truncate(rows));
        self.rows = rows;
    }

    /// Drops all but the first `count` columns.
    pub(crate) fn truncate_columns(&mut self, count: usize) {
        self.builders.truncate(count);
        self.definitions.truncate(count);
    }

    /// Takes all rows, without copying their values.
    pub fn take_batch(&mut self) -> Result<RecordBatch, ArrowError> {
        let rows = std::mem::take(&mut self.rows);
        let arrays =
            self.builders.iter_mut().map(ColumnBuilder::finish).collect::<Result<_, _>>()?;
        self.batch_of(arrays, rows)
    }

    /// A batch of these columns from arrays of valid values. A column without one is all NULL.
    pub(crate) fn batch_from<'a>(
        &mut self,
        rows: usize,
        array_of: impl Fn(&Column) -> Option<&'a ArrayRef>,
    ) -> Result<RecordBatch, ArrowError> {
        let arrays = self.definitions.iter().map(|column| match array_of(column) {
            Some(array) => arrow_cast::cast(array, &column.column_type.arrow()),
            None => Ok(new_null_array(&column.column_type.arrow(), rows)),
        });
        self.batch_of(arrays.collect::<Result<_, _>>()?, rows)
    }

    /// The arrays have their columns' types, but strings may be views.
    pub(crate) fn batch_of(
        &mut self,
        arrays: Vec<ArrayRef>,
        rows: usize,
    ) -> Result<RecordBatch, ArrowError> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let types = || arrays.iter().map(|array| array.data_type());
        self.schema
            .take_if(|schema| schema.fields().iter().map(|each| each.data_type()).ne(types()));
        let schema = self.schema.get_or_insert_with(|| {
            let typed = self.definitions.iter().zip(types());
            let fields =
                typed.map(|(column, layout)| column.arrow().with_data_type(layout.clone()));
            Arc::new(Schema::new(fields.collect::<Vec<_>>()))
        });
        RecordBatch::try_new_with_options(schema.clone(), arrays, &options)
    }
}
