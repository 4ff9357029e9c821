//! The replies to a load, which for Stream Load have StarRocks' fields in StarRocks' order.

use std::borrow::Cow;

use millrace_core::{GeneratedLabel, LabelScope, NodeId, Stamp, TxnState};
use serde::{Serialize, Serializer};

use super::{LoadRequest, Mode};
use crate::http::response::{Response, Status};
use crate::load::{Progress, Receipt, Refusal};
use crate::shard::OTHER_TABLE;

enum Label<'a> {
    Given(&'a str),
    Generated(GeneratedLabel),
}

impl Serialize for Label<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Given(text) => serializer.serialize_str(text),
            Self::Generated(label) => serializer.collect_str(label),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct PlainReply<'a> {
    txn_id: i64,
    label: Label<'a>,
    db: &'a str,
    table: &'a str,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    existing_job_status: Option<&'static str>,
    message: Cow<'a, str>,
    number_total_rows: u64,
    number_loaded_rows: u64,
    number_filtered_rows: u64,
    number_unselected_rows: u64,
    load_bytes: u64,
    load_time_ms: u64,
    begin_txn_time_ms: u64,
    stream_load_plan_time_ms: u64,
    read_data_time_ms: u64,
    write_data_time_ms: u64,
    commit_and_publish_time_ms: u64,
    #[serde(rename = "ErrorURL", skip_serializing_if = "Option::is_none")]
    error_url: Option<&'a str>,
    /// Doris' name for the time to plan.
    stream_load_put_time_ms: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    group_commit: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    two_phase_commit: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct MergeReply<'a> {
    txn_id: i64,
    label: Label<'a>,
    status: &'static str,
    message: Cow<'a, str>,
    request_id: Label<'a>,
    load_bytes: u64,
    load_time_ms: u64,
    read_data_time_ms: u64,
    pending_time_ms: u64,
    wait_plan_time_ms: u64,
    write_data_time_ms: u64,
    wait_finish_time_ms: u64,
    left_merge_time_ms: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct IngestReply<'a> {
    status: &'static str,
    message: Cow<'a, str>,
    label: Label<'a>,
    number_loaded_rows: u64,
    number_filtered_rows: u64,
    #[serde(rename = "ErrorURL", skip_serializing_if = "Option::is_none")]
    error_url: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct TransactionReply<'a> {
    txn_id: i64,
    label: Label<'a>,
    status: &'static str,
    message: String,
    load_bytes: u64,
    stream_load_plan_time_ms: u64,
    received_data_time_ms: u64,
    #[serde(rename = "ErrorURL", skip_serializing_if = "Option::is_none")]
    error_url: Option<&'a str>,
}

fn millis(from: Stamp, to: Stamp) -> u64 {
    to.since(from).as_millis() as u64
}

/// All that a reply is made from.
pub(super) struct Reply<'a> {
    pub request: &'a LoadRequest,
    pub outcome: &'a Result<Receipt, Refusal>,
    pub progress: &'a Progress,
    pub error_url: Option<String>,
    pub node: Option<NodeId>,
    pub now: Stamp,
}

