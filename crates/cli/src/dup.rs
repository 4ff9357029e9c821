//! `millrace dup`.

use std::path::PathBuf;

use millrace_binlog::Password;
use millrace_node::status::DuplicationStatus;
use millrace_node::{DuplicationCommand, DuplicationSettings};
use millrace_schema::TableName;

use crate::client::{Client, Target, table_name};
use crate::grid::{self, say};
use crate::password;
use crate::status::{mebibytes, show_named, with_owners_part};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Creates the table at the target if need be, copies its rows, and then ships every change
    Add {
        name: String,
        #[command(flatten)]
        options: Box<Options>,
    },
    /// Shows the state, backlog, lag and last error of one duplication or all
    Status {
        name: Option<String>,
        /// Prints JSON
        #[arg(long)]
        json: bool,
    },
    /// Disconnects, and keeps the backlog until it is resumed
    Pause { name: String },
    /// Goes on after a pause, or tries again at once
    Resume { name: String },
    /// Ends a duplication and frees its backlog. The target keeps its table
    Remove { name: String },
}

#[derive(clap::Args)]
struct Options {
    /// As database.table
    #[arg(long, value_parser = table_name)]
    table: TableName,
    /// The target's native port, which is its --listen
    #[arg(long, value_name = "HOST:PORT")]
    to: String,
    /// The account at the target
    #[arg(long, default_value = DuplicationSettings::DEFAULT_USER)]
    user: String,
    /// A file whose first line is its password, which may be in MILLRACE_TARGET_PASSWORD instead
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Encrypts, and checks the target's certificate and name
    #[arg(long)]
    tls: bool,
    /// The authorities to trust in place of the public ones. It implies --tls
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Once it is further behind, it makes a fresh copy
    #[arg(long, value_name = "MIB", default_value_t = DuplicationSettings::DEFAULT_BACKLOG_MIB)]
    backlog_mib: u64,
    /// Hash groups, of which each has one request in flight
    #[arg(long, value_name = "N", default_value_t = DuplicationSettings::DEFAULT_GROUPS)]
    groups: usize,
}

impl Options {
    fn into_settings(self) -> anyhow::Result<DuplicationSettings> {
        let Self { table, to, user, password_file, tls, tls_ca, backlog_mib, groups } = self;
        let password =
            Password(password::read(password_file.as_deref(), "MILLRACE_TARGET_PASSWORD")?);
        let tls_ca = tls_ca.map(std::path::absolute).transpose()?;
        Ok(DuplicationSettings { table, to, user, password, tls, tls_ca, backlog_mib, groups })
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let client = arguments.target.client()?;
    let (name, command) = match arguments.action {
        Action::Status { name, json } => return show(&client, name.as_deref(), json),
        Action::Add { name, options } => {
            (name, DuplicationCommand::Add(options.into_settings()?.into()))
        }
        Action::Pause { name } => (name, DuplicationCommand::Pause),
        Action::Resume { name } => (name, DuplicationCommand::Resume),
        Action::Remove { name } => (name, DuplicationCommand::Remove),
    };
    client.command("_duplications", &name, &command)?;
    say("OK")
}

fn show(client: &Client, name: Option<&str>, as_json: bool) -> anyhow::Result<()> {
    let all = with_owners_part(client)?.coordinator.duplications;
    show_named("duplication", (all, |each| &each.name), name, as_json, describe)
}

fn describe(status: &DuplicationStatus) -> anyhow::Result<()> {
    let shipped = status.shards.iter().map(|shard| shard.shipped_bytes).sum();
    let copy = status
        .needs_copy
        .then(|| format!(", by a copy of which {} has come", mebibytes(status.copied_bytes)));
    let lines = [
        ("State", format!("{:?}", status.state).to_lowercase()),
        ("Table", format!("{} to {}", status.table, status.to)),
        ("Backlog", mebibytes(status.backlog_bytes) + &copy.unwrap_or_default()),
        ("Lag", format!("{:.1} s", status.lag_ms as f64 / 1000.0)),
        ("Shipped", mebibytes(shipped)),
        ("Last error", status.last_error.clone().unwrap_or_else(|| "none".into())),
    ];
    grid::print(
        &["Duplication", &status.name],
        &lines.map(|(title, text)| vec![title.into(), text]),
    )
}
