//! A table's definition.

use std::fmt;

use arrow_schema::Field;
use millrace_core::{DatabaseId, TableId};
use serde::{Deserialize, Serialize};

use crate::{ColumnType, Properties, TableName};

/// The most columns that a table can have. Each field of a struct counts as one.
pub const COLUMN_COUNT_MAX: usize = 4096;
const COLUMN_NAME_LENGTH_MAX: usize = 1024;

/// Checks the name of a column, or of a struct's field.
pub fn check_column_name(name: &str) -> Result<(), String> {
    if !(1..=COLUMN_NAME_LENGTH_MAX).contains(&name.len()) || name.contains(char::is_control) {
        return Err(format!(
            "a column's name is 1 to {COLUMN_NAME_LENGTH_MAX} bytes without control characters"
        ));
    }
    if ["__op", "__row"].iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
        return Err(format!("the column name {name} is reserved"));
    }
    Ok(())
}

/// Names a column in the log, whatever it is called or wherever it stands later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

/// What a column holds when a row does not mention it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefaultValue {
    /// This text, read like a loaded field.
    Literal(String),
    /// The time at which the request arrived.
    CurrentTimestamp,
    /// A new random UUID for each row.
    Uuid,
}

/// One column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Its lasting identity.
    pub id: ColumnId,
    /// Its name. No two in a table differ only by letter case.
    pub name: String,
    /// What it holds.
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    /// Whether it may hold NULL.
    pub nullable: bool,
    /// Its DEFAULT; without one, NULL.
    pub default: Option<DefaultValue>,
    /// Its COMMENT.
    pub comment: Option<String>,
    /// A load added it for unknown keys. Loads that go by position skip it, so that its
    /// appearance does not break them.
    pub is_auto_added: bool,
}

impl Column {
    /// A nullable column without a default.
    pub fn new(id: ColumnId, name: String, column_type: ColumnType) -> Self {
        Self {
            id,
            name,
            column_type,
            nullable: true,
            default: None,
            comment: None,
            is_auto_added: false,
        }
    }

    /// Its field in a record batch.
    pub fn arrow(&self) -> Field {
        Field::new(&self.name, self.column_type.arrow(), self.nullable)
    }
}

/// What `CREATE TABLE` says about a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSpec {
    /// Its database and name.
    pub name: TableName,
    /// Its columns, in order.
    pub columns: Vec<Column>,
    /// Its COMMENT.
    pub comment: Option<String>,
    /// The PROPERTIES that have an effect.
    pub properties: Properties,
}

/// A table in the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// Its identity.
    pub id: TableId,
    /// The identity of its database.
    pub database: DatabaseId,
    /// Counts the changes to its columns.
    pub schema_version: u32,
    /// Its definition.
    #[serde(flatten)]
    pub spec: TableSpec,
}

/// A name as SQL has it in backquotes.
pub(crate) struct Backquoted<'a>(pub &'a str);

impl fmt::Display for Backquoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.0.replace('`', "``"))
    }
}

/// Text as an SQL string.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('\\', "\\\\").replace('"', "\\\""))
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", Backquoted(&self.name), self.column_type)?;
        if !self.nullable {
            f.write_str(" NOT NULL")?;
        }
        if self.is_auto_added {
            f.write_str(" AUTO_ADDED")?;
        }
        match &self.default {
            Some(DefaultValue::Literal(text)) => write!(f, " DEFAULT {}", Quoted(text))?,
            Some(DefaultValue::CurrentTimestamp) => f.write_str(" DEFAULT CURRENT_TIMESTAMP")?,
            Some(DefaultValue::Uuid) => f.write_str(" DEFAULT (uuid())")?,
            None => {}
        }
        self.comment.iter().try_for_each(|comment| write!(f, " COMMENT {}", Quoted(comment)))
    }
}

/// The `CREATE TABLE` statement that makes the same table.
impl fmt::Display for TableSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.columns.iter().map(|column| format!("  {column}")).collect();
        let TableName { database, table } = &self.name;
        write!(f, "CREATE TABLE `{database}`.`{table}` (\n{}\n)", columns.join(",\n"))?;
        if let Some(comment) = &self.comment {
            write!(f, "\nCOMMENT {}", Quoted(comment))?;
        }
        let pair = |(key, value): &(&str, String)| format!("{} = {}", Quoted(key), Quoted(value));
        let properties: Vec<_> = self.properties.pairs().iter().map(pair).collect();
        if !properties.is_empty() {
            write!(f, "\nPROPERTIES ({})", properties.join(", "))?;
        }
        Ok(())
    }
}
