//! Divides the memory budget among its uses.

use millrace_core::LabelStore;

use crate::{Config, NodeError};

const MIB: usize = 1 << 20;
/// Code, threads, the catalog, writers and one Delta checkpoint.
const FIXED: usize = 32 * MIB;
/// A connection's buffers and task.
const PER_CONNECTION: usize = 8 << 10;
/// What encoding one Parquet file takes: its first rows, a row group, and one on its way to disk.
pub(crate) const ENCODER_MEMORY: usize = 32 * MIB;
const SHARD_SHARE_MIN: usize = 4 * ENCODER_MEMORY;
const APPLIERS_MAX: usize = 8;

/// One shard's pools. They are separate so that no request waits for a pool that it holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryPlan {
    /// The whole node's budget.
    pub total: usize,
    /// For small bodies while they are read and decoded.
    pub bodies: usize,
    /// For native frames, until their rows are logged.
    pub frames: usize,
    /// For large bodies, which each take [`ENCODER_MEMORY`].
    pub streams: usize,
    /// For rows from their logging to their commit.
    pub backlog: usize,
    /// How many batches are encoded at once.
    pub appliers: usize,
}

impl MemoryPlan {
    pub fn new(config: &Config, shards: usize) -> Result<Self, NodeError> {
        let labels = config.labels.count_max * LabelStore::BYTES_PER_LABEL;
        // The keeper reads one segment, and each shard may have two waiting to be written.
        let log = config.segment_size() * (1 + 2 * shards);
        let reserved = FIXED + labels + log + config.connections_max * PER_CONNECTION;
        let least = reserved + shards * SHARD_SHARE_MIN;
        let total =
            config.memory_mib.map_or_else(|| default_total(shards).max(least), |mib| mib * MIB);
        if total < least {
            return Err(NodeError::Config(format!(
                "memory_mib must be at least {}; or lower shards, labels.count_max ({} MiB) or connections_max",
                least.div_ceil(MIB),
                labels / MIB,
            )));
        }
        let share = (total - reserved) / shards;
        let appliers = (share / 8 / ENCODER_MEMORY).clamp(1, APPLIERS_MAX);
        let (bodies, frames, streams) = (share / 8, share / 16, share / 4);
        Ok(Self {
            total,
            bodies,
            frames,
            streams,
            backlog: share - bodies - frames - streams - appliers * ENCODER_MEMORY,
            appliers,
        })
    }
}

fn default_total(shards: usize) -> usize {
    let machine = rustix::system::sysinfo();
    (512 * MIB + shards * 1024 * MIB).min(machine.totalram as usize * machine.mem_unit as usize / 2)
}
