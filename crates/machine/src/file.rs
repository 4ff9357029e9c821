//! An open file.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

/// A file or a folder. It has no position of its own, so threads can share it.
pub trait File: Send + Sync + std::fmt::Debug {
    /// In bytes.
    fn size(&self) -> io::Result<u64>;

    /// Returns how much of `out` it has filled: none at the file's end.
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize>;

    /// If it fails, any part of `bytes` may have been written.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Makes a file's contents durable. If it fails they may never be, whatever later calls say.
    fn sync_data(&self) -> io::Result<()>;

    /// Makes the names in a folder durable.
    fn sync_all(&self) -> io::Result<()>;

    /// Starts to write back what is cached from here on, and frees the rest of that.
    fn forget_cached(&self, _offset: u64) {}

    /// Appends all of a range to `out`.
    fn read_onto(&self, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        let (start, size) = (out.len(), (range.end - range.start) as usize);
        out.resize(start + size, 0);
        let is_whole = self.read_at(&mut out[start..], range.start)? == size;
        if is_whole { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    /// Appends all of it to `out`.
    fn read_all_onto(&self, out: &mut Vec<u8>) -> io::Result<()> {
        self.read_onto(0..self.size()?, out)
    }
}

/// Reads a file onward from some place.
pub struct FileReader {
    /// What it reads.
    pub file: Arc<dyn File>,
    /// Of the next byte.
    pub offset: u64,
}

impl Read for FileReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(out, self.offset).inspect(|&count| self.offset += count as u64)
    }
}
