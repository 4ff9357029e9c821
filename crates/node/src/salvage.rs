//! The way forward for a node that will not start because its log is damaged.

use millrace_machine::machine;
use millrace_wal::{Folder, Losses};

use crate::recovery::lock_data_folder;
use crate::runtime::clock::wall_time;
use crate::{Config, NodeError};

/// Gives up what cannot be read of a stopped node's log, and with that every undecided transaction,
/// so that the node can start and publish the rest. It changes nothing in a log that is whole.
pub fn salvage(config: &Config) -> Result<Losses, NodeError> {
    if !machine().is_folder(&config.data_dir) {
        return Err(NodeError::Config(format!("{} is no folder", config.data_dir.display())));
    }
    let _lock = lock_data_folder(&config.data_dir)?;
    let (log, new_stream) =
        (Folder::create(&config.log_folder())?, || machine().new_id().as_u64_pair().1);
    millrace_wal::salvage(&log, wall_time(), new_stream).map_err(|cause| config.log_error(cause))
}
