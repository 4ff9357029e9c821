//! A transaction from its beginning up to its decision.

use std::rc::Rc;

use bytes::Bytes;
use futures_channel::oneshot;
use millrace_core::{Content, LabelKey, Stamp, TableId, Tally, TxnId, TxnState};
use millrace_wal::{Record, TxnMark, TxnStep};

use super::transaction::{Sizes, Transaction};
use super::{MEMORY_SHARE, OTHER_TABLE, Terms, TransactionSeed, TxnName};
use crate::load::{Addition, Refusal, Write};
use crate::shard::{Logged, Reservation, Shard};

/// Undecided transactions on one shard.
const COUNT_MAX: usize = 10_000;
const TABLE_COUNT_MAX: usize = 256;

/// The content of a record that holds no rows.
pub(super) fn note(table: TableId, content: Bytes) -> Addition {
    Addition { table, schema_version: 0, content: Content::Rows(content) }
}

pub(super) fn size_in_log(additions: &[Addition]) -> usize {
    additions.iter().map(|addition| Record::size_max(&addition.content)).sum()
}

impl Shard {
    pub(super) async fn begin_here(&self, mut terms: Terms) -> Result<TxnId, Refusal> {
        terms.deadline = terms.deadline.min(self.now() + self.context.config.execution_time_max());
        let statement = statement_of(&terms, &[]);
        self.await_log_room(size_in_log(&statement)).await?;
        if self.transactions.by_id.borrow().len() >= COUNT_MAX {
            return Err(Refusal::Unavailable(format!(
                "a shard has at most {COUNT_MAX} undecided transactions; SHOW TRANSACTIONS lists them"
            )));
        }
        let key = terms.label_key();
        let reservation = key.map(|key| self.begin_label_here(key)).transpose()?;
        let id = match key {
            Some(key) => self.stamper.borrow_mut().txn_id_in(key.slot(), self.now()),
            None => self.stamper.borrow_mut().txn_id(self.now()),
        };
        let transaction = Transaction::new(id, terms, reservation.map(|each| each.began));
        let stamp = self.log_statement(&transaction, statement);
        self.keep_transaction(transaction);
        self.log.await_durable(stamp).await;
        Ok(id)
    }

    /// Takes back a transaction that an earlier run left undecided, with a fresh lease.
    pub(in crate::shard) fn resume_transaction(&self, mut seed: TransactionSeed) {
        self.reclaim_keys(&mut seed);
        let reservation = seed.terms.label_key().map(|key| self.reserve_label(key));
        let transaction = Transaction::new(seed.id, seed.terms, reservation.map(|each| each.began));
        transaction.tally.set(seed.tally);
        self.replace_additions(&transaction, seed.additions);
        self.keep_transaction(transaction);
    }

    /// Which of its rows are upserts is not known without reading them, so all count.
    fn reclaim_keys(&self, seed: &mut TransactionSeed) {
        let is_keyed = |rows: &&mut Addition| {
            self.tables
                .by_id(rows.table)
                .is_some_and(|table| table.definition().spec.layout.is_keyed())
        };
        if let Some(Addition { content: Content::Rows(bytes) | Content::Staged(bytes), .. }) =
            seed.additions.iter_mut().find(is_keyed)
        {
            let mut keys = self.keys.claim();
            keys.force(seed.tally.good_rows);
            *bytes = keys.attach_to(bytes.clone());
        }
    }

    fn keep_transaction(&self, transaction: Rc<Transaction>) {
        self.start_lease(&transaction);
        if let Some(key) = transaction.terms.borrow().label_key() {
            self.transactions.by_label.borrow_mut().insert(key, transaction.id);
        }
        self.transactions.by_id.borrow_mut().insert(transaction.id, transaction);
    }

    pub(super) fn hold_here(
        &self,
        key: LabelKey,
        table: TableId,
    ) -> Result<(TxnId, Reservation), Refusal> {
        let name = TxnName::Label(key);
        let transaction = self.transactions.get(name).ok_or_else(|| self.not_open(name))?;
        if transaction.state() != TxnState::Open {
            return Err(Refusal::WrongState(transaction.state()));
        }
        if let Some(reason) = transaction.doom.borrow().clone() {
            return Err(Refusal::WrongState(TxnState::Aborted(reason)));
        }
        if transaction.terms.borrow().label.as_ref().is_some_and(|label| label.table != table) {
            return Err(Refusal::Invalid(OTHER_TABLE.into()));
        }
        if transaction.is_loading()
            || (transaction.is_turn_taken() && !transaction.is_spilling.get())
        {
            return Err(Refusal::TransactionBusy);
        }
        let (end, ended) = oneshot::channel();
        transaction.load.replace(Some(end));
        Ok((transaction.id, Reservation::new(self.now(), ended)))
    }

