//! One undecided transaction.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use millrace_core::{Change, DatabaseId, LabelKey, Stamp, TableId, Tally, TxnId, TxnState};
use millrace_wal::{Record, TxnStep};
use serde::{Deserialize, Serialize};

use crate::load::{Addition, Refusal};
use crate::runtime::condition::Condition;
use crate::runtime::within;

/// All of a transaction but its rows. The log has it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// Who has begun it.
    pub user: String,
    pub label: Option<Label>,
    pub lease: LeaseTerm,
    /// It is aborted if it is undecided by then.
    pub deadline: Stamp,
    pub is_prepared: bool,
}

/// Stream Load's transactions have a label, and are for one table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Label {
    pub text: String,
    pub database: DatabaseId,
    pub table: TableId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LeaseTerm {
    None,
    /// As the node is configured, also after a restart: that is what clients are told.
    Configured,
    Seconds(u64),
}

impl Terms {
    pub fn label_key(&self) -> Option<LabelKey> {
        self.label.as_ref().map(|label| LabelKey::new(label.database, &label.text))
    }
}

/// A transaction as an earlier run left it.
pub(crate) struct TransactionSeed {
    pub id: TxnId,
    pub terms: Terms,
    pub tally: Tally,
    pub additions: Vec<Addition>,
}

impl TransactionSeed {
    /// What its commit takes in the log, however much of it is spilled.
    pub fn staged_size(&self) -> usize {
        Sizes::default().plus(&self.additions).staged_size
    }

    /// `records` are those of undecided transactions, in stamp order.
    pub fn gather(records: Vec<Record>) -> Result<Vec<Self>, serde_json::Error> {
        let mut seeds = BTreeMap::new();
        for Record { txn, table, change, .. } in records {
            let Some(mark) = txn else { continue };
            if mark.step == TxnStep::State {
                let terms = serde_json::from_slice(change.content.bytes())?;
                let (id, tally) = (mark.txn, mark.tally);
                seeds.insert(id, Self { id, terms, tally, additions: Vec::new() });
            } else if let Some(seed) = seeds.get_mut(&mark.txn) {
                seed.tally = mark.tally;
                let Change { schema_version, content, .. } = change;
                seed.additions.push(Addition { table, schema_version, content });
            }
        }
        Ok(seeds.into_values().collect())
    }
}

/// What some additions amount to.
#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    /// In memory.
    pub cost: usize,
    /// The part of that which a spill would free.
    pub row_cost: usize,
    /// In the log, of those that are staged.
    pub staged_size: usize,
}

impl Sizes {
    pub fn plus(mut self, additions: &[Addition]) -> Self {
        for Addition { content, .. } in additions {
            self.cost += content.cost();
            match content.is_staged() {
                true => self.staged_size += Record::size_max(content),
                false => self.row_cost += content.cost(),
            }
        }
        self
    }
}

pub(super) struct Transaction {
    pub id: TxnId,
    pub terms: RefCell<Terms>,
    pub tally: Cell<Tally>,
    pub additions: RefCell<Vec<Addition>>,
    /// Every table that it has written to.
    pub tables: RefCell<BTreeSet<TableId>>,
    pub sizes: Cell<Sizes>,
    /// When it reserved its label.
    pub label_reserved_at: Option<Stamp>,
    /// The load that is being read for it, which is cancelled if this is dropped.
    pub load: RefCell<Option<oneshot::Sender<()>>>,
    pub is_spilling: Cell<bool>,
    /// Decisions that wait for the turn, and that a spill is of no use to.
    pub decisions_waiting: Cell<usize>,
    /// Why it must not commit, although its abort is not logged yet.
    pub doom: RefCell<Option<String>>,
    pub is_decided: Cell<bool>,
    is_turn_taken: Cell<bool>,
    turn_ended: Condition,
}

/// The right to change a transaction, across any number of `await`s.
pub(super) struct Turn(Rc<Transaction>);

impl Transaction {
    pub fn new(id: TxnId, terms: Terms, label_reserved_at: Option<Stamp>) -> Rc<Self> {
        let (tally, additions, tables, sizes, load, turn_ended) = Default::default();
        let (is_spilling, decisions_waiting, doom, is_decided, is_turn_taken) = Default::default();
        Rc::new(Self {
            id,
            terms: terms.into(),
            tally,
            additions,
            tables,
            sizes,
            label_reserved_at,
            load,
            is_spilling,
            decisions_waiting,
            doom,
            is_decided,
            is_turn_taken,
            turn_ended,
        })
    }

    pub fn state(&self) -> TxnState {
        if self.terms.borrow().is_prepared { TxnState::Prepared } else { TxnState::Open }
    }

    /// Ids can be guessed, so most users are restricted to their own.
    pub fn check_is_for(&self, restriction: Option<&str>) -> Result<(), Refusal> {
        let is_allowed = restriction.is_none_or(|user| user == self.terms.borrow().user);
        is_allowed
            .then_some(())
            .ok_or_else(|| Refusal::Denied("another user has begun the transaction".into()))
    }

    pub fn tables(&self) -> BTreeSet<TableId> {
        let own = self.terms.borrow().label.as_ref().map(|label| label.table);
        self.tables.borrow().iter().copied().chain(own).collect()
    }

    pub fn extend(&self, mut additions: Vec<Addition>) {
        let mut tables = self.tables.borrow_mut();
        additions.iter().for_each(|addition| _ = tables.insert(addition.table));
        self.additions.borrow_mut().append(&mut additions);
    }

    pub fn is_loading(&self) -> bool {
        self.load.borrow().as_ref().is_some_and(|load| !load.is_canceled())
    }

    pub fn is_turn_taken(&self) -> bool {
        self.is_turn_taken.get()
    }

    /// `None` if others keep it for longer than `patience`.
    pub async fn take_turn(self: Rc<Self>, patience: Duration) -> Option<Turn> {
        within(patience, self.turn_ended.until(|| !self.is_turn_taken.replace(true))).await?;
        Some(Turn(self))
    }
}

impl Deref for Turn {
    type Target = Transaction;

    fn deref(&self) -> &Transaction {
        &self.0
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.is_turn_taken.set(false);
        self.turn_ended.notify();
    }
}
