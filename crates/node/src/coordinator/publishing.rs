//! Takes one table's batch from its cut to its commit.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use millrace_core::{Change, Content, Push, Slice, Stamp, TableId, TxnId, TxnState};
use millrace_table::TableError;

use super::batch::Batch;
use super::publisher::Publisher;
use super::{Coordinator, TABLE_DROPPED};
use crate::messages::ToShard;
use crate::runtime::within;
use crate::sink::SinkError;

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(100);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(2);
/// A smaller batch takes too little memory to need a turn for merging.
const HEAVY_COST_MIN: usize = 1 << 20;
pub(super) const MERGE_TURN_LENGTH_MAX: Duration = Duration::from_secs(5);

impl Coordinator {
    /// Publishes the batch that `cut` closed, trying until it is in or the table is dropped.
    pub(super) async fn publish(
        self: Rc<Self>,
        id: TableId,
        cut: Stamp,
        slices: Vec<(usize, Slice)>,
    ) {
        let awaited: Vec<_> = slices.iter().filter_map(|(_, slice)| slice.awaited).collect();
        let costs: Vec<_> = slices.iter().map(|(shard, slice)| (*shard, slice.cost)).collect();
        let unfinished = slices.iter().filter_map(|(_, slice)| slice.unfinished).min();
        let publisher = self.table(id);
        let mut committed = None;
        if let Some(publisher) = &publisher {
            publisher.is_publishing.set(true);
            let batch = Batch::gather(slices, self.context.store.is_spooled(&publisher.table()));
            committed = self.commit_with_retries(publisher, batch, &awaited).await;
            if committed.is_some() {
                publisher.handle_published(cut, unfinished);
            }
        }
        let committed_at =
            committed.filter(|&made_commit| made_commit).map(|_| self.context.clock.now());
        let state = committed
            .map_or_else(|| TxnState::Aborted(TABLE_DROPPED.into()), |_| TxnState::Visible);
        self.push_to_all(&awaited, &state);
        for (shard, cost) in costs {
            self.context.shards[shard].send(ToShard::Release(id, cost)).await;
        }
        let Some(publisher) = publisher else { return };
        if let Some(committed_at) = committed_at {
            self.commit_latency.borrow_mut().record(committed_at.since(cut));
            publisher.follow_commit().await;
        }
        publisher.is_publishing.set(false);
        publisher.changed.notify();
        self.schedule.borrow_mut().handle_published(id, committed_at);
        self.timers_changed.notify();
    }

    /// Returns whether a commit was needed, or `None` if the table was dropped first.
    async fn commit_with_retries(
        &self,
        publisher: &Publisher,
        mut batch: Batch,
        awaited: &[TxnId],
    ) -> Option<bool> {
        let table = &publisher.table().spec.name;
        let among_rows = batch.rows.iter().flat_map(|(_, changes)| changes.iter());
        let spooled: Vec<_> =
            among_rows.filter(|change| change.content.is_staged()).cloned().collect();
        let mut pause = Duration::ZERO;
        while !publisher.is_dropped.get() {
            match self.attempt(publisher, &mut batch).await {
                Ok(made_commit) => {
                    if publisher.stall.take().is_some() {
                        tracing::info!(%table, "publishing again");
                    }
                    self.discard(publisher, spooled);
                    return Some(made_commit);
                }
                // One failure may be no more than another writer's commit, which reopening passes.
                Err(_) if pause.is_zero() => {}
                Err(error) => {
                    if publisher.stall.replace(Some(error.to_string())).is_none() {
                        tracing::error!(%table, %error, "cannot publish; its writes are kept, and tried again");
                        self.push_to_all(awaited, &TxnState::Stalled(error.to_string()));
                        publisher.changed.notify();
                    }
                    within(pause, publisher.changed.until(|| publisher.is_dropped.get())).await;
                }
            }
            pause = (pause * 2).clamp(RETRY_PAUSE_MIN, RETRY_PAUSE_MAX);
        }
        None
    }

