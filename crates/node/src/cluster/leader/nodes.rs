//! Which nodes are there, what is asked of them all, and which is the owner.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use millrace_core::{NodeId, TableId};
use millrace_schema::{Column, Table};

use super::catalog::live_entries;
use super::{Leader, State};
use crate::cluster::member::TICK;
use crate::cluster::messages::{CatalogUpdate, NodeView, Report, ToNode, View};
use crate::cluster::peer::{Asker, CallError, Peer, packed};

/// A node that is away is shown for so long.
const ABSENCE_SHOWN: Duration = Duration::from_secs(7 * 86_400);
/// Longer than a node waits for a table that hangs.
const NODE_WAIT_MAX: Duration = Duration::from_secs(40);

pub(super) struct Seat {
    peer: Arc<Peer>,
    heard_at: Instant,
    report: Report,
    pub has_left: bool,
}

impl State {
    pub(super) fn link_to(&self, node: NodeId) -> Option<&Arc<Peer>> {
        self.nodes.get(&node).map(|seat| &seat.peer).filter(|peer| peer.is_open())
    }

    pub(super) fn link_to_owner(&self) -> Option<&Arc<Peer>> {
        self.link_to(self.owner?.node)
    }
}

impl Leader {
    /// A node that has only lost its connection is back before its lease has passed.
    fn is_present(&self, seat: &Seat) -> bool {
        !seat.has_left && (seat.peer.is_open() || seat.heard_at.elapsed() < self.charter.lease)
    }

    fn view(&self, state: &State) -> View {
        let shown = state.nodes.iter().filter(|(_, seat)| !seat.has_left);
        let view = |(&id, seat): (_, &Seat)| NodeView {
            id,
            report: seat.report,
            is_present: self.is_present(seat),
        };
        View {
            term: self.tenure.term.number(),
            calls: self.calls.load(Ordering::Relaxed),
            owner: state.owner,
            nodes: shown.map(view).collect(),
        }
    }

    pub(super) fn admit(&self, node: NodeId, report: Report, mut asker: Asker) {
        let followed = loop {
            let entries = self.state().entries.clone();
            let whole =
                CatalogUpdate::Whole(live_entries(&entries).map(|(entry, _)| entry).collect());
            let (request, peer) = (packed(&ToNode::Follow(whole)), asker.peer.clone());
            let mut state = self.state();
            if state.link_to(node).is_some() {
                return asker.refuse(
                    "a node with the same id is there: is this a copy of its data folder?",
                );
            } else if Arc::ptr_eq(&entries, &state.entries) {
                // Sent under the lock, so that every later change follows it.
                let followed = peer.ask_packed(&request);
                state
                    .nodes
                    .insert(node, Seat { peer, heard_at: Instant::now(), report, has_left: false });
                break followed;
            }
        };
        asker.answer(followed.wait().map(|()| self.view(&self.state())));
    }

    pub(super) fn handle_beat(&self, node: NodeId, report: Report, asker: Asker) {
        let mut state = self.state();
        if let Some(seat) =
            state.nodes.get_mut(&node).filter(|seat| Arc::ptr_eq(&seat.peer, &asker.peer))
        {
            (seat.heard_at, seat.report) = (Instant::now(), report);
            asker.succeed(self.view(&state));
        }
    }

    pub(super) fn handle_disconnected(self: &Arc<Self>, node: NodeId) {
        let mut state = self.state();
        state.nodes.retain(|_, seat| seat.heard_at.elapsed() < ABSENCE_SHOWN);
        if state.owner.is_some_and(|owner| owner.node == node) && state.link_to(node).is_none() {
            self.release_all(&mut state);
        }
    }

    /// A new leader does not know whom it has yet to hear from.
    pub(super) fn await_first_joins(&self) {
        if self.tenure.term.number() > 1 {
            self.tenure.is_over.wait((self.charter.lease / 2).saturating_sub(self.clock.uptime()));
        }
    }

