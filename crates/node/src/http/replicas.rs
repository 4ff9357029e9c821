//! The endpoints for replicas: commands, and a database's consistent versions.

use serde_json::json;

use super::body::Body;
use super::response::{Response, Status};
use crate::load::Refusal;
use crate::messages::ToCoordinator;
use crate::runtime::mailbox::Stopped;
use crate::shard::Shard;

const COMMAND_SIZE_MAX: usize = 64 << 10;

pub(super) async fn command(
    shard: &Shard,
    name: String,
    body: &mut Body<'_>,
    response: &mut Response,
) {
    let context = shard.context.clone();
    let outcome = async {
        let json =
            body.read_to_end(COMMAND_SIZE_MAX).await.map_err(|refusal| refusal.to_string())?;
        // The parser's own message could quote the password.
        let command = serde_json::from_slice(&json).map_err(|error| {
            format!(
                "this is no replica command, from line {}, column {}",
                error.line(),
                error.column()
            )
        })?;
        shard
            .context
            .pool
            .run(move || context.command_replica(&name, command).map_err(|error| error.to_string()))
            .await
    };
    match outcome.await {
        Ok(()) => response.json(Status::Ok, &json!({ "Status": "OK" })),
        Err(cause) => response.json(Status::Ok, &json!({ "Status": "FAILED", "Message": cause })),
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
