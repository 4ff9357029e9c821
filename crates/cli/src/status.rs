//! `millrace status`.

use jiff::SignedDuration;
use millrace_node::status::{ClusterStatus, MemberStatus, NodeStatus, ShardStatus, TableStatus};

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

fn shard_row((name, shard): (String, &ShardStatus)) -> Vec<String> {
    let counters = &shard.counters;
    let counts =
        [shard.connections, counters.loads, counters.loads_refused, counters.rows, shard.waiters];
    [name]
        .into_iter()
        .chain(counts.map(|count| count.to_string()))
        .chain([mebibytes(shard.backlog_bytes)])
        .collect()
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

fn show_cluster(cluster: &ClusterStatus) -> anyhow::Result<()> {
    match cluster.leader {
        Some(leader) => say(format_args!("Leader: {leader}, in term {}", cluster.leader_term))?,
        None => say("Leader: none, so this is what the last one said")?,
    }
    let row = |node: &MemberStatus| {
        let role = match cluster.owner.as_ref() == Some(&node.id) {
            true if cluster.owner_shards.is_empty() => "owner, not answering",
            true => "owner",
            false => "member",
        };
        let state = if node.id == cluster.node {
            "this node"
        } else if node.is_present {
            "present"
        } else {
            "away"
        };
        let http = node.http.map(|address| address.to_string()).unwrap_or_default();
        vec![node.id.clone(), http, role.into(), state.into()]
    };
    grid::print(
        &["Node", "HTTP", "Role", "State"],
        &cluster.nodes.iter().map(row).collect::<Vec<_>>(),
    )?;
    say("")
}

/// Shows those of a node's replicas or duplications that `name` asks for.
pub fn show_named<T: serde::Serialize>(
    kind: &str,
    (mut all, name_of): (Vec<T>, fn(&T) -> &str),
    name: Option<&str>,
    as_json: bool,
    describe: fn(&T) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    all.retain(|each| name.is_none_or(|name| name == name_of(each)));
    match (name, &all[..]) {
        (Some(name), []) => anyhow::bail!("there is no {kind} {name}"),
        (Some(_), [one]) if as_json => say(serde_json::to_string_pretty(one)?),
        _ if as_json => say(serde_json::to_string_pretty(&all)?),
        (_, []) => say(format_args!("There are no {kind}s.")),
        _ => all.iter().try_for_each(describe),
    }
}

/// Fails where the list of replicas and duplications would be empty for lack of an answer.
pub fn with_owners_part(client: &Client) -> anyhow::Result<NodeStatus> {
    let status = client.status()?;
    let lacks_it = status.cluster.as_ref().is_some_and(|cluster| cluster.owner_shards.is_empty());
    anyhow::ensure!(!lacks_it, "the cluster's owner does not answer just now");
    Ok(status)
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let node = arguments.target.client()?.status()?;
    if arguments.json {
        return say(serde_json::to_string_pretty(&node)?);
    }
    let (uptime, budget) = (span(node.uptime_seconds), mebibytes(node.memory_budget_bytes));
    say(format_args!("Millrace {}, up {uptime}, memory budget {budget}", node.version))?;
    let labels: u64 = node.all_shards().map(|(_, shard)| shard.labels).sum();
    let (reach, retention) = (span(node.label_reach_seconds), span(node.label_retention_seconds));
    say(format_args!("Labels: {labels} remembered, reaching back {reach} of {retention}"))?;
    say(format_args!("Keys: {} of at most {}", node.keys, node.keys_max))?;
    let open: u64 = node.all_shards().map(|(_, shard)| shard.transactions_open).sum();
    let prepared: u64 = node.all_shards().map(|(_, shard)| shard.transactions_prepared).sum();
    say(format_args!("Transactions: {open} open, {prepared} prepared\n"))?;
    node.cluster.iter().try_for_each(show_cluster)?;
    let shards: Vec<_> = node.all_shards().map(shard_row).collect();
    grid::print(
        &["Shard", "Connections", "Loads", "Refused", "Rows", "Waiters", "Unpublished"],
        &shards,
    )?;
    say("")?;
    let tables: Vec<_> = node.coordinator.tables.iter().map(table_row).collect();
    grid::print(&["Table", "Version", "Files", "Rows", "Masked", "Buckets", "State"], &tables)
}
