//! Where the parsers put their values: builds whole rows, and sets bad ones aside.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_schema::ArrowError;
use millrace_schema::{Column, ColumnType, DefaultValue, TableSpec};
use uuid::Uuid;

use crate::column::{Cause, ColumnBuilder};
use crate::error::{Fault, excerpt};
use crate::keyed::RowCheck;
use crate::value::{Rules, time};
use crate::{BadRow, Columns, DecodeError};

/// One call to a parser adds about this much, beyond the text that it copies from its input.
/// Without a limit, a few kilobytes of `{}` would fill gigabytes of a wide table.
const STEP_SIZE: usize = 512 << 10;
/// A bad row costs far more than a good one, so a call stops after this many.
const STEP_BAD_ROWS: usize = 1024;
const UUID_LENGTH: u32 = 36;

/// Where a row came from.
#[derive(Clone)]
pub(crate) struct Origin {
    pub line: u64,
    /// Its place in the input of the current step.
    pub span: Range<usize>,
}

/// What a column gets from a record that does not mention it.
enum Fill {
    Null,
    Stored(Vec<u8>),
    /// Of a nested type, which has no one stored form.
    Text(String),
    Now,
    Uuid,
}

impl Fill {
    fn of(column: &Column) -> Result<Self, DecodeError> {
        let refuse = |cause: &str| {
            let Column { name, column_type, .. } = column;
            Err(DecodeError::Options(format!(
                "the DEFAULT of column {name} ({column_type}): {cause}"
            )))
        };
        match (&column.default, &column.column_type) {
            (None, _) => Ok(Self::Null),
            (Some(DefaultValue::Literal(text)), column_type) => {
                let mut value = ColumnBuilder::new(column_type, column.nullable);
                match value.push_text(text.as_bytes(), &Rules::STRICT) {
                    Ok(()) if !value.nulls.is_empty() => Ok(Self::Null),
                    Ok(()) if column_type.is_nested() => Ok(Self::Text(text.clone())),
                    Ok(()) => Ok(Self::Stored(value.data)),
                    Err(cause) => refuse(cause),
                }
            }
            (
                Some(DefaultValue::CurrentTimestamp),
                ColumnType::DateTime | ColumnType::Timestamp,
            ) => Ok(Self::Now),
            (
                Some(DefaultValue::Uuid),
                ColumnType::String { length_max: None | Some(UUID_LENGTH..) },
            ) => Ok(Self::Uuid),
            (Some(DefaultValue::CurrentTimestamp), _) => refuse("it needs DATETIME or TIMESTAMP"),
            (Some(DefaultValue::Uuid), _) => refuse("it needs a string of 36 bytes or more"),
        }
    }

    /// The bytes that it may add beyond the column's width.
    fn size(&self) -> usize {
        match self {
            Self::Stored(value) => value.len(),
            Self::Text(text) => 8 * text.len(),
            Self::Uuid => UUID_LENGTH as usize,
            Self::Null | Self::Now => 0,
        }
    }
}

/// Checks that each DEFAULT fits its column.
pub fn check_defaults(table: &TableSpec) -> Result<(), DecodeError> {
    table.columns.iter().try_for_each(|column| Fill::of(column).map(drop))
}

pub(crate) struct Rows {
    pub columns: Columns,
    pub rules: Rules,
    pub bad_rows: Vec<BadRow>,
    /// Of each good row, if a later stage may yet refuse it.
    pub origins: Option<Vec<Origin>>,
    /// When the request arrived, in microseconds since the epoch.
    pub now: i64,
    /// Of a keyed table, if these are the final rows.
    pub row_check: Option<RowCheck>,
    fills: Vec<Fill>,
    row_size_min: usize,
    step_end: usize,
}

impl Rows {
    pub fn new(columns: &[Column], rules: Rules) -> Result<Self, DecodeError> {
        let (bad_rows, origins, now, fills, step_end) = Default::default();
        let mut rows = Self {
            columns: Columns::default(),
            rules,
            bad_rows,
            origins,
            now,
            row_check: None,
            fills,
            row_size_min: 1,
            step_end,
        };
        for column in columns {
            rows.add_column_with(column.clone(), Fill::of(column)?);
        }
        Ok(rows)
    }

    /// Adds a nullable column without a default, and returns its index.
    pub fn add_column(&mut self, column: Column) -> usize {
        self.add_column_with(column, Fill::Null);
        self.fills.len() - 1
    }

    fn add_column_with(&mut self, column: Column, fill: Fill) {
        // A value of up to 16 bytes, with an offset or a place among the NULLs.
        let width = column
            .column_type
            .arrow()
            .primitive_width()
            .unwrap_or(16 * (column.column_type.leaf_count() - 1));
        self.row_size_min += width + 8 + fill.size();
        self.fills.push(fill);
        self.columns.add(column);
    }

    pub fn start(&mut self, now: i64) {
        self.columns.truncate(0);
        self.bad_rows.clear();
        self.origins.iter_mut().for_each(Vec::clear);
        self.now = now;
    }

