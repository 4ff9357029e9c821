//! The life of a caller's label, on the shard that owns it.

use std::cell::RefCell;
use std::collections::VecDeque;

use foldhash::HashMap;
use futures_channel::oneshot;
use millrace_core::{
    DatabaseId, GeneratedLabel, LabelEntry, LabelKey, LabelScope, LabelStore, Stamp, TxnId,
    TxnState,
};

use super::{Action, Shard, TxnName};
use crate::coordinator::TABLE_DROPPED;
use crate::load::Refusal;
use crate::messages::{ToCoordinator, ToShard};
use crate::runtime::mailbox::{Mailbox, Stopped};

/// Failures are remembered only to explain them, so few are kept, and not across a restart.
const ABORTED_MAX: usize = 1024;

/// What the owning shard knows about a label.
pub(crate) enum LabelState {
    /// The write that it names is durable; the coordinator knows whether it is visible.
    Logged(GeneratedLabel),
    Other(TxnState),
}

/// A load's hold on its label, or on its transaction, while its body is read.
pub(crate) struct Reservation {
    /// Tells it from a later load that took the label after a cancel.
    pub began: Stamp,
    ended: RefCell<oneshot::Receiver<()>>,
}

impl Reservation {
    pub(super) fn new(began: Stamp, ended: oneshot::Receiver<()>) -> Self {
        Self { began, ended: ended.into() }
    }

    pub fn is_cancelled(&self) -> bool {
        self.ended.borrow_mut().try_recv().is_err()
    }
}

pub(super) struct Labels {
    pub store: LabelStore,
    /// Each has a connection or is a transaction, which bounds them.
    running: HashMap<LabelKey, (Stamp, oneshot::Sender<()>)>,
    aborted: HashMap<LabelKey, String>,
    aborted_order: VecDeque<LabelKey>,
}

impl Labels {
    pub fn new(store: LabelStore) -> Self {
        let (running, aborted, aborted_order) = Default::default();
        Self { store, running, aborted, aborted_order }
    }

    /// Ends a reservation. Returns whether it still held.
    pub fn release(&mut self, key: LabelKey, began: Stamp) -> bool {
        self.running.get(&key).is_some_and(|(since, _)| *since == began)
            && self.running.remove(&key).is_some()
    }

    pub fn insert(&mut self, entry: LabelEntry) {
        self.aborted.remove(&entry.key);
        self.store.insert(entry, entry.stamp);
    }

    pub fn abort(&mut self, key: LabelKey, began: Stamp, reason: String) {
        if self.release(key, began) {
            self.note_failure(key, reason);
        }
    }

    pub fn failure(&self, key: LabelKey) -> Option<&str> {
        self.aborted.get(&key).map(String::as_str)
    }

    pub fn note_failure(&mut self, key: LabelKey, reason: String) {
        if self.aborted.insert(key, reason).is_none() {
            self.aborted_order.push_back(key);
        }
        if let Some(oldest) = (self.aborted_order.len() > ABORTED_MAX)
            .then(|| self.aborted_order.pop_front())
            .flatten()
        {
            self.aborted.remove(&oldest);
        }
    }
}

impl Shard {
    pub(super) fn label_owner(&self, key: LabelKey) -> usize {
        self.context.slots.owner(key.slot())
    }

    fn label_mailbox(&self, key: LabelKey) -> &Mailbox<ToShard> {
        &self.context.shards[self.label_owner(key)]
    }

    /// Reserves a label for a plain load, on whichever shard owns it.
    pub async fn begin_label(&self, key: LabelKey) -> Result<Reservation, Refusal> {
        let answer = self.label_mailbox(key).call(|reply| ToShard::BeginLabel(key, reply)).await;
        answer.unwrap_or(Err(Refusal::Stopping))
    }

    /// Frees a reserved label for another try.
    pub async fn abort_label(&self, key: LabelKey, began: Stamp, reason: String) {
        let _ = self
            .label_mailbox(key)
            .call(|reply| ToShard::AbortLabel(key, began, reason, reply))
            .await;
    }

