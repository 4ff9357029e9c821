//! Reads as much of the source's SQL as it takes to know what becomes of stored rows.
//!
//! Whatever is not understood is `None`, and the caller then takes the safe way: a copy or a halt.

mod alter_table;
mod column;
mod create_table;
mod statement;
#[cfg(test)]
mod tests;
mod tokens;

pub(crate) use alter_table::Clause;
pub(crate) use column::{ColumnDefault, ColumnText, Place};
pub(crate) use create_table::{Action, CreateTable};
use millrace_schema::TableName;
pub(crate) use statement::Statement;
pub(crate) use tokens::Dialect;

/// A name in backquotes.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(crate) fn quoted_table(name: &TableName) -> String {
    format!("{}.{}", quoted(&name.database), quoted(&name.table))
}
