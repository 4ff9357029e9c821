//! Messages as Rust values.

use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use millrace_core::{PollTarget, Push, Stamp, TableId, TxnId, TxnState};

use crate::frame::{self, FrameError};
use crate::message_generated::millrace as wire;

/// What one frame says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// A transaction's state: pushed, or the answer to a poll.
    TxnStateUpdate(Push),
    /// A request for a transaction's state.
    TxnStatePoll(PollTarget),
}

impl Message {
    /// The frame for this message.
    pub fn encode(&self) -> Bytes {
        let mut builder = FlatBufferBuilder::with_capacity(128);
        let (body_type, body) = match self {
            Self::TxnStateUpdate(Push { txn, state }) => {
                let (phase, reason) = match state {
                    TxnState::Prepare => (wire::TxnPhase::Prepare, None),
                    TxnState::Committed => (wire::TxnPhase::Committed, None),
                    TxnState::Stalled(reason) => (wire::TxnPhase::Stalled, Some(reason)),
                    TxnState::Visible => (wire::TxnPhase::Visible, None),
                    TxnState::Aborted(reason) => (wire::TxnPhase::Aborted, Some(reason)),
                    TxnState::Unknown => (wire::TxnPhase::Unknown, None),
                };
                let reason = reason.map(|reason| builder.create_string(reason));
                let fields = wire::TxnStateUpdateArgs { txn_id: txn.0, phase, reason };
                let body = wire::TxnStateUpdate::create(&mut builder, &fields);
                (wire::Body::TxnStateUpdate, body.as_union_value())
            }
            Self::TxnStatePoll(PollTarget { txn, table, opened }) => {
                let (table_id_high, table_id_low) = table.0.as_u64_pair();
                let (txn_id, opened) = (txn.0, opened.0);
                let fields = wire::TxnStatePollArgs { txn_id, table_id_high, table_id_low, opened };
                let body = wire::TxnStatePoll::create(&mut builder, &fields);
                (wire::Body::TxnStatePoll, body.as_union_value())
            }
        };
        let fields = wire::MessageArgs { body_type, body: Some(body) };
        let root = wire::Message::create(&mut builder, &fields);
        builder.finish(root, None);
        frame::seal(builder.finished_data())
    }

    /// Verifies and reads one whole frame.
    pub fn decode(frame: &[u8]) -> Result<Self, FrameError> {
        let message = wire::root_as_message(frame::open(frame)?)?;
        if let Some(update) = message.body_as_txn_state_update() {
            let reason = || update.reason().unwrap_or_default().to_owned();
            let state = match update.phase() {
                wire::TxnPhase::Prepare => TxnState::Prepare,
                wire::TxnPhase::Committed => TxnState::Committed,
                wire::TxnPhase::Stalled => TxnState::Stalled(reason()),
                wire::TxnPhase::Visible => TxnState::Visible,
                wire::TxnPhase::Aborted => TxnState::Aborted(reason()),
                wire::TxnPhase::Unknown => TxnState::Unknown,
                _ => return Err(FrameError::UnknownMessage),
            };
            return Ok(Self::TxnStateUpdate(Push { txn: TxnId(update.txn_id()), state }));
        }
        let poll = message.body_as_txn_state_poll().ok_or(FrameError::UnknownMessage)?;
        let table = u128::from(poll.table_id_high()) << 64 | u128::from(poll.table_id_low());
        Ok(Self::TxnStatePoll(PollTarget {
            txn: TxnId(poll.txn_id()),
            table: TableId::from_u128(table),
            opened: Stamp(poll.opened()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Vec<Message> {
        let states = [
            TxnState::Prepare,
            TxnState::Committed,
            TxnState::Stalled("disk full".into()),
            TxnState::Visible,
            TxnState::Aborted("dropped".into()),
            TxnState::Unknown,
        ];
        let table = TableId::from_u128(u128::MAX / 7);
        let poll = Message::TxnStatePoll(PollTarget { txn: TxnId(3), table, opened: Stamp(9) });
        let updates = states.map(|state| Message::TxnStateUpdate(Push { txn: TxnId(77), state }));
        updates.into_iter().chain([poll]).collect()
    }

    #[test]
    fn messages_read_back() {
        for message in samples() {
            assert_eq!(Message::decode(&message.encode()).unwrap(), message);
        }
    }

    #[test]
    fn any_flipped_bit_or_missing_byte_is_an_error() {
        for frame in samples().iter().map(Message::encode) {
            for bit in 0..frame.len() * 8 {
                let mut damaged = frame.to_vec();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert!(Message::decode(&damaged).is_err(), "bit {bit}");
                assert!(Message::decode(&frame[..bit / 8]).is_err(), "{} bytes", bit / 8);
            }
        }
    }
}
