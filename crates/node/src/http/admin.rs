//! The endpoints for operators: SQL, health, status and metrics.

use serde_json::json;

use super::body::Body;
use super::response::{Response, Status};
use crate::load::BodySource;
use crate::messages::{ToCoordinator, ToShard};
use crate::runtime::mailbox::Stopped;
use crate::shard::Shard;
use crate::status::{NodeStatus, TableInfo};

const SQL_SIZE_MAX: usize = 1 << 20;
/// A token is far larger than its text.
const MEMORY_PER_SQL_BYTE: usize = 16;

pub(super) fn health(shard: &Shard, response: &mut Response) {
    if shard.is_draining() {
        response.fail(Status::Unavailable, "the node is stopping");
    } else {
        response.succeed(json!({}));
    }
}

/// For StarRocks' Java client, which wants both keys. There is no bRPC.
pub(super) fn nodes(shard: &Shard, response: &mut Response) {
    response.succeed(json!({ "nodes": { "http": shard.context.http_address, "brpc": "" } }));
}

pub(super) fn table(shard: &Shard, database: &str, table: &str, response: &mut Response) {
    match shard.tables.by_name(database, table).map(|table| table.definition()) {
        Ok(definition) => {
            let location = shard.context.sink.location(&definition);
            response.json(Status::Ok, &TableInfo { definition, location });
        }
        Err(cause) => response.fail(Status::NotFound, &cause),
    }
}

pub(super) async fn sql(
    shard: &Shard,
    database: Option<&str>,
    body: &mut Body<'_>,
    response: &mut Response,
) -> Result<(), Stopped> {
    let database = database.map(str::to_owned);
    let parse = move |bytes: Vec<u8>| {
        let text = String::from_utf8(bytes)
            .map_err(|error| format!("the statement is not UTF-8: {error}"))?;
        millrace_schema::parse(&text, database.as_deref()).map_err(|error| error.to_string())
    };
    let size = body.size().map_or(SQL_SIZE_MAX, |size| SQL_SIZE_MAX.min(size as usize));
    let memory = shard.lease_for_no_table(size * MEMORY_PER_SQL_BYTE).await;
    let text = match &memory {
        Ok(_) => body.read_to_end(SQL_SIZE_MAX).await,
        Err(refusal) => Err(refusal.clone()),
    };
    let statements = match text {
        Ok(bytes) => shard.context.pool.run(move || parse(bytes)).await,
        Err(refusal) => Err(refusal.to_string()),
    };
    let outcome = match statements {
        Ok(statements) => {
            shard.context.coordinator.call(|reply| ToCoordinator::Sql(statements, reply)).await?
        }
        Err(cause) => Err(cause),
    };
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
        Err(cause) => reply["Message"] = cause.into(),
    }
    response.json(Status::Ok, &reply);
    Ok(())
}

pub(super) async fn status(shard: &Shard, response: &mut Response) -> Result<(), Stopped> {
    response.json(Status::Ok, &gather_status(shard).await?);
    Ok(())
}

pub(super) async fn metrics(shard: &Shard, response: &mut Response) -> Result<(), Stopped> {
    let text = gather_status(shard).await?.metrics().expect("writing to a string cannot fail");
    response.text("text/plain; version=0.0.4; charset=utf-8", &text);
    Ok(())
}

async fn gather_status(shard: &Shard) -> Result<NodeStatus, Stopped> {
    let context = &shard.context;
    let mut shards = Vec::new();
    for mailbox in &context.shards {
        shards.push(mailbox.call(ToShard::Status).await?);
    }
    Ok(NodeStatus {
        version: env!("CARGO_PKG_VERSION").into(),
        uptime_seconds: context.clock.uptime().as_secs(),
        memory_budget_bytes: context.memory.total as u64,
        label_retention_seconds: context.config.labels.retention_seconds,
        label_reach_seconds: shards.iter().map(|each| each.label_reach_seconds).min().unwrap_or(0),
        shards,
        coordinator: context.coordinator.call(ToCoordinator::Status).await?,
    })
}
