//! What both servers do with their sockets.

use std::io;
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncReadExt};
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
