//! The CPU time of one thread, for another to read.

#![expect(unsafe_code, reason = "rustix has only the calling thread's clock")]

use std::io;
use std::time::Duration;

pub(super) struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub fn of_this_thread() -> io::Result<Self> {
        let mut id = 0;
        // SAFETY: the thread is the caller, so it is alive, and `id` outlives the call.
        match unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut id) } {
            0 => Ok(Self(id)),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    /// `None` once the thread has ended.
    pub fn read(&self) -> Option<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` outlives the call, and the kernel checks the id.
        let outcome = unsafe { libc::clock_gettime(self.0, &raw mut time) };
        (outcome == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}
