//! Time, threads and the ways in which tasks wait for each other.

pub(crate) mod blocking_pool;
pub(crate) mod clock;
pub(crate) mod condition;
mod cpu_clock;
mod latch;
pub(crate) mod mailbox;
mod readiness;
pub(crate) mod socket;
mod tasks;
#[cfg_attr(test, allow(unused))]
mod tcp;
pub(crate) mod threads;
mod timer;
pub(crate) mod turns;
#[cfg_attr(test, allow(unused))]
mod uring;
mod watchdog;

use std::time::Duration;

pub(crate) use self::latch::Latch;
#[cfg(not(test))]
pub(crate) use self::uring::*;
#[cfg(test)]
pub(crate) use crate::simulation::runtime::*;

/// `None` if `future` takes longer than `limit`. No timer is set for one that is ready.
pub(crate) async fn within<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        sleep(limit).await;
        None
    };
    futures_lite::future::or(async { Some(future.await) }, expiry).await
}

/// For long work: once its time slice is over, lets other tasks run, and those that they wake.
/// With a single yield, each link in a small write's chain of tasks would wait a whole slice.
pub(crate) async fn give_way() {
    const CHAIN_LENGTH: usize = 5;
    if is_slice_over() {
        for _ in 0..=CHAIN_LENGTH {
            futures_lite::future::yield_now().await;
        }
    }
}
