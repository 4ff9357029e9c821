//! `millrace serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use millrace_node::{Config, Node};
use rustix::process::{Resource, getrlimit, setrlimit};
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
    /// The folder for tables [default: DATA-DIR/tables]
    #[arg(long, value_name = "DIR")]
    warehouse: Option<PathBuf>,
    /// What to log: a level, or a list such as warn,millrace_node=debug
    #[arg(long, env = "MILLRACE_LOG", value_name = "FILTER", default_value = "info")]
    log: Targets,
}

impl Arguments {
    fn config(&self) -> anyhow::Result<Config> {
        let read = |path: &PathBuf| {
            let parse = || anyhow::Ok(toml::from_str::<Config>(&std::fs::read_to_string(path)?)?);
            parse().with_context(|| format!("cannot read {}", path.display()))
        };
        let mut config = self.config.as_ref().map(read).transpose()?.unwrap_or_default();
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

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let config = arguments.config()?;
    let output = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(output).with(arguments.log).init();
    raise_limits();

    // Registered first, so that a signal during recovery stops the node cleanly after it.
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let node = Node::start(&config)?;
    let url = node.http_address().map(|address| display(format!("http://{address}")));
    let (native, data_dir) = (node.native_address().map(display), config.data_dir.display());
    tracing::info!(url, native, shards = node.shard_count(), %data_dir, "ready");
    let stopper = node.stopper();
    std::thread::spawn(move || {
        let mut received = signals.forever();
        received.next();
        tracing::info!("stopping: publishing what is pending (a second signal stops at once)");
        stopper.stop();
        received.next();
        std::process::exit(1);
    });
    node.wait()?;
    tracing::info!("stopped");
    Ok(())
}