    /// Aborts the plain load or the transaction that has this label, or says why not.
    pub async fn cancel_label(&self, key: LabelKey) -> Result<Result<(), &'static str>, Stopped> {
        self.label_mailbox(key).call(|reply| ToShard::CancelLabel(key, reply)).await
    }

    /// The state of a caller's label, or of a generated one.
    pub async fn label_state(
        &self,
        database: DatabaseId,
        label: &str,
    ) -> Result<TxnState, Stopped> {
        let key = LabelKey::new(database, label);
        let own_state =
            self.label_mailbox(key).call(|reply| ToShard::QueryLabel(key, reply)).await?;
        let (write, without_table) = match (own_state, GeneratedLabel::parse(label)) {
            (LabelState::Logged(write), _) => (write, TxnState::Aborted(TABLE_DROPPED.into())),
            (LabelState::Other(TxnState::Unknown), Some(generated)) => {
                (generated, TxnState::Unknown)
            }
            (LabelState::Other(state), _) => return Ok(state),
        };
        let state =
            self.context.coordinator.call(|reply| ToCoordinator::QueryWrite(write, reply)).await?;
        Ok(state.unwrap_or(without_table))
    }

    pub(super) fn begin_label_here(&self, key: LabelKey) -> Result<Reservation, Refusal> {
        self.check_label_unused(key)?;
        if self.labels.borrow().running.contains_key(&key) {
            return Err(Refusal::LabelInUse { is_finished: false });
        }
        Ok(self.reserve_label(key))
    }

    pub(super) fn reserve_label(&self, key: LabelKey) -> Reservation {
        let (began, (end, ended)) =
            (self.stamper.borrow_mut().stamp(self.now()), oneshot::channel());
        self.labels.borrow_mut().running.insert(key, (began, end));
        Reservation::new(began, ended)
    }

    pub(super) async fn cancel_label_here(&self, key: LabelKey) -> Result<(), &'static str> {
        if self.transactions.state_of(key).is_some() {
            let cancel = Action::Abort(Refusal::cancelled().to_string());
            let aborted = self.act_here(TxnName::Label(key), cancel).await;
            return aborted.map(drop).map_err(|_| "the transaction cannot be cancelled now");
        }
        self.check_label_unused(key)
            .map_err(|_| "the load is committed, and cannot be cancelled")?;
        let has_failed = self.failure_of(key).is_some();
        let mut labels = self.labels.borrow_mut();
        match labels.running.get(&key) {
            Some(&(began, _)) => labels.abort(key, began, Refusal::cancelled().to_string()),
            None if has_failed => {}
            None => return Err("no load with this label is running"),
        }
        Ok(())
    }

    /// A label goes with its table: a caller who is told that it is used stops trying.
    fn live_label(&self, key: LabelKey) -> Option<LabelEntry> {
        let (store, now) = (&self.labels.borrow().store, self.now());
        let is_live = |entry: &&LabelEntry| self.tables.has_tag(entry.table);
        let committed = || {
            let entry = store.get(key.of_last_transaction(), now).filter(is_live)?;
            let (_, state, _) = self.outcome_of(TxnName::Id(TxnId(entry.fingerprint)))?;
            (state == TxnState::Committed).then_some(entry)
        };
        store.get(key, now).filter(is_live).or_else(committed).copied()
    }

    /// Why the label's last load or transaction was aborted, if it was.
    fn failure_of(&self, key: LabelKey) -> Option<String> {
        let of_transaction = || match self.outcome_of(TxnName::Label(key))? {
            (_, TxnState::Aborted(reason), _) => Some(reason),
            _ => None,
        };
        self.labels.borrow().failure(key).map(str::to_owned).or_else(of_transaction)
    }

    pub(super) fn check_label_unused(&self, key: LabelKey) -> Result<(), Refusal> {
        match self.live_label(key) {
            // For the same reason, "finished" must mean durable.
            Some(entry) => {
                Err(Refusal::LabelInUse { is_finished: entry.stamp <= self.log.durable() })
            }
            None => Ok(()),
        }
    }

    pub(super) fn label_state_here(&self, key: LabelKey) -> LabelState {
        let labels = self.labels.borrow();
        LabelState::Other(match self.live_label(key) {
            Some(LabelEntry { table, stamp, .. }) if stamp <= self.log.durable() => {
                return LabelState::Logged(GeneratedLabel {
                    scope: LabelScope::Request,
                    table,
                    stamp,
                    node: None,
                });
            }
            Some(_) => TxnState::Open,
            None if labels.running.contains_key(&key) => {
                self.transactions.state_of(key).unwrap_or(TxnState::Open)
            }
            None => self.failure_of(key).map_or(TxnState::Unknown, TxnState::Aborted),
        })
    }
}
