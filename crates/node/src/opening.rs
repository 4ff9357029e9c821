//! From a configuration to a node that serves, apart from its threads and listeners.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_channel::oneshot;
use millrace_core::SlotMap;
use millrace_storage::Place;

use crate::access::Gate;
use crate::cluster::Role;
use crate::config::open_warehouse;
use crate::context::Context;
use crate::disks::Disks;
use crate::duplication::Inboxes;
use crate::entries::Kind;
use crate::key_budget::KeyBudget;
use crate::memory_plan::MemoryPlan;
use crate::messages::{ToCoordinator, ToShard};
use crate::recovery::{Recovered, recover};
use crate::replicas::Replicas;
use crate::runtime::blocking_pool::BlockingPool;
use crate::runtime::mailbox::{Mailbox, Reply};
use crate::runtime::threads::Alarm;
use crate::sink::{DeltaSink, Sink, Spool, Store};
use crate::{Config, NodeError};

/// What a node is given.
pub(crate) struct Outfit {
    pub config: Config,
    pub role: Role,
    /// Unless that is Delta Lake.
    pub sink: Option<Box<dyn Sink>>,
    pub gate: Arc<Gate>,
    pub slots: SlotMap,
    pub http_address: Option<SocketAddr>,
    pub native_address: Option<SocketAddr>,
    pub pool: BlockingPool,
    pub alarm: Alarm,
}

impl Outfit {
    /// Blocks until the node has what its last run left.
    pub fn recover(mut self) -> Result<(Arc<Context>, Recovered), NodeError> {
        let memory = MemoryPlan::new(&self.config, self.slots.shards())?;
        let has_delta_sink = self.sink.is_none();
        let store = Arc::new(self.open_store()?);
        let Self { config, role, gate, slots, http_address, native_address, pool, alarm, .. } =
            self;
        let recovered = recover(&config, &role, slots, store.clone(), &alarm)?;
        let context = Context {
            gate,
            disks: Disks::new(&config, &role),
            config,
            role,
            http_address,
            native_address,
            memory,
            // Another sink finds its keys by itself.
            keys: KeyBudget::new(
                if has_delta_sink { memory.key_index } else { usize::MAX },
                slots.shards(),
            ),
            slots,
            clock: recovered.clock,
            shards: (0..slots.shards()).map(|_| Mailbox::new()).collect(),
            coordinator: Mailbox::new(),
            replicas: Replicas::new(),
            has_delta_sink,
            store,
            pool,
            alarm,
        };
        Ok((context.into(), recovered))
    }

    fn open_store(&mut self) -> Result<Store, NodeError> {
        let Self { config, role, pool, .. } = self;
        let sink = match self.sink.take() {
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
}

/// A thread that has failed never answers, but it raises the alarm.
async fn heard(answer: oneshot::Receiver<()>) {
    if answer.await.is_err() {
        std::future::pending().await
    }
}

/// For a thread that may block.
impl Context {
    /// Publishes what the last run left pending, and goes on with replicas and duplications.
    pub async fn open(self: &Arc<Self>) -> Result<(), NodeError> {
        self.flush().await;
        self.start_replicas()?;
        Inboxes::new(&self.config.data_dir).remove_abandoned();
        for (name, record) in self.records(Kind::Duplications).read_all()? {
            self.coordinator
                .send_blocking(ToCoordinator::RestoreDuplication(name, Box::new(record)));
        }
        self.ask_shards(ToShard::Serve).await;
        Ok(())
    }

    pub async fn flush(&self) {
        heard(self.coordinator.ask_blocking(ToCoordinator::Flush)).await;
    }

    pub async fn ask_shards(&self, message: fn(Reply<()>) -> ToShard) {
        for answer in Vec::from_iter(self.shards.iter().map(|shard| shard.ask_blocking(message))) {
            heard(answer).await;
        }
    }
}
