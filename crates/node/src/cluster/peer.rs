//! One connection between a node and its leader, in the native framing. Either end may ask.
//!
//! It has a thread for each direction, so sending never blocks, and keeps its order.

use std::fmt::Display;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, bounded};
use foldhash::HashMap;
use millrace_core::{NodeId, PollTarget, Push, TxnState, WriterId, lock};
use millrace_protocol::{Done, Encoder, Fault, Frame, Frames, HEADER_SIZE, Header, Message};
use millrace_tls::Duplex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::access::ClusterSecret;
use crate::packed::{pack, unpack};
use crate::runtime::threads::Alarm;

/// An end that is further behind has stopped reading.
const UNSENT_FRAMES_MAX: usize = 16 << 10;
const GREETING_SIZE_MAX: usize = 32 << 10;
/// Room for the largest catalog.
const JSON_SIZE_MAX: usize = 1 << 30;

pub(crate) struct Peer {
    stream: Arc<Duplex>,
    unsent: Sender<Vec<u8>>,
    /// By sequence number. `None` once the connection has ended.
    calls: Mutex<Option<HashMap<u64, Sender<Answer>>>>,
    last_sequence: AtomicU64,
}

enum Answer {
    Done(Vec<u8>),
    State(TxnState),
    Refused(String),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// The other end has not done it.
    #[error("{0}")]
    Refused(String),
    /// It may have.
    #[error("no answer came")]
    Lost,
}

/// Whatever comes that is not an answer.
pub(super) enum Heard<R> {
    Hello(NodeId),
    Request(R),
    Poll(PollTarget),
    Push(Push),
}

/// The answer to a request that has been sent.
pub(super) struct Coming {
    peer: Arc<Peer>,
    sequence: u64,
    answer: Receiver<Answer>,
}

/// Waits for an answer, unless its sequence number is 0. Dropping it refuses the request.
pub(crate) struct Asker {
    pub peer: Arc<Peer>,
    sequence: u64,
}

impl Peer {
    /// `hear` runs on the thread that reads, and is dropped when the connection ends. With
    /// `demanded`, the other end must first of all greet with that.
    pub(super) fn start<R: DeserializeOwned>(
        stream: Duplex,
        demanded: Option<ClusterSecret>,
        alarm: &Alarm,
        hear: impl FnMut(Heard<R>, Asker) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        stream.socket().set_nodelay(true)?;
        let (stream, (unsent, frames)) = (Arc::new(stream), bounded::<Vec<u8>>(UNSENT_FRAMES_MAX));
        let writing = stream.clone();
        alarm.spawn("peer-writer".into(), move || {
            let _ = frames.iter().try_for_each(|frame| (&*writing).write_all(&frame));
            let _ = writing.socket().shutdown(Shutdown::Both);
            Ok(())
        })?;
        let peer = Arc::new(Self {
            stream,
            unsent,
            calls: Some(HashMap::default()).into(),
            last_sequence: 0.into(),
        });
        let reading = peer.clone();
        alarm.spawn("peer-reader".into(), move || {
            let mut hear = hear;
            let Err(error) = reading.read_all(demanded, &mut hear);
            tracing::debug!(%error, "a connection within the cluster has ended");
            reading.close();
            Ok(())
        })?;
        Ok(peer)
    }

    fn read_all<R: DeserializeOwned>(
        self: &Arc<Self>,
        mut demanded: Option<ClusterSecret>,
        hear: &mut impl FnMut(Heard<R>, Asker),
    ) -> io::Result<std::convert::Infallible> {
        self.stream.shake_hands()?;
        let mut input = BufReader::new(&*self.stream);
        loop {
            let mut bytes = vec![0; HEADER_SIZE];
            input.read_exact(&mut bytes)?;
            let size =
                Header::read(&bytes).map_err(io::Error::other)?.map_or(0, Header::frame_size);
            if demanded.is_some() && size > GREETING_SIZE_MAX {
                return Err(io::Error::other("the first frame is no greeting"));
            }
            (&mut input).take((size - HEADER_SIZE) as u64).read_to_end(&mut bytes)?;
            let frame = Frames::new(&bytes).take().map_err(io::Error::other)?;
            let Frame { sequence, message, payload } = frame.ok_or(io::ErrorKind::UnexpectedEof)?;
            let asker = || Asker { peer: self.clone(), sequence };
            match message {
                Message::Hello { password, writer: Some(WriterId(node)), .. }
                    if demanded.take_if(|secret| secret.is(password)).is_some() =>
                {
                    hear(Heard::Hello(NodeId(node)), asker())
                }
                _ if demanded.is_some() => {
                    let reason = "the node's cluster_secret_file is not the coordinator's";
                    // Nothing else is written yet, and the writer's thread would be too late.
                    let mut refusal = Vec::new();
                    Encoder::default().encode(
                        sequence,
                        &Message::Refused { fault: Fault::Denied, reason },
                        &[],
                        &mut refusal,
                    );
                    (&*self.stream).write_all(&refusal)?;
                    return Err(io::Error::other(reason));
                }
                Message::Cluster => hear(Heard::Request(unpack(payload, JSON_SIZE_MAX)?), asker()),
                Message::TxnStatePoll(target) => hear(Heard::Poll(target), asker()),
                Message::TxnStateUpdate(push) if sequence == 0 => hear(Heard::Push(push), asker()),
                Message::TxnStateUpdate(Push { state, .. }) => {
                    self.deliver(sequence, Answer::State(state))
                }
                Message::Done(_) => self.deliver(sequence, Answer::Done(payload.into())),
                Message::Refused { reason, .. } => {
                    self.deliver(sequence, Answer::Refused(reason.into()))
                }
                _ => return Err(io::Error::other("the other end is no part of a cluster")),
            }
        }
    }

