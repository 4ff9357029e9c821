//! What both servers do with their sockets.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite};
use futures_rustls::TlsStream;
use millrace_machine::machine;

use super::{TcpStream, within, yield_if_needed};

/// The longest silence in the middle of a request or a response.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_TIME_MAX: Duration = Duration::from_secs(60);
const LINGER_BUFFER_SIZE: usize = 32 << 10;

pub(crate) async fn connect(address: SocketAddr, limit: Duration) -> io::Result<TcpStream> {
    patiently(limit, super::connect(address)).await
}

/// A connection of the native protocol.
pub(crate) enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Stream {
    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        Pin::new(match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream,
        })
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_read(context, buffer),
            Self::Tls(stream) => Pin::new(stream).poll_read(context, buffer),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().writer().poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().writer().poll_flush(context)
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().writer().poll_close(context)
    }
}

pub(crate) async fn patiently<T>(
    limit: Duration,
    io: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    within(limit, io).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}

/// Discards what the client still sends, once writing is shut down. Closing with unread input would reset the connection,
/// and a client that sends its whole request first would never see the answer.
pub(crate) async fn linger(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
    let (started, mut buffer) = (machine().now(), vec![0; 64]);
    while patiently(LINGER_SILENCE, stream.read(&mut buffer)).await? > 0
        && machine().since(started) < LINGER_TIME_MAX
    {
        // Only a client that really goes on sending is worth a larger buffer.
        buffer.resize(LINGER_BUFFER_SIZE, 0);
        yield_if_needed().await;
    }
    Ok(())
}
