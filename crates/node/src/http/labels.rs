//! The endpoints about a load that was sent before: its state, its cancellation and its bad rows.

use millrace_core::{DatabaseId, LabelKey, TxnState};
use serde_json::json;

use super::response::{Response, Status};
use crate::runtime::mailbox::Stopped;
use crate::shard::Shard;

/// A label as a request names it.
pub(super) struct NamedLabel {
    pub database: String,
    pub label: Option<String>,
}

impl NamedLabel {
    /// Answers for itself if it names nothing.
    fn resolve(&self, shard: &Shard, response: &mut Response) -> Option<(DatabaseId, &str)> {
        let label = || self.label.as_deref().ok_or_else(|| "the query has no label".to_owned());
        let found = shard.tables.database(&self.database).and_then(|id| Ok((id, label()?)));
        found.inspect_err(|cause| response.fail(Status::Ok, cause)).ok()
    }

    pub async fn state(&self, shard: &Shard, response: &mut Response) -> Result<(), Stopped> {
        let Some((database, label)) = self.resolve(shard, response) else { return Ok(()) };
        let (state, reason) = match shard.label_state(database, label).await? {
            TxnState::Open => ("PREPARE", String::new()),
            TxnState::Prepared => ("PREPARED", String::new()),
            TxnState::Committed => ("COMMITTED", String::new()),
            TxnState::Stalled(reason) => ("COMMITTED", reason),
            TxnState::Visible => ("VISIBLE", String::new()),
            TxnState::Aborted(reason) => ("ABORTED", reason),
            TxnState::Unknown => ("UNKNOWN", String::new()),
        };
        // Doris has the state in `data`.
        let doris_state = if state == "PREPARED" { "PRECOMMITTED" } else { state };
        response.succeed(json!({ "state": state, "reason": reason, "data": doris_state }));
        Ok(())
    }

    pub async fn cancel(&self, shard: &Shard, response: &mut Response) -> Result<(), Stopped> {
        let Some((database, label)) = self.resolve(shard, response) else { return Ok(()) };
        match shard.cancel_label(LabelKey::new(database, label)).await? {
            Ok(()) => response.succeed(json!({})),
            Err(cause) => response.fail(Status::Ok, cause),
        }
        Ok(())
    }
}

pub(super) async fn error_log(shard: &Shard, name: &str, response: &mut Response) {
    match shard.error_log(name).await {
        Some(text) => {
            response.text("text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff", &text)
        }
        None => {
            response.fail(Status::NotFound, "there is no such error log; only recent ones are kept")
        }
    }
}
