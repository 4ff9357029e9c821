//! Takes one batch of files to the leader, or to its successor, and waits for its commit.
//!
//! The leader pushes the outcome once, and forgets it. Polls cover every loss: a leader that knows
//! nothing of the offer gets it again, and the table's position tells it whether that is a repeat.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, bounded};
use millrace_core::{PollTarget, TableId, TxnId, TxnState};
use millrace_table::{Offer, TableError};

use super::{Membership, NO_LEADER, TICK};
use crate::cluster::messages::ToLeader;
use crate::cluster::peer::Peer;
use crate::sink::SinkError;

impl Membership {
    pub fn unsettled_offer(&self, table: TableId) -> Option<Offer> {
        self.state().unsettled.get(&table).cloned()
    }

    /// Blocks until the table has its files.
    pub fn offer(&self, table: TableId, offer: Offer) -> Result<(), SinkError> {
        let (awaited, pushes) = bounded(1);
        let txn = {
            let mut state = self.state();
            // Stamps never repeat in a node's log, not even across restarts.
            state.offers = offer.to.0.max(state.offers + 1);
            let txn = TxnId(state.offers);
            state.awaited.insert(txn, awaited);
            state.unsettled.insert(table, offer.clone());
            txn
        };
        let target = PollTarget { txn, table, opened: offer.to };
        let outcome = self.settle(target, &ToLeader::Offer(table, txn, offer), &pushes);
        let mut state = self.state();
        state.awaited.remove(&txn);
        outcome.map(|()| _ = state.unsettled.remove(&table))
    }

    fn settle(
        &self,
        target: PollTarget,
        offer: &ToLeader,
        pushes: &Receiver<TxnState>,
    ) -> Result<(), SinkError> {
        let poll_interval = Duration::from_millis(self.config.waiters.poll_interval_ms);
        let (mut sends, mut heard_at) = (0, Instant::now());
        let mut last_asked: Option<(Arc<Peer>, Instant)> = None;
        let cause = loop {
            let is_due = |leader: &Arc<Peer>| {
                last_asked.as_ref().is_none_or(|(asked, at)| {
                    !Arc::ptr_eq(asked, leader) || at.elapsed() >= poll_interval
                })
            };
            let state = match self.leader().filter(is_due) {
                Some(leader) => {
                    let state = if sends == 0 {
                        Some(TxnState::Unknown)
                    } else {
                        self.poll(&leader, target)
                    };
                    if state == Some(TxnState::Unknown) {
                        leader.tell(offer);
                        sends += 1;
                    }
                    last_asked = Some((leader, Instant::now()));
                    state
                }
                None => pushes.recv_timeout(TICK.min(poll_interval)).ok(),
            };
            match state {
                Some(TxnState::Visible) => return Ok(()),
                Some(TxnState::Committed) => heard_at = Instant::now(),
                Some(TxnState::Aborted(reason)) if sends == 1 => return Err(reason.into()),
                Some(TxnState::Aborted(reason) | TxnState::Stalled(reason)) => break reason,
                _ if self.check_has_had_leader().is_err() => break NO_LEADER.into(),
                _ if heard_at.elapsed() > self.patience() + 2 * poll_interval => {
                    break "the leader does not commit".into();
                }
                _ => {}
            }
        };
        Err(if sends == 0 { cause.into() } else { TableError::InDoubt(cause).into() })
    }

    fn poll(&self, leader: &Arc<Peer>, target: PollTarget) -> Option<TxnState> {
        self.state().polls += 1;
        leader.poll(target, self.lease())
    }
}
