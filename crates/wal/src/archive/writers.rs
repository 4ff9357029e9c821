//! The writer file: each writer's id, last sequence number and last stamp.

use bytes::{Buf, BufMut};
use millrace_core::{Stamp, WriterId, WriterMark, WriterStore};

use super::Archive;
use crate::{Disk, LogError};

const ENTRY_SIZE: usize = 24;

pub(super) fn encode(writers: &WriterStore) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (WriterMark { writer, sequence }, stamp) in writers.iter() {
        [writer.0, sequence, stamp.0].into_iter().for_each(|field| bytes.put_u64_le(field));
    }
    bytes
}

impl<D: Disk> Archive<D> {
    /// The writers of the freed segments.
    pub fn read_writers(&mut self) -> Result<WriterStore, LogError> {
        let (retention, forgotten) =
            (self.label_limits.retention, self.manifest.writers_forgotten_through);
        let mut writers = WriterStore::new(retention, WriterStore::COUNT_MAX, forgotten);
        if let Some(file) = self.manifest.writer_file.clone() {
            self.load_checked(&file)?;
            for mut entry in self.buffer.chunks_exact(ENTRY_SIZE) {
                let [writer, sequence, stamp] = [(); 3].map(|()| entry.get_u64_le());
                writers.insert(WriterMark { writer: WriterId(writer), sequence }, Stamp(stamp));
            }
        }
        Ok(writers)
    }
}