    pub(in crate::shard) async fn add_to_transaction(
        &self,
        txn: TxnId,
        tally: Tally,
        write: Write,
    ) -> Result<Logged, Refusal> {
        let additions: Vec<_> = std::iter::once(write.rows).chain(write.dead_letters).collect();
        // Before the turn, which the spill that frees memory needs.
        let (pool, cost) = (&self.backlog_memory, Sizes::default().plus(&additions).cost);
        let mut memory = pool.try_lease(MEMORY_SHARE, cost);
        if memory.is_none() {
            // Stalled tables can leave transactions less than it takes to start a spill.
            self.spill_largest();
            memory = pool.lease(MEMORY_SHARE, cost, self.admission_wait()).await;
        }
        let memory = memory.ok_or(Refusal::Overloaded("transactions hold too many rows"))?;
        let name = TxnName::Id(txn);
        let turn = self.turn_of(name).await?.ok_or_else(|| self.not_open(name))?;
        turn.check_is_for(write.restriction.as_deref())?;
        self.await_log_room(size_in_log(&additions)).await?;
        self.check_can_take(&turn, &additions)?;

        let (stamp, tally) =
            (self.stamper.borrow_mut().stamp(self.now()), turn.tally.get() + tally);
        let mark = Some(TxnMark { txn, step: TxnStep::Add, tally });
        let record = |rows: &Addition| Record {
            txn: mark,
            writer: write.writer,
            ..self.record(rows.clone(), stamp)
        };
        self.log.append(&additions.iter().map(record).collect::<Vec<_>>());
        turn.tally.set(tally);
        self.set_sizes(&turn, turn.sizes.get().plus(&additions));
        drop(memory);
        turn.extend(additions);
        self.transactions.leases.borrow_mut().handle_renewal(txn, stamp);
        self.spill_if_crowded();
        Ok(Logged::in_transaction(txn, stamp))
    }

    fn check_can_take(
        &self,
        transaction: &Transaction,
        additions: &[Addition],
    ) -> Result<(), Refusal> {
        if transaction.state() != TxnState::Open {
            return Err(Refusal::WrongState(transaction.state()));
        }
        additions.iter().try_for_each(|addition| self.live_table(addition.table).map(drop))?;
        let tables = transaction.tables.borrow();
        if tables.len() >= TABLE_COUNT_MAX
            && additions.iter().any(|each| !tables.contains(&each.table))
        {
            return Err(Refusal::Invalid(format!(
                "a transaction has at most {TABLE_COUNT_MAX} tables"
            )));
        }
        // Its commit is one write to the log, which names every part.
        if transaction.sizes.get().plus(additions).staged_size
            > self.context.config.segment_size() / 4
        {
            return Err(Refusal::Invalid(
                "the transaction has too many staged files for log.segment_mib; commit it".into(),
            ));
        }
        Ok(())
    }

    /// Logs the transaction anew, with these terms and rows, in place of all its records so far.
    /// Returns the stamp to await.
    pub(super) async fn restate(
        &self,
        transaction: &Transaction,
        terms: Terms,
        additions: Vec<Addition>,
    ) -> Result<Stamp, Refusal> {
        let statement = statement_of(&terms, &additions);
        self.await_log_room(size_in_log(&statement)).await?;
        transaction.terms.replace(terms);
        self.replace_additions(transaction, additions);
        Ok(self.log_statement(transaction, statement))
    }

    fn log_statement(&self, transaction: &Transaction, statement: Vec<Addition>) -> Stamp {
        let stamp = self.stamper.borrow_mut().stamp(self.now());
        let steps = std::iter::once(TxnStep::State).chain(std::iter::repeat(TxnStep::Add));
        let record = |(rows, step)| Record {
            txn: Some(TxnMark { txn: transaction.id, step, tally: transaction.tally.get() }),
            ..self.record(rows, stamp)
        };
        self.log.append(&statement.into_iter().zip(steps).map(record).collect::<Vec<_>>());
        stamp
    }

    /// Returns those that it had.
    pub(super) fn replace_additions(
        &self,
        transaction: &Transaction,
        additions: Vec<Addition>,
    ) -> Vec<Addition> {
        self.set_sizes(transaction, Sizes::default().plus(&additions));
        let before = transaction.additions.take();
        transaction.extend(additions);
        before
    }

    fn set_sizes(&self, transaction: &Transaction, sizes: Sizes) {
        let before = transaction.sizes.replace(sizes);
        self.backlog_memory.force_take(MEMORY_SHARE, sizes.cost);
        self.backlog_memory.release(MEMORY_SHARE, before.cost);
        if !transaction.is_spilling.get() {
            self.transactions.unspilled.update(|cost| cost + sizes.row_cost - before.row_cost);
        }
    }
}

fn statement_of(terms: &Terms, additions: &[Addition]) -> Vec<Addition> {
    let terms = serde_json::to_vec(terms).expect("terms are plain data");
    std::iter::once(note(TableId::NONE, terms.into())).chain(additions.iter().cloned()).collect()
}
