//! Batches in a file that is read once, soon after, and so is neither encoded nor compressed.
//!
//! ```text
//! frame: size of the mode (u32), size of the rows (u32), XXH3-64 of both, mode, Arrow IPC stream
//! ```

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;
use bytes::{Buf, Bytes};
use millrace_machine::File;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{WriteMode, without_views};

const HEADER_SIZE: usize = 16;

fn checksum(mode: &[u8], stream: &[u8]) -> u64 {
    xxh3_64_with_seed(stream, xxh3_64(mode))
}

/// One frame, in two pieces.
pub fn encode_frame(batch: &RecordBatch, mode: &WriteMode) -> Result<[Vec<u8>; 2], ArrowError> {
    let (batch, mode) = (without_views(batch)?, mode.encode());
    let sizes = batch.columns().iter().map(|array| array.to_data().get_slice_memory_size());
    let capacity = sizes.sum::<Result<usize, _>>()? * 17 / 16 + 512 * batch.num_columns();
    let mut writer = StreamWriter::try_new(Vec::with_capacity(capacity), batch.schema_ref())?;
    writer.write(&batch)?;
    let stream = writer.into_inner()?;
    let sizes = [mode.len(), stream.len()].map(|size| (size as u32).to_le_bytes());
    Ok([[sizes.as_flattened(), &checksum(&mode, &stream).to_le_bytes(), &mode].concat(), stream])
}

/// The frames of a file, in order. It blocks.
pub struct Frames {
    file: Arc<dyn File>,
    unread: Range<u64>,
}

impl Iterator for Frames {
    type Item = io::Result<(RecordBatch, WriteMode)>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.unread.is_empty()).then(|| self.read_frame())
    }
}

impl Frames {
    /// From the file's start.
    pub fn new(file: Arc<dyn File>) -> io::Result<Self> {
        Ok(Self { unread: 0..file.size()?, file })
    }

    fn read_frame(&mut self) -> io::Result<(RecordBatch, WriteMode)> {
        let mut header = self.read(HEADER_SIZE)?;
        let (mode, stream) =
            (self.read(header.get_u32_le() as usize)?, self.read(header.get_u32_le() as usize)?);
        if checksum(&mode, &stream) != header.get_u64_le() {
            return Err(io::Error::other("it is damaged"));
        }
        let batch = StreamDecoder::new().decode(&mut stream.into()).map_err(io::Error::other)?;
        Ok((
            batch.ok_or_else(|| io::Error::other("a frame has no rows"))?,
            WriteMode::decode(&mode),
        ))
    }

    fn read(&mut self, size: usize) -> io::Result<Bytes> {
        let (start, mut bytes) = (self.unread.start, Vec::new());
        self.unread.start += size as u64;
        if self.unread.start > self.unread.end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.file.read_onto(start..self.unread.start, &mut bytes).map(|()| bytes.into())
    }
}
