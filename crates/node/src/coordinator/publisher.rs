//! The coordinator's view of one table, and its one way to the table's committer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use millrace_core::{Epoch, LabelScope, Scaler, Stamp, TableId, TxnState};
use millrace_schema::Table;
use millrace_table::Lag;

use super::TABLE_DROPPED;
use super::upkeep::Chores;
use crate::context::Context;
use crate::recovery::TableSeed;
use crate::runtime::condition::Condition;
use crate::runtime::spawn;
use crate::runtime::turns::Turns;
use crate::sink::{Committer, SinkError, Summary, as_delta};
use crate::status::TableStatus;

pub(super) struct Publisher {
    pub id: TableId,
    context: Arc<Context>,
    table: RefCell<Arc<Table>>,
    /// Absent while a side thread has it, and after a failure.
    committer: Cell<Option<Box<dyn Committer>>>,
    committer_turns: Turns,
    summary: Cell<Summary>,
    /// Its share of the key budget.
    pub keys: Cell<u64>,
    /// Of its duplications.
    pub lags: RefCell<Vec<Lag>>,
    /// After a failure, a commit may have landed that the summary does not show.
    is_summary_certain: Cell<bool>,
    /// Every write stamped up to here is visible.
    position: Cell<Stamp>,
    /// See [`millrace_core::Slice::unfinished`].
    unfinished: Cell<Option<Stamp>>,
    /// When the first write was heard of: of the open batch, and of the one in flight.
    first_writes: [Cell<Option<Stamp>>; 2],
    scaler: RefCell<Scaler>,
    pub chores: Chores,
    /// Why the batch in flight cannot be published.
    pub stall: RefCell<Option<String>>,
    pub is_publishing: Cell<bool>,
    pub is_dropped: Cell<bool>,
    pub changed: Condition,
}

fn lags_of(committer: &mut dyn Committer) -> Vec<Lag> {
    as_delta(committer).map(|delta| delta.lags()).unwrap_or_default()
}

impl Publisher {
    pub fn new(
        context: Arc<Context>,
        TableSeed { table, mut committer, unfinished }: TableSeed,
    ) -> Self {
        let summary = committer.as_ref().map(|committer| committer.summary());
        let scaler =
            Scaler::new(table.spec.layout.buckets, context.slots.shards(), context.clock.now());
        let publisher = Self {
            id: table.id,
            context,
            table: table.into(),
            lags: committer.as_deref_mut().map(lags_of).unwrap_or_default().into(),
            committer: Cell::new(committer),
            committer_turns: Turns::new(1),
            summary: Cell::default(),
            keys: Cell::new(0),
            is_summary_certain: summary.is_some().into(),
            position: summary.unwrap_or_default().position.into(),
            unfinished: unfinished.into(),
            first_writes: [unfinished.into(), None.into()],
            scaler: scaler.into(),
            chores: Chores::default(),
            stall: RefCell::new(None),
            is_publishing: Cell::new(false),
            is_dropped: Cell::new(false),
            changed: Condition::default(),
        };
        publisher.set_summary(summary.unwrap_or_default());
        publisher
    }

    pub fn table(&self) -> Arc<Table> {
        self.table.borrow().clone()
    }

    /// The sink learns of it with the next commit, which is also the first of a new epoch.
    pub fn redefine(&self, table: Arc<Table>) {
        let buckets = table.spec.layout.buckets;
        if self.table.replace(table).spec.layout.buckets != buckets {
            self.scaler.borrow_mut().handle_stated(buckets, self.context.clock.now());
        }
        self.wake_upkeep();
    }

    pub fn position(&self) -> Stamp {
        self.position.get()
    }

    pub fn epoch(&self) -> Epoch {
        self.scaler.borrow().epoch()
    }

