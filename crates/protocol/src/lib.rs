//! Millrace's wire format: FlatBuffers messages in checksummed frames.
//!
//! `docs/native-protocol.md` specifies it.

mod codec;
mod frame;
mod message;
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, missing_docs, unsafe_code, unused)]
#[allow(unsafe_op_in_unsafe_fn)]
mod message_generated;
#[cfg(test)]
mod tests;

pub use codec::{Encoder, Frame, Frames, TEXT_SIZE_MAX};
pub use frame::{FrameError, HEADER_SIZE, Header, MESSAGE_SIZE_MAX, PAYLOAD_SIZE_MAX, Sum};
pub use message::{Ack, Done, Duplicate, Fault, Format, Message, Step, Welcome, Write};
