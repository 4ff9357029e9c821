//! Batches that wait for their table's next commit, in memory or on disk.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use millrace_decode::{Frames, WriteMode, encode_frame};

use crate::DestinationError;

pub(crate) type Batch = Result<RecordBatch, DestinationError>;

/// Those on disk are the older.
#[derive(Default)]
pub(crate) struct Changes {
    on_disk: Option<File>,
    in_memory: Vec<RecordBatch>,
}

pub(crate) fn write_batch(file: &mut File, batch: &RecordBatch) -> io::Result<()> {
    let frame = encode_frame(batch, &WriteMode::default()).map_err(io::Error::other)?;
    frame.iter().try_for_each(|part| file.write_all(part))
}

pub(crate) fn read_batches(file: File) -> io::Result<impl Iterator<Item = Batch>> {
    Ok(Frames::new(Arc::new(file))?.map(|frame| Ok(frame?.0)))
}

impl Changes {
    pub fn push(&mut self, batch: RecordBatch) {
        self.in_memory.push(batch);
    }

    pub fn memory(&self) -> usize {
        self.in_memory.iter().map(RecordBatch::get_array_memory_size).sum()
    }

    /// To a file without a name, which no crash leaves behind.
    pub fn spill(&mut self, folder: &Path) -> io::Result<()> {
        let file = match &mut self.on_disk {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(folder)?),
        };
        self.in_memory.drain(..).try_for_each(|batch| write_batch(file, &batch))
    }

    pub fn into_batches(self) -> io::Result<impl Iterator<Item = Batch>> {
        let on_disk = self.on_disk.map(read_batches).transpose()?;
        Ok(on_disk.into_iter().flatten().chain(self.in_memory.into_iter().map(Ok)))
    }
}
