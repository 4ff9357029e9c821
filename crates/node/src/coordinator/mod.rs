//! The coordinator: owns the catalog, cuts batches, and makes one commit per batch.
//!
//! It runs on an executor of its own, so that a saturated shard cannot delay a commit. Calls that
//! block go to the side threads.

mod alteration;
mod batch;
mod ddl;
mod following;
mod publisher;
mod publishing;
mod replication;
mod sites;
mod snapshots;
mod transactions;
mod upkeep;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use millrace_core::{
    CutSchedule, DatabaseId, Dispatcher, GeneratedLabel, LabelScope, Notice, Push, Slice, Stamp,
    TableId, TableTag, TxnState,
};
use millrace_protocol::Message;
use millrace_schema::TableName;
use millrace_wal::ArchiveUsage;

pub(crate) use self::ddl::SqlOutput;
use self::publisher::Publisher;
pub(crate) use self::replication::ReplicaRequest;
use self::sites::Edge;
pub(crate) use self::sites::StoredEdge;
use self::snapshots::Consistent;
pub(crate) use self::snapshots::Snapshot;
use self::upkeep::HeavyChores;
use crate::catalog::CatalogStore;
use crate::context::Context;
use crate::messages::{ToCoordinator, ToShard};
use crate::recovery::{CoordinatorSeed, TableSeed};
use crate::runtime::condition::Condition;
use crate::runtime::mailbox::{Reply, Stopped};
use crate::runtime::turns::Turns;
use crate::runtime::{spawn, within, yield_if_needed};
use crate::status::{CoordinatorStatus, Histogram};

/// How long a start, a stop or a DDL waits for a table that neither commits nor fails.
const HUNG_TABLE_WAIT: Duration = Duration::from_secs(30);

const PLANNERS_MAX: usize = 4;
/// Half of the side threads.
const OFFERS_MAX: usize = 128;

pub(crate) const TABLE_DROPPED: &str = "the table was dropped";

struct Coordinator {
    context: Arc<Context>,
    store: CatalogStore,
    databases: RefCell<BTreeMap<String, DatabaseId>>,
    tables_by_name: RefCell<BTreeMap<TableName, Rc<Publisher>>>,
    tables_by_tag: RefCell<HashMap<TableTag, Rc<Publisher>>>,
    /// Statements that change the catalog run one at a time.
    ddl_turns: Turns,
    /// In a cluster, for what waits for the leader on a side thread.
    column_turns: Turns,
    offer_turns: Turns,
    /// For large batches, which each take memory.
    merge_turns: Turns,
    heavy_chores: HeavyChores,
    /// So that many tables do not take a side thread each.
    planning_turns: Turns,
    schedule: RefCell<CutSchedule>,
    dispatcher: RefCell<Dispatcher>,
    /// The schedule or the dispatcher may be due at another time.
    timers_changed: Condition,
    log_usage: Cell<ArchiveUsage>,
    commit_latency: RefCell<Histogram>,
    /// By replica.
    consistent: RefCell<HashMap<String, Consistent>>,
    /// The duplications, by name, and the commands for them.
    edges: RefCell<BTreeMap<String, Rc<Edge>>>,
    duplication_turns: Turns,
}

/// Serves until the mailbox is closed.
pub(crate) async fn run(context: Arc<Context>, seed: CoordinatorSeed) {
    let coordinator = Rc::new(Coordinator {
        store: seed.store,
        databases: RefCell::new(seed.databases.into_iter().collect()),
        tables_by_name: RefCell::default(),
        tables_by_tag: RefCell::default(),
        ddl_turns: Turns::new(1),
        column_turns: Turns::new(1),
        offer_turns: Turns::new(OFFERS_MAX),
        merge_turns: Turns::new(context.memory.table_jobs),
        heavy_chores: HeavyChores::new(context.memory.table_jobs),
        planning_turns: Turns::new(PLANNERS_MAX),
        schedule: RefCell::new(CutSchedule::new(context.config.cut_policy())),
        dispatcher: RefCell::new(Dispatcher::new(context.config.retry_policy())),
        timers_changed: Condition::default(),
        log_usage: Cell::default(),
        commit_latency: RefCell::default(),
        consistent: RefCell::default(),
        edges: RefCell::default(),
        duplication_turns: Turns::new(1),
        context,
    });
    seed.tables.into_iter().for_each(|table| coordinator.add_table(table));
    spawn(coordinator.clone().run_timers());
    while let Some(message) = coordinator.context.coordinator.receive().await {
        coordinator.handle(message);
        yield_if_needed().await;
    }
}

