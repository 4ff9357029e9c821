//! Passes a request on to the node of the cluster that can answer it, and its reply back.
//!
//! Nothing is sent twice. If the other node is lost meanwhile, the outcome is unknown, and the
//! client's connection ends without a reply, as it would if it had been to that node.

use std::io::{self, ErrorKind, Write};

use futures_lite::future::{or, poll_once};
use serde_json::json;

use super::body::Body;
use super::connection::Connection;
use super::head::{Framing, Head};
use super::response::{Response, Status};
use crate::cluster::{Membership, Route, Target};
use crate::load::{BodySource, Refusal};
use crate::runtime::yield_if_needed;
use crate::shard::Shard;

const PIECE_SIZE: usize = 128 << 10;
/// A body of this size fits in what the budget allows each connection.
const SMALL_BODY_SIZE: usize = 2 << 10;
const REPLY_SIZE_MAX: usize = 256 << 20;
/// These say how a request crosses one connection.
const HOP_HEADERS: [&str; 4] = ["connection", "content-length", "expect", "transfer-encoding"];

pub(super) struct Forward {
    target: Target,
    /// Without the headers for its body, and the empty line.
    head: Vec<u8>,
}

/// A client's own connection to another node, kept for its next request.
pub(super) struct Upstream {
    connection: Box<Connection>,
    route: Route,
    checked_in_view: Option<u64>,
}

enum Failure {
    /// The other node has not had the whole request.
    Refused(Refusal),
    Unknown,
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Unknown
    }
}

