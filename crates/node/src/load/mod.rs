//! A load, whatever protocol brought it: from a body to a logged write.

mod dead_letters;
mod intake;
mod output;
mod source;
mod text;
mod typed;

use std::fmt::Write as _;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::future::zip;
use millrace_core::{Content, LabelKey, Stamp, TableId, TxnId};
use millrace_decode::{BadRow, Compression, DecodeError, Options};
use millrace_schema::Table;

pub(crate) use self::dead_letters::DEAD_LETTER_COLUMNS;
use self::intake::Decoded;
use crate::runtime::mailbox::Reply;
use crate::shard::{Reservation, Shard, ShardTable};
use crate::status::ShardCounters;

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
    /// Nothing was written. Send it again later.
    #[error("overloaded, try again later: {0}")]
    Overloaded(&'static str),
    /// Nothing was written. Send it again, once the cause is gone.
    #[error("{0}")]
    Unavailable(String),
    /// Nothing was written, because the label is another load's.
    #[error("the label has already been used")]
    LabelInUse { is_finished: bool },
    /// The node failed while it had the write. The label settles it after the restart.
    #[error("the outcome is unknown")]
    OutcomeUnknown,
}

impl Refusal {
    pub fn stopping() -> Self {
        Self::Unavailable("the node is stopping".into())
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
    pub awaits_visibility: bool,
    /// The longest that its batch may stay open.
    pub cut_within: Option<Duration>,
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
    /// Frees what was staged for rows that will not be logged. A dropped table's files go with it.
    pub fn discard(&self, shard: &Shard) {
        if let (Content::Staged(part), Some(table)) =
            (&self.content, shard.tables.by_id(self.table))
        {
            let (sink, table, part) =
                (shard.context.sink.clone(), table.definition(), part.clone());
            drop(shard.context.pool.run(move || sink.discard(&table, &part)));
        }
    }
}

/// A valid request on its way to the log, perhaps of another shard.
pub(crate) struct Write {
    pub rows: Addition,
    pub dead_letters: Option<Addition>,
    pub label: Option<LabelClaim>,
    pub awaits_visibility: bool,
    pub cut_within: Option<Duration>,
    pub give_up_at: Stamp,
    /// Dropped once the write is logged or refused, when its sender's memory is free again.
    pub admission: Option<Reply<()>>,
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
        let outcome = match intake::decode(shard, self, reservation.as_ref(), body, progress).await
        {
            Ok(decoded) => {
                progress.decoded_at = Some(shard.now());
                self.write(shard, decoded, reservation.as_ref()).await
            }
            Err(refusal) => Err(refusal),
        };
        if let (Some((key, reservation)), Err(refusal)) = (self.label.zip(reservation), &outcome) {
            shard.abort_label(key, reservation.began, refusal.to_string()).await;
        }
        outcome
    }

    fn arrived_micros(&self) -> i64 {
        (self.arrived.0 / 1000) as i64
    }

    async fn write(
        &self,
        shard: &Shard,
        decoded: Decoded,
        reservation: Option<&Reservation>,
    ) -> Result<Receipt, Refusal> {
        let Decoded { rows, dead_letters, fingerprint, memory } = decoded;
        let additions = std::iter::once(&rows).chain(&dead_letters);
        let staged: Vec<_> =
            additions.filter(|each| matches!(each.content, Content::Staged(_))).cloned().collect();
        // Only a wait for visibility is long enough to make an earlier release worth a message.
        let (admission, admitted) = self.awaits_visibility.then(oneshot::channel).unzip();
        let reserved_at = reservation.map(|reservation| reservation.began);
        let write = Write {
            rows,
            dead_letters,
            label: self.label.map(|key| LabelClaim { key, fingerprint, reserved_at }),
            awaits_visibility: self.awaits_visibility,
            cut_within: self.cut_within,
            give_up_at: self.give_up_at,
            admission,
        };
        let release = async {
            let Some(admitted) = admitted else { return Some(memory) };
            let _ = admitted.await;
            drop(memory);
            None
        };
        let (outcome, _memory) = zip(shard.write(write), release).await;
        if outcome.as_ref().is_err_and(|refusal| {
            !matches!(refusal, Refusal::OutcomeUnknown | Refusal::NotFound(_))
        }) {
            staged.iter().for_each(|addition| addition.discard(shard));
        }
        outcome
    }
}

impl ShardCounters {
    pub(crate) fn count_load(&mut self, outcome: &Result<Receipt, Refusal>, progress: &Progress) {
        match outcome {
            Ok(receipt) => {
                self.loads += 1;
                if !receipt.is_retry {
                    self.rows += progress.good_rows;
                    self.rows_filtered += progress.bad_rows;
                }
            }
            Err(refusal) => {
                self.loads_refused += 1;
                self.loads_overloaded += u64::from(matches!(refusal, Refusal::Overloaded(_)));
            }
        }
    }
}
