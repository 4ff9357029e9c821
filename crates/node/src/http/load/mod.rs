//! The endpoints that take rows: StarRocks' and Doris' Stream Load, and `ingest`.

mod header_values;
mod headers;
mod reply;

use millrace_core::{LabelKey, Stamp};
use millrace_decode::Format;

use self::headers::Headers;
use super::body::Body;
use super::head::Head;
use super::response::Response;
use crate::load::{Load, Progress, Refusal};
use crate::shard::Shard;

/// Decides what a label means, and the shape of the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Plain,
    MergeCommit,
    /// Doris' name for merge commit.
    GroupCommit,
    Ingest,
}

/// One request to load rows.
pub(super) struct LoadRequest {
    /// Or why its head alone rules it out.
    load: Result<Load, Refusal>,
    label: Option<String>,
    mode: Mode,
    arrived: Stamp,
}

impl LoadRequest {
    /// `mode` is the endpoint's, which headers may change.
    pub fn new(shard: &Shard, mode: Mode, database: &str, table: &str, head: &Head<'_>) -> Self {
        let arrived = shard.now();
        let (headers, problem) = Headers::parse(head, mode);
        let (label, mode) = (headers.label, headers.mode);
        let checked = problem.map_or(Ok(()), |cause| Err(Refusal::Invalid(cause)));
        let table =
            checked.and_then(|()| shard.tables.by_name(database, table).map_err(Refusal::NotFound));
        let load = table.map(|table| {
            let Headers {
                mut options,
                compression,
                filter_ratio_max,
                is_async,
                merge_interval,
                timeout,
                ..
            } = headers;
            let definition = table.definition();
            let keeps_bad_rows = definition.spec.properties.dead_letter_table().is_some();
            if let Format::Json(json) = &mut options.format {
                json.survives_broken_lines = keeps_bad_rows;
            }
            Load {
                label: label.map(|label| LabelKey::new(definition.database, label)),
                table,
                definition,
                options,
                compression,
                filter_ratio_max: filter_ratio_max.unwrap_or(if keeps_bad_rows {
                    1.0
                } else {
                    0.0
                }),
                is_label_exclusive: mode == Mode::Plain,
                awaits_visibility: mode == Mode::Plain || !is_async,
                cut_within: merge_interval.filter(|_| mode != Mode::Plain),
                arrived,
                give_up_at: arrived + timeout,
            }
        });
        Self { load, label: label.map(str::to_owned), mode, arrived }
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
            Err(refusal) => Err(refusal.clone()),
        };
        shard.counters.borrow_mut().count_load(&outcome, &progress);
        let error_url = (progress.bad_rows > 0)
            .then(|| shard.keep_error_log(std::mem::take(&mut progress.error_log)));
        reply::Reply {
            request: self,
            outcome: &outcome,
            progress: &progress,
            error_url,
            now: shard.now(),
        }
        .write(response);
        !matches!(outcome, Err(Refusal::OutcomeUnknown))
    }
}
