//! The sink. A Millrace database is a DuckDB schema, and the table `millrace_positions` has each
//! table's position, which changes in the same transaction as its rows.

use std::fmt;
use std::sync::{Mutex, MutexGuard};

use duckdb::arrow::array::RecordBatch;
use duckdb::{Connection, params};
use millrace_node::sink::{
    Commit, Committer, Mutation, Position, Sink, SinkError, Summary, Table, TableName,
};

use crate::sql::{definition, quoted};

pub struct DuckDbSink {
    /// For DDL, and to make each table's own from.
    connection: Mutex<Connection>,
    catalog: String,
}

struct TableWriter {
    connection: Connection,
    target: Target,
    summary: Summary,
    column_count: usize,
}

/// A table's full name. With less, DuckDB could take its schema for a catalog.
struct Target {
    catalog: String,
    name: TableName,
}

impl Target {
    fn schema(&self) -> String {
        format!("{}.{}", quoted(&self.catalog), quoted(&self.name.database))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema(), quoted(&self.name.table))
    }
}

impl DuckDbSink {
    pub fn new(connection: Connection) -> Result<Self, SinkError> {
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS millrace_positions (
                table_id VARCHAR, position UBIGINT, commits UBIGINT, rows UBIGINT, columns UBIGINT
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
            "INSERT INTO millrace_positions VALUES (?, 0, 0, 0, ?)",
            params![table.id.to_string(), columns.len()],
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
        let (position, version, rows, column_count) = connection.query_row(
            "SELECT position, commits, rows, columns FROM millrace_positions WHERE table_id = ?",
            [table.id.to_string()],
            |row| row.try_into(),
        )?;
        let summary = Summary { position: Position(position), version, rows, files: 0 };
        Ok(Box::new(TableWriter { connection, target: self.target(table), summary, column_count }))
    }
}

impl Committer for TableWriter {
    fn summary(&self) -> Summary {
        self.summary
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<(), SinkError> {
        let (table, columns) = (commit.table, &commit.table.spec.columns);
        // Dropping it on an error rolls it back.
        let transaction = self.connection.transaction()?;
        for column in &columns[self.column_count..] {
            transaction.execute_batch(&format!(
                "ALTER TABLE {} ADD {}",
                self.target,
                definition(column)
            ))?;
        }
        let mut summary = Summary {
            position: commit.position,
            version: self.summary.version + 1,
            ..self.summary
        };
        for mutation in commit.mutations() {
            let (added, removed) = apply(&transaction, &self.target, mutation?)?;
            summary.rows = (summary.rows + added as u64).saturating_sub(removed as u64);
        }
        transaction.execute(
            "UPDATE millrace_positions SET position = ?, commits = ?, rows = ?, columns = ? WHERE table_id = ?",
            params![summary.position.0, summary.version, summary.rows, columns.len(), table.id.to_string()],
        )?;
        transaction.commit()?;
        (self.summary, self.column_count) = (summary, columns.len());
        Ok(())
    }
}

/// Returns the numbers of rows added and removed.
fn apply(
    connection: &Connection,
    target: &Target,
    mutation: Mutation,
) -> Result<(usize, usize), SinkError> {
    let (keys, rows) = match mutation {
        Mutation::Append(rows) => (None, Some(rows)),
        Mutation::Delete(keys) => (Some(keys), None),
        Mutation::Upsert { key, rows } => {
            let places: Result<Vec<_>, _> =
                key.iter().map(|column| rows.schema().index_of(column)).collect();
            (Some(rows.project(&places?)?), Some(rows))
        }
    };
    let removed = keys.map_or(Ok(0), |keys| delete(connection, target, keys))?;
    let added = rows.as_ref().map_or(0, RecordBatch::num_rows);
    if let Some(rows) = rows {
        let Target { catalog, name } = target;
        let mut appender =
            connection.appender_to_catalog_and_db(&name.table, catalog, &name.database)?;
        appender.append_record_batch(rows)?;
        // Dropping it would flush too, but hide an error.
        appender.flush()?;
    }
    Ok((added, removed))
}

fn delete(connection: &Connection, table: &Target, keys: RecordBatch) -> duckdb::Result<usize> {
    let names: Vec<_> = keys.schema().fields().iter().map(|field| quoted(field.name())).collect();
    let names = names.join(", ");
    connection.execute_batch(&format!(
        "CREATE OR REPLACE TEMP TABLE doomed AS SELECT {names} FROM {table} LIMIT 0"
    ))?;
    let mut appender = connection.appender_to_catalog_and_db("doomed", "temp", "main")?;
    appender.append_record_batch(keys)?;
    appender.flush()?;
    connection.execute(
        &format!("DELETE FROM {table} WHERE ({names}) IN (SELECT {names} FROM temp.main.doomed)"),
        [],
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use duckdb::arrow::array::{ArrayRef, Int32Array};

    use super::*;

    fn batch(columns: &[(&str, &[i32])]) -> RecordBatch {
        let column = |&(name, values): &(&str, &[i32])| {
            (name.to_owned(), Arc::new(Int32Array::from(values.to_vec())) as ArrayRef)
        };
        RecordBatch::try_from_iter(columns.iter().map(column)).unwrap()
    }

    #[test]
    fn mutations_take_effect_in_order_within_one_transaction() {
        let connection = Connection::open_in_memory().unwrap();
        connection
            .execute_batch("CREATE SCHEMA d; CREATE TABLE d.t (k INT, v INT); BEGIN")
            .unwrap();
        let name = TableName { database: "d".into(), table: "t".into() };
        let target = Target { catalog: "memory".into(), name };
        let mutations = [
            Mutation::Append(batch(&[("k", &[1, 2, 3]), ("v", &[10, 20, 30])])),
            Mutation::Upsert {
                key: vec!["k".into()],
                rows: batch(&[("k", &[2, 4]), ("v", &[21, 40])]),
            },
            Mutation::Delete(batch(&[("k", &[1, 4, 9])])),
        ];
        let counts = mutations.map(|each| apply(&connection, &target, each).unwrap());
        assert_eq!(counts, [(3, 0), (2, 1), (0, 2)]);
        let query = "SELECT string_agg(k || '=' || v, ' ' ORDER BY k) FROM d.t";
        assert_eq!(
            connection.query_row(query, [], |row| row.get::<_, String>(0)).unwrap(),
            "2=21 3=30"
        );
    }
}
