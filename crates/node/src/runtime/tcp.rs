//! A socket that belongs to one executor.

use std::cell::OnceCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_lite::{AsyncRead, AsyncWrite};
use glommio::io::PollableFd;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::readiness::{Poller, Readiness};

pub(crate) struct TcpStream {
    socket: std::net::TcpStream,
    /// Made on first use, which can report a failure.
    registration: OnceCell<(Rc<Poller>, Rc<Readiness>)>,
}

/// Hands a socket to this thread's executor.
pub(crate) fn adopt(socket: std::net::TcpStream) -> TcpStream {
    TcpStream { socket, registration: OnceCell::new() }
}

pub(crate) async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    match socket.connect(&address.into()) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::INPROGRESS) => {
            PollableFd::new(socket.as_fd())?.writable().await?;
            socket.take_error()?.map_or(Ok(()), Err)?;
        }
        connected => connected?,
    }
    Ok(adopt(socket.into()))
}

impl TcpStream {
    fn readiness(&self) -> io::Result<&Readiness> {
        if let Some((_, readiness)) = self.registration.get() {
            return Ok(readiness);
        }
        self.socket.set_nonblocking(true)?;
        let poller = Poller::of_this_executor()?;
        let readiness = poller.add(&self.socket)?;
        Ok(&self.registration.get_or_init(|| (poller, readiness)).1)
    }

    /// Calls `read` only if it may find something.
    fn poll_input(
        &self,
        context: &Context<'_>,
        read: impl FnOnce(&Readiness) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let readiness = self.readiness()?;
        if readiness.may_have_input() {
            match read(readiness) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => readiness.handle_drained(),
                outcome => return Poll::Ready(outcome),
            }
        }
        readiness.wake_on_input(context.waker());
        Poll::Pending
    }

    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        poll_fn(|context| self.poll_input(context, |_| self.socket.peek(buffer))).await
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.socket.shutdown(how)
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        self.registration.get().inspect(|(poller, _)| poller.remove(&self.socket));
    }
}

impl AsyncRead for TcpStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_input(context, |readiness| {
            let count = (&self.socket).read(buffer)?;
            if (1..buffer.len()).contains(&count) {
                readiness.handle_drained();
            }
            Ok(count)
        })
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let readiness = self.readiness()?;
        match (&self.socket).write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                readiness.wake_on_room(context.waker());
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::Duration;

    use futures_lite::future::{or, zip};
    use futures_lite::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::runtime::threads::run_executor;
    use crate::runtime::timer::sleep;

    fn with_pair<F: Future<Output = ()>>(test: impl FnOnce(TcpStream, TcpStream) -> F + 'static) {
        let connected = async {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let near = connect(listener.local_addr().unwrap()).await.unwrap();
            test(near, adopt(listener.accept().unwrap().0)).await;
        };
        let hung = async {
            sleep(Duration::from_secs(60)).await;
            panic!("a task was never woken");
        };
        run_executor(None, or(connected, hung)).unwrap();
    }

    #[test]
    fn an_end_that_is_reported_with_the_last_bytes_is_not_missed() {
        with_pair(async |mut near, mut far| {
            let mut received = Vec::with_capacity(100);
            let sending = async { far.write_all(b"last").await.and(far.close().await) };
            let (read, sent) = zip(near.read_to_end(&mut received), sending).await;
            assert_eq!((read.and(sent).ok(), &received[..]), (Some(()), &b"last"[..]));
        });
    }

    #[test]
    fn more_than_the_buffers_hold_arrives_whole() {
        with_pair(async |mut near, mut far| {
            let sent: Vec<_> = (0..8_000_000u32).flat_map(u32::to_le_bytes).collect();
            let mut received = vec![0; sent.len()];
            let (written, read) = zip(far.write_all(&sent), near.read_exact(&mut received)).await;
            assert!(written.and(read).is_ok() && received == sent);
        });
    }

    #[test]
    fn a_refused_connection_is_an_error() {
        let test = async {
            let deaf = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            deaf.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
            let refusal = connect(deaf.local_addr().unwrap().as_socket().unwrap()).await.err();
            assert_eq!(refusal.map(|error| error.kind()), Some(ErrorKind::ConnectionRefused));
        };
        run_executor(None, test).unwrap();
    }
}
