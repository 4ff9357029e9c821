//! Takes one table's batches from their cut to their commit.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use millrace_core::{Change, LabelScope, Push, Slice, Stamp, TableId, TxnId, TxnState};
use millrace_schema::Table;

use super::{Coordinator, TABLE_DROPPED};
use crate::context::Context;
use crate::messages::ToShard;
use crate::recovery::TableSeed;
use crate::runtime::condition::Condition;
use crate::runtime::within;
use crate::sink::{Committer, Part, Sink, SinkError, Summary};
use crate::status::TableStatus;

/// A slice below this size is not worth a file of its own.
const OWN_FILE_COST_MIN: usize = 16 << 20;
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(100);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(2);

/// The coordinator's view of one table.
pub(super) struct Publisher {
    pub id: TableId,
    table: RefCell<Arc<Table>>,
    /// Absent while a side thread has it, and after a failure.
    committer: Cell<Option<Box<dyn Committer>>>,
    summary: Cell<Summary>,
    /// Every write stamped up to here is visible.
    position: Cell<Stamp>,
    /// See [`Slice::unfinished`].
    unfinished: Cell<Option<Stamp>>,
    /// Why the batch in flight cannot be published.
    stall: RefCell<Option<String>>,
    is_publishing: Cell<bool>,
    is_dropped: Cell<bool>,
    changed: Condition,
}

/// One table's writes between two cuts.
struct Batch {
    /// Rows to write, by the shard that is to write them, each in stamp order.
    rows: Vec<(usize, Arc<[Change]>)>,
    /// Loads that are in the sink already.
    staged: Vec<Change>,
    /// Parts that the last attempt wrote, and may or may not have committed.
    written: Vec<Part>,
}

impl Batch {
    /// Large slices are written where they are. The rest go to the shard with most of them. For a
    /// sink that `takes_rows` itself, staged loads keep their places among the rows.
    fn gather(mut slices: Vec<(usize, Slice)>, takes_rows: bool) -> Self {
        slices.sort_by_key(|(_, slice)| std::cmp::Reverse(slice.cost));
        let (mut rows, mut staged) = (Vec::<(usize, Vec<Change>)>::new(), Vec::new());
        for (shard, Slice { mut changes, cost, .. }) in slices {
            staged
                .extend(changes.extract_if(.., |change| change.content.is_staged() && !takes_rows));
            changes.retain(|change| !change.content.bytes().is_empty());
            match rows.last_mut() {
                Some((_, gathered)) if cost < OWN_FILE_COST_MIN => gathered.append(&mut changes),
                _ if changes.is_empty() => {}
                _ => rows.push((shard, changes)),
            }
        }
        let in_order = |(shard, mut changes): (usize, Vec<Change>)| {
            changes.sort_by_key(|change| change.stamp);
            (shard, changes.into())
        };
        Self { rows: rows.into_iter().map(in_order).collect(), staged, written: Vec::new() }
    }

    /// The cut's stamp, moved back to its last write. It divides the writes just as the cut does,
    /// and the log always has it, so no later run of the clock can start before it.
    fn position(&self) -> Stamp {
        let last_rows = self.rows.iter().filter_map(|(_, changes)| changes.last());
        last_rows.chain(&self.staged).map(|change| change.stamp).max().unwrap_or(Stamp::ZERO)
    }

    fn in_stamp_order(&self) -> Vec<Change> {
        let rows = self.rows.iter().flat_map(|(_, changes)| changes.iter());
        let mut all: Vec<_> = rows.cloned().collect();
        all.sort_by_key(|change| change.stamp);
        all
    }

    /// Leaves out what a table at `position` has already.
    fn skip_through(&mut self, position: Stamp) {
        self.staged.retain(|change| change.stamp > position);
        for (_, changes) in &mut self.rows {
            let skipped = changes.partition_point(|change| change.stamp <= position);
            if skipped > 0 {
                *changes = changes[skipped..].into();
            }
        }
        self.rows.retain(|(_, changes)| !changes.is_empty());
    }
}

