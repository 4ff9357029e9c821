//! What a user says about a duplication.

use std::path::PathBuf;

use millrace_binlog::Password;
use millrace_core::Slot;
use millrace_schema::TableName;
use serde::{Deserialize, Serialize};

const BACKLOG_MIB_MAX: u64 = 1 << 30;

/// The body of `POST /api/_duplications/{name}`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum DuplicationCommand {
    /// Checks the target, creates its table if need be, and starts to copy.
    Add(Box<DuplicationSettings>),
    /// Disconnects, and keeps the backlog.
    Pause,
    /// Connects again at once.
    Resume,
    /// Ends it and frees its backlog. The target keeps its table.
    Remove,
}

/// One duplication's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DuplicationSettings {
    /// Its name when the duplication was added.
    pub table: TableName,
    /// The target's native port, as `HOST:PORT`.
    pub to: String,
    /// The account at the target.
    #[serde(default = "root")]
    pub user: String,
    /// That account's.
    #[serde(default)]
    pub password: Password,
    /// Whether to encrypt, and to check the target's certificate and name.
    #[serde(default)]
    pub tls: bool,
    /// A file on the node with the authorities to trust, in place of the public ones. It implies `tls`.
    pub tls_ca: Option<PathBuf>,
    /// Once it is further behind, it makes a fresh copy.
    #[serde(default = "default_backlog_mib")]
    pub backlog_mib: u64,
    /// How many requests are in flight at most.
    #[serde(default = "default_groups")]
    pub groups: usize,
}

fn root() -> String {
    DuplicationSettings::DEFAULT_USER.into()
}

fn default_backlog_mib() -> u64 {
    DuplicationSettings::DEFAULT_BACKLOG_MIB
}

fn default_groups() -> usize {
    DuplicationSettings::DEFAULT_GROUPS
}

impl DuplicationSettings {
    /// For `user`.
    pub const DEFAULT_USER: &str = "root";
    /// For `backlog_mib`.
    pub const DEFAULT_BACKLOG_MIB: u64 = 32 << 10;
    /// For `groups`.
    pub const DEFAULT_GROUPS: usize = 256;

    pub(crate) fn check(&self) -> Result<(), String> {
        if !(1..=BACKLOG_MIB_MAX).contains(&self.backlog_mib) {
            Err(format!("the backlog's cap is 1 to {BACKLOG_MIB_MAX} MiB"))
        } else if !(1..=Slot::COUNT).contains(&self.groups) {
            Err(format!("a duplication has 1 to {} groups", Slot::COUNT))
        } else {
            self.host_and_port().map(drop)
        }
    }

    pub(super) fn host_and_port(&self) -> Result<(&str, u16), String> {
        let split =
            self.to.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/'));
        let address = split
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
        address.ok_or_else(|| {
            format!("name the target's native port as HOST:PORT, unlike {:?}", self.to)
        })
    }
}
