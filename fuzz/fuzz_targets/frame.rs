//! Frames. Few inputs pass the checksum, so a valid frame is also spliced with the input.
#![no_main]

use millrace_core::{Push, TxnId, TxnState};
use millrace_protocol::Message;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let state = TxnState::Aborted(String::from_utf8_lossy(input).into());
    let message = Message::TxnStateUpdate(Push { txn: TxnId(1), state });
    let frame = message.encode();
    assert_eq!(Message::decode(&frame).ok(), Some(message));
    let _ = Message::decode(input);
    let _ = Message::decode(&[&frame[..8], input].concat());
});
