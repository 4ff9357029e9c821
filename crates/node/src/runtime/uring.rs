//! What the node takes from glommio, apart from executors. The simulator has each of these too.

use std::io;
use std::path::PathBuf;

pub(crate) use futures_lite::future::block_on;
use glommio::io::{DmaFile, OpenOptions};
pub(crate) use glommio::yield_if_needed;
use rustix::fs::OFlags;

pub(crate) use super::tasks::spawn;
pub(crate) use super::tcp::{TcpStream, adopt, connect};
pub(crate) use super::timer::sleep;

/// A connection that belongs to no executor yet.
pub(crate) type Accepted = std::net::TcpStream;

pub(crate) fn take_over(socket: std::net::TcpStream) -> Accepted {
    socket
}

pub(crate) fn is_slice_over() -> bool {
    glommio::executor().need_preempt()
}

/// A file that is written past the page cache.
pub(crate) struct DirectFile(DmaFile);

impl DirectFile {
    pub async fn open(path: PathBuf, flags: OFlags) -> io::Result<Self> {
        let flags = flags.bits() as i32;
        Ok(Self(OpenOptions::new().write(true).custom_flags(flags).dma_open(path).await?))
    }

    /// Has `fill` lay out so many bytes, and returns how many of them were written.
    pub async fn write_at(
        &self,
        offset: usize,
        size: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<usize> {
        let mut buffer = self.0.alloc_dma_buffer(size);
        fill(buffer.as_bytes_mut());
        Ok(self.0.write_at(buffer, offset as u64).await?)
    }

    pub async fn close(self) {
        let _ = self.0.close().await;
    }
}
