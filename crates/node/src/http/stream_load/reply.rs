//! The replies to a load, with StarRocks' fields in StarRocks' order.

use std::borrow::Cow;

use millrace_core::{GeneratedLabel, LabelScope, Stamp};
use serde::{Serialize, Serializer};

use super::StreamLoad;
use crate::http::response::{Response, Status};
use crate::load::{Progress, Receipt, Refusal};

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

fn millis(from: Stamp, to: Stamp) -> u64 {
    to.since(from).as_millis() as u64
}

pub(super) fn write(
    request: &StreamLoad,
    outcome: &Result<Receipt, Refusal>,
    progress: &Progress,
    now: Stamp,
    response: &mut Response,
) {
    let given_label = request.label.as_deref();
    let (status, message): (_, Cow<'_, str>) = match outcome {
        Ok(Receipt { unpublished_because: None, .. }) => ("Success", "OK".into()),
        Ok(Receipt { unpublished_because: Some(reason), .. }) => (
            "Publish Timeout",
            format!("the rows are durable, do not resend them; they are not visible yet: {reason}")
                .into(),
        ),
        Err(Refusal::LabelInUse { .. }) => (
            "Label Already Exists",
            format!("Label [{}] has already been used.", given_label.unwrap_or_default()).into(),
        ),
        Err(refusal) => ("Fail", refusal.to_string().into()),
    };
    let (receipt, table) =
        (outcome.as_ref().ok(), request.load.as_ref().ok().map(|load| &load.table));
    let generated = |scope, stamp: fn(&Receipt) -> Stamp| match receipt.zip(table) {
        Some((receipt, table)) => {
            Label::Generated(GeneratedLabel { scope, table: table.id.tag(), stamp: stamp(receipt) })
        }
        None => Label::Given(""),
    };
    let own_label = given_label
        .map_or_else(|| generated(LabelScope::Request, |receipt| receipt.stamp), Label::Given);
    let txn_id = receipt.map_or(-1, |receipt| receipt.txn.0 as i64);
    let decoded_at = progress.decoded_at.unwrap_or(now);
    let logged_at = receipt.map_or(now, |receipt| receipt.stamp);
    let (load_time_ms, read_data_time_ms) =
        (millis(request.arrived, now), millis(request.arrived, decoded_at));

    // Millrace has no step that begins a transaction or makes a plan, so those take no time.
    if request.is_merge_commit {
        let reply = MergeReply {
            txn_id,
            label: generated(LabelScope::Transaction, |receipt| receipt.txn_opened),
            status,
            message,
            request_id: own_label,
            load_bytes: progress.bytes,
            load_time_ms,
            read_data_time_ms,
            pending_time_ms: millis(decoded_at, logged_at),
            wait_plan_time_ms: 0,
            write_data_time_ms: millis(request.arrived, logged_at),
            wait_finish_time_ms: millis(logged_at, now),
            left_merge_time_ms: receipt.map_or(0, |receipt| millis(now, receipt.cut_expected)),
        };
        return response.json(Status::Ok, &reply);
    }
    let name = table.map(|table| &table.definition.spec.name);
    let reply = PlainReply {
        txn_id,
        label: own_label,
        db: name.map_or("", |name| &name.database),
        table: name.map_or("", |name| &name.table),
        status,
        existing_job_status: match outcome {
            Err(Refusal::LabelInUse { is_finished }) => {
                Some(if *is_finished { "FINISHED" } else { "RUNNING" })
            }
            _ => None,
        },
        message,
        number_total_rows: progress.good_rows + progress.bad_rows,
        number_loaded_rows: receipt.map_or(0, |_| progress.good_rows),
        number_filtered_rows: progress.bad_rows,
        number_unselected_rows: 0,
        load_bytes: progress.bytes,
        load_time_ms,
        begin_txn_time_ms: 0,
        stream_load_plan_time_ms: 0,
        read_data_time_ms,
        write_data_time_ms: millis(request.arrived, logged_at),
        commit_and_publish_time_ms: millis(logged_at, now),
    };
    response.json(Status::Ok, &reply);
}
