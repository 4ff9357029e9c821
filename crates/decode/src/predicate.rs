//! The condition of `DELETE FROM`, on stored rows.

use arrow_array::RecordBatch;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use foldhash::HashSet;
use millrace_schema::{Column, Expr, TableSpec};

use crate::DecodeError;
use crate::expr::{Inputs, Program, Stop};
use crate::plan::collect_fields;
use crate::value::Rules;

/// Each operation makes a result for each row of a step.
const STEP_RESULTS: usize = 64 << 10;

/// A condition whose names have been resolved. Times without an offset are in UTC.
pub struct Predicate {
    columns: Vec<Column>,
    program: Program,
    now: i64,
}

impl Predicate {
    /// `now` is in microseconds since the epoch.
    pub fn new(table: &TableSpec, condition: &Expr, now: i64) -> Result<Self, DecodeError> {
        let (mut used, mut columns) = (HashSet::default(), table.columns.clone());
        collect_fields(condition, &mut used);
        columns.retain(|column| used.contains(&column.name.to_lowercase()));
        let names = columns.iter().map(|column| column.name.to_lowercase());
        let program = Program::compile(condition, &names.zip((0..).map(Program::Parsed)).collect());
        Ok(Self { program: program.map_err(DecodeError::Options)?, columns, now })
    }

    /// The columns that it looks at.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// For which rows it is true, in a batch of just those columns. It fails if it cannot be
    /// worked out for some row.
    pub fn matches(&self, batch: &RecordBatch) -> Result<BooleanBuffer, DecodeError> {
        let (rows, step_rows) = (batch.num_rows(), (STEP_RESULTS / self.program.size()).max(1));
        let (mut matches, rules) = (BooleanBufferBuilder::new(rows), Rules::STRICT);
        for start in (0..rows).step_by(step_rows) {
            let step = batch.slice(start, step_rows.min(rows - start));
            let inputs = Inputs::new(step.columns(), step.num_rows(), &rules, self.now);
            let verdicts = self.program.evaluate(&inputs);
            if inputs.is_over_budget() {
                return Err(DecodeError::Options("the condition makes too much text".into()));
            }
            for verdict in verdicts {
                match verdict.and_then(|value| value.truth()) {
                    Err(Stop::Failed(failure)) => {
                        let cause = format!("value {:?}: {}", failure.value, failure.cause);
                        return Err(DecodeError::Options(cause));
                    }
                    truth => matches.append(truth.unwrap_or(false)),
                }
            }
        }
        Ok(matches.finish())
    }
}
