//! The node's replicas of MySQL and MariaDB databases, each with a thread and a folder of its own.

mod link;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

pub use millrace_binlog::Settings as ReplicaSettings;
use millrace_binlog::{Password, Replica, check_source, order_copies};
use millrace_core::lock;
use millrace_schema::{TableName, check_name};
use serde::{Deserialize, Serialize};

use self::link::Link;
use crate::context::Context;
use crate::coordinator::ReplicaRequest;
use crate::entries::Kind;
use crate::records::{self, Records};
use crate::sink::SinkError;
use crate::status::ReplicaStatus;

type Record = records::Record<ReplicaSettings>;

/// The body of `POST /api/_replicas/{name}`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ReplicaCommand {
    /// Checks the source, and starts to copy it.
    Add(Box<ReplicaSettings>),
    /// Publishes the open batch and disconnects.
    Pause,
    /// After a pause or a halt.
    Resume,
    /// Points it at the same databases elsewhere, or with another account.
    #[allow(missing_docs)]
    Connect { host: String, port: u16, user: String, password: Password },
    /// Copies these tables again, or all if there are none, and resumes.
    Copy(Vec<TableName>),
    /// Its tables become ordinary ones, unless they are dropped.
    #[allow(missing_docs)]
    Remove { drop_tables: bool },
}

pub(crate) struct Replicas {
    /// Held throughout a command. False once the node is stopping.
    takes_commands: Mutex<bool>,
    /// Held only for a moment, so shards may take it.
    by_name: Mutex<BTreeMap<String, (Record, Arc<Replica>)>>,
}

impl Replicas {
    pub fn new() -> Self {
        Self { takes_commands: true.into(), by_name: Mutex::default() }
    }

    pub fn of_database(&self, database: &str) -> Option<String> {
        let has_it =
            |record: &Record| record.settings.databases.iter().any(|each| each == database);
        lock(&self.by_name)
            .iter()
            .find(|(_, (record, _))| has_it(record))
            .map(|(name, _)| name.clone())
    }

    pub fn status(&self) -> Vec<ReplicaStatus> {
        let status =
            |(name, (Record { settings, .. }, replica)): (&String, &(Record, Arc<Replica>))| {
                ReplicaStatus {
                    name: name.clone(),
                    source: settings.source(),
                    databases: settings.databases.clone(),
                    progress: replica.status(),
                }
            };
        lock(&self.by_name).iter().map(status).collect()
    }

    /// Blocks until all have stopped.
    pub fn stop(&self) {
        *lock(&self.takes_commands) = false;
        let all = std::mem::take(&mut *lock(&self.by_name));
        all.values().for_each(|(_, replica)| replica.ask_to_stop());
    }
}

/// All of these block.
impl Context {
    fn replica_records(&self) -> Records {
        self.records(Kind::Replicas)
    }

    fn link(self: &Arc<Self>, name: &str) -> Link {
        Link { context: self.clone(), replica: name.into() }
    }

    pub fn start_replicas(self: &Arc<Self>) -> io::Result<()> {
        self.replica_records()
            .read_all()?
            .into_iter()
            .try_for_each(|(name, record)| self.start_replica(&name, record))
    }

    fn start_replica(self: &Arc<Self>, name: &str, record: Record) -> io::Result<()> {
        let (policy, folder) = (self.config.cut_policy(), self.replica_records().folder(name));
        let limits = (policy.interval, policy.batch_bytes);
        let replica = Replica::start(
            record.settings.clone(),
            record.is_paused,
            limits,
            &folder,
            Box::new(self.link(name)),
        )?;
        let stopped = lock(&self.replicas.by_name).insert(name.into(), (record, replica.into()));
        drop(stopped);
        Ok(())
    }

    pub fn command_replica(
        self: &Arc<Self>,
        name: &str,
        command: ReplicaCommand,
    ) -> Result<(), SinkError> {
        let takes_commands = lock(&self.replicas.takes_commands);
        takes_commands.then_some(()).ok_or("the node is stopping")?;
        let known = lock(&self.replicas.by_name).get(name).cloned();
        let (record, outcome) = match (known, command) {
            (None, ReplicaCommand::Add(settings)) => return self.add_replica(name, *settings),
            (None, _) => return Err(format!("there is no replica {name}").into()),
            (Some(_), ReplicaCommand::Add(_)) => {
                return Err(format!("the replica {name} already exists").into());
            }
            (Some((record, replica)), command) => {
                replica.stop();
                (record.clone(), self.change_stopped(name, record, command))
            }
        };
        match outcome {
            Ok(None) => Ok(()),
            Ok(Some(changed)) => Ok(self.start_replica(name, changed)?),
            Err(error) => self.start_replica(name, record).map_err(SinkError::from).and(Err(error)),
        }
    }

    fn add_replica(
        self: &Arc<Self>,
        name: &str,
        settings: ReplicaSettings,
    ) -> Result<(), SinkError> {
        check_name(name)?;
        self.has_delta_sink.then_some(()).ok_or("replicas need Delta Lake tables")?;
        if let Some((database, other)) = settings
            .databases
            .iter()
            .find_map(|each| Some((each, self.replicas.of_database(each)?)))
        {
            return Err(format!("the replica {other} has the database {database} already").into());
        }
        let tables = check_source(&settings)?;
        self.link(name).call(|reply| ReplicaRequest::CheckVacant(tables, reply))?;
        let record = Record::new(settings);
        self.replica_records().write(name, &record)?;
        Ok(self.start_replica(name, record)?)
    }

    /// Returns what to start it with, unless it is gone.
    fn change_stopped(
        self: &Arc<Self>,
        name: &str,
        mut record: Record,
        command: ReplicaCommand,
    ) -> Result<Option<Record>, SinkError> {
        let folder = self.replica_records().folder(name);
        record.is_paused = matches!(command, ReplicaCommand::Pause);
        match command {
            ReplicaCommand::Add(_) | ReplicaCommand::Pause | ReplicaCommand::Resume => {}
            ReplicaCommand::Connect { host, port, user, password } => {
                record.settings = ReplicaSettings { host, port, user, password, ..record.settings };
                check_source(&record.settings)?;
            }
            ReplicaCommand::Copy(tables) => order_copies(&folder, &self.link(name), &tables)?,
            ReplicaCommand::Remove { drop_tables } => {
                self.link(name).call(|reply| ReplicaRequest::Release(drop_tables, reply))?;
                self.replica_records().remove(name)?;
                let removed = lock(&self.replicas.by_name).remove(name);
                drop(removed);
                return Ok(None);
            }
        }
        Ok(self.replica_records().write(name, &record).map(|()| Some(record))?)
    }
}
