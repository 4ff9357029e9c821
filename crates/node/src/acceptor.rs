//! Accepts connections on a thread of its own.
//!
//! One plain listener, unlike one per shard with `SO_REUSEPORT`, spreads few connections evenly,
//! and makes a second node on the same port fail instead of taking half of them.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::NodeError;

/// The kernel lowers this to `net.core.somaxconn`.
const LISTEN_BACKLOG: i32 = 65_535;
const ERROR_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Acceptor {
    socket: Socket,
    pub address: SocketAddr,
}

impl Acceptor {
    /// Connections wait in the kernel until [`Self::run`].
    pub fn bind(address: SocketAddr) -> Result<Self, NodeError> {
        Self::listen(address).map_err(|cause| NodeError::Listen { address, cause })
    }

    fn listen(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit it.
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        socket.listen(LISTEN_BACKLOG)?;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok(Self { socket, address })
    }

    /// Blocks until [`Self::stop`].
    pub fn run(&self, mut take: impl FnMut(TcpStream)) {
        loop {
            match self.socket.accept() {
                Ok((socket, _)) => take(socket.into()),
                Err(error) if error.kind() == ErrorKind::InvalidInput => return,
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Interrupted | ErrorKind::ConnectionAborted
                    ) => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    std::thread::sleep(ERROR_PAUSE);
                }
            }
        }
    }

    /// On Linux this makes `accept` fail with `EINVAL`, also where it is blocked.
    pub fn stop(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
