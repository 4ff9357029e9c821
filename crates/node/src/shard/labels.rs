//! The life of a caller's label, on the shard that owns it.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use millrace_core::{DatabaseId, GeneratedLabel, LabelKey, LabelScope, LabelStore, TxnState};

use super::Shard;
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

pub(super) struct Labels {
    pub store: LabelStore,
    /// Plain loads whose bodies are being read. Each has a connection, which bounds them.
    running: HashSet<LabelKey>,
    aborted: HashMap<LabelKey, String>,
    aborted_order: VecDeque<LabelKey>,
}

impl Labels {
    pub fn new(store: LabelStore) -> Self {
        let (running, aborted, aborted_order) = Default::default();
        Self { store, running, aborted, aborted_order }
    }

    /// The load that began with this label is logged.
    pub fn finish(&mut self, key: LabelKey) {
        self.running.remove(&key);
    }

    pub fn abort(&mut self, key: LabelKey, reason: String) {
        self.running.remove(&key);
        if self.aborted.insert(key, reason).is_none() {
            self.aborted_order.push_back(key);
        }
        if let Some(oldest) =
            self.aborted_order.front().filter(|_| self.aborted.len() > ABORTED_MAX)
        {
            self.aborted.remove(oldest);
            self.aborted_order.pop_front();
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
    pub async fn begin_label(&self, key: LabelKey) -> Result<(), Refusal> {
        let answer = self.label_mailbox(key).call(|reply| ToShard::BeginLabel(key, reply)).await;
        answer.unwrap_or(Err(Refusal::stopping()))
    }

    /// Frees a reserved label for another try.
    pub async fn abort_label(&self, key: LabelKey, reason: String) {
        let _ = self.label_mailbox(key).call(|reply| ToShard::AbortLabel(key, reason, reply)).await;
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
            // Its table may have been dropped since.
            (LabelState::Logged(write), _) => (write, TxnState::Visible),
            (LabelState::Other(TxnState::Unknown), Some(generated)) => {
                (generated, TxnState::Unknown)
            }
            (LabelState::Other(state), _) => return Ok(state),
        };
        let state =
            self.context.coordinator.call(|reply| ToCoordinator::QueryWrite(write, reply)).await?;
        Ok(state.unwrap_or(without_table))
    }

    pub(super) fn begin_label_here(&self, key: LabelKey) -> Result<(), Refusal> {
        self.check_label_unused(key)?;
        let is_free = self.labels.borrow_mut().running.insert(key);
        is_free.then_some(()).ok_or(Refusal::LabelInUse { is_finished: false })
    }

    pub(super) fn check_label_unused(&self, key: LabelKey) -> Result<(), Refusal> {
        match self.labels.borrow().store.get(key, self.now()) {
            // "Finished" tells the caller to stop retrying, so it must mean durable.
            Some(entry) => {
                Err(Refusal::LabelInUse { is_finished: entry.stamp <= self.log.durable() })
            }
            None => Ok(()),
        }
    }

    pub(super) fn label_state_here(&self, key: LabelKey) -> LabelState {
        let labels = self.labels.borrow();
        LabelState::Other(match labels.store.get(key, self.now()) {
            Some(entry) if entry.stamp <= self.log.durable() => {
                return LabelState::Logged(GeneratedLabel {
                    scope: LabelScope::Request,
                    table: entry.table,
                    stamp: entry.stamp,
                });
            }
            Some(_) => TxnState::Prepare,
            None if labels.running.contains(&key) => TxnState::Prepare,
            None => labels.aborted.get(&key).cloned().map_or(TxnState::Unknown, TxnState::Aborted),
        })
    }
}
