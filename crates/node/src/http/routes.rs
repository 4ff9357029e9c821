//! Which endpoint a request is for, and whether it may use it.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use super::admin;
use super::body::Body;
use super::commands;
use super::forward::{Forward, Upstream};
use super::head::{Head, Rejection};
use super::labels::{self, NamedLabel};
use super::load::{LoadRequest, Mode};
use super::response::{Response, Status};
use super::transactions::{Step, TransactionCall, required};
use crate::cluster::{Membership, Target};
use crate::runtime::mailbox::Stopped;
use crate::shard::Shard;
use crate::users;

/// All that is needed of a request's head, which is gone once its body is read.
#[expect(clippy::large_enum_variant, reason = "loads are the requests that must not allocate")]
pub(super) enum Route {
    Load(LoadRequest),
    Other(Endpoint),
    Forward(Forward),
}

pub(super) enum Endpoint {
    LoadState(NamedLabel),
    Cancel(NamedLabel),
    Transaction(TransactionCall),
    ErrorLog(String),
    Nodes,
    Table {
        database: String,
        table: String,
    },
    Sql {
        database: Option<String>,
    },
    Replica(String),
    Duplication(String),
    Snapshot(String),
    Health,
    Metrics,
    /// In a cluster, with the request for the owner's part.
    Status(Option<Forward>),
    Rejected(Rejection),
}

fn decode(segment: &str) -> Cow<'_, str> {
    if segment.contains('%') {
        percent_decode_str(segment).decode_utf8_lossy()
    } else {
        segment.into()
    }
}

fn is_authorized(head: &Head<'_>) -> bool {
    let Some((scheme, encoded)) =
        head.header("authorization").and_then(|value| value.split_at_checked(6))
    else {
        return false;
    };
    let mut credentials = [0; 16];
    let length = BASE64_STANDARD.decode_slice(encoded.trim_ascii(), &mut credentials).unwrap_or(0);
    let mut parts = credentials[..length].splitn(2, |&byte| byte == b':');
    let is_known = parts
        .next()
        .zip(parts.next())
        .is_some_and(|(user, password)| users::is_known(user, password));
    scheme.eq_ignore_ascii_case(b"Basic ") && is_known
}

impl Route {
    pub fn of(shard: &Shard, head: &Head<'_>) -> Self {
        let mut segments = head.path.split('/').filter(|segment| !segment.is_empty());
        let reject = |status, cause| Self::Other(Endpoint::Rejected((status, cause)));
        let (methods, route) = match [(); 5].map(|()| segments.next()) {
            [
                Some("api"),
                Some(database),
                Some(table),
                Some(name @ ("_stream_load" | "ingest")),
                None,
            ] => {
                let mode = if name == "ingest" { Mode::Ingest } else { Mode::Plain };
                (
                    "PUT, POST",
                    Self::Load(LoadRequest::new(
                        shard,
                        mode,
                        &decode(database),
                        &decode(table),
                        head,
                    )),
                )
            }
            [Some("api"), Some("transaction"), Some("load"), None, _] => {
                match required(head, "db")
                    .and_then(|database| Ok((database, required(head, "table")?)))
                {
                    Ok((database, table)) => {
                        let load =
                            LoadRequest::new(shard, Mode::Transaction, database, table, head);
                        ("PUT, POST", Self::Load(load))
                    }
                    Err(cause) => {
                        let call = TransactionCall::refused(shard, cause, head);
                        ("PUT, POST", Self::Other(Endpoint::Transaction(call)))
                    }
                }
            }
            other => match Endpoint::of(shard, other, head) {
                Some((methods, endpoint)) => (methods, Self::Other(endpoint)),
                None => {
                    return reject(Status::NotFound, format!("there is no endpoint {}", head.path));
                }
            },
        };
        if !methods.split(',').any(|method| method.trim_ascii() == head.method) {
            return reject(
                Status::MethodNotAllowed(methods),
                format!("this endpoint takes {methods}"),
            );
        }
        let is_public = matches!(
            route,
            Self::Other(Endpoint::Health | Endpoint::Metrics | Endpoint::ErrorLog(_))
        );
        if !is_public && !is_authorized(head) {
            return reject(
                Status::Unauthorized,
                "Access denied: use HTTP Basic as root with an empty password".into(),
            );
        }
        let target = shard.context.role.membership().and_then(|member| route.target(shard, member));
        target.map_or(route, |target| Self::Forward(Forward::new(target, head)))
    }

    /// `None` if this node of a cluster can answer by itself.
    fn target(&self, shard: &Shard, membership: &Membership) -> Option<Target> {
        use Endpoint::*;
        match self {
            Self::Load(load) => load.needs_owner(shard).then_some(Target::OwnerHttp),
            Self::Other(LoadState(NamedLabel { label: Some(label), .. })) => {
                membership.keeper_of(label)
            }
            Self::Other(Cancel(_) | Transaction(_) | Sql { .. }) => Some(Target::OwnerHttp),
            Self::Other(Replica(_) | Duplication(_) | Snapshot(_)) => Some(Target::OwnerHttp),
            _ => None,
        }
    }

