//! A shard: one pinned thread that serves connections, logs writes and encodes batches.
//!
//! All its state is its own. No `RefCell` is borrowed across an `await`, so each step between two
//! of them sees, and leaves, a consistent shard.

mod admission;
mod applier;
mod connections;
mod error_logs;
mod labels;
mod log;
mod memory;
mod sql;
mod tables;
mod transactions;
mod waiters;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::Sender;
use millrace_core::{Change, Notice, Slice, Stamp, Stamper, TableId, TxnState, Urgency, WriterId};

pub(crate) use self::admission::Logged;
use self::connections::Connections;
use self::error_logs::ErrorLogs;
use self::labels::Labels;
pub(crate) use self::labels::{LabelState, Reservation};
use self::log::Log;
pub(crate) use self::memory::Lease;
use self::memory::Pool;
pub(crate) use self::sql::SQL_SIZE_MAX;
pub(crate) use self::tables::ShardTable;
use self::tables::Tables;
use self::transactions::Transactions;
pub(crate) use self::transactions::{
    Action, Label, LeaseTerm, OTHER_TABLE, Terms, TransactionSeed, TxnListing, TxnName, TxnReport,
    TxnRequest,
};
use self::waiters::Waiters;
use crate::context::Context;
use crate::coordinator::TABLE_DROPPED;
use crate::key_budget::KeyAccount;
use crate::load::Refusal;
use crate::log_keeper::ToKeeper;
use crate::messages::{Arrival, CatalogChange, ToCoordinator, ToShard};
use crate::native::Writers;
use crate::recovery::ShardSeed;
use crate::runtime::condition::Condition;
use crate::runtime::turns::Turns;
use crate::runtime::{spawn, within, yield_if_needed};
use crate::status::{Latencies, ShardCounters, ShardStatus, Stage};

/// How long a stop waits for requests that are still being read or answered.
const STOP_GRACE: Duration = Duration::from_secs(5);
const INBOX_WRITES_MAX: usize = 8;

pub(crate) struct Shard {
    pub context: Arc<Context>,
    pub index: usize,
    pub tables: Tables,
    pub body_memory: Rc<Pool>,
    pub frame_memory: Rc<Pool>,
    pub stream_memory: Rc<Pool>,
    pub counters: RefCell<ShardCounters>,
    pub writers: Writers,
    pub keys: KeyAccount,
    /// So that other sites' requests do not take all the side threads.
    pub inbox_turns: Turns,
    this: Weak<Self>,
    latencies: RefCell<Latencies>,
    keeper: Sender<ToKeeper>,
    connections: Connections,
    transactions: Transactions,
    backlog_memory: Rc<Pool>,
    error_logs: ErrorLogs,
    stamper: RefCell<Stamper>,
    labels: RefCell<Labels>,
    log: Log,
    waiters: Waiters,
    applier_turns: Turns,
    is_draining: Cell<bool>,
    requests_under_way: Cell<usize>,
    became_idle: Condition,
}

/// Serves until the mailbox is closed.
pub(crate) async fn run(
    context: Arc<Context>,
    index: usize,
    seed: ShardSeed,
    keeper: Sender<ToKeeper>,
) {
    let own_slot = context.slots.slots_of(index).next().expect("every shard has a slot");
    let shard = Rc::new_cyclic(|this| Shard {
        index,
        tables: Tables::new(&context),
        body_memory: Pool::new(context.memory.bodies),
        frame_memory: Pool::new(context.memory.frames),
        stream_memory: Pool::new(context.memory.streams),
        backlog_memory: Pool::new(context.memory.backlog),
        counters: RefCell::default(),
        writers: Writers::new(seed.writers),
        keys: context.keys.account_of(index),
        inbox_turns: Turns::new(INBOX_WRITES_MAX),
        this: this.clone(),
        latencies: RefCell::default(),
        keeper,
        connections: Connections::default(),
        transactions: Transactions::new(&context),
        error_logs: ErrorLogs::default(),
        stamper: RefCell::new(Stamper::new(own_slot)),
        labels: RefCell::new(Labels::new(seed.labels)),
        log: Log::new(seed.first_segment, &context),
        waiters: Waiters::new(&context.config.waiters),
        applier_turns: Turns::new(context.memory.appliers),
        is_draining: Cell::new(false),
        requests_under_way: Cell::new(0),
        became_idle: Condition::default(),
        context,
    });
    seed.catalog.into_iter().for_each(|change| shard.change_catalog(change));
    seed.backlog.into_iter().for_each(|(table, change)| shard.replay(table, change));
    seed.transactions.into_iter().for_each(|seed| shard.resume_transaction(seed));
    shard.backlog_memory.make_room_for_excess();
    spawn(shard.clone().run_log());
    spawn(shard.clone().run_polls());
    while let Some(message) = shard.context.shards[index].receive().await {
        shard.handle(message);
        yield_if_needed().await;
    }
}

