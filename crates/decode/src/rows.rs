//! Where the parsers put their values: builds whole rows, and sets bad ones aside.

use millrace_schema::{ColumnType, TableSpec};
use uuid::Uuid;

use crate::column::Cause;
use crate::error::{Fault, excerpt};
use crate::plan::Fill;
use crate::value::{Rules, time};
use crate::{BadRow, Columns, DecodeError};

/// One call to a parser adds about this much, beyond the text that it copies from its input.
/// Without a limit, a few kilobytes of `{}` would fill gigabytes of a wide table.
const STEP_SIZE: usize = 512 << 10;
/// A bad row costs far more than a good one, so a call stops after this many.
const STEP_BAD_ROWS: usize = 1024;

pub(crate) struct Rows {
    pub columns: Columns,
    pub rules: Rules,
    pub bad_rows: Vec<BadRow>,
    /// When the request arrived, in microseconds since the epoch.
    pub now: i64,
    names: Vec<String>,
    fills: Vec<Fill>,
    row_size_min: usize,
    step_end: usize,
}

impl Rows {
    pub fn new(table: &TableSpec, rules: Rules) -> Result<Self, DecodeError> {
        let fills = table.columns.iter().map(Fill::of).collect::<Result<Vec<_>, _>>()?;
        let columns = Columns::new(table);
        // Each value may be NULL or need an offset, at four bytes each.
        let fixed_size: usize = columns.builders.iter().map(|column| column.width + 8).sum();
        Ok(Self {
            row_size_min: fixed_size + fills.iter().map(Fill::size).sum::<usize>(),
            names: table.columns.iter().map(|column| column.name.clone()).collect(),
            columns,
            rules,
            bad_rows: Vec::new(),
            now: 0,
            fills,
            step_end: 0,
        })
    }

    pub fn row_size_min(&self) -> usize {
        self.row_size_min
    }

    pub fn begin_step(&mut self) {
        self.step_end = self.columns.rows + (STEP_SIZE / self.row_size_min).max(1);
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
            Fill::Null if builder.nullable => return self.push_null(column),
            Fill::Null => {
                return Err(self.fault(column, None, "missing, but NOT NULL without a DEFAULT"));
            }
            Fill::Stored(value) => builder.push_stored(value),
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

    #[cold]
    pub fn fault(&self, column: usize, value: Option<&[u8]>, cause: Cause) -> Box<Fault> {
        let cause = format!("{cause} ({})", self.columns.builders[column].column_type).into();
        Box::new(Fault {
            column: Some(self.names[column].clone()),
            value: value.map(excerpt),
            cause,
        })
    }

    /// Ends a row in which every column was set once.
    #[inline(always)]
    pub fn accept(&mut self) {
        self.columns.rows += 1;
    }

    /// Forgets the values of the current row.
    pub fn undo(&mut self) {
        self.columns.truncate(self.columns.rows);
    }

    #[cold]
    pub fn reject(&mut self, fault: Fault, line: u64, raw: &[u8]) {
        self.undo();
        let Fault { column, value, cause } = fault;
        self.bad_rows.push(BadRow { line, column, value, cause, raw: raw.to_vec() });
    }
}
