//! The envelope of every message: sizes, version and checksums.
//!
//! | Bytes | Field (little-endian) |
//! |---|---|
//! | 4 | size of the message and the payload together |
//! | 2 | `MR` |
//! | 2 | version |
//! | 8 | sequence number |
//! | 4 | size of the message |
//! | 4 | low half of the XXH3-64 of the twenty bytes above |
//! | 8 | XXH3-64 of the message, XOR that of the payload |
//!
//! The header has a checksum of its own, so that nobody waits for the bytes of a corrupt size.
//! With the sequence number here, like requests have the same message, which is verified once.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

/// The size of a frame's header.
pub const HEADER_SIZE: usize = 32;
/// The largest message, apart from its payload.
pub const MESSAGE_SIZE_MAX: usize = 16 << 10;
/// The largest payload.
pub const PAYLOAD_SIZE_MAX: usize = 64 << 20;

const CHECKED_SIZE: usize = 20;
const MAGIC: u16 = u16::from_le_bytes(*b"MR");
const VERSION: u16 = 1;

/// Why a frame cannot be read. Nothing after it can be trusted either.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// It does not start like a frame.
    #[error("not a Millrace frame")]
    Foreign,
    /// The peer speaks another version.
    #[error("frame version {0} is not supported, only {VERSION}")]
    Version(u16),
    /// It is past a limit.
    #[error(
        "the frame is too large: the limits are {} KiB of message and {} MiB of payload",
        MESSAGE_SIZE_MAX >> 10,
        PAYLOAD_SIZE_MAX >> 20
    )]
    TooLarge,
    /// It ends before its header says.
    #[error("the frame is cut off")]
    Truncated,
    /// A checksum is wrong.
    #[error("the frame is corrupt")]
    Corrupt,
    /// Its message is not a well-formed FlatBuffer.
    #[error("malformed message: {0}")]
    Malformed(#[from] flatbuffers::InvalidFlatbuffer),
    /// Its message is one that this build does not know.
    #[error("unknown kind of message")]
    UnknownMessage,
}

/// The size and the checksum of a message or a payload.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    size: usize,
    checksum: u64,
}

impl Sum {
    /// Reads all of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self { size: bytes.len(), checksum: xxh3_64(bytes) }
    }

    /// For a payload that was hashed as it arrived.
    pub fn of_hashed(size: usize, hasher: &Xxh3Default) -> Self {
        Self { size, checksum: hasher.digest() }
    }
}

/// A header that has passed its checks.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// The number of the request that the frame makes or answers, or 0.
    pub sequence: u64,
    /// The size of the message, which follows the header.
    pub message_size: usize,
    /// The size of the payload, which follows the message.
    pub payload_size: usize,
    checksum: u64,
}

impl Header {
    /// Reads the header that `bytes` start with. `None` if they are too few.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>, FrameError> {
        // Told at once, since a peer that speaks something else may be waiting for an answer.
        if bytes.get(4..6).is_some_and(|magic| magic != MAGIC.to_le_bytes()) {
            return Err(FrameError::Foreign);
        }
        let Some(mut fields) = bytes.get(..HEADER_SIZE) else { return Ok(None) };
        let (size, _, version) = (fields.get_u32_le(), fields.get_u16_le(), fields.get_u16_le());
        if version != VERSION {
            return Err(FrameError::Version(version));
        }
        let sequence = fields.get_u64_le();
        let (message_size, is_intact) =
            (fields.get_u32_le(), fields.get_u32_le() == xxh3_64(&bytes[..CHECKED_SIZE]) as u32);
        let payload_size = size.checked_sub(message_size).filter(|_| is_intact);
        let (message_size, payload_size) =
            (message_size as usize, payload_size.ok_or(FrameError::Corrupt)? as usize);
        if message_size > MESSAGE_SIZE_MAX || payload_size > PAYLOAD_SIZE_MAX {
            return Err(FrameError::TooLarge);
        }
        Ok(Some(Self { sequence, message_size, payload_size, checksum: fields.get_u64_le() }))
    }

    /// The size of the whole frame.
    pub fn frame_size(self) -> usize {
        HEADER_SIZE + self.message_size + self.payload_size
    }

    pub(crate) fn check(self, message: Sum, payload: Sum) -> Result<(), FrameError> {
        (self.checksum == message.checksum ^ payload.checksum)
            .then_some(())
            .ok_or(FrameError::Corrupt)
    }

    pub(crate) fn write(sequence: u64, message: Sum, payload: Sum, out: &mut Vec<u8>) {
        let mut header = [0; HEADER_SIZE];
        let (checked, mut checksums) = header.split_at_mut(CHECKED_SIZE);
        let mut fields = &mut *checked;
        fields.put_u32_le((message.size + payload.size) as u32);
        fields.put_u16_le(MAGIC);
        fields.put_u16_le(VERSION);
        fields.put_u64_le(sequence);
        fields.put_u32_le(message.size as u32);
        checksums.put_u32_le(xxh3_64(checked) as u32);
        checksums.put_u64_le(message.checksum ^ payload.checksum);
        out.extend_from_slice(&header);
    }
}
