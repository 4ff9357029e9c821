//! What a connection of either protocol goes through first: the limit on them, TLS and logging in.

use std::cell::Cell;
use std::sync::Arc;

use super::Shard;
use crate::access::Account;
use crate::load::Refusal;
use crate::messages::Arrival;
use crate::runtime::socket::Stream;
use crate::runtime::turns::Turns;
use crate::runtime::{Accepted, adopt, within};

/// Past this many at once, a connection over the limit is closed without being told why.
const REFUSALS_MAX: usize = 64;

pub(super) struct Connections {
    pub served: Cell<usize>,
    refused: Cell<usize>,
    /// So that guesses do not take all the side threads.
    password_turns: Turns,
}

impl Default for Connections {
    fn default() -> Self {
        Self { served: 0.into(), refused: 0.into(), password_turns: Turns::new(1) }
    }
}

/// Counts one connection until it is dropped.
pub(crate) struct Seat<'a> {
    count: &'a Cell<usize>,
    /// Set if the client is only to be told so.
    pub refusal: Option<Refusal>,
}

impl Shard {
    /// `None` if the connection is to be closed at once.
    pub fn seat_connection(&self) -> Option<Seat<'_>> {
        let Connections { served, refused, .. } = &self.connections;
        let limit = self.context.config.connections_max.div_ceil(self.context.slots.shards());
        let is_served = served.get() < limit;
        let count = if is_served { served } else { refused };
        count.update(|count| count + 1);
        let refusal =
            (!is_served).then_some(Refusal::Overloaded("the node has too many connections"));
        Some(Seat { count, refusal }).filter(|_| is_served || count.get() <= REFUSALS_MAX)
    }

    /// The same, and the connection after any handshake.
    pub async fn admit_connection(
        &self,
        socket: Accepted,
        arrival: Arrival,
    ) -> Option<(Seat<'_>, Stream)> {
        let (mut seat, socket) = (self.seat_connection()?, adopt(socket));
        let Some(tls) = self.context.gate.tls().filter(|_| arrival != Arrival::InProcess) else {
            return Some((seat, Stream::Plain(socket)));
        };
        let stream = Box::pin(Stream::server(socket, tls.server)).await;
        let stream =
            stream.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok()?;
        if matches!(stream, Stream::Plain(_)) {
            seat.refusal = Some(Refusal::Denied("this node takes only TLS".into()));
        }
        Some((seat, stream))
    }

    pub async fn log_in(&self, user: &[u8], password: &[u8]) -> Result<Arc<Account>, Refusal> {
        let gate = &self.context.gate;
        if let Some(account) = gate.recognize(user, password) {
            return Ok(account);
        } else if !gate.has_users() {
            return Err(Refusal::Denied("this node has only root, with an empty password".into()));
        }
        let turn = within(self.admission_wait(), self.connections.password_turns.take()).await;
        let _turn = turn.ok_or(Refusal::Overloaded("too many passwords are being checked"))?;
        let (gate, user, password) = (gate.clone(), user.to_vec(), password.to_vec());
        let account = self.context.pool.run(move || gate.verify(&user, &password)).await;
        account.ok_or_else(|| Refusal::Denied("the user or the password is wrong".into()))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.count.update(|count| count - 1);
    }
}