impl Coordinator {
    fn handle(self: &Rc<Self>, message: ToCoordinator) {
        let this = self.clone();
        match message {
            ToCoordinator::Notice(table, notice) => {
                self.table(table).inspect(|publisher| publisher.handle_notice());
                self.handle_notice(table, notice);
            }
            ToCoordinator::Poll(frame, reply) => self.answer_poll(&frame, reply),
            ToCoordinator::QueryWrite(label, reply) => {
                spawn(async move { drop(reply.send(this.state_of(label).await)) })
            }
            ToCoordinator::Publish(table, stamp, reply) => {
                spawn(async move { drop(reply.send(this.publish_through(table, stamp).await)) })
            }
            ToCoordinator::Sql(statements, reply) => {
                spawn(async move { drop(reply.send(this.execute(statements).await)) })
            }
            ToCoordinator::AddColumns(table, columns, reply) => spawn(async move {
                drop(reply.send(
                    this.add_columns(table, columns).await.map_err(|error| error.to_string()),
                ));
            }),
            ToCoordinator::Replica(name, request) => spawn(this.serve_replica(name, request)),
            ToCoordinator::Snapshot(database, reply) => drop(reply.send(self.snapshot(&database))),
            ToCoordinator::Duplication(name, command, reply) => {
                spawn(
                    async move { drop(reply.send(this.command_duplication(name, command).await)) },
                )
            }
            ToCoordinator::RestoreDuplication(name, record) => {
                self.restore_duplication(name, *record)
            }
            ToCoordinator::Letter(origin, letter, reply) => {
                spawn(async move { drop(reply.send(this.answer_letter(origin, *letter).await)) })
            }
            ToCoordinator::FromLeader(request, asker) => spawn(this.serve_leader(request, asker)),
            ToCoordinator::Positions(reply) => {
                drop(reply.send(
                    self.all_tables().iter().map(|each| (each.id, each.position())).collect(),
                ));
            }
            ToCoordinator::LogUsage(usage) => self.log_usage.set(usage),
            ToCoordinator::Status(reply) => drop(reply.send(self.status())),
            ToCoordinator::Flush(reply) => spawn(async move {
                this.flush(&this.all_tables()).await;
                let _ = reply.send(());
            }),
        }
    }

    fn add_table(self: &Rc<Self>, seed: TableSeed) {
        let publisher = Rc::new(Publisher::new(self.context.clone(), seed));
        let table = publisher.table();
        self.schedule.borrow_mut().add_table(table.id, table.spec.properties.commit_interval());
        self.tables_by_name.borrow_mut().insert(table.spec.name.clone(), publisher.clone());
        self.tables_by_tag.borrow_mut().insert(table.id.tag(), publisher.clone());
        spawn(self.clone().tend(publisher));
    }

    fn table(&self, id: TableId) -> Option<Rc<Publisher>> {
        self.tables_by_tag.borrow().get(&id.tag()).filter(|each| each.id == id).cloned()
    }

    fn all_tables(&self) -> Vec<Rc<Publisher>> {
        self.tables_by_name.borrow().values().cloned().collect()
    }

    fn handle_notice(&self, table: TableId, notice: Notice) {
        self.schedule.borrow_mut().handle_notice(table, notice);
        self.timers_changed.notify();
    }

    /// Cuts the tables now, and waits until each has published or stalled.
    async fn flush(&self, tables: &[Rc<Publisher>]) {
        let now = self.context.clock.now();
        for publisher in tables {
            self.handle_notice(publisher.id, Notice { new_bytes: 0, deadline: now });
        }
        let all_settled = async {
            for publisher in tables {
                publisher.await_settled(now).await;
            }
        };
        within(HUNG_TABLE_WAIT, all_settled).await;
    }

    async fn publish_through(&self, table: Option<TableTag>, stamp: Stamp) -> TxnState {
        let mut tables = self.all_tables();
        tables
            .retain(|each| table.is_none_or(|tag| tag == each.id.tag()) && each.position() < stamp);
        self.flush(&tables).await;
        let mut states = tables.iter().map(|each| each.state(stamp, LabelScope::Request));
        states.find(|state| *state != TxnState::Visible).unwrap_or(TxnState::Visible)
    }

