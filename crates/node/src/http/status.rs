//! The node's status, as JSON, as Prometheus' text and as a page.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};

use super::body::Body;
use super::forward::Forward;
use super::response::{Response, Status};
use crate::access::Account;
use crate::context::Context;
use crate::messages::{ToCoordinator, ToShard};
use crate::runtime::mailbox::Stopped;
use crate::runtime::within;
use crate::shard::{Shard, TxnListing};
use crate::status::{NodeStatus, TransactionStatus};

/// A status is wanted most when the owner does not answer.
const OWNER_WAIT_MAX: Duration = Duration::from_secs(1);
const TRANSACTIONS_SHOWN: usize = 100;
const PAGE: &str = include_str!("../status/page.html");
const SCRIPT: &str = include_str!("../status/page.js");

pub(super) fn page(response: &mut Response) {
    // Should a name ever pass for markup, the browser still runs no script but ours.
    static HEADERS: LazyLock<String> = LazyLock::new(|| {
        let hash = BASE64_STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes()));
        format!(
            "text/html; charset=utf-8\r\nContent-Security-Policy: default-src 'none'; connect-src 'self'; \
             img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{hash}'; frame-ancestors 'none'"
        )
    });
    response.text(&HEADERS, &format!("{PAGE}<script>{SCRIPT}</script>\n"));
}

pub(super) async fn json(
    shard: &Shard,
    account: &Account,
    to_owner: Option<Forward>,
    body: &mut Body<'_>,
    response: &mut Response,
) -> Result<(), Stopped> {
    let mut status = gather(&shard.context).await?;
    let describe = |TxnListing { txn, terms, tables, tally }| TransactionStatus {
        id: txn.to_string(),
        user: terms.user,
        label: terms.label.map(|label| label.text),
        is_prepared: terms.is_prepared,
        tables,
        rows: tally.good_rows,
        age_seconds: shard.now().since(txn.began()).as_secs(),
    };
    let undecided = shard.context.list_transactions().await?.into_iter();
    status.transactions = undecided.take(TRANSACTIONS_SHOWN).map(describe).collect();
    if let Some(request) = to_owner
        && within(OWNER_WAIT_MAX, request.answer(shard, &mut None, body, response)).await
            == Some(true)
        && let Ok(owners) = serde_json::from_slice(response.body())
    {
        status.include_owners(owners);
    }
    status.keep_what_is_for(account);
    response.json(Status::Ok, &status);
    Ok(())
}

/// Of this process alone, so that a sum over a cluster counts nothing twice.
pub(super) async fn metrics(shard: &Shard, response: &mut Response) -> Result<(), Stopped> {
    let mut status = gather(&shard.context).await?;
    if let Some(owner) = shard.context.role.membership().and_then(|member| member.owner_here())
        && let Ok(owners) = gather(&owner).await
    {
        status.include_owners(owners);
    }
    let text = status.metrics().expect("writing to a string cannot fail");
    response.text("text/plain; version=0.0.4; charset=utf-8", &text);
    Ok(())
}

async fn gather(context: &Context) -> Result<NodeStatus, Stopped> {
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
        disks: context.disks.measure(&context.pool).await,
        cluster: context.role.membership().map(|member| member.status()),
        replicas: context.replicas.status(),
        transactions: Vec::new(),
        shards,
        coordinator: context.coordinator.call(ToCoordinator::Status).await?,
    })
}
