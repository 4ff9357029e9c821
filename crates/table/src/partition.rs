//! The names of partitions.
//!
//! A file has the rows of one partition, and a tag that names it. The values stay in the rows, and
//! readers skip files by their bounds. Delta's own partition columns would turn an empty string into
//! NULL, put users' values into paths, and need a visible column for each `date_trunc`.

use std::fmt::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_cast::cast;
use arrow_cast::display::array_value_to_string;
use arrow_schema::{ArrowError, DataType, TimeUnit};
use foldhash::HashMap;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use millrace_schema::{ColumnType, Period, TableSpec};
use xxhash_rust::xxh3::xxh3_128;

use crate::keys::comparable_rows;

const MICROS_PER_HOUR: i64 = 3_600_000_000;
/// No escaped text has a `%` before anything but a hexadecimal digit.
const NULL: &str = "%null";
/// A longer name is cut here, and a hash of the whole is put after it.
const NAME_LENGTH_MAX: usize = 200;

/// The values of one field, equal wherever the partition is.
struct Field {
    values: ArrayRef,
    /// Set if they are times, as microseconds since the epoch.
    time_format: Option<&'static str>,
}

fn time_format(period: Option<Period>) -> &'static str {
    match period {
        None => "%Y%m%d%H%M%S%.f",
        Some(Period::Hour) => "%Y%m%d%H",
        Some(Period::Day) => "%Y%m%d",
        Some(Period::Month) => "%Y%m",
        Some(Period::Year) => "%Y",
    }
}

fn time_text(micros: i64, format: &str) -> String {
    let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    epoch.saturating_add(SignedDuration::from_micros(micros)).strftime(format).to_string()
}

impl Field {
    fn new(
        values: &ArrayRef,
        column_type: &ColumnType,
        period: Option<Period>,
    ) -> Result<Self, ArrowError> {
        let (times, period) = match column_type {
            ColumnType::Date => {
                let midnights = cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
                (midnights, period.or(Some(Period::Day)))
            }
            ColumnType::DateTime | ColumnType::Timestamp => (values.clone(), period),
            _ => return Ok(Self { values: values.clone(), time_format: None }),
        };
        // Months and years vary in length. Their days come together by having one name.
        let step = match period {
            None => 1,
            Some(Period::Hour) => MICROS_PER_HOUR,
            Some(_) => 24 * MICROS_PER_HOUR,
        };
        let starts: Int64Array = times
            .as_primitive::<TimestampMicrosecondType>()
            .unary(|time| time.saturating_sub(time.rem_euclid(step)));
        Ok(Self { values: Arc::new(starts), time_format: Some(time_format(period)) })
    }

    fn text(&self, row: usize) -> Result<String, ArrowError> {
        if self.values.is_null(row) {
            return Ok(NULL.into());
        } else if let Some(format) = self.time_format {
            return Ok(time_text(self.values.as_primitive::<Int64Type>().value(row), format));
        }
        let mut escaped = String::new();
        for letter in array_value_to_string(&self.values, row)?.chars() {
            if letter.is_alphanumeric() || letter == '-' {
                escaped.push(letter);
            } else {
                letter
                    .encode_utf8(&mut [0; 4])
                    .bytes()
                    .for_each(|byte| _ = write!(escaped, "%{byte:02X}"));
            }
        }
        Ok(escaped)
    }
}

fn name_of(fields: &[Field], row: usize) -> Result<String, ArrowError> {
    let texts = fields.iter().map(|field| field.text(row)).collect::<Result<Vec<_>, _>>()?;
    let name = format!("p{}", texts.join("_"));
    if name.len() <= NAME_LENGTH_MAX {
        return Ok(name);
    }
    let start = &name[..name.floor_char_boundary(NAME_LENGTH_MAX)];
    Ok(format!("{start}%%{:032x}", xxh3_128(name.as_bytes())))
}

/// A partition's name, and the numbers of its rows in order.
pub(crate) type Group = (Option<String>, Vec<u32>);

/// The rows of a batch that has the partition columns. Those past the first `count_max` partitions
/// come under `None`.
pub(crate) fn partitions_of(
    table: &TableSpec,
    batch: &RecordBatch,
    count_max: usize,
) -> Result<Vec<Group>, ArrowError> {
    let fields = table
        .partition_columns()
        .map(|(column, period)| Field::new(&batch[&column.name], &column.column_type, period));
    let fields = fields.collect::<Result<Vec<_>, _>>()?;
    let values =
        comparable_rows(&fields.iter().map(|field| field.values.clone()).collect::<Vec<_>>())?;
    let (mut groups, mut by_name, mut by_value) =
        (Vec::<Group>::new(), HashMap::default(), HashMap::default());
    for (row, value) in values.iter().enumerate() {
        let group = match by_value.get(&value) {
            Some(&group) => group,
            None => {
                let name = Some(name_of(&fields, row)?);
                let name = if groups.len() < count_max || by_name.contains_key(&name) {
                    name
                } else {
                    None
                };
                let group = *by_name.entry(name.clone()).or_insert(groups.len());
                groups.extend((group == groups.len()).then(|| (name, Vec::new())));
                *by_value.entry(value).or_insert(group)
            }
        };
        groups[group].1.push(row as u32);
    }
    Ok(groups)
}

/// The period in the name of a partition whose first field is one. Later periods sort later.
pub(crate) fn period_of(name: &str) -> Option<&str> {
    name.get(1..)?.split('_').next().filter(|&period| period != NULL)
}

/// The oldest period that `partition_live_number` keeps, if the partitions have an older one. Only
/// periods that have begun count, so a row with a wild date pushes out none.
pub(crate) fn oldest_live_period<'a>(
    table: &TableSpec,
    names: impl Iterator<Item = &'a str>,
    now_micros: i64,
) -> Option<String> {
    let count = table.properties.live_partitions()?;
    let current = time_text(now_micros, time_format(table.partition_period()));
    let periods: std::collections::BTreeSet<_> =
        names.filter_map(period_of).filter(|&period| *period <= *current).collect();
    periods
        .iter()
        .nth_back(count - 1)
        .filter(|_| periods.len() > count)
        .map(|&period| period.into())
}
