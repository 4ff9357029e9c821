//! Makes one commit of all nodes' offers for a table, and tells each node how that went.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_core::{
    Gathering, GatheringStep, NodeId, PollTarget, Push, Stamp, TableId, TxnId, TxnState,
};
use millrace_schema::Table;
use millrace_table::{DeltaTable, Offer, TableError, TableFolder};

use super::{Leader, State};
use crate::catalog::Entry;
use crate::cluster::member::TICK;
use crate::cluster::messages::ToNode;
use crate::cluster::peer::Asker;
use crate::coordinator::TABLE_DROPPED;
use crate::sink::place_of;

/// While the owner converts a table's files.
const POSTPONEMENT: Duration = Duration::from_millis(200);
/// The owner commits without a hold while it takes over, or has no leader.
const ATTEMPTS_MAX: usize = 3;

type Offers = Vec<(NodeId, (TxnId, Offer))>;

pub(super) struct SharedTable {
    definition: Arc<Table>,
    pub gathering: Gathering<(TxnId, Offer)>,
    /// Absent until the first commit, during each, and after a failure.
    writer: Option<DeltaTable>,
    /// Of the nodes whose offers it has seen land.
    positions: HashMap<NodeId, Stamp>,
    wants_hold: Option<Asker>,
}

impl SharedTable {
    pub fn want_hold(&mut self, owner: Asker) {
        self.wants_hold = Some(owner);
        self.gathering.handle_hold_wanted();
    }

    pub fn release(&mut self) {
        self.wants_hold = None;
        self.gathering.handle_released();
    }
}

impl State {
    pub(super) fn define(&mut self, entry: &Entry) {
        let Entry::Table(definition) = entry else { return };
        let new = || {
            let (gathering, writer, positions, wants_hold) = Default::default();
            SharedTable { definition: definition.clone(), gathering, writer, positions, wants_hold }
        };
        self.tables.entry(definition.id).or_insert_with(new).definition = definition.clone();
    }
}

impl Leader {
    /// Changes a table, if it is there, and does what that has made due.
    pub(super) fn with_table(self: &Arc<Self>, id: TableId, change: impl FnOnce(&mut SharedTable)) {
        let mut state = self.state();
        state.tables.get_mut(&id).map(change);
        self.advance(&mut state, id);
    }

    pub(super) fn release_all(self: &Arc<Self>, state: &mut State) {
        state.tables.values_mut().for_each(SharedTable::release);
        self.advance_all(state);
    }

    pub(super) fn advance_all(self: &Arc<Self>, state: &mut State) {
        std::mem::take(&mut state.waiting).into_iter().for_each(|id| self.advance(state, id));
    }

    fn advance(self: &Arc<Self>, state: &mut State, id: TableId) {
        let Some(table) = state.tables.get_mut(&id) else { return };
        match table.gathering.poll_step(self.clock.now()) {
            Some(GatheringStep::GrantHold) => {
                table.wants_hold.take().into_iter().for_each(|owner| owner.succeed(()))
            }
            Some(GatheringStep::Commit(offers)) => {
                let (definition, writer) = (table.definition.clone(), table.writer.take());
                self.later(move |this| this.commit(&definition, writer, offers));
            }
            None => {}
        }
        if table.gathering.is_waiting() {
            state.waiting.insert(id);
        }
    }

    pub(super) fn handle_offer(
        self: &Arc<Self>,
        node: NodeId,
        id: TableId,
        txn: TxnId,
        offer: Offer,
    ) {
        let mut state = self.state();
        let linked: Vec<_> =
            state.nodes.keys().copied().filter(|&each| state.link_to(each).is_some()).collect();
        let Some(table) = state.tables.get_mut(&id) else {
            return self.push(&state, node, txn, TxnState::Aborted(TABLE_DROPPED.into()));
        };
        for other in
            table.gathering.handle_offer((node, (txn, offer)), linked.into_iter(), self.clock.now())
        {
            state.link_to(other).inspect(|peer| peer.tell(&ToNode::Gather(id)));
        }
        self.advance(&mut state, id);
    }

