//! Table definitions, column types, and the DDL that users write them in.

mod alteration;
mod column;
mod layout;
mod parser;
mod properties;
mod statement;
mod succession;
mod table;
#[cfg(test)]
mod tests;
mod twins;
mod types;

pub use alteration::{Alteration, ColumnDefinition, Place};
pub use column::{
    Column, ColumnHistory, ColumnId, DefaultValue, ORIGIN_COLUMN, VERSION_COLUMN, check_column_name,
};
pub use layout::{Key, Layout, PartitionField, Period};
pub use parser::{ColumnList, Expr, SqlError, parse, parse_column_list, parse_expression};
pub use properties::{Properties, UnknownFields};
pub use statement::{Selection, Statement, TableName, check_name};
pub use succession::Successor;
pub use table::{COLUMN_COUNT_MAX, Table, TableSpec};
pub use twins::Twin;
pub use types::ColumnType;
