//! A node's threads, from their start to their end.

use std::fs::File;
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
use crate::duplication::Inboxes;
use crate::key_budget::KeyBudget;
use crate::log_keeper::{LogKeeper, ToKeeper};
use crate::memory_plan::MemoryPlan;
use crate::messages::{Arrival, ToCoordinator, ToShard};
use crate::recovery::{Recovered, lock_data_folder, recover};
use crate::replicas::Replicas;
use crate::runtime::blocking_pool::{BlockingPool, PoolThreads};
use crate::runtime::mailbox::{Mailbox, Reply};
use crate::runtime::threads::{Alarm, allowed_cpus, run_executor};
use crate::sink::{DeltaSink, Sink, Store};
use crate::{Config, NodeError, coordinator, shard};

/// While starting or stopping, how often the wait for a thread's answer looks for a failure.
const ANSWER_CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// Dropping it without [`Running::run`] is as safe as a crash, and as abrupt.
pub(crate) struct Running {
    pub context: Arc<Context>,
    acceptors: Vec<Arc<Acceptor>>,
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
    pub fn start(config: &Config, sink: Option<Box<dyn Sink>>) -> Result<Self, NodeError> {
        config.check()?;
        let tls =
            config.tls.as_ref().map(crate::tls::acceptor).transpose().map_err(NodeError::Config)?;
        let cpus = allowed_cpus()?;
        let slots = SlotMap::new(config.shards.unwrap_or(cpus.len()));
        let memory = MemoryPlan::new(config, slots.shards())?;
        let lock = Arc::new(lock_data_folder(config)?);
        let bind = |address: Option<_>, arrival| {
            let bind = |address| {
                Acceptor::bind(address, arrival)
                    .map_err(|cause| NodeError::Listen { address, cause })
            };
            address.map(bind).transpose()
        };
        let acceptors = [bind(config.http, Arrival::Http)?, bind(config.listen, Arrival::Native)?];
        let [http_address, native_address] =
            acceptors.each_ref().map(|each| each.as_ref().map(|acceptor| acceptor.address));

        let (alarm, alarms) = unbounded();
        let alarm = Alarm(alarm);
        let (pool, pool_threads) = BlockingPool::start(&alarm, Arc::downgrade(&lock))?;
        let has_delta_sink = sink.is_none();
        // Another sink finds its keys by itself.
        let keys = KeyBudget::new(if sink.is_some() { usize::MAX } else { memory.key_index });
        let sink = match sink {
            Some(sink) => sink,
            None => {
                let warehouse = Folder::create(&config.warehouse())?.path().to_owned();
                Box::new(DeltaSink::new(warehouse, pool.clone()))
            }
        };
        let store =
            Arc::new(Store::new(sink, Folder::create(&config.data_dir)?.path(), pool.clone()));
        let recovered = recover(config, slots, store.clone(), &alarm)?;

        let shards = (0..slots.shards()).map(|_| Mailbox::new()).collect();
        let (config, clock, coordinator) = (config.clone(), recovered.clock, Mailbox::new());
        let (keeper_inbox, keeper_queue) = unbounded();
        let mut running = Self {
            context: Arc::new(Context {
                config,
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
            acceptors: acceptors.into_iter().flatten().map(Arc::new).collect(),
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
        running.flush()?;
        running.context.start_replicas()?;
        running.start_duplications()?;
        running.ask_shards(ToShard::Serve)?;
        for acceptor in running.acceptors.clone() {
            let context = running.context.clone();
            running.other_threads.push(running.context.alarm.spawn(
                "acceptor".into(),
                move || {
                    acceptor.run(&context);
                    Ok(())
                },
            )?);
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
        for (name, record) in self.context.duplication_records().read_all()? {
            self.context
                .coordinator
                .send_blocking(ToCoordinator::RestoreDuplication(name, Box::new(record)));
        }
        Ok(())
    }

    /// Blocks until the node is stopped, or any part of it fails. Either way all of it stops.
    pub fn run(mut self) -> Result<(), NodeError> {
        if !self.is_stop_requested {
            self.alarms.recv().unwrap_or(Ok(()))?;
        }
        self.acceptors.iter().for_each(|acceptor| acceptor.stop());
        self.ask_shards(ToShard::Drain)?;
        self.context.replicas.stop();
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

impl Drop for Running {
    fn drop(&mut self) {
        self.acceptors.iter().for_each(|acceptor| acceptor.stop());
        self.context.coordinator.close();
        self.end_shards_and_keeper(false);
        join(self.other_threads.drain(..));
        self.context.replicas.stop();
    }
}