    /// Returns whether it made a commit.
    async fn attempt(&self, publisher: &Publisher, batch: &mut Batch) -> Result<bool, SinkError> {
        let summary = publisher.certain_summary().await?;
        // The table has some of the batch if it could not be opened at start-up, and all of it if
        // the last attempt failed after its commit had landed.
        let is_landed = summary.position >= batch.position();
        let has_moved = batch.skip_through(summary.position);
        // Only now is it certain whether a commit names the parts of the last attempt, or ever can.
        if has_moved || !batch.is_in_doubt {
            let written = std::mem::take(&mut batch.written);
            self.discard(publisher, if is_landed { Vec::new() } else { written });
            batch.is_in_doubt = false;
        }
        // A replica commits its tables' definitions together with their rows.
        let table = publisher.table();
        if batch.is_empty()
            && (summary.schema_version >= table.schema_version || table.replica.is_some())
        {
            return Ok(false);
        }
        let (store, position) =
            (self.context.store.clone(), batch.position().max(summary.position));
        let is_spooled = store.is_spooled(&publisher.table());
        let changes =
            if is_spooled { batch.in_stamp_order() } else { self.apply(publisher, batch).await? };
        let cost = |change: &Change| {
            if change.content.is_staged() { HEAVY_COST_MIN } else { change.content.cost() }
        };
        let is_heavy = is_spooled && changes.iter().map(cost).sum::<usize>() >= HEAVY_COST_MIN;
        let buckets = publisher.buckets();
        let _turn = match self.context.role.membership() {
            Some(_) => Some(self.offer_turns.take().await),
            None => None,
        };
        let commit = publisher.with_committer(move |committer, table| {
            store.commit(committer, table, position, buckets, &changes)
        });
        let rows = if is_heavy {
            self.merge_turns.run(MERGE_TURN_LENGTH_MAX, commit).await
        } else {
            commit.await
        };
        if let Err(error) = &rows {
            batch.is_in_doubt |= matches!(error.downcast_ref(), Some(TableError::InDoubt(_)));
        }
        publisher.handle_committed(rows?);
        Ok(true)
    }

    /// Has the shards write the batch's rows, and returns all of its parts.
    async fn apply(
        &self,
        publisher: &Publisher,
        batch: &mut Batch,
    ) -> Result<Vec<Change>, SinkError> {
        if batch.is_in_doubt {
            return Ok(batch.parts());
        }
        let (table, mut coming) = (publisher.table(), Vec::new());
        for (shard, changes) in batch.rows.iter().cloned() {
            let apply = |reply| ToShard::Apply(Arc::clone(&table), changes, reply);
            coming.push(self.context.shards[shard].ask(apply).await);
        }
        let (mut outcome, stamp, schema_version) = (Ok(()), batch.position(), table.schema_version);
        for applied in coming {
            match applied.await.unwrap_or_else(|_| Err("the node is stopping".into())) {
                Ok(part) => batch.written.push(Change {
                    stamp,
                    schema_version,
                    content: Content::Staged(part),
                }),
                Err(error) => outcome = Err(error),
            }
        }
        outcome.map(|()| batch.parts())
    }

    fn discard(&self, publisher: &Publisher, staged: Vec<Change>) {
        if !staged.is_empty() {
            let (store, table) = (self.context.store.clone(), publisher.table());
            // The parts alone, so that what the changes have claimed is free at once.
            let parts: Vec<_> =
                staged.iter().map(|change| change.content.bytes().to_vec().into()).collect();
            drop(
                self.context
                    .pool
                    .run(move || parts.iter().for_each(|part| store.discard(&table, part))),
            );
        }
    }

    fn push_to_all(&self, txns: &[TxnId], state: &TxnState) {
        txns.iter().for_each(|&txn| self.push(Push { txn, state: state.clone() }));
    }
}
