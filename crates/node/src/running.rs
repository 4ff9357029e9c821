//! A node's threads, from their start to their end.

use std::fs::File;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, unbounded};
use futures_channel::oneshot;
use futures_lite::future::{block_on, poll_once};
use millrace_core::SlotMap;
use millrace_storage::Place;

use crate::acceptor::Acceptor;
use crate::cluster::{MemberThreads, Membership, Ownership, Role};
use crate::config::open_warehouse;
use crate::context::Context;
use crate::duplication::Inboxes;
use crate::entries::Kind;
use crate::key_budget::KeyBudget;
use crate::log_keeper::{LogKeeper, ToKeeper};
use crate::memory_plan::MemoryPlan;
use crate::messages::{Arrival, ToCoordinator, ToShard};
use crate::recovery::{Recovered, lock_data_folder, recover};
use crate::replicas::Replicas;
use crate::runtime::blocking_pool::{BlockingPool, PoolThreads};
use crate::runtime::mailbox::{Mailbox, Reply};
use crate::runtime::threads::{Alarm, allowed_cpus, run_executor};
use crate::sink::{DeltaSink, Sink, Spool, Store};
use crate::{Config, NodeError, coordinator, shard};

/// While starting or stopping, how often the wait for a thread's answer looks for a failure.
const ANSWER_CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// What to start.
pub(crate) enum Purpose {
    /// With its sink, unless that is Delta Lake.
    Node(Option<Box<dyn Sink>>),
    /// The second set of threads that a cluster's node has while it is the owner.
    Owner(Arc<Ownership>),
}

/// Dropping it without [`Running::run`] is as safe as a crash, and as abrupt.
pub(crate) struct Running {
    pub context: Arc<Context>,
    acceptors: Vec<(Arc<Acceptor>, Arrival)>,
    cluster_threads: Option<MemberThreads>,
    keeper_inbox: Sender<ToKeeper>,
    alarms: Receiver<Result<(), NodeError>>,
    /// A request to stop that came while the node was starting.
    is_stop_requested: bool,
    shard_threads: Vec<JoinHandle<()>>,
    keeper_thread: Option<JoinHandle<()>>,
    other_threads: Vec<JoinHandle<()>>,
    _pool_threads: PoolThreads,
    _lock: Arc<File>,
}

impl Running {
    /// Recovers, publishes what the last run left pending, and starts to serve.
    pub fn start(config: &Config, purpose: Purpose) -> Result<Self, NodeError> {
        config.check()?;
        let tls =
            config.tls.as_ref().map(crate::tls::acceptor).transpose().map_err(NodeError::Config)?;
        let cpus = allowed_cpus()?;
        let slots = SlotMap::new(config.shards.unwrap_or(cpus.len()));
        if !config.is_in_cluster() {
            MemoryPlan::new(config, slots.shards())?;
        }
        let lock = Arc::new(lock_data_folder(&config.data_dir)?);
        let bind = |address: Option<_>| address.map(Acceptor::bind).transpose();
        let acceptors = [bind(config.http)?, bind(config.listen)?];
        let [http_address, native_address] =
            acceptors.each_ref().map(|each| each.as_ref().map(|acceptor| acceptor.address));

        let (alarm, alarms) = unbounded();
        let alarm = Alarm(alarm);
        let (pool, pool_threads) = BlockingPool::start(&alarm, Arc::downgrade(&lock))?;
        let (role, sink) = match purpose {
            Purpose::Node(sink) if !config.is_in_cluster() => (Role::Alone, sink),
            Purpose::Node(None) => {
                (Role::Member(Membership::join(config, slots, &alarm, &pool)?), None)
            }
            Purpose::Node(Some(_)) => {
                return Err(NodeError::Config("a cluster needs Delta Lake tables".into()));
            }
            Purpose::Owner(ownership) => (Role::Owner(ownership), None),
        };
        let config = role.membership().map_or_else(|| config.clone(), |member| member.own_config());
        let (memory, has_delta_sink) = (MemoryPlan::new(&config, slots.shards())?, sink.is_none());
        // Another sink finds its keys by itself.
        let keys = KeyBudget::new(if sink.is_some() { usize::MAX } else { memory.key_index });
        let store = Arc::new(open_store(&config, &role, sink, &pool)?);
        let recovered = recover(&config, &role, slots, store.clone(), &alarm)?;

        let shards = (0..slots.shards()).map(|_| Mailbox::new()).collect();
        let (clock, coordinator) = (recovered.clock, Mailbox::new());
        let (keeper_inbox, keeper_queue) = unbounded();
        let mut running = Self {
            context: Arc::new(Context {
                config,
                role,
                http_address,
                native_address,
                memory,
                keys,
                slots,
                clock,
                shards,
                coordinator,
                replicas: Replicas::new(),
                has_delta_sink,
                tls,
                store,
                pool,
                alarm,
            }),
            acceptors: (acceptors.into_iter().zip([Arrival::Http, Arrival::Native]))
                .filter_map(|(acceptor, arrival)| Some((Arc::new(acceptor?), arrival)))
                .collect(),
            cluster_threads: None,
            keeper_inbox,
            alarms,
            is_stop_requested: false,
            shard_threads: Vec::new(),
            keeper_thread: None,
            other_threads: Vec::new(),
            _pool_threads: pool_threads,
            _lock: lock,
        };
        running.start_threads(recovered, keeper_queue, &cpus)?;
        if let Some(membership) = running.context.role.membership() {
            running.cluster_threads = Some(MemberThreads::start(membership, &running.context)?);
        }
        running.flush()?;
        running.context.start_replicas()?;
        running.start_duplications()?;
        running.ask_shards(ToShard::Serve)?;
        for (acceptor, arrival) in running.acceptors.clone() {
            let (context, mut turns) = (running.context.clone(), (0..slots.shards()).cycle());
            let deal = move |socket| {
                let shard = &context.shards[turns.next().expect("there is a shard")];
                shard.send_blocking(ToShard::Connection(socket, arrival));
            };
            let run = move || {
                acceptor.run(deal);
                Ok(())
            };
            running.other_threads.push(running.context.alarm.spawn("acceptor".into(), run)?);
        }
        Ok(running)
    }

