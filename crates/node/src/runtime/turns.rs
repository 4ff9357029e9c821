//! Taking turns, on one thread, in order of arrival.
//!
//! glommio's semaphore lets a task that comes straight back pass those that wait.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;

use super::sleep;

pub(crate) struct Turns(Rc<Queue>);

struct Queue {
    free: Cell<usize>,
    waiting: RefCell<VecDeque<oneshot::Sender<Turn>>>,
}

/// Ends when it is dropped.
pub(crate) struct Turn(Option<Rc<Queue>>);

impl Turns {
    /// For so many at once.
    pub fn new(count: usize) -> Self {
        Self(Rc::new(Queue { free: count.into(), waiting: RefCell::default() }))
    }

    pub async fn take(&self) -> Turn {
        if let Some(fewer) = self.0.free.get().checked_sub(1) {
            self.0.free.set(fewer);
            return Turn(Some(self.0.clone()));
        }
        let (grant, granted) = oneshot::channel();
        self.0.waiting.borrow_mut().push_back(grant);
        granted.await.expect("the queue outlives those that wait in it")
    }

    /// Does `work` in a turn. Work that outlasts `length_max` is probably waiting for a hung disk,
    /// and goes on without holding up others.
    pub async fn run<T>(&self, length_max: Duration, work: impl Future<Output = T>) -> T {
        let turn = self.take().await;
        let give_way = async {
            sleep(length_max).await;
            drop(turn);
            std::future::pending().await
        };
        futures_lite::future::or(work, give_way).await
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(queue) = self.0.take() else { return };
        while let Some(next) = queue.waiting.borrow_mut().pop_front() {
            match next.send(Turn(Some(queue.clone()))) {
                Ok(()) => return,
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
        queue.free.update(|free| free + 1);
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn turns_go_in_order_and_past_those_that_have_given_up() {
        let turns = Turns::new(1);
        let first = block_on(turns.take());
        let [mut gone, mut granted_too_late, mut patient, mut late] =
            [(); 4].map(|()| Box::pin(turns.take()));
        for waiter in [&mut gone, &mut granted_too_late, &mut patient] {
            assert!(block_on(poll_once(waiter)).is_none());
        }
        drop((gone, first, granted_too_late));
        assert!(block_on(poll_once(&mut late)).is_none());
        drop(block_on(patient));
        assert!(block_on(poll_once(&mut late)).is_some());
    }
}
