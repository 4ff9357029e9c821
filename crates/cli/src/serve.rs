//! `millrace serve` and `millrace coordinator`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use millrace_node::{Config, Coordinator, CoordinatorConfig, Node};
use serde::de::DeserializeOwned;
use tracing::field::display;

use crate::process::{Logging, Process};

/// Where a node has its settings and its data.
#[derive(clap::Args)]
pub struct Home {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder for the log and the catalog [default: ./millrace-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

/// Options override the configuration file.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    home: Home,
    /// The file that `millrace user` writes [default: only root, without a password]
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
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

fn read_config<C: Default + DeserializeOwned>(path: Option<&Path>) -> anyhow::Result<C> {
    let Some(path) = path else { return Ok(C::default()) };
    let parse = || anyhow::Ok(toml::from_str(&std::fs::read_to_string(path)?)?);
    parse().with_context(|| format!("cannot read {}", path.display()))
}

impl Home {
    pub fn config(&self) -> anyhow::Result<Config> {
        let mut config: Config = read_config(self.config.as_deref())?;
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        Ok(config)
    }
}

impl Arguments {
    fn config(&self) -> anyhow::Result<Config> {
        let mut config = self.home.config()?;
        config.users_file = self.users.clone().or(config.users_file);
        config.coordinator = self.coordinator.clone().or(config.coordinator);
        config.etcd = self.etcd.clone().or(config.etcd);
        config.http = self.http.or(config.http);
        config.listen = self.listen.or(config.listen);
        config.shards = self.shards.or(config.shards);
        config.cluster_id = self.cluster_id.unwrap_or(config.cluster_id);
        config.warehouse = self.warehouse.clone().or(config.warehouse);
        Ok(config)
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let config = arguments.config();
    Process::run(arguments.logging, |process| {
        let config = config?;
        let node = Node::start(&config)?;
        let addresses = [node.http_address(), node.native_address()];
        if config.tls.is_none() && addresses.iter().flatten().any(|each| !each.ip().is_loopback()) {
            tracing::warn!("without [tls], passwords and rows cross the network in the clear");
        }
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        let url = node.http_address().map(|address| display(format!("{scheme}://{address}")));
        let (native, data_dir) = (node.native_address().map(display), config.data_dir.display());
        tracing::info!(url, native, shards = node.shard_count(), %data_dir, "ready");
        process.handle_ready(node.stopper(), Some(node.reloader()));
        Ok(node.wait()?)
    })
}

pub fn run_coordinator(arguments: CoordinatorArguments) -> anyhow::Result<()> {
    Process::run(arguments.logging, |process| {
        let mut config: CoordinatorConfig = read_config(arguments.config.as_deref())?;
        config.listen = arguments.listen.unwrap_or(config.listen);
        config.data_dir = arguments.data_dir.unwrap_or(config.data_dir);
        config.warehouse = arguments.warehouse.or(config.warehouse);
        config.etcd = arguments.etcd.or(config.etcd);
        let coordinator = Coordinator::new(&config)?;
        tracing::info!(listen = %coordinator.address(), "ready");
        process.handle_ready(coordinator.stopper(), None);
        Ok(coordinator.run()?)
    })
}
