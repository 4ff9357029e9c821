//! Durable native writes, made with so little work that the node is what is measured.

use std::time::Duration;

use anyhow::bail;
use bytes::Bytes;
use millrace_client::ClientOptions;
use millrace_protocol::{Ack, Encoder, Format, Frames, Message, Sum, Write};

use super::drive::{Answer, Driver};
use super::sockets::{Sockets, Taken};

const GREETING_TIMEOUT: Duration = Duration::from_secs(60);

/// It takes tables and bodies in turn, again and again.
pub struct Writes {
    sockets: Sockets,
    /// For each table.
    encoders: Vec<Encoder>,
    bodies: Vec<Bytes>,
    sent: usize,
}

impl Writes {
    pub fn connect(
        (address, options): (&str, &ClientOptions),
        connections: usize,
        tables: &[String],
        bodies: Vec<Bytes>,
    ) -> anyhow::Result<Self> {
        let encoder = |table: &String| {
            let mut encoder = Encoder::default();
            encoder.set_message(&Message::Write(Write::new(table, Format::Json, Ack::Durable)));
            encoder
        };
        let sockets = Sockets::connect(address, options, connections)?;
        let mut writes =
            Self { sockets, encoders: tables.iter().map(encoder).collect(), bodies, sent: 0 };
        let ClientOptions { user, password, .. } = options;
        let (hello, mut welcomes) =
            (Message::Hello { user, password, writer: None }.encode(), Vec::new());
        (0..connections)
            .for_each(|each| writes.sockets.output(each).head.extend_from_slice(&hello));
        while welcomes.len() < connections {
            writes.receive(GREETING_TIMEOUT, &mut welcomes)?;
        }
        Ok(writes)
    }
}

impl Driver for Writes {
    fn send(&mut self, connection: usize) -> anyhow::Result<()> {
        let (body, table) =
            (&self.bodies[self.sent % self.bodies.len()], self.sent % self.encoders.len());
        let output = &mut self.sockets.output(connection).head;
        self.sent += 1;
        self.encoders[table].frame_head(self.sent as u64, Sum::of(body), output);
        output.extend_from_slice(body);
        Ok(())
    }

    fn receive(
        &mut self,
        patience: Duration,
        answers: &mut Vec<(usize, Answer)>,
    ) -> anyhow::Result<()> {
        self.sockets.exchange(patience, |connection, input| {
            let mut frames = Frames::new(input);
            while let Some(frame) = frames.take()? {
                match frame.message {
                    Message::Welcome(_) | Message::Done(_) => {
                        answers.push((connection, Answer::Acknowledged))
                    }
                    Message::Refused { reason, .. } => bail!("a write failed: {reason}"),
                    other => bail!("the node sent {other:?}"),
                }
            }
            Ok(Taken::Bytes(input.len() - frames.rest().len()))
        })
    }
}
