//! What a node reports about itself: JSON at `/api/status`, Prometheus text at `/metrics`.

mod latency;
mod metrics;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

pub(crate) use self::latency::Latencies;
pub use self::latency::{Histogram, Stage};
use crate::access::{Account, Right, WHOLE_NODE};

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
    /// The data folder's and, if it is elsewhere on the machine, the warehouse's.
    pub disks: Vec<DiskStatus>,
    /// The oldest hundred that are undecided.
    pub transactions: Vec<TransactionStatus>,
    /// Set if the node is part of one.
    pub cluster: Option<ClusterStatus>,
    /// By name.
    pub replicas: Vec<ReplicaStatus>,
    /// By index.
    pub shards: Vec<ShardStatus>,
    /// Tables, pushes and the log.
    #[serde(flatten)]
    pub coordinator: CoordinatorStatus,
}

/// The file system of one folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiskStatus {
    /// `data` or `warehouse`.
    pub name: String,
    /// For a user without privileges.
    pub free_bytes: u64,
    /// Used or not.
    pub total_bytes: u64,
}

/// One transaction that a client has begun.
#[derive(Debug, Serialize, Deserialize)]
pub struct TransactionStatus {
    /// A number, which is too large for some readers of JSON.
    pub id: String,
    /// Who has begun it.
    pub user: String,
    /// Stream Load's have one.
    pub label: Option<String>,
    /// If not, it is open.
    pub is_prepared: bool,
    /// Each as `database.table`.
    pub tables: Vec<String>,
    /// Those that it has taken.
    pub rows: u64,
    /// Since it began.
    pub age_seconds: u64,
}

/// A cluster, as one of its nodes has last heard of it.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// The id of that node.
    pub node: String,
    /// The coordinator that leads, if the node is in touch with it.
    pub leader: Option<std::net::SocketAddr>,
    /// Counts the leaders.
    pub leader_term: u64,
    /// Requests, polls and other messages that the leader has had from all nodes.
    pub leader_calls: u64,
    /// States of offers that leaders have pushed to the node.
    pub pushes: u64,
    /// States of offers that the node has asked leaders for.
    pub polls: u64,
    /// The id of the node that owns labels, transactions, keys, replicas and duplications.
    pub owner: Option<String>,
    /// Its shards for that work. If it has not answered there are none, and what the status says of
    /// those things and of the tables' sizes is empty too.
    pub owner_shards: Vec<ShardStatus>,
    /// By id.
    pub nodes: Vec<MemberStatus>,
}

/// One node of a cluster.
#[derive(Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    /// It belongs to the data folder.
    pub id: String,
    /// Where it serves HTTP, if it does.
    pub http: Option<std::net::SocketAddr>,
    /// If not, it has gone without publishing all that it may have acknowledged.
    pub is_present: bool,
}

/// What the coordinator knows.
#[derive(Debug, Serialize, Deserialize)]
pub struct CoordinatorStatus {
    /// By name.
    pub tables: Vec<TableStatus>,
    /// By name.
    pub duplications: Vec<DuplicationStatus>,
    /// From each cut until its commit.
    pub commit_latency: Histogram,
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
    /// The age of its oldest write that is not visible yet, or 0.
    pub unpublished_ms: u64,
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
    /// Since the start.
    pub latencies: BTreeMap<Stage, Histogram>,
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

impl NodeStatus {
    /// Takes in what only the owner of the node's cluster knows.
    pub(crate) fn include_owners(&mut self, owners: Self) {
        let Self {
            keys,
            keys_max,
            label_reach_seconds,
            replicas,
            transactions,
            shards,
            coordinator,
            ..
        } = owners;
        self.transactions = transactions;
        self.coordinator.commit_latency.add(&coordinator.commit_latency);
        (self.keys, self.keys_max) = (keys, keys_max);
        (self.label_reach_seconds, self.replicas) = (label_reach_seconds, replicas);
        self.coordinator.duplications = coordinator.duplications;
        let own = std::mem::replace(&mut self.coordinator.tables, coordinator.tables).into_iter();
        let mut own: HashMap<_, _> = own.map(|each| (each.name.clone(), each)).collect();
        for table in &mut self.coordinator.tables {
            let Some(own) = own.remove(&table.name) else { continue };
            table.stalled = table.stalled.take().or(own.stalled);
            table.unpublished_ms = table.unpublished_ms.max(own.unpublished_ms);
        }
        if let Some(cluster) = &mut self.cluster {
            cluster.owner_shards = shards;
        }
    }

    /// Causes of failures may quote rows, and replicas name other servers' accounts.
    pub(crate) fn keep_what_is_for(&mut self, account: &Account) {
        let is_for_user = |table: &str| {
            table.split_once('.').is_some_and(|(database, _)| account.may(Right::Write, database))
        };
        self.coordinator.tables.retain(|table| is_for_user(&table.name));
        if !account.may(Right::Admin, WHOLE_NODE) {
            self.transactions.retain(|each| each.user == account.name);
            self.coordinator.duplications.clear();
            self.replicas.clear();
        }
    }

    /// Each with its name: the node's own by their index, and then those of its cluster's owner.
    pub fn all_shards(&self) -> impl Iterator<Item = (String, &ShardStatus)> {
        let owners = self.cluster.iter().flat_map(|cluster| &cluster.owner_shards).enumerate();
        let own = self.shards.iter().enumerate().map(|(index, shard)| (index.to_string(), shard));
        own.chain(owners.map(|(index, shard)| (format!("owner-{index}"), shard)))
    }
}
