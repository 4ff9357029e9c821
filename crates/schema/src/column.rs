//! A column's definition, today and at earlier versions of its table.

use std::collections::BTreeSet;
use std::fmt;

use arrow_schema::Field;
use millrace_core::Origin;
use serde::{Deserialize, Serialize};

use crate::ColumnType;
use crate::table::{Backquoted, Quoted};

/// In the files of a duplicated table with a key, each row's version.
pub const VERSION_COLUMN: &str = "__version";
/// And the site that it came from.
pub const ORIGIN_COLUMN: &str = "__origin";

const COLUMN_NAME_LENGTH_MAX: usize = 1024;

/// Checks the name of a column, or of a struct's field.
pub fn check_column_name(name: &str) -> Result<(), String> {
    if !(1..=COLUMN_NAME_LENGTH_MAX).contains(&name.len()) || name.contains(char::is_control) {
        return Err(format!(
            "a column's name is 1 to {COLUMN_NAME_LENGTH_MAX} bytes without control characters"
        ));
    }
    if ["__op", "__row", "__DORIS_DELETE_SIGN__", VERSION_COLUMN, ORIGIN_COLUMN]
        .iter()
        .any(|reserved| name.eq_ignore_ascii_case(reserved))
    {
        return Err(format!("the column name {name} is reserved"));
    }
    Ok(())
}

/// Names a column in the log, whatever it is called or wherever it stands later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
    /// What it was before.
    #[serde(default)]
    pub history: ColumnHistory,
}

/// What it takes to read rows that were written under an earlier [`crate::Table::schema_version`].
/// A prepared transaction may hold such rows for any length of time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnHistory {
    /// The first version that had the column.
    pub since: u32,
    /// Its value in rows of earlier versions, as text; without one, NULL.
    pub backfill: Option<String>,
    /// Oldest first.
    pub(crate) earlier: Vec<FormerColumn>,
    /// Counts the changes to it, at whichever site.
    #[serde(default)]
    pub(crate) revision: u32,
    /// The same column at other sites.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) twins: BTreeSet<(Origin, ColumnId)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FormerColumn {
    /// The version that ended it.
    pub until: u32,
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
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
            history: ColumnHistory::default(),
        }
    }

    /// The column with the name and the type that it had at a version of its table, if it was
    /// there by then.
    pub fn as_of(&self, version: u32) -> Option<Self> {
        let mut column = (self.history.since <= version).then(|| self.clone())?;
        if let Some(former) = self.history.earlier.iter().find(|former| version < former.until) {
            (column.name, column.column_type) = (former.name.clone(), former.column_type.clone());
        }
        Some(column)
    }

    /// Whether this is its name, in any letter case.
    pub fn is_named(&self, name: &str) -> bool {
        if self.name.is_ascii() && name.is_ascii() {
            return self.name.eq_ignore_ascii_case(name);
        }
        let lower_case = |name| str::chars(name).flat_map(char::to_lowercase);
        lower_case(&self.name).eq(lower_case(name))
    }

    /// Whether each row must give it a value.
    pub fn is_required(&self) -> bool {
        !self.nullable && self.default.is_none()
    }

    /// Its field in a record batch.
    pub fn arrow(&self) -> Field {
        Field::new(&self.name, self.column_type.arrow(), self.nullable)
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
