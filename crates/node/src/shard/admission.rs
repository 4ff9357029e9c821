//! The point of no return: all that can refuse a write is settled here, and then it is logged.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use millrace_core::{
    Change, Content, LabelEntry, LabelVerdict, Notice, Stamp, TableId, Txn, TxnId, Urgency,
};
use millrace_wal::Record;

use super::{Lease, Shard, ShardTable};
use crate::coordinator::TABLE_DROPPED;
use crate::load::{Addition, LabelClaim, Receipt, Refusal, Wait, Write};
use crate::messages::ToShard;
use crate::runtime::within;
use crate::status::Stage;

/// Rows that nothing can refuse any more.
struct Admitted {
    table: Rc<ShardTable>,
    rows: Addition,
    memory: Lease,
}

/// A write that is in the log, but perhaps not synced. [`Shard::settle`] waits for it.
pub(crate) struct Logged {
    pub stamp: Stamp,
    place: Place,
    is_retry: bool,
}

enum Place {
    Batch { table: TableId, txn: Rc<Txn>, cut_expected: Stamp, visible_by: Option<Stamp> },
    Transaction(TxnId),
}

impl Logged {
    pub(super) fn in_transaction(txn: TxnId, stamp: Stamp) -> Self {
        Self { stamp, place: Place::Transaction(txn), is_retry: false }
    }
}

impl Shard {
    /// The shard of the write's transaction or label, if that is another.
    pub fn other_owner(&self, write: &Write) -> Option<usize> {
        let slot =
            write.txn.map(|(txn, _)| txn.slot()).or(write.label.map(|claim| claim.key.slot()));
        slot.map(|slot| self.context.slots.owner(slot)).filter(|&owner| owner != self.index)
    }

    /// Logs a write on the shard that owns it, and waits as it asks.
    pub async fn write(&self, write: Write) -> Result<Receipt, Refusal> {
        match self.other_owner(&write) {
            None => {
                let logged = self.log_write(write).await?;
                self.settle(logged).await
            }
            Some(owner) => {
                let answer =
                    self.context.shards[owner].call(|reply| ToShard::Write(write, reply)).await;
                answer.unwrap_or(Err(Refusal::OutcomeUnknown))
            }
        }
    }

    /// Logs a write that this shard owns, or frees what was staged for it.
    pub async fn log_write(&self, write: Write) -> Result<Logged, Refusal> {
        let additions = std::iter::once(&write.rows).chain(&write.dead_letters);
        let staged: Vec<_> = additions.filter(|each| each.content.is_staged()).cloned().collect();
        let logged = match write.txn {
            Some((txn, tally)) => Box::pin(self.add_to_transaction(txn, tally, write)).await,
            None => self.add_to_batch(write).await,
        };
        logged.inspect_err(|_| self.discard(&staged))
    }

    /// Waits until the write is durable and, if it asked, visible.
    pub async fn settle(
        &self,
        Logged { stamp, place, is_retry }: Logged,
    ) -> Result<Receipt, Refusal> {
        self.log.await_durable(stamp).await;
        self.note_latency(Stage::Durable, stamp);
        let (txn, txn_opened, cut_expected, unpublished_because) = match place {
            Place::Transaction(txn) => (txn, txn.began(), Stamp::NEVER, None),
            Place::Batch { table, txn, cut_expected, visible_by } => {
                let unpublished_because = match visible_by {
                    Some(limit) => Box::pin(self.await_visible(table, &txn, stamp, limit)).await?,
                    None => None,
                };
                let txn = txn.holding(stamp);
                (txn.id, txn.opened, cut_expected, unpublished_because)
            }
        };
        Ok(Receipt { stamp, txn, txn_opened, is_retry, cut_expected, unpublished_because })
    }

    async fn add_to_batch(&self, write: Write) -> Result<Logged, Refusal> {
        let Write { rows, dead_letters, label, writer, wait, admission, .. } = write;
        let (rows, dead_letters) = self.admit(rows, dead_letters).await?;
        // From admission to the append nothing waits, so no other write comes between.
        let now = self.now();
        let verdict = label.map(|claim| self.judge_label(claim, now)).transpose()?;
        let (stamp, is_retry) =
            (self.stamper.borrow_mut().stamp(now), verdict == Some(LabelVerdict::Retry));
        let label = match verdict.zip(label) {
            Some((LabelVerdict::New(key), LabelClaim { fingerprint, .. })) => {
                Some(LabelEntry { key, table: rows.table.id.tag(), fingerprint, stamp })
            }
            _ => None,
        };
        label.into_iter().for_each(|entry| self.labels.borrow_mut().insert(entry));
        let (table, txn, record) = self.enter(rows, is_retry, stamp);
        let record = Record { label, writer, ..record };
        let letters_notice = match dead_letters.map(|letters| self.enter(letters, is_retry, stamp))
        {
            None => {
                self.log.append(std::slice::from_ref(&record));
                None
            }
            Some((table, txn, letters)) => {
                // As one, so that a crash can neither lose the bad rows nor have them sent twice.
                self.log.append(&[record.clone(), letters.clone()]);
                Some((table.id, self.push_to_batch(&table, txn, letters.change, Wait::default()).1))
            }
        };
        let (logged, notice) = self.push_to_batch(&table, txn, record.change, wait);
        drop(admission);
        for (table, notice) in letters_notice.into_iter().chain([(table.id, notice)]) {
            self.notify_coordinator(table, notice).await;
        }
        Ok(Logged { is_retry, ..logged })
    }

