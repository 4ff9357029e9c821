//! Table definitions, column types, and the DDL that users write them in.

mod parser;
mod properties;
mod statement;
mod table;
#[cfg(test)]
mod tests;
mod types;

pub use parser::{SqlError, parse, parse_names};
pub use properties::{Properties, UnknownFields};
pub use statement::{Statement, TableName, check_name};
pub use table::{COLUMN_COUNT_MAX, Column, ColumnId, DefaultValue, Table, TableSpec};
pub use types::ColumnType;
