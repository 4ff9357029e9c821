//! How threads talk: bounded lock-free queues with a waker.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::Poll;
use std::time::Duration;

use atomic_waker::AtomicWaker;
use crossbeam::queue::ArrayQueue;
use futures_channel::oneshot;

const LANE_CAPACITY: usize = 1024;
/// A receiver only hands messages on to tasks, so a lane is seldom full and never for long.
const FULL_LANE_PAUSE: Duration = Duration::from_millis(1);

/// Where the answer to a message goes.
pub(crate) type Reply<T> = oneshot::Sender<T>;

/// The receiving thread has ended, because the node is stopping.
#[derive(Debug)]
pub(crate) struct Stopped;

pub(crate) trait Message {
    /// Control messages have a lane of their own, so that no load of requests can hold up the
    /// cuts and releases that make room for them.
    fn is_control(&self) -> bool;
}

/// The inbox of one thread.
pub(crate) struct Mailbox<M> {
    control: ArrayQueue<M>,
    data: ArrayQueue<M>,
    receiver: AtomicWaker,
    is_closed: AtomicBool,
}

/// Takes the receiver's waker back: one that outlives its executor keeps a descriptor open.
struct Registration<'a>(&'a AtomicWaker);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.0.take();
    }
}

impl<M: Message> Mailbox<M> {
    pub fn new() -> Self {
        Self {
            control: ArrayQueue::new(LANE_CAPACITY),
            data: ArrayQueue::new(LANE_CAPACITY),
            receiver: AtomicWaker::new(),
            is_closed: AtomicBool::new(false),
        }
    }

    /// Gives the message back if its lane is full. A closed mailbox drops it.
    pub fn try_send(&self, message: M) -> Result<(), M> {
        if message.is_control() { &self.control } else { &self.data }.push(message)?;
        self.receiver.wake();
        // Pairs with the fence in `close`: one side or the other sees the message and drops it.
        fence(Ordering::SeqCst);
        if self.is_closed.load(Ordering::Relaxed) {
            self.drop_messages();
        }
        Ok(())
    }

    pub async fn send(&self, mut message: M) {
        while let Err(returned) = self.try_send(message) {
            message = returned;
            super::sleep(FULL_LANE_PAUSE).await;
        }
    }

    /// Sends a message and waits for its answer.
    pub async fn call<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> Result<T, Stopped> {
        self.ask(message).await.await.map_err(|_| Stopped)
    }

    /// Sends a message, and returns the answer to come.
    pub async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply)).await;
        answer
    }

    /// [`Self::send`] for threads without an executor.
    pub fn send_blocking(&self, mut message: M) {
        while let Err(returned) = self.try_send(message) {
            message = returned;
            std::thread::sleep(FULL_LANE_PAUSE);
        }
    }

    /// Sends from a thread without an executor, and returns the answer to come.
    pub fn ask_blocking<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        self.send_blocking(message(reply));
        answer
    }

    /// The next message, control first. `None` once the mailbox is closed.
    pub async fn receive(&self) -> Option<M> {
        let _registration = Registration(&self.receiver);
        let next = || {
            let is_closed = self.is_closed.load(Ordering::Relaxed);
            if is_closed {
                Some(None)
            } else {
                self.control.pop().or_else(|| self.data.pop()).map(Some)
            }
        };
        poll_fn(|context| {
            let ready = next().or_else(|| {
                self.receiver.register(context.waker());
                next()
            });
            ready.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Ends the receiver's loop. Those who wait for an answer get [`Stopped`].
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.drop_messages();
        self.receiver.wake();
    }

    fn drop_messages(&self) {
        while self.control.pop().or_else(|| self.data.pop()).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;

    use super::*;

    enum Note {
        Data,
        Control(Reply<()>),
    }

    impl Message for Note {
        fn is_control(&self) -> bool {
            matches!(self, Self::Control(_))
        }
    }

    #[test]
    fn control_passes_a_full_data_lane() {
        let mailbox = Mailbox::new();
        while mailbox.try_send(Note::Data).is_ok() {}
        let answer = mailbox.ask_blocking(Note::Control);
        let Some(Note::Control(reply)) = block_on(mailbox.receive()) else {
            panic!("data came first")
        };
        reply.send(()).unwrap();
        assert_eq!(block_on(answer), Ok(()));
    }

    #[test]
    fn nobody_waits_on_a_closed_mailbox() {
        let mailbox = Mailbox::new();
        let before = mailbox.ask_blocking(Note::Control);
        mailbox.close();
        let after = mailbox.ask_blocking(Note::Control);
        assert!(block_on(before).is_err() && block_on(after).is_err());
        assert!(block_on(mailbox.receive()).is_none());
    }
}
