//! Where published rows go. Delta Lake is the default [`Sink`]; implement the trait to have
//! Millrace feed another store.
//!
//! # The contract
//!
//! The node merges a table's acknowledged writes into batches, and makes one
//! [`Committer::commit`] for each. Each row arrives exactly once, through any crash, if the sink
//! keeps these three promises:
//!
//! 1. A commit stores all of its [`Commit::mutations`] and its [`Commit::position`] in one
//!    transaction, or nothing.
//! 2. It returns `Ok` only once that transaction is durable. The node then frees its own copy.
//! 3. [`Sink::open`] reports the position of the last commit that is stored.
//!
//! The node promises in turn:
//!
//! - A table's commits come one at a time, and their positions never fall. Different tables' may
//!   overlap.
//! - A request or a transaction is never divided between commits.
//! - Every value fits its column: the type, the length, and NOT NULL.
//! - After any error, and after a restart, it opens the table again and leaves out all that the
//!   reported position covers. So an error may be returned where the outcome is unknown.
//! - Calls run on side threads and may block. While a table's commits are slow or fail, its rows
//!   stay in the log, and once they fill its share of memory its writers wait and are then
//!   refused. Other tables go on. A panic stops the node.
//!
//! ## Appends, upserts and deletes
//!
//! Apply a commit's [`Mutation`]s in order. Of two writes, the one sent after the other was
//! acknowledged comes later. A table with a key has only upserts and deletes, and others have none.
//! [`TableSpec::layout`] has the key, and the partitions that the user asked for.
//!
//! ## DDL
//!
//! | Change | The sink gets | After a crash |
//! |---|---|---|
//! | `CREATE TABLE` | [`Sink::check_vacant`], then [`Sink::create`] | [`Sink::remove`], unless the statement had succeeded |
//! | `DROP TABLE` | A commit of what is pending, then [`Sink::remove`] | [`Sink::remove`] again |
//! | Columns for unknown keys | A commit whose [`Commit::table`] has them | The commit again |
//! | `ALTER TABLE` | [`Sink::check_alteration`], a commit of what is pending, and one whose table is the new | The commit again |
//! | `RENAME` | The same, with [`Sink::check_vacant`] and [`Sink::rename`] before the last commit | [`Sink::rename`] again |
//! | `DELETE FROM`, `TRUNCATE`, `DROP PARTITION` | A commit of what is pending, then [`Committer::delete`] | Nothing |
//!
//! So store [`Table::schema_version`] with each commit, and when it has risen, change the columns in
//! that commit's transaction. [`Column::as_of`] the stored version gives what each column was; one
//! that is new has its [`ColumnHistory::backfill`] in the earlier rows, and any other is dropped.
//!
//! Know a table by its [`Table::id`] and a column by its [`Column::id`]: a name may be used again.
//! A data folder belongs to one sink for life.

mod appender;
mod batches;
mod delta;
mod mutations;
mod offerer;
mod parquet_writer;
mod spool;
mod store;

use std::any::Any;
use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use millrace_core::Change;
pub use millrace_core::{Stamp as Position, TableId};
pub use millrace_decode::{Predicate, WriteMode};
pub use millrace_schema::{
    Column, ColumnHistory, ColumnId, ColumnType, Key, Layout, PartitionField, Period, Selection,
    Table, TableName, TableSpec,
};
pub use millrace_table::Mutation;

pub(crate) use self::batches::Batches;
pub(crate) use self::delta::{DeltaSink, as_delta, place_of};
use self::mutations::Mutations;
pub(crate) use self::spool::Spool;
pub(crate) use self::store::{Stager, Store};

/// A failure of one table. Its batch is kept and tried again.
pub type SinkError = Box<dyn std::error::Error + Send + Sync>;

/// A store of tables. Every method but `location` and `staging` may block.
pub trait Sink: Send + Sync {
    /// Where a user finds the table.
    fn location(&self, table: &Table) -> String {
        table.spec.name.to_string()
    }

    /// Fails if something stands where the table would go. Whatever is there afterwards is the
    /// node's to remove.
    fn check_vacant(&self, table: &Table) -> Result<(), SinkError>;

    /// Creates the table durably, without rows and at [`Position::ZERO`].
    fn create(&self, table: &Table) -> Result<(), SinkError>;

    /// Removes the table and its position durably, or what there is of them, if anything.
    fn remove(&self, table: &Table) -> Result<(), SinkError>;

