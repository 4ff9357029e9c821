//! Time, chance and tasks. Each executor keeps its tasks in order, as glommio does, and which of
//! them runs next is drawn.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_lite::future::BoxedLocal;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use super::scenario::Totals;
use super::{disk, machine};

/// Whatever takes longer is stuck.
const TIME_MAX: Duration = Duration::from_secs(900);
/// The executor of all that is no node.
const OUTSIDE: usize = 0;

#[derive(Default)]
struct Executor {
    site: Option<usize>,
    /// One that is being polled is absent.
    tasks: BTreeMap<u64, BoxedLocal<()>>,
    ready: VecDeque<Arc<Task>>,
    stalled_until: Duration,
    is_ended: bool,
}

struct Task {
    executor: usize,
    id: u64,
    is_ready: AtomicBool,
}

#[derive(Default)]
struct Scheduler {
    executors: Vec<Executor>,
    timers: BTreeMap<(Duration, u64), Waker>,
    /// For what changes without waking anybody.
    watches: Vec<(Rc<dyn Fn() -> bool>, Waker)>,
    last_id: u64,
    totals: Totals,
}

thread_local! {
    static SCHEDULER: RefCell<Scheduler> = RefCell::default();
    static RANDOM: RefCell<fastrand::Rng> = RefCell::default();
    static ELAPSED: Cell<Duration> = Cell::default();
    static CURRENT: Cell<usize> = const { Cell::new(OUTSIDE) };
}

pub(super) fn draw(range: Range<u64>) -> u64 {
    RANDOM.with_borrow_mut(|random| random.u64(range))
}

pub(super) fn one_in(count: u64) -> bool {
    draw(0..count) == 0
}

/// Mostly far shorter than the longest.
pub(super) fn draw_delay(longest: Duration) -> Duration {
    Duration::from_nanos(draw(0..longest.as_nanos() as u64) >> draw(0..10))
}

pub(super) fn elapsed() -> Duration {
    ELAPSED.get()
}

/// Notes that something has happened, for the report.
pub(super) fn count(event: &'static str, times: u64) {
    SCHEDULER.with_borrow_mut(|all| *all.totals.entry(event).or_default() += times);
}

/// The one whose task is running.
pub(super) fn current_site() -> Option<usize> {
    SCHEDULER.with_borrow(|all| all.executors[CURRENT.get()].site)
}

fn new_id() -> u64 {
    SCHEDULER.with_borrow_mut(|all| {
        all.last_id += 1;
        all.last_id
    })
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if !self.is_ready.swap(true, Ordering::Relaxed) {
            SCHEDULER.with_borrow_mut(|all| all.executors[self.executor].ready.push_back(self));
        }
    }
}

impl Task {
    fn poll(self: Arc<Self>, mut future: BoxedLocal<()>) {
        let (executor, id, outer) = (self.executor, self.id, CURRENT.replace(self.executor));
        ELAPSED.set(elapsed() + Duration::from_nanos(draw(1000..20_000)));
        if future.as_mut().poll(&mut Context::from_waker(&self.into())).is_pending() {
            SCHEDULER.with_borrow_mut(|all| all.executors[executor].tasks.insert(id, future));
        } else {
            drop(future);
        }
        CURRENT.set(outer);
    }
}

fn spawn_on(executor: usize, task: impl Future<Output = ()> + 'static) {
    if !SCHEDULER.with_borrow(|all| all.executors[executor].is_ended) {
        Arc::new(Task { executor, id: new_id(), is_ready: false.into() }).poll(Box::pin(task));
    }
}

/// As in glommio, it runs at once until it first waits.
pub(crate) fn spawn(task: impl Future<Output = ()> + 'static) {
    spawn_on(CURRENT.get(), task);
}

pub(super) fn start_executor(site: usize, main: impl Future<Output = ()> + 'static) {
    let index = SCHEDULER.with_borrow_mut(|all| {
        all.executors.push(Executor { site: Some(site), ..Executor::default() });
        all.executors.len() - 1
    });
    spawn_on(index, main);
}

/// Drops all of a site's tasks where they stand, or with `None` those outside.
pub(super) fn end_executors(site: Option<usize>) {
    for index in 0..SCHEDULER.with_borrow(|all| all.executors.len()) {
        let tasks = SCHEDULER.with_borrow_mut(|all| {
            let executor = Some(&mut all.executors[index]).filter(|each| each.site == site)?;
            executor.is_ended = true;
            Some(std::mem::take(&mut executor.tasks))
        });
        let outer = CURRENT.replace(index);
        drop(tasks);
        CURRENT.set(outer);
    }
}

