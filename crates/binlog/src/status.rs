//! What a replica reports about itself.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a replica is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Trying to reach the source, or to go on after an error that may pass.
    #[default]
    Connecting,
    /// Some tables are being copied, or their copies brought up to date. The others follow the log.
    Copying,
    /// All tables follow the log.
    Following,
    /// Until it is resumed.
    Paused,
    /// At an error that somebody has to act on.
    Halted,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Counts are since the replica was last started or resumed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// What it is doing.
    pub state: State,
    /// Of the last batch: a GTID set, or a file and an offset.
    pub position: Option<String>,
    /// The age of the last batch's last transaction, or 0 if the source has no later one.
    pub lag_seconds: Option<u64>,
    /// How long the source keeps its log, unless that is for ever.
    pub log_retention_seconds: Option<u64>,
    /// It may have passed; `state` tells.
    pub last_error: Option<String>,
    /// The tables that do not follow the log yet.
    pub copies: Vec<CopyStatus>,
    /// Rows copied.
    pub rows_copied: u64,
    /// Inserts, updates and deletes taken from the log.
    pub row_changes: u64,
    /// Of the source.
    pub transactions: u64,
    /// Batches that changed a table.
    pub batches: u64,
    /// Values such as `0000-00-00` that were stored as NULL.
    pub invalid_dates: u64,
}

/// One table that is to be copied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyStatus {
    /// As `database.table` on the source.
    pub table: String,
    /// Why.
    pub cause: String,
    /// So far.
    pub rows: u64,
    /// The source's guess at all of them.
    pub rows_estimated: u64,
}
