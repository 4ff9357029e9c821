//! Bodies that have types of their own: Arrow and Parquet.
//!
//! A value of the column's own type is copied. Any other goes by way of its text, so that one set
//! of rules decides what fits, whatever the format.

mod adopted;
mod arrow_stream;
mod cells;
mod expansion;
mod fixed_values;
mod parquet_batches;
mod render;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

pub use self::arrow_stream::ArrowStream;
pub use self::cells::Cells;
pub use self::parquet_batches::{ParquetBatches, parquet_reader};
use crate::error::Fault;
use crate::expr::Cell;
use crate::plan::{Binder, Binding, Plan};
use crate::rows::{Origin, Rows};
use crate::transform::push_cell;
use crate::{DecodeError, ROW_SIZE_MAX};

/// The most bytes of values that one step takes, unless they are one row's.
const STEP_SIZE_MAX: usize = 2 << 20;
/// The same where the values are only checked, and not copied.
const SHARED_STEP_SIZE_MAX: usize = 12 << 20;

/// Rows that were read from Arrow or Parquet, ready for [`crate::Decoder::decode_batch`].
pub struct TypedBatch {
    schema: SchemaRef,
    columns: Vec<Cells>,
    rows: usize,
}

impl TypedBatch {
    fn new(batch: &RecordBatch) -> Result<Self, DecodeError> {
        expansion::check(batch)?;
        let columns = batch.columns().iter().map(Cells::new).collect::<Result<_, _>>()?;
        Ok(Self { schema: batch.schema(), columns, rows: batch.num_rows() })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Roughly the bytes that these rows take in columns.
    pub fn size(&self, rows: Range<usize>) -> usize {
        self.columns.iter().map(|cells| cells.size(rows.clone())).fold(0, usize::saturating_add)
    }

    pub(crate) fn row_as_json(&self, row: usize) -> Vec<u8> {
        let mut json = Vec::new();
        let names = self.schema.fields().iter().map(|field| field.name().as_str());
        Cells::write_json_object(names.zip(&self.columns), row, &mut json);
        json
    }
}

/// The readers of both formats trust their input in places, and panic where it is corrupt.
fn read_untrusted<T>(
    format: &str,
    read: impl FnOnce() -> Result<T, DecodeError>,
) -> Result<T, DecodeError> {
    let outcome = catch_unwind(AssertUnwindSafe(read))
        .unwrap_or(Err(DecodeError::Unreadable("it is corrupt".into())));
    outcome.map_err(|error| {
        DecodeError::Unreadable(format!("cannot read the body as {format}: {error}"))
    })
}

/// Where one column's values come from.
pub(crate) enum Feed<'a> {
    Cells(&'a Cells),
    Values(&'a [Cell<'a>]),
    Default,
}

impl Feed<'_> {
    fn append(
        &self,
        rows: &mut Rows,
        column: usize,
        mut range: Range<usize>,
    ) -> Result<(), Box<Fault>> {
        match self {
            Self::Cells(cells) => {
                let appended =
                    cells.append_to(&mut rows.columns.builders[column], range.clone(), &rows.rules);
                // Only the fault of a single row is reported.
                appended.map_err(|cause| {
                    rows.fault(column, cells.text(range.start).as_deref().map(str::as_bytes), cause)
                })
            }
            Self::Values(values) => {
                values[range].iter().try_for_each(|cell| push_cell(rows, column, cell))
            }
            Self::Default => range.try_for_each(|_| rows.push_default(column)),
        }
    }
}