impl Forward {
    pub fn new(target: Target, request: &Head<'_>) -> Self {
        let method = if request.method == "HEAD" { "GET" } else { request.method };
        let mut head =
            format!("{method} {}?{} HTTP/1.1\r\n", request.path, request.query).into_bytes();
        for header in request.headers {
            if !HOP_HEADERS.iter().any(|name| name.eq_ignore_ascii_case(header.name)) {
                head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
        }
        Self { target, head }
    }

    /// Returns false if the outcome is unknown.
    pub async fn answer(
        self,
        shard: &Shard,
        upstream: &mut Option<Upstream>,
        body: &mut Body<'_>,
        response: &mut Response,
    ) -> bool {
        let membership = shard.context.role.membership().expect("only a cluster's node forwards");
        let Some(mut link) = self.connect(shard, membership, upstream.take()).await else {
            let cause = "nothing was done: the node that this is for does not serve just now";
            refuse(response, &Refusal::Unavailable(cause.into()));
            return true;
        };
        let Upstream { connection, route, .. } = &mut link;
        let moved = async {
            membership.until_moved(*route).await;
            Err(Failure::Unknown)
        };
        match or(self.exchange(shard, connection, body, response), moved).await {
            Ok(goes_on) => *upstream = goes_on.then_some(link),
            Err(Failure::Refused(refusal)) => refuse(response, &refusal),
            Err(Failure::Unknown) => return false,
        }
        true
    }

    async fn connect(
        &self,
        shard: &Shard,
        membership: &Membership,
        kept: Option<Upstream>,
    ) -> Option<Upstream> {
        if let Some(mut kept) = kept
            && membership.confirms(kept.route, self.target, &mut kept.checked_in_view)
            && !kept.connection.is_spoilt().await
        {
            return Some(kept);
        }
        let (stream, route) = membership.reach(self.target, shard.admission_wait()).await?;
        let connection = Box::new(Connection::new(stream, &shard.context.config));
        Some(Upstream { connection, route, checked_in_view: None })
    }

    /// Returns whether the connection can take another request.
    async fn exchange(
        self,
        shard: &Shard,
        connection: &mut Connection,
        body: &mut Body<'_>,
        response: &mut Response,
    ) -> Result<bool, Failure> {
        let mut unsent = self.head;
        match body.size() {
            Some(size) => write!(unsent, "Content-Length: {size}\r\n")?,
            None => unsent.extend(b"Transfer-Encoding: chunked\r\n"),
        }
        if body.owes_continue() {
            // The client is spared a body that its head rules out.
            unsent.extend(b"Expect: 100-continue\r\n\r\n");
            connection.write(&std::mem::take(&mut unsent)).await?;
            if let Some(goes_on) = read_reply(connection, response).await? {
                return Ok(goes_on && body.size() == Some(0));
            }
        } else {
            unsent.extend(b"\r\n");
        }
        let sent = send_body(shard, connection, &mut unsent, body).await;
        if let Err(Failure::Refused(_)) = sent {
            // The other node must see a load that is cut off, since that aborts its transaction.
            connection.write(&unsent).await?;
            connection.end_writing().await?;
        }
        let goes_on = read_reply(connection, response).await?.ok_or(Failure::Unknown)?;
        match sent {
            Err(Failure::Refused(refusal)) => Err(Failure::Refused(refusal)),
            sent => Ok(goes_on && sent.is_ok()),
        }
    }
}

/// In the shapes of all endpoints at once.
fn refuse(response: &mut Response, refusal: &Refusal) {
    let status =
        if let Refusal::Invalid(_) = refusal { Status::BadRequest } else { Status::Unavailable };
    let cause = refusal.to_string();
    response.json(
        status,
        &json!({ "Status": "Fail", "Message": cause, "status": "FAILED", "msg": cause }),
    );
}

async fn send_body(
    shard: &Shard,
    connection: &mut Connection,
    unsent: &mut Vec<u8>,
    body: &mut Body<'_>,
) -> Result<(), Failure> {
    let (is_chunked, size) = (body.size().is_none(), body.size().unwrap_or(u64::MAX));
    let piece_size = size.clamp(1, PIECE_SIZE as u64) as usize;
    let _memory = match piece_size > SMALL_BODY_SIZE {
        true => Some(shard.lease_for_no_table(2 * piece_size).await.map_err(Failure::Refused)?),
        false => None,
    };
    let (mut piece, mut sent) = (vec![0; piece_size], 0);
    loop {
        let count = body.read(&mut piece).await.map_err(Failure::Refused)?;
        if is_chunked {
            write!(unsent, "{count:x}\r\n")?;
        }
        unsent.extend_from_slice(&piece[..count]);
        unsent.extend_from_slice(if is_chunked { b"\r\n" } else { b"" });
        connection.write(unsent).await?;
        unsent.clear();
        sent += count as u64;
        if count == 0 || sent == size {
            return Ok(());
        } else if poll_once(connection.receive(true)).await.is_some() {
            // It has refused the request already.
            return Err(Failure::Unknown);
        }
        yield_if_needed().await;
    }
}

/// `None` if it only says to continue. Otherwise, whether the connection stays open.
async fn read_reply(
    connection: &mut Connection,
    response: &mut Response,
) -> Result<Option<bool>, Failure> {
    let (code, framing) = loop {
        if let Some((size, code, framing)) = parse_reply(connection.buffered())? {
            connection.consume(size);
            break (code, framing);
        } else if !connection.receive(true).await? {
            return Err(Failure::Unknown);
        }
    };
    if code == 100 {
        return Ok(None);
    }
    let json = Body::new(connection, &framing).read_to_end(REPLY_SIZE_MAX).await;
    response.relay(code, json.map_err(|_| Failure::Unknown)?);
    Ok(Some(framing.keeps_alive))
}

/// The size of its head, and what that says. `None` if more has to come.
fn parse_reply(bytes: &[u8]) -> io::Result<Option<(usize, u16, Framing)>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut reply = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(size) = reply.parse(bytes).map_err(io::Error::other)? else {
        return Ok(None);
    };
    let head = Head { method: "", path: "", query: "", headers: reply.headers };
    let framing = head.framing(false).map_err(|_| ErrorKind::InvalidData)?;
    Ok(Some((size, reply.code.unwrap_or_default(), framing)))
}
