//! A load, whatever protocol brought it: from a body to a logged write.

mod dead_letters;
mod intake;
mod output;
mod source;
mod text;
mod typed;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use futures_lite::future::zip;
use millrace_core::{Content, LabelKey, Stamp, TableId, Tally, TxnId, TxnState, WriterMark};
use millrace_decode::{BadRow, Compression, DecodeError, Format, Options};
use millrace_schema::Table;

pub(crate) use self::dead_letters::DEAD_LETTER_COLUMNS;
use self::intake::Decoded;
pub(crate) use self::output::{STAGED_SIZE_MIN, upserts_in};
use crate::runtime::mailbox::Reply;
use crate::shard::{Lease, Reservation, Shard, ShardTable};
use crate::sink::SinkError;
use crate::status::{ShardCounters, Stage};

const ERROR_LOG_ROWS_MAX: u64 = 50;
const ERROR_LOG_ROW_SIZE_MAX: usize = 1024;

/// Why a load did not succeed, sorted by what its sender should do next.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    /// Nothing was written. Sending the same again would fail again.
    #[error("{0}")]
    Invalid(String),
    /// Nothing was written, because there is no such table.
    #[error("{0}")]
    NotFound(String),
    /// Nothing was written, because of who has asked, or how.
    #[error("{0}")]
    Denied(String),
    /// Nothing was written. Send it again later.
    #[error("overloaded, try again later: {0}")]
    Overloaded(&'static str),
    /// Nothing was written. Send it again, once the cause is gone.
    #[error("{0}")]
    Unavailable(String),
    /// Nothing was written, because the label is another load's.
    #[error("the label has already been used")]
    LabelInUse { is_finished: bool },
    /// Nothing was written. Send it again after the restart.
    #[error("the node is stopping")]
    Stopping,
    /// Nothing was written, because of how far the transaction has come.
    #[error("{}", describe_state(.0))]
    WrongState(TxnState),
    /// Nothing was written. Send it again when the other call has ended.
    #[error("another call on the transaction is in progress")]
    TransactionBusy,
    /// The node failed while it had the write. The label settles it after the restart.
    #[error("the outcome is unknown")]
    OutcomeUnknown,
}

/// Doris' clients look for "already COMMITTED" and the like.
fn describe_state(state: &TxnState) -> String {
    match state {
        TxnState::Unknown => "the transaction was never begun, or is forgotten".into(),
        TxnState::Open => "the transaction is not prepared".into(),
        TxnState::Prepared => "the transaction is already PREPARED".into(),
        TxnState::Aborted(reason) => format!("the transaction is already ABORTED: {reason}"),
        _ => "the transaction is already COMMITTED".into(),
    }
}

impl Refusal {
    pub fn cannot_stage(error: impl Into<SinkError>) -> Self {
        Self::Unavailable(format!("cannot store the rows: {}", error.into()))
    }

    pub fn cancelled() -> Self {
        Self::Invalid("the load was cancelled".into())
    }
}

impl From<DecodeError> for Refusal {
    fn from(error: DecodeError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// A request's body.
pub(crate) trait BodySource {
    /// The exact size, if it is known in advance.
    fn size(&self) -> Option<u64>;

    /// Reads some of the body into `buffer`, which is not empty. 0 means that all was read.
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Refusal>;

    /// All of the body in place of reading it, if it is in memory already.
    fn take_whole(&mut self) -> Option<Bytes> {
        None
    }
}

/// What a write waits for once it is durable.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wait {
    /// Set if it waits to be visible, until then at most.
    pub visible_by: Option<Stamp>,
    /// The longest that its batch may stay open.
    pub cut_within: Option<Duration>,
}

/// What a request asks for.
pub(crate) struct Load {
    pub table: Rc<ShardTable>,
    /// As it was when the request arrived.
    pub definition: Arc<Table>,
    pub options: Options,
    pub compression: Option<Compression>,
    /// The share of bad rows above which the load fails.
    pub filter_ratio_max: f64,
    pub label: Option<LabelKey>,
    /// Whether the label may be used only once, rather than once with each body.
    pub is_label_exclusive: bool,
    pub wait: Wait,
    pub arrived: Stamp,
    pub give_up_at: Stamp,
}

/// How far a load got, whether or not it succeeded.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// After decompression.
    pub bytes: u64,
    pub good_rows: u64,
    pub bad_rows: u64,
    pub unselected_rows: u64,
    /// The first bad rows, a line each.
    pub error_log: String,
    /// When the body had been read and decoded.
    pub decoded_at: Option<Stamp>,
}

