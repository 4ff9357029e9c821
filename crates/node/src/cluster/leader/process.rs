//! A coordinator as a process of its own: it stands for election, and leads while it may.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam::channel::{Receiver, unbounded};
use millrace_core::lock;
use millrace_storage::Place;
use millrace_tls::Duplex;
use millrace_wal::Folder;
use serde::Deserialize;

use super::{Leader, Visit};
use crate::acceptor::Acceptor;
use crate::access::{ClusterSecret, Tls, check_exposure};
use crate::cluster::etcd::{Etcd, LEADER};
use crate::cluster::member::TICK;
use crate::cluster::messages::ToLeader;
use crate::cluster::peer::{Asker, Heard, Peer};
use crate::config::{check_is_specific, open_warehouse};
use crate::entries::{Entries, EntryFolder};
use crate::recovery::lock_data_folder;
use crate::runtime::Latch;
use crate::runtime::blocking_pool::{BlockingPool, PoolThreads};
use crate::runtime::threads::Alarm;
use crate::{NodeError, Stopper, TlsConfig};

/// Each has two threads.
const CONNECTIONS_MAX: usize = 1024;
const LEASE_MS: std::ops::RangeInclusive<u64> = 1000..=600_000;

/// All settings of a coordinator, in the shape of its TOML file.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CoordinatorConfig {
    /// Without etcd, holds the catalog.
    pub data_dir: PathBuf,
    /// Where nodes reach it. Port 0 picks a free port.
    pub listen: SocketAddr,
    /// A folder that all nodes share, or `s3://bucket/prefix`. By default `tables` in the data folder.
    pub warehouse: Option<PathBuf>,
    /// The URLs of etcd, with commas between them. Without it, this is the only coordinator.
    pub etcd: Option<String>,
    /// A leader or a node that is silent for so long counts as gone.
    pub lease_ms: u64,
    /// If not, nodes learn of their commits only by their polls.
    pub push_states: bool,
    /// The file of a secret that nodes must have too. Without it, only loopback addresses are served.
    pub cluster_secret_file: Option<PathBuf>,
    /// Has it take only TLS.
    pub tls: Option<TlsConfig>,
}

impl Default for CoordinatorConfig {
    fn default() -> Self {
        Self {
            data_dir: "millrace-coordinator".into(),
            listen: (Ipv4Addr::LOCALHOST, 8070).into(),
            warehouse: None,
            etcd: None,
            lease_ms: 3000,
            push_states: true,
            cluster_secret_file: None,
            tls: None,
        }
    }
}

/// The coordinator of a cluster of nodes.
pub struct Coordinator {
    office: Arc<Office>,
    alarms: Receiver<Result<(), NodeError>>,
    _pool_threads: PoolThreads,
    _lock: Arc<File>,
}

/// What lasts from term to term.
pub(super) struct Office {
    pub config: CoordinatorConfig,
    pub warehouse: Place,
    pub pool: BlockingPool,
    etcd: Option<Etcd>,
    acceptor: Acceptor,
    secret: ClusterSecret,
    tls: Option<Tls>,
    alarm: Alarm,
    leader: Mutex<Option<Arc<Leader>>>,
    is_closing: Latch,
}

impl Coordinator {
    /// Takes its folder and its port, and checks the warehouse. It serves once it [runs](Self::run).
    pub fn new(config: &CoordinatorConfig) -> Result<Self, NodeError> {
        check_exposure(
            config.listen,
            ("a cluster_secret_file", config.cluster_secret_file.is_some()),
        )?;
        config.etcd.as_ref().map_or(Ok(()), |_| check_is_specific(config.listen))?;
        let secret = ClusterSecret::read(config.cluster_secret_file.as_deref())?;
        let tls = config.tls.as_ref().map(Tls::read).transpose()?;
        if !LEASE_MS.contains(&config.lease_ms) {
            let (least, most, given) = (LEASE_MS.start(), LEASE_MS.end(), config.lease_ms);
            return Err(NodeError::Config(format!(
                "lease_ms must be {least} to {most}, not {given}"
            )));
        } else if config.etcd.is_some() && config.warehouse.is_none() {
            return Err(NodeError::Config(
                "with etcd, name the warehouse that all coordinators share".into(),
            ));
        }
        let etcd = config.etcd.as_deref().map(Etcd::new).transpose()?;
        let (lock, acceptor) =
            (Arc::new(lock_data_folder(&config.data_dir)?), Acceptor::bind(config.listen)?);
        let warehouse = open_warehouse(config.warehouse.as_deref(), &config.data_dir)?;
        let (alarm, alarms) = unbounded();
        let alarm = Alarm(alarm);
        let (pool, pool_threads) = BlockingPool::start(&alarm, Arc::downgrade(&lock))?;
        let (config, (leader, is_closing)) = (config.clone(), Default::default());
        let office = Office {
            config,
            warehouse,
            pool,
            etcd,
            acceptor,
            secret,
            tls,
            alarm,
            leader,
            is_closing,
        }
        .into();
        Ok(Self { office, alarms, _pool_threads: pool_threads, _lock: lock })
    }

