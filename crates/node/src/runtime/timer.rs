//! Timers for one executor.
//!
//! glommio's own do not suit a server that sets one per request: their ids wrap after 2³², each
//! poll leaves a duplicate, and past 256 they move to a wheel that first ticks through the whole
//! uptime. So deadlines are kept here, and glommio only gets a few timers that are never cancelled.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// Longer waits are made of several, so that timers which nobody needs any more soon end.
const SLEEP_MAX: Duration = Duration::from_secs(1);
/// A deadline this close to a timer that is running shares it.
const SLACK: Duration = Duration::from_micros(500);

type Key = (Instant, u64);

#[derive(Default)]
struct Timers {
    waiting: BTreeMap<Key, Waker>,
    /// When each of glommio's timers ends.
    running: Vec<Instant>,
    last_id: u64,
}

thread_local! {
    static TIMERS: RefCell<Timers> = RefCell::default();
}

/// Makes sure that a timer ends by the first deadline.
fn arm() {
    let end = TIMERS.with_borrow_mut(|timers| {
        let (&(first, _), _) = timers.waiting.first_key_value()?;
        if timers.running.iter().any(|&end| end <= first + SLACK) {
            return None;
        }
        let end = first.min(Instant::now() + SLEEP_MAX);
        timers.running.push(end);
        Some(end)
    });
    let Some(end) = end else { return };
    super::tasks::spawn(async move {
        glommio::timer::sleep(end.saturating_duration_since(Instant::now())).await;
        let due = TIMERS.with_borrow_mut(|timers| {
            timers.running.retain(|&other| other != end);
            let later = timers.waiting.split_off(&(Instant::now(), u64::MAX));
            std::mem::replace(&mut timers.waiting, later)
        });
        due.into_values().for_each(Waker::wake);
        arm();
    });
}

struct Entry(Key);

impl Drop for Entry {
    fn drop(&mut self) {
        // The thread may be ending.
        let _ = TIMERS.try_with(|timers| timers.borrow_mut().waiting.remove(&self.0));
    }
}

pub(crate) async fn sleep(duration: Duration) {
    let id = TIMERS.with_borrow_mut(|timers| {
        timers.last_id += 1;
        timers.last_id
    });
    let entry = Entry((Instant::now() + duration, id));
    // It stays with the task that first polls it, so once is enough.
    let mut is_waiting = false;
    poll_fn(|context| {
        if Instant::now() >= entry.0.0 {
            return Poll::Ready(());
        } else if !std::mem::replace(&mut is_waiting, true) {
            TIMERS
                .with_borrow_mut(|timers| timers.waiting.insert(entry.0, context.waker().clone()));
            arm();
        }
        Poll::Pending
    })
    .await;
}

#[cfg(test)]
mod tests {
    use futures_lite::future::or;

    use super::*;
    use crate::runtime::threads::run_executor;

    #[test]
    fn many_waits_share_few_timers_and_leave_nothing_behind() {
        let test = async {
            let brief = || or(sleep(Duration::from_secs(3600)), sleep(Duration::from_millis(20)));
            let tasks: Vec<_> = (0..5000).map(|_| glommio::spawn_local(brief())).collect();
            assert!(TIMERS.with_borrow(|timers| timers.running.len()) < 10);
            for task in tasks {
                task.await;
            }
            assert!(TIMERS.with_borrow(|timers| timers.waiting.is_empty()));
        };
        run_executor(None, test).unwrap();
    }
}
