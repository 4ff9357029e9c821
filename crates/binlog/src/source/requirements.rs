//! What the source must be set to, checked at each connection to its log.

use mysql::Row;

use super::{Connection, field};
use crate::error::{Error, Result};

const REQUIRED: [(&str, &str); 3] =
    [("log_bin", "ON"), ("binlog_format", "ROW"), ("binlog_row_image", "FULL")];

/// Unlike `SHOW REPLICA STATUS`, it needs no further grant.
const MARIADB_SOURCES: &str =
    "SHOW GLOBAL STATUS WHERE Variable_name = 'Slaves_running' AND Value > 0";

impl Connection {
    /// The error names everything that has to change.
    pub fn check_requirements(&mut self) -> Result<()> {
        if let Some(name) = self.settings.name_with_capital().filter(|_| self.dialect.folds_names) {
            return Err(Error::Halt(format!(
                "the source has lower_case_table_names, so write {name} in lower case"
            )));
        }
        let wrong = REQUIRED.iter().filter(|(name, value)| self.variable(name) != *value);
        let mut changes: Vec<_> = wrong
            .map(|(name, value)| format!("set {name} = {value} (it is {})", self.variable(name)))
            .collect();
        if !self.dialect.is_mariadb && self.version() < [8, 0] {
            changes.push("upgrade to MySQL 8.0 or later".into());
        }
        let (relays, own_sources) = match self.dialect.is_mariadb {
            true => ("log_slave_updates", MARIADB_SOURCES),
            false => ("log_replica_updates", "SHOW REPLICA STATUS"),
        };
        if self.variable(relays) == "OFF" && !self.query::<Row>(own_sources)?.is_empty() {
            changes.push(format!("set {relays} = ON, since it is a replica itself"));
        }
        if self.variable("server_id") == self.settings.server_id.to_string() {
            changes.push("give it another server_id than the replica's".into());
        }
        for status in self.log_status()?.iter() {
            let [only, never] =
                ["Binlog_Do_DB", "Binlog_Ignore_DB"].map(|name| field(status, name));
            for database in &self.settings.databases {
                let is_in = |list: &str| list.split(',').any(|each| each == database);
                if is_in(&never) {
                    changes.push(format!("take {database} out of binlog-ignore-db"));
                } else if !only.is_empty() && !is_in(&only) {
                    changes.push(format!("add {database} to binlog-do-db"));
                }
            }
        }
        if changes.is_empty() {
            Ok(())
        } else {
            Err(Error::Halt(format!("on the source, {}", changes.join("; "))))
        }
    }

    pub(super) fn version(&self) -> [u32; 2] {
        let mut numbers =
            self.variable("version").split('.').map(|number| number.parse().unwrap_or(0));
        [(); 2].map(|()| numbers.next().unwrap_or(0))
    }

    pub fn log_retention_seconds(&self) -> Option<u64> {
        self.variable("binlog_expire_logs_seconds").parse().ok().filter(|&seconds| seconds > 0)
    }
}
