//! Where the source's log starts and ends.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use mysql::{Row, Value};

use super::{Connection, field};
use crate::error::{Error, Result};
use crate::position::{Coordinates, Position};

/// Past a file's magic number.
pub(super) const FIRST_OFFSET: u64 = 4;
const COMMIT_WAIT_MAX: Duration = Duration::from_secs(10);

/// What the source can still send.
pub(crate) struct Span {
    pub oldest: Position,
    pub newest: Position,
}

impl Span {
    /// Whether the log goes on from there.
    pub fn check(&self, position: &Position) -> Result<()> {
        let Self { oldest, newest } = self;
        if std::mem::discriminant(position) != std::mem::discriminant(newest) {
            return Err(Error::NeedsCopy(
                "the source now names its transactions in another way".into(),
            ));
        } else if !newest.covers(position) {
            let cause = format!(
                "the replica is at {position}, which the source at {newest} has not logged; if it is still \
                 catching up, resume later; if it is another server, or its log was reset, copy all \
                 tables again"
            );
            // Waiting would skip what a reset log then gives the same numbers.
            return Err(Error::Halt(cause));
        }
        position
            .covers(oldest)
            .then_some(())
            .ok_or_else(|| Error::NeedsCopy(format!("the log after {position} has been purged")))
    }
}

impl Connection {
    pub(super) fn coordinates(&self, file: &str, offset: u64) -> Coordinates {
        let server =
            self.variable(if self.dialect.is_mariadb { "server_id" } else { "server_uuid" });
        Coordinates { server: server.into(), file: file.into(), offset }
    }

    fn has_gtids(&self) -> bool {
        self.dialect.is_mariadb || self.variable("gtid_mode") == "ON"
    }

    fn gtids(&mut self, expression: &str) -> Result<Position> {
        let text: String = self.query_one(&format!("SELECT {expression}"))?;
        let position = if self.dialect.is_mariadb {
            text.try_into().map(Position::Mariadb)
        } else {
            text.try_into().map(Position::Mysql)
        };
        position.map_err(Error::Halt)
    }

    /// `None` if there is no log.
    pub(super) fn log_status(&mut self) -> Result<Option<Row>> {
        let has_old_name = self.dialect.is_mariadb || self.version() < [8, 2];
        Ok(self
            .query(if has_old_name { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" })?
            .pop())
    }

    /// Past all that a query has seen, and perhaps past transactions that it cannot see yet.
    pub fn log_end(&mut self) -> Result<Coordinates> {
        let status = self
            .log_status()?
            .ok_or_else(|| Error::Halt("on the source, set log_bin = ON".into()))?;
        let offset =
            field(&status, "Position").parse().map_err(|_| Error::malformed("a position"))?;
        Ok(self.coordinates(&field(&status, "File"), offset))
    }

    fn newest(&mut self) -> Result<Position> {
        match (self.has_gtids(), self.dialect.is_mariadb) {
            (false, _) => self.log_end().map(Position::File),
            (true, false) => self.gtids("@@global.gtid_executed"),
            (true, true) => self.gtids("@@global.gtid_binlog_pos"),
        }
    }

    pub fn span(&mut self) -> Result<Span> {
        let files = self.query::<Row>("SHOW BINARY LOGS")?;
        let first = files.first().map(|row| field(row, "Log_name")).unwrap_or_default();
        let oldest = match (self.has_gtids(), self.dialect.is_mariadb) {
            (false, _) => Position::File(self.coordinates(&first, FIRST_OFFSET)),
            (true, false) => self.gtids("@@global.gtid_purged")?,
            (true, true) => self.gtids(&format!(
                "BINLOG_GTID_POS({}, {FIRST_OFFSET})",
                Value::from(first).as_sql(false)
            ))?,
        };
        Ok(Span { oldest, newest: self.newest()? })
    }

    /// MariaDB's place of the open snapshot or, without one, of the last commit.
    pub fn snapshot_coordinates(&mut self) -> Result<Coordinates> {
        let status: HashMap<String, String> =
            self.query("SHOW STATUS LIKE 'Binlog_snapshot_%'")?.into_iter().collect();
        let offset = status.get("Binlog_snapshot_position").and_then(|text| text.parse().ok());
        let (file, offset) = status
            .get("Binlog_snapshot_file")
            .zip(offset)
            .ok_or_else(|| Error::malformed("a position"))?;
        Ok(self.coordinates(file, offset))
    }

    /// A position of which every later query sees all. The log's end is none: a transaction is logged
    /// before it commits.
    pub fn visible_position(&mut self) -> Result<Position> {
        let newest = match self.newest()? {
            // The server starts a file only once all in the last one has committed.
            Position::File(end) => Position::File(Coordinates { offset: FIRST_OFFSET, ..end }),
            gtids => gtids,
        };
        if self.dialect.is_mariadb {
            let (end, started) = (self.log_end()?, Instant::now());
            while self.snapshot_coordinates()?.rank() < end.rank() {
                if started.elapsed() > COMMIT_WAIT_MAX {
                    return Err(Error::Passing("a commit on the source is taking long".into()));
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        Ok(newest)
    }
}
