//! Frames. Few inputs pass the checksums, so the input is also framed as a message.
#![no_main]

use millrace_protocol::{Frames, Message};
use xxhash_rust::xxh3::xxh3_64;

fn framed(message: &[u8]) -> Vec<u8> {
    let size = (message.len() as u32).to_le_bytes();
    let checked = [&size[..], b"MR\x01\0", &[0; 8], &size].concat();
    let checksum = xxh3_64(message) ^ xxh3_64(&[]);
    [&checked, &xxh3_64(&checked).to_le_bytes()[..4], &checksum.to_le_bytes(), message].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut frames = Frames::new(input);
    while let Ok(Some(_)) = frames.take() {}
    if input.len() < 4096
        && let Ok(message) = Message::decode(&framed(input))
    {
        assert_eq!(Message::decode(&message.encode()).ok(), Some(message));
    }
});
