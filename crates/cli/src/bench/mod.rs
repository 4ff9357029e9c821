//! `millrace bench`: drives a node at rising rates, and checks that its tables have every row.

mod audit;
mod drive;
mod events;
mod http;
mod library;
mod native;
mod plots;
mod report;
mod sockets;
mod workload;

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use millrace_node::{Config, Node};
use rustix::thread::{CpuSet, sched_setaffinity, set_current_timer_slack};

use self::audit::{Ledger, audit};
use self::drive::{Pace, drive};
use self::events::Events;
use self::report::{Report, Run};
use self::workload::Workload;
use crate::client::{Access, Client};
use crate::grid::say;

/// Of the closed loop's rate.
const SHARES: [f64; 8] = [0.1, 0.25, 0.5, 0.7, 0.85, 1.0, 1.2, 1.5];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    /// The node to drive [default: one started for the run, in a folder below this one]
    #[arg(long, env = "MILLRACE_URL", hide_env_values = true)]
    url: Option<String>,
    #[command(flatten)]
    access: Access,
    /// The length of each run
    #[arg(long, default_value = "5", value_name = "N", value_parser = run_length)]
    seconds: Duration,
    /// The rows a second to offer, a run for each [default: 0.1 to 1.5 times a closed loop's]
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    rates: Vec<NonZeroU64>,
    /// Makes only one run, where each request waits for an answer to another
    #[arg(long, conflicts_with = "rates")]
    closed_loop: bool,
    /// The folder for the reports [default: ./WORKLOAD-report, or none with --closed-loop]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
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

fn run_length(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give from 0.001 to 86400 seconds")
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let workload = &arguments.workload;
    workload.check()?;
    let cannot_write = |path: &PathBuf| format!("cannot write {}", path.display());
    if let Some(path) = &arguments.save_body {
        let body = workload.body(&mut Events::new())?;
        return std::fs::write(path, body).with_context(|| cannot_write(path));
    }
    let default_folder =
        || (!arguments.closed_loop).then(|| format!("{}-report", workload.name()).into());
    let folder = arguments.out.clone().or_else(default_folder);
    if let Some(folder) = &folder {
        std::fs::create_dir_all(folder).with_context(|| cannot_write(folder))?;
    }
    crate::process::raise_limits();
    let report = Report {
        workload: workload.name(),
        connections: workload.connections(),
        pipeline: workload.pipeline(),
        rows_per_request: workload.rows_per_request(),
        runs: match &arguments.url {
            Some(url) => measure(arguments, &Client::new(url, &arguments.access)?)?,
            None => measure_own_node(arguments)?,
        },
    };
    if let Some(folder) = &folder {
        report.save(folder).with_context(|| cannot_write(folder))?;
    }
    match folder {
        _ if arguments.json => say(serde_json::to_string(&report)?),
        Some(folder) => say(format_args!("See {}", folder.join("report.html").display())),
        None => Ok(()),
    }
}

/// The client keeps the last CPU to itself, if there is more than one.
fn measure_own_node(arguments: &Arguments) -> anyhow::Result<Vec<Run>> {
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
    let url = node.http_address().context("no HTTP")?.to_string();
    let runs = measure(arguments, &Client::new(&url, &arguments.access)?);
    node.stop()?;
    runs
}

/// In a database of its own, which it drops.
fn measure(arguments: &Arguments, client: &Client) -> anyhow::Result<Vec<Run>> {
    let database = format!("millrace_bench_{:08x}", fastrand::u32(..));
    if arguments.requests_only {
        return make_runs(arguments, client, &database);
    }
    client.sql(&format!("CREATE DATABASE {database}"), None)?;
    let created = arguments.workload.create_tables(client, &database);
    let runs = created.and_then(|()| make_runs(arguments, client, &database));
    let dropped = client.sql(&format!("DROP DATABASE {database}"), None);
    runs.and_then(|runs| dropped.map(|_| runs))
}

fn make_runs(arguments: &Arguments, client: &Client, database: &str) -> anyhow::Result<Vec<Run>> {
    let Arguments { workload, rates, .. } = arguments;
    let mut driver = workload.connect(client, database)?;
    // Or each request would start up to 50 µs late.
    set_current_timer_slack(NonZeroU64::new(1))?;
    let mut offers: VecDeque<_> = rates.iter().map(|rate| Some(rate.get() as f64)).collect();
    offers.extend(rates.is_empty().then_some(None));
    let show = |line| if arguments.json { Ok(()) } else { say(line) };
    show(report::heading_line())?;
    let (rows_per_request, mut runs) = (workload.rows_per_request(), Vec::new());
    let mut ledger = Ledger::new(workload.body_count(), rows_per_request);
    while let Some(offer) = offers.pop_front() {
        let pace = Pace {
            requests_per_second: offer.map(|rate| rate / rows_per_request as f64),
            duration: arguments.seconds,
            connections: workload.connections(),
            pipeline: workload.pipeline(),
        };
        let (began, tally) = (SystemTime::now(), drive(&mut *driver, pace)?);
        let expected = driver.distinct_keys().unwrap_or_else(|| ledger.enter(&tally));
        let audit = (!arguments.requests_only).then(|| audit(client, database, expected));
        let run = Run::new((offer, rows_per_request), began, tally, audit.transpose()?);
        show(run.line())?;
        if offer.is_none() && !arguments.closed_loop {
            offers.extend(SHARES.map(|share| Some((share * run.rows_per_second).ceil())));
        }
        runs.push(run);
    }
    Ok(runs)
}
