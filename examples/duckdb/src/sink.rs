//! The sink. A Millrace database is a DuckDB schema, and the table `millrace_positions` has each
//! table's position, which changes in the same transaction as its rows.

use std::sync::{Mutex, MutexGuard};

use duckdb::{Connection, params};
use millrace_node::sink::{
    Commit, Committer, Position, Sink, SinkError, Summary, Table, TableName,
};

use crate::rows;
use crate::sql::{Target, definition};

pub struct DuckDbSink {
    /// For DDL, and to make each table's own from.
    connection: Mutex<Connection>,
    catalog: String,
}

struct TableWriter {
    connection: Connection,
    target: Target,
    summary: Summary,
}

impl DuckDbSink {
    pub fn new(connection: Connection) -> Result<Self, SinkError> {
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS millrace_positions (
                table_id VARCHAR, position UBIGINT, commits UBIGINT, rows UBIGINT, schema_version UINTEGER
            )",
        )?;
        let catalog = connection.query_row("SELECT current_database()", [], |row| row.get(0))?;
        Ok(Self { connection: connection.into(), catalog })
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().expect("a panic stops the node")
    }

    fn target(&self, table: &Table) -> Target {
        Target { catalog: self.catalog.clone(), name: table.spec.name.clone() }
    }
}

impl Sink for DuckDbSink {
    fn check_vacant(&self, table: &Table) -> Result<(), SinkError> {
        let TableName { database, table: name } = &table.spec.name;
        // Unlike Millrace, DuckDB ignores letter case.
        let namesakes: u64 = self.connection().query_row(
            "SELECT count(*) FROM information_schema.tables
             WHERE table_catalog = ? AND lower(table_schema) = lower(?) AND lower(table_name) = lower(?)",
            params![self.catalog, database, name],
            |row| row.get(0),
        )?;
        if namesakes == 0 {
            Ok(())
        } else {
            Err(format!("DuckDB has a table {}", table.spec.name).into())
        }
    }

    fn create(&self, table: &Table) -> Result<(), SinkError> {
        let columns: Vec<_> = table.spec.columns.iter().map(definition).collect();
        let mut connection = self.connection();
        let transaction = connection.transaction()?;
        transaction.execute_batch(&format!(
            "CREATE SCHEMA IF NOT EXISTS {}; CREATE TABLE {} ({})",
            self.target(table).schema(),
            self.target(table),
            columns.join(", "),
        ))?;
        transaction.execute(
            "INSERT INTO millrace_positions VALUES (?, 0, 0, 0, 0)",
            [table.id.to_string()],
        )?;
        Ok(transaction.commit()?)
    }

    fn remove(&self, table: &Table) -> Result<(), SinkError> {
        let mut connection = self.connection();
        let transaction = connection.transaction()?;
        let forget = "DELETE FROM millrace_positions WHERE table_id = ?";
        if transaction.execute(forget, [table.id.to_string()])? > 0 {
            transaction.execute_batch(&format!("DROP TABLE IF EXISTS {}", self.target(table)))?;
        }
        Ok(transaction.commit()?)
    }

    fn open(&self, table: &Table) -> Result<Box<dyn Committer>, SinkError> {
        let connection = self.connection().try_clone()?;
        let (position, version, rows, schema_version) = connection.query_row(
            "SELECT position, commits, rows, schema_version FROM millrace_positions WHERE table_id = ?",
            [table.id.to_string()],
            |row| row.try_into(),
        )?;
        let summary = Summary {
            position: Position(position),
            schema_version,
            version,
            rows,
            ..Summary::default()
        };
        Ok(Box::new(TableWriter { connection, target: self.target(table), summary }))
    }
}

impl Committer for TableWriter {
    fn summary(&self) -> Summary {
        self.summary
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<(), SinkError> {
        let (table, target) = (commit.table, &self.target);
        // Dropping it on an error rolls it back.
        let transaction = self.connection.transaction()?;
        // The sink takes no `ALTER TABLE`, so these are for unknown keys.
        let columns = table.spec.columns.iter();
        for column in columns.filter(|column| column.as_of(self.summary.schema_version).is_none()) {
            transaction
                .execute_batch(&format!("ALTER TABLE {target} ADD {}", definition(column)))?;
        }
        for mutation in commit.mutations() {
            rows::apply(&transaction, target, &table.spec, mutation?)?;
        }
        let summary = Summary {
            position: commit.position,
            schema_version: table.schema_version,
            version: self.summary.version + 1,
            rows: transaction
                .query_row(&format!("SELECT count(*) FROM {target}"), [], |row| row.get(0))?,
            ..self.summary
        };
        transaction.execute(
            "UPDATE millrace_positions SET position = ?, commits = ?, rows = ?, schema_version = ? WHERE table_id = ?",
            params![summary.position.0, summary.version, summary.rows, summary.schema_version, table.id.to_string()],
        )?;
        transaction.commit()?;
        self.summary = summary;
        Ok(())
    }
}
