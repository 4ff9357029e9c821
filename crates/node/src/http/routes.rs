//! Which endpoint a request is for, and whether it may use it.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::body::Body;
use super::forward::{Forward, Upstream};
use super::head::{Head, Rejection};
use super::labels::{self, NamedLabel};
use super::load::{LoadRequest, Mode};
use super::login::Login;
use super::response::{Response, Status};
use super::transactions::{Step, TransactionCall, required};
use super::{admin, commands, status};
use crate::access::{Account, Right, WHOLE_NODE};
use crate::cluster::{Membership, Target};
use crate::load::Refusal;
use crate::runtime::mailbox::Stopped;
use crate::shard::Shard;

const READ: &str = "GET, HEAD";
const WRITE: &str = "PUT, POST";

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
    Transaction(TransactionCall, Arc<Account>),
    ErrorLog(String),
    Nodes,
    Table {
        database: String,
        table: String,
    },
    /// With the default database.
    Sql(Option<String>, Arc<Account>),
    Replica(String),
    Duplication(String),
    Snapshot(String),
    Health,
    Metrics,
    /// In a cluster, with the request for the owner's part.
    Status(Option<Forward>, Arc<Account>),
    Page,
    Rejected(Rejection),
}

fn decode(segment: &str) -> Cow<'_, str> {
    if segment.contains('%') {
        percent_decode_str(segment).decode_utf8_lossy()
    } else {
        segment.into()
    }
}

/// The ways in which an endpoint lets a request in, given the methods that it takes.
struct Guard<'a> {
    head: &'a Head<'a>,
    login: &'a Login,
}

impl<'a> Guard<'a> {
    fn anyone(&self, methods: &'static str) -> Result<(), Rejection> {
        if !methods.split(',').any(|method| method.trim_ascii() == self.head.method) {
            return Err((
                Status::MethodNotAllowed(methods),
                format!("this endpoint takes {methods}"),
            ));
        }
        // Browsers name the origin of all that is no plain read, and may add the operator's password.
        match methods == READ || self.head.header("origin").is_none() {
            true => Ok(()),
            false => Err((
                Status::Forbidden,
                "a web page may not write; this request has an Origin".into(),
            )),
        }
    }

    fn any_user(&self, methods: &'static str) -> Result<&'a Arc<Account>, Rejection> {
        self.anyone(methods)?;
        self.login.account.as_ref().map_err(|refusal| match refusal {
            Refusal::Denied(cause) => (Status::Unauthorized, format!("Access denied: {cause}")),
            other => (Status::Unavailable, other.to_string()),
        })
    }

    fn user_with(
        &self,
        methods: &'static str,
        right: Right,
        database: &str,
    ) -> Result<&'a Arc<Account>, Rejection> {
        let account = self.any_user(methods)?;
        let checked = account.check(right, database).map(|()| account);
        checked.map_err(|cause| (Status::Forbidden, format!("Access denied: {cause}")))
    }

    fn writer(&self, methods: &'static str, database: &str) -> Result<&'a Arc<Account>, Rejection> {
        self.user_with(methods, Right::Write, database)
    }

    /// Without that header the call is refused in its own way.
    fn writer_by_header(&self) -> Result<&'a Arc<Account>, Rejection> {
        required(self.head, "db")
            .map_or_else(|_| self.any_user(WRITE), |database| self.writer(WRITE, database))
    }
}

impl Route {
    pub fn of(shard: &Shard, head: &Head<'_>, login: &Login) -> Self {
        let route = Self::find(shard, &Guard { head, login });
        let route = route.unwrap_or_else(|rejection| Self::Other(Endpoint::Rejected(rejection)));
        let target = shard.context.role.membership().and_then(|member| route.target(shard, member));
        target.map_or(route, |target| Self::Forward(Forward::new(target, head)))
    }

    fn find(shard: &Shard, guard: &Guard<'_>) -> Result<Self, Rejection> {
        let head = guard.head;
        let mut segments = head.path.split('/').filter(|segment| !segment.is_empty());
        Ok(match [(); 5].map(|()| segments.next()) {
            [
                Some("api"),
                Some(database),
                Some(table),
                Some(name @ ("_stream_load" | "ingest")),
                None,
            ] => {
                let (database, mode) =
                    (decode(database), if name == "ingest" { Mode::Ingest } else { Mode::Plain });
                let account = guard.writer(WRITE, &database)?;
                Self::Load(LoadRequest::new(shard, account, mode, &database, &decode(table), head))
            }
            [Some("api"), Some("transaction"), Some("load"), None, _] => {
                let account = guard.writer_by_header()?;
                match required(head, "db")
                    .and_then(|database| Ok((database, required(head, "table")?)))
                {
                    Ok((database, table)) => Self::Load(LoadRequest::new(
                        shard,
                        account,
                        Mode::Transaction,
                        database,
                        table,
                        head,
                    )),
                    Err(cause) => Self::Other(Endpoint::Transaction(
                        TransactionCall::refused(shard, cause, head),
                        account.clone(),
                    )),
                }
            }
            other => Self::Other(Endpoint::find(shard, other, guard)?),
        })
    }

