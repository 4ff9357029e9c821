//! Keeps a node in touch with whichever coordinator leads.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use millrace_core::{NodeId, Push};
use millrace_tls::Duplex;

use super::{Membership, NO_LEADER};
use crate::access::{ClusterSecret, Gate};
use crate::cluster::etcd::{Etcd, LEADER, NODES};
use crate::cluster::messages::{Charter, ToLeader, ToNode, View};
use crate::cluster::peer::{Asker, CallError, Heard, Peer};
use crate::context::Context;
use crate::messages::ToCoordinator;
use crate::runtime::threads::Alarm;
use crate::{Config, NodeError};

const BEATS_PER_LEASE: u32 = 12;

/// How a node gets to its leader.
pub(super) struct Finder {
    source: Source,
    secret: ClusterSecret,
    gate: Arc<Gate>,
}

enum Source {
    Address(String),
    Etcd(Etcd),
}

impl Source {
    fn new(config: &Config) -> Result<Self, NodeError> {
        match (&config.etcd, config.coordinator.clone().unwrap_or_default()) {
            (Some(urls), _) => Etcd::new(urls).map(Self::Etcd),
            (None, address)
                if address
                    .rsplit_once(':')
                    .is_some_and(|(_, port)| port.parse::<u16>().is_ok())
                    && !address.contains('/') =>
            {
                Ok(Self::Address(address))
            }
            (None, other) => Err(NodeError::Config(format!(
                "name the coordinator as HOST:PORT, unlike {other:?}"
            ))),
        }
    }
}

impl Finder {
    pub fn new(config: &Config, gate: Arc<Gate>) -> Result<Self, NodeError> {
        let secret = ClusterSecret::read(config.cluster_secret_file.as_deref())?;
        Ok(Self { source: Source::new(config)?, secret, gate })
    }

    /// Connects to the leader and greets it. Each step takes `limit` at most.
    pub fn dial(
        &self,
        node: NodeId,
        limit: Duration,
        alarm: &Alarm,
        hear: impl FnMut(Heard<ToNode>, Asker) + Send + 'static,
    ) -> io::Result<(Arc<Peer>, SocketAddr, Charter)> {
        let name = match &self.source {
            Source::Address(name) => name.clone(),
            Source::Etcd(etcd) => etcd.get(LEADER)?.ok_or_else(|| io::Error::other(NO_LEADER))?,
        };
        let about = |cause: &dyn std::fmt::Display| {
            io::Error::other(format!("the coordinator at {name}: {cause}"))
        };
        let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in name.to_socket_addrs().map_err(|error| about(&error))? {
            connected = connected.or_else(|_| {
                TcpStream::connect_timeout(&address, limit).map(|socket| (socket, address))
            });
        }
        let (socket, address) = connected.map_err(|error| about(&error))?;
        socket.set_read_timeout(Some(limit))?;
        let stream = Duplex::client(socket, self.gate.tls().map(|tls| tls.client), &name)?;
        stream.shake_hands().map_err(|error| about(&format_args!("TLS failed: {error}")))?;
        stream.socket().set_read_timeout(None)?;
        let peer = Peer::start(stream, None, alarm, hear)?;
        let charter = peer.greet(node, &self.secret).within(limit).inspect_err(|_| peer.close());
        Ok((peer, address, charter.map_err(|error| about(&error))?))
    }
}

/// Why a node is not in touch with a leader.
enum Failure {
    Unreachable(io::Error),
    /// It must not serve.
    Refused(String),
}

impl Membership {
    /// Runs until the node ends.
    pub(super) fn keep_in_touch(self: &Arc<Self>, context: &Arc<Context>) {
        let mut last_cause = String::new();
        loop {
            let began = self.started.elapsed();
            let outcome = if self.beat() { Ok(()) } else { self.rejoin(context) };
            self.note_staleness(|since| match outcome {
                Ok(()) => since.filter(|&since| since > began),
                Err(Failure::Refused(_)) => Some(began),
                Err(Failure::Unreachable(_)) => since,
            });
            let cause = match outcome {
                Ok(()) => String::new(),
                Err(Failure::Unreachable(error)) => error.to_string(),
                Err(Failure::Refused(cause)) => cause,
            };
            if cause != last_cause && !cause.is_empty() {
                tracing::warn!(cause, "this node has no leader");
            }
            last_cause = cause;
            if self.is_over.wait(self.lease() / BEATS_PER_LEASE) {
                return self.drop_leader();
            }
        }
    }

    /// A leader waits a lease for a node. One that stands still for half of that may have missed a
    /// change. One that is merely without a leader goes on, since mostly there is none.
    pub(super) fn watch_pulse(&self) {
        loop {
            self.note_staleness(|since| since);
            if self.is_over.wait(self.lease() / BEATS_PER_LEASE) {
                return;
            }
        }
    }

