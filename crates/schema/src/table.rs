//! A table's definition.

use std::collections::HashSet;
use std::fmt;

use millrace_core::{DatabaseId, TableId};
use serde::{Deserialize, Serialize};

use crate::{Column, ColumnId, Layout, Properties, TableName};

/// The most columns that a table can have. Each field of a struct counts as one.
pub const COLUMN_COUNT_MAX: usize = 4096;

/// What `CREATE TABLE` says about a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSpec {
    /// Its database and name.
    pub name: TableName,
    /// Its columns, in order.
    pub columns: Vec<Column>,
    /// Its key, partitions and buckets.
    #[serde(default)]
    pub layout: Layout,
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
    /// Counts the changes to its columns, name and comment.
    pub schema_version: u32,
    /// Rows that were stored under an earlier version must be converted, which is more than to
    /// read NULL in the columns that they lack.
    #[serde(default)]
    pub oldest_compatible_version: u32,
    /// No column that it has dropped had an id this high.
    #[serde(default)]
    pub(crate) column_id_floor: u32,
    /// Counts the changes to its name, comment and order of columns, at whichever site.
    #[serde(default)]
    pub revision: u32,
    /// The replica that it belongs to, which alone may change its rows and columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    /// Its definition.
    #[serde(flatten)]
    pub spec: TableSpec,
}

impl Table {
    /// A table as it is created.
    pub fn new(id: TableId, database: DatabaseId, spec: TableSpec) -> Self {
        let (schema_version, oldest_compatible_version, column_id_floor) = (0, 0, 0);
        Self {
            id,
            database,
            schema_version,
            oldest_compatible_version,
            column_id_floor,
            revision: 0,
            replica: None,
            spec,
        }
    }

    /// Whether a row can be added without regard to any other, and so by any node of a cluster.
    pub fn takes_blind_appends(&self) -> bool {
        !self.spec.layout.is_keyed() && self.replica.is_none()
    }

    /// Fails for a table that belongs to a replica.
    pub fn check_writable(&self) -> Result<(), String> {
        self.replica.as_ref().map_or(Ok(()), |replica| {
            Err(format!(
                "{} belongs to the replica {replica}, so only its source can change it",
                self.spec.name
            ))
        })
    }
}

impl TableSpec {
    /// An append table without partitions or properties.
    pub fn new(name: TableName, columns: Vec<Column>) -> Self {
        let (layout, comment, properties) = Default::default();
        Self { name, columns, layout, comment, properties }
    }

    /// The place of the column with this name, in any letter case.
    pub fn place_of(&self, name: &str) -> Result<usize, String> {
        let place = self.columns.iter().position(|column| column.is_named(name));
        place.ok_or_else(|| format!("there is no column {name:?}"))
    }

    /// The column with this id, unless it has been dropped.
    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }

    /// The columns of its key, in the key's order. An append table has none.
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.layout.key.iter().flat_map(|key| &key.columns).filter_map(|&id| self.column(id))
    }

    /// Whether its parts fit each other.
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.columns.is_empty() {
            return Err("a table needs a column".into());
        }
        let leaves: usize = self.columns.iter().map(|each| each.column_type.leaf_count()).sum();
        if leaves > COLUMN_COUNT_MAX {
            return Err(format!("a table has at most {COLUMN_COUNT_MAX} columns"));
        }
        let mut names = HashSet::new();
        match self.columns.iter().find(|column| !names.insert(column.name.to_lowercase())) {
            Some(column) => Err(format!("there are two columns named {:?}", column.name)),
            None => self.check_layout(),
        }
    }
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

/// The `CREATE TABLE` statement that makes the same table.
impl fmt::Display for TableSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.columns.iter().map(|column| format!("  {column}")).collect();
        let TableName { database, table } = &self.name;
        write!(f, "CREATE TABLE `{database}`.`{table}` (\n{}\n)", columns.join(",\n"))?;
        self.write_key(f)?;
        if let Some(comment) = &self.comment {
            write!(f, "\nCOMMENT {}", Quoted(comment))?;
        }
        self.write_partitioning(f)?;
        self.write_distribution(f)?;
        let pair = |(key, value): &(&str, String)| format!("{} = {}", Quoted(key), Quoted(value));
        let properties: Vec<_> = self.properties.pairs().iter().map(pair).collect();
        if !properties.is_empty() {
            write!(f, "\nPROPERTIES ({})", properties.join(", "))?;
        }
        Ok(())
    }
}
