//! Wakes an executor that has gone to sleep with work to do.
//!
//! If the kernel takes the CPU away just after glommio 0.12 starts a time slice, and for longer
//! than the slice, glommio concludes that no task is ready and sleeps until the next event, which
//! may never come. A timer is no cure, since its own task can be stranded in the same way. So a
//! side thread keeps waking the executor: often while it has work, and seldom while it has none.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use millrace_core::lock;

const PAUSE_MIN: Duration = Duration::from_millis(4);
const PAUSE_MAX: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Watchdog {
    executor: Mutex<Option<Waker>>,
    has_worked: AtomicBool,
}

impl Watchdog {
    /// The side thread's part. Returns once the sender of `running` is dropped.
    pub fn watch(&self, running: &Receiver<()>) {
        let mut pause = PAUSE_MIN;
        while running.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let has_worked = self.has_worked.swap(false, Ordering::Relaxed);
            pause = if has_worked { PAUSE_MIN } else { PAUSE_MAX.min(2 * pause) };
            if let Some(executor) = &*lock(&self.executor) {
                executor.wake_by_ref();
            }
        }
    }

    /// A waker that outlives its executor keeps a descriptor open for good.
    pub fn forget_executor(&self) {
        lock(&self.executor).take();
    }

    /// The executor's part, which never ends by itself.
    pub async fn answer(self: Arc<Self>) {
        let mut is_registered = false;
        poll_fn(|context| {
            // At the first poll the executor is not running yet.
            let is_running = std::mem::replace(&mut is_registered, true);
            if !is_running {
                *lock(&self.executor) = Some(context.waker().clone());
            }
            // The count restarts at each reading, and includes this task's last turn.
            if is_running && glommio::executor().executor_stats().tasks_executed() > 1 {
                self.has_worked.store(true, Ordering::Relaxed);
            }
            Poll::Pending
        })
        .await
    }
}
