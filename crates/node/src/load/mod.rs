//! A load, whatever protocol brought it: from a body to a logged write.

mod intake;
mod window;

use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::future::zip;
use millrace_core::{Content, LabelKey, Stamp, TableId, TxnId};
use millrace_decode::{DecodeError, Options};

use crate::runtime::mailbox::Reply;
use crate::shard::{Shard, ShardTable};
use crate::status::ShardCounters;

/// Why a load did not succeed, sorted by what its sender should do next.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    /// Nothing was written. Sending the same again would fail again.
    #[error("{0}")]
    Invalid(String),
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
    pub options: Options,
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
    pub bytes: u64,
    pub good_rows: u64,
    pub bad_rows: u64,
    /// When the body had been read and decoded.
    pub decoded_at: Option<Stamp>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LabelClaim {
    pub key: LabelKey,
    pub fingerprint: u64,
    pub is_exclusive: bool,
}

/// A valid request on its way to the log, perhaps of another shard.
pub(crate) struct Write {
    pub table: TableId,
    pub schema_version: u32,
    pub content: Content,
    pub label: Option<LabelClaim>,
    pub awaits_visibility: bool,
    pub cut_within: Option<Duration>,
    pub give_up_at: Stamp,
    /// Dropped once the write is logged or refused, when its sender's memory is free again.
    pub _admission: Option<Reply<()>>,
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
        let reserved = self.label.filter(|_| self.is_label_exclusive);
        if let Some(key) = reserved {
            shard.begin_label(key).await?;
        }
        let outcome = self.decode_and_write(shard, body, progress).await;
        if let (Some(key), Err(refusal)) = (reserved, &outcome) {
            shard.abort_label(key, refusal.to_string()).await;
        }
        outcome
    }

    async fn decode_and_write(
        &self,
        shard: &Shard,
        body: &mut impl BodySource,
        progress: &mut Progress,
    ) -> Result<Receipt, Refusal> {
        let intake::Decoded { content, fingerprint, memory } =
            intake::decode(shard, self, body, progress).await?;
        progress.decoded_at = Some(shard.now());
        let staged = matches!(content, Content::Staged(_)).then(|| content.bytes().clone());
        // Only a wait for visibility is long enough to make an earlier release worth a message.
        let (admission, admitted) = self.awaits_visibility.then(oneshot::channel).unzip();
        let write = Write {
            table: self.table.id,
            schema_version: self.table.definition.schema_version,
            content,
            label: self.label.map(|key| LabelClaim {
                key,
                fingerprint,
                is_exclusive: self.is_label_exclusive,
            }),
            awaits_visibility: self.awaits_visibility,
            cut_within: self.cut_within,
            give_up_at: self.give_up_at,
            _admission: admission,
        };
        let release = async {
            let Some(admitted) = admitted else { return Some(memory) };
            let _ = admitted.await;
            drop(memory);
            None
        };
        let (outcome, _memory) = zip(shard.write(write), release).await;
        let may_be_logged =
            matches!(outcome, Ok(Receipt { is_retry: false, .. }) | Err(Refusal::OutcomeUnknown));
        if let Some(part) = staged.filter(|_| !may_be_logged) {
            let (sink, table) = (shard.context.sink.clone(), self.table.definition.clone());
            shard.context.pool.run(move || sink.discard(&table, &part)).await;
        }
        outcome
    }
}

impl ShardCounters {
    pub(crate) fn count_load(&mut self, outcome: &Result<Receipt, Refusal>, progress: &Progress) {
        match outcome {
            Ok(receipt) => {
                self.loads += 1;
                self.rows += if receipt.is_retry { 0 } else { progress.good_rows };
            }
            Err(refusal) => {
                self.loads_refused += 1;
                self.loads_overloaded += u64::from(matches!(refusal, Refusal::Overloaded(_)));
            }
        }
    }
}
