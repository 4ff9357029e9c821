//! Rows of an earlier version of a table, in its columns of today.

use arrow_array::{ArrayRef, RecordBatch, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType};
use millrace_schema::{Column, DefaultValue};

use crate::rows::Rows;
use crate::value::Rules;
use crate::{Columns, DecodeError};

enum Source {
    /// The array of this name, if there is one.
    Named(String),
    /// The default of this one column.
    Backfill(Box<Rows>),
    Null,
}

/// Renames, widens, adds and drops the columns of batches.
pub struct Upgrade {
    sources: Vec<Source>,
    output: Columns,
}

impl Upgrade {
    /// To some or all of a table's `columns`, from batches of its schema `version`.
    pub fn new(columns: &[Column], version: u32) -> Result<Self, DecodeError> {
        let source = |column: &Column| match (column.as_of(version), &column.history.backfill) {
            (Some(former), _) => Ok(Source::Named(former.name)),
            (None, None) => Ok(Source::Null),
            (None, Some(text)) => {
                let default = Some(DefaultValue::Literal(text.clone()));
                let rows = Rows::new(&[Column { default, ..column.clone() }], Rules::STRICT);
                rows.map(|rows| Source::Backfill(rows.into()))
            }
        };
        let sources = columns.iter().map(source).collect::<Result<_, _>>()?;
        Ok(Self { sources, output: Columns::new(columns) })
    }

    /// The names of the arrays that it reads.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().filter_map(|source| match source {
            Source::Named(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Copies only what must change. Strings that are views stay so.
    pub fn apply(&mut self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let (rows, fields, mut arrays) =
            (batch.num_rows(), batch.schema_ref().fields(), Vec::new());
        let mut next = 0;
        for (source, column) in self.sources.iter_mut().zip(&self.output.definitions) {
            let wanted = column.column_type.arrow();
            let found = match source {
                Source::Named(name) => {
                    // Columns are nearly always in the order that they were.
                    let place =
                        (next..fields.len()).chain(0..next).find(|&at| fields[at].name() == name);
                    place.inspect(|place| next = place + 1).map(|place| batch.column(place).clone())
                }
                Source::Backfill(filler) => Some(filler.defaults(rows)?),
                Source::Null => None,
            };
            arrays.push(match found {
                Some(views) if *views.data_type() == DataType::Utf8View => views,
                Some(array) => convert(&array, &wanted)?,
                None => new_null_array(&wanted, rows),
            });
        }
        self.output.batch_of(arrays, rows)
    }
}

/// A value that does not fit is an error, never NULL.
fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// The same rows, with strings that are views copied into plain arrays.
pub fn without_views(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let is_view = |array: &ArrayRef| *array.data_type() == DataType::Utf8View;
    if !batch.columns().iter().any(is_view) {
        return Ok(batch.clone());
    }
    let mut columns = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let plain = if is_view(array) { &DataType::Utf8 } else { array.data_type() };
        columns.push((field.name(), convert(array, plain)?, field.is_nullable()));
    }
    RecordBatch::try_from_iter_with_nullable(columns)
}
