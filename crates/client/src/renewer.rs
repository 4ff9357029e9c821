//! Keeps a client's open transactions alive: one renewal for all, on a thread and a connection of
//! its own, so that no amount of data can delay it.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use millrace_core::{TxnId, lock};
use millrace_protocol::{Encoder, Message};

use crate::Error;
use crate::connection::{Connection, Dialer, send};

/// So that a lease outlasts two renewals that fail.
const RENEWALS_PER_LEASE: u32 = 4;
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(250);

pub(crate) struct Renewer {
    dialer: Dialer,
    /// Each transaction with its number of handles. `None` once the client is closed.
    held: Mutex<Option<BTreeMap<TxnId, usize>>>,
    changed: Condvar,
}

impl Renewer {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, held: Some(BTreeMap::new()).into(), changed: Condvar::new() }
    }

    pub fn hold(&self, txn: TxnId) {
        lock(&self.held).iter_mut().for_each(|held| *held.entry(txn).or_default() += 1);
        self.changed.notify_all();
    }

    pub fn release(&self, txn: TxnId) {
        if let Some(held) = &mut *lock(&self.held)
            && let Some(handles @ 2..) = held.remove(&txn)
        {
            held.insert(txn, handles - 1);
        }
    }

    pub fn close(&self) {
        lock(&self.held).take();
        self.changed.notify_all();
        self.dialer.close();
    }

    /// Waits for `pause`, and then until there is something to renew. Returns the payload.
    fn await_due(&self, pause: Duration) -> Option<Vec<u8>> {
        let paused =
            self.changed.wait_timeout_while(lock(&self.held), pause, |held| held.is_some());
        let held = paused.unwrap_or_else(PoisonError::into_inner).0;
        let held =
            self.changed.wait_while(held, |held| held.as_ref().is_some_and(BTreeMap::is_empty));
        let held = held.unwrap_or_else(PoisonError::into_inner);
        Some(held.as_ref()?.keys().flat_map(|txn| txn.0.to_le_bytes()).collect())
    }

    /// The thread. No failure ends it: the next renewal may well succeed.
    pub fn run(&self) {
        let (mut connection, mut interval, mut pause) = (None, RETRY_PAUSE_MAX, Duration::ZERO);
        for sequence in 1.. {
            let Some(txns) = self.await_due(pause) else { return };
            let mut frame = Vec::new();
            Encoder::default().encode(sequence, &Message::Renew, &txns, &mut frame);
            connection = self.renew(connection, &mut interval, &frame).ok();
            pause =
                if connection.is_some() { Duration::ZERO } else { interval.min(RETRY_PAUSE_MAX) };
        }
    }

    /// Returns when the next renewal is due or, so that a restart is noticed at once, as soon as
    /// the connection ends.
    fn renew(
        &self,
        connection: Option<Connection>,
        interval: &mut Duration,
        frame: &[u8],
    ) -> Result<Connection, Error> {
        let mut connection = match connection {
            Some(connection) => connection,
            None => {
                let (connection, welcome) = self.dialer.dial(None)?;
                *interval = (welcome.lease / RENEWALS_PER_LEASE).max(Duration::from_millis(1));
                connection.set_timeout(Some(*interval)).map(|()| connection)?
            }
        };
        send(&connection.stream, frame)?;
        connection.receive(|_| Ok(()))?;
        connection.await_timeout().map(|()| connection)
    }
}