    async fn run_timers(self: Rc<Self>) {
        let clock = &self.context.clock;
        let next_due = || {
            self.schedule
                .borrow()
                .next_due()
                .into_iter()
                .chain(self.dispatcher.borrow().next_due())
                .min()
        };
        loop {
            self.timers_changed.until_due(clock, next_due).await;
            let now = clock.now();
            self.dispatcher.borrow_mut().retry_due(now, |push| self.try_push(push));
            let tables: Arc<[_]> =
                std::iter::from_fn(|| self.schedule.borrow_mut().poll_due(now)).collect();
            if !tables.is_empty() {
                spawn(self.clone().cut(now, tables));
            }
        }
    }

    /// Collects each table's batch up to `stamp` from all shards, and publishes the batches.
    async fn cut(self: Rc<Self>, stamp: Stamp, tables: Arc<[TableId]>) {
        tables.iter().filter_map(|&id| self.table(id)).for_each(|each| each.handle_cut());
        let ask = |reply| ToShard::Cut(stamp, tables.clone(), reply);
        let Ok(handovers) = self.ask_all_shards(ask).await else { return };
        let mut batches = HashMap::<TableId, Vec<(usize, Slice)>>::default();
        for (shard, slices) in handovers.into_iter().enumerate() {
            slices
                .into_iter()
                .for_each(|(table, slice)| batches.entry(table).or_default().push((shard, slice)));
        }
        for &id in tables.iter() {
            spawn(self.clone().publish(id, stamp, batches.remove(&id).unwrap_or_default()));
        }
    }

    async fn ask_all_shards<T>(
        &self,
        message: impl Fn(Reply<T>) -> ToShard,
    ) -> Result<Vec<T>, Stopped> {
        let mut coming = Vec::new();
        for shard in &self.context.shards {
            coming.push(shard.ask(&message).await);
        }
        let mut answers = Vec::new();
        for answer in coming {
            answers.push(answer.await.map_err(|_| Stopped)?);
        }
        Ok(answers)
    }

    fn push(&self, push: Push) {
        self.dispatcher
            .borrow_mut()
            .dispatch(push, self.context.clock.now(), |push| self.try_push(push));
        self.timers_changed.notify();
    }

    fn try_push(&self, push: &Push) -> bool {
        let shard = &self.context.shards[self.context.slots.owner(push.txn.slot())];
        shard.try_send(ToShard::Push(Message::TxnStateUpdate(push.clone()).encode())).is_ok()
    }

    /// A frame that is no poll gets no answer, which the asker counts as a failure.
    fn answer_poll(&self, frame: &[u8], reply: Reply<Bytes>) {
        let Ok(Message::TxnStatePoll(target)) = Message::decode(frame) else { return };
        let state = match self.table(target.table) {
            Some(publisher) => publisher.state(target.opened, LabelScope::Request),
            None => TxnState::Aborted(TABLE_DROPPED.into()),
        };
        let _ = reply.send(Message::TxnStateUpdate(Push { txn: target.txn, state }).encode());
    }

    /// `None` if there is no such table, or no such time yet.
    async fn state_of(&self, label: GeneratedLabel) -> Option<TxnState> {
        let publisher = self.tables_by_tag.borrow().get(&label.table).cloned()?;
        if label.node != self.context.role.node() {
            return self.state_of_other_nodes_write(&publisher, label).await;
        }
        (label.stamp <= self.context.clock.now()).then(|| publisher.state(label.stamp, label.scope))
    }

    fn status(&self) -> CoordinatorStatus {
        let (dispatcher, usage) = (self.dispatcher.borrow(), self.log_usage.get());
        CoordinatorStatus {
            tables: self.all_tables().iter().map(|each| each.status()).collect(),
            duplications: self.edges.borrow().values().map(|edge| edge.status(self)).collect(),
            commit_latency: self.commit_latency.borrow().clone(),
            pushes_sent: dispatcher.sent(),
            pushes_dropped: dispatcher.dropped(),
            log_label_bytes: usage.label_bytes as u64,
            log_held_bytes: usage.held_bytes as u64,
        }
    }
}
