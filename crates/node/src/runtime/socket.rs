//! What both servers do with their sockets.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future::poll_once;
use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite};
use futures_rustls::rustls::ServerConnection;
use futures_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use millrace_core::SenderCredit;
use millrace_machine::machine;
use millrace_tls::{ClientConfig, ServerConfig, server_name};

use super::{TcpStream, within, yield_if_needed};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_TIME_MAX: Duration = Duration::from_secs(60);
const LINGER_BUFFER_SIZE: usize = 32 << 10;

/// A connection of either protocol.
pub(crate) enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

pub(crate) async fn connect(address: SocketAddr, limit: Duration) -> io::Result<TcpStream> {
    patiently(limit, super::connect(address)).await
}

impl Stream {
    /// The end that has connected to `address`, which is `HOST:PORT`.
    pub async fn client(
        socket: TcpStream,
        tls: Option<Arc<ClientConfig>>,
        address: &str,
    ) -> io::Result<Self> {
        let Some(config) = tls else { return Ok(Self::Plain(socket)) };
        let handshake = TlsConnector::from(config).connect(server_name(address)?, socket);
        Ok(Self::Tls(Box::new(patiently(HANDSHAKE_TIMEOUT, handshake).await?.into())))
    }

    /// The end that has accepted. It is plain if the client does not start with a handshake.
    pub async fn server(socket: TcpStream, config: Arc<ServerConfig>) -> io::Result<Self> {
        let handshake = async {
            let mut start = [0; 6];
            Ok(match (socket.peek(&mut start).await?, start) {
                // A record with a ClientHello. A frame has an `R` in the last place.
                (1..6, [22, ..]) | (_, [22, 3, .., 1]) => {
                    Self::Tls(Box::new(TlsAcceptor::from(config).accept(socket).await?.into()))
                }
                _ => Self::Plain(socket),
            })
        };
        patiently(HANDSHAKE_TIMEOUT, handshake).await
    }

    /// Unlike the socket, it can go to another thread.
    pub fn into_session(self) -> Option<ServerConnection> {
        let Self::Tls(stream) = self else { return None };
        if let TlsStream::Server(stream) = *stream { Some(stream.into_inner().1) } else { None }
    }

    /// Goes on with what [`Self::into_session`] has left.
    pub async fn resume(
        socket: TcpStream,
        config: Arc<ServerConfig>,
        session: ServerConnection,
    ) -> io::Result<Self> {
        let resumed = TlsAcceptor::from(config).accept_with(socket, |fresh| *fresh = session);
        Ok(Self::Tls(Box::new(resumed.await?.into())))
    }

    /// Whether the other end has closed it, or said what nobody has asked for.
    pub async fn is_spoilt(&mut self) -> bool {
        poll_once(self.read(&mut [0])).await.is_some()
    }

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
            Self::Tls(stream) => match Pin::new(stream).poll_read(context, buffer) {
                // Both protocols tell by themselves whether a message is whole.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    Poll::Ready(Ok(0))
                }
                read => read,
            },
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

/// For a read in the middle of a request.
pub(crate) async fn on_credit(
    credit: &mut SenderCredit,
    read: impl Future<Output = io::Result<usize>>,
) -> io::Result<usize> {
    let started = machine().now();
    let count = patiently(credit.left(), read).await?;
    credit.handle_read(machine().since(started), count);
    Ok(count)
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
