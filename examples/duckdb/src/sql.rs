//! Millrace's names and types in DuckDB's SQL.

use std::fmt;

use millrace_node::sink::{Column, ColumnType, TableName};

/// A table's full name. With less, DuckDB could take its schema for a catalog.
pub struct Target {
    pub catalog: String,
    pub name: TableName,
}

impl Target {
    pub fn schema(&self) -> String {
        format!("{}.{}", quoted(&self.catalog), quoted(&self.name.database))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema(), quoted(&self.name.table))
    }
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Millrace has checked NOT NULL and applied defaults already.
pub fn definition(column: &Column) -> String {
    format!("{} {}", quoted(&column.name), type_name(&column.column_type))
}

fn type_name(column_type: &ColumnType) -> String {
    match column_type {
        ColumnType::Boolean => "BOOLEAN".into(),
        ColumnType::TinyInt => "TINYINT".into(),
        ColumnType::SmallInt => "SMALLINT".into(),
        ColumnType::Int => "INTEGER".into(),
        ColumnType::BigInt => "BIGINT".into(),
        ColumnType::Float => "FLOAT".into(),
        ColumnType::Double => "DOUBLE".into(),
        ColumnType::Decimal { precision, scale } => format!("DECIMAL({precision}, {scale})"),
        ColumnType::String { .. } | ColumnType::Json => "VARCHAR".into(),
        ColumnType::Binary { .. } => "BLOB".into(),
        ColumnType::Date => "DATE".into(),
        ColumnType::DateTime => "TIMESTAMP".into(),
        ColumnType::Timestamp => "TIMESTAMPTZ".into(),
        ColumnType::Array(element) => format!("{}[]", type_name(element)),
        ColumnType::Map(key, value) => format!("MAP({}, {})", type_name(key), type_name(value)),
        ColumnType::Struct(fields) => {
            let field =
                |(name, each): &(String, _)| format!("{} {}", quoted(name), type_name(each));
            format!("STRUCT({})", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
    }
}
