//! Column types, and what they are in SQL and in Arrow.

use std::fmt;

use arrow_schema::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::table::Backquoted;

/// What a column holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    /// True or false.
    Boolean,
    /// An 8-bit integer.
    TinyInt,
    /// A 16-bit integer.
    SmallInt,
    /// A 32-bit integer.
    Int,
    /// A 64-bit integer.
    BigInt,
    /// A 32-bit float.
    Float,
    /// A 64-bit float.
    Double,
    /// A fixed-point number.
    Decimal {
        /// All digits, at most 38.
        precision: u8,
        /// The digits after the point.
        scale: u8,
    },
    /// UTF-8 text.
    String {
        /// The declared limit in bytes.
        length_max: Option<u32>,
    },
    /// A day.
    Date,
    /// A wall-clock time in microseconds, without a zone.
    DateTime,
    /// An instant in microseconds.
    Timestamp,
    /// Any bytes.
    Binary {
        /// The declared limit.
        length_max: Option<u32>,
    },
    /// A JSON value, stored as compact text.
    Json,
    /// A list of values of one type.
    Array(Box<ColumnType>),
    /// Distinct keys of the first type, each with a value of the second.
    Map(Box<ColumnType>, Box<ColumnType>),
    /// Named fields.
    Struct(Vec<(String, ColumnType)>),
}

impl ColumnType {
    /// The types directly inside it, in order.
    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Array(element) => vec![element],
            Self::Map(key, value) => vec![key, value],
            Self::Struct(fields) => fields.iter().map(|(_, each)| each).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it has types inside it.
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// Whether it is `other`, or has that somewhere inside.
    pub fn contains(&self, other: &Self) -> bool {
        self == other || self.children().iter().any(|child| child.contains(other))
    }

    /// The number of Parquet columns that it takes.
    pub fn leaf_count(&self) -> usize {
        self.children().iter().map(|child| child.leaf_count()).sum::<usize>().max(1)
    }

    /// Its type in Arrow, and so in Parquet.
    pub fn arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::String { .. } | Self::Json => DataType::Utf8,
            Self::Binary { .. } => DataType::Binary,
            Self::Array(element) => {
                DataType::List(Field::new("element", element.arrow(), true).into())
            }
            Self::Map(key, value) => {
                let (key, value) = (
                    Field::new("key", key.arrow(), false),
                    Field::new("value", value.arrow(), true),
                );
                DataType::Map(Field::new_struct("key_value", vec![key, value], false).into(), false)
            }
            Self::Struct(fields) => DataType::Struct(
                fields.iter().map(|(name, each)| Field::new(name, each.arrow(), true)).collect(),
            ),
            Self::Date => DataType::Date32,
            Self::DateTime => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::TinyInt => "TINYINT",
            Self::SmallInt => "SMALLINT",
            Self::Int => "INT",
            Self::BigInt => "BIGINT",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Decimal { precision, scale } => return write!(f, "DECIMAL({precision},{scale})"),
            Self::String { length_max: Some(length) } => return write!(f, "VARCHAR({length})"),
            Self::String { length_max: None } => "STRING",
            Self::Date => "DATE",
            Self::DateTime => "DATETIME",
            Self::Timestamp => "TIMESTAMP",
            Self::Binary { length_max: Some(length) } => return write!(f, "VARBINARY({length})"),
            Self::Binary { length_max: None } => "VARBINARY",
            Self::Json => "JSON",
            Self::Array(element) => return write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => return write!(f, "MAP<{key},{value}>"),
            Self::Struct(fields) => {
                let field = |(name, each): &(String, Self)| format!("{} {each}", Backquoted(name));
                return write!(
                    f,
                    "STRUCT<{}>",
                    fields.iter().map(field).collect::<Vec<_>>().join(", ")
                );
            }
        })
    }
}
