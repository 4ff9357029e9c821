//! The endpoints that take rows: StarRocks' and Doris' Stream Load, and `ingest`.

mod headers;
mod in_transaction;
mod reply;

use millrace_core::{LabelKey, Stamp, TableId};
use millrace_machine::machine;

use self::headers::Headers;
use super::body::Body;
use super::head::Head;
use super::response::Response;
use crate::access::Account;
use crate::load::{Load, Progress, Receipt, Refusal, Wait};
use crate::shard::{Shard, ShardTable};

/// Decides what a label means, and the shape of the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Plain,
    MergeCommit,
    /// Doris' name for merge commit.
    GroupCommit,
    Ingest,
    /// One of the loads of a StarRocks transaction.
    Transaction,
    /// Doris' load that is prepared rather than committed.
    TwoPhase,
}

/// One request to load rows.
pub(super) struct LoadRequest {
    /// Or why its head alone rules it out.
    load: Result<Load, Refusal>,
    label: Option<String>,
    /// For [`Mode::Transaction`], where even a load that is ruled out has an effect.
    transaction: Option<(LabelKey, TableId)>,
    mode: Mode,
    /// For [`Mode::TwoPhase`], which begins a transaction.
    user: Option<String>,
    arrived: Stamp,
}

impl LoadRequest {
    /// `mode` is the endpoint's, which headers may change.
    pub fn new(
        shard: &Shard,
        account: &Account,
        mode: Mode,
        database: &str,
        table: &str,
        head: &Head<'_>,
    ) -> Self {
        let arrived = shard.now();
        let (headers, problem) = Headers::parse(head, mode);
        let Headers { label, mode, .. } = headers;
        let table = shard.tables.writable(database, table);
        let key = |table: &ShardTable| {
            label.map(|label| LabelKey::new(table.definition().database, label))
        };
        let in_transaction = table.as_ref().ok().filter(|_| mode == Mode::Transaction);
        let transaction = in_transaction.and_then(|table| Some((key(table)?, table.id)));
        let load = problem.map_or(table, |cause| Err(Refusal::Invalid(cause))).map(|table| {
            let label = key(&table).filter(|_| !matches!(mode, Mode::Transaction | Mode::TwoPhase));
            let load = Load::new(table, headers.options, arrived, headers.timeout);
            let awaits_visibility = mode == Mode::Plain || !headers.is_async;
            Load {
                label,
                compression: headers.compression,
                filter_ratio_max: headers.filter_ratio_max.unwrap_or(load.filter_ratio_max),
                is_label_exclusive: mode == Mode::Plain,
                wait: Wait {
                    visible_by: awaits_visibility.then_some(load.give_up_at),
                    cut_within: headers.merge_interval.filter(|_| mode != Mode::Plain),
                },
                ..load
            }
        });
        let generated = || (mode == Mode::TwoPhase).then(|| machine().new_id().to_string());
        Self {
            load,
            label: label.map(str::to_owned).or_else(generated),
            transaction,
            mode,
            user: (mode == Mode::TwoPhase).then(|| account.name.clone()),
            arrived,
        }
    }

    pub fn awaits_visibility(&self) -> bool {
        self.load.as_ref().is_ok_and(|load| load.wait.visible_by.is_some())
    }

    /// Whether it takes what only the owner of a cluster has: a label, a transaction or keys.
    pub fn needs_owner(&self, shard: &Shard) -> bool {
        let writes_keys = |load: &Load| {
            let spec = &load.definition.spec;
            let dead_letters = spec.properties.dead_letter_table();
            let dead_letters =
                dead_letters.and_then(|name| shard.tables.by_name(&spec.name.database, name).ok());
            spec.layout.is_keyed()
                || dead_letters.is_some_and(|table| !table.definition().takes_blind_appends())
        };
        self.label.is_some() || self.load.as_ref().is_ok_and(writes_keys)
    }

    async fn run(
        &self,
        shard: &Shard,
        body: &mut Body<'_>,
        progress: &mut Progress,
    ) -> Result<Receipt, Refusal> {
        if let Some(transaction) = self.transaction {
            return Box::pin(self.add_to_transaction(shard, transaction, body, progress)).await;
        }
        let load = self.load.as_ref().map_err(Refusal::clone)?;
        match self.mode {
            Mode::Transaction => Err(Refusal::NotFound("the header label is missing".into())),
            Mode::TwoPhase => Box::pin(self.load_and_prepare(shard, load, body, progress)).await,
            _ => load.run(shard, body, progress).await,
        }
    }

    /// Returns false if the outcome is unknown: the protocol has no status that says so.
    pub async fn answer(
        &self,
        shard: &Shard,
        body: &mut Body<'_>,
        response: &mut Response,
    ) -> bool {
        let mut progress = Progress::default();
        let outcome = self.run(shard, body, &mut progress).await;
        shard.counters.borrow_mut().count_load(&outcome, &progress);
        let error_url = (progress.bad_rows > 0).then(|| {
            shard.keep_error_log(std::mem::take(&mut progress.error_log), body.node_address(shard))
        });
        reply::Reply {
            request: self,
            outcome: &outcome,
            progress: &progress,
            error_url,
            node: shard.context.role.node(),
            now: shard.now(),
        }
        .write(response);
        !matches!(outcome, Err(Refusal::OutcomeUnknown))
    }
}
