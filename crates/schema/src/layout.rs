//! How a table's rows are told apart and grouped: its key, its partitions and its buckets.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::table::Backquoted;
use crate::{Column, ColumnId, ColumnType, TableSpec};

const PARTITION_FIELDS_MAX: usize = 8;

/// The default is an append table without partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// With one, the table has a single row for each key.
    pub key: Option<Key>,
    /// Rows that agree on all of these are in one partition.
    pub partitioning: Vec<PartitionField>,
    /// The stated number of a keyed table's buckets. Without one, it follows the rate of writes.
    pub buckets: Option<u16>,
}

/// The columns that identify a row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    /// In the order in which they were named.
    pub columns: Vec<ColumnId>,
    /// A primary key has no NULLs. In a unique key, NULL is a value like any other.
    pub is_primary: bool,
}

/// A column's value, or the period that it falls in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionField {
    /// The column.
    pub column: ColumnId,
    /// The unit of `date_trunc`.
    pub period: Option<Period>,
}

/// A span of the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Period {
    Hour,
    Day,
    Month,
    Year,
}

impl Period {
    pub(crate) const NAMES: [(&str, Self); 4] =
        [("hour", Self::Hour), ("day", Self::Day), ("month", Self::Month), ("year", Self::Year)];
}

impl Layout {
    /// Whether the table has a key.
    pub fn is_keyed(&self) -> bool {
        self.key.is_some()
    }

    /// Whether rows can be stored just as they come, each on its own.
    pub fn is_plain(&self) -> bool {
        !self.is_keyed() && self.partitioning.is_empty()
    }

    /// Whether the column is part of the key.
    pub fn is_in_key(&self, column: ColumnId) -> bool {
        self.key.as_ref().is_some_and(|key| key.columns.contains(&column))
    }

    pub(crate) fn is_partitioned_by(&self, column: ColumnId) -> bool {
        self.partitioning.iter().any(|field| field.column == column)
    }
}

/// Floats and JSON have several forms of one value.
fn can_identify(column_type: &ColumnType) -> bool {
    !column_type.is_nested()
        && !matches!(column_type, ColumnType::Float | ColumnType::Double | ColumnType::Json)
}

fn can_partition(column_type: &ColumnType, period: Option<Period>) -> bool {
    match (column_type, period) {
        (ColumnType::Date, Some(Period::Hour)) => false,
        (ColumnType::Date | ColumnType::DateTime | ColumnType::Timestamp, _) => true,
        (ColumnType::Boolean | ColumnType::String { .. }, None) => true,
        (other, period) => period.is_none() && other.arrow().is_integer(),
    }
}

impl TableSpec {
    /// Each partition field with its column.
    pub fn partition_columns(&self) -> impl Iterator<Item = (&Column, Option<Period>)> {
        let fields = self.layout.partitioning.iter();
        fields.filter_map(|field| Some((self.column(field.column)?, field.period)))
    }

    /// The span of time that each partition holds, if its first field says.
    pub fn partition_period(&self) -> Option<Period> {
        let (column, period) = self.partition_columns().next()?;
        period.or((column.column_type == ColumnType::Date).then_some(Period::Day))
    }

    pub(crate) fn check_layout(&self) -> Result<(), String> {
        let (mut seen, is_primary) =
            (HashSet::new(), self.layout.key.as_ref().is_some_and(|key| key.is_primary));
        for Column { id, name, column_type, nullable, .. } in self.key_columns() {
            if !seen.insert(id) {
                return Err(format!("the key names {name} twice"));
            } else if !can_identify(column_type) {
                return Err(format!("a key cannot have {name}, which is {column_type}"));
            } else if is_primary && *nullable {
                return Err(format!("{name} is in the primary key, so it cannot be NULL"));
            }
        }
        if self.layout.partitioning.len() > PARTITION_FIELDS_MAX {
            return Err(format!("PARTITION BY takes at most {PARTITION_FIELDS_MAX} columns"));
        }
        for (Column { name, column_type, .. }, period) in self.partition_columns() {
            if !can_partition(column_type, period) {
                return Err(format!("{name} is {column_type}, so it cannot partition in that way"));
            }
        }
        if self.properties.live_partitions().is_some() && self.partition_period().is_none() {
            let cause = "partition_live_number needs a PARTITION BY that starts with date_trunc \
                         or a DATE column";
            return Err(cause.into());
        }
        Ok(())
    }

    fn key_list(&self) -> String {
        let names = self.key_columns().map(|column| Backquoted(&column.name).to_string());
        names.collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn write_key(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(key) = &self.layout.key else { return Ok(()) };
        write!(
            f,
            "\n{} KEY({})",
            if key.is_primary { "PRIMARY" } else { "UNIQUE" },
            self.key_list()
        )
    }

    pub(crate) fn write_partitioning(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (column, period)) in self.partition_columns().enumerate() {
            f.write_str(if index == 0 { "\nPARTITION BY " } else { ", " })?;
            let name = Backquoted(&column.name);
            match Period::NAMES.iter().find(|(_, each)| Some(*each) == period) {
                Some((unit, _)) => write!(f, "date_trunc('{unit}', {name})")?,
                None => write!(f, "{name}")?,
            }
        }
        Ok(())
    }

    pub(crate) fn write_distribution(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(count) = self.layout.buckets else { return Ok(()) };
        write!(f, "\nDISTRIBUTED BY HASH({}) BUCKETS {count}", self.key_list())
    }
}
