//! Messages as Rust values. Their text is borrowed from the frame.

use std::time::Duration;

use millrace_core::{PollTarget, Push, Stamp, TxnId, TxnState, WriterId};

/// What one frame says. `flatbuffers/message.fbs` describes each field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Message<'a> {
    TxnStateUpdate(Push),
    TxnStatePoll(PollTarget),
    Hello { user: &'a str, password: &'a str, writer: Option<WriterId> },
    Welcome(Welcome),
    Write(Write<'a>),
    Resume,
    Begin,
    Advance { txn: TxnId, step: Step, ack: Ack },
    Renew,
    Sql,
    Done(Done),
    Refused { fault: Fault, reason: &'a str },
    Duplicate(Duplicate),
    Cluster,
}

/// A request from another site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duplicate {
    /// The sender's clock.
    pub stamp: Stamp,
    /// The sender's.
    pub cluster_id: u16,
    /// Says what the payload is.
    pub operation: u8,
}

/// The answer to a client's first frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Welcome {
    /// The id to come back with.
    pub writer: WriterId,
    /// Of the writer's last write that was logged; 0 if the node knows of none.
    pub last_sequence: u64,
    /// How far back the node remembers every writer.
    pub reach: Duration,
    /// The node stops reading while this many requests are unanswered.
    pub window: u32,
    /// How long a transaction lives without a renewal.
    pub lease: Duration,
}

/// A request to load the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write<'a> {
    /// As `database.table`.
    pub table: &'a str,
    /// Of the payload.
    pub format: Format,
    /// When to answer. In a transaction, always once durable.
    pub ack: Ack,
    /// The transaction to add the rows to.
    pub txn: Option<TxnId>,
    /// Makes it a partial update of these columns; if empty, of those of the Arrow payload.
    pub partial_columns: Option<&'a str>,
    /// The column in which a row needs at least the stored value in order to replace it.
    pub merge_condition: Option<&'a str>,
}

impl<'a> Write<'a> {
    /// Of whole rows, outside a transaction.
    pub fn new(table: &'a str, format: Format, ack: Ack) -> Self {
        Self { table, format, ack, txn: None, partial_columns: None, merge_condition: None }
    }
}

/// A request succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Done {
    /// Of a write, or of a transaction so far.
    pub rows: u64,
    /// Bad rows that went to the table's dead-letter table.
    pub rows_filtered: u64,
    /// The write had been loaded before, so its rows are not counted.
    pub is_repeat: bool,
    /// The transaction that the request began or named.
    pub txn: Option<TxnId>,
    /// How far the write or the transaction has come.
    pub state: TxnState,
}

impl Done {
    /// With nothing to report but this.
    pub fn in_state(state: TxnState) -> Self {
        Self { rows: 0, rows_filtered: 0, is_repeat: false, txn: None, state }
    }
}

/// When a write or a commit is answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ack {
    /// Once it is synced to the log. Its rows then become visible through any crash.
    #[default]
    Durable,
    /// Once readers of the table see it.
    Visible,
}

/// How rows are written down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// JSON objects, one after another.
    Json,
    /// An Arrow IPC stream.
    Arrow,
}

/// What to do with a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Renew its lease, and tell its state.
    Attach,
    /// End its writes, and keep it without a lease.
    Prepare,
    /// Publish its rows.
    Commit,
    /// Discard its rows.
    Abort,
}

/// Why a request was refused, sorted by what its sender should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The same request would fail again.
    Invalid,
    /// There is no such table or transaction.
    NotFound,
    /// It may succeed once the cause is gone.
    Unavailable,
    /// The node is overloaded or stopping. Send it again.
    TryAgain,
    /// The transaction is aborted.
    Aborted,
    /// The user or the password is wrong.
    Denied,
    /// The peer broke the protocol.
    Protocol,
}
