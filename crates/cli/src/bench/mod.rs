//! `millrace bench`: drives a node in a closed loop, then checks that its table has every row.

mod events;
mod http;
mod library;
mod native;
mod sockets;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::ValueEnum;
use hdrhistogram::Histogram;
use millrace_client::{Ack, Rows};
use millrace_node::{Config, Node};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde::Serialize;

use self::events::{Events, Syntax};
use crate::client::{Access, Client};
use crate::grid::say;

/// Small requests cycle through bodies with this many rows in all, more than any batch holds.
const DISTINCT_ROWS: u64 = 200_000;
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Workload {
    /// One JSON row per request, answered when durable (async merge commit)
    HttpSmall,
    /// One JSON row per request, answered when visible (sync merge commit)
    HttpSync,
    /// One JSON row per native write, pipelined, each answered when durable
    NativeSmall,
    /// The same through millrace-client, which needs more of a CPU
    ClientSmall,
    /// Large JSON Lines bodies, answered when visible
    BulkJson,
    /// Large CSV bodies, answered when visible
    BulkCsv,
    /// Large Arrow batches as native writes, answered when visible
    BulkArrow,
}

#[derive(clap::Args)]
pub struct Arguments {
    workload: Workload,
    /// The node to drive [default: one started for the run, in a folder below this one]
    #[arg(long, env = "MILLRACE_URL")]
    url: Option<String>,
    #[command(flatten)]
    access: Access,
    /// How long to go on starting requests
    #[arg(long, default_value_t = 10.0, value_name = "N")]
    seconds: f64,
    /// Connections [default: 256 for http workloads, 1 for bulk, else 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    connections: Option<u32>,
    /// Native writes in flight on each connection [default: 8 for bulk-arrow, else 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pipeline: Option<u32>,
    /// Rows per request [default: 2000000 for bulk-json and bulk-csv, 250000 for bulk-arrow, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=50_000_000))]
    rows: Option<u64>,
    /// Gives each HTTP request a label of its own
    #[arg(long)]
    labels: bool,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    /// Saves one request's body, for other programs to load, and does nothing else
    #[arg(long, value_name = "FILE")]
    save_body: Option<PathBuf>,
    /// Only sends requests: for a server that has no tables to create or check
    #[arg(long, requires = "url")]
    requests_only: bool,
}

#[derive(Serialize)]
struct Report {
    workload: Workload,
    connections: usize,
    seconds: f64,
    requests: u64,
    requests_overloaded: u64,
    rows: u64,
    rows_per_second: f64,
    latency_ms: Latencies,
}

#[derive(Serialize)]
struct Latencies {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

struct Tally {
    acknowledged: u64,
    overloaded: u64,
    elapsed: Duration,
    /// Of acknowledged requests, in nanoseconds.
    latencies: Histogram<u64>,
}

impl Tally {
    fn new() -> anyhow::Result<Self> {
        Ok(Self {
            acknowledged: 0,
            overloaded: 0,
            elapsed: Duration::ZERO,
            latencies: Histogram::new(3)?,
        })
    }
}

impl Arguments {
    fn syntax(&self) -> Syntax {
        if self.workload == Workload::BulkCsv { Syntax::Csv } else { Syntax::Json }
    }

    fn rows_per_request(&self) -> u64 {
        self.rows.unwrap_or(match self.workload {
            Workload::BulkJson | Workload::BulkCsv => 2_000_000,
            Workload::BulkArrow => 250_000,
            _ => 1,
        })
    }

    fn connections(&self) -> usize {
        self.connections.unwrap_or(match self.workload {
            Workload::HttpSmall | Workload::HttpSync => 256,
            Workload::NativeSmall | Workload::ClientSmall => 16,
            _ => 1,
        }) as usize
    }

    /// As many requests as hold `DISTINCT_ROWS`.
    fn requests<T>(
        &self,
        make: impl Fn(&mut Events, u64) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let (mut events, rows) = (Events::new(), self.rows_per_request());
        (0..DISTINCT_ROWS.div_ceil(rows)).map(|_| make(&mut events, rows)).collect()
    }

    fn drive(&self, client: &Client, database: &str) -> anyhow::Result<Tally> {
        let duration = Duration::try_from_secs_f64(self.seconds).context("--seconds")?;
        let headers = match self.workload {
            Workload::HttpSmall => {
                "format: json\r\nenable_merge_commit: true\r\nmerge_commit_async: true"
            }
            Workload::HttpSync => "format: json\r\nenable_merge_commit: true",
            Workload::BulkJson => "format: json",
            Workload::BulkCsv => "column_separator: ,",
            Workload::NativeSmall | Workload::ClientSmall | Workload::BulkArrow => {
                return self.drive_native(client, database, duration);
            }
        };
        ensure!(self.pipeline.is_none(), "--pipeline is for native workloads");
        let authority = client.authority();
        let plan = http::Plan {
            head: format!(
                "PUT /api/{database}/events/_stream_load HTTP/1.1\r\nHost: {authority}\r\n\
                 Authorization: {}\r\n{headers}\r\n",
                client.authorization
            ),
            bodies: self.requests(|events, rows| Ok(events.body(self.syntax(), rows)?))?,
            label_prefix: self.labels.then(|| "bench-".into()),
            connections: self.connections(),
            duration,
        };
        http::drive(authority, &plan)
    }

