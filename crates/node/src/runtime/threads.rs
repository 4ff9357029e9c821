//! Starts the node's threads, so that the failure of any one is heard.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use crossbeam::channel::Sender;
use glommio::{LocalExecutorBuilder, Placement};
use rustix::process::Signal;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::tasks::{supervise, supervised};
use super::watchdog::Watch;
use crate::NodeError;

/// A task that decodes or encodes gives way to I/O and other tasks after this long.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// The least that glommio takes. More would count against the limit on locked memory.
const REGISTERED_IO_MEMORY: usize = 64 << 10;

/// The CPUs that this thread may run on.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// Fails unless this process can start a shard.
pub fn check_io_uring() -> Result<(), NodeError> {
    // The caller's thread may have an executor already, and is not to be left with ours.
    let trial = Builder::new().spawn(|| run_executor(None, async {}))?.join();
    trial.unwrap_or_else(|panic| Err(NodeError::panicked("trial", &*panic)))
}

/// Stops the node: with `Ok` to stop cleanly, with an error to stop at once.
#[derive(Clone, Debug)]
pub(crate) struct Alarm(pub Sender<Result<(), NodeError>>);

impl Alarm {
    pub fn raise(&self, error: NodeError) {
        let _ = self.0.send(Err(error));
    }

    /// Starts a thread whose error or panic raises the alarm.
    pub fn spawn(
        &self,
        name: String,
        run: impl FnOnce() -> Result<(), NodeError> + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let alarm = self.clone();
        Builder::new().name(name.clone()).spawn(move || {
            // glommio sends without MSG_NOSIGNAL, and the host may not ignore this signal.
            let _ = glommio::signal::block(&[Signal::PIPE.as_raw()]);
            let outcome = catch_unwind(AssertUnwindSafe(run));
            if let Err(error) =
                outcome.unwrap_or_else(|panic| Err(NodeError::panicked(&name, &*panic)))
            {
                alarm.raise(error);
            }
        })
    }
}

/// Runs `main` on an executor of its own, on the calling thread.
pub(crate) fn run_executor(
    cpu: Option<usize>,
    main: impl Future<Output = ()> + 'static,
) -> Result<(), NodeError> {
    run_in_slices(TIME_SLICE, cpu, main)
}

fn run_in_slices(
    slice: Duration,
    cpu: Option<usize>,
    main: impl Future<Output = ()> + 'static,
) -> Result<(), NodeError> {
    // First, so that the watchdog is not pinned with this thread.
    let watch = Watch::begin().map_err(|error| NodeError::Executor(error.to_string()))?;
    let builder = LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, Placement::Fixed))
        .io_memory(REGISTERED_IO_MEMORY)
        .preempt_timer(slice);
    let executor = builder.make().map_err(|error| NodeError::Executor(error.to_string()))?;
    // This polls it at once. Otherwise the very first task could be the one that is stranded.
    executor.spawn(supervised(watch.answer())).detach();
    let outcome = executor.run(async {
        let outcome = supervise(main).await;
        // A dropped file is closed only when the executor next turns to its I/O.
        glommio::timer::sleep(Duration::from_millis(1)).await;
        watch.forget_executor();
        outcome
    });
    drop(executor);
    outcome.or_else(|panic| resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A slice that may end before its first task starts stands in for a busy machine.
    #[test]
    fn a_task_that_gives_way_is_never_stranded() {
        let (done, finished) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let give_way = async {
                let started = std::time::Instant::now();
                while started.elapsed() < Duration::from_millis(500) {
                    glommio::yield_if_needed().await;
                }
            };
            done.send(run_in_slices(Duration::from_micros(20), None, give_way).is_ok())
        });
        assert_eq!(finished.recv_timeout(Duration::from_secs(20)), Ok(true));
    }

    #[test]
    fn an_idle_executor_is_left_asleep() {
        let sleeps = || {
            let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
            let count =
                status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            count.unwrap().trim().parse::<u32>().unwrap()
        };
        let idle = async move {
            let before = sleeps();
            glommio::timer::sleep(Duration::from_secs(4)).await;
            // Waking it at each of the watchdog's looks would take more than 20.
            assert!(sleeps() - before < 15);
        };
        run_executor(None, idle).unwrap();
    }
}
