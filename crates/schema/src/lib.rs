//! Table definitions, column types, and the DDL that users write them in.

mod parser;
mod properties;
mod statement;
mod table;
#[cfg(test)]
mod tests;
mod types;

pub use parser::{ColumnList, Expr, SqlError, parse, parse_column_list, parse_expression};
pub use properties::{Properties, UnknownFields};
pub use statement::{Statement, TableName, check_name};
pub use table::{
    COLUMN_COUNT_MAX, Column, ColumnId, DefaultValue, Table, TableSpec, check_column_name,
};
pub use types::ColumnType;
