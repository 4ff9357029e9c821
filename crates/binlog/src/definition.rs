//! A table as the source has it, and what it becomes here.

use millrace_schema::{ColumnType, Successor, TableName};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

pub(crate) const DECIMAL_DIGITS_MAX: u8 = 38;

/// At one position of the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SourceTable {
    /// All that its rows have in the log, in order.
    pub columns: Vec<SourceColumn>,
    pub key: Option<SourceKey>,
    /// Of a new column that names none.
    pub charset: String,
    /// Rows in the log may end in columns that only an index uses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_hidden_columns: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cascades: Vec<Cascade>,
}

/// The primary key, or a unique one without NULLs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SourceKey {
    pub index: String,
    pub columns: Vec<String>,
}

/// Changes to another table that change this one's rows without a trace in the log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Cascade {
    pub parent: TableName,
    /// The places of the columns whose update does. `None` stands for a delete.
    pub updated: Option<Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SourceColumn {
    pub name: String,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_nullable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub automatic: Option<Automatic>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_excluded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Automatic {
    Increment,
    Generated,
}

/// A source column's type. The number of a time is its digits after the point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Integer {
        bytes: u8,
        is_unsigned: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    Double,
    Bit(u8),
    Year,
    Date,
    DateTime(u8),
    Timestamp(u8),
    Time(u8),
    Text {
        charset: String,
        length: Length,
    },
    Binary(Length),
    /// A label is `None` if the source cannot tell it and no row had it.
    Enum(Vec<Option<String>>),
    Set(Vec<Option<String>>),
    Json,
    /// A geometry or a vector, in the bytes that `SELECT` gives.
    Opaque,
    Uuid,
    Inet4,
    Inet6,
    Unsupported(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Length {
    /// Characters, to which values are padded.
    Fixed(u32),
    /// Characters at most.
    Varying(u32),
    /// Bytes at most.
    Large(u32),
}

impl Kind {
    pub fn column_type(&self) -> ColumnType {
        match *self {
            Self::Integer { bytes, is_unsigned } => match bytes + u8::from(is_unsigned) {
                1 => ColumnType::TinyInt,
                2 => ColumnType::SmallInt,
                3 | 4 => ColumnType::Int,
                5..=8 => ColumnType::BigInt,
                _ => ColumnType::Decimal { precision: 20, scale: 0 },
            },
            Self::Decimal { precision, scale } if precision <= DECIMAL_DIGITS_MAX => {
                ColumnType::Decimal { precision, scale }
            }
            Self::Float => ColumnType::Float,
            Self::Double => ColumnType::Double,
            Self::Bit(64) => ColumnType::Decimal { precision: 20, scale: 0 },
            Self::Bit(_) | Self::Time(_) => ColumnType::BigInt,
            Self::Year => ColumnType::Int,
            Self::Date => ColumnType::Date,
            Self::DateTime(_) => ColumnType::DateTime,
            Self::Timestamp(_) => ColumnType::Timestamp,
            Self::Binary(_) | Self::Opaque => ColumnType::Binary { length_max: None },
            _ => ColumnType::String { length_max: None },
        }
    }
}

pub(crate) fn is_same_name(left: &str, right: &str) -> bool {
    left.to_lowercase() == right.to_lowercase()
}

/// A table's name here is also a folder's.
pub(crate) fn target_name(source: &TableName) -> TableName {
    let is_kept = |letter: char| letter.is_alphanumeric() || letter == '-';
    TableName { table: source.table.replace(|letter| !is_kept(letter), "_"), ..source.clone() }
}

impl SourceTable {
    pub fn place_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| is_same_name(&column.name, name))
    }

    pub fn key_places(&self) -> Vec<usize> {
        self.key
            .iter()
            .flat_map(|key| &key.columns)
            .filter_map(|name| self.place_of(name))
            .collect()
    }

    /// The columns that are replicated, with their places.
    pub fn included(&self) -> impl Iterator<Item = (usize, &SourceColumn)> {
        self.columns.iter().enumerate().filter(|(_, column)| !column.is_excluded)
    }

    pub fn check(&self) -> Result<()> {
        let key = self.key_places();
        for (place, SourceColumn { name, kind, is_excluded, .. }) in self.columns.iter().enumerate()
        {
            match kind {
                _ if *is_excluded && key.contains(&place) => {
                    return Err(Error::Halt(format!(
                        "{name} is in the key, so it cannot be left out"
                    )));
                }
                Kind::Unsupported(what) if !is_excluded => {
                    return Err(Error::Halt(format!(
                        "{name} is {what}, which cannot be replicated; exclude the column or the table"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Its columns here, all new.
    pub fn successors(&self) -> Vec<Successor> {
        let key = self.key_places();
        let successor = |(place, column): (usize, &SourceColumn)| Successor {
            name: column.name.clone(),
            column_type: column.kind.column_type(),
            place_in_key: key.iter().position(|&each| each == place),
            former: None,
            backfill: None,
        };
        self.included().map(successor).collect()
    }
}
