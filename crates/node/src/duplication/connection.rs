//! One shard's connection to another site.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use millrace_protocol::{Encoder, Frames, Message, Sum};
use millrace_tls::{ClientConfig, client_config};

use super::DuplicationSettings;
use crate::runtime::TcpStream;
use crate::runtime::socket::{self, Stream, patiently};
use crate::sink::SinkError;

/// A target that is at work says so several times within this.
const SILENCE_MAX: Duration = Duration::from_secs(10);
const READ_SIZE: usize = 16 << 10;

/// The way to a target.
pub(crate) struct Route {
    pub settings: DuplicationSettings,
    addresses: Vec<SocketAddr>,
    tls: Option<Arc<ClientConfig>>,
}

impl Route {
    /// Looks the host up and reads any certificates, so it blocks.
    pub fn find(settings: DuplicationSettings) -> Result<Self, SinkError> {
        let (host, port) = settings.host_and_port()?;
        let addresses =
            (host, port).to_socket_addrs().map_err(|error| format!("{host}: {error}"))?.collect();
        let authority = settings.tls_ca.as_deref();
        let tls =
            (settings.tls || authority.is_some()).then(|| client_config(authority)).transpose()?;
        Ok(Self { settings, addresses, tls })
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for &address in &self.addresses {
            outcome = socket::connect(address, SILENCE_MAX).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

/// After an error it is of no further use.
pub(super) struct Connection {
    stream: Stream,
    encoder: Encoder,
    received: Vec<u8>,
}

fn lost(error: io::Error) -> SinkError {
    format!("the connection to the target failed: {error}").into()
}

impl Connection {
    pub async fn open(route: &Route) -> Result<Self, SinkError> {
        let plain = route.connect().await.map_err(lost)?;
        let stream = Stream::client(plain, route.tls.clone(), &route.settings.to).await.map_err(|error| {
            format!("TLS failed; does the target have a [tls] certificate that is trusted here? {error}")
        })?;
        let mut connection = Self { stream, encoder: Encoder::default(), received: Vec::new() };
        let DuplicationSettings { user, password, .. } = &route.settings;
        connection
            .send(0, &Message::Hello { user, password: &password.0, writer: None }, &[])
            .await?;
        connection.receive().await.map(|_| connection)
    }

    /// As one that was idle may be, between batches.
    pub async fn is_closed(&mut self) -> bool {
        self.stream.is_spoilt().await
    }

    pub async fn send(
        &mut self,
        sequence: u64,
        message: &Message<'_>,
        payload: &[u8],
    ) -> Result<(), SinkError> {
        let mut head = Vec::new();
        self.encoder.set_message(message);
        self.encoder.frame_head(sequence, Sum::of(payload), &mut head);
        for mut rest in [&head[..], payload] {
            while !rest.is_empty() {
                rest =
                    &rest[patiently(SILENCE_MAX, self.stream.write(rest)).await.map_err(lost)?..];
            }
        }
        patiently(SILENCE_MAX, self.stream.flush()).await.map_err(lost)
    }

    /// The next answer's sequence number and payload. A refusal is an error.
    pub async fn receive(&mut self) -> Result<(u64, Vec<u8>), SinkError> {
        loop {
            let mut frames = Frames::new(&self.received);
            let frame = frames
                .take()
                .map_err(|error| format!("is that the target's native port? {error}"))?;
            let answer = match frame {
                Some(frame) => match frame.message {
                    Message::Refused { reason, .. } => {
                        return Err(format!("the target refuses: {reason}").into());
                    }
                    _ => (frame.sequence, frame.payload.to_vec()),
                },
                None => {
                    self.read_more().await.map_err(lost)?;
                    continue;
                }
            };
            self.received.drain(..self.received.len() - frames.rest().len());
            return Ok(answer);
        }
    }

    async fn read_more(&mut self) -> io::Result<()> {
        let filled = self.received.len();
        self.received.resize(filled + READ_SIZE, 0);
        let count = patiently(SILENCE_MAX, self.stream.read(&mut self.received[filled..])).await?;
        self.received.truncate(filled + count);
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}
