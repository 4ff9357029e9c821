//! Between [`Message`]s and frames.

use std::time::Duration;

use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};
use millrace_core::{PollTarget, Push, Stamp, TableId, TxnId, TxnState, WriterId};

use crate::message_generated::millrace as wire;
use crate::{
    Ack, Done, Duplicate, Fault, Format, FrameError, HEADER_SIZE, Header, Message, Step, Sum,
    Welcome, Write,
};

/// Longer text is shortened, so that any message fits. No name or password is this long.
pub const TEXT_SIZE_MAX: usize = 4096;

/// Each value's number on the wire is its place here.
const ACKS: [Ack; 2] = [Ack::Durable, Ack::Visible];
const FORMATS: [Format; 2] = [Format::Json, Format::Arrow];
const STEPS: [Step; 4] = [Step::Attach, Step::Prepare, Step::Commit, Step::Abort];
const FAULTS: [Fault; 7] = {
    use Fault::*;
    [Invalid, NotFound, Unavailable, TryAgain, Aborted, Denied, Protocol]
};

fn numbered<T: Copy>(values: &[T], number: u8) -> Result<T, FrameError> {
    values.get(usize::from(number)).copied().ok_or(FrameError::UnknownMessage)
}

/// One frame, verified and read where it lies.
#[derive(Debug)]
pub struct Frame<'a> {
    /// The number of the request that it makes or answers, or 0.
    pub sequence: u64,
    /// What it says.
    pub message: Message<'a>,
    /// The bytes that follow the message.
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// For a frame whose payload was received into a buffer of its own.
    pub fn assemble(
        header: Header,
        message: &'a [u8],
        payload: &'a [u8],
        sum: Sum,
    ) -> Result<Self, FrameError> {
        header.check(Sum::of(message), sum)?;
        Ok(Self {
            sequence: header.sequence,
            message: read_body(wire::root_as_message(message)?)?,
            payload,
        })
    }
}

/// Takes frames off the front of a buffer.
pub struct Frames<'a> {
    rest: &'a [u8],
    /// The next message is likely to be the same.
    last: Option<(&'a [u8], Sum, Message<'a>)>,
}

impl<'a> Frames<'a> {
    /// `input` starts with a frame, and may end anywhere.
    pub fn new(input: &'a [u8]) -> Self {
        Self { rest: input, last: None }
    }

    /// What has not been taken.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The next frame, if a whole one is there.
    pub fn take(&mut self) -> Result<Option<Frame<'a>>, FrameError> {
        let Some(header) = Header::read(self.rest)? else { return Ok(None) };
        let Some(frame) = self.rest.split_off(..header.frame_size()) else { return Ok(None) };
        let (bytes, payload) = frame[HEADER_SIZE..].split_at(header.message_size);
        if let Some((_, sum, message)) = self.last.as_ref().filter(|(last, ..)| *last == bytes) {
            header.check(*sum, Sum::of(payload))?;
            return Ok(Some(Frame {
                sequence: header.sequence,
                message: message.clone(),
                payload,
            }));
        }
        let frame = Frame::assemble(header, bytes, payload, Sum::of(payload))?;
        self.last = Some((bytes, Sum::of(bytes), frame.message.clone()));
        Ok(Some(frame))
    }
}

impl<'a> Message<'a> {
    /// A frame without a sequence number or a payload.
    pub fn encode(&self) -> Bytes {
        let mut frame = Vec::new();
        Encoder::default().encode(0, self, &[], &mut frame);
        frame.into()
    }

    /// Reads what [`Self::encode`] made.
    pub fn decode(frame: &'a [u8]) -> Result<Self, FrameError> {
        Frames::new(frame).take()?.map(|frame| frame.message).ok_or(FrameError::Truncated)
    }
}

fn read_state(phase: wire::TxnPhase, reason: Option<&str>) -> Result<TxnState, FrameError> {
    let reason = || reason.unwrap_or_default().to_owned();
    Ok(match phase {
        wire::TxnPhase::Open => TxnState::Open,
        wire::TxnPhase::Prepared => TxnState::Prepared,
        wire::TxnPhase::Committed => TxnState::Committed,
        wire::TxnPhase::Stalled => TxnState::Stalled(reason()),
        wire::TxnPhase::Visible => TxnState::Visible,
        wire::TxnPhase::Aborted => TxnState::Aborted(reason()),
        wire::TxnPhase::Unknown => TxnState::Unknown,
        _ => return Err(FrameError::UnknownMessage),
    })
}

