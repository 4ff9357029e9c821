//! What both servers do with their sockets.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite};
use futures_rustls::TlsStream;
use glommio::net::TcpStream;

use super::within;

/// The longest silence in the middle of a request or a response.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_TIME_MAX: Duration = Duration::from_secs(60);
const LINGER_BUFFER_SIZE: usize = 32 << 10;

/// Hands a socket to this thread's executor.
pub(crate) fn adopt(stream: std::net::TcpStream) -> TcpStream {
    TcpStream::from(socket2::Socket::from(stream))
}

pub(crate) async fn connect(address: SocketAddr, limit: Duration) -> io::Result<TcpStream> {
    let stream = patiently(limit, async { Ok(TcpStream::connect(address).await?) }).await?;
    Ok(stream.set_nodelay(true).map(|()| stream)?)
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
    let (started, mut buffer) = (Instant::now(), vec![0; 64]);
    while patiently(LINGER_SILENCE, stream.read(&mut buffer)).await? > 0
        && started.elapsed() < LINGER_TIME_MAX
    {
        // Only a client that really goes on sending is worth a larger buffer.
        buffer.resize(LINGER_BUFFER_SIZE, 0);
        glommio::yield_if_needed().await;
    }
    Ok(())
}
