//! Values of fixed width whose bytes are those that their column stores.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, TimestampMicrosecondType};
use arrow_array::{Array, downcast_primitive_array};
use arrow_schema::{DataType, TimeUnit};
use millrace_schema::ColumnType;

use crate::value::Rules;
use crate::value::time::{MICROS_PER_DAY, MICROS_RANGE};

pub(super) struct FixedValues<'a> {
    bytes: &'a [u8],
    width: usize,
    check: Check<'a>,
}

/// Where a column takes fewer values than their Arrow type has.
enum Check<'a> {
    None,
    Days(&'a [i32]),
    Micros(&'a [i64]),
    Digits { values: &'a [i128], limit: u128 },
}

impl<'a> FixedValues<'a> {
    /// `None` if a column of this type stores other bytes.
    pub fn of(array: &'a dyn Array, to: &ColumnType, rules: &Rules) -> Option<Self> {
        let check = match (array.data_type(), to) {
            (DataType::Int8, ColumnType::TinyInt)
            | (DataType::Int16, ColumnType::SmallInt)
            | (DataType::Int32, ColumnType::Int)
            | (DataType::Int64, ColumnType::BigInt)
            | (DataType::Float32, ColumnType::Float)
            | (DataType::Float64, ColumnType::Double) => Check::None,
            (DataType::Date32, ColumnType::Date) => {
                Check::Days(array.as_primitive::<Date32Type>().values())
            }
            // In UTC, an instant and a wall-clock time are the same number.
            (
                DataType::Timestamp(TimeUnit::Microsecond, zone),
                ColumnType::DateTime | ColumnType::Timestamp,
            ) if zone.is_some() == (*to == ColumnType::Timestamp) || rules.zone.is_none() => {
                Check::Micros(array.as_primitive::<TimestampMicrosecondType>().values())
            }
            (&DataType::Decimal128(_, from), &ColumnType::Decimal { precision, scale })
                if from == scale as i8 =>
            {
                let values = array.as_primitive::<Decimal128Type>().values();
                Check::Digits { values, limit: 10_u128.pow(precision.into()) }
            }
            _ => return None,
        };
        let bytes = downcast_primitive_array!(array => array.values().inner(), _ => return None);
        Some(Self { bytes, width: array.data_type().primitive_width()?, check })
    }

    /// Whether the column takes all of these. What stands in for a NULL is checked too.
    #[inline(always)]
    pub fn fit(&self, rows: Range<usize>) -> bool {
        let is_time = |micros: i64| MICROS_RANGE.contains(&micros);
        match self.check {
            Check::None => true,
            Check::Days(days) => {
                all(&days[rows], |days| is_time(i64::from(days).saturating_mul(MICROS_PER_DAY)))
            }
            Check::Micros(micros) => all(&micros[rows], is_time),
            Check::Digits { values, limit } => {
                all(&values[rows], |digits| digits.unsigned_abs() < limit)
            }
        }
    }

    #[inline(always)]
    pub fn bytes(&self, rows: Range<usize>) -> &[u8] {
        &self.bytes[rows.start * self.width..rows.end * self.width]
    }
}

/// Without an early exit, so that it takes several values at a time.
fn all<T: Copy>(values: &[T], fits: impl Fn(T) -> bool) -> bool {
    values.iter().fold(true, |all, &value| all & fits(value))
}