fn read_body(root: wire::Message<'_>) -> Result<Message<'_>, FrameError> {
    let id = |number| (number != 0).then_some(number);
    Ok(if let Some(write) = root.body_as_write() {
        Message::Write(Write {
            table: write.table_name(),
            format: numbered(&FORMATS, write.format().0)?,
            ack: numbered(&ACKS, write.ack().0)?,
            txn: id(write.txn_id()).map(TxnId),
            partial_columns: write.partial_columns(),
            merge_condition: write.merge_condition(),
        })
    } else if let Some(done) = root.body_as_done() {
        Message::Done(Done {
            rows: done.rows(),
            rows_filtered: done.rows_filtered(),
            is_repeat: done.is_repeat(),
            txn: id(done.txn_id()).map(TxnId),
            state: read_state(done.phase(), done.reason())?,
        })
    } else if let Some(refused) = root.body_as_refused() {
        let reason = refused.reason().unwrap_or_default();
        Message::Refused { fault: numbered(&FAULTS, refused.fault().0)?, reason }
    } else if let Some(advance) = root.body_as_advance() {
        let (step, ack) = (numbered(&STEPS, advance.step().0)?, numbered(&ACKS, advance.ack().0)?);
        Message::Advance { txn: TxnId(advance.txn_id()), step, ack }
    } else if let Some(request) = root.body_as_duplicate() {
        let (cluster_id, operation) = (request.cluster_id(), request.operation());
        Message::Duplicate(Duplicate { stamp: Stamp(request.timestamp()), cluster_id, operation })
    } else if let Some(hello) = root.body_as_hello() {
        let [user, password] = [hello.user(), hello.password()].map(Option::unwrap_or_default);
        Message::Hello { user, password, writer: id(hello.writer_id()).map(WriterId) }
    } else if let Some(welcome) = root.body_as_welcome() {
        Message::Welcome(Welcome {
            writer: WriterId(welcome.writer_id()),
            last_sequence: welcome.last_sequence(),
            reach: Duration::from_millis(welcome.reach_ms()),
            window: welcome.window(),
            lease: Duration::from_millis(welcome.lease_ms()),
        })
    } else if let Some(update) = root.body_as_txn_state_update() {
        let state = read_state(update.phase(), update.reason())?;
        Message::TxnStateUpdate(Push { txn: TxnId(update.txn_id()), state })
    } else if let Some(poll) = root.body_as_txn_state_poll() {
        let table = u128::from(poll.table_id_high()) << 64 | u128::from(poll.table_id_low());
        Message::TxnStatePoll(PollTarget {
            txn: TxnId(poll.txn_id()),
            table: TableId::from_u128(table),
            opened: Stamp(poll.opened()),
        })
    } else {
        match root.body_type() {
            wire::Body::Resume => Message::Resume,
            wire::Body::Begin => Message::Begin,
            wire::Body::Renew => Message::Renew,
            wire::Body::Sql => Message::Sql,
            wire::Body::Cluster => Message::Cluster,
            _ => return Err(FrameError::UnknownMessage),
        }
    })
}

/// Makes frames, without allocating for each.
#[derive(Default)]
pub struct Encoder {
    builder: FlatBufferBuilder<'static>,
    /// Of the message that it holds.
    sum: Sum,
}

/// Builds one of the union's tables from its fields.
macro_rules! body {
    ($builder:expr, $table:ident, $fields:expr) => {
        (wire::Body::$table, wire::$table::create($builder, &$fields).as_union_value())
    };
}

impl Encoder {
    /// Appends a whole frame.
    pub fn encode(
        &mut self,
        sequence: u64,
        message: &Message<'_>,
        payload: &[u8],
        out: &mut Vec<u8>,
    ) {
        self.set_message(message);
        self.frame_head(sequence, Sum::of(payload), out);
        out.extend_from_slice(payload);
    }

    /// Makes this the message of the next frames.
    pub fn set_message(&mut self, message: &Message<'_>) {
        self.builder.reset();
        let (body_type, body) = self.build_body(message);
        let root = wire::Message::create(
            &mut self.builder,
            &wire::MessageArgs { body_type, body: Some(body) },
        );
        self.builder.finish_minimal(root);
        self.sum = Sum::of(self.builder.finished_data());
    }

    /// Appends all of a frame but its payload, which may be sent from where it lies.
    ///
    /// # Panics
    /// If no message has been set.
    pub fn frame_head(&self, sequence: u64, payload: Sum, out: &mut Vec<u8>) {
        Header::write(sequence, self.sum, payload, out);
        out.extend_from_slice(self.builder.finished_data());
    }

    fn text(&mut self, text: &str) -> Option<WIPOffset<&'static str>> {
        Some(self.builder.create_string(&text[..text.floor_char_boundary(TEXT_SIZE_MAX)]))
    }

    fn state(&mut self, state: &TxnState) -> (wire::TxnPhase, Option<WIPOffset<&'static str>>) {
        match state {
            TxnState::Open => (wire::TxnPhase::Open, None),
            TxnState::Prepared => (wire::TxnPhase::Prepared, None),
            TxnState::Committed => (wire::TxnPhase::Committed, None),
            TxnState::Stalled(reason) => (wire::TxnPhase::Stalled, self.text(reason)),
            TxnState::Visible => (wire::TxnPhase::Visible, None),
            TxnState::Aborted(reason) => (wire::TxnPhase::Aborted, self.text(reason)),
            TxnState::Unknown => (wire::TxnPhase::Unknown, None),
        }
    }

    fn build_body(&mut self, message: &Message<'_>) -> (wire::Body, WIPOffset<UnionWIPOffset>) {
        let number = |txn: Option<TxnId>| txn.map_or(0, |txn| txn.0);
        match *message {
            Message::Write(Write { table, format, ack, txn, partial_columns, merge_condition }) => {
                let (format, ack) = (wire::Format(format as u8), wire::Ack(ack as u8));
                let (table_name, txn_id) = (self.text(table), number(txn));
                let [partial_columns, merge_condition] =
                    [partial_columns, merge_condition].map(|text| self.text(text?));
                let fields = wire::WriteArgs {
                    table_name,
                    format,
                    ack,
                    txn_id,
                    partial_columns,
                    merge_condition,
                };
                body!(&mut self.builder, Write, fields)
            }
            Message::Done(Done { rows, rows_filtered, is_repeat, txn, ref state }) => {
                let ((phase, reason), txn_id) = (self.state(state), number(txn));
                let done = wire::DoneArgs { rows, rows_filtered, is_repeat, txn_id, phase, reason };
                body!(&mut self.builder, Done, done)
            }
            Message::Refused { fault, reason } => {
                let (fault, reason) = (wire::Fault(fault as u8), self.text(reason));
                body!(&mut self.builder, Refused, wire::RefusedArgs { fault, reason })
            }
            Message::Advance { txn, step, ack } => {
                let (step, ack) = (wire::Step(step as u8), wire::Ack(ack as u8));
                body!(&mut self.builder, Advance, wire::AdvanceArgs { txn_id: txn.0, step, ack })
            }
            Message::Hello { user, password, writer } => {
                let (user, password) = (self.text(user), self.text(password));
                let writer_id = writer.map_or(0, |writer| writer.0);
                body!(&mut self.builder, Hello, wire::HelloArgs { user, password, writer_id })
            }
            Message::Welcome(Welcome { writer, last_sequence, reach, window, lease }) => {
                let [reach_ms, lease_ms] = [reach, lease].map(|each| each.as_millis() as u64);
                let writer_id = writer.0;
                let all =
                    wire::WelcomeArgs { writer_id, last_sequence, reach_ms, window, lease_ms };
                body!(&mut self.builder, Welcome, all)
            }
            Message::TxnStateUpdate(Push { txn, ref state }) => {
                let (phase, reason) = self.state(state);
                let update = wire::TxnStateUpdateArgs { txn_id: txn.0, phase, reason };
                body!(&mut self.builder, TxnStateUpdate, update)
            }
            Message::TxnStatePoll(PollTarget { txn, table, opened }) => {
                let (table_id_high, table_id_low) = table.0.as_u64_pair();
                let (txn_id, opened) = (txn.0, opened.0);
                let poll = wire::TxnStatePollArgs { txn_id, table_id_high, table_id_low, opened };
                body!(&mut self.builder, TxnStatePoll, poll)
            }
            Message::Duplicate(Duplicate { stamp: Stamp(timestamp), cluster_id, operation }) => {
                let request = wire::DuplicateArgs { timestamp, cluster_id, operation };
                body!(&mut self.builder, Duplicate, request)
            }
            Message::Resume => body!(&mut self.builder, Resume, wire::ResumeArgs {}),
            Message::Begin => body!(&mut self.builder, Begin, wire::BeginArgs {}),
            Message::Renew => body!(&mut self.builder, Renew, wire::RenewArgs {}),
            Message::Cluster => body!(&mut self.builder, Cluster, wire::ClusterArgs {}),
            Message::Sql => body!(&mut self.builder, Sql, wire::SqlArgs {}),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn enums_have_the_numbers_of_the_schema() {
        fn check<T: std::fmt::Debug>(ours: &[T], number: fn(&T) -> u8, name: fn(u8) -> String) {
            for (place, value) in (0..).zip(ours) {
                assert_eq!((number(value), format!("{value:?}")), (place, name(place)));
            }
        }
        check(&ACKS, |&ack| ack as u8, |number| format!("{:?}", wire::Ack(number)));
        check(&FORMATS, |&format| format as u8, |number| format!("{:?}", wire::Format(number)));
        check(&STEPS, |&step| step as u8, |number| format!("{:?}", wire::Step(number)));
        check(&FAULTS, |&fault| fault as u8, |number| format!("{:?}", wire::Fault(number)));
    }
}
