//! Millrace's wire format: FlatBuffers messages in checksummed frames.

mod frame;
mod message;
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, missing_docs, unsafe_code, unused)]
#[allow(unsafe_op_in_unsafe_fn)]
mod message_generated;

pub use frame::FrameError;
pub use message::Message;
