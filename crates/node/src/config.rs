//! A node's settings. `docs/configuration.md` describes them for users.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use millrace_core::{CutPolicy, LabelLimits, RetryPolicy, SenderCredit, Slot};
use millrace_storage::Place;
use serde::Deserialize;

use crate::NodeError;
use crate::access::check_exposure;
use crate::load::STAGED_SIZE_MIN;

const DAY_MS: u64 = 86_400_000;

/// All settings of a node, in the shape of its TOML file.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Holds the log and the catalog.
    pub data_dir: PathBuf,
    /// Holds the tables: a folder or `s3://bucket/prefix`. By default `tables` in the data folder or,
    /// in a cluster, the coordinator's.
    pub warehouse: Option<PathBuf>,
    /// Joins the cluster of the coordinator at this `HOST:PORT`.
    pub coordinator: Option<String>,
    /// Joins the cluster that etcd at these URLs, with commas between them, knows.
    pub etcd: Option<String>,
    /// The HTTP address, if there is to be one. Port 0 picks a free port.
    pub http: Option<SocketAddr>,
    /// The same for the native protocol.
    pub listen: Option<SocketAddr>,
    /// The number of shards; by default, one per CPU that the process may use.
    pub shards: Option<usize>,
    /// Whether each shard stays on one of those CPUs.
    pub pin_shards: bool,
    /// Marks this site's writes in the log.
    pub cluster_id: u16,
    /// The memory budget; by default 512 MiB and 1 GiB per shard, up to half of the machine's.
    pub memory_mib: Option<usize>,
    /// The part of it for the keys of keyed tables. By default a quarter of what a stated budget has
    /// to spare, or else a quarter of the machine's memory on top of the default budget.
    pub key_index_mib: Option<usize>,
    /// How long a write may wait for room before it is refused.
    pub admission_wait_ms: u64,
    /// Further connections are answered with 503 and closed.
    pub connections_max: usize,
    /// How long a connection may be idle or slow.
    pub connections: ConnectionConfig,
    /// The users, as `millrace user` writes them. Without it, `root` has no password, and only
    /// loopback addresses are served.
    pub users_file: Option<PathBuf>,
    /// In a cluster, the file of the secret that its coordinators have.
    pub cluster_secret_file: Option<PathBuf>,
    /// When batches are cut.
    pub batch: BatchConfig,
    /// How long labels are remembered.
    pub labels: LabelConfig,
    /// The write-ahead log.
    pub log: LogConfig,
    /// Has both ports take only TLS.
    pub tls: Option<TlsConfig>,
    /// How long transactions may stay undecided.
    pub transactions: TransactionConfig,
    /// How long old versions of tables are kept.
    pub upkeep: UpkeepConfig,
    /// How requests learn that their rows are visible.
    pub waiters: WaiterConfig,
}

/// How long a connection may be idle or slow.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ConnectionConfig {
    /// One without a request is closed after this long.
    pub idle_seconds: u64,
    /// The longest silence in the middle of a request or a reply.
    pub stall_seconds: u64,
    /// A sender is cut off once it has fallen `stall_seconds` behind this rate. 0 is no limit.
    pub bytes_per_second_min: u64,
}

/// When batches are cut.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BatchConfig {
    /// The pause after a table's commit; by default 200, or 1000 on S3.
    pub interval_ms: Option<u64>,
    /// A batch of this size is cut at once.
    pub size_mib: usize,
    /// Intervals stretch to keep all tables together near this rate.
    pub commits_per_second: u32,
}

/// How long labels are remembered.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LabelConfig {
    /// Older labels are forgotten.
    pub retention_seconds: u64,
    /// Past this many, the oldest are forgotten early.
    pub count_max: usize,
}

/// The write-ahead log.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LogConfig {
    /// The size of each of its files.
    pub segment_mib: usize,
}

/// The node's identity, as files in PEM.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// Its own first, and then any that lead to the authority.
    pub certificate: PathBuf,
    /// The private key.
    pub key: PathBuf,
    /// In a cluster, the authorities behind the others' certificates, in place of the public ones.
    pub authority: Option<PathBuf>,
}

/// How long transactions may stay undecided.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TransactionConfig {
    /// An open transaction is aborted if its client does not renew it for this long.
    pub lease_ms: u64,
    /// It is also aborted this long after it began. 0 is no limit.
    pub execution_seconds_max: u64,
    /// A prepared transaction is aborted this long after it was prepared. 0 is no limit.
    pub prepared_seconds_max: u64,
}

