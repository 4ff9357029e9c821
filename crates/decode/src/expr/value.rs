//! The values of expressions, and how each kind stands in for another.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::Display;
use std::rc::Rc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use millrace_schema::ColumnType;

pub(super) use super::numbers::Number;
pub(super) use super::times::{Interval, Time};
use crate::Cells;
use crate::column::Cause;
use crate::error::excerpt;
use crate::value::time::MICROS_PER_DAY;
use crate::value::{Misfit, Parsed, Rules, narrow, number};

pub(crate) type Cell<'a> = Result<Value<'a>, Stop>;

/// Why there is no value.
#[derive(Clone, Debug)]
pub(crate) enum Stop {
    Null,
    Failed(Rc<Failure>),
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub value: String,
    pub cause: Cause,
}

pub(super) fn fail(value: impl Display, cause: Cause) -> Stop {
    Stop::Failed(Rc::new(Failure { value: excerpt(value.to_string().as_bytes()), cause }))
}

/// Text that is blank is NULL as anything but a string, as it is in a column.
pub(super) fn settle<T>(parsed: Parsed<T>, text: &str) -> Result<T, Stop> {
    parsed.map_err(
        |misfit| if text.trim_ascii().is_empty() { Stop::Null } else { fail(text, misfit.cause) },
    )
}

#[derive(Clone, Debug)]
pub(crate) enum Value<'a> {
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    Time(Time),
    Interval(Interval),
}

impl Value<'_> {
    pub(super) fn integer(value: impl Into<i128>) -> Self {
        Self::Number(Number::Exact { digits: value.into(), scale: 0 })
    }

    pub(super) fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Bool(truth) => if *truth { "1" } else { "0" }.into(),
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => Cow::Borrowed(text),
            Self::Time(time) => time.to_string().into(),
            Self::Interval(_) => "an interval".into(),
        }
    }

    pub(super) fn number(&self) -> Result<Number, Stop> {
        match self {
            Self::Number(number) => Ok(*number),
            other => Number::parse(&other.text()),
        }
    }

    pub(super) fn time(&self, rules: &Rules) -> Result<Time, Stop> {
        match self {
            Self::Time(time) => Ok(*time),
            other => Time::parse(&other.text(), rules),
        }
    }

    pub(crate) fn truth(&self) -> Result<bool, Stop> {
        match self {
            Self::Bool(truth) => Ok(*truth),
            other => {
                let text = other.text();
                settle(nearest(number::boolean(text.as_bytes())), &text)
            }
        }
    }

    /// Text takes the kind of the other side.
    pub(super) fn compare(&self, other: &Self, rules: &Rules) -> Result<Ordering, Stop> {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => Ok(left.cmp(right)),
            (Self::Time(_), _) | (_, Self::Time(_)) => {
                Ok(self.time(rules)?.wall_clock.cmp(&other.time(rules)?.wall_clock))
            }
            (Self::Bool(_), Self::Text(_)) | (Self::Text(_), Self::Bool(_)) => {
                Ok(self.truth()?.cmp(&other.truth()?))
            }
            _ => Ok(self.number()?.compare(other.number()?)),
        }
    }

    /// Rounds or cuts as a lenient load would, since that is what was asked for.
    pub(super) fn cast(self, to: &ColumnType, rules: &Rules) -> Result<Self, Stop> {
        let text = self.text();
        let integer = |bits: u32| {
            let fits = |value: i64| {
                (value >> (bits - 1) == 0 || value >> (bits - 1) == -1).then_some(value)
            };
            settle(nearest(narrow(number::integer(text.as_bytes()), fits)), &text)
                .map(Self::integer)
        };
        match *to {
            ColumnType::Boolean => self.truth().map(Self::Bool),
            ColumnType::TinyInt => integer(8),
            ColumnType::SmallInt => integer(16),
            ColumnType::Int => integer(32),
            ColumnType::BigInt => integer(64),
            ColumnType::Float | ColumnType::Double => {
                Ok(Self::Number(Number::Float(self.number()?.float())))
            }
            ColumnType::Decimal { precision, scale } => {
                let digits =
                    settle(nearest(number::decimal(text.as_bytes(), precision, scale)), &text)?;
                Ok(Self::Number(Number::Exact { digits, scale }))
            }
            ColumnType::Date => Ok(Self::Time(self.time(rules)?.date())),
            ColumnType::DateTime | ColumnType::Timestamp => {
                Ok(Self::Time(Time { is_date: false, ..self.time(rules)? }))
            }
            // The column that takes the result reads the text.
            _ => Ok(Self::Text(text.into_owned().into())),
        }
    }
}

pub(super) fn nearest<T>(parsed: Parsed<T>) -> Parsed<T> {
    parsed.or_else(|Misfit { cause, nearest }| nearest.ok_or(Misfit { cause, nearest: None }))
}

/// For a `TIMESTAMP` column, a time keeps the offset that makes it one instant.
pub(crate) fn text_for_column<'v>(value: &'v Value<'_>, is_instant: bool) -> Cow<'v, str> {
    match value {
        Value::Time(Time { instant: Some(instant), .. }) if is_instant => {
            format!("{}Z", Time::on_wall_clock(*instant)).into()
        }
        other => other.text(),
    }
}

/// The values of a parsed column.
pub(super) fn cells_of<'a>(array: &'a ArrayRef, rules: &Rules) -> Vec<Cell<'a>> {
    fn collect<'a, T>(
        values: impl IntoIterator<Item = Option<T>>,
        value: impl Fn(T) -> Value<'a>,
    ) -> Vec<Cell<'a>> {
        values.into_iter().map(|each| each.map(&value).ok_or(Stop::Null)).collect()
    }
    let float = |value| Value::Number(Number::Float(value));
    match *array.data_type() {
        DataType::Utf8 => collect(array.as_string::<i32>(), |text| Value::Text(text.into())),
        DataType::Boolean => collect(array.as_boolean(), Value::Bool),
        DataType::Float64 => collect(array.as_primitive::<Float64Type>(), float),
        // By way of its text, so that a FLOAT that was written as 0.1 equals 0.1.
        DataType::Float32 => collect(array.as_primitive::<Float32Type>(), |value| {
            float(value.to_string().parse().unwrap_or(f64::NAN))
        }),
        DataType::Decimal128(_, scale) => {
            collect(array.as_primitive::<Decimal128Type>(), |digits| {
                Value::Number(Number::Exact { digits, scale: scale as u8 })
            })
        }
        DataType::Date32 => collect(array.as_primitive::<Date32Type>(), |days| {
            Value::Time(Time::on_wall_clock(i64::from(days) * MICROS_PER_DAY).date())
        }),
        DataType::Timestamp(_, ref zone) => {
            collect(array.as_primitive::<TimestampMicrosecondType>(), |micros| {
                Value::Time(if zone.is_some() {
                    Time::at_instant(micros, rules)
                } else {
                    Time::on_wall_clock(micros)
                })
            })
        }
        ref other => match arrow_cast::cast(array, &DataType::Int64) {
            Ok(integers) if other.is_integer() => {
                collect(integers.as_primitive::<Int64Type>(), Value::integer)
            }
            _ => {
                let cells = Cells::new(array).ok();
                collect((0..array.len()).map(|row| cells.as_ref()?.text(row)), |text| {
                    Value::Text(text.into())
                })
            }
        },
    }
}
