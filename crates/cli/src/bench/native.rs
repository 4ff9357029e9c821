//! Keeps writes in flight on many native connections, from one thread and with little work, so
//! that the node is what is measured.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write as _};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use millrace_protocol::{Ack, Encoder, Format, Frames, Message, Sum, Write};
use mio::net::TcpStream;
use mio::{Events, Poll};

use super::Tally;
use super::sockets::{await_events, connect};

/// Where writes go, and how many at a time.
pub struct Plan {
    pub table: String,
    pub options: millrace_client::ClientOptions,
    pub connections: usize,
    /// In flight on each connection.
    pub pipeline: usize,
    pub duration: Duration,
}

struct Connection {
    stream: TcpStream,
    unsent: Vec<u8>,
    received: Vec<u8>,
    is_welcome: bool,
    last_sequence: u64,
    /// When each write in flight was made. Durable writes are answered in order.
    started: VecDeque<Instant>,
}

impl Connection {
    fn send(&mut self) -> anyhow::Result<()> {
        while !self.unsent.is_empty() {
            match self.stream.write(&self.unsent) {
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot send a write"),
            }
        }
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8], tally: &mut Tally) -> anyhow::Result<()> {
        loop {
            let count = match self.stream.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                read => read.context("cannot read an answer")?,
            };
            ensure!(count > 0, "the node closed a connection");
            self.received.extend_from_slice(&buffer[..count]);
            if count < buffer.len() {
                break;
            }
        }
        let (mut frames, now) = (Frames::new(&self.received), Instant::now());
        while let Some(frame) = frames.take()? {
            match frame.message {
                Message::Welcome(_) => self.is_welcome = true,
                Message::Done(_) => {
                    let started = self.started.pop_front().context("an answer too many")?;
                    tally.acknowledged += 1;
                    tally.latencies.record((now - started).as_nanos() as u64)?;
                }
                Message::Refused { reason, .. } => bail!("a write failed: {reason}"),
                other => bail!("the node sent {other:?}"),
            }
        }
        self.received.drain(..self.received.len() - frames.rest().len());
        Ok(())
    }
}

/// Sends `bodies` in turn, again and again, each as a write of its own. It starts them for the plan's duration, and waits for the last answer.
pub fn drive(address: &str, plan: &Plan, bodies: &[Bytes]) -> anyhow::Result<Tally> {
    let (mut poll, mut connections) = (Poll::new()?, Vec::new());
    for index in 0..plan.connections {
        connections.push(Connection {
            stream: connect(address, &poll, index)?,
            unsent: Message::Hello {
                user: &plan.options.user,
                password: &plan.options.password,
                writer: None,
            }
            .encode()
            .into(),
            received: Vec::new(),
            is_welcome: false,
            last_sequence: 0,
            started: VecDeque::new(),
        });
    }
    let (mut encoder, mut bodies) = (Encoder::default(), bodies.iter().cycle());
    let (table, format, ack) = (&plan.table, Format::Json, Ack::Durable);
    encoder.set_message(&Message::Write(Write::new(table, format, ack)));
    let (mut events, mut buffer) = (Events::with_capacity(1024), vec![0; 256 << 10]);
    let (mut tally, mut made, start) = (Tally::new()?, 0, Instant::now());
    while tally.elapsed < plan.duration || tally.acknowledged < made {
        await_events(&mut poll, &mut events)?;
        for event in &events {
            let connection = &mut connections[event.token().0];
            connection.receive(&mut buffer, &mut tally)?;
            let now = Instant::now();
            tally.elapsed = now - start;
            let room = plan.pipeline - connection.started.len();
            let goes_on = connection.is_welcome && tally.elapsed < plan.duration;
            for body in bodies.by_ref().take(if goes_on { room } else { 0 }) {
                (connection.last_sequence, made) = (connection.last_sequence + 1, made + 1);
                encoder.frame_head(connection.last_sequence, Sum::of(body), &mut connection.unsent);
                connection.unsent.extend_from_slice(body);
                connection.started.push_back(now);
            }
            connection.send()?;
        }
    }
    Ok(tally)
}