    /// Whether it can follow an `ALTER TABLE` that changes the name, the comment or the columns.
    /// By default it cannot.
    fn check_alteration(&self, _from: &Table, _to: &Table) -> Result<(), SinkError> {
        Err("the sink cannot alter tables".into())
    }

    /// Gives the table its new name, durably. It may have that already. Only a sink that goes by
    /// names needs this.
    fn rename(&self, _from: &Table, _to: &Table) -> Result<(), SinkError> {
        Ok(())
    }

    /// Called at start-up and after any failure, to learn what the table really holds.
    fn open(&self, table: &Table) -> Result<Box<dyn Committer>, SinkError>;

    /// For a store that can keep rows durably without showing them, as Delta Lake keeps files.
    /// All shards then write the rows of tables without a key or partitions in parallel, and commits
    /// get [`Mutation::Staged`]. Other large loads wait for their commit in the data folder.
    fn staging(&self) -> Option<&dyn Staging> {
        None
    }
}

/// The one writer of a table's commits. Every method but `summary` may block.
pub trait Committer: Any + Send {
    /// What the table holds, as of the last commit.
    fn summary(&self) -> Summary;

    /// Makes the rows visible, and stores the position, in one durable step.
    fn commit(&mut self, commit: &Commit<'_>) -> Result<(), SinkError>;

    /// Removes rows in one durable step, and returns their number. A [`Predicate`] evaluates a
    /// condition. The inner error refuses the statement, and says that nothing has changed.
    fn delete(
        &mut self,
        _table: &Arc<Table>,
        _selection: &Selection,
    ) -> Result<Result<u64, String>, SinkError> {
        Ok(Err("the sink cannot delete rows by a statement".into()))
    }

    /// Work that may follow a commit without delaying its waiters.
    fn upkeep(&mut self) -> Result<(), SinkError> {
        Ok(())
    }

    /// At start-up, with [`Staging`]: frees the uncommitted parts of earlier runs, except
    /// `staged`, now or later.
    fn remove_orphans(&mut self, _staged: &[Part]) -> Result<(), SinkError> {
        Ok(())
    }
}

/// What a table holds. All after the first two is only for `millrace status` and the metrics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The position of the last commit.
    pub position: Position,
    /// The [`Table::schema_version`] of the last commit.
    pub schema_version: u32,
    /// The number of commits.
    pub version: u64,
    /// The number of data files.
    pub files: u64,
    /// The number of rows.
    pub rows: u64,
    /// The number of deleted or replaced rows that still take up space.
    pub masked_rows: u64,
}

/// One batch of one table.
pub struct Commit<'a> {
    /// The table, which may have been altered since the last commit.
    pub table: &'a Arc<Table>,
    /// To be stored with the rows.
    pub position: Position,
    /// How many threads the table's epoch has for it, should the sink divide its work.
    pub buckets: usize,
    /// One of these two is empty.
    parts: &'a [Change],
    rows: &'a [Change],
    spool: &'a Spool,
    rows_taken: Cell<u64>,
}

impl Commit<'_> {
    /// They are read as they are asked for, and may be more than fit in memory.
    pub fn mutations(&self) -> impl Iterator<Item = Result<Mutation, SinkError>> {
        Mutations::new(self, None)
    }
}

/// A sink's own description of rows that it has stored durably but not committed. It is kept in
/// the log, and may be committed after a restart. Keep it to a few kilobytes.
pub type Part = Bytes;

/// Work on a shard's own thread.
pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, SinkError>> + 'a>>;

/// Stores rows ahead of their commit.
pub trait Staging: Send + Sync {
    /// Starts a part. It is called on a shard, and must not block.
    fn writer(&self, table: &Table) -> Box<dyn PartWriter>;

    /// Frees a part that will never be committed. It may block.
    fn discard(&self, table: &Table, part: &Part);
}

/// Writes one part, on a shard, which it must not block. Dropping it unfinished leaves nothing
/// behind.
pub trait PartWriter {
    /// Appends rows. A batch may have more columns than the one before it, and may hold a string
    /// column as `Utf8View`.
    fn write(&mut self, batch: RecordBatch) -> LocalFuture<'_, ()>;

    /// Makes the rows durable. At least one batch has been written.
    fn finish(&mut self) -> LocalFuture<'_, Part>;
}