impl Shard {
    /// Never waits: what takes time becomes a task.
    fn handle(self: &Rc<Self>, message: ToShard) {
        let this = self.clone();
        match message {
            ToShard::Connection(socket, Arrival::Http) => spawn(crate::http::serve(this, socket)),
            ToShard::Connection(socket, arrival) => {
                spawn(crate::native::serve(this, socket, arrival))
            }
            ToShard::Writer(handover) => spawn(crate::native::take_over(this, *handover)),
            ToShard::Write(write, reply) => {
                spawn(async move { drop(reply.send(this.write(write).await)) })
            }
            ToShard::BeginLabel(key, reply) => drop(reply.send(self.begin_label_here(key))),
            ToShard::AbortLabel(key, began, reason, reply) => {
                self.labels.borrow_mut().abort(key, began, reason);
                let _ = reply.send(());
            }
            ToShard::QueryLabel(key, reply) => drop(reply.send(self.label_state_here(key))),
            ToShard::CancelLabel(key, reply) => {
                spawn(async move { _ = reply.send(this.cancel_label_here(key).await) })
            }
            ToShard::ErrorLog(secret, reply) => drop(reply.send(self.error_logs.get(secret))),
            ToShard::Transaction(request) => spawn(this.serve_transaction(request)),
            ToShard::Renew(txns) => self.renew_here(&txns),
            ToShard::Push(frame) => self.handle_push(&frame),
            ToShard::Cut(stamp, tables, reply) => {
                spawn(async move { drop(reply.send(this.cut(stamp, &tables).await)) })
            }
            ToShard::Apply(table, changes, reply) => spawn(async move {
                let applied = this.apply(&table, &changes).await;
                // The memory is given back as soon as the coordinator has the answer.
                drop(changes);
                drop(reply.send(applied));
            }),
            ToShard::Duplicate(duplicator) => spawn(duplicator.run(this)),
            ToShard::Release(table, bytes) => self.backlog_memory.release(table, bytes),
            ToShard::Catalog(change, reply) => {
                self.change_catalog(change);
                let _ = reply.send(());
            }
            ToShard::Status(reply) => drop(reply.send(self.status())),
            ToShard::Serve(reply) => {
                spawn(this.run_expiry());
                let _ = reply.send(());
            }
            ToShard::Drain(reply) => {
                self.is_draining.set(true);
                let _ = reply.send(());
            }
            ToShard::AwaitIdle(reply) => spawn(async move {
                within(STOP_GRACE, this.became_idle.until(|| this.requests_under_way.get() == 0))
                    .await;
                this.log.await_idle().await;
                let _ = reply.send(());
            }),
        }
    }

    pub fn now(&self) -> Stamp {
        self.context.clock.now()
    }

    /// Counts a stage that has just ended, and returns the time.
    pub fn note_latency(&self, stage: Stage, began: Stamp) -> Stamp {
        let now = self.now();
        self.latencies.borrow_mut().record(stage, now.since(began));
        now
    }

    /// For a task of its own.
    fn shared(&self) -> Rc<Self> {
        self.this.upgrade().expect("a shard is only ever in an Rc")
    }

