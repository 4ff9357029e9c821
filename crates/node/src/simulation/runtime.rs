//! Stands in for `runtime::uring`.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures_lite::future::{poll_once, yield_now};
use millrace_machine::File;
use rustix::fs::OFlags;

use super::disk::{site_of, with_disk};
use super::machine::OpenFile;
pub(crate) use super::network::{TcpStream, TcpStream as Accepted, connect};
use super::scheduler::{draw_delay, one_in};
pub(crate) use super::scheduler::{sleep, spawn};
use super::site::run_oldest_job;

const DISK_DELAY_MAX: Duration = Duration::from_millis(20);

pub(crate) fn is_slice_over() -> bool {
    one_in(8)
}

pub(crate) async fn yield_if_needed() {
    if is_slice_over() {
        yield_now().await;
    }
}

/// A side thread only ever waits for an earlier job.
pub(crate) fn block_on<T>(job: impl Future<Output = T>) -> T {
    let mut job = pin!(job);
    loop {
        match futures_lite::future::block_on(poll_once(&mut job)) {
            Some(outcome) => return outcome,
            None => run_oldest_job(),
        }
    }
}

pub(crate) fn take_over(_: std::net::TcpStream) -> Accepted {
    unreachable!("a simulation has no real sockets")
}

pub(crate) fn adopt(stream: Accepted) -> TcpStream {
    stream
}

pub(crate) struct DirectFile {
    file: OpenFile,
    flags: OFlags,
    has_failed: Cell<bool>,
}

impl DirectFile {
    pub async fn open(path: PathBuf, flags: OFlags) -> io::Result<Self> {
        let inode =
            with_disk(site_of(&path), |disk| disk.begin_call().and_then(|()| disk.find(&path)))?;
        Ok(Self { file: OpenFile { path, inode }, flags, has_failed: false.into() })
    }

    pub async fn write_at(
        &self,
        offset: usize,
        size: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<usize> {
        assert!(!self.has_failed.replace(true), "the log is written to after a failure");
        let mut bytes = vec![0xee; size];
        fill(&mut bytes);
        match self.file.with_disk(|disk| disk.write(self.file.inode, offset, &bytes)) {
            (written, Err(_)) if (1..size).contains(&written) => return Ok(written),
            (_, outcome) => outcome?,
        }
        sleep(draw_delay(DISK_DELAY_MAX)).await;
        if self.flags.contains(OFlags::DSYNC) {
            self.file.sync_data()?;
        }
        self.has_failed.set(false);
        Ok(size)
    }

    pub async fn close(self) {}
}