    /// How many threads a commit may use.
    pub fn buckets(&self) -> usize {
        self.epoch().buckets.min(self.context.slots.shards())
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

    /// Gives up the batch and the chore in flight, and waits until nothing touches the table.
    pub async fn retire(&self) {
        self.set_summary(Summary::default());
        self.is_dropped.set(true);
        self.chores.cancel();
        self.changed.notify();
        self.changed.until(|| !self.is_publishing.get() && !self.chores.is_running.get()).await;
        let _turn = self.committer_turns.take().await;
        let committer = self.committer.take();
        self.context.pool.run(|| drop(committer)).await;
    }

    pub fn status(&self) -> TableStatus {
        let (Summary { version, files, rows, masked_rows, .. }, table) =
            (self.summary.get(), self.table());
        TableStatus {
            name: table.spec.name.to_string(),
            location: self.context.store.sink.location(&table),
            version,
            files,
            rows,
            masked_rows,
            epoch: self.epoch().number,
            buckets: self.epoch().buckets as u64,
            unpublished_ms: self.unpublished_for().as_millis() as u64,
            stalled: self.stall.borrow().clone(),
        }
    }

    fn unpublished_for(&self) -> Duration {
        let oldest = self.first_writes.iter().filter_map(Cell::get).min();
        self.context.clock.now().since(oldest.unwrap_or(Stamp::NEVER))
    }

    pub fn handle_notice(&self) {
        self.first_writes[0].update(|first| first.or_else(|| Some(self.context.clock.now())));
    }

    pub fn handle_cut(&self) {
        self.first_writes[1].set(self.first_writes[0].take());
    }

    fn set_summary(&self, summary: Summary) {
        self.summary.set(summary);
        let has_keys = self.table.borrow().spec.layout.is_keyed() && !self.is_dropped.get();
        let keys = if has_keys { summary.rows } else { 0 };
        self.context.keys.handle_indexed(self.keys.replace(keys), keys);
    }

    /// As of the last commit that is known to have landed.
    pub fn summary(&self) -> Summary {
        self.summary.get()
    }

    /// Runs `job` on a side thread, after those that came before it. The table is opened first if it
    /// has not been since the last failure. The future must run to its end.
    pub async fn with_committer<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut dyn Committer, &Arc<Table>) -> Result<T, SinkError> + Send + 'static,
    ) -> Result<T, SinkError> {
        let _turn = self.committer_turns.take().await;
        if self.is_dropped.get() {
            return Err(TABLE_DROPPED.into());
        }
        let (store, table, committer) =
            (self.context.store.clone(), self.table(), self.committer.take());
        let ownership =
            self.context.role.ownership().filter(|_| table.takes_blind_appends()).cloned();
        let done = self.context.pool.run(move || {
            let _hold = ownership.as_ref().map(|ownership| ownership.hold(table.id));
            let mut committer = committer.map_or_else(|| store.sink.open(&table), Ok)?;
            let value = job(&mut *committer, &table)?;
            Ok::<_, SinkError>((committer.summary(), committer, value))
        });
        let done = done.await;
        self.is_summary_certain.set(done.is_ok());
        let (summary, mut committer, value) = done?;
        self.lags.replace(lags_of(&mut *committer));
        if summary.version != self.summary.get().version {
            self.changed.notify();
        }
        self.set_summary(summary);
        self.committer.set(Some(committer));
        Ok(value)
    }

    pub async fn certain_summary(&self) -> Result<Summary, SinkError> {
        if !self.is_summary_certain.get() {
            self.with_committer(|_, _| Ok(())).await?;
        }
        Ok(self.summary.get())
    }

    /// A commit has merged so many rows.
    pub fn handle_committed(&self, rows: u64) {
        self.scaler.borrow_mut().handle_batch(rows, self.context.clock.now());
    }

    /// The same for a commit of rows that did not come through the log.
    pub fn handle_committed_apart(self: &Rc<Self>, rows: u64) {
        self.handle_committed(rows);
        let this = self.clone();
        spawn(async move { this.follow_commit().await });
    }

    /// All up to `cut` is visible.
    pub fn handle_published(&self, cut: Stamp, unfinished: Option<Stamp>) {
        self.position.set(cut.max(self.position()));
        self.unfinished.set(unfinished);
        self.first_writes[1].take();
        self.changed.notify();
    }

    /// What a commit's waiters need not wait for.
    pub async fn follow_commit(&self) {
        let shares_table = self.context.role.ownership().is_some();
        let followed = self.with_committer(move |committer, table| {
            if let Some(delta) = as_delta(committer).filter(|_| shares_table) {
                delta.refresh(table)?;
            }
            committer.upkeep()?;
            Ok(as_delta(committer).is_some_and(|delta| delta.is_chore_overdue()))
        });
        match followed.await {
            Ok(true) => self.chores.hurry(),
            Err(error) if !self.is_dropped.get() => {
                tracing::warn!(table = %self.table().spec.name, %error, "upkeep failed")
            }
            _ => {}
        }
        self.wake_upkeep();
    }

    /// Has the table's upkeep look for work.
    pub fn wake_upkeep(&self) {
        self.chores.may_be_due.set(true);
        self.changed.notify();
    }
}
