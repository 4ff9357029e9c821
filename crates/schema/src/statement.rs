//! What a DDL statement asks for.

use std::fmt;

use millrace_core::TxnId;
use serde::{Deserialize, Serialize};

use crate::{Alteration, Expr, TableSpec};

const NAME_LENGTH_MAX: usize = 200;

/// Checks the name of a database or table. It becomes a folder's name, so little is allowed.
pub fn check_name(name: &str) -> Result<(), String> {
    let allowed = |letter: char| letter.is_alphanumeric() || letter == '_' || letter == '-';
    if (1..=NAME_LENGTH_MAX).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(format!(
        "a name is 1 to {NAME_LENGTH_MAX} bytes of letters, digits, _ and -, unlike {name:?}"
    ))
}

/// A table's full name. Both parts are case-sensitive.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// The database.
    pub database: String,
    /// The table within it.
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// The rows that a statement removes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// Every row.
    All,
    /// Those of some partitions.
    Partitions {
        /// As `SHOW PARTITIONS` gives them.
        names: Vec<String>,
        /// Whether it is no error that one has no rows.
        if_exists: bool,
    },
    /// Those for which this is true.
    Where(Expr),
}

/// One parsed statement. Each field is the clause of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Statement {
    CreateDatabase {
        name: String,
        if_not_exists: bool,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    /// `notes` tell the user of clauses that were accepted but are not carried out.
    CreateTable {
        spec: TableSpec,
        if_not_exists: bool,
        notes: Vec<String>,
    },
    DropTable {
        name: TableName,
        if_exists: bool,
    },
    AlterTable {
        name: TableName,
        alterations: Vec<Alteration>,
    },
    RenameTable {
        name: TableName,
        new_name: String,
    },
    /// Also `TRUNCATE` and `DROP PARTITION`.
    Delete {
        name: TableName,
        selection: Selection,
    },
    Optimize {
        name: TableName,
    },
    ShowPartitions {
        name: TableName,
    },
    ShowDatabases,
    ShowTables {
        database: String,
    },
    ShowCreateTable {
        name: TableName,
    },
    ShowColumns {
        name: TableName,
    },
    ShowTransactions,
    CommitPrepared {
        txn: TxnId,
    },
    RollbackTransaction {
        txn: TxnId,
    },
}
