//! The commands for replicas and duplications, and a replicated database's consistent versions.

use serde::de::DeserializeOwned;
use serde_json::json;

use super::body::Body;
use super::response::{Response, Status};
use crate::load::Refusal;
use crate::messages::ToCoordinator;
use crate::runtime::mailbox::Stopped;
use crate::shard::Shard;
use crate::sink::SinkError;

const COMMAND_SIZE_MAX: usize = 64 << 10;

pub(super) async fn replica(
    shard: &Shard,
    name: String,
    body: &mut Body<'_>,
    response: &mut Response,
) {
    let context = shard.context.clone();
    obey(body, response, |command| {
        shard.context.pool.run(move || context.command_replica(&name, command))
    })
    .await;
}

pub(super) async fn duplication(
    shard: &Shard,
    name: String,
    body: &mut Body<'_>,
    response: &mut Response,
) {
    let send = async |command| {
        let outcome = shard
            .context
            .coordinator
            .call(|reply| ToCoordinator::Duplication(name, command, reply));
        outcome.await.map_err(|_| Refusal::Stopping)?
    };
    obey(body, response, send).await;
}

async fn obey<C: DeserializeOwned>(
    body: &mut Body<'_>,
    response: &mut Response,
    act: impl AsyncFnOnce(C) -> Result<(), SinkError>,
) {
    let outcome = async {
        let json = body.read_to_end(COMMAND_SIZE_MAX).await?;
        // The parser's own message could quote the password.
        let command = serde_json::from_slice(&json).map_err(|error| {
            format!("this is no command, from line {}, column {}", error.line(), error.column())
        })?;
        act(command).await
    };
    match outcome.await {
        Ok(()) => response.json(Status::Ok, &json!({ "Status": "OK" })),
        Err(cause) => {
            response.json(Status::Ok, &json!({ "Status": "FAILED", "Message": cause.to_string() }))
        }
    }
}

pub(super) async fn snapshot(
    shard: &Shard,
    database: String,
    response: &mut Response,
) -> Result<(), Stopped> {
    match shard.context.coordinator.call(|reply| ToCoordinator::Snapshot(database, reply)).await? {
        Ok(snapshot) => response.json(Status::Ok, &snapshot),
        Err(Refusal::NotFound(cause)) => response.fail(Status::NotFound, &cause),
        Err(refusal) => response.fail(Status::Unavailable, &refusal.to_string()),
    }
    Ok(())
}