    pub fn new_writer_id(&self) -> WriterId {
        self.stamper.borrow_mut().writer_id(self.now())
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.get()
    }

    /// Memory for a request that loads no table. All of those share one table's allowance.
    pub async fn lease_for_no_table(&self, bytes: usize) -> Result<Lease, Refusal> {
        let memory = self.body_memory.lease(TableId::NONE, bytes, self.admission_wait()).await;
        memory.ok_or(Refusal::Overloaded("too many requests are being read"))
    }

    /// Counts a request as under way, so that a clean stop lets it finish.
    pub fn begin_request(&self) {
        self.requests_under_way.update(|count| count + 1);
    }

    pub fn end_request(&self) {
        self.requests_under_way.update(|count| count - 1);
        if self.is_draining() {
            self.became_idle.notify();
        }
    }

    fn change_catalog(&self, change: CatalogChange) {
        let Some(dropped) = self.tables.apply(change) else { return };
        let now = self.stamper.borrow_mut().stamp(self.now());
        let (slice, _) = dropped.batch.borrow_mut().cut(now, now, &mut self.stamper.borrow_mut());
        self.backlog_memory.release(dropped.id, slice.cost);
        if let Some(txn) = slice.awaited {
            self.waiters.settle(txn, TxnState::Aborted(TABLE_DROPPED.into()));
        }
    }

    /// Takes back a write that an earlier run logged. The flush at start-up cuts it.
    fn replay(&self, table: TableId, change: Change) {
        let table = self.tables.by_id(table).expect("recovery keeps only writes to live tables");
        self.backlog_memory.force_take(table.id, change.content.cost());
        let mut batch = table.batch.borrow_mut();
        batch.join(change.stamp, &mut self.stamper.borrow_mut());
        let _ = batch.push(change, Urgency { deadline: Stamp::NEVER, awaits_visibility: false });
    }

    async fn cut(&self, stamp: Stamp, tables: &[TableId]) -> Vec<(TableId, Slice)> {
        // Also for a table that this shard has yet to hear of.
        self.stamper.borrow_mut().pass(stamp);
        let (mut slices, mut notices) = (Vec::new(), Vec::new());
        for table in tables.iter().filter_map(|&id| self.tables.by_id(id)) {
            let (slice, notice) = table.batch.borrow_mut().cut(
                stamp,
                self.log.durable(),
                &mut self.stamper.borrow_mut(),
            );
            table.last_cut.set(stamp);
            notices.push((table.id, notice));
            if !slice.changes.is_empty() {
                slices.push((table.id, slice));
            }
        }
        for (table, notice) in notices {
            self.notify_coordinator(table, notice).await;
        }
        // A row that became visible before it was durable could lose its label in a crash.
        let last = slices
            .iter()
            .filter_map(|(_, slice)| slice.changes.last())
            .map(|change| change.stamp)
            .max();
        self.log.await_durable(last.unwrap_or(Stamp::ZERO)).await;
        slices
    }

    async fn notify_coordinator(&self, table: TableId, notice: Option<Notice>) {
        if let Some(notice) = notice {
            self.context.coordinator.send(ToCoordinator::Notice(table, notice)).await;
        }
    }

    fn status(&self) -> ShardStatus {
        let (labels, (open, prepared)) = (&self.labels.borrow().store, self.transactions.counts());
        ShardStatus {
            counters: self.counters.borrow().clone(),
            latencies: self.latencies.borrow().by_stage(),
            connections: self.connections.served.get() as u64,
            transactions_open: open as u64,
            transactions_prepared: prepared as u64,
            waiters: self.waiters.count() as u64,
            request_bytes: (self.body_memory.used()
                + self.frame_memory.used()
                + self.stream_memory.used()) as u64,
            backlog_bytes: self.backlog_memory.used() as u64,
            labels: labels.count() as u64,
            label_reach_seconds: labels.reach(self.now()).as_secs(),
        }
    }
}
