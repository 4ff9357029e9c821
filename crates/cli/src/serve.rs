//! `millrace serve` and `millrace coordinator`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::Context;
use millrace_node::{Config, Coordinator, CoordinatorConfig, Node, Stopper};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::field::display;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Options override the configuration file.
#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder for the log and the catalog [default: ./millrace-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The HTTP address [default: 127.0.0.1:8040]
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// The address for the native protocol [default: 127.0.0.1:8060]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The number of shards [default: the CPUs that the process may use]
    #[arg(long, value_name = "N")]
    shards: Option<usize>,
    /// Marks this site's writes [default: 1]
    #[arg(long, value_name = "ID")]
    cluster_id: Option<u16>,
    /// The folder for tables, or s3://bucket/prefix [default: DATA-DIR/tables, or the coordinator's]
    #[arg(long, value_name = "DIR")]
    warehouse: Option<PathBuf>,
    /// Joins the cluster of this coordinator
    #[arg(long, value_name = "ADDR")]
    coordinator: Option<String>,
    /// Joins the cluster that etcd knows; several URLs have commas between them
    #[arg(long, value_name = "URL")]
    etcd: Option<String>,
    #[command(flatten)]
    logging: Logging,
}

/// Options override the configuration file.
#[derive(clap::Args)]
pub struct CoordinatorArguments {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address for nodes [default: 127.0.0.1:8070]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The folder for the catalog, unless that is in etcd [default: ./millrace-coordinator]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A folder that all nodes share, or s3://bucket/prefix [default: DATA-DIR/tables]
    #[arg(long, value_name = "DIR")]
    warehouse: Option<PathBuf>,
    /// Stands for election there; several URLs have commas between them
    #[arg(long, value_name = "URL")]
    etcd: Option<String>,
    #[command(flatten)]
    logging: Logging,
}

#[derive(clap::Args)]
struct Logging {
    /// What to log: a level, or a list such as warn,millrace_node=debug
    #[arg(
        long,
        env = "MILLRACE_LOG",
        value_name = "FILTER",
        default_value = "info,object_store=warn"
    )]
    log: Targets,
}

fn read_config<C: Default + DeserializeOwned>(path: Option<&Path>) -> anyhow::Result<C> {
    let Some(path) = path else { return Ok(C::default()) };
    let parse = || anyhow::Ok(toml::from_str(&std::fs::read_to_string(path)?)?);
    parse().with_context(|| format!("cannot read {}", path.display()))
}

impl Arguments {
    fn config(&self) -> anyhow::Result<Config> {
        let mut config: Config = read_config(self.config.as_deref())?;
        config.coordinator = self.coordinator.clone().or(config.coordinator);
        config.etcd = self.etcd.clone().or(config.etcd);
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        config.http = self.http.or(config.http);
        config.listen = self.listen.or(config.listen);
        config.shards = self.shards.or(config.shards);
        config.cluster_id = self.cluster_id.unwrap_or(config.cluster_id);
        config.warehouse = self.warehouse.clone().or(config.warehouse);
        Ok(config)
    }
}

/// Takes all the descriptors and locked memory that the administrator allows.
pub fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let mut limit = getrlimit(resource);
        limit.current = limit.maximum;
        // If this fails, so will whatever needs more, with a message of its own.
        let _ = setrlimit(resource, limit);
    }
}

/// Sets up the process. The first signal goes to the stopper that is sent to the result, also if it
/// comes before that, and the second ends the process at once.
fn prepare(logging: Logging) -> anyhow::Result<mpsc::Sender<Stopper>> {
    let output = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(output).with(logging.log).init();
    raise_limits();
    let (mut signals, (started, stoppers)) =
        (Signals::new([SIGTERM, SIGINT])?, mpsc::channel::<Stopper>());
    std::thread::spawn(move || {
        let mut received = signals.forever();
        received.next();
        tracing::info!("stopping: publishing what is pending (a second signal stops at once)");
        std::thread::spawn(move || stoppers.recv().map(|stopper| stopper.stop()));
        received.next();
        std::process::exit(1);
    });
    Ok(started)
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let config = arguments.config()?;
    let started = prepare(arguments.logging)?;
    let node = Node::start(&config)?;
    let url = node.http_address().map(|address| display(format!("http://{address}")));
    let (native, data_dir) = (node.native_address().map(display), config.data_dir.display());
    tracing::info!(url, native, shards = node.shard_count(), %data_dir, "ready");
    started.send(node.stopper())?;
    node.wait()?;
    tracing::info!("stopped");
    Ok(())
}

pub fn run_coordinator(arguments: CoordinatorArguments) -> anyhow::Result<()> {
    let mut config: CoordinatorConfig = read_config(arguments.config.as_deref())?;
    config.listen = arguments.listen.unwrap_or(config.listen);
    config.data_dir = arguments.data_dir.unwrap_or(config.data_dir);
    config.warehouse = arguments.warehouse.or(config.warehouse);
    config.etcd = arguments.etcd.or(config.etcd);
    let started = prepare(arguments.logging)?;
    let coordinator = Coordinator::new(&config)?;
    tracing::info!(listen = %coordinator.address(), "ready");
    started.send(coordinator.stopper())?;
    coordinator.run()?;
    tracing::info!("stopped");
    Ok(())
}
