//! Starts the node's threads, so that the failure of any one is heard.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use crossbeam::channel::Sender;
use glommio::{LocalExecutorBuilder, Placement};
use rustix::thread::{CpuSet, sched_getaffinity};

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

/// Ends [`crate::Node::wait`]: with `Ok` to stop cleanly, with an error to stop at once.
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
            let outcome = catch_unwind(AssertUnwindSafe(run));
            if let Err(error) = outcome.unwrap_or(Err(NodeError::Panicked(name))) {
                alarm.raise(error);
            }
        })
    }
}

/// Runs `main` on an executor of its own, on the calling thread.
pub(crate) fn run_executor<T>(
    cpu: Option<usize>,
    main: impl Future<Output = T>,
) -> Result<T, NodeError> {
    let builder = LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, Placement::Fixed))
        .io_memory(REGISTERED_IO_MEMORY)
        .preempt_timer(TIME_SLICE);
    let executor = builder.make().map_err(|error| NodeError::Executor(error.to_string()))?;
    Ok(executor.run(main))
}
