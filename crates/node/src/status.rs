//! What a node reports about itself: JSON at `/api/status`, Prometheus text at `/metrics`.

use std::fmt::{self, Write};

use millrace_binlog::State;
use serde::{Deserialize, Serialize};

/// The whole node.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Of Millrace.
    pub version: String,
    /// Where it serves the native protocol, if it does.
    pub native_address: Option<std::net::SocketAddr>,
    /// Since recovery.
    pub uptime_seconds: u64,
    /// What the process is meant to stay within.
    pub memory_budget_bytes: u64,
    /// Of all keyed tables.
    pub keys: u64,
    /// How many the key index has room for.
    pub keys_max: u64,
    /// How long labels are meant to be remembered.
    pub label_retention_seconds: u64,
    /// How far back every label really is remembered.
    pub label_reach_seconds: u64,
    /// By name.
    pub replicas: Vec<ReplicaStatus>,
    /// By index.
    pub shards: Vec<ShardStatus>,
    /// Tables, pushes and the log.
    #[serde(flatten)]
    pub coordinator: CoordinatorStatus,
}

/// What the coordinator knows.
#[derive(Debug, Serialize, Deserialize)]
pub struct CoordinatorStatus {
    /// By name.
    pub tables: Vec<TableStatus>,
    /// By name.
    pub duplications: Vec<DuplicationStatus>,
    /// Transaction states that a shard took.
    pub pushes_sent: u64,
    /// Transaction states that were given up, and left to polls.
    pub pushes_dropped: u64,
    /// Disk space for the labels of freed segments.
    pub log_label_bytes: u64,
    /// Disk space for the records of lagging tables and undecided transactions.
    pub log_held_bytes: u64,
}

/// One table.
#[derive(Debug, Serialize, Deserialize)]
pub struct TableStatus {
    /// As `database.table`.
    pub name: String,
    /// Its folder.
    pub location: String,
    /// Its latest Delta version.
    pub version: u64,
    /// Its data files.
    pub files: u64,
    /// Its visible rows.
    pub rows: u64,
    /// Its deleted or replaced rows that compaction has yet to remove.
    pub masked_rows: u64,
    /// Counts the changes to its buckets since the start.
    pub epoch: u64,
    /// Its buckets in that epoch.
    pub buckets: u64,
    /// Why it cannot publish, if it cannot.
    pub stalled: Option<String>,
}

/// One replica of MySQL or MariaDB databases.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReplicaStatus {
    /// Its name.
    pub name: String,
    /// As a URL without the password.
    pub source: String,
    /// Those that it replicates.
    pub databases: Vec<String>,
    /// Its state, position, lag and counts.
    #[serde(flatten)]
    pub progress: millrace_binlog::Status,
}

/// One duplication. Counts are since the node started.
#[derive(Debug, Serialize, Deserialize)]
pub struct DuplicationStatus {
    /// Its name.
    pub name: String,
    /// As `database.table`.
    pub table: String,
    /// The target's address.
    pub to: String,
    /// What it is doing.
    pub state: DuplicationState,
    /// What the target has yet to confirm.
    pub backlog_bytes: u64,
    /// Of that, what it has staged of a copy.
    pub copied_bytes: u64,
    /// The age of the oldest commit that the target lacks, or 0.
    pub lag_ms: u64,
    /// The target is to get a copy, or is getting one.
    pub needs_copy: bool,
    /// Copies that were completed.
    pub copies: u64,
    /// It may have passed; `state` tells.
    pub last_error: Option<String>,
    /// By index.
    pub shards: Vec<ShippingStatus>,
}

/// What a duplication is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DuplicationState {
    /// For the first time since it was started or resumed.
    Connecting,
    /// Shipping all of the table's rows.
    Copying,
    /// Shipping each commit.
    Following,
    /// After a failure or a refusal.
    Retrying,
    /// Until it is resumed.
    Paused,
}

/// One duplication's requests from one shard.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShippingStatus {
    /// Those that the target has confirmed.
    pub shipped_ops: u64,
    /// Those that it refused or did not answer.
    pub failed_shipping_ops: u64,
    /// In those that it has confirmed.
    pub shipped_bytes: u64,
}

/// What the `millrace` command needs to load or scan a table. Its shape may change.
#[derive(Debug, Serialize, Deserialize)]
pub struct TableInfo {
    /// Its name, columns and properties.
    pub definition: std::sync::Arc<millrace_schema::Table>,
    /// Its folder.
    pub location: String,
}

