//! The part of a body that is in memory.

use millrace_decode::ROW_SIZE_MAX;

use super::{BodySource, Refusal};

/// The largest body, in bytes.
pub(super) const BODY_SIZE_MAX: u64 = 10 << 30;

/// Bytes that have been read but not yet decoded.
pub(super) struct Window {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The body has no more to read.
    pub is_last: bool,
    pub bytes_read: u64,
}

pub(super) fn check_body_size(size: u64) -> Result<(), Refusal> {
    let too_large =
        || Refusal::Invalid(format!("the body is larger than {} GiB", BODY_SIZE_MAX >> 30));
    (size <= BODY_SIZE_MAX).then_some(()).ok_or_else(too_large)
}

impl Window {
    pub fn new(capacity: usize) -> Self {
        Self { buffer: vec![0; capacity], start: 0, end: 0, is_last: false, bytes_read: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.buffer.len()
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    pub fn grow_to(&mut self, capacity: usize) {
        self.buffer.resize(capacity.max(self.capacity()), 0);
    }

    /// Reads until the window is full or the body ends, and returns the new bytes.
    ///
    /// A record that fills half of the window doubles it. So however slowly a long record arrives,
    /// it is scanned only a few times.
    pub async fn fill(&mut self, body: &mut impl BodySource) -> Result<&[u8], Refusal> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end * 2 > self.capacity() {
            // Room for the longest record and the delimiter that shows it to have ended.
            self.grow_to((self.capacity() * 2).min(ROW_SIZE_MAX + 128));
        }
        let first_new = self.end;
        while !self.is_last && self.end < self.capacity() {
            let count = body.read(&mut self.buffer[self.end..]).await?;
            self.end += count;
            self.is_last = count == 0;
        }
        self.bytes_read += (self.end - first_new) as u64;
        check_body_size(self.bytes_read)?;
        Ok(&self.buffer[first_new..self.end])
    }
}