    fn note_staleness(&self, change: impl FnOnce(Option<Duration>) -> Option<Duration>) {
        let mut state = self.state();
        let (has_stood_still, now) = (!self.is_current(), self.started.elapsed());
        state.stale_since = change(state.stale_since.or(has_stood_still.then_some(now)));
        let until =
            if state.stale_since.is_some() { Duration::ZERO } else { now + self.lease() / 2 };
        self.current_until.store(until.as_millis() as u64, Ordering::Relaxed);
    }

    /// Reports to the leader. Returns whether that has answered.
    pub(in crate::cluster) fn beat(&self) -> bool {
        let beat = self.leader().map(|leader| {
            // Sent under the lock, so that no older report can follow a newer.
            let state = self.state();
            leader.ask(&ToLeader::Beat(state.report))
        });
        beat.and_then(|beat| beat.within(self.lease() / 3).ok())
            .map(|view| self.take_view(view))
            .is_some()
    }

    fn drop_leader(&self) {
        let mut state = self.state();
        if let Some((peer, _)) = state.leader.take() {
            peer.close();
            state.leader_lost_at = self.started.elapsed();
        }
    }

    fn rejoin(self: &Arc<Self>, context: &Arc<Context>) -> Result<(), Failure> {
        self.drop_leader();
        let (this, own) = (self.clone(), context.clone());
        let hear = move |heard, asker| this.hear(&own, heard, asker);
        let dialled = self.finder.dial(self.id, self.lease() / 3, &context.alarm, hear);
        let (peer, address, charter) = dialled.map_err(Failure::Unreachable)?;
        let report = self.state().report;
        let joined = match charter.cluster == self.charter.cluster {
            true => peer.ask(&ToLeader::Join(report)).within(self.lease()),
            false => Err(CallError::Refused(format!("{address} leads another cluster"))),
        };
        let view: View = joined.inspect_err(|_| peer.close()).map_err(|error| match error {
            CallError::Refused(cause) => Failure::Refused(cause),
            CallError::Lost => Failure::Unreachable(io::Error::other(error)),
        })?;
        tracing::info!(node = %self.id, leader = %address, term = view.term, "joined the cluster");
        self.state().leader = Some((peer, address));
        self.take_view(view);
        self.note_missed_commits();
        Ok(())
    }

    fn take_view(&self, view: View) {
        let mut state = self.state();
        // Two threads may be beating.
        if (view.term, view.calls) < (state.view.term, state.view.calls) {
            return;
        }
        let heard =
            view.owner.and_then(|owner| view.nodes.iter().find(|node| node.id == owner.node));
        // A new leader may not have heard from the owner yet, which goes on all the same.
        let doors = heard.map_or(state.doors, |node| node.report.doors.filter(|_| node.is_present));
        state.doors =
            doors.filter(|doors| view.owner.is_some_and(|owner| owner.number == doors.appointment));
        state.view = view;
        self.views.fetch_add(1, Ordering::Relaxed);
    }

    /// Has the owner, if it is here, look for commits that no leader has told it of.
    pub(in crate::cluster) fn note_missed_commits(&self) {
        if let Some((owner, leader)) = self.owner_here().zip(self.leader()) {
            owner.coordinator.send_blocking(ToCoordinator::FromLeader(
                ToNode::Changed(None),
                Asker::nobody(leader),
            ));
        }
    }

    fn hear(&self, own: &Arc<Context>, heard: Heard<ToNode>, asker: Asker) {
        match heard {
            Heard::Push(Push { txn, state }) => {
                let mut shared = self.state();
                shared.pushes += 1;
                shared.awaited.get(&txn).map(|awaited| awaited.try_send(state));
            }
            Heard::Request(request) => {
                let is_for_owner = matches!(request, ToNode::Changed(_) | ToNode::AddColumns(..));
                if let Some(context) =
                    if is_for_owner { self.owner_here() } else { Some(own.clone()) }
                {
                    context.coordinator.send_blocking(ToCoordinator::FromLeader(request, asker));
                }
            }
            Heard::Hello(_) | Heard::Poll(_) => asker.peer.close(),
        }
    }

    /// With etcd, keeps the node's lease until the node ends.
    pub(super) fn stay_registered(&self) {
        let Source::Etcd(etcd) = &self.finder.source else { return };
        loop {
            let address = self.state().report.http.map(|address| address.to_string());
            let name = format!("{NODES}{}", self.id);
            let register = || {
                etcd.grant(self.lease()).and_then(|lease| {
                    lease.put(&name, &address.unwrap_or_default()).map(|()| lease)
                })
            };
            match register() {
                Ok(lease) => {
                    lease.keep(&self.is_over);
                    if self.is_over.is_set() {
                        lease.revoke();
                    }
                }
                Err(error) => tracing::debug!(%error, "cannot register with etcd"),
            }
            if self.is_over.wait(self.lease() / BEATS_PER_LEASE) {
                return;
            }
        }
    }
}
