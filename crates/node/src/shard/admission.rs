//! The point of no return: all that can refuse a write is settled here, and then it is logged.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use millrace_core::{Change, Content, LabelEntry, LabelVerdict, Notice, Stamp, Txn, Urgency};
use millrace_wal::{BLOCK_SIZE, Record};

use super::{Lease, Shard, ShardTable};
use crate::coordinator::TABLE_DROPPED;
use crate::load::{Addition, LabelClaim, Receipt, Refusal, Write};
use crate::messages::ToShard;
use crate::runtime::within;

/// Rows that nothing can refuse any more.
struct Admitted {
    table: Rc<ShardTable>,
    rows: Addition,
    memory: Lease,
}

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
        let Write {
            rows,
            dead_letters,
            label,
            awaits_visibility,
            cut_within,
            give_up_at,
            admission,
        } = write;
        let (rows, dead_letters) = self.admit(rows, dead_letters).await?;
        // From admission to the append nothing waits, so no other write comes between.
        let (table, now) = (rows.table.id, self.now());
        let verdict = label.map(|claim| self.judge_label(claim, now)).transpose()?;
        // They go first: a crash between the two must not leave good rows whose bad ones are lost.
        let letters_logged = dead_letters.map(|letters| {
            let verdict =
                verdict.zip(label).map(|(of_rows, LabelClaim { key, fingerprint, .. })| {
                    match of_rows {
                        LabelVerdict::New(_) => {
                            self.labels.borrow().store.judge_companion(key, fingerprint, now)
                        }
                        LabelVerdict::Retry => LabelVerdict::Retry,
                    }
                });
            (letters.table.id, self.log_rows(letters, verdict.zip(label), None, false, now).notice)
        });
        let Logged { stamp, txn, notice, is_retry, cut_expected } =
            self.log_rows(rows, verdict.zip(label), cut_within, awaits_visibility, now);
        drop(admission);

        for (table, notice) in letters_logged.into_iter().chain([(table, notice)]) {
            self.notify_coordinator(table, notice).await;
        }
        self.log.await_durable(stamp).await;
        let mut unpublished_because = None;
        if awaits_visibility {
            unpublished_because =
                Box::pin(self.await_visible(table, &txn, stamp, give_up_at)).await?;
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

    async fn lease_backlog(&self, rows: &Addition) -> Result<Lease, Refusal> {
        let memory =
            self.backlog_memory.lease(rows.table, rows.content.cost(), self.admission_wait()).await;
        memory.ok_or(Refusal::Overloaded("the table has too many unpublished rows"))
    }

    /// What it finds holds until the next `await`.
    async fn admit(
        &self,
        rows: Addition,
        dead_letters: Option<Addition>,
    ) -> Result<(Admitted, Option<Admitted>), Refusal> {
        let (memory, mut size) =
            (self.lease_backlog(&rows).await?, Record::size_max(&rows.content));
        let mut letters_memory = None;
        if let Some(letters) = &dead_letters {
            letters_memory = Some(Box::pin(self.lease_backlog(letters)).await?);
            // A group may end between the two records.
            size += Record::size_max(&letters.content) + 2 * BLOCK_SIZE;
        }
        if !self.log.has_room(size) {
            let has_room = Box::pin(within(self.admission_wait(), self.log.await_room(size))).await;
            has_room
                .ok_or(Refusal::Overloaded("the log has no room; its disk is full or too slow"))?;
        }
        if self.is_draining() {
            return Err(Refusal::stopping());
        }
        let admitted = |(rows, memory): (Addition, Lease)| match self.tables.by_id(rows.table) {
            Some(table) => Ok(Admitted { table, rows, memory }),
            None => Err(Refusal::Unavailable(TABLE_DROPPED.into())),
        };
        Ok((admitted((rows, memory))?, dead_letters.zip(letters_memory).map(admitted).transpose()?))
    }

    fn judge_label(&self, claim: LabelClaim, now: Stamp) -> Result<LabelVerdict, Refusal> {
        let Some(began) = claim.reserved_at else {
            return Ok(self.labels.borrow().store.judge(claim.key, claim.fingerprint, now));
        };
        // A merge commit may have used the label since the load began.
        self.check_label_unused(claim.key)?;
        let is_held = self.labels.borrow_mut().release(claim.key, began);
        if is_held { Ok(LabelVerdict::New(claim.key)) } else { Err(Refusal::cancelled()) }
    }

    fn log_rows(
        &self,
        Admitted { table, rows, memory }: Admitted,
        label: Option<(LabelVerdict, LabelClaim)>,
        cut_within: Option<Duration>,
        awaits_visibility: bool,
        now: Stamp,
    ) -> Logged {
        let mut stamper = self.stamper.borrow_mut();
        let stamp = stamper.stamp(now);
        let is_retry = matches!(label, Some((LabelVerdict::Retry, _)));
        let label = label.and_then(|(verdict, LabelClaim { fingerprint, .. })| match verdict {
            LabelVerdict::New(key) => {
                Some(LabelEntry { key, table: table.id.tag(), fingerprint, stamp })
            }
            LabelVerdict::Retry => None,
        });
        label.into_iter().for_each(|entry| self.labels.borrow_mut().insert(entry));
        if is_retry {
            rows.discard(self);
        }
        // A retry is logged without its rows. Waiting for it then waits for the original too.
        let content = if is_retry { Content::Rows(Bytes::new()) } else { rows.content };
        memory.keep(content.cost());

        let mut batch = table.batch.borrow_mut();
        let txn = batch.join(stamp, &mut stamper);
        let record = Record {
            table: table.id,
            schema_version: rows.schema_version,
            origin: self.context.config.cluster_id,
            txn_opened: txn.opened,
            label,
            change: Change { stamp, content },
        };
        self.log.append(&record);
        let deadline = match cut_within {
            _ if self.backlog_memory.is_tight_for(table.id) => stamp,
            Some(limit) => stamp + limit,
            None => Stamp::NEVER,
        };
        let notice = batch.push(record.change, Urgency { deadline, awaits_visibility });
        let cut_expected = deadline.min(table.last_cut.get() + table.interval);
        Logged { stamp, txn, notice, is_retry, cut_expected }
    }
}
