//! StarRocks' Stream Load.

mod headers;
mod reply;

use millrace_core::{LabelKey, Stamp, TxnState};
use serde_json::json;

use self::headers::Headers;
use super::body::Body;
use super::head::Head;
use super::response::{Response, Status};
use crate::load::{Load, Progress, Refusal};
use crate::runtime::mailbox::Stopped;
use crate::shard::Shard;

/// One request to `_stream_load`.
pub(super) struct StreamLoad {
    /// Or why its head alone rules it out.
    load: Result<Load, String>,
    label: Option<String>,
    is_merge_commit: bool,
    arrived: Stamp,
}

impl StreamLoad {
    pub fn new(shard: &Shard, database: &str, table: &str, head: &Head<'_>) -> Self {
        let arrived = shard.now();
        let (headers, problem) = Headers::parse(head);
        let (label, is_merge_commit) = (headers.label, headers.is_merge_commit);
        let load = problem
            .map_or(Ok(()), Err)
            .and_then(|()| shard.tables.by_name(database, table))
            .map(|table| Load {
                label: label.map(|label| LabelKey::new(table.definition.database, label)),
                table,
                filter_ratio_max: headers.filter_ratio_max,
                is_label_exclusive: !is_merge_commit,
                awaits_visibility: !(is_merge_commit && headers.is_async),
                cut_within: headers.merge_interval.filter(|_| is_merge_commit),
                arrived,
                give_up_at: arrived + headers.timeout,
                options: headers.into_options(),
            });
        Self { load, label: label.map(str::to_owned), is_merge_commit, arrived }
    }

    /// Returns false if the outcome is unknown: the protocol has no status that says so.
    pub async fn answer(
        &self,
        shard: &Shard,
        body: &mut Body<'_>,
        response: &mut Response,
    ) -> bool {
        let mut progress = Progress::default();
        let outcome = match &self.load {
            Ok(load) => load.run(shard, body, &mut progress).await,
            Err(cause) => Err(Refusal::Invalid(cause.clone())),
        };
        shard.counters.borrow_mut().count_load(&outcome, &progress);
        reply::write(self, &outcome, &progress, shard.now(), response);
        !matches!(outcome, Err(Refusal::OutcomeUnknown))
    }
}

/// Answers `get_load_state`.
pub(super) async fn load_state(
    shard: &Shard,
    database: &str,
    label: Option<String>,
    response: &mut Response,
) -> Result<(), Stopped> {
    let label = label.ok_or_else(|| "the query has no label".to_owned());
    let (database, label) = match shard.tables.database(database).and_then(|id| Ok((id, label?))) {
        Ok(found) => found,
        Err(cause) => {
            response.fail(Status::Ok, &cause);
            return Ok(());
        }
    };
    let (state, reason) = match shard.label_state(database, &label).await? {
        TxnState::Prepare => ("PREPARE", String::new()),
        TxnState::Committed => ("COMMITTED", String::new()),
        TxnState::Stalled(reason) => ("COMMITTED", reason),
        TxnState::Visible => ("VISIBLE", String::new()),
        TxnState::Aborted(reason) => ("ABORTED", reason),
        TxnState::Unknown => ("UNKNOWN", String::new()),
    };
    let reply = json!({ "status": "OK", "code": "0", "msg": "Success", "message": "OK", "state": state, "reason": reason });
    response.json(Status::Ok, &reply);
    Ok(())
}