    /// `Unknown` has the node make its offer again.
    pub(super) fn state_of_offer(&self, node: NodeId, target: PollTarget) -> TxnState {
        match self.state().tables.get(&target.table) {
            None => TxnState::Aborted(TABLE_DROPPED.into()),
            Some(table) if table.positions.get(&node) >= Some(&target.opened) => TxnState::Visible,
            Some(table) if table.gathering.has_offer_of(node) => TxnState::Committed,
            Some(_) => TxnState::Unknown,
        }
    }

    /// Once, and without a memory of it.
    fn push(&self, state: &State, node: NodeId, txn: TxnId, outcome: TxnState) {
        if let Some(peer) = state.link_to(node).filter(|_| self.pushes_states) {
            peer.push(Push { txn, state: outcome });
        }
    }

    /// When this returns, no commit can bring the table's folder back.
    pub(super) fn forget_table(&self, id: TableId) {
        loop {
            let mut state = self.state();
            if state.tables.get(&id).is_none_or(|table| !table.gathering.is_committing()) {
                return drop(state.tables.remove(&id));
            }
            drop(state);
            std::thread::sleep(TICK);
        }
    }

    fn commit(
        self: &Arc<Self>,
        definition: &Arc<Table>,
        mut writer: Option<DeltaTable>,
        offers: Offers,
    ) {
        let verdicts = self.try_commit(definition, &mut writer, &offers);
        tracing::debug!(table = %definition.spec.name, offers = offers.len(), "a commit has ended");
        let mut state = self.state();
        let Some(table) = state.tables.get_mut(&definition.id) else { return };
        table.writer = writer;
        let Some(verdicts) = verdicts else {
            table.gathering.handle_committed(offers, self.clock.now() + POSTPONEMENT);
            return self.advance(&mut state, definition.id);
        };
        table.gathering.handle_committed(Vec::new(), Stamp::ZERO);
        let landed =
            offers.iter().zip(&verdicts).filter(|(_, verdict)| **verdict == TxnState::Visible);
        table.positions.extend(landed.map(|((node, (_, offer)), _)| (*node, offer.to)));
        // A deposed leader's failure is none of the offers', which its successor will get.
        if !self.tenure.is_over.is_set() {
            for ((node, (txn, _)), verdict) in offers.into_iter().zip(verdicts) {
                self.push(&state, node, txn, verdict);
            }
        }
        state.link_to_owner().inspect(|owner| owner.tell(&ToNode::Changed(Some(definition.id))));
        self.advance(&mut state, definition.id);
    }

    /// `Aborted` says that nothing will come of an offer, and `Stalled` that something may. `None`
    /// postpones them all.
    fn try_commit(
        &self,
        definition: &Arc<Table>,
        writer: &mut Option<DeltaTable>,
        offers: &Offers,
    ) -> Option<Vec<TxnState>> {
        let offers: Vec<_> = offers.iter().map(|(node, (_, offer))| (*node, offer)).collect();
        let folder = TableFolder::new(place_of(&self.warehouse, definition));
        let open = || DeltaTable::open_in_term(&folder, definition, self.tenure.term);
        let verdict = |outcome: Result<(), &TableError>| match outcome {
            Ok(()) => TxnState::Visible,
            Err(TableError::InDoubt(cause)) => TxnState::Stalled(cause.clone()),
            Err(error) => TxnState::Aborted(error.to_string()),
        };
        let mut attempts = 1;
        loop {
            let outcome = writer.take().map_or_else(open, Ok).and_then(|mut table| {
                let verdicts = table.commit_offers(definition, &offers)?;
                *writer = Some(table);
                Ok(verdicts)
            });
            match outcome {
                Ok(all) => {
                    return Some(all?.iter().map(|each| verdict(each.as_ref().copied())).collect());
                }
                Err(TableError::Unusable { .. }) if attempts < ATTEMPTS_MAX => attempts += 1,
                Err(error) => {
                    if let TableError::Deposed(_) = error {
                        self.resign(&error);
                    }
                    return Some(vec![verdict(Err(&error)); offers.len()]);
                }
            }
        }
    }
}
