//! Waiting, on one thread, for shared state to change.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use millrace_core::Stamp;

use super::clock::Clock;
use super::within;

/// Like a condition variable, for the tasks of one executor.
#[derive(Default)]
pub(crate) struct Condition {
    waiting: RefCell<Vec<Waker>>,
}

impl Condition {
    /// Has every waiter check again.
    pub fn notify(&self) {
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
    }

    pub async fn until(&self, mut holds: impl FnMut() -> bool) {
        poll_fn(|context| {
            if holds() {
                return Poll::Ready(());
            }
            let mut waiting = self.waiting.borrow_mut();
            if !waiting.last().is_some_and(|last| last.will_wake(context.waker())) {
                waiting.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }

    /// Waits for the time that `next_due` gives, which may change with each notification.
    /// While there is none, no timer runs.
    pub async fn until_due(&self, clock: &Clock, next_due: impl Fn() -> Option<Stamp>) {
        loop {
            let (due, now) = (next_due(), clock.now());
            let changed = self.until(|| next_due() != due);
            match due {
                Some(due) if due <= now => return,
                Some(due) => drop(within(due.since(now), changed).await),
                None => changed.await,
            }
        }
    }
}
