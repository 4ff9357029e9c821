//! Wakes an executor that has gone to sleep with work to do.
//!
//! If the kernel takes the CPU away just after glommio 0.12 starts a time slice, and for longer
//! than the slice, glommio concludes that no task is ready and sleeps until the next event, which
//! may never come. A timer is no cure, since its own task can be stranded in the same way. So one
//! thread keeps waking the executors that run. It leaves an idle one alone, since a thread whose
//! CPU clock stands still has not begun a slice.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use millrace_core::lock;

use super::cpu_clock::CpuClock;

const PAUSE_MIN: Duration = Duration::from_millis(4);
const PAUSE_MAX: Duration = Duration::from_millis(250);
/// Being woken moves the clock too, and hides an event that comes just then. So even an executor
/// that seems idle is woken, ever more seldom.
const REST_MAX: Duration = Duration::from_secs(8);

const NO_ANSWER: u8 = 0;
const WAS_IDLE: u8 = 1;
const HAS_WORKED: u8 = 2;

static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog { charges: Vec::new(), thread: None });

struct Watchdog {
    charges: Vec<Charge>,
    /// It runs while there are any, and ends with the sender.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

/// What an executor and the watchdog share.
#[derive(Default)]
struct Line {
    waker: Mutex<Option<Waker>>,
    answer: AtomicU8,
}

struct Charge {
    line: Arc<Line>,
    clock: CpuClock,
    cpu_time: Option<Duration>,
    /// At the last look.
    was_woken: bool,
    woken_at: Instant,
    rest: Duration,
}

impl Charge {
    /// Returns whether it has woken the executor.
    fn look(&mut self, now: Instant) -> bool {
        let earlier = std::mem::replace(&mut self.cpu_time, self.clock.read());
        let is_active = match self.was_woken {
            true => self.line.answer.swap(NO_ANSWER, Ordering::Relaxed) != WAS_IDLE,
            false => self.cpu_time.is_none() || self.cpu_time != earlier,
        };
        self.was_woken = is_active || now >= self.woken_at + self.rest;
        if self.was_woken {
            self.rest = if is_active { PAUSE_MIN } else { REST_MAX.min(4 * self.rest) };
            self.woken_at = now;
            lock(&self.line.waker).iter().for_each(Waker::wake_by_ref);
        }
        self.was_woken
    }
}

fn watch(news: &Receiver<()>) {
    let mut pause = PAUSE_MIN;
    while news.recv_timeout(pause) != Err(RecvTimeoutError::Disconnected) {
        let now = Instant::now();
        let woken = lock(&WATCHDOG).charges.iter_mut().map(|each| each.look(now)).max();
        pause = if woken == Some(true) { PAUSE_MIN } else { PAUSE_MAX.min(2 * pause) };
    }
}

/// Has the calling thread watched, until it is dropped.
pub(super) struct Watch(Arc<Line>);

impl Watch {
    pub fn begin() -> io::Result<Self> {
        let (line, mut watchdog) = (Arc::<Line>::default(), lock(&WATCHDOG));
        let clock = CpuClock::of_this_thread()?;
        if let Some((news, _)) = &watchdog.thread {
            let _ = news.send(());
        } else {
            let (news, heard) = channel();
            let thread = Builder::new().name("watchdog".into()).spawn(move || watch(&heard))?;
            watchdog.thread = Some((news, thread));
        }
        watchdog.charges.push(Charge {
            line: line.clone(),
            clock,
            cpu_time: None,
            was_woken: false,
            woken_at: Instant::now(),
            rest: PAUSE_MIN,
        });
        Ok(Self(line))
    }

    /// A waker that outlives its executor keeps a descriptor open for good.
    pub fn forget_executor(&self) {
        lock(&self.0.waker).take();
    }

    /// The executor's part, which never ends by itself.
    pub fn answer(&self) -> impl Future<Output = ()> + use<> {
        let (line, mut is_registered) = (self.0.clone(), false);
        poll_fn(move |context| {
            // At the first poll the executor is not running yet.
            if std::mem::replace(&mut is_registered, true) {
                // The count restarts at each reading, and includes this task's last turn.
                let has_worked = glommio::executor().executor_stats().tasks_executed() > 1;
                let answer = if has_worked { HAS_WORKED } else { WAS_IDLE };
                line.answer.fetch_max(answer, Ordering::Relaxed);
            } else {
                *lock(&line.waker) = Some(context.waker().clone());
            }
            Poll::Pending
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchdog = lock(&WATCHDOG);
        watchdog.charges.retain(|charge| !Arc::ptr_eq(&charge.line, &self.0));
        let is_last = watchdog.charges.is_empty();
        if let Some((news, thread)) = watchdog.thread.take_if(|_| is_last) {
            drop((news, watchdog));
            let _ = thread.join();
        }
    }
}
