//! How a cluster's nodes come to share one commit of a table, and take turns with its owner.
//!
//! The first offer starts a round, in which every other node is asked for its own. The round ends
//! when all have offered or passed, or have been waited for long enough.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::{NodeId, Stamp};

/// A node that takes longer gets a commit of its own.
const ROUND_LENGTH_MAX: Duration = Duration::from_millis(500);

/// One table's. It knows nothing about an offer `O`.
pub struct Gathering<O> {
    offers: BTreeMap<NodeId, O>,
    awaited: BTreeSet<NodeId>,
    /// The round ends no sooner than the first, and no later than the second.
    end: (Stamp, Stamp),
    turn: Turn,
    is_hold_wanted: bool,
}

#[derive(PartialEq)]
enum Turn {
    Free,
    Committing(Vec<NodeId>),
    Held,
}

/// What is to be done next.
#[derive(Debug, PartialEq, Eq)]
pub enum GatheringStep<O> {
    /// Commit these together, and then call [`Gathering::handle_committed`].
    Commit(Vec<(NodeId, O)>),
    /// Tell the owner that the table is its own until it lets go.
    GrantHold,
}

impl<O> Default for Gathering<O> {
    fn default() -> Self {
        let (offers, awaited, end) = Default::default();
        Self { offers, awaited, end, turn: Turn::Free, is_hold_wanted: false }
    }
}

impl<O> Gathering<O> {
    /// It replaces any that the node has made in this round. Returns those of `nodes` that are to
    /// be asked for theirs.
    pub fn handle_offer(
        &mut self,
        (node, offer): (NodeId, O),
        nodes: impl Iterator<Item = NodeId>,
        now: Stamp,
    ) -> Vec<NodeId> {
        let starts_round = self.offers.is_empty();
        if starts_round {
            (self.awaited, self.end) = (nodes.collect(), (now, now + ROUND_LENGTH_MAX));
        }
        self.offers.insert(node, offer);
        self.awaited.remove(&node);
        self.awaited.iter().copied().filter(|_| starts_round).collect()
    }

    /// The node has nothing for this round.
    pub fn handle_pass(&mut self, node: NodeId) {
        self.awaited.remove(&node);
    }

    /// The owner wants to commit by itself.
    pub fn handle_hold_wanted(&mut self) {
        self.handle_released();
        self.is_hold_wanted = true;
    }

    /// The owner is done, has given up waiting, or is gone.
    pub fn handle_released(&mut self) {
        self.is_hold_wanted = false;
        if self.turn == Turn::Held {
            self.turn = Turn::Free;
        }
    }

    /// The commit has ended. Those of its offers that are `postponed` are tried again at `retry_at`.
    pub fn handle_committed(&mut self, postponed: Vec<(NodeId, O)>, retry_at: Stamp) {
        self.turn = Turn::Free;
        for (node, offer) in postponed {
            self.offers.entry(node).or_insert(offer);
            self.end.0 = retry_at;
        }
    }

    /// Whether the node's offer is waiting, or is being committed.
    pub fn has_offer_of(&self, node: NodeId) -> bool {
        self.offers.contains_key(&node)
            || matches!(&self.turn, Turn::Committing(nodes) if nodes.contains(&node))
    }

    /// Whether a commit is under way.
    pub fn is_committing(&self) -> bool {
        matches!(self.turn, Turn::Committing(_))
    }

    /// Whether time alone may bring a step.
    pub fn is_waiting(&self) -> bool {
        !self.offers.is_empty()
    }

    /// To be called after each event, so that commits and holds alternate.
    pub fn poll_step(&mut self, now: Stamp) -> Option<GatheringStep<O>> {
        let is_over = now >= self.end.0 && (self.awaited.is_empty() || now >= self.end.1);
        if self.turn != Turn::Free {
            None
        } else if std::mem::take(&mut self.is_hold_wanted) {
            self.turn = Turn::Held;
            Some(GatheringStep::GrantHold)
        } else if is_over && !self.offers.is_empty() {
            self.turn = Turn::Committing(self.offers.keys().copied().collect());
            Some(GatheringStep::Commit(std::mem::take(&mut self.offers).into_iter().collect()))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];

    fn offer(gathering: &mut Gathering<char>, node: usize, offer: char) -> Vec<NodeId> {
        gathering.handle_offer((NODES[node], offer), NODES.into_iter(), Stamp::ZERO)
    }

    fn commit(offers: &[(usize, char)]) -> Option<GatheringStep<char>> {
        Some(GatheringStep::Commit(
            offers.iter().map(|&(node, each)| (NODES[node], each)).collect(),
        ))
    }

    #[test]
    fn a_round_ends_when_all_have_answered_or_its_time_is_up() {
        let mut gathering = Gathering::default();
        assert_eq!(offer(&mut gathering, 0, 'a'), NODES[1..]);
        assert_eq!(offer(&mut gathering, 1, 'b'), []);
        assert_eq!(gathering.poll_step(Stamp::ZERO), None);
        gathering.handle_pass(NODES[2]);
        assert_eq!(gathering.poll_step(Stamp::ZERO), commit(&[(0, 'a'), (1, 'b')]));
        assert!(gathering.has_offer_of(NODES[0]) && !gathering.has_offer_of(NODES[2]));

        let late = Stamp::ZERO + ROUND_LENGTH_MAX;
        offer(&mut gathering, 2, 'c');
        assert_eq!(gathering.poll_step(late), None);
        gathering.handle_committed(Vec::new(), late);
        assert_eq!(gathering.poll_step(late), commit(&[(2, 'c')]));
    }

    #[test]
    fn commits_and_holds_alternate_and_a_postponed_offer_yields_to_a_newer() {
        let (mut gathering, now) = (Gathering::default(), Stamp::ZERO + ROUND_LENGTH_MAX);
        offer(&mut gathering, 0, 'a');
        assert_eq!(gathering.poll_step(now), commit(&[(0, 'a')]));
        gathering.handle_hold_wanted();
        offer(&mut gathering, 0, 'b');
        assert_eq!(gathering.poll_step(now), None);
        gathering.handle_committed(vec![(NODES[0], 'a')], now);
        assert_eq!(gathering.poll_step(now), Some(GatheringStep::GrantHold));
        assert_eq!(gathering.poll_step(now), None);
        gathering.handle_released();
        assert_eq!(gathering.poll_step(now), commit(&[(0, 'b')]));
    }
}