/// One shard.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShardStatus {
    /// Totals since the start.
    #[serde(flatten)]
    pub counters: ShardCounters,
    /// Open connections, of both protocols.
    pub connections: u64,
    /// Transactions that take writes.
    pub transactions_open: u64,
    /// Transactions that await a decision.
    pub transactions_prepared: u64,
    /// Requests that wait for their rows to be visible.
    pub waiters: u64,
    /// Memory set aside for requests.
    pub request_bytes: u64,
    /// Memory held by rows that are durable but not yet visible, transactions included.
    pub backlog_bytes: u64,
    /// Labels in memory.
    pub labels: u64,
    /// How far back all of its labels are remembered.
    pub label_reach_seconds: u64,
}

/// One shard's totals since the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShardCounters {
    /// Loads acknowledged, retries included.
    pub loads: u64,
    /// Loads refused for any reason.
    pub loads_refused: u64,
    /// Loads refused for lack of room.
    pub loads_overloaded: u64,
    /// Rows acknowledged.
    pub rows: u64,
    /// Bad rows that acknowledged loads left out, or gave to a dead-letter table.
    pub rows_filtered: u64,
    /// Transactions aborted because their lease or time ran out.
    pub transactions_expired: u64,
    /// Group commits.
    pub log_syncs: u64,
    /// Bytes written to the log, padding included.
    pub log_bytes: u64,
    /// Transaction states pushed to the shard.
    pub txn_state_pushes: u64,
    /// Transaction states that the shard asked for.
    pub txn_state_polls: u64,
}

/// A name after `millrace_`, a description, and where the value is. `_total` or `_ops` marks a counter.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

const NODE_METRICS: &[Metric<NodeStatus>] = &[
    ("uptime_seconds", "Time since recovery.", |node| node.uptime_seconds),
    ("memory_budget_bytes", "The memory budget.", |node| node.memory_budget_bytes),
    ("keys", "Keys of all keyed tables.", |node| node.keys),
    ("keys_max", "Keys that the index has room for.", |node| node.keys_max),
    ("label_retention_seconds", "How long labels are meant to be remembered.", |node| {
        node.label_retention_seconds
    }),
    ("label_reach_seconds", "How far back every label is remembered.", |node| {
        node.label_reach_seconds
    }),
    ("dispatcher_dropped_total", "Transaction states left to polls.", |node| {
        node.coordinator.pushes_dropped
    }),
    ("log_label_bytes", "Disk space for labels.", |node| node.coordinator.log_label_bytes),
    (
        "log_held_bytes",
        "Disk space for records of lagging tables and undecided transactions.",
        |node| node.coordinator.log_held_bytes,
    ),
];

const SHARD_METRICS: &[Metric<ShardStatus>] = &[
    ("loads_total", "Loads acknowledged.", |shard| shard.counters.loads),
    ("loads_refused_total", "Loads refused.", |shard| shard.counters.loads_refused),
    ("loads_overloaded_total", "Loads refused for lack of room.", |shard| {
        shard.counters.loads_overloaded
    }),
    ("rows_total", "Rows acknowledged.", |shard| shard.counters.rows),
    ("rows_filtered_total", "Bad rows of acknowledged loads.", |shard| {
        shard.counters.rows_filtered
    }),
    ("log_syncs_total", "Group commits.", |shard| shard.counters.log_syncs),
    ("log_bytes_total", "Bytes written to the log.", |shard| shard.counters.log_bytes),
    ("txn_state_pushes_total", "Transaction states pushed to the shard.", |shard| {
        shard.counters.txn_state_pushes
    }),
    ("txn_state_polls_total", "Transaction states polled by the shard.", |shard| {
        shard.counters.txn_state_polls
    }),
    ("connections", "Open connections.", |shard| shard.connections),
    ("transactions_open", "Transactions that take writes.", |shard| shard.transactions_open),
    ("transactions_prepared", "Transactions that await a decision.", |shard| {
        shard.transactions_prepared
    }),
    ("transactions_expired_total", "Transactions whose lease or time ran out.", |shard| {
        shard.counters.transactions_expired
    }),
    ("waiters", "Requests waiting for visibility.", |shard| shard.waiters),
    ("request_bytes", "Memory set aside for requests.", |shard| shard.request_bytes),
    ("backlog_bytes", "Memory held by unpublished rows.", |shard| shard.backlog_bytes),
    ("labels", "Labels in memory.", |shard| shard.labels),
];

