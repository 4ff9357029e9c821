//! One greeted socket. All calls block.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use millrace_core::{WriterId, lock};
use millrace_protocol::{Frame, Frames, Header, Message, Welcome};
use millrace_tls::{ClientConfig, Duplex};
use socket2::{SockRef, TcpKeepalive};

use crate::{ClientOptions, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A node listens while it recovers, and answers only afterwards.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds out about a node whose machine is gone, in about a minute.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));
const BUFFER_SIZE: usize = 64 << 10;

pub(crate) type Connector = dyn Fn() -> Result<Duplex, Error> + Send + Sync;

pub(crate) fn connect_tcp(address: &str, tls: Option<Arc<ClientConfig>>) -> Result<Duplex, Error> {
    let connect = || {
        let mut outcome = Err(io::Error::from(ErrorKind::AddrNotAvailable));
        for candidate in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT));
        }
        let stream = outcome?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        Duplex::client(stream, tls, address)
    };
    connect().map_err(|error| Error::Unavailable(format!("cannot connect to {address}: {error}")))
}

/// Opens one thread's connections, and lets another thread end them.
pub(crate) struct Dialer {
    connector: Arc<Connector>,
    options: ClientOptions,
    /// The latest socket, and whether it is to be the last.
    current: Mutex<(Option<Arc<Duplex>>, bool)>,
}

impl Dialer {
    pub fn new(connector: Arc<Connector>, options: ClientOptions) -> Self {
        Self { connector, options, current: Mutex::default() }
    }

    pub fn dial(&self, writer: Option<WriterId>) -> Result<(Connection, Welcome), Error> {
        self.hang_up();
        let stream = Arc::new((self.connector)()?);
        match &mut *lock(&self.current) {
            (_, true) => return Err(Error::unreachable("the client is closed")),
            (current, false) => *current = Some(stream.clone()),
        }
        let ClientOptions { user, password, .. } = &self.options;
        let mut connection = Connection { stream, buffer: vec![0; BUFFER_SIZE], end: 0 };
        connection.set_timeout(Some(GREETING_TIMEOUT))?;
        connection
            .stream
            .shake_hands()
            .map_err(|error| Error::unreachable(format!("TLS failed: {error}")))?;
        send(&connection.stream, &Message::Hello { user, password, writer }.encode())?;
        let mut welcome = None;
        connection.receive(|frame| match frame.message {
            Message::Welcome(found) => {
                welcome = Some(found);
                Ok(())
            }
            _ => Err(Error::unreachable("it did not answer the greeting")),
        })?;
        connection.set_timeout(None)?;
        Ok((connection, welcome.expect("a frame was received")))
    }

    /// Ends the current connection, also where a thread waits on it.
    pub fn hang_up(&self) {
        if let Some(stream) = lock(&self.current).0.take() {
            let _ = stream.socket().shutdown(Shutdown::Both);
        }
    }

    pub fn close(&self) {
        lock(&self.current).1 = true;
        self.hang_up();
    }
}

pub(crate) fn send(mut stream: &Duplex, bytes: &[u8]) -> Result<(), Error> {
    stream.write_all(bytes).map_err(Error::unreachable)
}

pub(crate) struct Connection {
    pub stream: Arc<Duplex>,
    buffer: Vec<u8>,
    end: usize,
}

impl Connection {
    pub fn set_timeout(&self, limit: Option<Duration>) -> Result<(), Error> {
        self.stream.socket().set_read_timeout(limit).map_err(Error::unreachable)
    }

    /// Waits for at least one frame, and passes all that have come to `take`. The node's last
    /// word on a connection is returned as an error.
    pub fn receive(
        &mut self,
        mut take: impl FnMut(Frame<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.await_frame()?;
        let mut frames = Frames::new(&self.buffer[..self.end]);
        while let Some(frame) = frames.take().map_err(Error::unreachable)? {
            match frame {
                Frame { sequence: 0, message: Message::Refused { fault, reason }, .. } => {
                    return Err(Error::refused(fault, reason));
                }
                frame => take(frame)?,
            }
        }
        let taken = self.end - frames.rest().len();
        self.buffer.copy_within(taken..self.end, 0);
        self.end -= taken;
        Ok(())
    }

    /// Fails if the node closes the connection, or sends anything, before the timeout.
    pub fn await_timeout(&self) -> Result<(), Error> {
        match self.stream.socket().peek(&mut [0]).map_err(|error| error.kind()) {
            Err(ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => Ok(()),
            _ => Err(Error::unreachable("it closed the connection")),
        }
    }

    pub fn await_frame(&mut self) -> Result<(), Error> {
        loop {
            let header = Header::read(&self.buffer[..self.end]).map_err(Error::unreachable)?;
            let size = header.map(Header::frame_size);
            if size.is_some_and(|size| size <= self.end) {
                return Ok(());
            }
            self.buffer.resize(size.unwrap_or(0).max(BUFFER_SIZE), 0);
            match (&*self.stream).read(&mut self.buffer[self.end..]) {
                Ok(0) => return Err(Error::unreachable("it closed the connection")),
                Ok(count) => self.end += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::unreachable(error)),
            }
        }
    }
}
