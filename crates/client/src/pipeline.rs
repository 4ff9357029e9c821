//! Carries the queue's requests to the node and their answers back: one thread each way.

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_channel::oneshot;
use millrace_core::{TxnId, TxnState, lock};
use millrace_protocol::{Ack, Done, Encoder, Frame, Message, Step, Write};
use millrace_tls::Duplex;

use crate::connection::{Connection, Dialer, send};
use crate::queue::{Entry, Nature, Queue};
use crate::rows::Payload;
use crate::{ClientOptions, Error};

/// Small requests are sent together, up to about this size. A larger payload is not copied.
const BATCH_SIZE: usize = 32 << 10;
const RECONNECT_PAUSE_MIN: Duration = Duration::from_millis(10);
const RECONNECT_PAUSE_MAX: Duration = Duration::from_millis(500);
/// How long closing waits for the answers to writes that nobody awaited.
const CLOSE_WAIT: Duration = Duration::from_secs(10);

pub(crate) type Answer = Result<(Done, Vec<u8>), Error>;

pub(crate) enum Ask {
    Write { table: String, ack: Ack, txn: Option<Arc<TxnWrites>> },
    Begin,
    Advance { txn: TxnId, step: Step, ack: Ack },
    Sql,
}

/// How a transaction's writes have fared.
pub(crate) struct TxnWrites {
    pub txn: TxnId,
    pub unanswered: AtomicUsize,
    pub first_failure: OnceLock<Error>,
}

struct Request {
    ask: Ask,
    payload: Payload,
    reply: oneshot::Sender<Answer>,
}

impl Request {
    fn answer(&self, done: Done, payload: &[u8]) -> Answer {
        match (&self.ask, done) {
            // Its table was dropped while it waited.
            (Ask::Write { .. }, Done { state: TxnState::Aborted(reason), .. }) => {
                Err(Error::NotFound(reason))
            }
            (_, done) => Ok((done, payload.to_vec())),
        }
    }

    fn message(&self) -> Message<'_> {
        match &self.ask {
            Ask::Write { table, ack, txn } => Message::Write(Write {
                txn: txn.as_ref().map(|writes| writes.txn),
                partial_columns: self.payload.partial_columns.as_deref(),
                merge_condition: self.payload.merge_condition.as_deref(),
                ..Write::new(table, self.payload.format, *ack)
            }),
            Ask::Begin => Message::Begin,
            &Ask::Advance { txn, step, ack } => Message::Advance { txn, step, ack },
            Ask::Sql => Message::Sql,
        }
    }
}

struct State {
    queue: Queue<Request>,
    /// Calls that wait for room, or for answers other than their own.
    waiting: Vec<Waker>,
    is_sender_asleep: bool,
    is_connected: bool,
    has_had_answer: bool,
    is_delivering: bool,
    is_closing: bool,
    /// Why nothing more is sent.
    ended_by: Option<Error>,
    /// Of the first write whose caller did not wait for it, since the last flush.
    unheard_failure: Option<Error>,
}

pub(crate) struct Pipeline {
    dialer: Dialer,
    state: Mutex<State>,
    sender_has_work: Condvar,
}

impl Pipeline {
    pub fn new(dialer: Dialer, options: &ClientOptions) -> Self {
        let state = State {
            queue: Queue::new(options.retry_for, options.buffer_size),
            waiting: Vec::new(),
            is_sender_asleep: false,
            is_connected: false,
            has_had_answer: false,
            is_delivering: false,
            is_closing: false,
            ended_by: None,
            unheard_failure: None,
        };
        Self { dialer, state: state.into(), sender_has_work: Condvar::new() }
    }

