//! Time, threads and the ways in which tasks wait for each other.

pub(crate) mod blocking_pool;
pub(crate) mod clock;
pub(crate) mod condition;
pub(crate) mod mailbox;
pub(crate) mod threads;
mod timer;
mod watchdog;

pub(crate) use self::timer::{sleep, within};

/// Runs a task on this thread's executor until it ends by itself.
///
/// A task that another thread wakes must be started this way: glommio may free one that has a
/// handle while that thread still drops its waker.
pub(crate) fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(task).detach();
}
