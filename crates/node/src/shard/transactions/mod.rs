//! Transactions that clients begin, on the shard that owns their id or label.
//!
//! A transaction's rows are logged as they come, and wait apart from their tables' batches. Its
//! commit logs them again as ordinary writes under one stamp, so that publishing and replay need
//! not know of transactions. Rows too many for that are spilled to the sink first.
//!
//! A transaction is kept here until its decision is durable. From then on the label store
//! remembers the outcome.

mod decision;
mod expiry;
mod growth;
mod spill;
mod transaction;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_core::{LabelKey, Leases, Slot, Stamp, TableId, Tally, TxnId, TxnState};

pub(crate) use self::transaction::{Label, LeaseTerm, Terms, TransactionSeed};
use self::transaction::{Transaction, Turn};
use super::{Reservation, Shard};
use crate::context::Context;
use crate::load::Refusal;
use crate::messages::ToShard;
use crate::runtime::condition::Condition;
use crate::runtime::mailbox::{Mailbox, Reply, Stopped};

/// All transactions together take memory as one table would.
const MEMORY_SHARE: TableId = TableId::from_u128(1);
pub(crate) const OTHER_TABLE: &str = "the transaction began with another table";
const TICK_MAX: Duration = Duration::from_millis(250);

/// How a request names a transaction.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TxnName {
    Id(TxnId),
    Label(LabelKey),
}

impl TxnName {
    fn slot(self) -> Slot {
        match self {
            Self::Id(txn) => txn.slot(),
            Self::Label(key) => key.slot(),
        }
    }
}

/// What a request asks of a transaction. Each may be repeated.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Renews its lease.
    Attach,
    /// With a limit on how long it may then stay undecided.
    Prepare(Option<Duration>),
    /// With the end of the wait for its rows to be visible, if there is to be one.
    Commit(Option<Stamp>),
    /// The same, but only if it is prepared.
    CommitPrepared(Option<Stamp>),
    /// With the reason.
    Abort(String),
    /// The same, but not if it is prepared.
    AbortIfOpen(String),
}

/// A transaction after an action.
#[derive(Debug)]
pub(crate) struct TxnReport {
    pub txn: TxnId,
    pub state: TxnState,
    /// `None` if it had been decided before.
    pub tally: Option<Tally>,
}

/// An undecided transaction, for `SHOW TRANSACTIONS`.
pub(crate) struct TxnListing {
    pub txn: TxnId,
    pub terms: Terms,
    pub tables: Vec<String>,
    pub tally: Tally,
}

/// To the shard that owns the transaction.
pub(crate) enum TxnRequest {
    Begin(Terms, Reply<Result<TxnId, Refusal>>),
    Hold(LabelKey, TableId, Reply<Result<(TxnId, Reservation), Refusal>>),
    /// With the user that must have begun it, if one must.
    Act(TxnName, Action, Option<String>, Reply<Result<TxnReport, Refusal>>),
    List(Reply<Vec<TxnListing>>),
}

pub(super) struct Transactions {
    by_id: RefCell<BTreeMap<TxnId, Rc<Transaction>>>,
    by_label: RefCell<HashMap<LabelKey, TxnId>>,
    leases: RefCell<Leases>,
    leases_changed: Condition,
    /// The cost of the rows in memory that no spill is under way for.
    unspilled: Cell<usize>,
}

impl Transactions {
    pub fn new(context: &Context) -> Self {
        let leases = Leases::new(TICK_MAX.min(context.config.lease() / 8));
        let (by_id, by_label, leases_changed, unspilled) = Default::default();
        Self { by_id, by_label, leases: leases.into(), leases_changed, unspilled }
    }

    fn get(&self, name: TxnName) -> Option<Rc<Transaction>> {
        let txn = match name {
            TxnName::Id(txn) => txn,
            TxnName::Label(key) => *self.by_label.borrow().get(&key)?,
        };
        self.by_id.borrow().get(&txn).cloned()
    }

    /// The state of the undecided transaction with this label.
    pub fn state_of(&self, key: LabelKey) -> Option<TxnState> {
        self.get(TxnName::Label(key)).map(|transaction| transaction.state())
    }

