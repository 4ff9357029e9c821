//! Loads that are part of a transaction. Any that fails takes the transaction with it, so that a
//! later commit cannot publish only some of what was sent.

use millrace_core::{LabelKey, TableId};

use super::LoadRequest;
use crate::http::body::Body;
use crate::load::{Load, Progress, Receipt, Refusal};
use crate::shard::{Action, Label, LeaseTerm, Shard, Terms, TxnName};

impl LoadRequest {
    /// StarRocks' `/api/transaction/load`.
    pub(super) async fn add_to_transaction(
        &self,
        shard: &Shard,
        (key, table): (LabelKey, TableId),
        body: &mut Body<'_>,
        progress: &mut Progress,
    ) -> Result<Receipt, Refusal> {
        let (txn, hold) = shard.hold_transaction(key, table).await?;
        let outcome = match &self.load {
            Ok(load) => load.run_in_transaction(shard, txn, &hold, body, progress).await,
            Err(refusal) => Err(refusal.clone()),
        };
        if let Err(refusal) = &outcome {
            let failed = Action::AbortIfOpen(format!("a load failed: {refusal}"));
            let aborted = shard.context.act_on_transaction(TxnName::Id(txn), failed).await;
            // A restart could find it open, so no reply may say that it is aborted.
            if !matches!(aborted, Ok(_) | Err(Refusal::WrongState(_))) {
                return Err(Refusal::OutcomeUnknown);
            }
        }
        outcome
    }

    /// Doris' `two_phase_commit`: begins, loads and prepares.
    pub(super) async fn load_and_prepare(
        &self,
        shard: &Shard,
        load: &Load,
        body: &mut Body<'_>,
        progress: &mut Progress,
    ) -> Result<Receipt, Refusal> {
        let (text, table) = (self.label.clone().unwrap_or_default(), load.table.id);
        let key = LabelKey::new(load.definition.database, &text);
        // The lease frees the label soon after a crash, since nobody will prepare it then.
        let terms = Terms {
            user: self.user.clone().unwrap_or_default(),
            label: Some(Label { text, database: load.definition.database, table }),
            lease: LeaseTerm::Configured,
            deadline: load.give_up_at,
            is_prepared: false,
        };
        let name = TxnName::Id(shard.begin_transaction(terms).await?);
        let receipt = self.add_to_transaction(shard, (key, table), body, progress).await?;
        let prepared = shard.context.act_on_transaction(name, Action::Prepare(None)).await;
        if let Err(refusal) = &prepared {
            let _ = shard
                .context
                .act_on_transaction(name, Action::AbortIfOpen(refusal.to_string()))
                .await;
        }
        prepared.map(|_| receipt)
    }
}
