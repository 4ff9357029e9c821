//! The endpoints for operators: SQL, health, status and metrics.

use std::time::Duration;

use serde_json::json;

use super::body::Body;
use super::forward::Forward;
use super::response::{Response, Status};
use crate::context::Context;
use crate::load::BodySource;
use crate::messages::{ToCoordinator, ToShard};
use crate::runtime::mailbox::Stopped;
use crate::runtime::within;
use crate::shard::{SQL_SIZE_MAX, Shard};
use crate::status::{NodeStatus, TableInfo};

/// A status is wanted most when the owner does not answer.
const OWNER_WAIT_MAX: Duration = Duration::from_secs(1);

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
            let location = shard.context.store.sink.location(&definition);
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
    let size = body.size().map_or(SQL_SIZE_MAX, |size| SQL_SIZE_MAX.min(size as usize));
    let memory = shard.lease_for_sql(size).await;
    let text = match &memory {
        Ok(_) => body.read_to_end(SQL_SIZE_MAX).await,
        Err(refusal) => Err(refusal.clone()),
    };
    let outcome = match text {
        Ok(text) => shard.run_sql(text, database.map(str::to_owned)).await?,
        Err(refusal) => Err(refusal.to_string()),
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

pub(super) async fn status(
    shard: &Shard,
    to_owner: Option<Forward>,
    body: &mut Body<'_>,
    response: &mut Response,
) -> Result<(), Stopped> {
    let mut status = gather_status(&shard.context).await?;
    if let Some(request) = to_owner
        && within(OWNER_WAIT_MAX, request.answer(shard, &mut None, body, response)).await
            == Some(true)
        && let Ok(owners) = serde_json::from_slice(response.body())
    {
        status.include_owners(owners);
    }
    response.json(Status::Ok, &status);
    Ok(())
}

/// Of this process alone, so that a sum over a cluster counts nothing twice.
pub(super) async fn metrics(shard: &Shard, response: &mut Response) -> Result<(), Stopped> {
    let mut status = gather_status(&shard.context).await?;
    if let Some(owner) = shard.context.role.membership().and_then(|member| member.owner_here())
        && let Ok(owners) = gather_status(&owner).await
    {
        status.include_owners(owners);
    }
    let text = status.metrics().expect("writing to a string cannot fail");
    response.text("text/plain; version=0.0.4; charset=utf-8", &text);
    Ok(())
}

async fn gather_status(context: &Context) -> Result<NodeStatus, Stopped> {
    let mut shards = Vec::new();
    for mailbox in &context.shards {
        shards.push(mailbox.call(ToShard::Status).await?);
    }
    Ok(NodeStatus {
        version: env!("CARGO_PKG_VERSION").into(),
        native_address: context.native_address,
        uptime_seconds: context.clock.uptime().as_secs(),
        memory_budget_bytes: context.memory.total as u64,
        keys: context.keys.indexed(),
        keys_max: context.keys.limit,
        label_retention_seconds: context.config.labels.retention_seconds,
        label_reach_seconds: shards.iter().map(|each| each.label_reach_seconds).min().unwrap_or(0),
        cluster: context.role.membership().map(|member| member.status()),
        replicas: context.replicas.status(),
        shards,
        coordinator: context.coordinator.call(ToCoordinator::Status).await?,
    })
}
