//! Starting and stopping.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, unbounded};
use futures_channel::oneshot;
use futures_lite::future::{block_on, poll_once};
use millrace_core::SlotMap;
use millrace_wal::Folder;

use crate::acceptor::Acceptor;
use crate::context::Context;
use crate::log_keeper::{LogKeeper, ToKeeper};
use crate::memory_plan::MemoryPlan;
use crate::messages::{ToCoordinator, ToShard};
use crate::recovery::{Recovered, lock_data_folder, recover};
use crate::runtime::blocking_pool::BlockingPool;
use crate::runtime::mailbox::{Mailbox, Reply};
use crate::runtime::threads::{Alarm, allowed_cpus, run_executor};
use crate::sink::DeltaSink;
use crate::{Config, NodeError, coordinator, shard};

/// While starting or stopping, how often the wait for a thread's answer looks for a failure.
const ANSWER_CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// A running node. Dropping it without [`Node::wait`] is as safe as a crash, and as abrupt.
pub struct Node {
    context: Arc<Context>,
    acceptor: Arc<Acceptor>,
    keeper_inbox: Sender<ToKeeper>,
    alarms: Receiver<Result<(), NodeError>>,
    /// A request to stop that came while the node was starting.
    is_stop_requested: bool,
    shard_threads: Vec<JoinHandle<()>>,
    keeper_thread: Option<JoinHandle<()>>,
    other_threads: Vec<JoinHandle<()>>,
    _lock: File,
}

/// Asks a node to stop cleanly, from any thread.
#[derive(Clone, Debug)]
pub struct Stopper(Alarm);

impl Stopper {
    /// Makes [`Node::wait`] publish what is pending and return.
    pub fn stop(&self) {
        let _ = self.0.0.send(Ok(()));
    }
}

impl Node {
    /// Recovers, publishes what the last run left pending, and starts to serve.
    pub fn start(config: &Config) -> Result<Self, NodeError> {
        config.check()?;
        let cpus = allowed_cpus()?;
        let slots = SlotMap::new(config.shards.unwrap_or(cpus.len()));
        let memory = MemoryPlan::new(config, slots.shards())?;
        let lock = lock_data_folder(config)?;
        let acceptor = Acceptor::bind(config.http)
            .map_err(|cause| NodeError::Listen { address: config.http, cause })?;

        let (alarm, alarms) = unbounded();
        let alarm = Alarm(alarm);
        let pool = BlockingPool::start(&alarm)?;
        let warehouse = Folder::create(&config.warehouse())?.path().to_owned();
        let sink = Arc::new(DeltaSink { warehouse, pool: pool.clone() });
        let recovered = recover(config, slots, sink.clone(), &alarm)?;

        let shards = (0..slots.shards()).map(|_| Mailbox::new()).collect();
        let (config, clock, coordinator) = (config.clone(), recovered.clock, Mailbox::new());
        let (keeper_inbox, keeper_queue) = unbounded();
        let mut node = Self {
            context: Arc::new(Context {
                config,
                http_address: acceptor.address,
                memory,
                slots,
                clock,
                shards,
                coordinator,
                sink,
                pool,
                alarm,
            }),
            acceptor: Arc::new(acceptor),
            keeper_inbox,
            alarms,
            is_stop_requested: false,
            shard_threads: Vec::new(),
            keeper_thread: None,
            other_threads: Vec::new(),
            _lock: lock,
        };
        node.start_threads(recovered, keeper_queue, &cpus)?;
        node.flush()?;
        let (context, acceptor) = (node.context.clone(), node.acceptor.clone());
        node.other_threads.push(node.context.alarm.spawn("acceptor".into(), move || {
            acceptor.run(&context);
            Ok(())
        })?);
        Ok(node)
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

    /// The address that HTTP is served on.
    pub fn http_address(&self) -> SocketAddr {
        self.acceptor.address
    }

    /// The number of shards.
    pub fn shard_count(&self) -> usize {
        self.context.slots.shards()
    }

    /// A handle with which to stop the node.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.context.alarm.clone())
    }

    /// Blocks until the node is stopped, or any part of it fails. Either way all of it stops.
    pub fn wait(mut self) -> Result<(), NodeError> {
        if !self.is_stop_requested {
            self.alarms.recv().unwrap_or(Ok(()))?;
        }
        self.acceptor.stop();
        self.ask_shards(ToShard::Drain)?;
        self.flush()?;
        self.ask_shards(ToShard::AwaitIdle)?;
        self.end_shards_and_keeper(true);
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

/// Failures have raised the alarm already.
fn join(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| drop(thread.join()));
}

impl Drop for Node {
    fn drop(&mut self) {
        self.acceptor.stop();
        self.context.coordinator.close();
        self.end_shards_and_keeper(false);
        join(self.other_threads.drain(..));
    }
}
