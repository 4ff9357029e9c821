//! The calls that begin and decide a transaction: StarRocks' `/api/transaction/*`, and Doris'
//! `_stream_load_2pc`. The loads in between are in [`super::load`].

use std::time::Duration;

use millrace_core::{LabelKey, Stamp, TxnId, TxnState, check_label};
use serde_json::{Value, json};

use super::head::Head;
use super::header_values::{TIMEOUT_DEFAULT, choice, number, seconds, text};
use super::response::{Response, Status};
use crate::access::Account;
use crate::load::Refusal;
use crate::runtime::mailbox::Stopped;
use crate::shard::{Action, Label, LeaseTerm, Shard, Terms, TxnName, TxnReport};

const VISIBILITY_WAIT_DEFAULT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Begin,
    Prepare,
    Commit,
    Rollback,
}

enum Call {
    Begin(Terms),
    Act(TxnName, Action),
}

/// What a request's head asks for, or why that makes no sense.
pub(super) struct TransactionCall {
    call: Result<Call, String>,
    label: String,
    is_doris: bool,
    arrived: Stamp,
}

fn header<'a, T>(
    head: &Head<'a>,
    name: &str,
    read: impl FnOnce(&'a [u8]) -> Result<T, String>,
) -> Result<Option<T>, String> {
    head.header(name).map(read).transpose().map_err(|cause| format!("header {name}: {cause}"))
}

pub(super) fn required<'a>(head: &Head<'a>, name: &str) -> Result<&'a str, String> {
    header(head, name, text)?.ok_or_else(|| format!("the header {name} is missing"))
}

fn commit_wait(head: &Head<'_>, now: Stamp) -> Result<Option<Stamp>, String> {
    Ok(Some(now + header(head, "timeout", seconds)?.unwrap_or(VISIBILITY_WAIT_DEFAULT)))
}

fn starrocks_call(
    shard: &Shard,
    account: &Account,
    step: Step,
    head: &Head<'_>,
) -> Result<Call, String> {
    let (label, database_name) = (required(head, "label")?, required(head, "db")?);
    check_label(label).map_err(|error| error.to_string())?;
    let (database, now) = (shard.tables.database(database_name)?, shard.now());
    let action = match step {
        Step::Begin => {
            if head.header("transaction_type").is_some() || head.header("channel_id").is_some() {
                return Err("transaction_type and channel_id are not supported".into());
            }
            let table = shard
                .tables
                .writable(database_name, required(head, "table")?)
                .map_err(|refusal| refusal.to_string())?
                .id;
            // StarRocks takes 0 and below for no limit.
            let idle = header(head, "idle_transaction_timeout", |value| {
                number(value, i64::MIN..=i32::MAX.into())
            })?;
            let idle = idle.and_then(|idle| u64::try_from(idle).ok()).filter(|&idle| idle > 0);
            return Ok(Call::Begin(Terms {
                user: account.name.clone(),
                label: Some(Label { text: label.into(), database, table }),
                lease: idle.map_or(LeaseTerm::None, LeaseTerm::Seconds),
                deadline: now + header(head, "timeout", seconds)?.unwrap_or(TIMEOUT_DEFAULT),
                is_prepared: false,
            }));
        }
        Step::Prepare => {
            let limit = header(head, "prepared_timeout", |value| number(value, 1..=u32::MAX))?;
            Action::Prepare(limit.map(|limit| Duration::from_secs(limit.into())))
        }
        Step::Commit => Action::Commit(commit_wait(head, now)?),
        Step::Rollback => Action::Abort("it was rolled back".into()),
    };
    Ok(Call::Act(TxnName::Label(LabelKey::new(database, label)), action))
}

fn doris_call(shard: &Shard, database: &str, head: &Head<'_>) -> Result<Call, String> {
    let database = shard.tables.database(database)?;
    let name = match header(head, "txn_id", |value| number(value, 0..=u64::MAX))? {
        Some(txn) => TxnName::Id(TxnId(txn)),
        None => {
            let label = required(head, "label").map_err(|_| "send the header txn_id or label")?;
            TxnName::Label(LabelKey::new(database, label))
        }
    };
    let operation = required(head, "txn_operation")?;
    let commits = choice(operation.as_bytes(), [("commit", true), ("abort", false)])
        .map_err(|cause| format!("header txn_operation: {cause}"))?;
    let action = match commits {
        true => Action::CommitPrepared(commit_wait(head, shard.now())?),
        false => Action::Abort("it was aborted on request".into()),
    };
    Ok(Call::Act(name, action))
}

impl TransactionCall {
    pub fn starrocks(shard: &Shard, account: &Account, step: Step, head: &Head<'_>) -> Self {
        Self::new(shard, starrocks_call(shard, account, step, head), head, false)
    }