/// How long old versions of tables are kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct UpkeepConfig {
    /// A version and its files stay readable for this long after the next one, unless its table
    /// says otherwise.
    pub retention_seconds: u64,
}

/// How requests learn that their rows are visible.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WaiterConfig {
    /// Attempts to push each state. With 0, every push is dropped and polls do the work.
    pub push_attempts: u32,
    /// The pause between those attempts.
    pub push_retry_ms: u64,
    /// The pause before each poll.
    pub poll_interval_ms: u64,
    /// States without waiters that each shard keeps.
    pub cache_entries: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: "millrace-data".into(),
            warehouse: None,
            coordinator: None,
            etcd: None,
            http: Some((Ipv4Addr::LOCALHOST, 8040).into()),
            listen: Some((Ipv4Addr::LOCALHOST, 8060).into()),
            shards: None,
            pin_shards: true,
            cluster_id: 1,
            memory_mib: None,
            key_index_mib: None,
            admission_wait_ms: 10_000,
            connections_max: 16_384,
            connections: ConnectionConfig::default(),
            users_file: None,
            cluster_secret_file: None,
            batch: BatchConfig::default(),
            labels: LabelConfig::default(),
            log: LogConfig::default(),
            tls: None,
            transactions: TransactionConfig::default(),
            upkeep: UpkeepConfig::default(),
            waiters: WaiterConfig::default(),
        }
    }
}

impl Default for ConnectionConfig {
    fn default() -> Self {
        Self { idle_seconds: 600, stall_seconds: 60, bytes_per_second_min: 1024 }
    }
}

impl Default for BatchConfig {
    fn default() -> Self {
        Self { interval_ms: None, size_mib: 128, commits_per_second: 500 }
    }
}

impl Default for LabelConfig {
    fn default() -> Self {
        Self { retention_seconds: 3 * 86_400, count_max: 10_000_000 }
    }
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { segment_mib: 16 }
    }
}

impl Default for TransactionConfig {
    fn default() -> Self {
        Self { lease_ms: 30_000, execution_seconds_max: 86_400, prepared_seconds_max: 0 }
    }
}

impl Default for UpkeepConfig {
    fn default() -> Self {
        Self { retention_seconds: 1800 }
    }
}

impl Default for WaiterConfig {
    fn default() -> Self {
        Self { push_attempts: 4, push_retry_ms: 200, poll_interval_ms: 2000, cache_entries: 1024 }
    }
}

/// 0 is no limit.
fn time_limit(seconds: u64) -> Duration {
    if seconds == 0 { Duration::MAX } else { Duration::from_secs(seconds) }
}

/// In a cluster, others are told the address.
pub(crate) fn check_is_specific(address: SocketAddr) -> Result<(), NodeError> {
    (!address.ip().is_unspecified()).then_some(()).ok_or_else(|| {
        NodeError::Config(format!(
            "in a cluster, listen on an address that the others can reach, unlike {address}"
        ))
    })
}

/// Creates the warehouse if need be, and checks that it can be trusted with commits.
pub(crate) fn open_warehouse(location: Option<&Path>, data_dir: &Path) -> Result<Place, NodeError> {
    let warehouse = Place::new(location.unwrap_or(&data_dir.join("tables")), data_dir)?;
    warehouse.create_folder()?;
    if warehouse.is_remote() {
        warehouse.check_conditional_puts()?;
    }
    Ok(warehouse)
}

impl Config {
    /// The settings for a node inside another program: one shard, not pinned, and no listener.
    pub fn embedded(data_dir: impl Into<PathBuf>) -> Self {
        let (data_dir, shards) = (data_dir.into(), Some(1));
        Self { data_dir, http: None, listen: None, shards, pin_shards: false, ..Self::default() }
    }

