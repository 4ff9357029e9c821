//! A node's threads, from their start to their end.

use std::fs::File;
use std::net::TcpStream;
use std::pin::pin;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, unbounded};
use futures_lite::future::{block_on, poll_once};
use millrace_core::SlotMap;

use crate::acceptor::Acceptor;
use crate::access::Gate;
use crate::cluster::{MemberThreads, Membership, Ownership, Role};
use crate::context::Context;
use crate::log_keeper::{LogKeeper, ToKeeper};
use crate::memory_plan::MemoryPlan;
use crate::messages::{Arrival, ToShard};
use crate::opening::Outfit;
use crate::recovery::{Recovered, lock_data_folder};
use crate::runtime::blocking_pool::{BlockingPool, PoolThreads};
use crate::runtime::mailbox::Mailbox;
use crate::runtime::take_over;
use crate::runtime::threads::{Alarm, allowed_cpus, check_io_uring, run_executor};
use crate::sink::Sink;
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
        check_io_uring()?;
        let gate = match &purpose {
            Purpose::Node(_) => Gate::open(config)?,
            Purpose::Owner(ownership) => ownership.membership.gate.clone(),
        };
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
                (Role::Member(Membership::join(config, slots, &gate, &alarm, &pool)?), None)
            }
            Purpose::Node(Some(_)) => {
                return Err(NodeError::Config("a cluster needs Delta Lake tables".into()));
            }
            Purpose::Owner(ownership) => (Role::Owner(ownership), None),
        };
        let config = role.membership().map_or_else(|| config.clone(), |member| member.own_config());
        let outfit =
            Outfit { config, role, sink, gate, slots, http_address, native_address, pool, alarm };
        let ((context, recovered), (keeper_inbox, keeper_queue)) = (outfit.recover()?, unbounded());
        let mut running = Self {
            context: context.clone(),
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
        running.unless_failed(context.open())??;
        for (acceptor, arrival) in running.acceptors.clone() {
            let (context, mut turns) = (running.context.clone(), (0..slots.shards()).cycle());
            let deal = move |socket: TcpStream| {
                let shard = &context.shards[turns.next().expect("there is a shard")];
                shard.send_blocking(ToShard::Connection(take_over(socket), arrival));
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
        self.unless_failed(self.context.clone().ask_shards(ToShard::AwaitIdle))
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
        let context = self.context.clone();
        self.unless_failed(context.ask_shards(ToShard::Drain))?;
        let drained_at = context.clock.now();
        context.replicas.stop();
        self.unless_failed(context.flush())?;
        self.unless_failed(context.ask_shards(ToShard::AwaitIdle))?;
        self.end_shards_and_keeper(true);
        self.cluster_threads.iter().for_each(|threads| threads.leave(&self.context, drained_at));
        self.alarms.try_iter().collect()
    }

    fn unless_failed<T>(&mut self, step: impl Future<Output = T>) -> Result<T, NodeError> {
        let mut step = pin!(step);
        loop {
            if let Some(outcome) = block_on(poll_once(&mut step)) {
                return Ok(outcome);
            } else if let Ok(alarm) = self.alarms.recv_timeout(ANSWER_CHECK_INTERVAL) {
                alarm?;
                self.is_stop_requested = true;
            }
        }
    }

    fn end_shards_and_keeper(&mut self, frees_log: bool) {
        self.context.shards.iter().for_each(Mailbox::close);
        join(self.shard_threads.drain(..));
        let _ = self.keeper_inbox.send(ToKeeper::Stop { frees_log });
        join(self.keeper_thread.take());
    }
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
