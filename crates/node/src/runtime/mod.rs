//! Time, threads and the ways in which tasks wait for each other.

pub(crate) mod blocking_pool;
pub(crate) mod clock;
pub(crate) mod condition;
pub(crate) mod mailbox;
pub(crate) mod threads;

use std::time::Duration;

/// Runs a task on this thread's executor until it ends by itself.
pub(crate) fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(task).detach();
}

/// `None` if `future` takes longer than `limit`. No timer is set for one that is ready.
pub(crate) async fn within<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        glommio::timer::sleep(limit).await;
        None
    };
    futures_lite::future::or(async { Some(future.await) }, expiry).await
}

/// Runs futures side by side, and returns their outputs in order.
pub(crate) async fn join_all<T: 'static>(
    futures: impl IntoIterator<Item = impl Future<Output = T> + 'static>,
) -> Vec<T> {
    let tasks: Vec<_> = futures.into_iter().map(glommio::spawn_local).collect();
    let mut outputs = Vec::with_capacity(tasks.len());
    for task in tasks {
        outputs.push(task.await);
    }
    outputs
}
