//! Time, threads and the ways in which tasks wait for each other.

pub(crate) mod blocking_pool;
pub(crate) mod clock;
pub(crate) mod condition;
mod latch;
pub(crate) mod mailbox;
pub(crate) mod socket;
mod tasks;
pub(crate) mod threads;
mod timer;
pub(crate) mod turns;
mod watchdog;

pub(crate) use self::latch::{Latch, lock};
pub(crate) use self::tasks::spawn;
pub(crate) use self::timer::{sleep, within};

/// For long work: once its time slice is over, lets other tasks run, and those that they wake.
/// With a single yield, each link in a small write's chain of tasks would wait a whole slice.
pub(crate) async fn give_way() {
    const CHAIN_LENGTH: usize = 4;
    if glommio::executor().need_preempt() {
        for _ in 0..=CHAIN_LENGTH {
            futures_lite::future::yield_now().await;
        }
    }
}
