//! One duplication: a session with its target after another, each shipping batch after batch.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_lite::future::or;
use millrace_schema::{Table, TableName};
use millrace_table::{Backlog, Progress, Received, Shipment};

use super::shipping::Shipping;
use super::staging::{Remainder, Staging};
use super::{DELTA_ONLY, StoredEdge};
use crate::coordinator::publisher::Publisher;
use crate::coordinator::{Coordinator, TABLE_DROPPED};
use crate::duplication::{Letter, Receipt, ShippingCounters};
use crate::runtime::condition::Condition;
use crate::runtime::{sleep, spawn};
use crate::sink::SinkError;
use crate::status::{DuplicationState, DuplicationStatus, ShippingStatus};

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(50);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(3);
/// After so many commits without a write of its own, a site tells the target that it has none. The
/// target keeps its tombstones until then.
const SILENT_COMMITS_MAX: u64 = 1024;

pub(in crate::coordinator) struct Edge {
    pub(super) name: String,
    pub(super) stored: StoredEdge,
    /// By shard.
    counters: Vec<Arc<ShippingCounters>>,
    state: Cell<DuplicationState>,
    last_error: RefCell<Option<String>>,
    /// Until it is committed.
    copy: Cell<CopyProgress>,
    copies: Cell<u64>,
    /// Where a copy ends. If its own receipt is lost, the next one tells whether it arrived.
    uncounted_copy: Cell<Option<Received>>,
    staging: RefCell<Staging>,
    /// What the target was last known to call the table.
    pub(super) name_at_target: RefCell<Option<TableName>>,
    retry_pause: Cell<Duration>,
    is_stopping: Cell<bool>,
    changed: Condition,
}

/// Its places are counts of the edge's shipped bytes.
#[derive(Clone, Copy, Default)]
struct CopyProgress {
    size: u64,
    /// `None` between tries.
    start: Option<u64>,
    end: u64,
}

impl Edge {
    /// It is paused.
    pub(super) fn new(name: String, stored: StoredEdge, shards: usize) -> Rc<Self> {
        let (last_error, copy, copies, retry_pause, is_stopping, changed) = Default::default();
        let (counters, state) =
            ((0..shards).map(|_| Arc::default()).collect(), DuplicationState::Paused.into());
        Rc::new(Self {
            name,
            stored,
            counters,
            state,
            last_error,
            copy,
            copies,
            uncounted_copy: Cell::default(),
            staging: RefCell::default(),
            name_at_target: RefCell::default(),
            retry_pause,
            is_stopping,
            changed,
        })
    }

    pub(super) fn start(self: &Rc<Self>, coordinator: &Rc<Coordinator>) {
        self.state.set(DuplicationState::Connecting);
        self.retry_pause.set(Duration::ZERO);
        spawn(self.clone().run(coordinator.clone()));
    }

    /// Returns whether it was running.
    pub(super) async fn stop(&self) -> bool {
        let was_running = self.state.get() != DuplicationState::Paused;
        self.is_stopping.set(true);
        self.changed.notify();
        self.changed.until(|| self.state.get() == DuplicationState::Paused).await;
        self.is_stopping.set(false);
        was_running
    }

    /// For waits that may be given up at any point, unlike work in the table.
    async fn unless_stopped<T>(
        &self,
        wait: impl Future<Output = Result<T, SinkError>>,
    ) -> Result<T, SinkError> {
        let stopped = async {
            self.changed.until(|| self.is_stopping.get()).await;
            Err("the duplication is stopping".into())
        };
        or(stopped, wait).await
    }

