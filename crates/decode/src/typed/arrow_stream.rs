//! An Arrow IPC stream, a message at a time.

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::Message;
use arrow_ipc::reader::StreamDecoder;
use bytes::Bytes;

use super::{TypedBatch, read_untrusted};
use crate::DecodeError;

/// The largest record batch, before and after decompression; also all dictionaries together.
const MESSAGE_SIZE_MAX: usize = 256 << 20;
const PREFIX_SIZE: usize = 8;
const CONTINUATION: [u8; 4] = [0xff; 4];

/// Reads the messages of one stream, in order.
#[derive(Default)]
pub struct ArrowStream {
    decoder: StreamDecoder,
    dictionary_size: usize,
}

fn too_large() -> DecodeError {
    let limit = MESSAGE_SIZE_MAX >> 20;
    DecodeError::Unreadable(format!(
        "a record batch is larger than {limit} MiB; write smaller ones"
    ))
}

fn checked_size(size: i64) -> Result<usize, DecodeError> {
    usize::try_from(size).ok().filter(|&size| size <= MESSAGE_SIZE_MAX).ok_or_else(too_large)
}

/// The header of a message and where its body starts or, if more is needed, how much in all.
fn header(message: &[u8]) -> Result<Result<(Message<'_>, usize), usize>, DecodeError> {
    let Some((prefix, rest)) = message.split_first_chunk::<PREFIX_SIZE>() else {
        return Ok(Err(PREFIX_SIZE));
    };
    let ([CONTINUATION, size], []) = prefix.as_chunks() else {
        return Err(DecodeError::Unreadable(
            "it is not in the IPC stream format (the file format is another)".into(),
        ));
    };
    let size = checked_size(i32::from_le_bytes(*size).into())?;
    match rest.get(..size).filter(|header| !header.is_empty()).map(arrow_ipc::root_as_message) {
        Some(Ok(header)) => Ok(Ok((header, PREFIX_SIZE + size))),
        Some(Err(_)) => Err(DecodeError::Unreadable("a message is corrupt".into())),
        None => Ok(Err(PREFIX_SIZE + size)),
    }
}

impl ArrowStream {
    /// The size of the message that starts with `start`, as far as that shows. Ask again with that
    /// many bytes, until the answer stays the same.
    pub fn message_size(start: &[u8]) -> Result<usize, DecodeError> {
        read_untrusted("Arrow", || match header(start)? {
            Ok((header, body_start)) => Ok(body_start + checked_size(header.bodyLength())?),
            Err(needed) => Ok(needed),
        })
    }

    /// Takes the next message off a stream that is all there.
    pub fn split_message(stream: &mut Bytes) -> Result<Option<Bytes>, DecodeError> {
        match Self::message_size(stream)? {
            _ if stream.is_empty() => Ok(None),
            size if size <= stream.len() => Ok(Some(stream.split_to(size))),
            _ => Err(Self::cut_off()),
        }
    }

    /// The error for a stream whose last message is not whole.
    pub fn cut_off() -> DecodeError {
        DecodeError::Unreadable("the Arrow stream ends in the middle of a message".into())
    }

    /// The memory that reading a whole message takes. Compressed buffers state their own sizes.
    pub fn memory_for(&self, message: &[u8]) -> Result<usize, DecodeError> {
        read_untrusted("Arrow", || {
            let mut inflated = 0;
            if let Ok((header, body_start)) = header(message)?
                && let Some(batch) = header
                    .header_as_record_batch()
                    .or_else(|| header.header_as_dictionary_batch()?.data())
                && batch.compression().is_some()
            {
                for buffer in batch.buffers().iter().flatten().filter(|buffer| buffer.length() >= 8)
                {
                    let size = message
                        .get(body_start + checked_size(buffer.offset())?..)
                        .and_then(<[u8]>::first_chunk);
                    inflated +=
                        checked_size(size.map_or(0, |&size| i64::from_le_bytes(size).max(0)))?;
                }
            }
            Ok(self.dictionary_size + message.len() + checked_size(inflated as i64)?)
        })
    }

    /// Reads a whole message, which may be a batch. It takes time in proportion to its size.
    pub fn read(&mut self, message: Bytes) -> Result<Option<TypedBatch>, DecodeError> {
        let batch = self.read_untyped(message)?;
        read_untrusted("Arrow", || batch.as_ref().map(TypedBatch::new).transpose())
    }

    /// The arrays are validated, and share the message's buffer where that is aligned for them.
    pub(super) fn read_untyped(
        &mut self,
        message: Bytes,
    ) -> Result<Option<RecordBatch>, DecodeError> {
        let memory = self.memory_for(&message)?;
        read_untrusted("Arrow", || {
            if header(&message)?
                .is_ok_and(|(header, _)| header.header_as_dictionary_batch().is_some())
            {
                self.dictionary_size = checked_size(memory as i64)?;
            }
            Ok(self.decoder.decode(&mut Buffer::from(message))?)
        })
    }
}
