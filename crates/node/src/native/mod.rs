//! The server of the native protocol, which `docs/native-protocol.md` specifies.
//!
//! A connection belongs to one writer, and moves to that writer's shard when it is greeted. So
//! its writes are checked against the writer's sequence and logged without crossing cores.

mod inbound;
mod link;
mod relay;
mod requests;
mod session;
mod writers;
mod writes;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_rustls::TlsAcceptor;
use millrace_core::WriterId;
use millrace_protocol::{Fault, FrameError, Message};

use self::inbound::Inbound;
use self::link::Link;
use self::session::Session;
pub(crate) use self::writers::Writers;
use crate::messages::{Arrival, ToShard};
use crate::runtime::socket::{Stream, patiently};
use crate::runtime::{Accepted, TcpStream, adopt, within};
use crate::shard::{Shard, TOO_MANY_CONNECTIONS};
use crate::users;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a connection ends, other than by the client's choice.
enum Ending {
    /// The client is told.
    Refused(Fault, String),
    /// Nothing more can be said.
    Silent,
}

impl Ending {
    fn protocol(cause: impl ToString) -> Self {
        Self::Refused(Fault::Protocol, cause.to_string())
    }
}

impl From<FrameError> for Ending {
    fn from(error: FrameError) -> Self {
        Self::protocol(error)
    }
}

/// Serves one connection until it closes. `writer` is set if another shard has read its greeting.
pub(crate) async fn serve(shard: Rc<Shard>, stream: Accepted, writer: Option<WriterId>) {
    if let Some(membership) = shard.context.role.membership() {
        return Box::pin(relay::to_owner(&shard, membership, stream)).await;
    }
    let (Some(seat), Ok(spare)) = (shard.seat_connection(), stream.try_clone()) else { return };
    let stream = match (adopt(stream), &shard.context.tls, writer) {
        (socket, Some(acceptor), None) => {
            match patiently(GREETING_TIMEOUT, Box::pin(accept(acceptor, socket))).await {
                Ok(stream) => stream,
                Err(error) => return tracing::debug!(%error, "a TLS handshake failed"),
            }
        }
        (socket, ..) => Stream::Plain(socket),
    };
    let can_move = matches!(stream, Stream::Plain(_));
    let link = Link::new(shard.clone(), stream);
    let mut inbound = Inbound::new(link.clone());
    let greeted = match writer {
        _ if !seat.is_served => Err(Ending::Refused(Fault::TryAgain, TOO_MANY_CONNECTIONS.into())),
        Some(writer) => Ok(writer),
        None => within(GREETING_TIMEOUT, greet(&shard, &mut inbound, can_move))
            .await
            .unwrap_or_else(|| Err(Ending::protocol("no Hello came"))),
    };
    if let Ok(writer) = greeted
        && let owner = shard.context.slots.owner(writer.slot())
        && owner != shard.index
    {
        let arrival = ToShard::Connection(spare, Arrival::Writer(writer));
        return shard.context.shards[owner].send(arrival).await;
    }
    drop(spare);
    let conversation = async { Session::run(&link, inbound, greeted?).await };
    link.run(conversation).await;
}

/// With TLS if the client starts so.
async fn accept(acceptor: &TlsAcceptor, socket: TcpStream) -> io::Result<Stream> {
    let mut start = [0; 6];
    socket.peek(&mut start).await?;
    Ok(match start {
        // A handshake record with a ClientHello. A frame has an `R` in the last place.
        [22, 3, .., 1] => Stream::Tls(Box::new(acceptor.accept(socket).await?.into())),
        _ => Stream::Plain(socket),
    })
}

async fn greet(shard: &Shard, inbound: &mut Inbound, can_move: bool) -> Result<WriterId, Ending> {
    let hello = inbound.receive_exactly_one().await?;
    match hello.frame()?.message {
        Message::Hello { user, password, .. }
            if !users::is_known(user.as_bytes(), password.as_bytes()) =>
        {
            Err(Ending::Refused(Fault::Denied, "connect as root with an empty password".into()))
        }
        Message::Hello { writer: Some(_), .. } if !can_move => {
            Err(Ending::protocol("over TLS, each connection is a new writer"))
        }
        Message::Hello { writer, .. } => Ok(writer.unwrap_or_else(|| shard.new_writer_id())),
        _ => Err(Ending::protocol("the first message must be Hello")),
    }
}
