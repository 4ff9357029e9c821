//! The coordinator that leads a cluster, for one term.
//!
//! It keeps nothing that its successor would miss: the catalog and the owner's name are in its
//! entries, positions are in the tables, and nodes offer again what it has not committed.

mod catalog;
mod commits;
mod nodes;
mod process;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::{HashMap, HashSet};
use millrace_core::{NodeId, Push, TableId, lock};
use millrace_storage::Place;

use self::commits::SharedTable;
use self::nodes::Seat;
pub use self::process::{Coordinator, CoordinatorConfig};
use super::messages::{Appointment, Charter, OwnerRequest, ToLeader};
use super::peer::{Asker, Heard};
use super::tenure::Tenure;
use crate::entries::Entries;
use crate::runtime::blocking_pool::BlockingPool;
use crate::runtime::clock::Clock;

struct Leader {
    tenure: Arc<Tenure>,
    charter: Charter,
    warehouse: Place,
    /// Locked throughout a change, until the nodes have it.
    stored: Mutex<Arc<dyn Entries>>,
    pool: BlockingPool,
    clock: Clock,
    pushes_states: bool,
    calls: AtomicU64,
    state: Mutex<State>,
}

/// It is never locked across a call that blocks.
#[derive(Default)]
struct State {
    /// Whoever reads them all takes a snapshot, and lets go of the lock.
    entries: Arc<BTreeMap<String, String>>,
    owner: Option<Appointment>,
    nodes: BTreeMap<NodeId, Seat>,
    tables: HashMap<TableId, SharedTable>,
    /// Those whose rounds may end by time.
    waiting: HashSet<TableId>,
}

impl State {
    fn check_is_owner(&self, node: NodeId, number: u64) -> Result<(), String> {
        let is_owner = self.owner == Some(Appointment { node, number });
        is_owner.then_some(()).ok_or_else(|| "this node is no longer the owner".into())
    }
}

/// One node's connection, as the thread that reads it has it.
struct Visit {
    leader: Arc<Leader>,
    node: Option<NodeId>,
}

impl Visit {
    fn hear(&mut self, heard: Heard<ToLeader>, asker: Asker) {
        let leader = &self.leader;
        leader.calls.fetch_add(1, Ordering::Relaxed);
        match (heard, self.node) {
            _ if leader.tenure.is_over.is_set() => asker.peer.close(),
            (Heard::Hello(node), None) => {
                self.node = Some(node);
                asker.succeed(&leader.charter);
            }
            (Heard::Poll(target), Some(node)) => asker
                .answer_poll(Push { txn: target.txn, state: leader.state_of_offer(node, target) }),
            (Heard::Request(request), Some(node)) => leader.serve(node, request, asker),
            _ => asker.peer.close(),
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.node.into_iter().for_each(|node| self.leader.handle_disconnected(node));
    }
}

impl Leader {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Never waits: what takes time goes to a side thread.
    fn serve(self: &Arc<Self>, node: NodeId, request: ToLeader, asker: Asker) {
        match request {
            ToLeader::Catalog => self.later(move |this| asker.succeed(this.live_catalog())),
            ToLeader::Join(report) => self.later(move |this| this.admit(node, report, asker)),
            ToLeader::Beat(report) => self.handle_beat(node, report, asker),
            ToLeader::Leave => {
                self.state().nodes.entry(node).and_modify(|seat| seat.has_left = true);
                asker.succeed(());
            }
            ToLeader::Offer(table, txn, offer) => self.handle_offer(node, table, txn, offer),
            ToLeader::Pass(table) => {
                self.with_table(table, |table| table.gathering.handle_pass(node))
            }
            ToLeader::AddColumns(table, columns) => {
                self.later(move |this| asker.answer(this.add_columns(table, columns)))
            }
            ToLeader::AsOwner(number, request) => self.serve_owner(node, number, request, asker),
        }
    }

    fn serve_owner(
        self: &Arc<Self>,
        node: NodeId,
        number: u64,
        request: OwnerRequest,
        mut asker: Asker,
    ) {
        let is_owner = self.state().check_is_owner(node, number);
        match (request, is_owner) {
            (_, Err(cause)) => asker.refuse(&cause),
            (OwnerRequest::Read(kind), _) => {
                self.later(move |this| asker.succeed(this.read_entries(kind)))
            }
            (OwnerRequest::Write(kind, name, json), _) => self.later(move |this| {
                this.write_for_owner((node, number), (kind, &name, json), asker)
            }),
            (OwnerRequest::Flush(table), _) => {
                self.later(move |this| asker.answer(this.flush_nodes(table)))
            }
            (OwnerRequest::Hold(table), _) => {
                self.with_table(table, |table| table.want_hold(asker))
            }
            (OwnerRequest::Release(table), _) => self.with_table(table, SharedTable::release),
        }
    }

    fn later(self: &Arc<Self>, job: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let this = self.clone();
        drop(self.pool.run(move || job(&this)));
    }

    /// Another coordinator, or this one in a new term, starts from what is stored.
    fn resign(&self, cause: &dyn std::fmt::Display) {
        tracing::warn!(%cause, "this coordinator cannot go on leading");
        self.tenure.is_over.set();
    }
}
