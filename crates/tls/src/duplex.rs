//! A connection that one thread reads while another writes it, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use crate::server_name;

/// Read and write it by reference, with one thread for each direction at most.
pub struct Duplex {
    socket: TcpStream,
    /// Once the handshake is over, no thread waits for the socket while it holds this.
    tls: Option<Mutex<Connection>>,
}

impl Duplex {
    /// Without TLS.
    pub fn plain(socket: TcpStream) -> Self {
        Self { socket, tls: None }
    }

    /// The end that has connected to `address`, which is `HOST:PORT`.
    pub fn client(
        socket: TcpStream,
        tls: Option<Arc<ClientConfig>>,
        address: &str,
    ) -> io::Result<Self> {
        let Some(config) = tls else { return Ok(Self::plain(socket)) };
        let session =
            ClientConnection::new(config, server_name(address)?).map_err(io::Error::other)?;
        Ok(Self { socket, tls: Some(Mutex::new(session.into())) })
    }

    /// The end that has accepted.
    pub fn server(socket: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<Self> {
        let session = tls.map(ServerConnection::new).transpose().map_err(io::Error::other)?;
        Ok(Self { socket, tls: session.map(|session| Mutex::new(session.into())) })
    }

    /// For its timeouts, and to shut it down.
    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// It must come before the first read or write, and may be repeated.
    pub fn shake_hands(&self) -> io::Result<()> {
        while let Some(mut session) = self.session().filter(|session| session.is_handshaking()) {
            session.complete_io(&mut &self.socket)?;
        }
        Ok(())
    }

    fn session(&self) -> Option<MutexGuard<'_, Connection>> {
        Some(self.tls.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Read for &Duplex {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut has_input = false;
        while let Some(mut session) = self.session() {
            if has_input {
                session.read_tls(&mut &self.socket)?;
                session.process_new_packets().map_err(io::Error::other)?;
            }
            match session.reader().read(out) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => drop(session),
                // Frames tell by themselves whether they are whole.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                read => return read,
            }
            has_input = self.socket.peek(&mut [0]).map(|_| true)?;
        }
        (&self.socket).read(out)
    }
}

impl Write for &Duplex {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(mut session) = self.session() else { return (&self.socket).write(bytes) };
        let (count, mut records) = (session.writer().write(bytes)?, Vec::new());
        while session.wants_write() {
            session.write_tls(&mut records)?;
        }
        drop(session);
        (&self.socket).write_all(&records).map(|()| count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
