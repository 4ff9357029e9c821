//! What a server's process needs around it: logs, limits, signals and systemd.

use std::sync::{Arc, OnceLock};

use millrace_node::{Reloader, Stopper};
use rustix::process::{Resource, getrlimit, setrlimit};
use sd_notify::{NotifyState, notify};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    /// An object on each line
    Json,
}

#[derive(clap::Args)]
pub struct Logging {
    /// What to log: a level, or a list such as warn,millrace_node=debug
    #[arg(
        long,
        env = "MILLRACE_LOG",
        value_name = "FILTER",
        default_value = "info,object_store=warn"
    )]
    log: Targets,
    #[arg(long, env = "MILLRACE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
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

/// Signals that come before the server is ready take effect once it is.
pub struct Process(Arc<OnceLock<(Stopper, Option<Reloader>)>>);

/// Its failure has been logged.
#[derive(Debug)]
pub struct Logged;

impl std::fmt::Display for Logged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("see the log")
    }
}

impl Process {
    /// SIGTERM stops the server, and a second one ends the process at once. SIGHUP has it reload.
    pub fn run(
        logging: Logging,
        serve: impl FnOnce(Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let output = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let output = match logging.log_format {
            LogFormat::Text => output.boxed(),
            LogFormat::Json => output.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(output).with(logging.log).init();
        raise_limits();
        let (signals, process) = (Signals::new([SIGTERM, SIGINT, SIGHUP])?, Self(Arc::default()));
        let listening = Self(process.0.clone());
        std::thread::spawn(move || listening.obey(signals));
        match (serve(process), logging.log_format) {
            (Ok(()), _) => tracing::info!("stopped"),
            (Err(error), LogFormat::Text) => return Err(error),
            (Err(error), LogFormat::Json) => {
                tracing::error!("{error:#}");
                return Err(anyhow::Error::msg(Logged));
            }
        }
        Ok(())
    }

    pub fn handle_ready(self, stopper: Stopper, reloader: Option<Reloader>) {
        self.0.get_or_init(|| (stopper, reloader));
        // Without systemd this does nothing.
        let _ = notify(&[NotifyState::Ready]);
    }

    fn obey(self, mut signals: Signals) {
        let mut is_stopping = false;
        for signal in signals.forever() {
            let server = self.0.clone();
            if signal == SIGHUP {
                std::thread::spawn(move || match server.wait().1.as_ref().map(Reloader::reload) {
                    Some(Ok(())) => tracing::info!("has read its users and its certificate again"),
                    Some(Err(error)) => {
                        tracing::error!(%error, "keeps its users and its certificate")
                    }
                    None => {}
                });
            } else if std::mem::replace(&mut is_stopping, true) {
                std::process::exit(1);
            } else {
                tracing::info!(
                    "stopping: publishing what is pending (a second signal stops at once)"
                );
                let _ = notify(&[NotifyState::Stopping]);
                std::thread::spawn(move || server.wait().0.stop());
            }
        }
    }
}
