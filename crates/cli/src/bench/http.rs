//! Keeps one HTTP request in flight on each of many connections, from one thread.

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use memchr::memmem;
use mio::net::TcpStream;
use mio::{Events, Poll, Token};

use super::Tally;
use super::sockets::{await_events, connect};

/// The requests to send.
pub struct Plan {
    /// The request line and the headers that never change.
    pub head: String,
    /// Sent in turn, again and again.
    pub bodies: Vec<Vec<u8>>,
    /// If set, each request has a label of its own that starts so.
    pub label_prefix: Option<String>,
    pub connections: usize,
    pub duration: Duration,
}

struct Connection<'a> {
    stream: TcpStream,
    head: Vec<u8>,
    body: &'a [u8],
    written: usize,
    started: Instant,
    reply: Vec<u8>,
}

impl<'a> Connection<'a> {
    fn begin(&mut self, plan: &'a Plan, number: usize) -> anyhow::Result<()> {
        self.body = &plan.bodies[number % plan.bodies.len()];
        self.head.clear();
        self.head.extend_from_slice(plan.head.as_bytes());
        if let Some(prefix) = &plan.label_prefix {
            write!(self.head, "label: {prefix}{number}\r\n")?;
        }
        write!(self.head, "Content-Length: {}\r\n\r\n", self.body.len())?;
        (self.written, self.started) = (0, Instant::now());
        self.reply.clear();
        self.write()
    }

    fn write(&mut self) -> anyhow::Result<()> {
        while self.written < self.head.len() + self.body.len() {
            let head = &self.head[self.written.min(self.head.len())..];
            let body = &self.body[self.written.saturating_sub(self.head.len())..];
            match self.stream.write_vectored(&[IoSlice::new(head), IoSlice::new(body)]) {
                Ok(count) => self.written += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot send a request"),
            }
        }
        Ok(())
    }

    /// The reply's body, once all of it has come, and whether the server closes after it.
    fn read(&mut self, buffer: &mut [u8]) -> anyhow::Result<Option<(&[u8], bool)>> {
        match self.stream.read(buffer) {
            Ok(0) => bail!("the node closed a connection without a reply"),
            Ok(count) => self.reply.extend_from_slice(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error).context("cannot read a reply"),
        }
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head_size) = response.parse(&self.reply)? else {
            return Ok(None);
        };
        let header =
            |name| response.headers.iter().find(|each| each.name.eq_ignore_ascii_case(name));
        let length = header("content-length").context("a reply has no Content-Length")?;
        let body = self.reply[head_size..].get(..str::from_utf8(length.value)?.parse()?);
        Ok(body.map(|body| (body, header("connection").is_some_and(|each| each.value == b"close"))))
    }
}

/// Starts requests for the plan's duration, and waits for the last reply.
pub fn drive(address: &str, plan: &Plan) -> anyhow::Result<Tally> {
    let mut poll = Poll::new()?;
    let mut connections = Vec::new();
    for index in 0..plan.connections {
        let (stream, started) = (connect(address, &poll, index)?, Instant::now());
        connections.push(Connection {
            stream,
            head: Vec::new(),
            body: &[],
            written: 0,
            started,
            reply: Vec::new(),
        });
    }
    let (success, overload) =
        (memmem::Finder::new(r#""Status":"Success""#), memmem::Finder::new("overloaded"));
    let mut tally = Tally::new()?;
    let (mut events, mut buffer) = (Events::with_capacity(1024), vec![0; 64 << 10]);
    let start = Instant::now();
    connections
        .iter_mut()
        .enumerate()
        .try_for_each(|(number, connection)| connection.begin(plan, number))?;
    let (mut sent, mut in_flight) = (plan.connections, plan.connections);
    while in_flight > 0 {
        await_events(&mut poll, &mut events)?;
        for event in &events {
            let Token(index) = event.token();
            let connection = &mut connections[index];
            let started = connection.started;
            let reply = if event.is_readable() { connection.read(&mut buffer)? } else { None };
            let Some((reply, closes)) = reply else {
                connection.write()?;
                continue;
            };
            if success.find(reply).is_some() {
                tally.acknowledged += 1;
                tally.latencies.record(started.elapsed().as_nanos() as u64)?;
            } else {
                ensure!(
                    overload.find(reply).is_some(),
                    "a load failed: {}",
                    String::from_utf8_lossy(reply).trim()
                );
                tally.overloaded += 1;
            }
            tally.elapsed = start.elapsed();
            if tally.elapsed >= plan.duration {
                poll.registry().deregister(&mut connection.stream)?;
                in_flight -= 1;
                continue;
            }
            if closes {
                connection.stream = connect(address, &poll, index)?;
            }
            connection.begin(plan, sent)?;
            sent += 1;
        }
    }
    Ok(tally)
}
