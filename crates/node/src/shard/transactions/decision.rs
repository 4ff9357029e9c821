//! Preparing, committing and aborting, and the memory of what was decided.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use millrace_core::{LabelEntry, LabelKey, Stamp, TableId, TxnId, TxnState};
use millrace_wal::{Record, TxnMark, TxnStep};

use super::growth::{note, size_in_log};
use super::transaction::Turn;
use super::{Action, LeaseTerm, Terms, TxnName, TxnReport};
use crate::load::{Addition, Refusal, Wait};
use crate::log_keeper::ToKeeper;
use crate::messages::ToCoordinator;
use crate::runtime::within;
use crate::shard::Shard;
use crate::shard::waiters::WAIT_IS_OVER;

/// A transaction that took in less is not worth waking the log's keeper for.
const HELD_SIZE_MIN: u64 = 64 << 10;

fn no_rows() -> Addition {
    note(TableId::NONE, Bytes::new())
}

impl Shard {
    pub(in crate::shard) async fn act_here(
        &self,
        name: TxnName,
        action: Action,
    ) -> Result<TxnReport, Refusal> {
        let Some(turn) = self.turn_of(name).await? else { return self.repeat(name, action).await };
        let (txn, tally) = (turn.id, Some(turn.tally.get()));
        let state = match action {
            Action::Attach => {
                self.renew_here(&[txn]);
                turn.state()
            }
            Action::CommitPrepared(_) if turn.state() != TxnState::Prepared => {
                return Err(Refusal::WrongState(turn.state()));
            }
            Action::AbortIfOpen(_) if turn.state() != TxnState::Open => {
                return Err(Refusal::WrongState(turn.state()));
            }
            Action::Abort(reason) | Action::AbortIfOpen(reason) => {
                self.abort(&turn, reason).await?
            }
            Action::Prepare(_) if turn.state() == TxnState::Prepared => TxnState::Prepared,
            Action::Prepare(limit) => self.prepare(&turn, limit).await?,
            Action::Commit(visible_by) | Action::CommitPrepared(visible_by) => {
                self.commit(turn, visible_by).await?
            }
        };
        Ok(TxnReport { txn, state, tally })
    }

    /// Settles all that could refuse a commit, but for overload.
    async fn check_complete(&self, turn: &Turn) -> Result<(), Refusal> {
        if turn.state() == TxnState::Open {
            if turn.is_loading() {
                return Err(Refusal::TransactionBusy);
            }
            let is_empty = turn.terms.borrow().label.is_some() && turn.tables.borrow().is_empty();
            let has_lost_table =
                turn.tables().into_iter().any(|id| self.tables.by_id(id).is_none());
            if is_empty || has_lost_table {
                let reason =
                    if is_empty { "no load was sent" } else { "one of its tables was dropped" };
                self.abort(turn, reason.into()).await?;
                return Err(Refusal::Invalid(format!("the transaction is aborted: {reason}")));
            }
        }
        self.spill_if_too_large_to_log(turn).await
    }

    async fn prepare(&self, turn: &Turn, limit: Option<Duration>) -> Result<TxnState, Refusal> {
        self.check_complete(turn).await?;
        let deadline = self.now() + limit.unwrap_or(self.context.config.prepared_time_max());
        let label = turn.terms.borrow().label.clone();
        let terms = Terms { label, lease: LeaseTerm::None, deadline, is_prepared: true };
        let additions = turn.additions.borrow().clone();
        let stamp = self.restate(turn, terms, additions).await?;
        self.start_lease(turn);
        self.log.await_durable(stamp).await;
        Ok(TxnState::Prepared)
    }

    async fn abort(&self, turn: &Turn, reason: String) -> Result<TxnState, Refusal> {
        self.await_log_room(size_in_log(&[no_rows()])).await?;
        let decision = self.decision(turn, TxnStep::Abort);
        self.log.append(std::slice::from_ref(&decision));
        turn.load.take();
        let additions = self.replace_additions(turn, Vec::new());
        // Until then a restart would find the transaction open, and need its files.
        self.finish(turn, &decision).await;
        additions.iter().for_each(|addition| addition.discard(self));
        self.labels.borrow_mut().note_failure(LabelKey::of_outcome(turn.id), reason.clone());
        Ok(TxnState::Aborted(reason))
    }

