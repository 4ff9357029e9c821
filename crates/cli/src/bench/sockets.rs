//! Many sockets on one thread.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

const REPLY_TIMEOUT: Duration = Duration::from_secs(600);

/// Its events have `index` as their token.
pub fn connect(address: &str, poll: &Poll, index: usize) -> anyhow::Result<TcpStream> {
    let stream = std::net::TcpStream::connect(address)
        .with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    let mut stream = TcpStream::from_std(stream);
    poll.registry().register(&mut stream, Token(index), Interest::READABLE | Interest::WRITABLE)?;
    Ok(stream)
}

pub fn await_events(poll: &mut Poll, events: &mut Events) -> anyhow::Result<()> {
    match poll.poll(events, Some(REPLY_TIMEOUT)) {
        Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
        polled => polled?,
    }
    ensure!(!events.is_empty(), "no reply for {} s", REPLY_TIMEOUT.as_secs());
    Ok(())
}
