//! A Millrace node: shards that take writes, and the coordinator that publishes them.
//!
//! ```no_run
//! # fn main() -> Result<(), millrace_node::NodeError> {
//! let node = millrace_node::Node::start(&millrace_node::Config::default())?;
//! println!("listening on {}", node.http_address());
//! node.stopper().stop();
//! node.wait()
//! # }
//! ```

mod acceptor;
mod catalog;
mod config;
mod context;
mod coordinator;
mod error;
mod http;
mod load;
mod log_keeper;
mod memory_plan;
mod messages;
mod node;
mod recovery;
mod runtime;
mod shard;
mod sink;
pub mod status;

pub use config::{BatchConfig, Config, LabelConfig, LogConfig, WaiterConfig};
pub use error::NodeError;
pub use node::{Node, Stopper};
pub use runtime::threads::allowed_cpus;
