//! A Millrace node: shards that take writes, and the coordinator that publishes them.
//!
//! It can run inside any program, on threads of its own. It sets no allocator, signal handler or
//! log subscriber. `docs/embedding.md` has more, and `examples/embedded.rs` is all of this program:
//!
//! ```no_run
#![doc = include_str!("../examples/embedded.rs")]
//! ```

mod acceptor;
mod access;
mod catalog;
mod cluster;
mod config;
mod context;
mod coordinator;
mod disks;
mod duplication;
mod entries;
mod error;
mod http;
mod key_budget;
mod load;
mod log_keeper;
mod memory_plan;
mod messages;
mod native;
mod node;
mod opening;
mod packed;
mod records;
mod recovery;
mod replicas;
mod running;
mod runtime;
mod salvage;
mod shard;
#[cfg(test)]
mod simulation;
pub mod sink;
pub mod status;

pub use access::{Reloader, Rights, UsersFile};
pub use cluster::{Coordinator, CoordinatorConfig};
pub use config::{
    BatchConfig, Config, ConnectionConfig, LabelConfig, LogConfig, TlsConfig, TransactionConfig,
    UpkeepConfig, WaiterConfig,
};
pub use duplication::{DuplicationCommand, DuplicationSettings};
pub use error::NodeError;
pub use millrace_client as client;
pub use millrace_wal::Losses;
pub use node::{Node, Stopper};
pub use replicas::{ReplicaCommand, ReplicaSettings};
pub use runtime::threads::{allowed_cpus, check_io_uring};
pub use salvage::salvage;