    /// `None` if the node is gone. If not, it has answered.
    fn ask_node(&self, node: NodeId, request: &ToNode) -> Option<Result<(), String>> {
        loop {
            let peer =
                self.state().nodes.get(&node).filter(|seat| self.is_present(seat))?.peer.clone();
            match peer.ask(request).within(NODE_WAIT_MAX) {
                Err(CallError::Lost) if peer.is_open() => {
                    return Some(Err(format!("node {node} takes long")));
                }
                Ok(()) => return Some(Ok(())),
                Err(CallError::Refused(cause)) => {
                    return Some(Err(format!("node {node}: {cause}")));
                }
                Err(CallError::Lost) if self.tenure.is_over.wait(TICK) => return None,
                Err(CallError::Lost) => {}
            }
        }
    }

    fn node_ids(&self) -> Vec<NodeId> {
        self.state().nodes.keys().copied().collect()
    }

    pub(super) fn inform_nodes(&self, change: &ToNode) {
        for node in self.node_ids() {
            if let Some(Err(cause)) = self.ask_node(node, change) {
                // It gets the whole catalog when it joins again, and serves nothing before that.
                tracing::warn!(cause, "a node cannot follow the catalog");
                self.state().link_to(node).inspect(|peer| peer.close());
            }
        }
    }

    /// The first node with rows starts a round, so most of the others have nothing left when asked.
    pub(super) fn flush_nodes(&self, table: TableId) -> Result<(), String> {
        self.await_first_joins();
        let flush = |node| self.ask_node(node, &ToNode::Flush(table)).unwrap_or(Ok(()));
        self.node_ids().into_iter().try_for_each(flush)?;
        if self.tenure.is_over.is_set() {
            Err("the leader has changed; try again".into())
        } else {
            Ok(())
        }
    }

    /// Waits through a change of owners.
    pub(super) fn add_columns(
        &self,
        table: Arc<Table>,
        columns: Vec<Column>,
    ) -> Result<Arc<Table>, String> {
        let (request, started) = (ToNode::AddColumns(table, columns), Instant::now());
        loop {
            let owner = {
                let state = self.state();
                let seat = state.owner.and_then(|owner| state.nodes.get(&owner.node));
                seat.filter(|seat| seat.report.doors.is_some()).map(|seat| seat.peer.clone())
            };
            match owner.map(|owner| owner.ask(&request).wait()) {
                Some(Ok(table)) => return Ok(table),
                Some(Err(CallError::Refused(cause))) => return Err(cause),
                _ if started.elapsed() > 3 * self.charter.lease
                    || self.tenure.is_over.wait(TICK) =>
                {
                    return Err("the cluster has no owner just now".into());
                }
                _ => {}
            }
        }
    }

    /// Appoints another owner if need be. `registered` has the nodes whose leases in etcd last.
    pub(super) fn review_owner(self: &Arc<Self>, registered: Option<Vec<String>>) {
        let state = self.state();
        let is_alive = |node: NodeId| {
            let is_present = state.nodes.get(&node).map(|seat| self.is_present(seat));
            is_present.unwrap_or_else(|| self.clock.uptime() < self.charter.lease)
                && registered.as_ref().is_none_or(|all| all.contains(&node.to_string()))
        };
        let is_willing =
            |node| state.nodes.get(&node).is_none_or(|seat| seat.report.can_own && !seat.has_left);
        if state.owner.is_some_and(|owner| is_alive(owner.node) && is_willing(owner.node)) {
            return;
        }
        // In turn, so that a node which cannot take over is not tried for ever.
        let (last, mut candidates) =
            (state.owner.map(|owner| owner.node), Vec::from_iter(state.nodes.keys().copied()));
        candidates
            .retain(|&node| state.link_to(node).is_some() && is_alive(node) && is_willing(node));
        let Some(next) = candidates.into_iter().min_by_key(|&node| (Some(node) <= last, node))
        else {
            return;
        };
        drop(state);
        self.appoint(next);
        self.release_all(&mut self.state());
    }
}
