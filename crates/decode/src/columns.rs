//! A table's columns under construction.

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};
use millrace_schema::{ColumnId, TableSpec};

use crate::column::ColumnBuilder;

/// Whole rows that are valid for one table. They leave as a block for the log or as Arrow.
#[derive(Debug)]
pub struct Columns {
    schema: SchemaRef,
    pub(crate) ids: Vec<ColumnId>,
    pub(crate) builders: Vec<ColumnBuilder>,
    pub(crate) rows: usize,
}

impl Columns {
    /// No rows of `table`.
    pub fn new(table: &TableSpec) -> Self {
        let columns = table.columns.iter();
        Self {
            schema: table.arrow_schema(),
            ids: columns.clone().map(|column| column.id).collect(),
            builders: columns
                .map(|each| ColumnBuilder::new(&each.column_type, each.nullable))
                .collect(),
            rows: 0,
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The size of their values.
    pub fn byte_size(&self) -> usize {
        self.builders.iter().map(ColumnBuilder::byte_size).sum()
    }

    /// Drops all but the first `rows` rows, and any part of a further one.
    pub(crate) fn truncate(&mut self, rows: usize) {
        self.builders.iter_mut().for_each(|builder| builder.truncate(rows));
        self.rows = rows;
    }

    /// Takes all rows, without copying their values.
    pub fn take_batch(&mut self) -> Result<RecordBatch, ArrowError> {
        self.rows = 0;
        let arrays =
            self.builders.iter_mut().map(ColumnBuilder::finish).collect::<Result<_, _>>()?;
        RecordBatch::try_new(self.schema.clone(), arrays)
    }
}
