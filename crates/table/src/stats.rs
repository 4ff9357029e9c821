//! A file's statistics as Delta Lake has them, taken from its Parquet footer.
//!
//! Readers skip files by these bounds, so one that cannot be stated safely is left out.

use jiff::SignedDuration;
use jiff::civil::DateTime;
use parquet::basic::LogicalType;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::sites::is_hidden;

/// Delta's default. More would swell the log of a wide table.
const COLUMNS_MAX: usize = 32;
/// Some readers take bounds as doubles, which hold this many digits.
const DECIMAL_DIGITS_MAX: i32 = 15;

/// What a data file holds.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FileStats {
    pub(crate) num_records: u64,
    min_values: Map<String, Value>,
    max_values: Map<String, Value>,
    null_count: Map<String, Value>,
}

/// A bound, in an order that holds among those of one column.
#[derive(PartialEq, PartialOrd)]
enum Bound<'a> {
    Integer(i64),
    Float(f64),
    Text(&'a [u8]),
}

impl FileStats {
    pub(crate) fn of(file: &ParquetMetaData) -> Self {
        let mut stats =
            Self { num_records: file.file_metadata().num_rows() as u64, ..Self::default() };
        let columns = file.file_metadata().schema_descr().columns().iter().enumerate();
        for (index, column) in columns
            .take(COLUMNS_MAX)
            .filter(|(_, each)| each.path().parts().len() == 1 && !is_hidden(each.name()))
        {
            stats.add_column(file, index, column);
        }
        stats
    }

    fn add_column(
        &mut self,
        file: &ParquetMetaData,
        index: usize,
        column: &ColumnDescriptor,
    ) -> Option<()> {
        let (mut null_count, mut ranges) = (0, Vec::new());
        for group in file.row_groups() {
            let chunk = group.column(index).statistics()?;
            null_count += chunk.null_count_opt()?;
            if chunk.null_count_opt()? < group.num_rows() as u64 {
                ranges.push(range(chunk));
            }
        }
        self.null_count.insert(column.name().into(), null_count.into());
        let (min, max) = ranges.into_iter().reduce(|left, right| {
            let ((min, max), (other_min, other_max)) = (left?, right?);
            Some((
                if other_min < min { other_min } else { min },
                if other_max > max { other_max } else { max },
            ))
        })??;
        let (min, max) = (to_json(min, column, false)?, to_json(max, column, true)?);
        self.min_values.insert(column.name().into(), min);
        self.max_values.insert(column.name().into(), max);
        Some(())
    }
}

fn range(chunk: &Statistics) -> Option<(Bound<'_>, Bound<'_>)> {
    fn both<'a, T>(
        values: &'a ValueStatistics<T>,
        bound: fn(&'a T) -> Bound<'a>,
    ) -> Option<(Bound<'a>, Bound<'a>)> {
        values.min_opt().map(bound).zip(values.max_opt().map(bound))
    }
    // Engines disagree on where NaN sorts.
    if chunk.nan_count_opt().is_some_and(|count| count > 0) {
        return None;
    }
    match chunk {
        Statistics::Int32(values) => both(values, |&value| Bound::Integer(value.into())),
        Statistics::Int64(values) => both(values, |&value| Bound::Integer(value)),
        Statistics::Float(values) => both(values, |&value| Bound::Float(value.into())),
        Statistics::Double(values) => both(values, |&value| Bound::Float(value)),
        // The writer shortens long strings, and rounds a shortened maximum up.
        Statistics::ByteArray(values) => both(values, |value| Bound::Text(value.data())),
        _ => None,
    }
}

fn to_json(bound: Bound<'_>, column: &ColumnDescriptor, is_max: bool) -> Option<Value> {
    let from_epoch =
        |duration| DateTime::constant(1970, 1, 1, 0, 0, 0, 0).checked_add(duration).ok();
    Some(match (bound, column.logical_type_ref()) {
        (Bound::Text(text), Some(LogicalType::String)) => str::from_utf8(text).ok()?.into(),
        (Bound::Float(value), _) if value.is_finite() => value.into(),
        (Bound::Integer(days), Some(LogicalType::Date)) => {
            from_epoch(SignedDuration::from_hours(24 * days))?.date().to_string().into()
        }
        (Bound::Integer(micros), Some(LogicalType::Timestamp(timestamp))) => {
            // Delta keeps milliseconds. Rounding outward is safe however a reader treats them.
            let millis = (micros + if is_max { 999 } else { 0 }).div_euclid(1000);
            let zone = if timestamp.is_adjusted_to_u_t_c { "Z" } else { "" };
            format!("{:.3}{zone}", from_epoch(SignedDuration::from_millis(millis))?).into()
        }
        (Bound::Integer(digits), Some(LogicalType::Decimal(_))) => {
            if column.type_precision() > DECIMAL_DIGITS_MAX {
                return None;
            }
            (digits as f64 / 10_u64.pow(column.type_scale() as u32) as f64).into()
        }
        (Bound::Integer(value), _) => value.into(),
        _ => return None,
    })
}
