//! Takes a run of like records in two passes: finds their fields, then converts a column at a time.
//!
//! Each pass is a short loop that decides nothing twice, which halves the instructions for a field.
//! A run only ever adds good rows. It ends before any record that is unusual or bad, and leaves
//! that one to the parser.

mod cells;

use self::cells::Texts;
pub(crate) use self::cells::{Cell, Copies};
use crate::rows::Rows;

/// The text of so many is still in the first-level cache for the second pass.
const CELLS_PER_RUN: usize = 1024;
/// A shorter run does not repay its set-up.
const ROWS_MIN: usize = 8;
const PAUSE_MAX: usize = 1024;
/// Cells have positions of 32 bits, which also cover the copies.
const INPUT_SIZE_MAX: usize = 1 << 30;

#[derive(Default)]
pub(crate) struct Run {
    /// Record after record.
    cells: Vec<Cell>,
    /// Where each record ends.
    ends: Vec<usize>,
    copies: Copies,
    last_length: usize,
    /// Records for the parser after a short run. It doubles, so unlike records cost few attempts.
    pause: usize,
    pause_left: usize,
}

impl Run {
    /// To be asked after each record that the parser has taken itself.
    #[inline(always)]
    pub fn is_due(&mut self, input: &[u8], position: usize, rows: &Rows) -> bool {
        self.pause_left = self.pause_left.saturating_sub(1);
        self.pause_left == 0
            && position + 2 < input.len()
            && input.len() <= INPUT_SIZE_MAX
            && rows.origins.is_none()
    }

    /// Adds rows from `position` on, and moves it past them. Returns how many.
    ///
    /// `columns` has each field's column. `split` finds the fields of the record at a position, and
    /// returns its end.
    #[inline(always)]
    pub fn take(
        &mut self,
        input: &[u8],
        position: &mut usize,
        columns: &[Option<usize>],
        rows: &mut Rows,
        mut split: impl FnMut(usize, &mut [Cell], &mut Copies) -> Option<usize>,
    ) -> usize {
        let (width, mut taken) = (columns.len(), 0);
        let length_max = CELLS_PER_RUN.checked_div(width).map_or(0, |fit| fit.max(ROWS_MIN));
        // Records are split in vain after a value that is refused, so a run must earn its length.
        while let length @ 1.. =
            (2 * self.last_length).max(ROWS_MIN).min(length_max).min(rows.rows_left_in_step())
        {
            self.cells.resize(length * width, Cell::NULL);
            self.ends.clear();
            self.copies.start(input);
            let mut start = *position;
            for record in self.cells.chunks_exact_mut(width) {
                let Some(end) = split(start, record, &mut self.copies) else { break };
                self.ends.push(end);
                start = end;
            }
            let stored = self.store(input, columns, rows);
            *position = self.ends[..stored].last().map_or(*position, |&end| end);
            taken += stored;
            self.last_length = stored;
            if stored < length {
                break;
            }
        }
        self.pause = if taken < ROWS_MIN { (2 * self.pause).clamp(1, PAUSE_MAX) } else { 0 };
        self.pause_left = self.pause;
        taken
    }

    /// Returns the number of records that have become rows.
    #[inline(never)]
    fn store(&self, input: &[u8], columns: &[Option<usize>], rows: &mut Rows) -> usize {
        let (first_row, mut count) = (rows.columns.rows, self.ends.len());
        for (field, column) in columns.iter().enumerate() {
            let Some(column) = *column else { continue };
            let records = self.cells[..count * columns.len()].chunks_exact(columns.len());
            let texts = Texts { input, copies: &self.copies, records, field };
            count = texts.append_to(&mut rows.columns.builders[column], &rows.rules);
        }
        for column in 0..rows.columns.builders.len() {
            if rows.columns.builders[column].len() == first_row {
                count = (0..count).take_while(|_| rows.push_default(column).is_ok()).count();
            }
        }
        rows.end_rows(count)
    }
}
