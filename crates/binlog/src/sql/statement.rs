//! What a statement in the log means for tables.

use millrace_schema::TableName;

use super::alter_table::Clause;
use super::tokens::{Dialect, Tokens};

/// Statements that start so change no table's rows or columns, once those that do are ruled out.
const HARMLESS: &[&str] = &[
    "CREATE",
    "ALTER",
    "DROP",
    "RENAME USER",
    "GRANT",
    "REVOKE",
    "SET PASSWORD",
    "SET DEFAULT ROLE",
    "FLUSH",
    "ANALYZE",
    "OPTIMIZE",
    "INSTALL",
    "UNINSTALL",
    "RELEASE SAVEPOINT",
];

#[derive(Debug, PartialEq)]
pub(crate) enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    /// Each with the transaction's id, which the server always spells in the same way.
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    CreateIfMissing(TableName),
    Alter(TableName, Vec<Clause>),
    Truncate(TableName),
    DropTables(Vec<TableName>),
    DropDatabase(String),
    /// These tables may now be anything, or gone.
    Replace(Vec<TableName>),
    Harmless,
    /// Mostly a change to rows that was logged as text.
    Unknown,
}

impl Statement {
    /// `database` is the session's default.
    pub fn parse(text: &str, database: &str, dialect: Dialect) -> Self {
        if text == "BEGIN" {
            return Self::Begin;
        }
        let xid = |verb| text.strip_prefix(verb).map(String::from);
        (xid("XA START ").map(|_| Self::XaStart))
            .or_else(|| xid("XA END ").map(Self::XaEnd))
            .or_else(|| xid("XA COMMIT ").map(Self::XaCommit))
            .or_else(|| xid("XA ROLLBACK ").map(Self::XaRollback))
            .or_else(|| Self::read(&mut Tokens::new(text, dialect), database))
            .unwrap_or(Self::Unknown)
    }

    fn read(tokens: &mut Tokens<'_>, database: &str) -> Option<Self> {
        if tokens.eat("SET STATEMENT") {
            while !tokens.find("FOR") {
                tokens.expect(",")?;
            }
        }
        let table = |tokens: &mut Tokens<'_>| {
            tokens.eat("IF EXISTS");
            let name = tokens.table_name(database)?;
            tokens.eat("NOWAIT");
            tokens.expect("WAIT").and_then(|()| tokens.digits());
            Some(name)
        };
        let renaming = |tokens: &mut Tokens<'_>| {
            Some([table(tokens).filter(|_| tokens.eat("TO"))?, table(tokens)?])
        };
        Some(if tokens.eat("COMMIT") {
            Self::Commit
        } else if tokens.eat("SAVEPOINT") {
            Self::Savepoint(tokens.name()?)
        } else if tokens.eat("ROLLBACK TO") {
            Self::RollbackTo(tokens.name()?)
        } else if tokens.eat("ROLLBACK") {
            Self::Rollback
        } else if tokens.eat("CREATE TABLE IF NOT EXISTS") {
            Self::CreateIfMissing(table(tokens)?)
        } else if tokens.eat_any(&[
            "CREATE TABLE",
            "CREATE OR REPLACE TABLE",
            "REPAIR TABLE",
            "REPAIR TABLES",
        ]) {
            Self::Replace(tokens.items(table)?)
        } else if tokens.eat_any(&[
            "ALTER IGNORE TABLE",
            "ALTER ONLINE IGNORE TABLE",
            "ALTER IGNORE ONLINE TABLE",
        ]) {
            // It removes the rows that a new unique index would refuse.
            let name = table(tokens)?;
            Self::Alter(
                name,
                [vec![Clause::Unknown(None)], Clause::read_all(tokens, database)].concat(),
            )
        } else if tokens.eat_any(&["ALTER TABLE", "ALTER ONLINE TABLE"]) {
            Self::Alter(table(tokens)?, Clause::read_all(tokens, database))
        } else if tokens.eat_any(&["DROP INDEX IF EXISTS", "DROP INDEX"]) {
            let index = tokens.name().filter(|_| tokens.eat("ON"))?;
            Self::Alter(table(tokens)?, vec![Clause::Index(index)])
        } else if tokens.eat_any(&[
            "CREATE UNIQUE INDEX",
            "CREATE OR REPLACE UNIQUE INDEX",
            "CREATE OR REPLACE INDEX",
        ]) {
            tokens.eat("IF NOT EXISTS");
            let index = tokens.name().filter(|_| tokens.find("ON"))?;
            Self::Alter(table(tokens)?, vec![Clause::Index(index)])
        } else if tokens.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
            match &tokens.items(renaming)?[..] {
                [[from, to]] => Self::Alter(from.clone(), vec![Clause::RenameTable(to.clone())]),
                pairs => Self::Replace(pairs.concat()),
            }
        } else if tokens.eat_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
            Self::Truncate(table(tokens)?)
        } else if tokens.eat_any(&["DROP TABLE", "DROP TABLES"]) {
            Self::DropTables(tokens.items(table)?)
        } else if tokens.eat_any(&[
            "DROP DATABASE",
            "DROP SCHEMA",
            "CREATE OR REPLACE DATABASE",
            "CREATE OR REPLACE SCHEMA",
        ]) {
            tokens.eat("IF EXISTS");
            Self::DropDatabase(tokens.dialect.table_name(&tokens.name()?, "").database)
        } else if tokens.eat_any(&["INSERT INTO", "REPLACE INTO", "UPDATE", "DELETE FROM"]) {
            // Hosted servers write their own heartbeats as text.
            (table(tokens)?.database == "mysql").then_some(Self::Harmless)?
        } else {
            tokens.eat_any(HARMLESS).then_some(Self::Harmless)?
        })
    }

    /// The tables that it may create, change or remove, other than by their database.
    pub fn tables(&self) -> Vec<TableName> {
        match self {
            Self::CreateIfMissing(name) | Self::Truncate(name) => vec![name.clone()],
            Self::DropTables(names) | Self::Replace(names) => names.clone(),
            Self::Alter(name, clauses) => {
                let others = clauses.iter().filter_map(|clause| match clause {
                    Clause::RenameTable(other) | Clause::Unknown(Some(other)) => Some(other),
                    _ => None,
                });
                [name].into_iter().chain(others).cloned().collect()
            }
            _ => Vec::new(),
        }
    }
}