    pub fn doris(shard: &Shard, database: &str, head: &Head<'_>) -> Self {
        Self::new(shard, doris_call(shard, database, head), head, true)
    }

    pub fn refused(shard: &Shard, cause: String, head: &Head<'_>) -> Self {
        Self::new(shard, Err(cause), head, false)
    }

    fn new(shard: &Shard, call: Result<Call, String>, head: &Head<'_>, is_doris: bool) -> Self {
        let label = required(head, "label").unwrap_or_default().to_owned();
        Self { call, label, is_doris, arrived: shard.now() }
    }

    pub async fn answer(
        self,
        shard: &Shard,
        account: &Account,
        response: &mut Response,
    ) -> Result<(), Stopped> {
        let (mut reply, is_begin) =
            (json!({ "Label": self.label }), matches!(self.call, Ok(Call::Begin(_))));
        let outcome = match &self.call {
            Ok(Call::Begin(terms)) => {
                let begun = shard.begin_transaction(terms.clone()).await;
                begun.map(|txn| TxnReport { txn, state: TxnState::Open, tally: None })
            }
            Ok(Call::Act(name, action)) => {
                shard
                    .context
                    .act_with_restriction(*name, action.clone(), account.restriction())
                    .await
            }
            Err(cause) => Err(Refusal::NotFound(cause.clone())),
        };
        if matches!(outcome, Err(Refusal::OutcomeUnknown)) {
            return Err(Stopped);
        }
        if self.is_doris {
            response.json(Status::Ok, &self.doris_reply(&outcome));
            return Ok(());
        }
        let (status, message) = match &outcome {
            Ok(report) => {
                self.describe(report, is_begin, shard.now(), &mut reply);
                ("OK", remark(report))
            }
            Err(Refusal::LabelInUse { is_finished }) => {
                reply["ExistingJobStatus"] =
                    if *is_finished { "FINISHED" } else { "RUNNING" }.into();
                ("LABEL_ALREADY_EXISTS", format!("Label [{}] has already been used.", self.label))
            }
            Err(refusal @ Refusal::TransactionBusy) => ("TXN_IN_PROCESSING", refusal.to_string()),
            Err(refusal @ (Refusal::NotFound(_) | Refusal::WrongState(_))) => {
                ("FAILED", refusal.to_string())
            }
            Err(refusal) => ("INTERNAL_ERROR", refusal.to_string()),
        };
        (reply["Status"], reply["Message"]) = (status.into(), message.into());
        response.json(Status::Ok, &reply);
        Ok(())
    }

    /// Millrace makes no plan, and writes data as it receives it.
    fn describe(&self, report: &TxnReport, is_begin: bool, now: Stamp, reply: &mut Value) {
        let millis = |from: Stamp, to: Stamp| to.since(from).as_millis() as u64;
        reply["TxnId"] = report.txn.0.into();
        if is_begin {
            reply["BeginTxnTimeMs"] = millis(self.arrived, now).into();
        }
        let Some(tally) = report.tally else { return };
        let began = report.txn.began();
        let fields = [
            ("NumberTotalRows", tally.good_rows + tally.bad_rows + tally.unselected_rows),
            ("NumberLoadedRows", tally.good_rows),
            ("NumberFilteredRows", tally.bad_rows),
            ("NumberUnselectedRows", tally.unselected_rows),
            ("LoadBytes", tally.bytes),
            ("LoadTimeMs", millis(began, now)),
            ("StreamLoadPlanTimeMs", 0),
            ("ReceivedDataTimeMs", millis(began, self.arrived)),
            ("WriteDataTimeMs", millis(began, self.arrived)),
            ("CommitAndPublishTimeMs", millis(self.arrived, now)),
        ];
        fields.into_iter().for_each(|(name, value)| reply[name] = value.into());
    }

    fn doris_reply(&self, outcome: &Result<TxnReport, Refusal>) -> Value {
        let (status, message) = match outcome {
            Ok(TxnReport { txn, state, .. }) => {
                let verb = if matches!(state, TxnState::Aborted(_)) { "abort" } else { "commit" };
                ("Success", format!("transaction [{txn}] {verb} successfully."))
            }
            Err(refusal) => ("Fail", refusal.to_string()),
        };
        json!({ "status": status, "msg": message })
    }
}

fn remark(report: &TxnReport) -> String {
    match &report.state {
        TxnState::Stalled(reason) => format!("it is committed, but not visible yet: {reason}"),
        TxnState::Visible if report.tally.is_none() => "it had been committed before".into(),
        _ => String::new(),
    }
}