    fn deliver(&self, sequence: u64, answer: Answer) {
        let caller = lock(&self.calls).as_mut().and_then(|calls| calls.remove(&sequence));
        caller.into_iter().zip([answer]).for_each(|(caller, answer)| _ = caller.send(answer));
    }

    /// Calls that are waiting are lost.
    pub(super) fn close(&self) {
        lock(&self.calls).take();
        let _ = self.stream.socket().shutdown(Shutdown::Both);
    }

    pub(super) fn is_open(&self) -> bool {
        lock(&self.calls).is_some()
    }

    fn send(&self, sequence: u64, message: &Message<'_>, payload: &[u8]) {
        let mut frame = Vec::new();
        Encoder::default().encode(sequence, message, payload, &mut frame);
        if self.unsent.try_send(frame).is_err() {
            self.close();
        }
    }

    fn send_call(self: &Arc<Self>, message: &Message<'_>, payload: &[u8]) -> Coming {
        let (sequence, (caller, answer)) =
            (self.last_sequence.fetch_add(1, Ordering::Relaxed) + 1, bounded(1));
        lock(&self.calls).as_mut().map(|calls| calls.insert(sequence, caller));
        self.send(sequence, message, payload);
        Coming { peer: self.clone(), sequence, answer }
    }

    /// For a request that has no answer.
    pub fn tell(&self, request: &impl Serialize) {
        self.send(0, &Message::Cluster, &packed(request));
    }

    pub(super) fn push(&self, push: Push) {
        self.send(0, &Message::TxnStateUpdate(push), &[]);
    }

    pub(super) fn ask(self: &Arc<Self>, request: &impl Serialize) -> Coming {
        self.ask_packed(&packed(request))
    }

    pub(super) fn ask_packed(self: &Arc<Self>, request: &[u8]) -> Coming {
        self.send_call(&Message::Cluster, request)
    }

    pub(super) fn greet(self: &Arc<Self>, node: NodeId, secret: &ClusterSecret) -> Coming {
        self.send_call(
            &Message::Hello { user: "", password: secret.text(), writer: Some(WriterId(node.0)) },
            &[],
        )
    }

    pub(super) fn poll(self: &Arc<Self>, target: PollTarget, limit: Duration) -> Option<TxnState> {
        match self.send_call(&Message::TxnStatePoll(target), &[]).answer.recv_timeout(limit) {
            Ok(Answer::State(state)) => Some(state),
            _ => None,
        }
    }
}

pub(super) fn packed(value: &impl Serialize) -> Vec<u8> {
    pack(value).expect("it is plain data")
}

impl Coming {
    pub fn within<T: DeserializeOwned>(self, limit: Duration) -> Result<T, CallError> {
        match self.answer.recv_timeout(limit) {
            Ok(Answer::Done(payload)) => {
                unpack(&payload, JSON_SIZE_MAX).map_err(|_| CallError::Lost)
            }
            Ok(Answer::Refused(reason)) => Err(CallError::Refused(reason)),
            _ => Err(CallError::Lost),
        }
    }

    /// For as long as the connection lasts, which a silent end's does not.
    pub fn wait<T: DeserializeOwned>(self) -> Result<T, CallError> {
        self.within(Duration::MAX)
    }
}

impl Drop for Coming {
    fn drop(&mut self) {
        lock(&self.peer.calls).as_mut().map(|calls| calls.remove(&self.sequence));
    }
}

impl Asker {
    /// For a request that has no answer.
    pub(super) fn nobody(peer: Arc<Peer>) -> Self {
        Self { peer, sequence: 0 }
    }

    pub fn answer(mut self, outcome: Result<impl Serialize, impl Display>) {
        match outcome {
            Ok(value) => {
                self.send(&Message::Done(Done::in_state(TxnState::Visible)), &packed(&value))
            }
            Err(cause) => self.refuse(&cause.to_string()),
        }
    }

    pub(super) fn succeed(self, value: impl Serialize) {
        self.answer(Ok::<_, &str>(value));
    }

    pub(super) fn answer_poll(mut self, push: Push) {
        self.send(&Message::TxnStateUpdate(push), &[]);
    }

    pub(super) fn refuse(&mut self, reason: &str) {
        self.send(&Message::Refused { fault: Fault::Unavailable, reason }, &[]);
    }

    fn send(&mut self, message: &Message<'_>, payload: &[u8]) {
        if let sequence @ 1.. = std::mem::take(&mut self.sequence) {
            self.peer.send(sequence, message, payload);
        }
    }
}

impl Drop for Asker {
    fn drop(&mut self) {
        self.refuse("it does not serve just now");
    }
}
