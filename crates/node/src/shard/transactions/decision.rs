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
use crate::shard::waiters::WAIT_IS_OVER;
use crate::shard::{Lease, Shard};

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
        let Some(turn) = self.turn_for(name, &action).await? else {
            return self.repeat(name, action).await;
        };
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

    async fn turn_for(&self, name: TxnName, action: &Action) -> Result<Option<Turn>, Refusal> {
        let Some(transaction) = self.transactions.get(name) else { return Ok(None) };
        let is_prepared = transaction.state() == TxnState::Prepared;
        if let (Action::AbortIfOpen(reason), false) = (action, is_prepared) {
            // Whatever refused its load may refuse the abort too. Then it expires instead.
            transaction.doom.replace(Some(reason.clone()));
            self.start_lease(&transaction);
        }
        let is_decision = match action {
            Action::Abort(_) | Action::AbortIfOpen(_) => true,
            Action::Commit(_) | Action::CommitPrepared(_) => is_prepared,
            Action::Attach | Action::Prepare(_) => false,
        };
        transaction.decisions_waiting.update(|count| count + usize::from(is_decision));
        let turn = self.turn_of(name).await;
        transaction.decisions_waiting.update(|count| count - usize::from(is_decision));
        turn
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
            let flaw = (is_empty.then_some("no load was sent"))
                .or(has_lost_table.then_some("one of its tables was dropped"));
            let doom = turn.doom.borrow().clone();
            if let Some(reason) = doom.or(flaw.map(str::to_owned)) {
                self.abort(turn, reason.clone()).await?;
                return Err(Refusal::Invalid(format!("the transaction is aborted: {reason}")));
            }
        }
        self.spill_if_too_large_to_log(turn).await
    }

    /// The memory for its rows in each table's backlog. A prepared transaction has waited for that
    /// already, and nothing may keep it from committing.
    async fn lease_for_commit(&self, turn: &Turn) -> Result<Vec<(TableId, usize, Lease)>, Refusal> {
        let (mut costs, mut memory) = (BTreeMap::<_, usize>::new(), Vec::new());
        for Addition { table, content, .. } in turn.additions.borrow().iter() {
            *costs.entry(*table).or_default() += content.cost();
        }
        for (table, cost) in costs {
            let lease = match turn.state() {
                TxnState::Prepared => self.backlog_memory.take(table, cost),
                _ => self.lease_backlog(table, cost).await?,
            };
            memory.push((table, cost, lease));
        }
        Ok(memory)
    }

    async fn prepare(&self, turn: &Turn, limit: Option<Duration>) -> Result<TxnState, Refusal> {
        self.check_complete(turn).await?;
        self.lease_for_commit(turn).await?;
        let deadline = self.now() + limit.unwrap_or(self.context.config.prepared_time_max());
        let terms = Terms {
            lease: LeaseTerm::None,
            deadline,
            is_prepared: true,
            ..turn.terms.borrow().clone()
        };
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
        self.discard(&additions);
        self.labels.borrow_mut().note_failure(LabelKey::of_outcome(turn.id), reason.clone());
        Ok(TxnState::Aborted(reason))
    }

    async fn commit(&self, turn: Turn, visible_by: Option<Stamp>) -> Result<TxnState, Refusal> {
        self.check_complete(&turn).await?;
        let memory = self.lease_for_commit(&turn).await?;
        let size = size_in_log(&turn.additions.borrow()) + size_in_log(&[no_rows()]);
        self.await_log_room(size).await?;

        // From here to the append nothing waits. A table dropped by now takes its rows with it.
        let is_live = |&(table, ..): &(TableId, _, _)| self.tables.by_id(table).is_some();
        memory.into_iter().filter(is_live).for_each(|(_, cost, lease)| lease.keep(cost));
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
