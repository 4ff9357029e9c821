//! Everything that crosses between cores.

use std::sync::Arc;

use bytes::Bytes;
use millrace_core::{
    Change, DatabaseId, GeneratedLabel, LabelKey, Notice, Origin, Slice, Stamp, TableId, TableTag,
    TxnId, TxnState,
};
use millrace_schema::{Column, Statement, Table};
use millrace_wal::{ArchiveUsage, Positions};
use uuid::Uuid;

use crate::cluster::{Asker, ToNode};
use crate::coordinator::{ReplicaRequest, Snapshot, SqlOutput, StoredEdge};
use crate::duplication::{self, DuplicationCommand, Duplicator, Letter};
use crate::load::{Receipt, Refusal, Write};
use crate::native::Handover;
use crate::records::Record;
use crate::runtime::Accepted;
use crate::runtime::mailbox::{Message, Reply};
use crate::shard::{LabelState, Reservation, TxnRequest};
use crate::sink::{Part, SinkError};
use crate::status::{CoordinatorStatus, ShardStatus};

/// A change to the catalog, which each shard has a copy of.
#[derive(Clone)]
pub(crate) enum CatalogChange {
    AddDatabase(String, DatabaseId),
    RemoveDatabase(String),
    AddTable(Arc<Table>),
    ChangeTable(Arc<Table>),
    RemoveTable(TableId),
}

/// Which door a connection has come by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrival {
    Http,
    Native,
    /// Native, and never with TLS.
    InProcess,
}

pub(crate) enum ToShard {
    Connection(Accepted, Arrival),
    /// A native connection that another shard has greeted as one of this shard's writers.
    Writer(Box<Handover>),
    /// A write whose label or transaction this shard owns.
    Write(Write, Reply<Result<Receipt, Refusal>>),
    /// Reserves a label for a plain load. `Write` or `AbortLabel` follows.
    BeginLabel(LabelKey, Reply<Result<Reservation, Refusal>>),
    AbortLabel(LabelKey, Stamp, String, Reply<()>),
    CancelLabel(LabelKey, Reply<Result<(), &'static str>>),
    ErrorLog(Uuid, Reply<Option<String>>),
    QueryLabel(LabelKey, Reply<LabelState>),
    Transaction(TxnRequest),
    /// Starts these transactions' leases again.
    Renew(Vec<TxnId>),
    /// A frame with a transaction's state.
    Push(Bytes),
    /// Hands over all writes to these tables up to the stamp, once they are durable.
    Cut(Stamp, Arc<[TableId]>, Reply<Vec<(TableId, Slice)>>),
    /// Writes these rows to the sink.
    Apply(Arc<Table>, Arc<[Change]>, Reply<Result<Part, SinkError>>),
    /// Starts to ship this shard's share of a duplication.
    Duplicate(Duplicator),
    /// The memory of a slice is free again.
    Release(TableId, usize),
    Catalog(CatalogChange, Reply<()>),
    Status(Reply<ShardStatus>),
    /// Clients are about to be let in.
    Serve(Reply<()>),
    /// Refuses all further writes.
    Drain(Reply<()>),
    /// Answers when no request and no write to the log is under way, or after a grace period.
    AwaitIdle(Reply<()>),
}

impl Message for ToShard {
    fn is_control(&self) -> bool {
        use ToShard::*;
        matches!(
            self,
            Push(..)
                | Renew(..)
                | Serve(..)
                | Cut(..)
                | Apply(..)
                | Duplicate(..)
                | Release(..)
                | Catalog(..)
                | Status(..)
                | Drain(..)
                | AwaitIdle(..)
        )
    }
}

pub(crate) enum ToCoordinator {
    Notice(TableId, Notice),
    /// A frame that asks for a transaction's state, answered with one that has it.
    Poll(Bytes, Reply<Bytes>),
    /// The state of the write or transaction that such a label would name.
    QueryWrite(GeneratedLabel, Reply<Option<TxnState>>),
    /// Cuts one table or all, and tells the state of their writes with this stamp.
    Publish(Option<TableTag>, Stamp, Reply<TxnState>),
    Sql(Vec<Statement>, Reply<Result<SqlOutput, String>>),
    /// Gives a table those of the columns that it lacks, for a load with unknown keys that was
    /// decoded by this definition.
    AddColumns(Arc<Table>, Vec<Column>, Reply<Result<Arc<Table>, String>>),
    /// From the replica of this name.
    Replica(String, ReplicaRequest),
    /// A transaction-consistent set of versions of a replicated database's tables.
    Snapshot(String, Reply<Result<Snapshot, Refusal>>),
    /// For the duplication of this name.
    Duplication(String, DuplicationCommand, Reply<Result<(), SinkError>>),
    RestoreDuplication(String, Box<Record<StoredEdge>>),
    /// From the table of another site.
    Letter(Origin, Box<Letter>, Reply<Result<duplication::Receipt, SinkError>>),
    /// From the leader of the node's cluster.
    FromLeader(ToNode, Asker),
    /// From the log's keeper, before a checkpoint.
    Positions(Reply<Positions>),
    /// From the log's keeper, after one.
    LogUsage(ArchiveUsage),
    Status(Reply<CoordinatorStatus>),
    /// Publishes all that is pending, in every table that is not stalled.
    Flush(Reply<()>),
}

impl Message for ToCoordinator {
    fn is_control(&self) -> bool {
        !matches!(
            self,
            Self::QueryWrite(..)
                | Self::Publish(..)
                | Self::Sql(..)
                | Self::AddColumns(..)
                | Self::Snapshot(..)
                | Self::Duplication(..)
                | Self::Letter(..)
                | Self::Status(..)
        )
    }
}