/// Adds rows column by column or, if some are bad, row by row. `describe` gives a row's line and
/// its text.
pub(crate) fn append_rows(
    rows: &mut Rows,
    feeds: &[Feed<'_>],
    range: Range<usize>,
    describe: impl Fn(usize) -> (u64, Vec<u8>),
) {
    let append = |rows: &mut Rows, range: Range<usize>| {
        feeds
            .iter()
            .enumerate()
            .try_for_each(|(column, feed)| feed.append(rows, column, range.clone()))?;
        rows.check_next(range.len())?;
        rows.columns.rows += range.len();
        Ok::<_, Box<Fault>>(())
    };
    if range.is_empty() || append(rows, range.clone()).is_ok() {
        return;
    }
    rows.undo();
    for row in range {
        if let Err(fault) = append(rows, row..row + 1) {
            let (line, raw) = describe(row);
            rows.reject(*fault, line, raw);
        }
    }
}

pub(crate) struct TypedParser {
    binder: Binder,
    /// For each column, the batch's column that feeds it. All batches of a body have one schema.
    feeders: Option<Vec<Option<usize>>>,
    rows_before: u64,
    /// The last step has shared all of its arrays, and so the next is likely to.
    shares_all: bool,
}

impl TypedParser {
    pub fn new(plan: &Plan) -> Self {
        Self { binder: Binder::new(plan), feeders: None, rows_before: 0, shares_all: false }
    }

    pub fn start(&mut self) {
        (self.feeders, self.rows_before, self.shares_all) = (None, 0, false);
    }

    /// The columns that the body lacks.
    pub fn unfed_columns(&self) -> Vec<usize> {
        let feeders = self.feeders.iter().flatten().enumerate();
        feeders.filter(|(_, feeder)| feeder.is_none()).map(|(column, _)| column).collect()
    }

    fn bind(&self, batch: &TypedBatch, column_count: usize) -> Result<Vec<Option<usize>>, String> {
        let names: Vec<_> =
            batch.schema.fields().iter().map(|field| field.name().clone()).collect();
        let mut feeders = vec![None; column_count];
        for (index, binding) in self.binder.bind(&names)?.into_iter().enumerate() {
            match binding {
                Binding::Column(column) => feeders[column] = Some(index),
                Binding::Blank => return Err(format!("column {} has no name", index + 1)),
                Binding::Dropped => {}
            }
        }
        Ok(feeders)
    }

    /// The start of `range` that one step may take, its size, and the feed of each column.
    fn plan_step<'a>(
        &mut self,
        batch: &'a TypedBatch,
        mut range: Range<usize>,
        rows: &Rows,
    ) -> Result<(Range<usize>, usize, Vec<Feed<'a>>), DecodeError> {
        if self.feeders.is_none() {
            self.feeders =
                Some(self.bind(batch, rows.columns.builders.len()).map_err(DecodeError::Options)?);
        }
        // Dictionaries and views let a small batch stand for any amount of text.
        let mut size = batch.size(range.clone());
        let size_max =
            if std::mem::take(&mut self.shares_all) { SHARED_STEP_SIZE_MAX } else { STEP_SIZE_MAX };
        while range.len() > 1 && size > size_max {
            range.end -= range.len() / 2;
            size = batch.size(range.clone());
        }
        if size > ROW_SIZE_MAX {
            return Err(DecodeError::row_too_long(self.rows_before + 1));
        }
        let feed = |feeder: &Option<usize>| {
            feeder.map_or(Feed::Default, |index| Feed::Cells(&batch.columns[index]))
        };
        Ok((range, size, self.feeders.iter().flatten().map(feed).collect()))
    }

    /// The first rows of `range` as a batch of the table, which shares the arrays that need no
    /// change, and its size at most. `None` if one of them may be bad. `rows` is empty, and stays so.
    pub fn convert(
        &mut self,
        batch: &TypedBatch,
        range: Range<usize>,
        rows: &mut Rows,
    ) -> Result<Option<(RecordBatch, usize)>, DecodeError> {
        let (range, size, feeds) = self.plan_step(batch, range, rows)?;
        let (mut arrays, mut shares_all) = (Vec::new(), true);
        for (column, feed) in feeds.iter().enumerate() {
            if let Feed::Cells(cells) = feed
                && let Some(array) =
                    cells.unchanged(&rows.columns.builders[column], range.clone(), &rows.rules)
            {
                arrays.push(array);
            } else if feed.append(rows, column, range.clone()).is_ok() {
                arrays.push(rows.columns.builders[column].finish()?);
                shares_all = false;
            } else {
                rows.undo();
                return Ok(None);
            }
        }
        if rows.row_check.as_ref().is_some_and(|check| !check.is_needless_for(&arrays)) {
            return Ok(None);
        }
        (self.rows_before, self.shares_all) = (self.rows_before + range.len() as u64, shares_all);
        let size = size + range.len() * rows.row_size_min();
        Ok(Some((rows.columns.batch_of(arrays, range.len())?, size)))
    }

    /// Takes rows from the start of `range`, and returns how many. A row's number is its line.
    pub fn parse(
        &mut self,
        batch: &TypedBatch,
        range: Range<usize>,
        rows: &mut Rows,
    ) -> Result<usize, DecodeError> {
        let (range, _, feeds) = self.plan_step(batch, range, rows)?;
        let line = |row: usize| self.rows_before + 1 + (row - range.start) as u64;
        let first_bad_row = rows.bad_rows.len();
        append_rows(rows, &feeds, range.clone(), |row| (line(row), batch.row_as_json(row)));
        if let Some(origins) = &mut rows.origins {
            let mut bad_lines =
                rows.bad_rows[first_bad_row..].iter().map(|bad_row| bad_row.line).peekable();
            let good_rows = range.clone().filter(|&row| bad_lines.next_if_eq(&line(row)).is_none());
            origins.extend(good_rows.map(|row| Origin { line: line(row), span: row..row }));
        }
        self.rows_before += range.len() as u64;
        Ok(range.len())
    }
}