    /// How long a request may wait for memory or disk space.
    pub fn admission_wait(&self) -> Duration {
        Duration::from_millis(self.context.config.admission_wait_ms)
    }

    pub(super) async fn lease_backlog(
        &self,
        table: TableId,
        cost: usize,
    ) -> Result<Lease, Refusal> {
        let memory = self.backlog_memory.lease(table, cost, self.admission_wait()).await;
        memory.ok_or(Refusal::Overloaded("the table has too many unpublished rows"))
    }

    /// The log takes this many bytes, until the next `await`.
    pub(super) async fn await_log_room(&self, size: usize) -> Result<(), Refusal> {
        if !self.log.has_room(size) {
            let has_room = Box::pin(within(self.admission_wait(), self.log.await_room(size))).await;
            has_room
                .ok_or(Refusal::Overloaded("the log has no room; its disk is full or too slow"))?;
        }
        if self.is_draining() { Err(Refusal::Stopping) } else { Ok(()) }
    }

    pub(super) fn live_table(&self, id: TableId) -> Result<Rc<ShardTable>, Refusal> {
        self.tables.by_id(id).ok_or_else(|| Refusal::Unavailable(TABLE_DROPPED.into()))
    }

    /// What it finds holds until the next `await`.
    async fn admit(
        &self,
        rows: Addition,
        dead_letters: Option<Addition>,
    ) -> Result<(Admitted, Option<Admitted>), Refusal> {
        let memory = self.lease_backlog(rows.table, rows.content.cost()).await?;
        let (mut size, mut letters_memory) = (Record::size_max(&rows.content), None);
        if let Some(Addition { table, content, .. }) = &dead_letters {
            letters_memory = Some(Box::pin(self.lease_backlog(*table, content.cost())).await?);
            size += Record::size_max(content);
        }
        self.await_log_room(size).await?;
        let admitted = |(rows, memory): (Addition, Lease)| {
            self.live_table(rows.table).map(|table| Admitted { table, rows, memory })
        };
        Ok((admitted((rows, memory))?, dead_letters.zip(letters_memory).map(admitted).transpose()?))
    }

    fn judge_label(&self, claim: LabelClaim, now: Stamp) -> Result<LabelVerdict, Refusal> {
        let Some(began) = claim.reserved_at else {
            if self.transactions.state_of(claim.key).is_some() {
                return Err(Refusal::LabelInUse { is_finished: false });
            }
            return Ok(self.labels.borrow().store.judge(claim.key, claim.fingerprint, now));
        };
        // A merge commit may have used the label since the load began.
        self.check_label_unused(claim.key)?;
        let is_held = self.labels.borrow_mut().release(claim.key, began);
        if is_held { Ok(LabelVerdict::New(claim.key)) } else { Err(Refusal::cancelled()) }
    }

    /// Has the rows join their table's batch, and makes their record.
    fn enter(
        &self,
        Admitted { table, mut rows, memory }: Admitted,
        is_retry: bool,
        stamp: Stamp,
    ) -> (Rc<ShardTable>, Rc<Txn>, Record) {
        if is_retry {
            // A retry is logged without its rows. Waiting for it then waits for the original too.
            self.discard(std::slice::from_ref(&rows));
            rows.content = Content::Rows(Bytes::new());
        }
        memory.keep(rows.content.cost());
        let txn = self.join_batch(&table, stamp);
        let record = Record { txn_opened: txn.opened, ..self.record(rows, stamp) };
        (table, txn, record)
    }

    /// A record of just these rows.
    pub(super) fn record(&self, rows: Addition, stamp: Stamp) -> Record {
        Record {
            table: rows.table,
            origin: self.context.config.cluster_id,
            txn_opened: stamp,
            label: None,
            writer: None,
            txn: None,
            change: Change { stamp, schema_version: rows.schema_version, content: rows.content },
        }
    }

    pub(super) fn join_batch(&self, table: &ShardTable, stamp: Stamp) -> Rc<Txn> {
        table.batch.borrow_mut().join(stamp, &mut self.stamper.borrow_mut())
    }

    /// The change has joined `txn`, is in the log, and has its memory.
    pub(super) fn push_to_batch(
        &self,
        table: &ShardTable,
        txn: Rc<Txn>,
        change: Change,
        Wait { visible_by, cut_within }: Wait,
    ) -> (Logged, Option<Notice>) {
        let stamp = change.stamp;
        let deadline = match cut_within {
            _ if self.backlog_memory.is_tight_for(table.id) => stamp,
            Some(limit) => stamp + limit,
            None => Stamp::NEVER,
        };
        let urgency = Urgency { deadline, awaits_visibility: visible_by.is_some() };
        let notice = table.batch.borrow_mut().push(change, urgency);
        let cut_expected = deadline.min(table.last_cut.get() + table.interval.get());
        let place = Place::Batch { table: table.id, txn, cut_expected, visible_by };
        (Logged { stamp, place, is_retry: false }, notice)
    }
}