    /// `None` if this node of a cluster can answer by itself.
    fn target(&self, shard: &Shard, membership: &Membership) -> Option<Target> {
        use Endpoint::*;
        match self {
            Self::Load(load) => load.needs_owner(shard).then_some(Target::OwnerHttp),
            Self::Other(LoadState(NamedLabel { label: Some(label), .. })) => {
                membership.keeper_of(label)
            }
            Self::Other(Cancel(_) | Transaction(..) | Sql(..)) => Some(Target::OwnerHttp),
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
    fn find(
        shard: &Shard,
        segments: [Option<&str>; 5],
        guard: &Guard<'_>,
    ) -> Result<Self, Rejection> {
        let head = guard.head;
        let query = |name: &str| {
            let mut pairs = form_urlencoded::parse(head.query.as_bytes());
            pairs
                .find(|(key, value)| key == name && !value.is_empty())
                .map(|(_, value)| value.into_owned())
        };
        let transaction = |step| {
            let call = |account: &Arc<_>| {
                Self::Transaction(
                    TransactionCall::starrocks(shard, account, step, head),
                    account.clone(),
                )
            };
            guard.writer_by_header().map(call)
        };
        let node_admin = || guard.user_with("POST", Right::Admin, WHOLE_NODE);
        let segments: Vec<_> = segments.into_iter().flatten().map(decode).collect();
        match segments.iter().map(Cow::as_ref).collect::<Vec<_>>()[..] {
            ["api", database, "get_load_state"] => {
                guard.writer(READ, database)?;
                Ok(Self::LoadState(NamedLabel { database: database.into(), label: query("label") }))
            }
            ["api", database, label_or_table, "_cancel"] => {
                guard.writer(WRITE, database)?;
                let label = query("label").or_else(|| Some(label_or_table.into()));
                Ok(Self::Cancel(NamedLabel { database: database.into(), label }))
            }
            ["api", "transaction", "begin"] => transaction(Step::Begin),
            ["api", "transaction", "prepare"] => transaction(Step::Prepare),
            ["api", "transaction", "commit"] => transaction(Step::Commit),
            ["api", "transaction", "rollback"] => transaction(Step::Rollback),
            ["api", database, "_stream_load_2pc"] | ["api", database, _, "_stream_load_2pc"] => {
                let account = guard.writer(WRITE, database)?.clone();
                Ok(Self::Transaction(TransactionCall::doris(shard, database, head), account))
            }
            ["api", "_load_error_log"] => {
                guard.anyone(READ).map(|()| Self::ErrorLog(query("file").unwrap_or_default()))
            }
            ["api", _, _, "_stream_load_meta"] => guard.any_user(READ).map(|_| Self::Nodes),
            ["api", database, table, "_definition"] => {
                guard.writer(READ, database)?;
                Ok(Self::Table { database: database.into(), table: table.into() })
            }
            ["api", "sql"] => {
                let database = head.header("db").map(|name| String::from_utf8_lossy(name).into());
                Ok(Self::Sql(database, guard.any_user("POST")?.clone()))
            }
            ["api", "_replicas", name] if head.method != "GET" => {
                node_admin().map(|_| Self::Replica(name.into()))
            }
            ["api", "_duplications", name] if head.method != "GET" => {
                node_admin().map(|_| Self::Duplication(name.into()))
            }
            ["api", database, "snapshot"] => {
                guard.writer(READ, database).map(|_| Self::Snapshot(database.into()))
            }
            ["api", "health" | "bootstrap"] => guard.anyone(READ).map(|()| Self::Health),
            ["api", "status"] => {
                let to_owner =
                    shard.context.role.node().map(|_| Forward::new(Target::OwnerHttp, head));
                Ok(Self::Status(to_owner, guard.any_user(READ)?.clone()))
            }
            ["metrics"] => guard.anyone(READ).map(|()| Self::Metrics),
            [] => guard.any_user(READ).map(|_| Self::Page),
            _ => Err((Status::NotFound, format!("there is no endpoint {}", head.path))),
        }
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
            Self::Transaction(call, account) => call.answer(shard, &account, response).await?,
            Self::ErrorLog(name) => labels::error_log(shard, &name, response).await,
            Self::Nodes => admin::nodes(body.node_address(shard), response),
            Self::Table { database, table } => admin::table(shard, &database, &table, response),
            Self::Sql(database, account) => {
                admin::sql(shard, &account, database, body, response).await?
            }
            Self::Replica(name) => commands::replica(shard, name, body, response).await,
            Self::Duplication(name) => commands::duplication(shard, name, body, response).await,
            Self::Snapshot(database) => commands::snapshot(shard, database, response).await?,
            Self::Health => admin::health(shard, response),
            Self::Metrics => status::metrics(shard, response).await?,
            Self::Status(owner, account) => {
                status::json(shard, &account, owner, body, response).await?
            }
            Self::Page => status::page(response),
            Self::Rejected((status, cause)) => response.fail(status, &cause),
        }
        Ok(())
    }
}
