//! Many connections on one thread, with or without TLS.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes};
use millrace_client::ClientOptions;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

/// Few, so that the node has new requests while the other answers are read.
const EVENTS_PER_TURN: usize = 8;

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

/// What a connection has yet to send.
#[derive(Default)]
pub struct Output {
    pub head: Vec<u8>,
    /// Follows the head, without a copy.
    pub body: Bytes,
}

/// How much of a connection's input has been understood.
pub enum Taken {
    Bytes(usize),
    /// The node takes nothing more on this connection.
    Last,
}

struct Socket {
    stream: Box<dyn Stream>,
    output: Output,
    input: Vec<u8>,
}

impl Socket {
    fn send(&mut self) -> io::Result<()> {
        let Output { head, body } = &mut self.output;
        while head.len() + body.len() > 0 {
            let count = self.stream.write_vectored(&[IoSlice::new(head), IoSlice::new(body)])?;
            body.advance(count.saturating_sub(head.len()));
            head.drain(..count.min(head.len()));
        }
        self.stream.flush()
    }

    /// Returns whether the node has closed its side.
    fn receive(&mut self, buffer: &mut [u8], has_tls: bool) -> io::Result<bool> {
        loop {
            let count = self.stream.read(buffer)?;
            self.input.extend_from_slice(&buffer[..count]);
            // Without TLS a short read has emptied the socket, which saves a call.
            if count == 0 || (count < buffer.len() && !has_tls) {
                return Ok(count == 0);
            }
        }
    }
}

fn unless_blocked<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(T::default()),
        other => other,
    }
}

pub struct Sockets {
    address: String,
    tls: Option<Arc<ClientConfig>>,
    epoll: OwnedFd,
    events: Vec<epoll::Event>,
    all: Vec<Socket>,
    /// Those that have new output.
    unsent: Vec<usize>,
    buffer: Vec<u8>,
}

impl Sockets {
    pub fn connect(address: &str, options: &ClientOptions, count: usize) -> anyhow::Result<Self> {
        let tls = options.tls.then(|| millrace_tls::client_config(options.tls_ca.as_deref()));
        let mut sockets = Self {
            address: address.into(),
            tls: tls.transpose()?,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            events: Vec::with_capacity(EVENTS_PER_TURN),
            all: Vec::new(),
            unsent: Vec::new(),
            buffer: vec![0; 256 << 10],
        };
        sockets.all = (0..count).map(|index| sockets.open(index)).collect::<Result<_, _>>()?;
        Ok(sockets)
    }

    fn open(&self, index: usize) -> anyhow::Result<Socket> {
        let address = &self.address;
        let mut socket =
            TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        let mut session = None;
        if let Some(config) = &self.tls {
            let new = ClientConnection::new(config.clone(), millrace_tls::server_name(address)?)?;
            session.insert(new).complete_io(&mut socket)?;
        }
        socket.set_nonblocking(true)?;
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.epoll, &socket, EventData::new_u64(index as u64), changes)?;
        let stream: Box<dyn Stream> = match session {
            Some(session) => Box::new(StreamOwned::new(session, socket)),
            None => Box::new(socket),
        };
        Ok(Socket { stream, output: Output::default(), input: Vec::new() })
    }

    /// What is added goes out in the next [`Self::exchange`].
    pub fn output(&mut self, index: usize) -> &mut Output {
        if self.all[index].output.head.is_empty() {
            self.unsent.push(index);
        }
        &mut self.all[index].output
    }

    /// Sends what it can, waits for `patience` at most, and shows `take` the input that has grown.
    pub fn exchange(
        &mut self,
        patience: Duration,
        mut take: impl FnMut(usize, &[u8]) -> anyhow::Result<Taken>,
    ) -> anyhow::Result<()> {
        for index in self.unsent.drain(..) {
            unless_blocked(self.all[index].send()).context("cannot send a request")?;
        }
        self.await_events(patience)?;
        while let Some(event) = self.events.pop() {
            let index = event.data.u64() as usize;
            let socket = &mut self.all[index];
            let received = unless_blocked(socket.receive(&mut self.buffer, self.tls.is_some()));
            match take(index, &socket.input)? {
                Taken::Last => self.all[index] = self.open(index)?,
                Taken::Bytes(count) => {
                    let has_ended = received.context("cannot read an answer")?;
                    ensure!(!has_ended, "the node has closed a connection");
                    socket.input.drain(..count);
                    unless_blocked(socket.send()).context("cannot send a request")?;
                }
            }
        }
        Ok(())
    }

    fn await_events(&mut self, patience: Duration) -> anyhow::Result<()> {
        let (at_once, patience) = (Timespec::default(), Timespec::try_from(patience)?);
        if epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&at_once))? == 0 {
            // Unlike epoll's own, this wait is not rounded up to a millisecond. If it is
            // interrupted, the caller comes back.
            let _ = poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Some(&patience));
            epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&at_once))?;
        }
        Ok(())
    }
}