    /// Where nodes reach it.
    pub fn address(&self) -> SocketAddr {
        self.office.acceptor.address
    }

    /// A handle with which to stop it. Another coordinator then takes over at once.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.office.alarm.clone())
    }

    /// Blocks until it is stopped, or fails.
    pub fn run(self) -> Result<(), NodeError> {
        let (office, accepting, serving) = (&self.office, self.office.clone(), self.office.clone());
        let accept = move || {
            let seats = Arc::new(());
            accepting.acceptor.run(|socket| drop(accepting.receive(socket, seats.clone())));
            Ok(())
        };
        let threads = [
            office.alarm.spawn("acceptor".into(), accept),
            office.alarm.spawn("leader".into(), move || serving.serve()),
        ];
        let outcome = match threads.iter().all(Result::is_ok) {
            true => self.alarms.recv().unwrap_or(Ok(())),
            false => Ok(()),
        };
        office.is_closing.set();
        office.acceptor.stop();
        threads.into_iter().try_for_each(|thread| thread.map(|thread| drop(thread.join())))?;
        outcome
    }
}

impl Office {
    fn lease(&self) -> Duration {
        Duration::from_millis(self.config.lease_ms)
    }

    /// Each connection keeps a clone of `seat`.
    fn receive(&self, socket: TcpStream, seat: Arc<()>) -> io::Result<()> {
        if Arc::strong_count(&seat) > CONNECTIONS_MAX {
            return Ok(());
        }
        socket.set_read_timeout(Some(self.lease()))?;
        let mut visit = lock(&self.leader).clone().map(|leader| Visit { leader, node: None });
        let hear = move |heard: Heard<ToLeader>, mut asker: Asker| match (&mut visit, &seat) {
            (Some(visit), _) => visit.hear(heard, asker),
            (None, _) => asker.refuse("it does not lead"),
        };
        let stream = Duplex::server(socket, self.tls.as_ref().map(|tls| tls.server.clone()))?;
        Peer::start(stream, Some(self.secret.clone()), &self.alarm, hear).map(drop)
    }

    /// Only a setting that is wrong ends it. Whatever else fails may pass.
    fn serve(&self) -> Result<(), NodeError> {
        let mut last_cause = String::new();
        loop {
            match self.stand() {
                Ok(()) => last_cause.clear(),
                Err(error @ NodeError::Config(_)) => return Err(error),
                Err(error) if error.to_string() == last_cause => {}
                Err(error) => {
                    last_cause = error.to_string();
                    tracing::warn!(%error, "cannot lead; trying again");
                }
            }
            if self.is_closing.wait(self.lease() / 12) {
                return Ok(());
            }
        }
    }

    /// Leads for one term, unless another coordinator does.
    fn stand(&self) -> Result<(), NodeError> {
        let Some(etcd) = &self.etcd else {
            let folder = Folder::create(&self.config.data_dir.join("entries"))?;
            return self.lead(
                Arc::new(EntryFolder { folder, alarm: self.alarm.clone() }),
                &Latch::default(),
            );
        };
        if etcd.get(LEADER)?.is_some() {
            return Ok(());
        }
        let (lease, is_over) = (Arc::new(etcd.grant(self.lease())?), Latch::default());
        let lead = || {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    lease.keep(&is_over);
                    is_over.set();
                });
                let _ends_lease = SetOnDrop(&is_over);
                self.lead(lease.clone(), &is_over)
            })
        };
        let is_elected = lease.put_new(LEADER, &self.acceptor.address.to_string());
        let outcome = is_elected
            .map_err(NodeError::from)
            .and_then(|is_elected| if is_elected { lead() } else { Ok(()) });
        // Also after a put that seems to have failed.
        lease.revoke();
        outcome
    }

    fn lead(&self, stored: Arc<dyn Entries>, is_lease_over: &Latch) -> Result<(), NodeError> {
        let leader = Leader::take_over(self, stored)?;
        let (is_over, term) = (&leader.tenure.is_over, leader.tenure.term.number());
        tracing::info!(term, "this coordinator leads");
        *lock(&self.leader) = Some(leader.clone());
        std::thread::scope(|scope| {
            // Apart, since it may wait for etcd or for a change of the catalog.
            scope.spawn(|| {
                while !is_over.wait(self.lease() / 12) {
                    if let Ok(registered) =
                        self.etcd.as_ref().map(Etcd::registered_nodes).transpose()
                    {
                        leader.review_owner(registered);
                    }
                }
            });
            let _ends_term = SetOnDrop(is_over);
            while !is_over.wait(TICK) && !is_lease_over.is_set() && !self.is_closing.is_set() {
                leader.advance_all(&mut leader.state());
            }
        });
        *lock(&self.leader) = None;
        tracing::info!(term, "this coordinator leads no more");
        Ok(())
    }
}

/// So that a panic does not leave a scope waiting for its thread.
struct SetOnDrop<'a>(&'a Latch);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set();
    }
}
