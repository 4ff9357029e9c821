//! The statements with which an operator lists and settles transactions.

use millrace_core::{Stamp, TxnId, TxnState};

use super::{Coordinator, HUNG_TABLE_WAIT, SqlOutput};
use crate::load::Refusal;
use crate::shard::{Action, TxnListing, TxnName};

fn as_time(stamp: Stamp) -> Option<String> {
    let time =
        jiff::Timestamp::from_nanosecond(stamp.0.into()).ok().filter(|_| stamp != Stamp::NEVER);
    time.map(|time| format!("{time:.0}"))
}

impl Coordinator {
    pub(super) async fn show_transactions(&self, output: &mut SqlOutput) -> Result<(), Refusal> {
        let all = self.context.list_transactions().await.map_err(|_| Refusal::Stopping)?;
        let row = |TxnListing { txn, terms, tables, tally }| {
            [
                Some(txn.to_string()),
                Some(if terms.is_prepared { "PREPARED" } else { "OPEN" }.into()),
                terms.label.map(|label| label.text),
                Some(tables.join(", ")),
                Some(tally.good_rows.to_string()),
                as_time(txn.began()),
                as_time(terms.deadline),
            ]
        };
        let columns = ["Id", "State", "Label", "Tables", "Rows", "Began", "Deadline"];
        output.show(columns, all.into_iter().map(row));
        Ok(())
    }

    pub(super) async fn commit_prepared(
        &self,
        txn: TxnId,
        output: &mut SqlOutput,
    ) -> Result<(), Refusal> {
        let action = Action::CommitPrepared(Some(self.context.clock.now() + HUNG_TABLE_WAIT));
        let report = self.context.act_on_transaction(TxnName::Id(txn), action).await?;
        if report.state != TxnState::Visible {
            output.notes.push(format!("transaction {txn} is committed, but not visible yet"));
        }
        Ok(())
    }

    pub(super) async fn roll_back(&self, txn: TxnId) -> Result<(), Refusal> {
        let action = Action::Abort("an operator rolled it back".into());
        self.context.act_on_transaction(TxnName::Id(txn), action).await.map(drop)
    }
}
