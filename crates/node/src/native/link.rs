//! One client's socket, and the answers on their way to it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_lite::future::zip;
use futures_lite::{AsyncRead, AsyncWrite};
use millrace_protocol::{Encoder, Message, Sum};

use super::Ending;
use crate::runtime::condition::Condition;
use crate::runtime::socket::{self, Stream, patiently};
use crate::runtime::within;
use crate::shard::Shard;

/// No further request is read while this many are unanswered.
pub(super) const WINDOW: usize = 16_384;
/// Nor while this much of the answers is unsent.
const UNSENT_SIZE_MAX: usize = 64 << 10;
/// A larger buffer is not kept for the next answers.
const KEPT_CAPACITY: usize = 2 << 10;

/// About that of a frame that says `Done`.
const ANSWER_SIZE: usize = 96;

pub(super) struct Link {
    pub shard: Rc<Shard>,
    stream: RefCell<Stream>,
    unsent: RefCell<Vec<u8>>,
    encoder: RefCell<Encoder>,
    unanswered: Cell<usize>,
    /// Whether a clean stop of the node is to wait for it.
    is_under_way: Cell<bool>,
    has_said_all: Cell<bool>,
    is_broken: Cell<bool>,
    sender_has_work: Condition,
    room_grew: Condition,
}

impl Link {
    pub fn new(shard: Rc<Shard>, stream: Stream) -> Rc<Self> {
        let (unsent, encoder, unanswered, sender_has_work, room_grew) = Default::default();
        let (is_under_way, has_said_all, is_broken) = Default::default();
        Rc::new(Self {
            shard,
            stream: stream.into(),
            unsent,
            encoder,
            unanswered,
            is_under_way,
            has_said_all,
            is_broken,
            sender_has_work,
            room_grew,
        })
    }

    pub fn into_stream(self) -> Stream {
        self.stream.into_inner()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_under_way.get()
    }

    /// Sends answers while `conversation` reads requests, and after it until all are answered.
    pub async fn run(self: &Rc<Self>, conversation: impl Future<Output = Result<(), Ending>>) {
        let listen = async {
            let ending = conversation.await.err();
            let is_settled = || self.unanswered.get() == 0 || self.is_broken();
            within(self.shard.context.config.stall_time_max(), self.room_grew.until(is_settled))
                .await;
            if let Some(Ending::Refused(fault, reason)) = &ending {
                self.send(0, &Message::Refused { fault: *fault, reason }, &[]);
            }
            self.has_said_all.set(true);
            self.sender_has_work.notify();
        };
        let speak = async {
            if self.send_all().await.is_err() {
                self.break_off();
            }
        };
        zip(listen, speak).await;
        self.set_under_way(false);
        self.shut_down(Shutdown::Write);
        let _ = socket::linger(&mut &**self).await;
    }

    async fn send_all(&self) -> io::Result<()> {
        let mut sending = Vec::new();
        loop {
            if self.unanswered.get() == 0 && self.unsent.borrow().is_empty() {
                self.set_under_way(false);
            }
            let has_work = || !self.unsent.borrow().is_empty() || self.has_said_all.get();
            self.sender_has_work.until(has_work).await;
            std::mem::swap(&mut sending, &mut *self.unsent.borrow_mut());
            if sending.is_empty() {
                return Ok(());
            }
            self.room_grew.notify();
            let mut rest = &sending[..];
            while !rest.is_empty() {
                let write = poll_fn(|context| {
                    Pin::new(&mut *self.stream.borrow_mut()).poll_write(context, rest)
                });
                rest =
                    &rest[patiently(self.shard.context.config.stall_time_max(), write).await?..];
            }
            let flush =
                poll_fn(|context| Pin::new(&mut *self.stream.borrow_mut()).poll_flush(context));
            patiently(self.shard.context.config.stall_time_max(), flush).await?;
            sending.clear();
            sending.shrink_to(KEPT_CAPACITY);
        }
    }

    fn set_under_way(&self, is_under_way: bool) {
        match (self.is_under_way.replace(is_under_way), is_under_way) {
            (false, true) => self.shard.begin_request(),
            (true, false) => self.shard.end_request(),
            _ => {}
        }
    }

    /// Ends the connection at once, also where it waits.
    pub fn break_off(&self) {
        self.is_broken.set(true);
        self.shut_down(Shutdown::Both);
        self.room_grew.notify();
    }

    fn shut_down(&self, how: Shutdown) {
        let _ = self.stream.borrow().socket().shutdown(how);
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken.get()
    }

    /// Returns how many more requests may be taken: at least one, unless the link is broken.
    pub async fn await_room(&self) -> usize {
        let room = || WINDOW.saturating_sub(self.unanswered.get());
        let has_room = || room() > 0 && self.unsent.borrow().len() < UNSENT_SIZE_MAX;
        self.room_grew.until(|| has_room() || self.is_broken()).await;
        if self.is_broken() { 0 } else { room() }
    }

    /// Counts requests that [`Self::answer`] will be called for.
    pub fn expect_answers(&self, count: usize) {
        self.unanswered.update(|unanswered| unanswered + count);
        self.set_under_way(true);
    }

    pub fn answer(&self, sequence: u64, message: &Message<'_>, payload: &[u8]) {
        self.unanswered.update(|unanswered| unanswered - 1);
        self.send(sequence, message, payload);
        self.room_grew.notify();
    }

    pub fn answer_alike(
        &self,
        sequences: impl ExactSizeIterator<Item = u64>,
        message: &Message<'_>,
    ) {
        self.unanswered.update(|unanswered| unanswered - sequences.len());
        if !self.is_broken() {
            let (mut encoder, mut unsent) = (self.encoder.borrow_mut(), self.unsent.borrow_mut());
            encoder.set_message(message);
            let no_payload = Sum::of(&[]);
            unsent.reserve(sequences.len() * ANSWER_SIZE);
            sequences.for_each(|sequence| encoder.frame_head(sequence, no_payload, &mut unsent));
        }
        self.sender_has_work.notify();
        self.room_grew.notify();
    }

    pub fn send(&self, sequence: u64, message: &Message<'_>, payload: &[u8]) {
        if !self.is_broken() {
            self.encoder.borrow_mut().encode(
                sequence,
                message,
                payload,
                &mut self.unsent.borrow_mut(),
            );
            self.sender_has_work.notify();
        }
    }
}

impl AsyncRead for &Link {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.borrow_mut()).poll_read(context, buffer)
    }
}