    /// How many are open, and how many prepared.
    pub fn counts(&self) -> (usize, usize) {
        let all = self.by_id.borrow();
        let prepared = all.values().filter(|each| each.state() == TxnState::Prepared).count();
        (all.len() - prepared, prepared)
    }
}

impl Context {
    fn mailbox_of(&self, slot: Slot) -> &Mailbox<ToShard> {
        &self.shards[self.slots.owner(slot)]
    }

    pub(crate) async fn act_on_transaction(
        &self,
        name: TxnName,
        action: Action,
    ) -> Result<TxnReport, Refusal> {
        self.act_with_restriction(name, action, None).await
    }

    /// A label is in a database, on which the user's right has been checked. An id is not.
    pub(crate) async fn act_with_restriction(
        &self,
        name: TxnName,
        action: Action,
        restriction: Option<String>,
    ) -> Result<TxnReport, Refusal> {
        let restriction = restriction.filter(|_| matches!(name, TxnName::Id(_)));
        let request =
            |reply| ToShard::Transaction(TxnRequest::Act(name, action, restriction, reply));
        self.mailbox_of(name.slot()).call(request).await.unwrap_or(Err(Refusal::OutcomeUnknown))
    }

    /// Oldest first.
    pub(crate) async fn list_transactions(&self) -> Result<Vec<TxnListing>, Stopped> {
        let mut all = Vec::new();
        for shard in &self.shards {
            all.extend(shard.call(|reply| ToShard::Transaction(TxnRequest::List(reply))).await?);
        }
        all.sort_by_key(|listing| listing.txn);
        Ok(all)
    }
}

impl Shard {
    /// Begins a transaction durably: on its label's shard, or here if it has none.
    pub async fn begin_transaction(&self, terms: Terms) -> Result<TxnId, Refusal> {
        let Some(key) = terms.label_key() else { return self.begin_here(terms).await };
        let request = |reply| ToShard::Transaction(TxnRequest::Begin(terms, reply));
        let answer = self.context.mailbox_of(key.slot()).call(request).await;
        answer.unwrap_or(Err(Refusal::OutcomeUnknown))
    }

    /// Keeps other calls off a labelled transaction while a body for `table` is read.
    pub async fn hold_transaction(
        &self,
        key: LabelKey,
        table: TableId,
    ) -> Result<(TxnId, Reservation), Refusal> {
        let request = |reply| ToShard::Transaction(TxnRequest::Hold(key, table, reply));
        self.context.mailbox_of(key.slot()).call(request).await.unwrap_or(Err(Refusal::Stopping))
    }

    pub(super) async fn serve_transaction(self: Rc<Self>, request: TxnRequest) {
        match request {
            TxnRequest::Begin(terms, reply) => drop(reply.send(self.begin_here(terms).await)),
            TxnRequest::Hold(key, table, reply) => drop(reply.send(self.hold_here(key, table))),
            TxnRequest::Act(name, action, restriction, reply) => {
                let act = async {
                    self.transactions
                        .get(name)
                        .map_or(Ok(()), |each| each.check_is_for(restriction.as_deref()))?;
                    self.act_here(name, action).await
                };
                drop(reply.send(act.await))
            }
            TxnRequest::List(reply) => drop(reply.send(self.list_here())),
        }
    }

    /// Waits for the transaction's turn. `None` if it is decided, or never began.
    async fn turn_of(&self, name: TxnName) -> Result<Option<Turn>, Refusal> {
        let Some(transaction) = self.transactions.get(name) else { return Ok(None) };
        let turn = transaction.take_turn(self.admission_wait()).await;
        let turn = turn.ok_or(Refusal::Overloaded("the transaction is busy"))?;
        Ok(Some(turn).filter(|turn| !turn.is_decided.get()))
    }

    fn list_here(&self) -> Vec<TxnListing> {
        let listing = |transaction: &Rc<Transaction>| {
            let tables = transaction.tables().into_iter().filter_map(|id| self.tables.by_id(id));
            TxnListing {
                txn: transaction.id,
                terms: transaction.terms.borrow().clone(),
                tables: tables.map(|table| table.definition().spec.name.to_string()).collect(),
                tally: transaction.tally.get(),
            }
        };
        self.transactions.by_id.borrow().values().map(listing).collect()
    }
}