    /// Waits until `ready` gives a value.
    async fn until<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        poll_fn(|context| {
            let mut state = lock(&self.state);
            let Some(value) = ready(&mut state) else {
                if !state.waiting.last().is_some_and(|last| last.will_wake(context.waker())) {
                    state.waiting.push(context.waker().clone());
                }
                return Poll::Pending;
            };
            self.wake_sender(state);
            Poll::Ready(value)
        })
        .await
    }

    fn wake_sender(&self, mut state: MutexGuard<'_, State>) {
        let has_work = state.is_sender_asleep && state.queue.has_sendable();
        state.is_sender_asleep &= !has_work;
        drop(state);
        if has_work {
            self.sender_has_work.notify_all();
        }
    }

    /// Gives requests that have left the queue their answers. Nobody is woken under the lock,
    /// since a waker may run its task at once.
    fn deliver(&self, mut state: MutexGuard<'_, State>, answered: &mut Vec<(Request, Answer)>) {
        state.is_delivering = true;
        self.wake_sender(state);
        for (Request { ask, reply, .. }, answer) in answered.drain(..) {
            if let Ask::Write { txn: Some(writes), .. } = &ask {
                answer
                    .as_ref()
                    .err()
                    .map(|error| writes.first_failure.get_or_init(|| error.clone()));
                writes.unanswered.fetch_sub(1, Ordering::Release);
            }
            if let (Err(Err(error)), Ask::Write { txn: None, .. }) = (reply.send(answer), ask) {
                self.note_unheard(error);
            }
        }
        let mut state = lock(&self.state);
        state.is_delivering = false;
        if state.is_closing {
            self.sender_has_work.notify_all();
        }
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
    }

    fn fail(&self, state: MutexGuard<'_, State>, failed: Vec<(Request, Error)>) {
        let answers = failed.into_iter().map(|(request, error)| (request, Err(error)));
        self.deliver(state, &mut answers.collect());
    }

    /// Queues a request once there is room, and returns its answer to come.
    pub async fn submit(
        &self,
        ask: Ask,
        payload: Payload,
    ) -> Result<oneshot::Receiver<Answer>, Error> {
        let size = payload.bytes.len();
        let nature = match ask {
            Ask::Write { .. } => Nature::Write,
            Ask::Begin | Ask::Advance { .. } => Nature::Repeatable,
            Ask::Sql => Nature::Unrepeatable,
        };
        let (reply, answer) = oneshot::channel();
        let mut request = Some(Request { ask, payload, reply });
        self.until(|state| {
            if let Some(error) = &state.ended_by {
                return Some(Err(error.clone()));
            }
            let request = request.take_if(|_| state.queue.has_room())?;
            if let Ask::Write { txn: Some(writes), .. } = &request.ask {
                writes.unanswered.fetch_add(1, Ordering::Relaxed);
            }
            state.queue.push(request, nature, size, Instant::now());
            Some(Ok(()))
        })
        .await
        .map(|()| answer)
    }

    pub async fn call(&self, ask: Ask, payload: Payload) -> Answer {
        self.submit(ask, payload).await?.await.unwrap_or_else(|_| Err(closed()))
    }

    pub async fn flush(&self) -> Result<(), Error> {
        let last = lock(&self.state).queue.last_sequence();
        let flushed = |state: &mut State| {
            let is_flushed = state.queue.is_answered_through(last) && !state.is_delivering;
            is_flushed.then(|| state.unheard_failure.take())
        };
        self.until(flushed).await.map_or(Ok(()), Err)
    }

    /// Takes back a count that a transaction's handle added for itself.
    pub fn count_as_answered(&self, writes: &TxnWrites) {
        if writes.unanswered.fetch_sub(1, Ordering::AcqRel) == 1 {
            let waiting = std::mem::take(&mut lock(&self.state).waiting);
            waiting.into_iter().for_each(Waker::wake);
        }
    }

    pub async fn await_answers(&self, writes: &TxnWrites) {
        self.until(|_| (writes.unanswered.load(Ordering::Acquire) == 0).then_some(())).await;
    }

    pub fn note_unheard(&self, error: Error) {
        lock(&self.state).unheard_failure.get_or_insert(error);
    }

    /// Has [`Self::run`] return, once what is queued is answered or the wait for that is over.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closing = true;
        let is_busy = |state: &mut State| !state.queue.is_empty();
        let waited = self.sender_has_work.wait_timeout_while(state, CLOSE_WAIT, is_busy);
        waited.unwrap_or_else(PoisonError::into_inner).0.ended_by.get_or_insert_with(closed);
        self.sender_has_work.notify_all();
        self.dialer.close();
    }

    /// The sending thread. With `first_contact`, it connects at once and reports how that went;
    /// otherwise whenever there is something to send.
    pub fn run(&self, mut first_contact: Option<oneshot::Sender<Result<(), Error>>>) {
        let (mut writer, mut pause) = (None, Duration::ZERO);
        while first_contact.is_some() || self.await_work(pause) {
            let dialed = self.dialer.dial(writer);
            let contact = dialed.as_ref().map(drop).map_err(Error::clone);
            first_contact.take().map(|report| report.send(contact));
            let cause = dialed.map_or_else(
                |error| error,
                |(connection, welcome)| {
                    writer = Some(welcome.writer);
                    let mut state = lock(&self.state);
                    let forgotten = state.queue.handle_welcome(&welcome, Instant::now());
                    state.is_connected = true;
                    self.fail(state, forgotten);
                    self.converse(connection)
                },
            );
            let mut state = lock(&self.state);
            let lost = state.queue.handle_disconnected(&cause, Instant::now());
            pause = match std::mem::take(&mut state.has_had_answer) {
                true => Duration::ZERO,
                false => (2 * pause).clamp(RECONNECT_PAUSE_MIN, RECONNECT_PAUSE_MAX),
            };
            state.ended_by = state.ended_by.take().or(cause.is_final().then_some(cause));
            self.fail(state, lost);
        }
    }

    fn sleep<'a>(
        &self,
        state: MutexGuard<'a, State>,
        limit: Option<Duration>,
    ) -> MutexGuard<'a, State> {
        let waited = self.sender_has_work.wait_timeout(state, limit.unwrap_or(Duration::MAX));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Returns false if the pipeline has ended.
    fn await_work(&self, pause: Duration) -> bool {
        let (mut state, start) = (lock(&self.state), Instant::now());
        while state.ended_by.is_none() && (state.queue.is_empty() || start.elapsed() < pause) {
            state.is_sender_asleep = state.queue.is_empty();
            let limit = (!state.is_sender_asleep).then(|| pause.saturating_sub(start.elapsed()));
            state = self.sleep(state, limit);
        }
        state.ended_by.is_none()
    }

    /// Returns why the connection ended.
    fn converse(&self, mut connection: Connection) -> Error {
        let stream = connection.stream.clone();
        std::thread::scope(|scope| {
            let receive = || {
                let Err(cause) = self.receive_all(&mut connection);
                self.dialer.hang_up();
                lock(&self.state).is_connected = false;
                self.sender_has_work.notify_all();
                cause
            };
            let receiver = std::thread::Builder::new()
                .name("millrace-client".into())
                .spawn_scoped(scope, receive);
            // If sending fails so will receiving, after the answers that had come and the reason.
            receiver.map_or_else(Error::unreachable, |receiver| {
                let _ = self.send_all(&stream);
                receiver.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    fn send_all(&self, stream: &Duplex) -> Result<(), Error> {
        let (mut encoder, mut batch) = (Encoder::default(), Vec::new());
        let mut state = lock(&self.state);
        while state.is_connected && state.ended_by.is_none() {
            let now = Instant::now();
            let large_payload = fill_batch(&mut state.queue, now, &mut encoder, &mut batch);
            if batch.is_empty() {
                let due = state.queue.next_due(now);
                state.is_sender_asleep = due.is_none();
                drop(self.sleep(state, due));
                // On a shared CPU, the caller that woke this thread may have more to add.
                std::thread::yield_now();
                state = lock(&self.state);
                continue;
            }
            drop(state);
            send(stream, &batch).and_then(|()| send(stream, &large_payload))?;
            batch.clear();
            state = lock(&self.state);
        }
        Ok(())
    }

    fn receive_all(&self, connection: &mut Connection) -> Result<std::convert::Infallible, Error> {
        let mut answered = Vec::new();
        loop {
            connection.await_frame()?;
            let (mut state, now) = (lock(&self.state), Instant::now());
            let received = connection.receive(|Frame { sequence, message, payload }| {
                match message {
                    Message::Done(done) => {
                        let answer = |request: Request| {
                            let answer = request.answer(done, payload);
                            (request, answer)
                        };
                        answered.extend(state.queue.handle_done(sequence).map(answer));
                    }
                    Message::Refused { fault, reason } => {
                        let failed = state.queue.handle_refused(sequence, fault, reason, now);
                        answered.extend(
                            failed.into_iter().map(|(request, error)| (request, Err(error))),
                        );
                    }
                    _ => return Err(Error::unreachable("it sent something other than an answer")),
                }
                Ok(())
            });
            state.has_had_answer |= !answered.is_empty();
            self.deliver(state, &mut answered);
            received?;
        }
    }
}

/// Takes what is due. Returns the last request's payload if that is to follow the batch.
fn fill_batch(
    queue: &mut Queue<Request>,
    now: Instant,
    encoder: &mut Encoder,
    batch: &mut Vec<u8>,
) -> Bytes {
    let (resumes, entries) = queue.poll_send(now, BATCH_SIZE);
    if resumes {
        encoder.encode(0, &Message::Resume, &[], batch);
    }
    let mut last_message = None;
    for Entry { sequence, request, .. } in entries {
        let (message, Payload { bytes, sum, .. }) = (request.message(), &request.payload);
        if last_message.as_ref() != Some(&message) {
            encoder.set_message(last_message.insert(message));
        }
        encoder.frame_head(*sequence, *sum, batch);
        if bytes.len() >= BATCH_SIZE {
            return bytes.clone();
        }
        batch.extend_from_slice(bytes);
    }
    Bytes::new()
}

pub(crate) fn closed() -> Error {
    Error::OutcomeUnknown("the client was closed".into())
}
