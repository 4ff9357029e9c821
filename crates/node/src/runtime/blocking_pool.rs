//! Side threads for calls that block, such as those on a table's folder.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, unbounded};
use futures_channel::oneshot;
use millrace_core::lock;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::threads::Alarm;

const THREAD_COUNT_MAX: usize = 256;

/// How long the end of the node waits for calls that are still running.
const HUNG_CALL_WAIT: Duration = Duration::from_secs(10);

/// `None` ends the thread that takes it.
pub(crate) type Job = Option<Box<dyn FnOnce() + Send>>;

/// Threads that are started when all are busy, so that a table whose calls hang holds up no other.
///
/// The queue needs no limit of its own: each table and each load has one job in it at most.
#[derive(Clone)]
pub(crate) struct BlockingPool {
    jobs: Sender<Job>,
    threads: Arc<Threads>,
}

struct Threads {
    queue: Receiver<Job>,
    handles: Mutex<Vec<JoinHandle<()>>>,
    /// Threads less jobs.
    spare: AtomicIsize,
    /// A thread that a shard starts must not stay on that shard's CPU.
    cpus: CpuSet,
    alarm: Alarm,
    /// Each thread holds it, so that no other node starts while a hung call may yet write.
    folder_lock: Weak<File>,
}

/// Ends the pool's threads when it is dropped, once they have run what is queued.
pub(crate) struct PoolThreads(BlockingPool);

impl Drop for PoolThreads {
    fn drop(&mut self) {
        let handles = std::mem::take(&mut *self.0.threads.handles());
        handles.iter().for_each(|_| drop(self.0.jobs.send(None)));
        let deadline = Instant::now() + HUNG_CALL_WAIT;
        for handle in handles {
            while !handle.is_finished() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
            match handle.is_finished() {
                true => drop(handle.join()),
                false => tracing::warn!("a call to the sink hangs, so its thread is left running"),
            }
        }
    }
}

impl Threads {
    fn handles(&self) -> MutexGuard<'_, Vec<JoinHandle<()>>> {
        lock(&self.handles)
    }

    fn add(self: &Arc<Self>) -> io::Result<()> {
        if self.handles().len() >= THREAD_COUNT_MAX {
            return Ok(());
        }
        let (threads, folder_lock) = (self.clone(), self.folder_lock.upgrade());
        let handle = self.alarm.spawn("table-io".into(), move || {
            let _folder_lock = folder_lock;
            let _ = sched_setaffinity(None, &threads.cpus);
            while let Ok(Some(job)) = threads.queue.recv() {
                job();
                threads.spare.fetch_add(1, Ordering::Relaxed);
            }
            Ok(())
        })?;
        self.handles().push(handle);
        self.spare.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

impl BlockingPool {
    pub fn start(alarm: &Alarm, folder_lock: Weak<File>) -> io::Result<(Self, PoolThreads)> {
        let (jobs, queue) = unbounded();
        let (handles, spare, cpus) = (Mutex::default(), 0.into(), sched_getaffinity(None)?);
        let threads =
            Arc::new(Threads { queue, handles, spare, cpus, alarm: alarm.clone(), folder_lock });
        threads.add()?;
        let pool = Self { jobs, threads };
        Ok((pool.clone(), PoolThreads(pool)))
    }

    /// Whoever has the queue runs the jobs.
    #[cfg(test)]
    pub fn without_threads(alarm: &Alarm) -> (Self, Receiver<Job>) {
        let (jobs, queue) = unbounded();
        let (handles, cpus, folder_lock) = Default::default();
        let (spare, alarm) = ((isize::MAX / 2).into(), alarm.clone());
        let threads = Threads { queue: queue.clone(), handles, spare, cpus, alarm, folder_lock };
        (Self { jobs, threads: threads.into() }, queue)
    }

    /// Queues `job` now. It runs whether or not the result is awaited.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = T> + Send + use<T, F> {
        let (reply, result) = oneshot::channel();
        let _ = self.jobs.send(Some(Box::new(move || drop(reply.send(job())))));
        if self.threads.spare.fetch_sub(1, Ordering::Relaxed) <= 0 {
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
        let (pool, _threads) = BlockingPool::start(&Alarm(unbounded().0), Weak::new()).unwrap();
        let (_release, hang) = unbounded::<()>();
        for _ in 0..50 {
            let hang = hang.clone();
            drop(pool.run(move || hang.recv()));
        }
        assert_eq!(futures_lite::future::block_on(pool.run(|| 7)), 7);
    }
}
