//! Moves transactions' rows from memory to the sink's staging, or to the spool.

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
/// A spill that takes longer may be waiting for a hung disk, and must not hold up a decision.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Shard {
    /// Starts to spill the largest transaction, if all together hold more than their share.
    pub(super) fn spill_if_crowded(&self) {
        if self.transactions.unspilled.get()
            >= UNSPILLED_COST_MAX.min(self.context.memory.backlog / 8)
        {
            self.spill_largest();
        }
    }

    pub(super) fn spill_largest(&self) {
        let row_cost = |transaction: &Rc<Transaction>| transaction.sizes.get().row_cost;
        let all = self.transactions.by_id.borrow();
        let candidates = all.values().filter(|each| !each.is_spilling.get() && row_cost(each) > 0);
        let largest = candidates.max_by_key(|each| row_cost(each)).cloned();
        drop(all);
        if let Some(transaction) = largest {
            transaction.is_spilling.set(true);
            self.transactions.unspilled.update(|cost| cost - row_cost(&transaction));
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
        let mut additions = turn.additions.borrow().clone();
        additions.sort_by_key(|addition| addition.table);
        let (mut spilled, mut new_parts) = (Vec::new(), Vec::new());
        // Each table's order is kept: rows between two staged loads make a part between them.
        let is_one_run = |left: &Addition, right: &Addition| {
            left.table == right.table && left.content.is_staged() == right.content.is_staged()
        };
        let write_parts = async {
            for run in additions.chunk_by(is_one_run) {
                if run[0].content.is_staged() {
                    spilled.extend_from_slice(run);
                } else {
                    new_parts.push(self.stage_run(run).await?);
                    spilled.extend(new_parts.last().cloned());
                }
            }
            Ok(())
        };
        let give_way = async {
            sleep(PATIENCE).await;
            while turn.decisions_waiting.get() == 0 {
                sleep(PATIENCE / 10).await;
            }
            Err(Refusal::cannot_stage("the sink is slow, and a decision is waiting"))
        };
        let mut outcome = futures_lite::future::or(write_parts, give_way).await;
        if outcome.is_ok() {
            let terms = turn.terms.borrow().clone();
            outcome = self.restate(turn, terms, spilled).await.map(drop);
        }
        outcome.inspect_err(|_| self.discard(&new_parts))
    }

    /// `run` is rows of one table.
    async fn stage_run(&self, run: &[Addition]) -> Result<Addition, Refusal> {
        let has_rows = run.iter().any(|rows| !rows.content.bytes().is_empty());
        // Even without rows, or once dropped, a table stays one of the transaction's.
        let Some(table) = self.tables.by_id(run[0].table).filter(|_| has_rows) else {
            return Ok(note(run[0].table, Bytes::new()));
        };
        let change = |Addition { schema_version, content, .. }: &Addition| Change {
            stamp: Stamp::ZERO,
            schema_version: *schema_version,
            content: content.clone(),
        };
        let (table, changes): (_, Vec<_>) = (table.definition(), run.iter().map(change).collect());
        // The shard that decoded them may have heard of an `ALTER TABLE` a moment before this one.
        if run.iter().any(|rows| rows.schema_version > table.schema_version) {
            return Err(Refusal::cannot_stage("the table is being altered"));
        }
        let part = self.apply(&table, &changes).await.map_err(Refusal::cannot_stage)?;
        Ok(Addition::to(&table, Content::Staged(part)))
    }
}
