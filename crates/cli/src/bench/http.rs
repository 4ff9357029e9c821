//! Stream Loads, one at a time on each connection.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use memchr::memmem;

use super::drive::{Answer, Driver};
use super::sockets::{Output, Sockets, Taken};

/// It takes heads and bodies in turn, again and again.
pub struct Loads {
    pub sockets: Sockets,
    /// For each table, the request line and the headers that never change.
    pub heads: Vec<String>,
    pub bodies: Vec<Bytes>,
    pub has_labels: bool,
    pub sent: usize,
}

impl Driver for Loads {
    fn send(&mut self, connection: usize) -> anyhow::Result<()> {
        let Output { head, body } = self.sockets.output(connection);
        *body = self.bodies[self.sent % self.bodies.len()].clone();
        head.extend_from_slice(self.heads[self.sent % self.heads.len()].as_bytes());
        if self.has_labels {
            write!(head, "label: bench-{}\r\n", self.sent)?;
        }
        self.sent += 1;
        Ok(write!(head, "Content-Length: {}\r\n\r\n", body.len())?)
    }

    fn receive(
        &mut self,
        patience: Duration,
        answers: &mut Vec<(usize, Answer)>,
    ) -> anyhow::Result<()> {
        self.sockets.exchange(patience, |connection, input| {
            let Some((body, taken)) = parse_reply(input)? else { return Ok(Taken::Bytes(0)) };
            let says = |text: &str| memmem::find(body, text.as_bytes()).is_some();
            let is_done = says(r#""Status":"Success""#);
            ensure!(
                is_done || says("overloaded"),
                "a load failed: {}",
                String::from_utf8_lossy(body).trim()
            );
            answers.push((
                connection,
                if is_done { Answer::Acknowledged } else { Answer::Overloaded },
            ));
            Ok(taken)
        })
    }
}

/// The body, once all of it has come.
fn parse_reply(input: &[u8]) -> anyhow::Result<Option<(&[u8], Taken)>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_size) = response.parse(input)? else { return Ok(None) };
    let header = |name| response.headers.iter().find(|each| each.name.eq_ignore_ascii_case(name));
    let length = header("content-length").context("a reply has no Content-Length")?;
    let is_last = header("connection").is_some_and(|each| each.value == b"close");
    let body = input[head_size..].get(..str::from_utf8(length.value)?.parse()?);
    Ok(body.map(|body| {
        (body, if is_last { Taken::Last } else { Taken::Bytes(head_size + body.len()) })
    }))
}