    async fn commit(&self, turn: Turn, visible_by: Option<Stamp>) -> Result<TxnState, Refusal> {
        self.check_complete(&turn).await?;
        let mut costs = BTreeMap::<_, usize>::new();
        for Addition { table, content, .. } in turn.additions.borrow().iter() {
            *costs.entry(*table).or_default() += content.cost();
        }
        let mut memory = Vec::new();
        for (table, cost) in costs {
            memory.push((table, cost, self.lease_backlog(table, cost).await?));
        }
        let size = size_in_log(&turn.additions.borrow()) + size_in_log(&[no_rows()]);
        self.await_log_room(size).await?;

        // From here to the append nothing waits. A table dropped by now takes its rows with it.
        memory.retain(|&(table, ..)| self.tables.by_id(table).is_some());
        memory.into_iter().for_each(|(_, cost, lease)| lease.keep(cost));
        let decision = self.decision(&turn, TxnStep::Commit);
        let (stamp, mut records, mut joined) =
            (decision.change.stamp, vec![decision.clone()], Vec::new());
        for rows in self.replace_additions(&turn, Vec::new()) {
            let Some(table) = self.tables.by_id(rows.table) else { continue };
            let txn = self.join_batch(&table, stamp);
            records.push(Record { txn_opened: txn.opened, ..self.record(rows, stamp) });
            joined.push((table, txn));
        }
        self.log.append(&records);
        let (wait, mut by_table, mut notices) =
            (Wait { visible_by, cut_within: None }, BTreeMap::new(), Vec::new());
        for ((table, txn), record) in joined.into_iter().zip(records.drain(1..)) {
            let (logged, notice) = self.push_to_batch(&table, txn, record.change, wait);
            by_table.insert(table.id, logged);
            notices.extend(notice.map(|notice| (table.id, notice)));
        }
        for (table, notice) in notices {
            self.notify_coordinator(table, Some(notice)).await;
        }
        self.finish(&turn, &decision).await;
        drop(turn);

        for logged in by_table.into_values() {
            if let Ok(receipt) = self.settle(logged).await
                && let Some(reason) = receipt.unpublished_because
            {
                return Ok(TxnState::Stalled(reason));
            }
        }
        Ok(if visible_by.is_some() { TxnState::Visible } else { TxnState::Committed })
    }

    /// The record that ends a transaction. It names the table, if there is just one.
    fn decision(&self, turn: &Turn, step: TxnStep) -> Record {
        let (stamp, terms, tables) =
            (self.stamper.borrow_mut().stamp(self.now()), turn.terms.borrow(), turn.tables());
        let label = terms.label_key().zip(terms.label.as_ref()).map(|(key, label)| LabelEntry {
            key: key.of_last_transaction(),
            table: label.table.tag(),
            fingerprint: turn.id.0,
            stamp,
        });
        let table =
            tables.first().filter(|_| tables.len() == 1).map_or(TableId::NONE, |&only| only);
        let txn = Some(TxnMark { txn: turn.id, step, tally: turn.tally.get() });
        Record { table, label, txn, ..self.record(no_rows(), stamp) }
    }

    /// Once its decision is durable, leaves the transaction to the label store.
    async fn finish(&self, turn: &Turn, decision: &Record) {
        self.log.await_durable(decision.change.stamp).await;
        turn.is_decided.set(true);
        let mut labels = self.labels.borrow_mut();
        decision.label_entries().for_each(|entry| labels.insert(entry));
        if let Some((key, began)) = turn.terms.borrow().label_key().zip(turn.label_reserved_at) {
            labels.release(key, began);
            self.transactions.by_label.borrow_mut().remove(&key);
        }
        self.transactions.by_id.borrow_mut().remove(&turn.id);
        self.transactions.leases.borrow_mut().handle_ended(turn.id);
        if turn.tally.get().bytes >= HELD_SIZE_MIN {
            let _ = self.keeper.send(ToKeeper::Decided(turn.id));
        }
    }

    /// The id, the state and the record of a transaction that was decided.
    pub(in crate::shard) fn outcome_of(
        &self,
        name: TxnName,
    ) -> Option<(TxnId, TxnState, LabelEntry)> {
        let (labels, now) = (self.labels.borrow(), self.now());
        let txn = match name {
            TxnName::Id(txn) => txn,
            TxnName::Label(key) => {
                TxnId(labels.store.get(key.of_last_transaction(), now)?.fingerprint)
            }
        };
        let entry = *labels.store.get(LabelKey::of_outcome(txn), now)?;
        let state = match entry.fingerprint {
            Record::COMMITTED => TxnState::Committed,
            _ => TxnState::Aborted(
                labels.failure(entry.key).unwrap_or("the reason is forgotten").into(),
            ),
        };
        Some((txn, state, entry))
    }

    /// The refusal for a write to a transaction that is not undecided.
    pub(super) fn not_open(&self, name: TxnName) -> Refusal {
        Refusal::WrongState(self.outcome_of(name).map_or(TxnState::Unknown, |(_, state, _)| state))
    }

    /// Repeating a decision succeeds, and reversing it fails.
    async fn repeat(&self, name: TxnName, action: Action) -> Result<TxnReport, Refusal> {
        let (txn, state, entry) =
            self.outcome_of(name).ok_or(Refusal::WrongState(TxnState::Unknown))?;
        let state = match (action, state) {
            (
                Action::Commit(Some(limit)) | Action::CommitPrepared(Some(limit)),
                TxnState::Committed,
            ) => {
                let table = Some(entry.table).filter(|&tag| tag != TableId::NONE.tag());
                let ask = |reply| ToCoordinator::Publish(table, entry.stamp, reply);
                let state =
                    within(limit.since(self.now()), self.context.coordinator.call(ask)).await;
                let state = state.and_then(Result::ok).filter(TxnState::ends_wait);
                state.unwrap_or_else(|| TxnState::Stalled(WAIT_IS_OVER.into()))
            }
            (Action::Commit(_) | Action::CommitPrepared(_), state @ TxnState::Committed)
            | (Action::Abort(_), state @ TxnState::Aborted(_))
            | (Action::Attach, state) => state,
            (_, state) => return Err(Refusal::WrongState(state)),
        };
        Ok(TxnReport { txn, state, tally: None })
    }
}