    fn drive_native(
        &self,
        client: &Client,
        database: &str,
        duration: Duration,
    ) -> anyhow::Result<Tally> {
        ensure!(
            !self.labels,
            "--labels is for HTTP workloads: a native write has a sequence number"
        );
        let is_bulk = self.workload == Workload::BulkArrow;
        let plan = native::Plan {
            options: client.options.clone(),
            table: format!("{database}.events"),
            connections: self.connections(),
            pipeline: self.pipeline.unwrap_or(if is_bulk { 8 } else { 64 }) as usize,
            duration,
        };
        let port =
            client.status()?.native_address.context("the node has no native listener")?.port();
        let host = client.authority().rsplit_once(':').map_or(client.authority(), |(host, _)| host);
        let address = format!("{host}:{port}");
        if is_bulk {
            let writes = self.requests(|events, rows| Ok(Rows::arrow(&events.batch(rows)?)?))?;
            return library::drive(&address, &plan, &writes, Ack::Visible);
        }
        // In one buffer, or fetching each would cost more than sending it.
        let bodies = self.requests(|events, rows| Ok(events.body(Syntax::Json, rows)?))?;
        let mut all = Bytes::from(bodies.concat());
        let bodies: Vec<_> = bodies.iter().map(|body| all.split_to(body.len())).collect();
        if self.workload == Workload::NativeSmall {
            return native::drive(&address, &plan, &bodies);
        }
        let writes = bodies.into_iter().map(Rows::json_lines).collect::<Result<Vec<_>, _>>()?;
        library::drive(&address, &plan, &writes, Ack::Durable)
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    if let Some(path) = &arguments.save_body {
        ensure!(arguments.workload != Workload::BulkArrow, "--save-body is for text workloads");
        let body = Events::new().body(arguments.syntax(), arguments.rows_per_request())?;
        return std::fs::write(path, body)
            .with_context(|| format!("cannot write {}", path.display()));
    }
    crate::process::raise_limits();
    let report = match &arguments.url {
        Some(url) => measure(arguments, &Client::new(url, &arguments.access)?)?,
        None => measure_own_node(arguments)?,
    };
    if arguments.json {
        return say(serde_json::to_string(&report)?);
    }
    let Report {
        connections,
        seconds,
        requests,
        requests_overloaded,
        rows_per_second,
        latency_ms,
        ..
    } = report;
    let Latencies { p50, p90, p99, p999, max } = latency_ms;
    say(format_args!(
        "{rows_per_second:.0} rows/s: {requests} requests in {seconds:.1} s on {connections} connections, \
         {requests_overloaded} more refused as overload\n\
         latency in ms: p50 {p50:.3}, p90 {p90:.3}, p99 {p99:.3}, p99.9 {p999:.3}, max {max:.3}"
    ))
}

/// The client keeps the last CPU to itself, if there is more than one.
fn measure_own_node(arguments: &Arguments) -> anyhow::Result<Report> {
    let confine_to = |cpus: &[usize]| {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        sched_setaffinity(None, &set)
    };
    let cpus = millrace_node::allowed_cpus()?;
    // Not the system's temporary folder, which may be in memory and sync for free.
    let folder = tempfile::Builder::new().prefix("millrace-bench-").tempdir_in(".")?;
    let mut config = Config::default();
    config.data_dir = folder.path().to_owned();
    config.http.iter_mut().chain(&mut config.listen).for_each(|address| address.set_port(0));
    confine_to(&cpus[..(cpus.len() - 1).max(1)])?;
    let node = Node::start(&config)?;
    confine_to(&cpus[cpus.len() - 1..])?;
    let report = measure(
        arguments,
        &Client::new(&node.http_address().context("no HTTP")?.to_string(), &arguments.access)?,
    );
    node.stop()?;
    report
}

fn measure(arguments: &Arguments, client: &Client) -> anyhow::Result<Report> {
    let database = format!("millrace_bench_{:08x}", fastrand::u32(..));
    let rows_per_request = arguments.rows_per_request();
    let tally = if arguments.requests_only {
        arguments.drive(client, &database)?
    } else {
        client.sql(
            &format!(
                "CREATE DATABASE {database}; CREATE TABLE {database}.events ({})",
                events::COLUMNS
            ),
            None,
        )?;
        let checked = arguments.drive(client, &database).and_then(|tally| {
            await_rows(client, &format!("{database}.events"), tally.acknowledged * rows_per_request)
                .map(|()| tally)
        });
        let dropped = client.sql(&format!("DROP DATABASE {database}"), None);
        checked.and_then(|tally| dropped.map(|_| tally))?
    };
    let Tally { acknowledged, overloaded, elapsed, latencies } = tally;
    let [p50, p90, p99, p999, max] =
        [0.5, 0.9, 0.99, 0.999, 1.0].map(|at| latencies.value_at_quantile(at) as f64 / 1e6);
    let (rows, seconds) = (acknowledged * rows_per_request, elapsed.as_secs_f64());
    Ok(Report {
        workload: arguments.workload,
        connections: arguments.connections(),
        seconds,
        requests: acknowledged,
        requests_overloaded: overloaded,
        rows,
        rows_per_second: rows as f64 / seconds,
        latency_ms: Latencies { p50, p90, p99, p999, max },
    })
}

fn await_rows(client: &Client, table: &str, acknowledged: u64) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        let tables = client.status()?.coordinator.tables;
        let visible =
            tables.iter().find(|each| each.name == table).context("the table is gone")?.rows;
        if visible >= acknowledged || started.elapsed() > PUBLISH_TIMEOUT {
            ensure!(
                visible == acknowledged,
                "{acknowledged} rows were acknowledged, but the table has {visible}"
            );
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
