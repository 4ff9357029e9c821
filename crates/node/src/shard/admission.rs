//! The point of no return: all that can refuse a write is settled here, and then it is logged.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use millrace_core::{Change, Content, LabelEntry, LabelVerdict, Notice, Stamp, Txn, Urgency};
use millrace_wal::Record;

use super::{Lease, Shard, ShardTable};
use crate::coordinator::TABLE_DROPPED;
use crate::load::{LabelClaim, Receipt, Refusal, Write};
use crate::messages::ToShard;
use crate::runtime::within;

struct Logged {
    stamp: Stamp,
    txn: Rc<Txn>,
    notice: Option<Notice>,
    is_retry: bool,
    cut_expected: Stamp,
}

impl Shard {
    /// Logs a write on the shard that owns its label, or here if it has none, and waits as it asks.
    pub async fn write(&self, write: Write) -> Result<Receipt, Refusal> {
        match write
            .label
            .map(|claim| self.label_owner(claim.key))
            .filter(|&owner| owner != self.index)
        {
            None => self.write_here(write).await,
            Some(owner) => {
                let answer =
                    self.context.shards[owner].call(|reply| ToShard::Write(write, reply)).await;
                answer.unwrap_or(Err(Refusal::OutcomeUnknown))
            }
        }
    }

    pub(super) async fn write_here(&self, write: Write) -> Result<Receipt, Refusal> {
        let (table_id, awaits_visibility, give_up_at) =
            (write.table, write.awaits_visibility, write.give_up_at);
        let memory = self.await_room(&write).await?;
        // From here to the append nothing waits, so no other write comes between check and use.
        if self.is_draining() {
            return Err(Refusal::stopping());
        }
        let table =
            self.tables.by_id(table_id).ok_or_else(|| Refusal::Invalid(TABLE_DROPPED.into()))?;
        let Logged { stamp, txn, notice, is_retry, cut_expected } =
            self.log_write(&table, write, memory)?;

        self.notify_coordinator(table_id, notice).await;
        self.log.await_durable(stamp).await;
        let mut unpublished_because = None;
        if awaits_visibility {
            unpublished_because =
                Box::pin(self.await_visible(table_id, &txn, stamp, give_up_at)).await?;
        }
        let txn = txn.holding(stamp);
        Ok(Receipt {
            stamp,
            txn: txn.id,
            txn_opened: txn.opened,
            is_retry,
            cut_expected,
            unpublished_because,
        })
    }

    /// How long a request may wait for memory or disk space.
    pub fn admission_wait(&self) -> Duration {
        Duration::from_millis(self.context.config.admission_wait_ms)
    }

    /// On return the log has room for the write, until the next `await`.
    async fn await_room(&self, write: &Write) -> Result<Lease, Refusal> {
        let patience = self.admission_wait();
        let memory = self.backlog_memory.lease(write.table, write.content.cost(), patience).await;
        let memory =
            memory.ok_or(Refusal::Overloaded("the table has too many unpublished rows"))?;
        let size = Record::size_max(&write.content);
        if !self.log.has_room(size) {
            let has_room = Box::pin(within(patience, self.log.await_room(size))).await;
            has_room
                .ok_or(Refusal::Overloaded("the log has no room; its disk is full or too slow"))?;
        }
        Ok(memory)
    }

    fn log_write(
        &self,
        table: &ShardTable,
        write: Write,
        memory: Lease,
    ) -> Result<Logged, Refusal> {
        let mut stamper = self.stamper.borrow_mut();
        let stamp = stamper.stamp(self.now());
        let verdict = write.label.map(|claim| self.judge_label(claim, stamp)).transpose()?;
        let is_retry = verdict == Some(LabelVerdict::Retry);
        // A retry is logged without its rows. Waiting for it then waits for the original too.
        let content = if is_retry { Content::Rows(Bytes::new()) } else { write.content };
        let label = match (verdict, write.label) {
            (Some(LabelVerdict::New(key)), Some(LabelClaim { fingerprint, .. })) => {
                let entry = LabelEntry { key, table: table.id.tag(), fingerprint, stamp };
                self.labels.borrow_mut().store.insert(entry, stamp);
                Some(entry)
            }
            _ => None,
        };
        memory.keep(content.cost());

        let mut batch = table.batch.borrow_mut();
        let txn = batch.join(stamp, &mut stamper);
        let record = Record {
            table: table.id,
            schema_version: write.schema_version,
            origin: self.context.config.cluster_id,
            txn_opened: txn.opened,
            label,
            change: Change { stamp, content },
        };
        self.log.append(&record);
        let deadline = match write.cut_within {
            _ if self.backlog_memory.is_tight_for(table.id) => stamp,
            Some(limit) => stamp + limit,
            None => Stamp::NEVER,
        };
        let notice = batch
            .push(record.change, Urgency { deadline, awaits_visibility: write.awaits_visibility });
        let cut_expected = deadline.min(table.last_cut.get() + table.interval);
        Ok(Logged { stamp, txn, notice, is_retry, cut_expected })
    }

    fn judge_label(&self, claim: LabelClaim, now: Stamp) -> Result<LabelVerdict, Refusal> {
        if !claim.is_exclusive {
            return Ok(self.labels.borrow().store.judge(claim.key, claim.fingerprint, now));
        }
        // A merge commit may have used the label since the load began.
        self.check_label_unused(claim.key)?;
        self.labels.borrow_mut().finish(claim.key);
        Ok(LabelVerdict::New(claim.key))
    }
}
