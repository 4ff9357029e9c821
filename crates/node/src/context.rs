//! What all threads of a node share. None of it changes, but for the mailboxes, the count of
//! keys, the users, the replicas and what is known of a cluster.

use std::net::SocketAddr;
use std::sync::Arc;

use millrace_core::SlotMap;
use millrace_wal::LogError;

use crate::access::Gate;
use crate::cluster::Role;
use crate::disks::Disks;
use crate::key_budget::KeyBudget;
use crate::memory_plan::MemoryPlan;
use crate::messages::{ToCoordinator, ToShard};
use crate::replicas::Replicas;
use crate::runtime::blocking_pool::BlockingPool;
use crate::runtime::clock::Clock;
use crate::runtime::mailbox::Mailbox;
use crate::runtime::threads::Alarm;
use crate::sink::Store;
use crate::{Config, NodeError};

pub(crate) struct Context {
    pub config: Config,
    pub role: Role,
    pub http_address: Option<SocketAddr>,
    pub native_address: Option<SocketAddr>,
    pub memory: MemoryPlan,
    pub keys: Arc<KeyBudget>,
    pub slots: SlotMap,
    pub clock: Clock,
    pub shards: Vec<Mailbox<ToShard>>,
    pub coordinator: Mailbox<ToCoordinator>,
    pub replicas: Replicas,
    pub has_delta_sink: bool,
    pub gate: Arc<Gate>,
    pub disks: Arc<Disks>,
    pub store: Arc<Store>,
    pub pool: BlockingPool,
    pub alarm: Alarm,
}

impl Context {
    /// A bucket cannot move a folder, and other nodes could be writing to it.
    pub fn can_rename(&self) -> bool {
        matches!(self.role, Role::Alone) && !self.config.has_remote_warehouse()
    }
}

impl Config {
    pub(crate) fn log_error(&self, cause: impl Into<LogError>) -> NodeError {
        NodeError::Log { folder: self.log_folder(), cause: cause.into() }
    }
}
