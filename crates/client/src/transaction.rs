//! A client's handle on a transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use millrace_core::{TxnId, TxnState};
use millrace_protocol::{Ack, Done, Step};

use crate::pipeline::{Ask, TxnWrites};
use crate::rows::Payload;
use crate::{Client, Error, Pending, Rows, Written};

/// Writes that become durable together, and visible in one version of each of their tables.
///
/// Dropping the handle decides nothing. It stops the renewals, so an open transaction is aborted
/// when its lease ends unless someone attaches to it first. A prepared one stays.
pub struct Transaction {
    client: Client,
    writes: Arc<TxnWrites>,
    is_renewed: AtomicBool,
}

/// How far a transaction has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransactionState {
    /// It takes writes.
    Open,
    /// It awaits a decision, without a lease.
    Prepared,
    /// Its rows are visible, or will be.
    Committed,
    /// Its rows are gone, for this reason.
    Aborted(String),
}

/// A write that is being handed over. A commit waits for it, and it spoils the transaction unless
/// all of it is queued.
struct Handover<'a> {
    transaction: &'a Transaction,
    is_whole: bool,
}

impl<'a> Handover<'a> {
    fn begin(transaction: &'a Transaction) -> Self {
        transaction.writes.unanswered.fetch_add(1, Ordering::Relaxed);
        Self { transaction, is_whole: false }
    }
}

impl Drop for Handover<'_> {
    fn drop(&mut self) {
        let Transaction { client, writes, .. } = self.transaction;
        if !self.is_whole {
            writes.first_failure.get_or_init(|| Error::invalid("it was not sent whole"));
        }
        client.0.pipeline.count_as_answered(writes);
    }
}

impl Transaction {
    pub(crate) fn new(client: Client, txn: TxnId, is_open: bool) -> Self {
        if is_open {
            client.0.renewer.hold(txn);
        }
        let (unanswered, first_failure) = Default::default();
        let writes = Arc::new(TxnWrites { txn, unanswered, first_failure });
        Self { client, writes, is_renewed: is_open.into() }
    }

    /// For [`Client::attach`], and for `COMMIT PREPARED`.
    pub fn id(&self) -> TxnId {
        self.writes.txn
    }

    /// Adds rows for `database.table`, durably. If that fails, this handle can only abort.
    pub async fn write(&self, table: &str, rows: Rows) -> Result<Written, Error> {
        self.send(table, rows).await?.await
    }

    /// Starts a [`Self::write`]. A prepare or a commit waits for all that were started.
    pub async fn send(&self, table: &str, rows: Rows) -> Result<Pending, Error> {
        let (mut handover, mut last) = (Handover::begin(self), None::<Pending>);
        for payload in rows.into_payloads() {
            let ask = Ask::Write {
                table: table.into(),
                ack: Ack::Durable,
                txn: Some(self.writes.clone()),
            };
            let mut pending =
                Pending::new(&self.client, self.client.0.pipeline.submit(ask, payload).await?);
            pending.is_in_transaction = true;
            if let Some(earlier) = last {
                pending.before = earlier.await?;
            }
            last = Some(pending);
        }
        handover.is_whole = true;
        Ok(last.expect("rows have at least one payload"))
    }

    /// Ends the writes. The transaction then needs no lease, and the node keeps it until someone
    /// commits or aborts it.
    pub async fn prepare(&self) -> Result<(), Error> {
        self.decide(Step::Prepare, Ack::Durable).await.map(drop)
    }

    /// Commits, whether or not it is prepared. Repeating this succeeds; after an abort it fails.
    pub async fn commit(&self, ack: Ack) -> Result<Written, Error> {
        self.decide(Step::Commit, ack).await.map(Written::of)
    }

    /// Discards the rows. Repeating this succeeds; after a commit it fails.
    pub async fn abort(&self) -> Result<(), Error> {
        self.advance(Step::Abort, Ack::Durable).await.map(drop)
    }

    /// Asks the node.
    pub async fn state(&self) -> Result<TransactionState, Error> {
        Ok(match self.advance(Step::Attach, Ack::Durable).await?.state {
            TxnState::Open => TransactionState::Open,
            TxnState::Prepared => TransactionState::Prepared,
            TxnState::Aborted(reason) => TransactionState::Aborted(reason),
            _ => TransactionState::Committed,
        })
    }

    /// Prepares or commits, unless that would leave out a write.
    pub(crate) async fn decide(&self, step: Step, ack: Ack) -> Result<Done, Error> {
        self.client.0.pipeline.await_answers(&self.writes).await;
        let Some(failure) = self.writes.first_failure.get() else {
            return self.advance(step, ack).await;
        };
        // A write that came too late spoils nothing.
        if self.state().await? != TransactionState::Open {
            return self.advance(step, ack).await;
        }
        self.abort().await?;
        Err(Error::Aborted(format!(
            "the transaction is aborted, because a write failed: {failure}"
        )))
    }

    async fn advance(&self, step: Step, ack: Ack) -> Result<Done, Error> {
        let ask = Ask::Advance { txn: self.id(), step, ack };
        let (done, _) = self.client.0.pipeline.call(ask, Payload::none()).await?;
        if done.state != TxnState::Open {
            self.stop_renewing();
        }
        Ok(done)
    }

    fn stop_renewing(&self) {
        if self.is_renewed.swap(false, Ordering::Relaxed) {
            self.client.0.renewer.release(self.id());
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.stop_renewing();
    }
}
