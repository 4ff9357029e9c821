//! In a cluster, joins a native connection to the owner.
//!
//! A writer's sequence numbers are to it what labels are to a load, so one log must have them all.
//! When the owner changes, the connection ends, and its client comes back and resends.

use std::io;

use futures_lite::future::{or, pending};
use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use millrace_core::TableId;
use millrace_protocol::{Fault, Message};

use crate::cluster::{Membership, Target};
use crate::load::Refusal;
use crate::runtime::socket::{self, Stream};
use crate::runtime::yield_if_needed;
use crate::shard::Shard;

/// What the budget allows each connection, for either direction.
const SMALL_BUFFER_SIZE: usize = 2 << 10;
/// For its requests, while there is memory.
const LARGE_BUFFER_SIZE: usize = 64 << 10;

pub(super) async fn to_owner(
    shard: &Shard,
    membership: &Membership,
    mut client: Stream,
    refusal: Option<Refusal>,
) {
    let reach = async {
        refusal.map_or(Ok(()), Err)?;
        membership.await_current().await.map_err(Refusal::Overloaded)?;
        let found = membership.reach(Target::OwnerNative, shard.admission_wait()).await;
        found.ok_or(Refusal::Overloaded("the cluster's owner does not serve just now"))
    };
    match reach.await {
        Ok((owner, route)) => {
            or(join(shard, &mut client, owner), membership.until_moved(route)).await
        }
        Err(refusal) => {
            let (fault, reason) =
                (refusal.fault().unwrap_or(Fault::TryAgain), &refusal.to_string());
            let _ = client.write_all(&Message::Refused { fault, reason }.encode()).await;
        }
    }
    if client.close().await.is_ok() {
        let _ = socket::linger(&mut client).await;
    }
}

/// Until the owner closes its side, or either fails.
async fn join(shard: &Shard, client: &mut Stream, owner: Stream) {
    let memory = shard.frame_memory.try_lease(TableId::NONE, LARGE_BUFFER_SIZE);
    let (from_client, to_client) = futures_lite::io::split(client);
    let (from_owner, mut to_owner) = futures_lite::io::split(owner);
    let requests = async {
        let size = memory.as_ref().map_or(SMALL_BUFFER_SIZE, |lease| lease.bytes());
        copy(from_client, &mut to_owner, size).await?;
        // The owner still answers what it has, and then closes its side too.
        to_owner.close().await?;
        pending().await
    };
    let _ = or(requests, copy(from_owner, to_client, SMALL_BUFFER_SIZE)).await;
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    buffer_size: usize,
) -> io::Result<()> {
    let mut buffer = vec![0; buffer_size];
    while let count @ 1.. = from.read(&mut buffer).await? {
        to.write_all(&buffer[..count]).await?;
        to.flush().await?;
        yield_if_needed().await;
    }
    Ok(())
}
