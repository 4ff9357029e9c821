//! The envelope of every message: length, version and checksum.
//!
//! | Bytes | Field (little-endian) |
//! |---|---|
//! | 4 | length of the body |
//! | 2 | `MR` |
//! | 2 | version |
//! | 8 | XXH3-64 of the body, seeded with the eight bytes above |

use bytes::{BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const HEADER_SIZE: usize = 16;
const MAGIC: [u8; 2] = *b"MR";
const VERSION: u16 = 1;

/// Why a frame cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// It does not start like a frame.
    #[error("not a Millrace frame")]
    Foreign,
    /// The peer speaks another version.
    #[error("frame version {0} is not supported")]
    Version(u16),
    /// Its length or checksum is wrong.
    #[error("the frame is cut off or corrupt")]
    Corrupt,
    /// Its body is not a well-formed message.
    #[error("malformed message: {0}")]
    Malformed(#[from] flatbuffers::InvalidFlatbuffer),
    /// Its body is a message that this build does not know.
    #[error("unknown kind of message")]
    UnknownMessage,
}

pub(crate) fn seal(body: &[u8]) -> Bytes {
    let length = u32::try_from(body.len()).expect("a FlatBuffer is under 2 GiB");
    let magic = u16::from_le_bytes(MAGIC);
    let prefix = u64::from(length) | u64::from(magic) << 32 | u64::from(VERSION) << 48;
    let mut frame = Vec::with_capacity(HEADER_SIZE + body.len());
    frame.put_u64_le(prefix);
    frame.put_u64_le(xxh3_64_with_seed(body, prefix));
    frame.put_slice(body);
    frame.into()
}

/// The body of a whole frame, verified in place.
pub(crate) fn open(frame: &[u8]) -> Result<&[u8], FrameError> {
    let (prefix, rest) = frame.split_first_chunk::<8>().ok_or(FrameError::Corrupt)?;
    let (checksum, body) = rest.split_first_chunk::<8>().ok_or(FrameError::Corrupt)?;
    if prefix[4..6] != MAGIC {
        return Err(FrameError::Foreign);
    }
    let prefix = u64::from_le_bytes(*prefix);
    let (length, version) = (prefix as u32, (prefix >> 48) as u16);
    if version != VERSION {
        return Err(FrameError::Version(version));
    }
    let is_whole = length as usize == body.len()
        && u64::from_le_bytes(*checksum) == xxh3_64_with_seed(body, prefix);
    is_whole.then_some(body).ok_or(FrameError::Corrupt)
}
