//! `millrace status`.

use jiff::SignedDuration;
use millrace_node::status::{ShardStatus, TableStatus};

use crate::client::{Client, Target};
use crate::grid::{self, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// Prints JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

fn span(seconds: u64) -> String {
    format!("{:#}", SignedDuration::from_secs(seconds as i64))
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

fn shard_row((index, shard): (usize, &ShardStatus)) -> Vec<String> {
    let counters = &shard.counters;
    let counts = [
        index as u64,
        shard.connections,
        counters.loads,
        counters.loads_refused,
        counters.rows,
        shard.waiters,
    ];
    counts.iter().map(u64::to_string).chain([mebibytes(shard.backlog_bytes)]).collect()
}

fn table_row(table: &TableStatus) -> Vec<String> {
    let state =
        table.stalled.as_ref().map_or_else(|| "ok".into(), |reason| format!("stalled: {reason}"));
    vec![
        table.name.clone(),
        table.version.to_string(),
        table.files.to_string(),
        table.rows.to_string(),
        table.masked_rows.to_string(),
        table.buckets.to_string(),
        state,
    ]
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let node = Client::new(&arguments.target.url).status()?;
    if arguments.json {
        return say(serde_json::to_string_pretty(&node)?);
    }
    let (uptime, budget) = (span(node.uptime_seconds), mebibytes(node.memory_budget_bytes));
    say(format_args!("Millrace {}, up {uptime}, memory budget {budget}", node.version))?;
    let labels: u64 = node.shards.iter().map(|shard| shard.labels).sum();
    let (reach, retention) = (span(node.label_reach_seconds), span(node.label_retention_seconds));
    say(format_args!("Labels: {labels} remembered, reaching back {reach} of {retention}"))?;
    say(format_args!("Keys: {} of at most {}", node.keys, node.keys_max))?;
    let open: u64 = node.shards.iter().map(|shard| shard.transactions_open).sum();
    let prepared: u64 = node.shards.iter().map(|shard| shard.transactions_prepared).sum();
    say(format_args!("Transactions: {open} open, {prepared} prepared\n"))?;
    let shards: Vec<_> = node.shards.iter().enumerate().map(shard_row).collect();
    grid::print(
        &["Shard", "Connections", "Loads", "Refused", "Rows", "Waiters", "Unpublished"],
        &shards,
    )?;
    say("")?;
    let tables: Vec<_> = node.coordinator.tables.iter().map(table_row).collect();
    grid::print(&["Table", "Version", "Files", "Rows", "Masked", "Buckets", "State"], &tables)
}
