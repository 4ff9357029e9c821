//! The `columns` and `where` headers: from parsed columns to the table's, a step at a time.

use std::ops::Range;

use arrow_array::ArrayRef;
use foldhash::HashMap;
use millrace_schema::{ColumnType, Expr, TableSpec};

use crate::error::Fault;
use crate::expr::{self, Cell, Inputs, Program, Stop};
use crate::plan::Plan;
use crate::rows::{Origin, Rows};
use crate::typed::{Feed, append_rows};
use crate::value::Rules;
use crate::{Cells, DecodeError};

enum Source {
    Parsed(usize),
    Computed(Program),
}

pub(crate) struct Transform {
    /// For each column of `output`.
    sources: Vec<Source>,
    filter: Option<Program>,
    parsed_count: usize,
    pub output: Rows,
    pub unselected_rows: u64,
}

impl Transform {
    pub fn new(table: &TableSpec, plan: &Plan, rules: Rules) -> Result<Self, DecodeError> {
        let mut names: HashMap<_, _> = plan
            .parsed
            .iter()
            .map(|each| each.name.to_lowercase())
            .zip((0..).map(Program::Parsed))
            .collect();
        let compile = |expr: &Expr, names: &HashMap<_, _>, header: &str| {
            Program::compile(expr, names)
                .map_err(|cause| DecodeError::Options(format!("header {header}: {cause}")))
        };
        let (mut sources, mut direct) = (Vec::new(), 0..);
        for index in 0..table.columns.len() {
            sources.push(match plan.computed.get(&index) {
                Some(expr) => Source::Computed(compile(expr, &names, "columns")?),
                None => Source::Parsed(direct.next().unwrap_or_default()),
            });
        }
        // In `where`, a computed column hides the field of the same name.
        for &index in plan.computed.keys() {
            let column = &table.columns[index];
            let value = Program::Cast(Program::Computed(index).into(), column.column_type.clone());
            names.insert(column.name.to_lowercase(), value);
        }
        let filter = plan.filter.as_ref().map(|expr| compile(expr, &names, "where")).transpose()?;
        let output = Rows::new(&table.columns, rules)?;
        Ok(Self { sources, filter, parsed_count: plan.parsed.len(), output, unselected_rows: 0 })
    }

    pub fn start(&mut self, now: i64) {
        self.output.start(now);
        self.unselected_rows = 0;
    }

    pub fn row_size_min(&self) -> usize {
        let computed = self.sources.iter().filter_map(|source| match source {
            Source::Computed(program) => Some(program),
            Source::Parsed(_) => None,
        });
        let operations: usize = computed.chain(&self.filter).map(Program::size).sum();
        self.output.row_size_min() + operations * size_of::<Cell<'_>>()
    }

    /// Takes the rows of `parsed`, and leaves there the bad rows of both stages, in order.
    pub fn run(
        &mut self,
        parsed: &mut Rows,
        raw: impl Fn(Range<usize>) -> Vec<u8>,
    ) -> Result<(), DecodeError> {
        // Columns that unknown keys have added pass through.
        for index in self.parsed_count..parsed.columns.definitions.len() {
            self.output.add_column(parsed.columns.definitions[index].clone());
            self.sources.push(Source::Parsed(index));
            self.parsed_count += 1;
        }
        let origins = parsed.origins.as_mut().map(std::mem::take).unwrap_or_default();
        let batch = parsed.columns.take_batch()?;
        let cells = batch
            .columns()
            .iter()
            .map(|array: &ArrayRef| Cells::new(array))
            .collect::<Result<Vec<_>, _>>()?;

        let mut inputs = Inputs::new(batch.columns(), origins.len(), &parsed.rules, parsed.now);
        for source in &self.sources {
            let values = if let Source::Computed(program) = source {
                program.evaluate(&inputs)
            } else {
                Vec::new()
            };
            inputs.computed.push(values);
        }
        let verdicts = self.filter.as_ref().map(|filter| filter.evaluate(&inputs));
        if inputs.is_over_budget() {
            let line = origins.first().map_or(0, |origin| origin.line);
            return Err(DecodeError::Malformed {
                line,
                cause: "the expressions make too much text".into(),
            });
        }

        let feeds: Vec<_> = self
            .sources
            .iter()
            .zip(&inputs.computed)
            .map(|(source, values)| match source {
                Source::Parsed(index) => Feed::Cells(&cells[*index]),
                Source::Computed(_) => Feed::Values(values),
            })
            .collect();
        let describe = |row: usize| {
            let Origin { line, span } = origins[row].clone();
            (line, raw(span))
        };
        let mut run_start = 0;
        for (row, verdict) in verdicts.iter().flatten().enumerate() {
            let fault = match verdict.clone().and_then(|value| value.truth()) {
                Ok(true) => continue,
                Err(Stop::Failed(failure)) if parsed.rules.strict => Some(failure),
                _ => None,
            };
            append_rows(&mut self.output, &feeds, run_start..row, describe);
            run_start = row + 1;
            let Some(failure) = fault else {
                self.unselected_rows += 1;
                continue;
            };
            let (line, raw) = describe(row);
            let cause = format!("{} (in the where header)", failure.cause).into();
            self.output.reject(
                Fault { column: None, value: Some(failure.value.clone()), cause },
                line,
                raw,
            );
        }
        append_rows(&mut self.output, &feeds, run_start..origins.len(), describe);
        parsed.bad_rows.append(&mut self.output.bad_rows);
        parsed.bad_rows.sort_by_key(|row| row.line);
        Ok(())
    }
}

/// Sets a column of the current row from the result of an expression.
pub(crate) fn push_cell(rows: &mut Rows, column: usize, cell: &Cell<'_>) -> Result<(), Box<Fault>> {
    match cell {
        Ok(value) => {
            let is_instant = rows.columns.definitions[column].column_type == ColumnType::Timestamp;
            rows.push_text(column, expr::text_for_column(value, is_instant).as_bytes())
        }
        Err(Stop::Failed(failure)) if rows.rules.strict => {
            Err(rows.fault(column, Some(failure.value.as_bytes()), failure.cause))
        }
        Err(_) => rows.push_null(column),
    }
}