/// As when the kernel gives a core to something else.
pub(super) fn stall_an_executor(length: Duration) {
    SCHEDULER.with_borrow_mut(|all| {
        let mut live: Vec<_> =
            all.executors[1..].iter_mut().filter(|each| !each.is_ended).collect();
        let chosen = draw(0..live.len() as u64 + 1) as usize;
        live.get_mut(chosen).into_iter().for_each(|each| each.stalled_until = elapsed() + length);
    });
}

struct Timer((Duration, u64));

impl Drop for Timer {
    fn drop(&mut self) {
        SCHEDULER.with_borrow_mut(|all| all.timers.remove(&self.0));
    }
}

pub(super) fn wake_at(due: Duration, waker: Waker) {
    let key = (due, new_id());
    SCHEDULER.with_borrow_mut(|all| all.timers.insert(key, waker));
}

pub(crate) async fn sleep(length: Duration) {
    let timer = Timer((elapsed().saturating_add(length), new_id()));
    poll_fn(|context| {
        if elapsed() >= timer.0.0 {
            return Poll::Ready(());
        }
        SCHEDULER.with_borrow_mut(|all| all.timers.insert(timer.0, context.waker().clone()));
        Poll::Pending
    })
    .await;
}

pub(super) async fn until(holds: impl Fn() -> bool + 'static) {
    let (holds, mut is_watched) = (Rc::new(holds), false);
    poll_fn(|context| {
        if holds() {
            return Poll::Ready(());
        } else if !std::mem::replace(&mut is_watched, true) {
            SCHEDULER
                .with_borrow_mut(|all| all.watches.push((holds.clone(), context.waker().clone())));
        }
        Poll::Pending
    })
    .await;
}

impl Scheduler {
    fn take_due(&mut self) -> Vec<Waker> {
        self.watches.retain(|(holds, _)| Rc::strong_count(holds) > 1);
        let holding = self.watches.iter().filter(|(holds, _)| holds());
        let mut due: Vec<_> = holding.map(|(_, waker)| waker.clone()).collect();
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= elapsed())
        {
            due.push(timer.remove());
        }
        due
    }

    /// Lets time pass if no task is ready.
    fn next_task(&mut self) -> Option<(Arc<Task>, BoxedLocal<()>)> {
        let has_work = |each: &&mut Executor| {
            !each.is_ended && !each.ready.is_empty() && each.site.is_none_or(disk::is_on)
        };
        let (mut running, stalled): (Vec<_>, Vec<_>) = self
            .executors
            .iter_mut()
            .filter(has_work)
            .partition(|each| each.stalled_until <= elapsed());
        if running.is_empty() {
            let timer = self.timers.first_key_value().map(|(&(due, _), _)| due);
            let next = stalled.iter().map(|each| each.stalled_until).chain(timer).min();
            ELAPSED.set(next.unwrap_or(TIME_MAX));
            return None;
        }
        let executor = running.swap_remove(draw(0..running.len() as u64) as usize);
        let task = executor.ready.pop_front()?;
        task.is_ready.store(false, Ordering::Relaxed);
        executor.tasks.remove(&task.id).map(|future| (task, future))
    }
}

/// Runs until `main` ends, which has ended all sites by then.
pub(super) fn run(seed: u64, main: impl Future<Output = ()> + 'static) -> Totals {
    let fresh = Scheduler { executors: vec![Executor::default()], ..Scheduler::default() };
    SCHEDULER.set(fresh);
    RANDOM.set(fastrand::Rng::with_seed(seed));
    ELAPSED.take();
    CURRENT.set(OUTSIDE);
    machine::install();
    let (_guard, is_over) = (ForgetOnPanic, Rc::new(Cell::new(false)));
    let ending = is_over.clone();
    spawn(async move {
        main.await;
        ending.set(true);
    });
    while !is_over.get() {
        assert!(elapsed() < TIME_MAX, "it is stuck");
        SCHEDULER.with_borrow_mut(Scheduler::take_due).into_iter().for_each(Waker::wake);
        if let Some((task, future)) = SCHEDULER.with_borrow_mut(Scheduler::next_task) {
            task.poll(future);
        }
    }
    end_executors(None);
    count("milliseconds", elapsed().as_millis() as u64);
    SCHEDULER.take().totals
}

/// What a failed run has left is in no state to be dropped.
struct ForgetOnPanic;

impl Drop for ForgetOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::mem::forget(SCHEDULER.take());
        }
    }
}

pub(super) struct LogTime;

impl FormatTime for LogTime {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        write!(out, "{:10.6}", elapsed().as_secs_f64())?;
        current_site().map_or(Ok(()), |site| write!(out, " site {site}"))
    }
}
