//! `millrace replica`.

use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use millrace_binlog::{Filter, Password, Settings, Status, Tls};
use millrace_node::ReplicaCommand;
use millrace_node::status::ReplicaStatus;
use millrace_schema::TableName;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::client::{Client, Target, table_name};
use crate::grid::{self, say};
use crate::password;
use crate::status::{show_named, with_owners_part};

const PASSWORD_VARIABLE: &str = "MILLRACE_SOURCE_PASSWORD";
const DEFAULT_PORT: u16 = 3306;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Checks the source, copies its databases, and then follows its binary log
    Add {
        name: String,
        #[command(flatten)]
        options: Box<Options>,
    },
    /// Shows the state, lag, position and last error of one replica or all
    Status {
        name: Option<String>,
        /// Prints JSON
        #[arg(long)]
        json: bool,
    },
    /// Publishes the open batch and disconnects, until it is resumed
    Pause { name: String },
    /// Goes on after a pause or a halt
    Resume { name: String },
    /// Goes on from another server, as after a failover, or with another account or password
    Connect {
        name: String,
        #[command(flatten)]
        source: Source,
    },
    /// Copies tables again, and resumes
    Copy {
        name: String,
        /// As database.table; without any, all
        #[arg(value_parser = table_name)]
        tables: Vec<TableName>,
    },
    /// Ends a replica. Its tables stay, and take writes
    Remove {
        name: String,
        /// Drops its tables too
        #[arg(long)]
        drop_tables: bool,
    },
}

#[derive(clap::Args)]
struct Source {
    /// mysql://user[:password]@host[:port]. The password may be in MILLRACE_SOURCE_PASSWORD instead
    #[arg(long)]
    source: String,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Options {
    #[command(flatten)]
    source: Source,
    /// Each keeps its name
    #[arg(long, required = true, num_args = 1..)]
    database: Vec<String>,
    /// Only tables that match [database.]table, in which * is any text
    #[arg(long, value_name = "PATTERN", num_args = 1..)]
    include: Vec<String>,
    /// No tables that match
    #[arg(long, value_name = "PATTERN", num_args = 1..)]
    exclude: Vec<String>,
    /// Of a table that [database.]table.column names, only the columns that match
    #[arg(long, value_name = "PATTERN", num_args = 1..)]
    include_columns: Vec<String>,
    /// No columns that match
    #[arg(long, value_name = "PATTERN", num_args = 1..)]
    exclude_columns: Vec<String>,
    /// Whether to encrypt, and to check the source's certificate [default: preferred; with --tls-ca, verified]
    #[arg(long, value_parser = PossibleValuesParser::new(["off", "preferred", "required", "verified"]).try_map(tls))]
    tls: Option<Tls>,
    /// A certificate authority to trust, which the node reads at each connection
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Throttles copies
    #[arg(long, value_name = "ROWS")]
    copy_rows_per_second: Option<NonZeroU64>,
    /// How long a batch stays open; 0 commits each transaction [default: the node's commit interval]
    #[arg(long, value_name = "MS")]
    batch_ms: Option<u64>,
    /// The id by which the source knows the replica [default: random]
    #[arg(long, value_name = "ID")]
    server_id: Option<u32>,
}

fn tls(name: String) -> serde_json::Result<Tls> {
    serde_json::from_value(name.into())
}

impl Source {
    /// The host, port, user and password. No message quotes the URL.
    fn read(&self) -> anyhow::Result<(String, u16, String, Password)> {
        const SHAPE: &str = "--source must be mysql://user[:password]@host[:port]; in a password, write / ? # as %2F %3F %23";
        let url = Url::parse(&self.source)
            .ok()
            .filter(|url| matches!(url.scheme(), "mysql" | "mariadb"))
            .context(SHAPE)?;
        ensure!(
            !url.username().is_empty()
                && url.path().len() <= 1
                && url.query().or(url.fragment()).is_none(),
            SHAPE
        );
        let decode = |text| percent_decode_str(text).decode_utf8().map(String::from).context(SHAPE);
        let password = match (url.password(), &self.password_file) {
            (Some(_), Some(_)) => {
                bail!("give the password in --source or in --password-file, not both")
            }
            (Some(password), None) => decode(password)?,
            (None, file) => password::read(file.as_deref(), PASSWORD_VARIABLE)?,
        };
        let host = url.host_str().context(SHAPE)?.trim_matches(['[', ']']).into();
        Ok((host, url.port().unwrap_or(DEFAULT_PORT), decode(url.username())?, Password(password)))
    }
}

impl Options {
    fn into_settings(self) -> anyhow::Result<Settings> {
        let Self {
            include,
            exclude,
            include_columns,
            exclude_columns,
            copy_rows_per_second,
            batch_ms,
            ..
        } = self;
        let (host, port, user, password) = self.source.read()?;
        Ok(Settings {
            host,
            port,
            user,
            password,
            tls: self.tls.or(self.tls_ca.as_ref().map(|_| Tls::Verified)).unwrap_or_default(),
            tls_ca: self.tls_ca.map(std::path::absolute).transpose()?,
            databases: self.database,
            filter: Filter { include, exclude, include_columns, exclude_columns },
            copy_rows_per_second,
            batch_ms,
            server_id: self.server_id.unwrap_or_else(Settings::random_server_id),
        })
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let client = arguments.target.client()?;
    let (name, command) = match arguments.action {
        Action::Status { name, json } => return show(&client, name.as_deref(), json),
        Action::Add { name, options } => {
            (name, ReplicaCommand::Add(options.into_settings()?.into()))
        }
        Action::Pause { name } => (name, ReplicaCommand::Pause),
        Action::Resume { name } => (name, ReplicaCommand::Resume),
        Action::Connect { name, source } => {
            let (host, port, user, password) = source.read()?;
            (name, ReplicaCommand::Connect { host, port, user, password })
        }
        Action::Copy { name, tables } => (name, ReplicaCommand::Copy(tables)),
        Action::Remove { name, drop_tables } => (name, ReplicaCommand::Remove { drop_tables }),
    };
    client.command("_replicas", &name, &command)?;
    say("OK")
}

fn show(client: &Client, name: Option<&str>, as_json: bool) -> anyhow::Result<()> {
    let all = with_owners_part(client)?.replicas;
    show_named("replica", (all, |each| &each.name), name, as_json, describe)
}

fn describe(
    ReplicaStatus { name, source, databases, progress }: &ReplicaStatus,
) -> anyhow::Result<()> {
    let Status {
        state,
        position,
        lag_seconds,
        last_error,
        copies,
        rows_copied,
        row_changes,
        invalid_dates,
        ..
    } = progress;
    let line = |title: &str, text: String| vec![title.into(), text];
    let mut lines = vec![
        line("State", state.to_string()),
        line("Source", format!("{source} ({})", databases.join(", "))),
        line("Position", position.clone().unwrap_or_else(|| "unknown".into())),
        line("Lag", lag_seconds.map_or("unknown".into(), |seconds| format!("{seconds} s"))),
        line(
            "Rows",
            format!(
                "{rows_copied} copied, {row_changes} changed, {invalid_dates} invalid dates stored as NULL"
            ),
        ),
        line("Last error", last_error.clone().unwrap_or_else(|| "none".into())),
    ];
    for copy in copies {
        let all = copy.rows_estimated.max(copy.rows);
        lines.push(line(
            "Copying",
            format!("{}, {} of about {all} rows, because {}", copy.table, copy.rows, copy.cause),
        ));
    }
    grid::print(&["Replica", name], &lines)
}