    pub(crate) fn check(&self) -> Result<(), NodeError> {
        let ranges: [(&str, u64, RangeInclusive<u64>); _] = [
            ("shards", self.shards.unwrap_or(1) as u64, 1..=Slot::COUNT as u64),
            ("cluster_id", self.cluster_id.into(), 1..=u16::MAX.into()),
            ("memory_mib", self.memory_mib.unwrap_or(1) as u64, 1..=1 << 30),
            ("key_index_mib", self.key_index_mib.unwrap_or(0) as u64, 0..=1 << 30),
            ("admission_wait_ms", self.admission_wait_ms, 0..=DAY_MS),
            ("connections_max", self.connections_max as u64, 1..=1 << 24),
            ("connections.idle_seconds", self.connections.idle_seconds, 1..=1 << 32),
            ("connections.stall_seconds", self.connections.stall_seconds, 1..=1 << 32),
            ("batch.interval_ms", self.batch.interval_ms.unwrap_or(0), 0..=DAY_MS),
            ("batch.size_mib", self.batch.size_mib as u64, 1..=1 << 16),
            ("batch.commits_per_second", self.batch.commits_per_second.into(), 1..=1 << 24),
            ("labels.retention_seconds", self.labels.retention_seconds, 1..=1 << 32),
            ("labels.count_max", self.labels.count_max as u64, 1..=1 << 31),
            ("log.segment_mib", self.log.segment_mib as u64, 1..=1024),
            ("transactions.lease_ms", self.transactions.lease_ms, 100..=DAY_MS),
            ("upkeep.retention_seconds", self.upkeep.retention_seconds, 1..=1 << 32),
            ("waiters.push_retry_ms", self.waiters.push_retry_ms, 1..=DAY_MS),
            ("waiters.poll_interval_ms", self.waiters.poll_interval_ms, 1..=DAY_MS),
            ("waiters.cache_entries", self.waiters.cache_entries as u64, 1..=1 << 24),
        ];
        let refuse = |cause| Err(NodeError::Config(cause));
        if let Some((name, value, range)) =
            ranges.iter().find(|(_, value, range)| !range.contains(value))
        {
            return refuse(format!(
                "{name} must be {} to {}, not {value}",
                range.start(),
                range.end()
            ));
        }
        if self.coordinator.is_some() && self.etcd.is_some() {
            return refuse("give either a coordinator, or etcd to find one in".into());
        }
        let users = ("--users (see `millrace user`)", self.users_file.is_some());
        let mut addresses = [self.http, self.listen].into_iter().flatten();
        addresses.clone().try_for_each(|address| check_exposure(address, users))?;
        addresses.next().filter(|_| self.is_in_cluster()).map_or(Ok(()), check_is_specific)
    }

    pub(crate) fn is_in_cluster(&self) -> bool {
        self.coordinator.is_some() || self.etcd.is_some()
    }

    pub(crate) fn has_remote_warehouse(&self) -> bool {
        self.warehouse.as_deref().is_some_and(Place::is_url)
    }

    pub(crate) fn idle_time_max(&self) -> Duration {
        Duration::from_secs(self.connections.idle_seconds)
    }

    pub(crate) fn stall_time_max(&self) -> Duration {
        Duration::from_secs(self.connections.stall_seconds)
    }

    pub(crate) fn sender_credit(&self) -> SenderCredit {
        SenderCredit::new(self.stall_time_max(), self.connections.bytes_per_second_min)
    }

    pub(crate) fn retention(&self) -> Duration {
        Duration::from_secs(self.upkeep.retention_seconds)
    }

    pub(crate) fn log_folder(&self) -> PathBuf {
        self.data_dir.join("log")
    }

    pub(crate) fn segment_size(&self) -> usize {
        // Simulations are short, and should yet fill segments and stage loads.
        self.log.segment_mib << if cfg!(test) { 15 } else { 20 }
    }

    /// Rows beyond this size are staged rather than logged.
    pub(crate) fn inline_size_max(&self) -> usize {
        STAGED_SIZE_MIN.min(self.segment_size() / 4)
    }

    pub(crate) fn lease(&self) -> Duration {
        Duration::from_millis(self.transactions.lease_ms)
    }

    pub(crate) fn execution_time_max(&self) -> Duration {
        time_limit(self.transactions.execution_seconds_max)
    }

    pub(crate) fn prepared_time_max(&self) -> Duration {
        time_limit(self.transactions.prepared_seconds_max)
    }

    pub(crate) fn cut_policy(&self) -> CutPolicy {
        let BatchConfig { interval_ms, size_mib, commits_per_second } = self.batch;
        let default_ms = if self.has_remote_warehouse() { 1000 } else { 200 };
        CutPolicy {
            interval: Duration::from_millis(interval_ms.unwrap_or(default_ms)),
            batch_bytes: size_mib << 20,
            commits_per_second,
        }
    }

    pub(crate) fn label_limits(&self) -> LabelLimits {
        let retention = Duration::from_secs(self.labels.retention_seconds);
        LabelLimits { retention, count_max: self.labels.count_max }
    }

    pub(crate) fn retry_policy(&self) -> RetryPolicy {
        let interval = Duration::from_millis(self.waiters.push_retry_ms);
        RetryPolicy { attempts: self.waiters.push_attempts, interval }
    }
}