const TABLE_METRICS: &[Metric<TableStatus>] = &[
    ("table_version", "The latest Delta version.", |table| table.version),
    ("table_files", "Data files.", |table| table.files),
    ("table_rows", "Visible rows.", |table| table.rows),
    ("table_masked_rows", "Deleted or replaced rows that await compaction.", |table| {
        table.masked_rows
    }),
    ("table_buckets", "Buckets in the current epoch.", |table| table.buckets),
    ("table_stalled", "1 if the table cannot publish.", |table| table.stalled.is_some().into()),
];

const REPLICA_METRICS: &[Metric<millrace_binlog::Status>] = &[
    ("replica_following", "1 if all of its tables follow the log.", |replica| {
        (replica.state == State::Following).into()
    }),
    ("replica_halted", "1 if somebody has to act.", |replica| {
        (replica.state == State::Halted).into()
    }),
    (
        "replica_lag_seconds",
        "The age of its last batch, while it is connected and behind.",
        |replica| replica.lag_seconds.unwrap_or(0),
    ),
    (
        "replica_log_retention_seconds",
        "How long the source keeps its log; 0 for ever.",
        |replica| replica.log_retention_seconds.unwrap_or(0),
    ),
    ("replica_rows_copied_total", "Rows copied.", |replica| replica.rows_copied),
    ("replica_row_changes_total", "Row changes taken from the log.", |replica| replica.row_changes),
    ("replica_invalid_dates_total", "Invalid dates stored as NULL.", |replica| {
        replica.invalid_dates
    }),
];

const DUPLICATION_METRICS: &[Metric<DuplicationStatus>] = &[
    ("dup_backlog_bytes", "What the target has yet to confirm.", |each| each.backlog_bytes),
    ("dup_lag_milliseconds", "The age of the oldest commit that it lacks.", |each| each.lag_ms),
    ("dup_retrying", "1 after a failure or a refusal, until that has passed.", |each| {
        (each.state == DuplicationState::Retrying).into()
    }),
    ("dup_copies_total", "Copies completed.", |each| each.copies),
];

const SHIPPING_METRICS: &[Metric<ShippingStatus>] = &[
    ("dup_shipped_ops", "Requests that the target has confirmed.", |each| each.shipped_ops),
    ("dup_failed_shipping_ops", "Requests that it refused or did not answer.", |each| {
        each.failed_shipping_ops
    }),
    ("dup_shipped_bytes_total", "Bytes that it has confirmed.", |each| each.shipped_bytes),
];

impl NodeStatus {
    /// In Prometheus' text format.
    pub(crate) fn metrics(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        write_metrics(&mut text, NODE_METRICS, &[(String::new(), self)])?;
        let shards = self
            .shards
            .iter()
            .enumerate()
            .map(|(index, shard)| (format!("{{shard=\"{index}\"}}"), shard));
        write_metrics(&mut text, SHARD_METRICS, &shards.collect::<Vec<_>>())?;
        // A table's name cannot hold a quote, a backslash or a line feed.
        let tables = self
            .coordinator
            .tables
            .iter()
            .map(|table| (format!("{{table=\"{}\"}}", table.name), table));
        write_metrics(&mut text, TABLE_METRICS, &tables.collect::<Vec<_>>())?;
        let replicas = self
            .replicas
            .iter()
            .map(|each| (format!("{{replica=\"{}\"}}", each.name), &each.progress));
        write_metrics(&mut text, REPLICA_METRICS, &replicas.collect::<Vec<_>>())?;
        let (mut duplications, mut shipping) = (Vec::new(), Vec::new());
        for each in &self.coordinator.duplications {
            let labels = format!("duplication=\"{}\",table=\"{}\"", each.name, each.table);
            let shards = each.shards.iter().enumerate();
            shipping.extend(
                shards.map(|(index, shard)| (format!("{{{labels},shard=\"{index}\"}}"), shard)),
            );
            duplications.push((format!("{{{labels}}}"), each));
        }
        write_metrics(&mut text, DUPLICATION_METRICS, &duplications)?;
        write_metrics(&mut text, SHIPPING_METRICS, &shipping)?;
        Ok(text)
    }
}

fn write_metrics<T>(
    text: &mut String,
    metrics: &[Metric<T>],
    subjects: &[(String, &T)],
) -> fmt::Result {
    for (name, help, value) in metrics {
        let kind =
            if name.ends_with("_total") || name.ends_with("_ops") { "counter" } else { "gauge" };
        writeln!(text, "# HELP millrace_{name} {help}\n# TYPE millrace_{name} {kind}")?;
        for (labels, subject) in subjects {
            writeln!(text, "millrace_{name}{labels} {}", value(subject))?;
        }
    }
    Ok(())
}
