use std::time::Duration;

use millrace_core::{PollTarget, Push, Stamp, TableId, TxnId, TxnState, WriterId};

use crate::*;

fn samples() -> Vec<Message<'static>> {
    let states = [
        TxnState::Open,
        TxnState::Prepared,
        TxnState::Committed,
        TxnState::Stalled("disk full".into()),
        TxnState::Visible,
        TxnState::Aborted("dropped".into()),
        TxnState::Unknown,
    ];
    let (txn, writer, table) = (TxnId(77), WriterId(5), TableId::from_u128(u128::MAX / 7));
    let (reach, lease) = (Duration::from_secs(9), Duration::from_millis(8));
    let state = TxnState::Visible;
    let others = [
        Message::TxnStatePoll(PollTarget { txn, table, opened: Stamp(9) }),
        Message::Hello { user: "root", password: "é", writer: None },
        Message::Hello { user: "", password: "", writer: Some(writer) },
        Message::Welcome(Welcome { writer, last_sequence: 3, reach, window: 4, lease }),
        Message::Write(Write::new("d.t", Format::Arrow, Ack::Visible)),
        Message::Write(Write {
            partial_columns: Some(""),
            merge_condition: Some("v"),
            ..Write::new("d.t", Format::Json, Ack::Durable)
        }),
        Message::Advance { txn, step: Step::Commit, ack: Ack::Durable },
        Message::Done(Done { rows: 1, rows_filtered: 2, is_repeat: true, txn: Some(txn), state }),
        Message::Refused { fault: Fault::TryAgain, reason: "full" },
        Message::Resume,
        Message::Cluster,
        Message::Begin,
        Message::Renew,
        Message::Sql,
    ];
    let updates = states.map(|state| Message::TxnStateUpdate(Push { txn, state }));
    updates.into_iter().chain(others).collect()
}

fn frame_of(message: &Message<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    Encoder::default().encode(41, message, b"payload", &mut frame);
    frame
}

#[test]
fn frames_read_back_one_after_another() {
    let stream: Vec<u8> = samples().iter().flat_map(|each| frame_of(each).repeat(2)).collect();
    let mut input = Frames::new(&stream);
    for message in samples().into_iter().flat_map(|each| [each.clone(), each]) {
        let frame = input.take().unwrap().unwrap();
        assert_eq!((frame.sequence, frame.message, frame.payload), (41, message, &b"payload"[..]));
        assert!(stream.as_ptr_range().contains(&frame.payload.as_ptr()));
    }
    assert!(input.rest().is_empty());
}

#[test]
fn any_flipped_bit_is_an_error_at_once_and_any_start_awaits_more() {
    for frame in samples().iter().map(frame_of) {
        for bit in 0..frame.len() * 8 {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Frames::new(&damaged).take().is_err(), "bit {bit}");
            let after_its_like = [&frame[..], &damaged].concat();
            let mut frames = Frames::new(&after_its_like);
            assert!(frames.take().is_ok() && frames.take().is_err(), "bit {bit}");
            assert!(matches!(Frames::new(&frame[..bit / 8]).take(), Ok(None)), "{} bytes", bit / 8);
        }
    }
}

#[test]
fn a_long_reason_is_shortened_between_characters() {
    let reason = &"€".repeat(MESSAGE_SIZE_MAX);
    let frame = Message::Refused { fault: Fault::Invalid, reason }.encode();
    let Ok(Message::Refused { reason: read, .. }) = Message::decode(&frame) else { panic!() };
    assert!(reason.starts_with(read) && read.len() > 4000);
}
