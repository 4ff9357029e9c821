//! A shard's part in taking another site's request.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_core::Origin;
use millrace_protocol::Duplicate;

use super::Inboxes;
use super::requests::Request;
use crate::access::{Account, Right};
use crate::load::Refusal;
use crate::messages::ToCoordinator;
use crate::shard::Shard;

/// A request may have been this long on its way.
const CLOCK_LEAD_MAX: Duration = Duration::from_secs(5);

/// Returns the payload of the answer, once the request's effect is durable.
pub(crate) async fn receive(
    shard: Rc<Shard>,
    account: Arc<Account>,
    request: Duplicate,
    payload: Bytes,
) -> Result<Vec<u8>, Refusal> {
    let (context, Duplicate { stamp, cluster_id, operation }) = (&shard.context, request);
    // A piece names no database, but it goes only to an inbox that a letter has opened.
    if !account.is_admin_anywhere() {
        return Err(Refusal::Denied(format!("the user {} lacks the right admin", account.name)));
    } else if cluster_id == context.config.cluster_id {
        return Err(Refusal::Invalid(format!(
            "both sites have the cluster id {cluster_id}; give each its own --cluster-id"
        )));
    }
    let inboxes = Inboxes::new(&context.config.data_dir);
    let stage = move || match Request::decode(operation, cluster_id, &payload)? {
        Request::Piece(piece) => inboxes.put(piece).map(|()| None),
        Request::Letter(letter) => Ok(Some(letter)),
    };
    let turn = shard.inbox_turns.take().await;
    let staged =
        context.pool.run(stage).await.map_err(|error| Refusal::Unavailable(error.to_string()))?;
    drop(turn);
    let Some(letter) = staged else { return Ok(Vec::new()) };
    account.check(Right::Admin, &letter.table.spec.name.database).map_err(Refusal::Denied)?;
    let lead = stamp.since(context.clock.now());
    if letter.manifest.is_none() && lead > CLOCK_LEAD_MAX {
        tracing::warn!(
            cluster_id,
            ?lead,
            "another site's clock is ahead, so its writes win over concurrent ones"
        );
    }
    let origin = Origin::new(cluster_id, letter.table.id);
    let receipt =
        context.coordinator.call(|reply| ToCoordinator::Letter(origin, letter, reply)).await;
    let receipt = receipt
        .map_err(|_| Refusal::Stopping)?
        .map_err(|error| Refusal::Unavailable(error.to_string()))?;
    Ok(serde_json::to_vec(&receipt).expect("it is plain data"))
}