    async fn run(self: Rc<Self>, coordinator: Rc<Coordinator>) {
        let rest = async || {
            sleep(self.retry_pause.get()).await;
            Ok(())
        };
        while self.unless_stopped(rest()).await.is_ok() {
            let Err(error) = self.run_session(&coordinator).await;
            self.copy.update(|copy| CopyProgress { start: None, ..copy });
            if self.is_stopping.get() {
                break;
            }
            let cause = error.to_string();
            if self.last_error.replace(Some(cause.clone())).as_ref() != Some(&cause) {
                tracing::warn!(duplication = self.name, cause, "a duplication will try again");
            }
            self.state.set(DuplicationState::Retrying);
            self.retry_pause.update(|pause| (pause * 2).clamp(RETRY_PAUSE_MIN, RETRY_PAUSE_MAX));
        }
        self.state.set(DuplicationState::Paused);
        self.changed.notify();
    }

    /// Connects, and has the target make or check its table.
    pub(super) async fn introduce(
        &self,
        coordinator: &Coordinator,
        publisher: &Publisher,
    ) -> Result<(Shipping, Receipt, Arc<Table>), SinkError> {
        let mut shipping =
            Shipping::open(&coordinator.context, self.stored.settings.clone(), &self.counters)
                .await?;
        let table = publisher.table();
        let receipt = shipping.post(Letter::new(&table)).await?;
        Ok((shipping, receipt, table))
    }

    async fn run_session(&self, coordinator: &Coordinator) -> Result<Infallible, SinkError> {
        let publisher = coordinator.table(self.stored.table_id).ok_or(TABLE_DROPPED)?;
        // A replica's table may have a definition that its rows have yet to get.
        let is_settled = || publisher.summary().schema_version >= publisher.table().schema_version;
        let await_version = async |version| {
            let has_it = || publisher.summary().version >= version && is_settled();
            publisher.changed.until(|| has_it() || publisher.is_dropped.get()).await;
            Ok(())
        };
        publisher.certain_summary().await?;
        self.unless_stopped(await_version(0)).await?;
        let (mut shipping, mut receipt, mut followed) =
            self.unless_stopped(self.introduce(coordinator, &publisher)).await?;
        let (mut progress, groups) = (Progress::default(), self.stored.settings.groups);
        let plan = |backlog: Backlog| {
            (backlog.start(), coordinator.context.pool.run(move || backlog.next_shipment(groups)))
        };
        // While the target takes in one shipment, the next is being planned.
        let mut planned_ahead = None;
        loop {
            progress.received = receipt.received;
            if self.uncounted_copy.take().is_some_and(|end| Some(end) == receipt.received) {
                self.copies.update(|count| count + 1);
                self.copy.take();
            }
            self.name_at_target.replace(Some(followed.spec.name.clone()));
            let (backlog, latest) = self.backlog(&publisher, progress).await?;
            let ahead = planned_ahead.take().filter(|(start, _)| *start == backlog.start());
            let (_, planning) = ahead.unwrap_or_else(|| plan(backlog));
            let Some(mut shipment) = planning.await? else {
                progress.needs_copy = !progress.needs_copy;
                progress.needs_copy.then_some(()).ok_or("files of the table are missing")?;
                continue;
            };
            let (manifest, confirmed) =
                (&shipment.manifest, receipt.received.map_or(0, |each| each.version));
            let (passed, to) = (progress.passed.max(confirmed), manifest.to.version);
            (progress.needs_copy, progress.planned_at) = (false, shipment.planned_at);
            if !manifest.is_empty()
                || shipment.table.schema_version != followed.schema_version
                || to >= confirmed + SILENT_COMMITS_MAX
            {
                followed = shipment.table.clone();
                planned_ahead = shipment.rest.take().map(plan);
                receipt = self.unless_stopped(self.ship(&mut shipping, shipment, receipt)).await?;
            } else if to > passed {
                progress.passed = to;
            } else {
                self.handle_success();
                self.unless_stopped(await_version(latest + 1)).await?;
            }
        }
    }