    pub fn row_size_min(&self) -> usize {
        self.row_size_min
    }

    /// Returns the most rows that the step may add.
    pub fn begin_step(&mut self, row_size_min: usize) -> usize {
        let rows = (STEP_SIZE / row_size_min).max(1);
        self.step_end = self.columns.rows + rows;
        rows
    }

    pub fn rows_left_in_step(&self) -> usize {
        self.step_end.saturating_sub(self.columns.rows)
    }

    #[inline(always)]
    pub fn is_step_over(&self) -> bool {
        self.columns.rows >= self.step_end || self.bad_rows.len() >= STEP_BAD_ROWS
    }

    /// Sets a column of the current row from valid UTF-8.
    #[inline(always)]
    pub fn push_text(&mut self, column: usize, text: &[u8]) -> Result<(), Box<Fault>> {
        let pushed = self.columns.builders[column].push_text(text, &self.rules);
        pushed.map_err(|cause| self.fault(column, Some(text), cause))
    }

    pub fn push_null(&mut self, column: usize) -> Result<(), Box<Fault>> {
        self.columns.builders[column].push_null().map_err(|cause| self.fault(column, None, cause))
    }

    /// Sets a column that the record does not mention.
    pub fn push_default(&mut self, column: usize) -> Result<(), Box<Fault>> {
        let builder = &mut self.columns.builders[column];
        match &self.fills[column] {
            Fill::Null if builder.nullable => builder.push_placeholder(),
            Fill::Null => {
                return Err(self.fault(column, None, "missing, but NOT NULL without a DEFAULT"));
            }
            Fill::Stored(value) => builder.push_stored(value),
            Fill::Text(text) => {
                let pushed = builder.push_text(text.as_bytes(), &Rules::STRICT);
                pushed.map_err(|cause| self.fault(column, None, cause))?;
            }
            Fill::Now => {
                let is_wall_clock = builder.column_type == ColumnType::DateTime;
                let zone = self.rules.zone.as_ref().filter(|_| is_wall_clock);
                builder.push_stored(&time::wall_clock(self.now, zone).to_le_bytes());
            }
            Fill::Uuid => {
                let mut text = Uuid::encode_buffer();
                builder.push_stored(Uuid::new_v4().hyphenated().encode_lower(&mut text).as_bytes());
            }
        }
        Ok(())
    }

    /// So many copies of the first column's default.
    pub fn defaults(&mut self, count: usize) -> Result<ArrayRef, ArrowError> {
        let pushed = (0..count).try_for_each(|_| self.push_default(0));
        pushed.map_err(|fault| ArrowError::InvalidArgumentError(fault.cause.into()))?;
        self.columns.builders[0].finish()
    }

    /// Checks so many rows whose columns are all set, before they are counted.
    #[inline(always)]
    pub fn check_next(&self, count: usize) -> Result<(), Box<Fault>> {
        let Some(row_check) = &self.row_check else { return Ok(()) };
        let Columns { builders, rows, .. } = &self.columns;
        let checked = row_check.check(builders, *rows..rows + count);
        checked.map_err(|(column, value, cause)| self.fault(column, value, cause))
    }

    #[cold]
    pub fn fault(&self, column: usize, value: Option<&[u8]>, cause: Cause) -> Box<Fault> {
        let Column { name, column_type, .. } = &self.columns.definitions[column];
        let cause = format!("{cause} ({:.60})", column_type.to_string()).into();
        Box::new(Fault { column: Some(name.clone()), value: value.map(excerpt), cause })
    }

    /// Ends a row in which every column was set once, or that has `outcome`'s fault.
    #[inline(always)]
    pub fn end_row(
        &mut self,
        outcome: Result<(), Box<Fault>>,
        input: &[u8],
        origin: impl FnOnce() -> Origin,
    ) {
        match outcome.and_then(|()| self.check_next(1)) {
            Ok(()) => {
                self.columns.rows += 1;
                if let Some(origins) = &mut self.origins {
                    origins.push(origin());
                }
            }
            Err(fault) => {
                let Origin { line, span } = origin();
                self.reject(*fault, line, input[span].into());
            }
        }
    }

    /// Ends so many rows whose columns are all set, and forgets any further values. Returns their
    /// number, or 0 if one is bad: then all are forgotten.
    pub fn end_rows(&mut self, count: usize) -> usize {
        let end = self.columns.rows + count;
        self.columns.builders.iter_mut().for_each(|builder| builder.truncate(end));
        if self.check_next(count).is_err() {
            self.undo();
            return 0;
        }
        self.columns.rows = end;
        count
    }

    /// Forgets the values of the current row.
    pub fn undo(&mut self) {
        self.columns.truncate(self.columns.rows);
    }

    #[cold]
    pub fn reject(&mut self, fault: Fault, line: u64, raw: Vec<u8>) {
        self.undo();
        let Fault { column, value, cause } = fault;
        self.bad_rows.push(BadRow { line, column, value, cause, raw });
    }
}
