//! SQL, health, and what clients ask about the node and its tables.

use std::net::SocketAddr;

use serde_json::json;

use super::body::Body;
use super::response::{Response, Status};
use crate::access::Account;
use crate::load::{BodySource, Refusal};
use crate::runtime::mailbox::Stopped;
use crate::shard::{SQL_SIZE_MAX, Shard};
use crate::status::TableInfo;

pub(super) fn health(shard: &Shard, response: &mut Response) {
    if shard.is_draining() {
        response.fail(Status::Unavailable, "the node is stopping");
    } else {
        response.succeed(json!({}));
    }
}

/// For StarRocks' Java client, which wants both keys. There is no bRPC.
pub(super) fn nodes(address: SocketAddr, response: &mut Response) {
    response.succeed(json!({ "nodes": { "http": address, "brpc": "" } }));
}

pub(super) fn table(shard: &Shard, database: &str, table: &str, response: &mut Response) {
    match shard.tables.by_name(database, table).map(|table| table.definition()) {
        Ok(definition) => {
            let location = shard.context.store.sink.location(&definition);
            response.json(Status::Ok, &TableInfo { definition, location });
        }
        Err(cause) => response.fail(Status::NotFound, &cause),
    }
}

pub(super) async fn sql(
    shard: &Shard,
    account: &Account,
    database: Option<String>,
    body: &mut Body<'_>,
    response: &mut Response,
) -> Result<(), Stopped> {
    let size = body.size().map_or(SQL_SIZE_MAX, |size| SQL_SIZE_MAX.min(size as usize));
    let run = async {
        let _memory = shard.lease_for_sql(size).await?;
        shard.run_sql(account, body.read_to_end(SQL_SIZE_MAX).await?, database).await
    };
    let outcome = run.await;
    let mut reply = json!({ "Status": if outcome.is_ok() { "OK" } else { "FAILED" } });
    match outcome {
        Ok(output) => {
            if !output.columns.is_empty() {
                (reply["Columns"], reply["Rows"]) = (json!(output.columns), json!(output.rows));
            }
            if !output.notes.is_empty() {
                reply["Notes"] = json!(output.notes);
            }
        }
        Err(Refusal::OutcomeUnknown) => return Err(Stopped),
        Err(refusal) => reply["Message"] = refusal.to_string().into(),
    }
    response.json(Status::Ok, &reply);
    Ok(())
}
