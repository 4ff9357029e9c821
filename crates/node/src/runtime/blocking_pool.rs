//! Side threads for calls that block, such as those on a table's folder.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering};

use crossbeam::channel::{Receiver, Sender, unbounded};
use futures_channel::oneshot;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::threads::Alarm;

const THREAD_COUNT_MAX: usize = 256;

type Job = Box<dyn FnOnce() + Send>;

/// Threads that are started when all are busy, so that a table whose calls hang holds up no other.
/// They end when the last handle is dropped, and are not joined, for the same reason.
///
/// The queue needs no limit of its own: each table and each load has one job in it at most.
#[derive(Clone)]
pub(crate) struct BlockingPool {
    jobs: Sender<Job>,
    threads: Arc<Threads>,
}

struct Threads {
    queue: Receiver<Job>,
    count: AtomicUsize,
    /// Threads less jobs.
    spare: AtomicIsize,
    /// A thread that a shard starts must not stay on that shard's CPU.
    cpus: CpuSet,
    alarm: Alarm,
}

impl Threads {
    fn add(self: &Arc<Self>) -> io::Result<()> {
        let threads = self.clone();
        self.alarm.spawn("table-io".into(), move || {
            let _ = sched_setaffinity(None, &threads.cpus);
            for job in &threads.queue {
                job();
                threads.spare.fetch_add(1, Ordering::Relaxed);
            }
            Ok(())
        })?;
        self.count.fetch_add(1, Ordering::Relaxed);
        self.spare.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

impl BlockingPool {
    pub fn start(alarm: &Alarm) -> io::Result<Self> {
        let (jobs, queue) = unbounded();
        let (count, spare, cpus) = (0.into(), 0.into(), sched_getaffinity(None)?);
        let threads = Arc::new(Threads { queue, count, spare, cpus, alarm: alarm.clone() });
        threads.add()?;
        Ok(Self { jobs, threads })
    }

    /// Queues `job` now. It runs whether or not the result is awaited.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = T> + Send + use<T, F> {
        let (reply, result) = oneshot::channel();
        let _ = self.jobs.send(Box::new(move || drop(reply.send(job()))));
        let is_short = self.threads.spare.fetch_sub(1, Ordering::Relaxed) <= 0;
        if is_short && self.threads.count.load(Ordering::Relaxed) < THREAD_COUNT_MAX {
            // Failing that, the job waits for one of the others.
            let _ = self.threads.add();
        }
        async {
            match result.await {
                Ok(result) => result,
                // The job panicked, which is stopping the node.
                Err(_) => std::future::pending().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hung_jobs_hold_up_no_other() {
        let pool = BlockingPool::start(&Alarm(unbounded().0)).unwrap();
        let (_release, hang) = unbounded::<()>();
        for _ in 0..50 {
            let hang = hang.clone();
            drop(pool.run(move || hang.recv()));
        }
        assert_eq!(futures_lite::future::block_on(pool.run(|| 7)), 7);
    }
}
