//! Which endpoint a request is for, and whether it may use it.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use super::admin;
use super::body::Body;
use super::head::{Head, Rejection};
use super::response::{Response, Status};
use super::stream_load::{self, StreamLoad};
use crate::shard::Shard;

/// All that is needed of a request's head, which is gone once its body is read.
pub(super) enum Route {
    StreamLoad(StreamLoad),
    LoadState { database: String, label: Option<String> },
    Sql { database: Option<String> },
    Health,
    Metrics,
    Status,
    Rejected(Rejection),
}

fn decode(segment: &str) -> Cow<'_, str> {
    if segment.contains('%') {
        percent_decode_str(segment).decode_utf8_lossy()
    } else {
        segment.into()
    }
}

/// With no users configured, the only account is `root` with an empty password.
fn is_authorized(head: &Head<'_>) -> bool {
    let Some((scheme, encoded)) =
        head.header("authorization").and_then(|value| value.split_at_checked(6))
    else {
        return false;
    };
    let mut credentials = [0; 16];
    let length = BASE64_STANDARD.decode_slice(encoded.trim_ascii(), &mut credentials).unwrap_or(0);
    scheme.eq_ignore_ascii_case(b"Basic ") && &credentials[..length] == b"root:"
}

impl Route {
    pub fn of(shard: &Shard, head: &Head<'_>) -> Self {
        const READ: &str = "GET, HEAD";
        let query = |name: &str| {
            let mut pairs = form_urlencoded::parse(head.query.as_bytes());
            pairs
                .find(|(key, value)| key == name && !value.is_empty())
                .map(|(_, value)| value.into_owned())
        };
        let mut segments = head.path.split('/').filter(|segment| !segment.is_empty());
        let (methods, route) = match [(); 5].map(|()| segments.next()) {
            [Some("api"), Some(database), Some(table), Some("_stream_load"), None] => (
                "PUT, POST",
                Self::StreamLoad(StreamLoad::new(shard, &decode(database), &decode(table), head)),
            ),
            [Some("api"), Some(database), Some("get_load_state"), None, _] => {
                (READ, Self::LoadState { database: decode(database).into(), label: query("label") })
            }
            [Some("api"), Some("sql"), None, ..] => (
                "POST",
                Self::Sql {
                    database: head.header("db").map(|name| String::from_utf8_lossy(name).into()),
                },
            ),
            [Some("api"), Some("health"), None, ..] => (READ, Self::Health),
            [Some("api"), Some("status"), None, ..] => (READ, Self::Status),
            [Some("metrics"), None, ..] => (READ, Self::Metrics),
            _ => {
                return Self::Rejected((
                    Status::NotFound,
                    format!("there is no endpoint {}", head.path),
                ));
            }
        };
        if !methods.split(',').any(|method| method.trim_ascii() == head.method) {
            return Self::Rejected((
                Status::MethodNotAllowed(methods),
                format!("this endpoint takes {methods}"),
            ));
        }
        if !matches!(route, Self::Health | Self::Metrics) && !is_authorized(head) {
            let cause = "Access denied: use HTTP Basic as root with an empty password";
            return Self::Rejected((Status::Unauthorized, cause.into()));
        }
        route
    }

    /// Returns false if there is no true answer to give, and the connection is to be dropped.
    pub async fn answer(self, shard: &Shard, body: &mut Body<'_>, response: &mut Response) -> bool {
        match self {
            Self::StreamLoad(load) => load.answer(shard, body, response).await,
            // Boxed, so that the task of each connection need not be large enough for them all.
            other => Box::pin(other.answer_rare(shard, body, response)).await,
        }
    }

    async fn answer_rare(
        self,
        shard: &Shard,
        body: &mut Body<'_>,
        response: &mut Response,
    ) -> bool {
        let outcome = match self {
            Self::StreamLoad(load) => return load.answer(shard, body, response).await,
            Self::LoadState { database, label } => {
                stream_load::load_state(shard, &database, label, response).await
            }
            Self::Sql { database } => admin::sql(shard, database.as_deref(), body, response).await,
            Self::Metrics => admin::metrics(shard, response).await,
            Self::Status => admin::status(shard, response).await,
            Self::Health => {
                admin::health(shard, response);
                Ok(())
            }
            Self::Rejected((status, cause)) => {
                response.fail(status, &cause);
                Ok(())
            }
        };
        outcome.is_ok()
    }
}
