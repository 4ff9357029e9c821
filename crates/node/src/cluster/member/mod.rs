//! A node's part in its cluster.

mod joining;
mod link;
mod offers;
mod routing;
mod threads;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use crossbeam::channel::Sender;
use foldhash::HashMap;
use millrace_core::{NodeId, TableId, TxnId, TxnState, lock};
use millrace_schema::{Column, Table};
use millrace_storage::Place;
use millrace_table::Offer;
use serde::de::DeserializeOwned;

pub(crate) use self::joining::IDENTITY_FILE;
use self::link::Finder;
pub(crate) use self::routing::{Route, Target};
pub(crate) use self::threads::MemberThreads;
use super::messages::{Appointment, Charter, Doors, NodeView, Report, ToLeader, View};
use super::peer::{CallError, Peer};
use crate::Config;
use crate::access::Gate;
use crate::context::Context;
use crate::runtime::Latch;
use crate::runtime::blocking_pool::BlockingPool;
use crate::sink::SinkError;
use crate::status::{ClusterStatus, MemberStatus};

pub(super) const NO_LEADER: &str = "no coordinator leads the cluster";
/// How often a thread that waits for a change of the state looks for one.
pub(super) const TICK: Duration = Duration::from_millis(50);

pub(crate) struct Membership {
    pub id: NodeId,
    pub warehouse: Place,
    pub gate: Arc<Gate>,
    /// As the user gave it, with the warehouse filled in.
    pub(super) config: Config,
    charter: Charter,
    finder: Finder,
    pool: BlockingPool,
    started: Instant,
    /// In milliseconds since the start. Until then it may serve by what it knows of the cluster.
    current_until: AtomicU64,
    /// Set when the node ends, so that nothing waits for the leader any more.
    is_over: Latch,
    has_warned_of_tls: AtomicBool,
    /// Counts changes of the state's view, so that a request need not lock it to find none.
    views: AtomicU64,
    state: Mutex<State>,
}

/// It is locked only for a moment, so shards may do so.
#[derive(Default)]
pub(super) struct State {
    leader: Option<(Arc<Peer>, SocketAddr)>,
    /// Since the start.
    leader_lost_at: Duration,
    /// Since the start. It has missed news then, and no leader has answered it since.
    stale_since: Option<Duration>,
    view: View,
    /// Those of the view's owner, while it takes requests.
    doors: Option<Doors>,
    pub report: Report,
    /// While this node is the owner.
    pub owner: Weak<Context>,
    first_catalog: Vec<(String, String)>,
    /// Where the state of each offer is awaited.
    awaited: HashMap<TxnId, Sender<TxnState>>,
    /// By table, the last offer if it has not been seen to land.
    unsettled: HashMap<TableId, Offer>,
    offers: u64,
    pushes: u64,
    polls: u64,
}

impl Membership {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn lease(&self) -> Duration {
        self.charter.lease
    }

    /// Long enough for another coordinator to take over.
    pub(super) fn patience(&self) -> Duration {
        4 * self.lease()
    }

    /// For the shards that take only unlabelled appends.
    pub fn own_config(&self) -> Config {
        let mut config = Config { key_index_mib: Some(0), ..self.config.clone() };
        config.labels.count_max = 1;
        config
    }

    pub fn owner_here(&self) -> Option<Arc<Context>> {
        self.state().owner.upgrade()
    }

    /// The number of the appointment that makes this node the owner, if the last one does.
    pub(super) fn appointment(&self) -> Option<u64> {
        let owner = self.state().view.owner;
        owner.filter(|owner| owner.node == self.id).map(|Appointment { number, .. }| number)
    }

    pub(super) fn leader(&self) -> Option<Arc<Peer>> {
        self.state().leader.as_ref().map(|(peer, _)| peer.clone()).filter(|peer| peer.is_open())
    }

    /// Fails once there has been no leader for longer than a change of leaders takes.
    pub fn check_has_had_leader(&self) -> Result<(), &'static str> {
        let state = self.state();
        let is_recent = self.started.elapsed() < state.leader_lost_at + self.patience();
        ((state.leader.is_some() || is_recent) && !self.is_over.is_set())
            .then_some(())
            .ok_or(NO_LEADER)
    }

    /// Asks one leader after another, so `request` must be safe to repeat. `Lost` means that one
    /// of them may have done it.
    pub(super) fn ask<T: DeserializeOwned>(&self, request: &ToLeader) -> Result<T, CallError> {
        let mut may_be_done = false;
        loop {
            match self.leader().map(|leader| leader.ask(request).wait()) {
                Some(Err(CallError::Lost)) => may_be_done = true,
                Some(Err(_)) if may_be_done => return Err(CallError::Lost),
                Some(outcome) => return outcome,
                None => {}
            }
            match self.check_has_had_leader() {
                Ok(()) => _ = self.is_over.wait(TICK),
                Err(_) if may_be_done => return Err(CallError::Lost),
                Err(cause) => return Err(CallError::Refused(cause.into())),
            }
        }
    }

    /// Has the owner give a table the columns that unknown keys need.
    pub fn add_columns(
        &self,
        seen: Arc<Table>,
        columns: Vec<Column>,
    ) -> Result<Arc<Table>, SinkError> {
        let added = self.ask(&ToLeader::AddColumns(seen, columns));
        Ok(added
            .map_err(|cause| format!("cannot add the columns that unknown keys need: {cause}"))?)
    }

    pub fn in_background(&self, job: impl FnOnce() + Send + 'static) {
        drop(self.pool.run(job));
    }

    fn is_current(&self) -> bool {
        self.started.elapsed() < Duration::from_millis(self.current_until.load(Ordering::Relaxed))
    }

    pub fn status(&self) -> ClusterStatus {
        let state = self.state();
        let member = |node: &NodeView| MemberStatus {
            id: node.id.to_string(),
            http: node.report.http,
            is_present: node.is_present,
        };
        ClusterStatus {
            node: self.id.to_string(),
            leader: state.leader.as_ref().map(|&(_, address)| address),
            leader_term: state.view.term,
            leader_calls: state.view.calls,
            pushes: state.pushes,
            polls: state.polls,
            owner: state.view.owner.map(|owner| owner.node.to_string()),
            owner_shards: Vec::new(),
            nodes: state.view.nodes.iter().map(member).collect(),
        }
    }
}