impl Publisher {
    pub fn new(seed: TableSeed) -> Self {
        let summary =
            seed.committer.as_ref().map(|committer| committer.summary()).unwrap_or_default();
        Self {
            id: seed.table.id,
            table: seed.table.into(),
            committer: Cell::new(seed.committer),
            summary: Cell::new(summary),
            position: Cell::new(summary.position),
            unfinished: Cell::new(seed.unfinished),
            stall: RefCell::new(None),
            is_publishing: Cell::new(false),
            is_dropped: Cell::new(false),
            changed: Condition::default(),
        }
    }

    pub fn table(&self) -> Arc<Table> {
        self.table.borrow().clone()
    }

    /// The sink learns of it with the next commit.
    pub fn redefine(&self, table: Arc<Table>) {
        self.table.replace(table);
    }

    pub fn position(&self) -> Stamp {
        self.position.get()
    }

    /// The state of the durable write with this stamp, or of the transaction that it opened.
    pub fn state(&self, stamp: Stamp, scope: LabelScope) -> TxnState {
        let has_stragglers =
            scope != LabelScope::Request && self.unfinished.get().is_some_and(|from| from <= stamp);
        if stamp <= self.position() && !has_stragglers {
            return TxnState::Visible;
        }
        self.stall.borrow().clone().map_or(TxnState::Committed, TxnState::Stalled)
    }

    /// Waits until the writes up to `stamp` are visible, or cannot be for now.
    pub async fn await_settled(&self, stamp: Stamp) {
        self.changed
            .until(|| self.is_dropped.get() || self.state(stamp, LabelScope::Request).ends_wait())
            .await;
    }

    /// Gives up the batch in flight, and waits until nothing of it touches the table.
    pub async fn retire(&self) {
        self.is_dropped.set(true);
        self.changed.notify();
        self.changed.until(|| !self.is_publishing.get()).await;
    }

    pub fn status(&self, sink: &dyn Sink) -> TableStatus {
        let Summary { version, files, rows, .. } = self.summary.get();
        let (name, location) = (self.table().spec.name.to_string(), sink.location(&self.table()));
        TableStatus { name, location, version, files, rows, stalled: self.stall.borrow().clone() }
    }

    /// Returns whether it made a commit.
    async fn attempt(&self, context: &Context, batch: &mut Batch) -> Result<bool, SinkError> {
        let mut committer = match self.committer.take() {
            Some(committer) => committer,
            None => self.reopen(context, batch).await?,
        };
        // The table has some of the batch if it could not be opened at start-up, and all of it if
        // the last attempt failed after its commit had landed.
        batch.skip_through(committer.summary().position);
        let has_work = !batch.rows.is_empty() || !batch.staged.is_empty();
        if has_work {
            let (parts, changes) = if context.store.is_spooled() {
                (Vec::new(), batch.in_stamp_order())
            } else {
                self.apply(context, batch).await?;
                let staged = batch.staged.iter().map(|change| change.content.bytes());
                (batch.written.iter().chain(staged).cloned().collect(), Vec::new())
            };
            // Read after the rows are written, so that it has every column that they have.
            let (store, table, position) = (context.store.clone(), self.table(), batch.position());
            let commit = move || {
                store
                    .commit(&mut *committer, &table, position, &parts, &changes)
                    .map(|()| committer)
            };
            committer = context.pool.run(commit).await?;
        }
        self.summary.set(committer.summary());
        self.committer.set(Some(committer));
        Ok(has_work)
    }

