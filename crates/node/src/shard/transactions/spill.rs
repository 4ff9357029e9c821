//! Moves transactions' rows from memory to the sink's staging.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use millrace_core::{Change, Content, Stamp};

use super::growth::note;
use super::transaction::{Transaction, Turn};
use crate::load::{Addition, Refusal};
use crate::runtime::{sleep, spawn};
use crate::shard::Shard;

/// More would only make the log's checkpoints copy more.
const UNSPILLED_COST_MAX: usize = 64 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Shard {
    /// Starts to spill the largest transaction, if all together hold more than their share.
    pub(super) fn spill_if_crowded(&self) {
        let unspilled = &self.transactions.unspilled;
        if unspilled.get() < UNSPILLED_COST_MAX.min(self.context.memory.backlog / 8) {
            return;
        }
        let all = self.transactions.by_id.borrow();
        let candidates = all.values().filter(|each| !each.is_spilling.get());
        let largest = candidates.max_by_key(|each| each.sizes.get().row_cost).cloned();
        drop(all);
        if let Some(transaction) = largest {
            transaction.is_spilling.set(true);
            unspilled.update(|cost| cost - transaction.sizes.get().row_cost);
            spawn(self.shared().spill_in_turn(transaction));
        }
    }

    /// While it fails, the rows stay in memory, and so hold back further ones.
    async fn spill_in_turn(self: Rc<Self>, transaction: Rc<Transaction>) {
        if let Some(turn) = transaction.clone().take_turn(self.admission_wait()).await
            && !turn.is_decided.get()
            && let Err(refusal) = self.spill(&turn).await
        {
            drop(turn);
            tracing::warn!(txn = %transaction.id, %refusal, "cannot spill a transaction");
            sleep(RETRY_PAUSE).await;
        }
        transaction.is_spilling.set(false);
        self.transactions.unspilled.update(|cost| cost + transaction.sizes.get().row_cost);
        self.spill_if_crowded();
    }

    /// Afterwards the whole transaction fits in one write to the log.
    pub(super) async fn spill_if_too_large_to_log(&self, turn: &Turn) -> Result<(), Refusal> {
        let is_too_large = turn.sizes.get().row_cost > self.context.config.inline_size_max();
        if is_too_large { self.spill(turn).await } else { Ok(()) }
    }

    async fn spill(&self, turn: &Turn) -> Result<(), Refusal> {
        let (mut kept, mut rows) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for addition in turn.additions.borrow().iter().cloned() {
            match addition.content {
                Content::Staged(_) => kept.push(addition),
                content => rows
                    .entry(addition.table)
                    .or_default()
                    .push(Change { stamp: Stamp::ZERO, content }),
            }
        }
        let mut parts = Vec::new();
        let spilled = async {
            for (id, changes) in rows {
                let has_rows = changes.iter().any(|change| !change.content.bytes().is_empty());
                let table =
                    self.tables.by_id(id).filter(|_| has_rows).map(|each| each.definition());
                // Even without rows, or once dropped, a table stays one of the transaction's.
                let Some(table) = table else {
                    parts.push(note(id, Bytes::new()));
                    continue;
                };
                let part = self.apply(&table, &changes).await.map_err(Refusal::cannot_stage)?;
                let (schema_version, content) = (table.schema_version, Content::Staged(part));
                parts.push(Addition { table: id, schema_version, content });
            }
            let terms = turn.terms.borrow().clone();
            self.restate(turn, terms, [&kept[..], &parts].concat()).await
        };
        spilled.await.map(drop).inspect_err(|_| parts.iter().for_each(|part| part.discard(self)))
    }
}