    /// Returns false if there is no true answer to give, and the connection is to be dropped.
    pub async fn answer(
        self,
        shard: &Shard,
        upstream: &mut Option<Upstream>,
        body: &mut Body<'_>,
        response: &mut Response,
    ) -> bool {
        match self {
            Self::Load(load) => load.answer(shard, body, response).await,
            // Boxed, so that the task of each connection need not be large enough for them all.
            Self::Other(endpoint) => Box::pin(endpoint.answer(shard, body, response)).await.is_ok(),
            Self::Forward(forward) => {
                Box::pin(forward.answer(shard, upstream, body, response)).await
            }
        }
    }
}

impl Endpoint {
    /// The endpoint with this path, and the methods that it takes.
    fn of(
        shard: &Shard,
        segments: [Option<&str>; 5],
        head: &Head<'_>,
    ) -> Option<(&'static str, Self)> {
        const READ: &str = "GET, HEAD";
        let query = |name: &str| {
            let mut pairs = form_urlencoded::parse(head.query.as_bytes());
            pairs
                .find(|(key, value)| key == name && !value.is_empty())
                .map(|(_, value)| value.into_owned())
        };
        let transaction =
            |step| ("POST, PUT", Self::Transaction(TransactionCall::starrocks(shard, step, head)));
        let segments: Vec<_> = segments.into_iter().flatten().map(decode).collect();
        Some(match segments.iter().map(Cow::as_ref).collect::<Vec<_>>()[..] {
            ["api", database, "get_load_state"] => (
                READ,
                Self::LoadState(NamedLabel { database: database.into(), label: query("label") }),
            ),
            ["api", database, label_or_table, "_cancel"] => {
                let label = query("label").or_else(|| Some(label_or_table.into()));
                ("POST, PUT", Self::Cancel(NamedLabel { database: database.into(), label }))
            }
            ["api", "transaction", "begin"] => transaction(Step::Begin),
            ["api", "transaction", "prepare"] => transaction(Step::Prepare),
            ["api", "transaction", "commit"] => transaction(Step::Commit),
            ["api", "transaction", "rollback"] => transaction(Step::Rollback),
            ["api", database, "_stream_load_2pc"] | ["api", database, _, "_stream_load_2pc"] => {
                ("PUT, POST", Self::Transaction(TransactionCall::doris(shard, database, head)))
            }
            ["api", "_load_error_log"] => (READ, Self::ErrorLog(query("file").unwrap_or_default())),
            ["api", _, _, "_stream_load_meta"] => (READ, Self::Nodes),
            ["api", database, table, "_definition"] => {
                (READ, Self::Table { database: database.into(), table: table.into() })
            }
            ["api", "sql"] => (
                "POST",
                Self::Sql {
                    database: head.header("db").map(|name| String::from_utf8_lossy(name).into()),
                },
            ),
            ["api", "_replicas", name] if head.method != "GET" => {
                ("POST", Self::Replica(name.into()))
            }
            ["api", "_duplications", name] if head.method != "GET" => {
                ("POST", Self::Duplication(name.into()))
            }
            ["api", database, "snapshot"] => (READ, Self::Snapshot(database.into())),
            ["api", "health" | "bootstrap"] => (READ, Self::Health),
            ["api", "status"] => (
                READ,
                Self::Status(
                    shard.context.role.node().map(|_| Forward::new(Target::OwnerHttp, head)),
                ),
            ),
            ["metrics"] => (READ, Self::Metrics),
            _ => return None,
        })
    }

    async fn answer(
        self,
        shard: &Shard,
        body: &mut Body<'_>,
        response: &mut Response,
    ) -> Result<(), Stopped> {
        match self {
            Self::LoadState(label) => label.state(shard, response).await?,
            Self::Cancel(label) => label.cancel(shard, response).await?,
            Self::Transaction(call) => call.answer(shard, response).await?,
            Self::ErrorLog(name) => labels::error_log(shard, &name, response).await,
            Self::Nodes => admin::nodes(shard, response),
            Self::Table { database, table } => admin::table(shard, &database, &table, response),
            Self::Sql { database } => {
                admin::sql(shard, database.as_deref(), body, response).await?
            }
            Self::Replica(name) => commands::replica(shard, name, body, response).await,
            Self::Duplication(name) => commands::duplication(shard, name, body, response).await,
            Self::Snapshot(database) => commands::snapshot(shard, database, response).await?,
            Self::Health => admin::health(shard, response),
            Self::Metrics => admin::metrics(shard, response).await?,
            Self::Status(owner) => admin::status(shard, owner, body, response).await?,
            Self::Rejected((status, cause)) => response.fail(status, &cause),
        }
        Ok(())
    }
}
