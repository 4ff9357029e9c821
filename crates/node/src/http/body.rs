//! A request's body, by `Content-Length` or in chunks.

use std::io;
use std::net::SocketAddr;

use super::connection::Connection;
use super::head::Framing;
use crate::load::{BodySource, Refusal};
use crate::shard::Shard;

/// The longest line that announces a chunk, or trailer.
const LINE_SIZE_MAX: usize = 2000;
const TRAILER_COUNT_MAX: usize = 100;

pub(super) struct Body<'a> {
    connection: &'a mut Connection,
    size: Option<u64>,
    /// Of the body, or of the current chunk.
    bytes_left: u64,
    has_more_chunks: bool,
    is_first_chunk: bool,
    owes_continue: bool,
}

fn cut_off(error: io::Error) -> Refusal {
    Refusal::Unavailable(match error.kind() {
        io::ErrorKind::TimedOut => {
            "the upload stalled, or was slower than connections.bytes_per_second_min".into()
        }
        _ => format!("the upload was cut off before the end of the body: {error}"),
    })
}

fn malformed_chunk() -> Refusal {
    Refusal::Invalid("the body's chunked encoding is malformed".into())
}

impl<'a> Body<'a> {
    pub fn new(connection: &'a mut Connection, framing: &Framing) -> Self {
        Self {
            connection,
            size: framing.length,
            bytes_left: framing.length.unwrap_or(0),
            has_more_chunks: framing.length.is_none(),
            is_first_chunk: true,
            owes_continue: framing.expects_continue,
        }
    }

    /// The node's HTTP address, as this client can use it.
    pub fn node_address(&self, shard: &Shard) -> SocketAddr {
        self.connection.own_address(shard.context.http_address.expect("it serves HTTP"))
    }

    /// Whether the client waits to be told to send it.
    pub fn owes_continue(&self) -> bool {
        self.owes_continue
    }

    /// Moves past the rest of the body if that takes no waiting. Returns whether it did.
    pub fn skip_if_buffered(self) -> bool {
        let is_buffered =
            !self.has_more_chunks && self.bytes_left <= self.connection.buffered().len() as u64;
        if is_buffered {
            self.connection.consume(self.bytes_left as usize);
        }
        is_buffered
    }

    /// Reads a body that is small by nature.
    pub async fn read_to_end(&mut self, size_max: usize) -> Result<Vec<u8>, Refusal> {
        let too_large =
            || Refusal::Invalid(format!("the body is larger than {} KiB", size_max >> 10));
        if self.bytes_left > size_max as u64 {
            return Err(too_large());
        }
        let (mut all, mut piece) = (Vec::new(), vec![0; 8 << 10]);
        while let count @ 1.. = self.read(&mut piece).await? {
            all.extend_from_slice(&piece[..count]);
            if all.len() > size_max {
                return Err(too_large());
            }
        }
        Ok(all)
    }

    /// Takes one line, and returns what `read` makes of it, line end included.
    async fn line<T>(&mut self, read: impl Fn(&[u8]) -> T) -> Result<T, Refusal> {
        loop {
            let buffered = self.connection.buffered();
            if let Some(end) = buffered.iter().position(|&byte| byte == b'\n') {
                let value = read(&buffered[..=end]);
                self.connection.consume(end + 1);
                return Ok(value);
            }
            if buffered.len() > LINE_SIZE_MAX {
                return Err(malformed_chunk());
            }
            if !self.connection.receive(false).await.map_err(cut_off)? {
                return Err(cut_off(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    async fn next_chunk(&mut self) -> Result<(), Refusal> {
        let is_blank = |line: &[u8]| line == b"\r\n";
        if !std::mem::take(&mut self.is_first_chunk) && !self.line(is_blank).await? {
            return Err(malformed_chunk());
        }
        let size = self
            .line(|line| httparse::parse_chunk_size(line).ok().filter(|_| !is_blank(line)))
            .await?;
        let Some(httparse::Status::Complete((_, size))) = size else {
            return Err(malformed_chunk());
        };
        self.bytes_left = size;
        if size > 0 {
            return Ok(());
        }
        for _ in 0..=TRAILER_COUNT_MAX {
            if self.line(is_blank).await? {
                self.has_more_chunks = false;
                return Ok(());
            }
        }
        Err(malformed_chunk())
    }
}

impl BodySource for Body<'_> {
    fn size(&self) -> Option<u64> {
        self.size
    }

    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Refusal> {
        if std::mem::take(&mut self.owes_continue) {
            self.connection.send_continue().await.map_err(cut_off)?;
        }
        if self.bytes_left == 0 && self.has_more_chunks {
            Box::pin(self.next_chunk()).await?;
        }
        if self.bytes_left == 0 {
            return Ok(0);
        }
        let wanted = self.bytes_left.min(buffer.len() as u64) as usize;
        match self.connection.read(&mut buffer[..wanted]).await.map_err(cut_off)? {
            0 => Err(cut_off(io::ErrorKind::UnexpectedEof.into())),
            count => {
                self.bytes_left -= count as u64;
                Ok(count)
            }
        }
    }
}
