//! Divides the memory budget among its uses.

use millrace_core::LabelStore;

use crate::{Config, NodeError};

const MIB: usize = 1 << 20;
/// Code, threads, the catalog, writers and one Delta checkpoint.
const FIXED: usize = 32 * MIB;
/// A connection's buffers and task.
const PER_CONNECTION: usize = 8 << 10;
/// Its keys, and a record before and after it is opened.
const PER_TLS_SESSION: usize = 40 << 10;
/// What encoding one Parquet file takes: its first rows, a row group, and one on its way to disk.
pub(crate) const ENCODER_MEMORY: usize = 32 * MIB;
const SHARD_SHARE_MIN: usize = 4 * ENCODER_MEMORY;
const APPLIERS_MAX: usize = 8;
/// What merging a large batch or compacting takes: an encoder, and a window of rows or their keys.
const TABLE_JOB_MEMORY: usize = 2 * ENCODER_MEMORY;

/// The pools are each shard's own. They are separate so that no request waits for one that it holds.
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
    /// For the keys of all tables.
    pub key_index: usize,
    /// How many large batches the node merges at once, and how many large compactions it runs.
    pub table_jobs: usize,
}

impl MemoryPlan {
    pub fn new(config: &Config, shards: usize) -> Result<Self, NodeError> {
        let labels = config.labels.count_max * LabelStore::BYTES_PER_LABEL;
        // The keeper reads one segment, and each shard may have two waiting to be written.
        let log = config.segment_size() * (1 + 2 * shards);
        let per_connection =
            PER_CONNECTION + if config.tls.is_some() { PER_TLS_SESSION } else { 0 };
        let reserved = FIXED + labels + log + config.connections_max * per_connection;
        let stated_index = config.key_index_mib.map(|mib| mib * MIB);
        // Without a stated budget the index comes on top, since it takes only what its keys need.
        let index = stated_index.or(config.memory_mib.is_none().then(|| machine_memory() / 4));
        let least = reserved + index.unwrap_or(0) + shards * SHARD_SHARE_MIN;
        // A cluster's node keeps half of the budget for the time when it is the owner too.
        let parts = if config.is_in_cluster() { 2 } else { 1 };
        let default_total = || {
            (512 * MIB + shards * 1024 * MIB).min(machine_memory() / 2 / parts) + index.unwrap_or(0)
        };
        let total =
            config.memory_mib.map_or_else(|| default_total().max(least), |mib| mib * MIB / parts);
        if total < least {
            return Err(NodeError::Config(format!(
                "memory_mib must be at least {}; or lower shards, key_index_mib, labels.count_max ({} MiB) or connections_max",
                (least * parts).div_ceil(MIB),
                labels / MIB,
            )));
        }
        let quarter_of_spare = (total - least) / 4;
        let key_index = index.unwrap_or(quarter_of_spare);
        let job_memory = quarter_of_spare.min(2 * shards * TABLE_JOB_MEMORY);
        let share = (total - reserved - key_index - job_memory) / shards;
        let appliers = (share / 8 / ENCODER_MEMORY).clamp(1, APPLIERS_MAX);
        let (bodies, frames, streams) = (share / 8, share / 16, share / 4);
        Ok(Self {
            total,
            bodies,
            frames,
            streams,
            backlog: share - bodies - frames - streams - appliers * ENCODER_MEMORY,
            appliers,
            key_index,
            table_jobs: (job_memory / (2 * TABLE_JOB_MEMORY)).max(1),
        })
    }
}

fn machine_memory() -> usize {
    let machine = rustix::system::sysinfo();
    machine.totalram as usize * machine.mem_unit as usize
}
