//! A node's status as Prometheus' text.

use std::fmt::{self, Write};

use millrace_binlog::State;

use super::{
    ClusterStatus, DiskStatus, DuplicationState, DuplicationStatus, Histogram, NodeStatus,
    ShardStatus, ShippingStatus, Stage, TableStatus,
};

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
    ("table_unpublished_seconds", "The age of the oldest write that is not visible.", |table| {
        table.unpublished_ms / 1000
    }),
    ("table_stalled", "1 if the table cannot publish.", |table| table.stalled.is_some().into()),
];

const DISK_METRICS: &[Metric<DiskStatus>] = &[
    ("disk_free_bytes", "Room on the folder's file system.", |disk| disk.free_bytes),
    ("disk_size_bytes", "The size of that file system.", |disk| disk.total_bytes),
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
    ("dup_lag_seconds", "The age of the oldest commit that it lacks.", |each| each.lag_ms / 1000),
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

const CLUSTER_METRICS: &[Metric<ClusterStatus>] = &[
    ("cluster_has_leader", "1 while the node is in touch with a leader.", |each| {
        each.leader.is_some().into()
    }),
    ("cluster_is_owner", "1 if the node is the owner.", |each| {
        (each.owner.as_ref() == Some(&each.node)).into()
    }),
    ("cluster_nodes_away", "Nodes that have gone without leaving.", |each| {
        each.nodes.iter().filter(|node| !node.is_present).count() as u64
    }),
    ("cluster_leader_calls_total", "Messages that the leader has had from all nodes.", |each| {
        each.leader_calls
    }),
    ("cluster_pushes_total", "States of offers pushed to the node.", |each| each.pushes),
    ("cluster_polls_total", "States of offers polled by the node.", |each| each.polls),
];

impl NodeStatus {
    /// In Prometheus' text format.
    pub(crate) fn metrics(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        write_metrics(&mut text, NODE_METRICS, &[(String::new(), self)])?;
        if let Some(cluster) = &self.cluster {
            write_metrics(&mut text, CLUSTER_METRICS, &[(String::new(), cluster)])?;
        }
        let shards =
            self.all_shards().map(|(name, shard)| (format!("{{shard=\"{name}\"}}"), shard));
        write_metrics(&mut text, SHARD_METRICS, &shards.collect::<Vec<_>>())?;
        let stages = self.all_shards().flat_map(|(name, shard)| {
            let labels =
                move |stage: &Stage| format!("stage=\"{}\",shard=\"{name}\",", stage.name());
            shard.latencies.iter().map(move |(stage, histogram)| (labels(stage), histogram))
        });
        write_histograms(
            &mut text,
            "stage_seconds",
            "The time that each stage of a write takes.",
            stages,
        )?;
        let commits = [(String::new(), &self.coordinator.commit_latency)];
        write_histograms(
            &mut text,
            "commit_seconds",
            "The time from a cut until its commit.",
            commits,
        )?;
        let disks = self.disks.iter().map(|disk| (format!("{{folder=\"{}\"}}", disk.name), disk));
        write_metrics(&mut text, DISK_METRICS, &disks.collect::<Vec<_>>())?;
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

/// Each one's labels end with a comma.
fn write_histograms<'a>(
    text: &mut String,
    name: &str,
    help: &str,
    subjects: impl IntoIterator<Item = (String, &'a Histogram)>,
) -> fmt::Result {
    writeln!(text, "# HELP millrace_{name} {help}\n# TYPE millrace_{name} histogram")?;
    for (labels, histogram) in subjects {
        for (bound, count) in histogram.cumulative() {
            let bound = bound.map_or("+Inf".into(), |seconds| seconds.to_string());
            writeln!(text, "millrace_{name}_bucket{{{labels}le=\"{bound}\"}} {count}")?;
        }
        let (labels, count) = (labels.trim_end_matches(','), histogram.counts.iter().sum::<u64>());
        writeln!(text, "millrace_{name}_sum{{{labels}}} {}", histogram.sum_ns as f64 / 1e9)?;
        writeln!(text, "millrace_{name}_count{{{labels}}} {count}")?;
    }
    Ok(())
}
