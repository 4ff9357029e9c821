//! Fields that have been found, and the loops that make a column of them.

use std::ops::Range;
use std::slice::ChunksExact;

use millrace_schema::ColumnType;

use crate::column::ColumnBuilder;
use crate::simd::with_best_instructions;
use crate::value::{Rules, number, time};

/// A string of up to this length is copied in one step, with what follows it.
const CHUNK: usize = 32;

/// Where a field's text is, which is valid UTF-8. Positions past the input are in the [`Copies`].
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Cell {
    start: u32,
    end: u32,
}

impl Cell {
    pub const NULL: Self = Self { start: u32::MAX, end: u32::MAX };

    #[inline(always)]
    pub fn at(span: Range<usize>) -> Self {
        Self { start: span.start as u32, end: span.end as u32 }
    }

    #[inline(always)]
    fn length(self) -> u32 {
        self.end - self.start
    }

    #[inline(always)]
    fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// The texts that do not stand in the input as they are.
#[derive(Default)]
pub(crate) struct Copies {
    bytes: Vec<u8>,
    first_position: usize,
}

impl Copies {
    pub(super) fn start(&mut self, input: &[u8]) {
        self.bytes.clear();
        self.first_position = input.len() + 1;
    }

    pub fn add(&mut self, text: &[u8]) -> Cell {
        let start = self.first_position + self.bytes.len();
        self.bytes.extend_from_slice(text);
        Cell::at(start..start + text.len())
    }

    #[cold]
    fn get(&self, cell: Cell) -> Option<&[u8]> {
        let Range { start, end } = cell.span();
        self.bytes.get(start - self.first_position..end - self.first_position)
    }
}

/// One field of some records.
pub(super) struct Texts<'a> {
    pub input: &'a [u8],
    pub copies: &'a Copies,
    pub records: ChunksExact<'a, Cell>,
    pub field: usize,
}

impl<'a> Texts<'a> {
    #[inline(always)]
    fn cells(&self) -> impl Iterator<Item = Cell> + use<'a> {
        let field = self.field;
        self.records.clone().map(move |record| record[field])
    }

    /// `None` is NULL.
    #[inline(always)]
    fn get(&self, cell: Cell) -> Option<&'a [u8]> {
        self.input.get(cell.span()).or_else(|| self.copies.get(cell))
    }

    /// Adds values until one needs a closer look. Returns how many.
    pub fn append_to(self, column: &mut ColumnBuilder, rules: &Rules) -> usize {
        let mut last_time = None;
        match column.column_type {
            ColumnType::String { length_max } => with_best_instructions(
                #[inline(always)]
                || self.append_strings(column, length_max.unwrap_or(u32::MAX)),
            ),
            ColumnType::BigInt => self.append_fixed(
                column,
                #[inline(always)]
                |text| number::integer(text).ok().map(i64::to_le_bytes),
            ),
            ColumnType::Int => self.append_fixed(
                column,
                #[inline(always)]
                |text| i32::try_from(number::integer(text).ok()?).ok().map(i32::to_le_bytes),
            ),
            ColumnType::Double => self.append_fixed(
                column,
                #[inline(always)]
                |text| number::double(text).ok().map(f64::to_le_bytes),
            ),
            ColumnType::DateTime => self.append_fixed(
                column,
                #[inline(always)]
                |text| {
                    // Events come many to a second.
                    let seconds = <&[u8; time::USUAL_LENGTH]>::try_from(text).ok();
                    if let Some((_, value)) = last_time.filter(|&(last, _)| Some(last) == seconds) {
                        return Some(value);
                    }
                    let value = time::datetime(text, rules).ok()?.to_le_bytes();
                    last_time = seconds.map(|text| (text, value));
                    Some(value)
                },
            ),
            _ => (self.cells())
                .take_while(|&cell| match self.get(cell) {
                    Some(text) => column.push_text(text, rules).is_ok(),
                    None => column.push_null().is_ok(),
                })
                .count(),
        }
    }

    /// Each type's loop is a function of its own, so that it has all the registers.
    fn append_fixed<const WIDTH: usize>(
        self,
        column: &mut ColumnBuilder,
        mut parse: impl FnMut(&'a [u8]) -> Option<[u8; WIDTH]>,
    ) -> usize {
        let first_row = column.len();
        column.data.resize((first_row + self.records.len()) * WIDTH, 0);
        let slots = &mut column.data.as_chunks_mut().0[first_row..];
        let mut nulls = column.nullable.then_some(&mut column.nulls);
        let count = with_best_instructions(
            #[inline(always)]
            move || {
                for (index, (cell, slot)) in self.cells().zip(slots).enumerate() {
                    match (self.get(cell), &mut nulls) {
                        (None | Some([]), Some(nulls)) => note_null(nulls, first_row + index),
                        (None | Some([]), None) => return index,
                        (Some(text), _) => {
                            let Some(value) = parse(text) else { return index };
                            *slot = value;
                        }
                    }
                }
                self.records.len()
            },
        );
        column.data.truncate((first_row + count) * WIDTH);
        count
    }

    #[inline(always)]
    fn append_strings(self, column: &mut ColumnBuilder, length_max: u32) -> usize {
        let (first_row, mut end) = (column.len(), column.data.len());
        let size: usize = self.cells().map(|cell| cell.length() as usize).sum();
        column.data.resize(end + size + CHUNK, 0);
        column.offsets.resize(first_row + 1 + self.records.len(), 0);
        let (data, offsets) = (&mut column.data[..], &mut column.offsets[first_row + 1..]);
        let (mut count, chunked_max) = (self.records.len(), length_max.min(CHUNK as u32));
        for (index, (cell, offset)) in self.cells().zip(offsets).enumerate() {
            let start = cell.span().start;
            match self.input.get(start..start + CHUNK) {
                Some(chunk) if cell.length() <= chunked_max => {
                    data[end..][..CHUNK].copy_from_slice(chunk)
                }
                _ => match self.get(cell) {
                    Some(text) if cell.length() <= length_max => {
                        data[end..][..text.len()].copy_from_slice(text)
                    }
                    None if column.nullable => note_null(&mut column.nulls, first_row + index),
                    _ => {
                        count = index;
                        break;
                    }
                },
            }
            end += cell.length() as usize;
            *offset = end as i32;
        }
        column.data.truncate(end);
        column.offsets.truncate(first_row + 1 + count);
        count
    }
}

#[inline(never)]
fn note_null(nulls: &mut Vec<u32>, row: usize) {
    nulls.push(row as u32);
}
