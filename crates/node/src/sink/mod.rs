//! Where published rows go.
//!
//! For each batch, appliers write rows through [`PartWriter`]s, and then the coordinator makes one
//! [`Committer::commit`] of all parts with the batch's position. A sink stores the parts and the
//! position atomically and durably; that alone is what makes each row appear exactly once.

mod delta;
mod parquet_writer;

use std::pin::Pin;

use arrow_array::RecordBatch;
use bytes::Bytes;
use millrace_core::Stamp;
use millrace_schema::Table;

pub(crate) use self::delta::DeltaSink;

/// A failure of one table. Its batch is kept and tried again.
pub(crate) type SinkError = Box<dyn std::error::Error + Send + Sync>;

/// A sink's own description of rows that it has stored durably but not committed. It may be kept
/// in the log and committed after a restart.
pub(crate) type Part = Bytes;

pub(crate) type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, SinkError>> + 'a>>;

/// A store of tables. Every method but `writer` may block.
pub(crate) trait Sink: Send + Sync {
    /// Where a user finds the table.
    fn location(&self, table: &Table) -> String;

    /// Fails if something that is not ours stands where the table would go.
    fn check_vacant(&self, table: &Table) -> Result<(), SinkError>;

    fn create(&self, table: &Table) -> Result<(), SinkError>;

    /// Removes the table, or what there is of it.
    fn remove(&self, table: &Table) -> Result<(), SinkError>;

    /// Called at start-up and after any failure, to learn what the table really holds.
    fn open(&self, table: &Table) -> Result<Box<dyn Committer>, SinkError>;

    /// Starts a part. Called on a shard.
    fn writer(&self, table: &Table) -> Box<dyn PartWriter>;

    /// Frees a part that will never be committed.
    fn discard(&self, table: &Table, part: &Part);
}

/// Writes one part, on a shard. Dropping it unfinished leaves nothing behind.
pub(crate) trait PartWriter {
    /// A batch may have more columns than the one before it.
    fn write(&mut self, batch: RecordBatch) -> LocalFuture<'_, ()>;

    /// Makes the rows durable. At least one batch has been written.
    fn finish(&mut self) -> LocalFuture<'_, Part>;
}

/// What a table holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Summary {
    /// The position of the last commit.
    pub position: Stamp,
    pub version: u64,
    pub files: u64,
    pub rows: u64,
}

/// The one writer of a table's commits. Every method but `summary` may block.
pub(crate) trait Committer: Send {
    fn summary(&self) -> Summary;

    /// Makes all parts visible, and stores `position`, in one step. `table` may have gained
    /// columns since the last commit, which earlier parts and rows lack.
    fn commit(&mut self, table: &Table, parts: &[Part], position: Stamp) -> Result<(), SinkError>;

    /// Work that may follow a commit without delaying its waiters.
    fn upkeep(&mut self) -> Result<(), SinkError>;

    /// At start-up: frees the uncommitted parts of earlier runs, except `staged`.
    fn remove_orphans(&self, staged: &[Part]) -> Result<usize, SinkError>;
}