impl Progress {
    pub fn tally(&self) -> Tally {
        let Self { bytes, good_rows, bad_rows, unselected_rows, .. } = *self;
        Tally { bytes, good_rows, bad_rows, unselected_rows }
    }

    fn note_bad_row(&mut self, row: &BadRow) {
        self.bad_rows += 1;
        if self.bad_rows <= ERROR_LOG_ROWS_MAX {
            let raw =
                String::from_utf8_lossy(&row.raw[..row.raw.len().min(ERROR_LOG_ROW_SIZE_MAX)]);
            let line =
                format!("Error: {row}. Row: {raw}").replace('\n', "\\n").replace('\r', "\\r");
            let _ = writeln!(self.error_log, "{line}");
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LabelClaim {
    pub key: LabelKey,
    pub fingerprint: u64,
    /// Set if the label is exclusive, and so was reserved.
    pub reserved_at: Option<Stamp>,
}

/// Valid rows for one table.
#[derive(Clone)]
pub(crate) struct Addition {
    pub table: TableId,
    pub schema_version: u32,
    pub content: Content,
}

impl Addition {
    pub fn to(table: &Table, content: Content) -> Self {
        Self { table: table.id, schema_version: table.schema_version, content }
    }
}

impl Shard {
    /// Frees what was staged for rows that will not be published, in one job for each table. A
    /// dropped table's files go with it.
    pub fn discard(&self, additions: &[Addition]) {
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for Addition { table, content, .. } in
            additions.iter().filter(|each| each.content.is_staged())
        {
            by_table.entry(*table).or_default().push(content.bytes().clone());
        }
        for (table, parts) in by_table {
            let Some(table) = self.tables.by_id(table).map(|each| each.definition()) else {
                continue;
            };
            let store = self.context.store.clone();
            let discard = move || parts.iter().for_each(|part| store.discard(&table, part));
            drop(self.context.pool.run(discard));
        }
    }
}

/// A valid request on its way to the log, perhaps of another shard.
pub(crate) struct Write {
    pub rows: Addition,
    pub dead_letters: Option<Addition>,
    pub label: Option<LabelClaim>,
    pub writer: Option<WriterMark>,
    /// The transaction that it is part of, with what it adds to that.
    pub txn: Option<(TxnId, Tally)>,
    /// Set if that must be one which this user has begun.
    pub restriction: Option<String>,
    pub wait: Wait,
    /// Dropped once the write is logged or refused, when its sender's memory is free again.
    pub admission: Option<Reply<()>>,
}

impl Write {
    pub fn new(rows: Addition, wait: Wait) -> Self {
        Self {
            rows,
            dead_letters: None,
            label: None,
            writer: None,
            txn: None,
            restriction: None,
            wait,
            admission: None,
        }
    }
}

/// A write is durable.
#[derive(Debug)]
pub(crate) struct Receipt {
    pub stamp: Stamp,
    pub txn: TxnId,
    pub txn_opened: Stamp,
    /// Its rows had been loaded before, and were not loaded again.
    pub is_retry: bool,
    pub cut_expected: Stamp,
    /// Why it is not visible, although it waited for that.
    pub unpublished_because: Option<String>,
}

impl Load {
    /// A load without a label that waits only to be durable. A table with a dead-letter table
    /// takes any share of bad rows, and others none.
    pub fn new(
        table: Rc<ShardTable>,
        mut options: Options,
        arrived: Stamp,
        timeout: Duration,
    ) -> Self {
        let definition = table.definition();
        let keeps_bad_rows = definition.spec.properties.dead_letter_table().is_some();
        if let Format::Json(json) = &mut options.format {
            json.survives_broken_lines = keeps_bad_rows;
        }
        Self {
            table,
            definition,
            options,
            compression: None,
            filter_ratio_max: if keeps_bad_rows { 1.0 } else { 0.0 },
            label: None,
            is_label_exclusive: false,
            wait: Wait::default(),
            arrived,
            give_up_at: arrived + timeout,
        }
    }

    pub async fn run(
        &self,
        shard: &Shard,
        body: &mut impl BodySource,
        progress: &mut Progress,
    ) -> Result<Receipt, Refusal> {
        let reservation = match self.label.filter(|_| self.is_label_exclusive) {
            Some(key) => Some(shard.begin_label(key).await?),
            None => None,
        };
        let outcome = match self.decode(shard, reservation.as_ref(), body, progress).await {
            Ok((write, memory)) => write_and_release(shard, write, memory).await,
            Err(refusal) => Err(refusal),
        };
        if let (Some((key, reservation)), Err(refusal)) = (self.label.zip(reservation), &outcome) {
            shard.abort_label(key, reservation.began, refusal.to_string()).await;
        }
        outcome
    }

    /// The load has no label of its own.
    pub async fn run_in_transaction(
        &self,
        shard: &Shard,
        txn: TxnId,
        hold: &Reservation,
        body: &mut impl BodySource,
        progress: &mut Progress,
    ) -> Result<Receipt, Refusal> {
        let (write, _memory) = self.decode(shard, Some(hold), body, progress).await?;
        shard.write(Write { txn: Some((txn, progress.tally())), ..write }).await
    }

    /// Reads the body into a write, and returns that with the memory that covers it.
    pub async fn decode(
        &self,
        shard: &Shard,
        reservation: Option<&Reservation>,
        body: &mut impl BodySource,
        progress: &mut Progress,
    ) -> Result<(Write, Lease), Refusal> {
        let Decoded { rows, dead_letters, fingerprint, memory } =
            intake::decode(shard, self, reservation, body, progress).await?;
        progress.decoded_at = Some(shard.note_latency(Stage::Decode, self.arrived));
        let reserved_at = reservation.map(|reservation| reservation.began);
        let label = self.label.map(|key| LabelClaim { key, fingerprint, reserved_at });
        Ok((Write { dead_letters, label, ..Write::new(rows, self.wait) }, memory))
    }

    /// For `CURRENT_TIMESTAMP`.
    pub fn arrived_micros(&self) -> i64 {
        (self.arrived.0 / 1000) as i64
    }
}

async fn write_and_release(shard: &Shard, write: Write, memory: Lease) -> Result<Receipt, Refusal> {
    // Only a wait for visibility is long enough to make an earlier release worth a message.
    let (admission, admitted) = write.wait.visible_by.map(|_| oneshot::channel()).unzip();
    let release = async {
        let Some(admitted) = admitted else { return Some(memory) };
        let _ = admitted.await;
        drop(memory);
        None
    };
    zip(shard.write(Write { admission, ..write }), release).await.0
}

impl ShardCounters {
    pub(crate) fn count_load(&mut self, outcome: &Result<Receipt, Refusal>, progress: &Progress) {
        match outcome {
            Ok(Receipt { is_retry: true, .. }) => self.count_success(0, 0),
            Ok(_) => self.count_success(progress.good_rows, progress.bad_rows),
            Err(refusal) => self.count_refusal(refusal),
        }
    }

    pub(crate) fn count_success(&mut self, rows: u64, bad_rows: u64) {
        self.loads += 1;
        self.rows += rows;
        self.rows_filtered += bad_rows;
    }

    pub(crate) fn count_refusal(&mut self, refusal: &Refusal) {
        self.loads_refused += 1;
        self.loads_overloaded += u64::from(matches!(refusal, Refusal::Overloaded(_)));
    }
}
