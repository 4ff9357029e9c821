//! The two protocols, as far as the simulation's clients need them. `None` is a lost connection.

use std::time::Duration;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use millrace_protocol::{Encoder, Frame, Frames, Message};
use serde_json::Value;

use super::network::{TcpStream, dial};
use super::scheduler::{count, draw_delay, sleep};
use super::site::{http_address, native_address};
use crate::runtime::within;

const PATIENCE: Duration = Duration::from_secs(3);

pub(super) async fn pause_before_retry() {
    count("retries", 1);
    sleep(Duration::from_millis(100) + draw_delay(Duration::from_secs(1))).await;
}

#[derive(Clone)]
pub(super) struct Request {
    pub site: usize,
    pub path: String,
    /// Each ends with CRLF.
    pub headers: String,
    pub body: String,
    /// Whether it is harmless that it arrives again at any later time.
    pub may_repeat: bool,
}

impl Request {
    pub fn new(site: usize, path: impl Into<String>, body: impl Into<String>) -> Self {
        Self {
            site,
            path: path.into(),
            headers: String::new(),
            body: body.into(),
            may_repeat: false,
        }
    }

    pub fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub async fn send(&self) -> Option<Value> {
        let Self { site, path, headers, body, may_repeat } = self;
        let (method, size) = (if path.contains('?') { "GET" } else { "POST" }, body.len());
        let request = format!(
            "{method} /api/{path} HTTP/1.1\r\nAuthorization: Basic cm9vdDo=\r\nConnection: close\r\n\
             {headers}Content-Length: {size}\r\n\r\n{body}"
        );
        let exchange = async {
            let (mut stream, mut reply) =
                (dial(http_address(*site), *may_repeat).await.ok()?, String::new());
            stream.write_all(request.as_bytes()).await.ok()?;
            stream.read_to_string(&mut reply).await.ok()?;
            serde_json::from_str(reply.split_once("\r\n\r\n")?.1).ok()
        };
        within(PATIENCE, exchange).await?
    }

    /// Sends it again and again, until `settle` makes something of a reply.
    pub async fn send_until<T>(&self, settle: impl Fn(&Value) -> Option<T>) -> T {
        loop {
            match self.send().await.map(|reply| settle(&reply).ok_or(reply)) {
                Some(Ok(outcome)) => return outcome,
                Some(Err(reply)) => {
                    tracing::info!(self.site, self.path, %reply, "to be sent again")
                }
                None => {}
            }
            pause_before_retry().await;
        }
    }
}

pub(super) struct NativeConnection {
    stream: TcpStream,
    received: Vec<u8>,
}

impl NativeConnection {
    pub async fn open(site: usize) -> Option<Self> {
        Some(Self { stream: dial(native_address(site), false).await.ok()?, received: Vec::new() })
    }

    pub async fn send(&mut self, sequence: u64, message: Message<'_>, payload: &str) -> Option<()> {
        let mut frame = Vec::new();
        Encoder::default().encode(sequence, &message, payload.as_bytes(), &mut frame);
        self.stream.write_all(&frame).await.ok()
    }

    pub async fn receive<T>(&mut self, read: impl FnOnce(Frame<'_>) -> Option<T>) -> Option<T> {
        loop {
            let mut frames = Frames::new(&self.received);
            if let Some(frame) = frames.take().expect("the node's frames are sound") {
                let value = read(frame);
                self.received.drain(..self.received.len() - frames.rest().len());
                return value;
            }
            let mut buffer = [0; 512];
            let size = within(PATIENCE, self.stream.read(&mut buffer))
                .await?
                .ok()
                .filter(|&size| size > 0)?;
            self.received.extend_from_slice(&buffer[..size]);
        }
    }
}
