//! Side threads for calls that block, such as those on a table's folder.

use std::io;

use crossbeam::channel::{Sender, unbounded};
use futures_channel::oneshot;

use super::threads::Alarm;

type Job = Box<dyn FnOnce() + Send>;

/// A fixed set of threads, which end when the last handle is dropped.
///
/// The queue needs no limit of its own: each table and each encoder has one job in it at most.
#[derive(Clone)]
pub(crate) struct BlockingPool {
    jobs: Sender<Job>,
}

impl BlockingPool {
    pub fn start(thread_count: usize, alarm: &Alarm) -> io::Result<Self> {
        let (jobs, queue) = unbounded::<Job>();
        for index in 0..thread_count {
            let queue = queue.clone();
            // Not joined: a table on a hung file system must not keep the node from stopping.
            alarm.spawn(format!("table-io-{index}"), move || {
                queue.iter().for_each(|job| job());
                Ok(())
            })?;
        }
        Ok(Self { jobs })
    }

    /// Queues `job` now. It runs whether or not the result is awaited.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = T> + Send + use<T, F> {
        let (reply, result) = oneshot::channel();
        let _ = self.jobs.send(Box::new(move || drop(reply.send(job()))));
        async {
            match result.await {
                Ok(result) => result,
                // The job panicked, which is stopping the node.
                Err(_) => std::future::pending().await,
            }
        }
    }
}
