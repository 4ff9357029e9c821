//! Evaluates expressions over Arrow columns, a column of results at a time.
//!
//! Numbers are exact wherever they can be, and a failure is a value like NULL: it spoils only the
//! rows whose result needs it. So `id + 1` never rounds an id, and `IF(x = '', 0, x * 2)` works.

mod functions;
mod literals;
mod numbers;
mod strings;
mod times;
mod value;

use std::cell::Cell as Counter;

use arrow_array::ArrayRef;
use foldhash::HashMap;
use millrace_schema::{ColumnType, Expr};

use self::functions::Function;
use self::literals::Literals;
pub(crate) use self::value::{Cell, Stop, text_for_column};
use self::value::{Number, Value};
use crate::value::Rules;

/// The text that expressions may make in one step. Nested calls could otherwise multiply it.
const TEXT_BUDGET: usize = 64 << 20;

/// An expression whose names have been resolved.
#[derive(Clone)]
pub(crate) enum Program {
    Number(Number),
    Text(String),
    Parsed(usize),
    /// The result for the table's column with this index.
    Computed(usize),
    Call(Function, Vec<Program>),
    Cast(Box<Program>, ColumnType),
    In(Box<Program>, Literals),
}

/// The columns of one step.
pub(crate) struct Inputs<'a> {
    parsed: &'a [ArrayRef],
    pub computed: Vec<Vec<Cell<'a>>>,
    rows: usize,
    rules: &'a Rules,
    now: i64,
    text_made: Counter<usize>,
}

impl<'a> Inputs<'a> {
    pub fn new(parsed: &'a [ArrayRef], rows: usize, rules: &'a Rules, now: i64) -> Self {
        Self { parsed, computed: Vec::new(), rows, rules, now, text_made: Counter::new(0) }
    }

    /// If so, the results are not to be used.
    pub fn is_over_budget(&self) -> bool {
        self.text_made.get() > TEXT_BUDGET
    }
}

/// One row's arguments to a function.
pub(crate) struct Args<'r, 'a> {
    columns: &'r [Vec<Cell<'a>>],
    row: usize,
    inputs: &'r Inputs<'a>,
}

impl Program {
    pub fn compile(expr: &Expr, names: &HashMap<String, Self>) -> Result<Self, String> {
        Ok(match expr {
            Expr::Number(text) => Self::Number(
                Number::parse(text).map_err(|_| format!("{text} is not a valid number"))?,
            ),
            Expr::Text(text) => Self::Text(text.clone()),
            Expr::Field(name) => names
                .get(&name.to_lowercase())
                .cloned()
                .ok_or_else(|| format!("there is no field {name}"))?,
            Expr::Cast(value, to) => Self::Cast(Self::compile(value, names)?.into(), to.clone()),
            Expr::Call(name, arguments) => {
                if let ("in", [value, list @ ..]) = (name.as_str(), &arguments[..])
                    && let Some(literals) = Literals::of(list)
                {
                    return Ok(Self::In(Self::compile(value, names)?.into(), literals));
                }
                let (counts, function) = functions::find(name)
                    .ok_or_else(|| format!("the function {name} is not supported"))?;
                if !counts.contains(&arguments.len()) {
                    return Err(format!("{name} does not take {} arguments", arguments.len()));
                }
                Self::Call(
                    function,
                    arguments
                        .iter()
                        .map(|each| Self::compile(each, names))
                        .collect::<Result<_, _>>()?,
                )
            }
        })
    }

    /// The number of results that evaluating it makes for each row.
    pub fn size(&self) -> usize {
        match self {
            Self::Call(_, arguments) => 1 + arguments.iter().map(Self::size).sum::<usize>(),
            Self::Cast(value, _) | Self::In(value, _) => 1 + value.size(),
            _ => 1,
        }
    }

    pub fn evaluate<'a>(&'a self, inputs: &Inputs<'a>) -> Vec<Cell<'a>> {
        match self {
            Self::Number(number) => vec![Ok(Value::Number(*number)); inputs.rows],
            Self::Text(text) => vec![Ok(Value::Text(text.into())); inputs.rows],
            Self::Parsed(column) => value::cells_of(&inputs.parsed[*column], inputs.rules),
            Self::Computed(column) => inputs.each_row(|row| inputs.computed[*column][row].clone()),
            Self::Cast(value, to) => {
                let values = value.evaluate(inputs);
                inputs.each_row(|row| values[row].clone()?.cast(to, inputs.rules))
            }
            Self::In(value, literals) => {
                let values = value.evaluate(inputs);
                inputs.each_row(|row| {
                    literals.has(values[row].as_ref().map_err(Stop::clone)?, inputs.rules)
                })
            }
            Self::Call(function, arguments) => {
                let columns: Vec<_> =
                    arguments.iter().map(|argument| argument.evaluate(inputs)).collect();
                inputs.each_row(|row| function(&Args { columns: &columns, row, inputs }))
            }
        }
    }
}

impl<'a> Inputs<'a> {
    fn each_row(&self, compute: impl Fn(usize) -> Cell<'a>) -> Vec<Cell<'a>> {
        let within_budget = |row| {
            let cell = if self.is_over_budget() { Err(Stop::Null) } else { compute(row) };
            if let Ok(Value::Text(std::borrow::Cow::Owned(text))) = &cell {
                self.text_made.update(|made| made + text.len());
            }
            cell
        };
        (0..self.rows).map(within_budget).collect()
    }
}

impl<'r, 'a> Args<'r, 'a> {
    fn count(&self) -> usize {
        self.columns.len()
    }

    fn cell(&self, index: usize) -> &'r Cell<'a> {
        &self.columns[index][self.row]
    }

    /// With `?`, a NULL or a failure becomes the result.
    fn value(&self, index: usize) -> Result<&'r Value<'a>, Stop> {
        self.cell(index).as_ref().map_err(Stop::clone)
    }

    fn text(&self, index: usize) -> Result<std::borrow::Cow<'r, str>, Stop> {
        self.value(index).map(Value::text)
    }

    fn number(&self, index: usize) -> Result<Number, Stop> {
        self.value(index)?.number()
    }

    fn integer(&self, index: usize) -> Result<i64, Stop> {
        self.number(index)?.integer()
    }

    fn time(&self, index: usize) -> Result<value::Time, Stop> {
        self.value(index)?.time(self.inputs.rules)
    }
}