    async fn reopen(
        &self,
        context: &Context,
        batch: &mut Batch,
    ) -> Result<Box<dyn Committer>, SinkError> {
        let (store, table, position) = (context.store.clone(), self.table(), batch.position());
        let written = batch.written.clone();
        let opened = context.pool.run(move || {
            let committer = store.sink.open(&table)?;
            // Only now is it certain that no commit names them.
            if committer.summary().position < position {
                written.iter().for_each(|part| store.staging().discard(&table, part));
            }
            Ok::<_, SinkError>(committer)
        });
        opened.await.inspect(|_| batch.written.clear())
    }

    async fn apply(&self, context: &Context, batch: &mut Batch) -> Result<(), SinkError> {
        let mut coming = Vec::new();
        for (shard, changes) in batch.rows.iter().cloned() {
            coming.push(
                context.shards[shard]
                    .ask(|reply| ToShard::Apply(self.table(), changes, reply))
                    .await,
            );
        }
        let mut outcome = Ok(());
        for applied in coming {
            match applied.await.unwrap_or_else(|_| Err("the node is stopping".into())) {
                Ok(part) => batch.written.push(part),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn upkeep(&self, context: &Context) {
        let Some(mut committer) = self.committer.take() else { return };
        match context.pool.run(move || committer.upkeep().map(|()| committer)).await {
            Ok(committer) => self.committer.set(Some(committer)),
            Err(error) => tracing::warn!(table = %self.table().spec.name, %error, "upkeep failed"),
        }
    }
}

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
            committed = self
                .commit_with_retries(
                    publisher,
                    Batch::gather(slices, self.context.store.is_spooled()),
                    &awaited,
                )
                .await;
            if committed.is_some() {
                publisher.position.set(cut.max(publisher.position()));
                publisher.unfinished.set(unfinished);
                publisher.changed.notify();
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
        if committed_at.is_some() {
            publisher.upkeep(&self.context).await;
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
            match publisher.attempt(&self.context, &mut batch).await {
                Ok(made_commit) => {
                    if publisher.stall.take().is_some() {
                        tracing::info!(%table, "publishing again");
                    }
                    if !spooled.is_empty() {
                        let (store, table) = (self.context.store.clone(), publisher.table());
                        drop(self.context.pool.run(move || store.free_spooled(&table, &spooled)));
                    }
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

    fn push_to_all(&self, txns: &[TxnId], state: &TxnState) {
        txns.iter().for_each(|&txn| self.push(Push { txn, state: state.clone() }));
    }
}

#[cfg(test)]
mod tests {
    use millrace_core::Content;

    use super::*;

    fn slice(cost: usize, stamps: &[u64]) -> Slice {
        let change = |&stamp| Change { stamp: Stamp(stamp), content: Content::Rows("rows".into()) };
        Slice { changes: stamps.iter().map(change).collect(), cost, ..Slice::default() }
    }

    fn plan(batch: &Batch) -> Vec<(usize, Vec<u64>)> {
        let stamps = |changes: &[Change]| changes.iter().map(|change| change.stamp.0).collect();
        batch.rows.iter().map(|(shard, changes)| (*shard, stamps(changes))).collect()
    }

    #[test]
    fn small_slices_make_one_file_in_stamp_order() {
        let batch = Batch::gather(
            vec![(0, slice(10, &[2, 5])), (1, slice(30, &[1, 4])), (2, slice(20, &[3]))],
            false,
        );
        assert_eq!(plan(&batch), [(1, vec![1, 2, 3, 4, 5])]);
    }

    #[test]
    fn large_slices_stay_where_they_are_and_replay_skips_what_the_table_has() {
        let large = OWN_FILE_COST_MIN;
        let mut batch = Batch::gather(
            vec![(0, slice(large + 1, &[1, 2])), (1, slice(large, &[4])), (2, slice(1, &[3]))],
            false,
        );
        assert_eq!(plan(&batch), [(0, vec![1, 2]), (1, vec![3, 4])]);
        batch.skip_through(Stamp(3));
        assert_eq!((plan(&batch), batch.position()), (vec![(1, vec![4])], Stamp(4)));
    }
}
