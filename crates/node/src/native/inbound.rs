//! Receives frames: small ones side by side in one buffer, and each large payload in its own.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::AsyncReadExt;
use millrace_core::{SenderCredit, TableId};
use millrace_protocol::{Frame, FrameError, HEADER_SIZE, Header, Sum};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::Ending;
use super::link::Link;
use crate::runtime::socket::on_credit;
use crate::runtime::{give_way, within};
use crate::shard::Lease;

/// What the budget allows each connection.
const SMALL_BUFFER_SIZE: usize = 2 << 10;
/// For a connection that has more to read than that, while there is memory.
const LARGE_BUFFER_SIZE: usize = 64 << 10;
const LARGE_BUFFER_IDLE_TIME: Duration = Duration::from_secs(1);
/// From this size a payload is worth keeping where it is received.
const OWN_BUFFER_SIZE_MIN: usize = 16 << 10;
/// One large frame is likely to be followed by another, of which little should need moving.
const READ_AHEAD_AFTER_LARGE: usize = 256;
/// Is hashed while it is still in the core's cache.
const PIECE_SIZE: usize = 256 << 10;

/// Large buffers share one allowance, and so take half of their pool at most.
const BUFFERS: TableId = TableId::NONE;
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Inbound {
    link: Rc<Link>,
    credit: SenderCredit,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How far a read may go beyond what is needed.
    read_ahead: usize,
    has_more_waiting: bool,
    large_buffer: Option<Lease>,
}

/// A frame that has left the connection's buffer.
pub(super) struct Received {
    header: Header,
    message: Vec<u8>,
    pub payload: Bytes,
    sum: Sum,
    _memory: Lease,
}

impl Received {
    pub fn frame(&self) -> Result<Frame<'_>, FrameError> {
        Frame::assemble(self.header, &self.message, &self.payload, self.sum)
    }
}

/// Whether a frame is read where it lies, if the buffer has room for it.
pub(super) fn is_small(payload_size: usize) -> bool {
    payload_size < OWN_BUFFER_SIZE_MIN
}

impl Inbound {
    pub fn new(link: Rc<Link>) -> Self {
        let buffer = vec![0; SMALL_BUFFER_SIZE];
        Self {
            credit: link.shard.context.config.sender_credit(),
            link,
            buffer,
            start: 0,
            end: 0,
            read_ahead: 0,
            has_more_waiting: false,
            large_buffer: None,
        }
    }

    /// Bytes that were received and not yet taken.
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// Reads a frame without a payload and not a byte more, so that the socket can move on.
    pub async fn receive_exactly_one(&mut self) -> Result<Received, Ending> {
        let header = self.await_header().await?.ok_or(Ending::Silent)?;
        if header.payload_size > 0 {
            return Err(Ending::protocol("the first frame has no payload"));
        }
        self.receive(header).await
    }

    /// Waits for the next frame: all of it if it is small, else its header. `None` if the client
    /// has closed its side.
    pub async fn await_frame(&mut self) -> Result<Option<Header>, Ending> {
        self.read_ahead = self.read_ahead.max(READ_AHEAD_AFTER_LARGE);
        let Some(header) = self.await_header().await? else { return Ok(None) };
        if !is_small(header.payload_size) {
            self.read_ahead = READ_AHEAD_AFTER_LARGE;
            return Ok(Some(header));
        }
        self.read_ahead = LARGE_BUFFER_SIZE;
        while self.buffered().len() < header.frame_size().min(self.buffer.len()) {
            self.read_more(header.frame_size()).await?;
        }
        Ok(Some(header))
    }

    async fn await_header(&mut self) -> Result<Option<Header>, Ending> {
        loop {
            if let Some(header) = Header::read(self.buffered())? {
                return Ok(Some(header));
            }
            if !self.read_more(HEADER_SIZE).await? {
                return Ok(None);
            }
        }
    }

    /// Reads toward having `wanted` bytes buffered. Returns false if, between frames, the client
    /// has closed its side or been idle for too long.
    async fn read_more(&mut self, wanted: usize) -> Result<bool, Ending> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.has_more_waiting && self.large_buffer.is_none() {
            self.large_buffer = self.link.shard.frame_memory.try_lease(BUFFERS, LARGE_BUFFER_SIZE);
            self.buffer
                .resize(self.large_buffer.as_ref().map_or(SMALL_BUFFER_SIZE, Lease::bytes), 0);
        }
        let count = loop {
            let limit = self.buffer.len().min(wanted + self.read_ahead);
            let (mut link, space) = (&*self.link, &mut self.buffer[self.end..limit]);
            if self.end > 0 {
                break read_within_frame(link, &mut self.credit, space).await?;
            }
            self.credit.restore();
            let idle_time_max = link.shard.context.config.idle_time_max();
            let patience =
                if self.large_buffer.is_some() { LARGE_BUFFER_IDLE_TIME } else { idle_time_max };
            let was_idle = link.is_idle();
            match within(patience, link.read(space)).await {
                Some(read) => break read.map_err(|_| Ending::Silent)?,
                None if self.large_buffer.take().is_some() => {
                    self.buffer = vec![0; SMALL_BUFFER_SIZE]
                }
                None if was_idle => break 0,
                None => {}
            }
        };
        self.end += count;
        self.has_more_waiting = self.end == self.buffer.len();
        Ok(count > 0)
    }

    /// Takes the frame that has this header. Until there is memory for it nothing more is read,
    /// which holds the client back.
    pub async fn receive(&mut self, header: Header) -> Result<Received, Ending> {
        self.consume(HEADER_SIZE);
        let mut message = vec![0; header.message_size];
        self.fill(&mut message).await?;

        // Writes to different tables have different messages, and so an allowance each.
        let allowance = TableId::from_u128(xxh3_64(&message).into());
        let (pool, size) = (self.link.shard.frame_memory.clone(), header.frame_size());
        let share = size.min(self.link.shard.context.memory.frames / 4);
        let mut memory = is_small(header.payload_size).then(|| pool.take(allowance, 0));
        while memory.is_none() && !self.link.is_broken() {
            memory = pool.lease(allowance, share, MEMORY_CHECK_INTERVAL).await;
        }
        let mut memory = memory.ok_or(Ending::Silent)?;
        memory.resize(size);

        let mut payload = vec![0; header.payload_size];
        let mut hasher = Box::new(Xxh3Default::new());
        for piece in payload.chunks_mut(PIECE_SIZE) {
            self.fill(piece).await?;
            hasher.update(piece);
            give_way().await;
        }
        let sum = Sum::of_hashed(payload.len(), &hasher);
        Ok(Received { header, message, payload: payload.into(), sum, _memory: memory })
    }

    async fn fill(&mut self, out: &mut [u8]) -> Result<(), Ending> {
        let mut filled = self.buffered().len().min(out.len());
        out[..filled].copy_from_slice(&self.buffered()[..filled]);
        self.consume(filled);
        while filled < out.len() {
            filled += read_within_frame(&self.link, &mut self.credit, &mut out[filled..]).await?;
        }
        Ok(())
    }
}

async fn read_within_frame(
    mut link: &Link,
    credit: &mut SenderCredit,
    space: &mut [u8],
) -> Result<usize, Ending> {
    match on_credit(credit, link.read(space)).await.map_err(|error| error.kind()) {
        Ok(0) | Err(ErrorKind::TimedOut) => Err(FrameError::Truncated.into()),
        read => read.map_err(|_| Ending::Silent),
    }
}