    /// Also gives the table's latest version.
    async fn backlog(
        &self,
        publisher: &Publisher,
        progress: Progress,
    ) -> Result<(Backlog, u64), SinkError> {
        let (name, size_max) = (self.name.clone(), self.stored.settings.backlog_mib << 20);
        let found = publisher.with_delta(move |delta, table| {
            Ok((delta.backlog(table, &name, size_max, progress)?, delta.log().version()))
        });
        let (backlog, latest) = found.await?.ok_or(DELTA_ONLY)?;
        publisher.wake_upkeep();
        Ok((backlog?, latest))
    }

    async fn ship(
        &self,
        shipping: &mut Shipping,
        shipment: Shipment,
        Receipt { staged, .. }: Receipt,
    ) -> Result<Receipt, SinkError> {
        let Shipment { table, manifest, batches, .. } = shipment;
        let (to, is_copy) = (manifest.to, manifest.is_copy());
        let Remainder { batches, size, size_of_whole, obsolete } =
            self.staging.borrow_mut().begin(table.id, batches, staged);
        if !obsolete.is_empty() {
            shipping.post(Letter { obsolete, ..Letter::new(&table) }).await?;
        }
        if is_copy {
            let start = self.shipped_bytes();
            self.copy.set(CopyProgress {
                size: size_of_whole,
                start: Some(start),
                end: start + size,
            });
        }
        for batch in batches {
            shipping.ship(batch).await?;
        }
        self.uncounted_copy.set(is_copy.then_some(to));
        let receipt =
            shipping.post(Letter { manifest: Some(manifest), ..Letter::new(&table) }).await?;
        if receipt.received != Some(to) {
            return Err("the target's table has moved meanwhile".into());
        }
        self.handle_success();
        Ok(receipt)
    }

    fn handle_success(&self) {
        self.state.set(DuplicationState::Following);
        self.retry_pause.set(Duration::ZERO);
        self.copy.take();
    }

    /// A copy may be long, so its failure has passed once the target takes more of it.
    fn shown_state(&self) -> DuplicationState {
        match (self.state.get(), self.copy.get().start) {
            (state @ DuplicationState::Retrying, Some(start)) if start == self.shipped_bytes() => {
                state
            }
            (_, Some(_)) => DuplicationState::Copying,
            (state, None) => state,
        }
    }

    fn shipped_bytes(&self) -> u64 {
        self.counters.iter().map(|each| each.shipped_bytes.load(Ordering::Relaxed)).sum()
    }

    pub(in crate::coordinator) fn status(&self, coordinator: &Coordinator) -> DuplicationStatus {
        let (StoredEdge { table_id, settings }, name) = (&self.stored, self.name.clone());
        let (publisher, copy) = (coordinator.table(*table_id), self.copy.get());
        let lag = publisher.as_ref().and_then(|each| {
            each.lags.borrow().iter().find(|lag| lag.duplication == name).cloned()
        });
        let shard = |counters: &Arc<ShippingCounters>| ShippingStatus {
            shipped_ops: counters.shipped_ops.load(Ordering::Relaxed),
            failed_shipping_ops: counters.failed_ops.load(Ordering::Relaxed),
            shipped_bytes: counters.shipped_bytes.load(Ordering::Relaxed),
        };
        DuplicationStatus {
            name,
            table: publisher.map_or_else(
                || settings.table.to_string(),
                |each| each.table().spec.name.to_string(),
            ),
            to: settings.to.clone(),
            state: self.shown_state(),
            backlog_bytes: lag.as_ref().map_or(0, |lag| lag.bytes) + copy.size,
            copied_bytes: copy.size.saturating_sub(copy.end.saturating_sub(self.shipped_bytes())),
            lag_ms: lag.as_ref().map_or(0, |lag| lag.age().as_millis() as u64),
            needs_copy: lag.is_none_or(|lag| lag.needs_copy),
            copies: self.copies.get(),
            last_error: self.last_error.borrow().clone(),
            shards: self.counters.iter().map(shard).collect(),
        }
    }
}
