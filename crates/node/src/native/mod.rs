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

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_rustls::rustls::ServerConnection;
use millrace_core::WriterId;
use millrace_protocol::{Fault, FrameError, Message};

use self::inbound::Inbound;
use self::link::Link;
use self::session::Session;
pub(crate) use self::writers::Writers;
use crate::access::Account;
use crate::load::Refusal;
use crate::messages::{Arrival, ToShard};
use crate::runtime::socket::Stream;
use crate::runtime::{Accepted, adopt, within};
use crate::shard::Shard;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// Who a connection is.
struct Greeted {
    writer: WriterId,
    account: Arc<Account>,
}

/// A connection on its way to its writer's shard.
pub(crate) struct Handover {
    socket: Accepted,
    tls: Option<ServerConnection>,
    greeted: Greeted,
}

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

impl From<Refusal> for Ending {
    fn from(refusal: Refusal) -> Self {
        refusal.fault().map_or(Self::Silent, |fault| Self::Refused(fault, refusal.to_string()))
    }
}

/// Serves one connection until it closes, or hands it to its writer's shard.
pub(crate) async fn serve(shard: Rc<Shard>, socket: Accepted, arrival: Arrival) {
    let Ok(spare) = socket.try_clone() else { return };
    let Some((mut seat, stream)) = shard.admit_connection(socket, arrival).await else { return };
    if let Some(membership) = shard.context.role.membership() {
        drop(spare);
        return Box::pin(relay::to_owner(&shard, membership, stream, seat.refusal.take())).await;
    }
    let link = Link::new(shard.clone(), stream);
    let mut inbound = Inbound::new(link.clone());
    let greeted = match seat.refusal.take() {
        Some(refusal) => Err(refusal.into()),
        None => Box::pin(greet(&shard, &mut inbound)).await,
    };
    let owner = |greeted: &Greeted| shard.context.slots.owner(greeted.writer.slot());
    match greeted {
        Ok(greeted) if owner(&greeted) != shard.index => {
            drop(inbound);
            let tls =
                Rc::into_inner(link).expect("nothing else has it yet").into_stream().into_session();
            let mailbox = &shard.context.shards[owner(&greeted)];
            mailbox.send(ToShard::Writer(Handover { socket: spare, tls, greeted }.into())).await;
        }
        greeted => {
            drop(spare);
            link.run(async { Session::run(&link, inbound, greeted?).await }).await;
        }
    }
}

pub(crate) async fn take_over(shard: Rc<Shard>, Handover { socket, tls, greeted }: Handover) {
    let Some(mut seat) = shard.seat_connection() else { return };
    let stream = match tls.zip(shard.context.gate.tls()) {
        Some((session, tls)) => Box::pin(Stream::resume(adopt(socket), tls.server, session)).await,
        None => Ok(Stream::Plain(adopt(socket))),
    };
    let Ok(link) = stream.map(|stream| Link::new(shard.clone(), stream)) else { return };
    let conversation = async {
        seat.refusal.take().map_or(Ok(()), Err)?;
        Session::run(&link, Inbound::new(link.clone()), greeted).await
    };
    link.run(conversation).await;
}

async fn greet(shard: &Shard, inbound: &mut Inbound) -> Result<Greeted, Ending> {
    let hello = within(GREETING_TIMEOUT, inbound.receive_exactly_one()).await;
    let hello = hello.ok_or_else(|| Ending::protocol("no Hello came"))??;
    let Message::Hello { user, password, writer } = hello.frame()?.message else {
        return Err(Ending::protocol("the first message must be Hello"));
    };
    let account = shard.log_in(user.as_bytes(), password.as_bytes()).await?;
    let writer = writer.unwrap_or_else(|| shard.new_writer_id());
    Ok(Greeted { writer, account })
}