impl Reply<'_> {
    pub fn write(&self, response: &mut Response) {
        match self.request.mode {
            Mode::Transaction => response.json(Status::Ok, &self.in_transaction()),
            Mode::Plain | Mode::GroupCommit | Mode::TwoPhase => {
                response.json(Status::Ok, &self.plain())
            }
            Mode::MergeCommit => response.json(Status::Ok, &self.merged()),
            Mode::Ingest => {
                let status = match self.outcome {
                    Ok(_) => Status::Ok,
                    Err(Refusal::Invalid(_)) => Status::BadRequest,
                    Err(Refusal::NotFound(_)) => Status::NotFound,
                    Err(_) => Status::Unavailable,
                };
                response.json(status, &self.ingested());
            }
        }
    }

    fn receipt(&self) -> Option<&Receipt> {
        self.outcome.as_ref().ok()
    }

    fn status_and_message(&self) -> (&'static str, Cow<'static, str>) {
        match self.outcome {
            Ok(Receipt { unpublished_because: None, .. }) => ("Success", "OK".into()),
            Ok(Receipt { unpublished_because: Some(reason), .. }) => {
                let message = "the rows are durable, do not resend them; they are not visible yet";
                ("Publish Timeout", format!("{message}: {reason}").into())
            }
            Err(Refusal::LabelInUse { .. }) => {
                let label = self.request.label.as_deref().unwrap_or_default();
                ("Label Already Exists", format!("Label [{label}] has already been used.").into())
            }
            Err(refusal) => ("Fail", refusal.to_string().into()),
        }
    }

    fn generated_label(&self, scope: LabelScope) -> Label<'_> {
        let (Ok(receipt), Ok(load)) = (self.outcome, &self.request.load) else {
            return Label::Given("");
        };
        let stamp = if scope == LabelScope::Request { receipt.stamp } else { receipt.txn_opened };
        Label::Generated(GeneratedLabel {
            scope,
            table: load.table.id.tag(),
            stamp,
            node: self.node,
        })
    }

    fn own_label(&self) -> Label<'_> {
        let scope = if self.request.mode == Mode::GroupCommit {
            LabelScope::Group
        } else {
            LabelScope::Request
        };
        self.request.label.as_deref().map_or_else(|| self.generated_label(scope), Label::Given)
    }

    fn txn_id(&self) -> i64 {
        self.receipt().map_or(-1, |receipt| receipt.txn.0 as i64)
    }

    fn loaded_rows(&self) -> u64 {
        self.receipt().map_or(0, |_| self.progress.good_rows)
    }

    /// When the request arrived, was decoded and was logged. Millrace has no step that begins a
    /// transaction or makes a plan, so those take no time.
    fn times(&self) -> [Stamp; 3] {
        let logged = self.receipt().map_or(self.now, |receipt| receipt.stamp);
        [self.request.arrived, self.progress.decoded_at.unwrap_or(self.now), logged]
    }

    fn plain(&self) -> PlainReply<'_> {
        let ((status, message), [arrived, decoded, logged]) =
            (self.status_and_message(), self.times());
        let Progress { bytes, good_rows, bad_rows, unselected_rows, .. } = *self.progress;
        let name = self.request.load.as_ref().ok().map(|load| &load.definition.spec.name);
        PlainReply {
            txn_id: self.txn_id(),
            label: self.own_label(),
            db: name.map_or("", |name| &name.database),
            table: name.map_or("", |name| &name.table),
            status,
            existing_job_status: match self.outcome {
                Err(Refusal::LabelInUse { is_finished }) => {
                    Some(if *is_finished { "FINISHED" } else { "RUNNING" })
                }
                _ => None,
            },
            message,
            number_total_rows: good_rows + bad_rows + unselected_rows,
            number_loaded_rows: self.loaded_rows(),
            number_filtered_rows: bad_rows,
            number_unselected_rows: unselected_rows,
            load_bytes: bytes,
            load_time_ms: millis(arrived, self.now),
            begin_txn_time_ms: 0,
            stream_load_plan_time_ms: 0,
            read_data_time_ms: millis(arrived, decoded),
            write_data_time_ms: millis(arrived, logged),
            commit_and_publish_time_ms: millis(logged, self.now),
            error_url: self.error_url.as_deref(),
            stream_load_put_time_ms: 0,
            group_commit: self.request.mode == Mode::GroupCommit,
            two_phase_commit: (self.request.mode == Mode::TwoPhase).then_some("true"),
        }
    }

    fn in_transaction(&self) -> TransactionReply<'_> {
        let status = match self.outcome {
            Ok(_) => "OK",
            Err(Refusal::NotFound(_) | Refusal::WrongState(TxnState::Unknown)) => "FAILED",
            Err(Refusal::WrongState(_)) => "TXN_NOT_EXISTS",
            Err(Refusal::TransactionBusy) => "TXN_IN_PROCESSING",
            Err(Refusal::Invalid(cause)) if cause == OTHER_TABLE => "INVALID_ARGUMENT",
            // The options are checked before any of the body is read.
            Err(Refusal::Invalid(_)) if self.progress.bytes == 0 => "ANALYSIS_ERROR",
            Err(_) => "INTERNAL_ERROR",
        };
        let [arrived, decoded, _] = self.times();
        TransactionReply {
            txn_id: self.txn_id(),
            label: self.own_label(),
            status,
            message: self.outcome.as_ref().err().map(Refusal::to_string).unwrap_or_default(),
            load_bytes: self.progress.bytes,
            stream_load_plan_time_ms: 0,
            received_data_time_ms: millis(arrived, decoded),
            error_url: self.error_url.as_deref(),
        }
    }

    fn merged(&self) -> MergeReply<'_> {
        let ((status, mut message), [arrived, decoded, logged]) =
            (self.status_and_message(), self.times());
        if let (Some(url), Err(_)) = (&self.error_url, self.outcome) {
            // StarRocks' Java client looks for these words.
            message = format!("{message}. The tracking url: {url}").into();
        }
        MergeReply {
            txn_id: self.txn_id(),
            label: self.generated_label(LabelScope::Transaction),
            status,
            message,
            request_id: self.own_label(),
            load_bytes: self.progress.bytes,
            load_time_ms: millis(arrived, self.now),
            read_data_time_ms: millis(arrived, decoded),
            pending_time_ms: millis(decoded, logged),
            wait_plan_time_ms: 0,
            write_data_time_ms: millis(arrived, logged),
            wait_finish_time_ms: millis(logged, self.now),
            left_merge_time_ms: self
                .receipt()
                .map_or(0, |receipt| millis(self.now, receipt.cut_expected)),
        }
    }

    fn ingested(&self) -> IngestReply<'_> {
        let (status, message) = self.status_and_message();
        IngestReply {
            status,
            message,
            label: self.own_label(),
            number_loaded_rows: self.loaded_rows(),
            number_filtered_rows: self.progress.bad_rows,
            error_url: self.error_url.as_deref(),
        }
    }
}
