//! Leases and deadlines.

use std::rc::Rc;
use std::time::Duration;

use millrace_core::{Expiry, Stamp, TxnId, TxnState};

use super::transaction::Transaction;
use super::{Action, LeaseTerm, Terms, TxnName};
use crate::messages::ToShard;
use crate::runtime::spawn;
use crate::shard::Shard;

impl Shard {
    /// Renews the leases of transactions on any shards. Ids of others are ignored.
    pub async fn renew_transactions(&self, txns: impl Iterator<Item = TxnId>) {
        let mut by_owner = vec![Vec::new(); self.context.shards.len()];
        txns.for_each(|txn| by_owner[self.context.slots.owner(txn.slot())].push(txn));
        for (mailbox, txns) in self.context.shards.iter().zip(by_owner) {
            if !txns.is_empty() {
                mailbox.send(ToShard::Renew(txns)).await;
            }
        }
    }

    pub(in crate::shard) fn renew_here(&self, txns: &[TxnId]) {
        let (mut leases, now) = (self.transactions.leases.borrow_mut(), self.now());
        txns.iter().for_each(|&txn| leases.handle_renewal(txn, now));
    }

    pub(super) fn start_lease(&self, transaction: &Transaction) {
        let Terms { lease, deadline, .. } = *transaction.terms.borrow();
        let is_doomed =
            transaction.doom.borrow().is_some() && transaction.state() == TxnState::Open;
        let deadline = if is_doomed { Stamp::ZERO } else { deadline };
        let lease = match lease {
            LeaseTerm::None => None,
            LeaseTerm::Configured => Some(self.context.config.lease()),
            LeaseTerm::Seconds(seconds) => Some(Duration::from_secs(seconds)),
        };
        self.transactions.leases.borrow_mut().handle_terms(
            transaction.id,
            lease,
            deadline,
            self.now(),
        );
        self.transactions.leases_changed.notify();
    }

    /// Started once clients can reach the node, so that recovery uses up no lease.
    pub(in crate::shard) async fn run_expiry(self: Rc<Self>) {
        let transactions = &self.transactions;
        transactions.by_id.borrow().values().for_each(|each| self.start_lease(each));
        self.spill_if_crowded();
        loop {
            let next_due = || transactions.leases.borrow().next_due();
            transactions.leases_changed.until_due(&self.context.clock, next_due).await;
            let get = |txn| transactions.get(TxnName::Id(txn));
            let is_loading = |txn| get(txn).is_some_and(|each| each.is_loading());
            let expired = transactions.leases.borrow_mut().poll_expired(self.now(), is_loading);
            for (txn, expiry) in expired {
                // Whoever has its turn may be about to settle it. If not, the next tick will.
                let is_due = |each: &Rc<Transaction>| {
                    !each.is_turn_taken()
                        || (each.is_spilling.get() && each.decisions_waiting.get() == 0)
                };
                get(txn)
                    .filter(is_due)
                    .into_iter()
                    .for_each(|each| spawn(self.clone().expire(each, expiry)));
            }
        }
    }

    async fn expire(self: Rc<Self>, transaction: Rc<Transaction>, expiry: Expiry) {
        let (txn, doom) = (transaction.id, transaction.doom.borrow().clone());
        let reason = doom.unwrap_or_else(|| match expiry {
            Expiry::Lease => "its lease ended".into(),
            Expiry::Deadline => "its time was up".into(),
        });
        let is_open = transaction.state() == TxnState::Open;
        let abort = if is_open { Action::AbortIfOpen } else { Action::Abort };
        let outcome = self.act_here(TxnName::Id(txn), abort(reason.clone())).await;
        if outcome.is_ok_and(|report| report.tally.is_some()) {
            self.counters.borrow_mut().transactions_expired += 1;
            tracing::info!(%txn, reason, "aborted a transaction");
        }
    }
}
