//! Ties a table's definition, and where need be its rows, to a place in the log.

use std::time::{Duration, Instant};

use millrace_schema::TableName;

use super::{Copier, Order, Progress};
use crate::error::{Error, Result};
use crate::position::{Coordinates, Position};
use crate::source::Connection;
use crate::sql::{CreateTable, quoted_table};

/// Of a database, and of a table.
const LACKS_GRANT: [u16; 2] = [1044, 1142];
const ROW_IS_LOCKED: u16 = 3572;
const ROW_LOCK_TRIES_FOR: Duration = Duration::from_millis(200);
/// Writers queue behind a lock that waits.
const SHORT_LOCK_WAIT: &str = "SET lock_wait_timeout = 1";

impl Copier {
    /// Leaves `connection` ready to read the rows. `None` if there is no such table.
    pub(super) fn begin(
        &self,
        connection: &mut Connection,
        order: &Order,
    ) -> Result<Option<(CreateTable, Progress)>> {
        let (name, mut from) = (&order.table, connection.visible_position()?);
        connection.execute("START TRANSACTION")?;
        let Some(mut created) = describe_held(connection, name)? else { return Ok(None) };
        let mut defined_at = connection.log_end()?;
        connection.execute("COMMIT")?;
        // Only whole rows with a key can be applied twice, and a cascade is not in the log at all.
        let is_exact = created.table.key.is_none() || !created.table.cascades.is_empty();
        if is_exact {
            connection.execute(SHORT_LOCK_WAIT)?;
            let described;
            (described, defined_at) = match created.is_transactional {
                true => self.open_snapshot(connection, name)?,
                false => lock_throughout(connection, name)?,
            };
            let Some(described) = described else { return Ok(None) };
            created = described;
        }
        if let Position::File(_) = from {
            let later = if is_exact {
                Some(Position::File(defined_at.clone()))
            } else {
                order.visible.clone()
            };
            from = later.filter(|later| later.covers(&from)).unwrap_or(from);
        }
        let (definition, remaining) = (created.table.clone(), "TRUE".into());
        Ok(Some((
            created,
            Progress {
                definition,
                from,
                undecided_from: self.undecided_from.clone(),
                defined_at,
                is_exact,
                ready_at: None,
                remaining,
                rows: 0,
                size: 0,
            },
        )))
    }

    /// MySQL does not tell where a snapshot is, so a second connection holds the table's writers
    /// back for the moment that it takes to open one. On MariaDB it holds back only DDL.
    fn open_snapshot(
        &self,
        connection: &mut Connection,
        name: &TableName,
    ) -> Result<(Option<CreateTable>, Coordinates)> {
        let (mut guard, table) = (self.source.connect_for_copy()?, quoted_table(name));
        guard.execute(SHORT_LOCK_WAIT)?;
        guard.execute("START TRANSACTION")?;
        if guard.dialect.is_mariadb {
            guard.touch(name)?;
        } else if !guard.try_execute(&format!("LOCK TABLES {table} READ"), &LACKS_GRANT)? {
            lock_rows(&mut guard, &table)?;
        }
        connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
        connection.touch(name)?;
        let at = if guard.dialect.is_mariadb {
            connection.snapshot_coordinates()?
        } else {
            connection.log_end()?
        };
        // Fails if the guard was lost meanwhile.
        guard.execute("DO 0")?;
        drop(guard);
        Ok((connection.describe(name)?, at))
    }
}

/// Locks every row and gap, which takes a scan. Since it never waits, it is in no deadlock.
fn lock_rows(guard: &mut Connection, table: &str) -> Result<()> {
    let scan = format!("SELECT 1 FROM {table} USE INDEX () WHERE RAND() < 0 FOR SHARE NOWAIT");
    let started = Instant::now();
    while started.elapsed() < ROW_LOCK_TRIES_FOR {
        guard.execute("START TRANSACTION")?;
        if guard.try_execute(&scan, &[ROW_IS_LOCKED])? {
            return Ok(());
        }
    }
    Err(Error::Passing("it is never without a writer; grant LOCK TABLES on it".into()))
}

fn describe_held(connection: &mut Connection, name: &TableName) -> Result<Option<CreateTable>> {
    if connection.touch(name)? { connection.describe(name) } else { Ok(None) }
}

/// Any read of such a table holds its writers back anyway.
fn lock_throughout(
    connection: &mut Connection,
    name: &TableName,
) -> Result<(Option<CreateTable>, Coordinates)> {
    let locked = connection.execute(&format!("LOCK TABLES {} READ", quoted_table(name)));
    locked.map_err(|error| {
        error.about("a table with neither a key nor InnoDB needs the grant LOCK TABLES")
    })?;
    Ok((connection.describe(name)?, connection.log_end()?))
}
