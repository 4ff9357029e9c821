//! Where a replica's tables are kept.

use std::sync::Arc;

use arrow_array::RecordBatch;
use millrace_core::TableId;
use millrace_schema::{Table, TableName, TableSpec};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::definition::SourceTable;
use crate::position::Position;

/// The replica starts again from what is stored, unless this is an [`Error::Halt`](crate::Error).
pub type DestinationError = Box<dyn std::error::Error + Send + Sync>;

/// Every call blocks, and is durable when it returns.
pub trait Destination: Send + 'static {
    /// The replica's own.
    fn tables(&self) -> Result<Vec<StoredTable>, DestinationError>;

    /// Also its database, if need be.
    fn create(&self, spec: TableSpec) -> Result<Arc<Table>, DestinationError>;

    /// Takes the table's next definition or name. Readers must not see the definition before the
    /// table's next update.
    fn redefine(&self, table: Arc<Table>) -> Result<(), DestinationError>;

    /// If not, a table that is renamed is copied anew.
    fn can_rename(&self) -> bool;

    /// With its rows.
    fn remove(&self, table: TableId) -> Result<(), DestinationError>;

    /// Makes one version of each update. If `consistent_at` is given, all of the replica's tables
    /// are then at that position of the source.
    fn commit(
        &self,
        updates: Vec<Update>,
        consistent_at: Option<String>,
    ) -> Result<(), DestinationError>;
}

/// A table as a destination has it.
pub struct StoredTable {
    /// Its definition.
    pub table: Arc<Table>,
    /// That of its last update.
    pub bookmark: Option<String>,
}

/// One batch of one table.
pub struct Update {
    /// Which.
    pub table: TableId,
    /// To be stored with the rows, in the same step.
    pub bookmark: String,
    /// If all stored rows are to go first, about how many take their place.
    pub replaces_with: Option<u64>,
    /// In order, in the table's columns and [`millrace_decode::operation_column`]. A delete has its
    /// key or, in a table without one, the whole row, of which one copy is to go.
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch, DestinationError>> + Send>,
}

/// All that it takes to go on from a table's rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub source: TableName,
    #[serde(flatten)]
    pub reached: Reached,
    /// Of the copy that the rows began as.
    pub copy: Uuid,
    /// If the table has another, a crash has come between a definition and its update.
    pub schema_version: u32,
    pub definition: SourceTable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reached {
    pub position: Position,
    /// Before the rows of the oldest XA transaction that is prepared and undecided there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undecided_from: Option<Position>,
}

impl Reached {
    pub fn read_from(&self) -> &Position {
        self.undecided_from.as_ref().unwrap_or(&self.position)
    }
}