    fn start_threads(
        &mut self,
        recovered: Recovered,
        keeper_queue: Receiver<ToKeeper>,
        cpus: &[usize],
    ) -> Result<(), NodeError> {
        let alarm = &self.context.alarm;
        let keeper = LogKeeper::new(self.context.clone(), recovered.archive);
        self.keeper_thread =
            Some(alarm.spawn("log-keeper".into(), move || keeper.run(&keeper_queue))?);

        let context = self.context.clone();
        let run = move || run_executor(None, coordinator::run(context, recovered.coordinator));
        self.other_threads.push(alarm.spawn("coordinator".into(), run)?);

        for (index, seed) in recovered.shards.into_iter().enumerate() {
            let (context, keeper) = (self.context.clone(), self.keeper_inbox.clone());
            let cpu = context.config.pin_shards.then_some(cpus[index % cpus.len()]);
            let run = move || run_executor(cpu, shard::run(context, index, seed, keeper));
            self.shard_threads.push(alarm.spawn(format!("shard-{index}"), run)?);
        }
        self.ask_shards(ToShard::AwaitIdle)
    }

    fn start_duplications(&self) -> Result<(), NodeError> {
        Inboxes::new(&self.context.config.data_dir).remove_abandoned();
        for (name, record) in self.context.records(Kind::Duplications).read_all()? {
            self.context
                .coordinator
                .send_blocking(ToCoordinator::RestoreDuplication(name, Box::new(record)));
        }
        Ok(())
    }

    /// Blocks until the node is stopped, or any part of it fails. Either way all of it stops.
    pub fn run(self) -> Result<(), NodeError> {
        if !self.is_stop_requested {
            self.alarms.recv().unwrap_or(Ok(()))?;
        }
        self.stop()
    }

    /// Waits for so long, unless a part of it has failed.
    pub fn watch(&self, limit: Duration) -> Result<(), NodeError> {
        self.alarms.recv_timeout(limit).unwrap_or(Ok(()))
    }

    /// Publishes what is pending, and ends.
    pub fn stop(mut self) -> Result<(), NodeError> {
        self.cluster_threads.iter_mut().for_each(MemberThreads::hand_over_ownership);
        self.acceptors.iter().for_each(|(acceptor, _)| acceptor.stop());
        self.ask_shards(ToShard::Drain)?;
        let drained_at = self.context.clock.now();
        self.context.replicas.stop();
        self.flush()?;
        self.ask_shards(ToShard::AwaitIdle)?;
        self.end_shards_and_keeper(true);
        self.cluster_threads.iter().for_each(|threads| threads.leave(&self.context, drained_at));
        self.alarms.try_iter().collect()
    }

    fn flush(&mut self) -> Result<(), NodeError> {
        self.await_answer(self.context.coordinator.ask_blocking(ToCoordinator::Flush))
    }

    fn ask_shards(&mut self, message: fn(Reply<()>) -> ToShard) -> Result<(), NodeError> {
        let answers: Vec<_> =
            self.context.shards.iter().map(|shard| shard.ask_blocking(message)).collect();
        answers.into_iter().try_for_each(|answer| self.await_answer(answer))
    }

    /// A thread that has failed never answers, but it raises the alarm.
    fn await_answer(&mut self, mut answer: oneshot::Receiver<()>) -> Result<(), NodeError> {
        while block_on(poll_once(&mut answer)) != Some(Ok(())) {
            if let Ok(alarm) = self.alarms.recv_timeout(ANSWER_CHECK_INTERVAL) {
                alarm?;
                self.is_stop_requested = true;
            }
        }
        Ok(())
    }

    fn end_shards_and_keeper(&mut self, frees_log: bool) {
        self.context.shards.iter().for_each(Mailbox::close);
        join(self.shard_threads.drain(..));
        let _ = self.keeper_inbox.send(ToKeeper::Stop { frees_log });
        join(self.keeper_thread.take());
    }
}

fn open_store(
    config: &Config,
    role: &Role,
    sink: Option<Box<dyn Sink>>,
    pool: &BlockingPool,
) -> Result<Store, NodeError> {
    let sink = match sink {
        Some(sink) => sink,
        None => {
            let open = || open_warehouse(config.warehouse.as_deref(), &config.data_dir);
            let warehouse = role.warehouse().cloned().map_or_else(open, Ok)?;
            Box::new(DeltaSink::new(warehouse, role.clone(), config.retention(), pool.clone()))
        }
    };
    let (root, term) = match role.ownership() {
        Some(ownership) => (ownership.spool(), ownership.term().number()),
        None => (Place::local(std::path::absolute(config.data_dir.join("spool"))?), 0),
    };
    Ok(Store { sink, spool: Spool { root, term, pool: pool.clone() } })
}

/// Failures have raised the alarm already.
fn join(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| drop(thread.join()));
}

impl Drop for Running {
    fn drop(&mut self) {
        self.acceptors.iter().for_each(|(acceptor, _)| acceptor.stop());
        self.cluster_threads = None;
        self.context.coordinator.close();
        self.end_shards_and_keeper(false);
        join(self.other_threads.drain(..));
        self.context.replicas.stop();
    }
}
