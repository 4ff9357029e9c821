//! Runs of the records that differ only in their values.

use super::keys::{self, Keys, Target};
use super::scanner::Scanner;
use crate::rows::Rows;
use crate::run::{Cell, Copies, Run};
use crate::simd::{Literal, with_best_instructions};

/// Dropped keys may repeat without end.
const MEMBERS_MAX: usize = millrace_schema::COLUMN_COUNT_MAX;

#[derive(Default)]
pub(super) struct Runs {
    pub run: Run,
    /// Of the records in the last run.
    shape: Shape,
    scratch: Vec<u8>,
}

impl Runs {
    /// The scanner is at the end of a record. Returns the end of the last one that is taken.
    pub fn read(
        &mut self,
        Scanner { input, mut position }: Scanner<'_>,
        has_commas: bool,
        keys: &mut Keys,
        ignores_unknown: bool,
        rows: &mut Rows,
    ) -> usize {
        let Self { run, shape, scratch } = self;
        let record_after = |position| {
            let mut scanner = Scanner { input, position };
            (!has_commas || scanner.eat(b',').ok()?).then_some(())?;
            scanner.peek().ok().map(|_| scanner)
        };
        let Some(first) = record_after(position) else { return position };
        if !shape.fits(first, scratch) {
            *shape = Shape::of(first, keys, ignores_unknown, rows).unwrap_or_default();
        }
        with_best_instructions(
            #[inline(always)]
            || {
                run.take(
                    input,
                    &mut position,
                    &shape.columns,
                    rows,
                    #[inline(always)]
                    |at, cells, copies| shape.split(record_after(at)?, cells, copies, scratch),
                )
            },
        );
        position
    }
}

/// A record's keys in their order, with all else that stands between its values.
#[derive(Default)]
struct Shape {
    /// For each member, the text from the value before, or from the record's start, to its own.
    leads: Vec<Literal>,
    columns: Vec<Option<usize>>,
}

impl Shape {
    /// Of the record at the scanner. `None` unless each member only feeds a column, or nothing.
    fn of(
        mut scanner: Scanner<'_>,
        keys: &mut Keys,
        ignores_unknown: bool,
        rows: &Rows,
    ) -> Option<Self> {
        let (mut shape, mut spelling) = (Self::default(), keys::START);
        let mut is_fed = vec![false; rows.columns.builders.len()];
        let mut lead_start = scanner.position;
        let mut has_more = scanner.eat(b'{').ok()?;
        while has_more && shape.leads.len() < MEMBERS_MAX {
            spelling = keys.read(&mut scanner, spelling).ok()?;
            scanner.peek().ok()?;
            shape.leads.push(Literal::new(&scanner.input[lead_start..scanner.position]));
            shape.columns.push(match keys.get(spelling).target {
                Target::Column(column) if rows.columns.builders[column].is_json => return None,
                Target::Column(column) if !std::mem::replace(&mut is_fed[column], true) => {
                    Some(column)
                }
                Target::Dropped => None,
                Target::Unknown if ignores_unknown => None,
                _ => return None,
            });
            scanner.skip_value(1).ok()?;
            lead_start = scanner.position;
            has_more = scanner.goes_on(b'}').ok()?;
        }
        (!has_more).then_some(shape)
    }

    /// Whether the record at the scanner has it.
    fn fits(&self, scanner: Scanner<'_>, scratch: &mut Vec<u8>) -> bool {
        let cells = &mut vec![Cell::NULL; self.leads.len()];
        !cells.is_empty() && self.split(scanner, cells, &mut Copies::default(), scratch).is_some()
    }

    /// Finds the values of the record at the scanner and returns its end, if it has this shape.
    #[inline(always)]
    fn split(
        &self,
        mut scanner: Scanner<'_>,
        cells: &mut [Cell],
        copies: &mut Copies,
        scratch: &mut Vec<u8>,
    ) -> Option<usize> {
        for (lead, cell) in self.leads.iter().zip(cells) {
            let start = lead.end_at(scanner.input, scanner.position)?;
            scanner.position = start;
            match scanner.plain_value() {
                Some(span) => *cell = Cell::at(span),
                None => {
                    let at_value = Scanner { position: start, ..scanner };
                    (*cell, scanner.position) = copy_value(at_value, copies, scratch)?;
                }
            }
        }
        scanner.eat(b'}').ok()?.then_some(scanner.position)
    }
}

/// Has a scanner of its own, so that the caller's can stay in registers.
#[inline(never)]
fn copy_value(
    mut scanner: Scanner<'_>,
    copies: &mut Copies,
    scratch: &mut Vec<u8>,
) -> Option<(Cell, usize)> {
    let text = scanner.value_text(scratch).ok()?;
    Some((text.map_or(Cell::NULL, |text| copies.add(text)), scanner.position))
}
