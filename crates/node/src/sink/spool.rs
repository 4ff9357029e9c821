//! Where a large load waits for its commit if the sink cannot stage it: a file in the data folder.
//!
//! It holds [`Frames`]. A part is the file's name.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;

use arrow_array::RecordBatch;
use millrace_decode::{Frames, WriteMode, encode_frame};
use millrace_schema::Table;
use millrace_table::{DataFile, TableFolder};
use millrace_wal::Folder;
use uuid::Uuid;

use super::appender::Appender;
use super::batches::Writes;
use super::store::remove_folder;
use super::{Part, SinkError};
use crate::runtime::blocking_pool::BlockingPool;

pub(super) struct Spool {
    pub root: PathBuf,
    pub pool: BlockingPool,
}

impl Spool {
    fn path(&self, table: &Table) -> PathBuf {
        self.root.join(table.id.to_string())
    }

    fn folder(&self, table: &Table) -> TableFolder {
        TableFolder::new(self.path(table))
    }

    pub fn create(&self, table: &Table) -> Result<(), SinkError> {
        Ok(Folder::create(&self.path(table)).map(drop)?)
    }

    pub fn remove(&self, table: &Table) -> Result<(), SinkError> {
        remove_folder(&self.path(table))
    }

    pub fn writer(&self, table: &Table) -> SpoolWriter {
        let create = |folder: &_| DataFile::create_named(folder, Uuid::new_v4().to_string());
        SpoolWriter(Appender::new(self.folder(table), self.pool.clone(), create))
    }

    pub fn read(&self, table: &Table, part: &Part) -> Result<SpoolReader, SinkError> {
        let open = |path: &std::path::Path| {
            Ok(SpoolReader { frames: Frames::new(File::open(path)?)?, path: path.into() })
        };
        Ok(self.folder(table).at(str::from_utf8(part)?, open)?)
    }

    pub fn discard(&self, table: &Table, part: &Part) {
        self.folder(table).discard(&*String::from_utf8_lossy(part));
    }

    pub fn remove_orphans(&self, table: &Table, staged: &[Part]) -> Result<(), SinkError> {
        self.create(table)?;
        let (kept, folder): (HashSet<_>, _) =
            (staged.iter().map(|part| &part[..]).collect(), self.folder(table));
        let orphans = folder.list("")?.into_iter().filter(|name| !kept.contains(name.as_bytes()));
        orphans.for_each(|name| folder.discard(name));
        Ok(())
    }
}

pub(crate) struct SpoolWriter(Appender);

impl SpoolWriter {
    pub async fn write(&mut self, batch: &RecordBatch, mode: &WriteMode) -> Result<(), SinkError> {
        Ok(self.0.append(0, encode_frame(batch, mode)?.into()).await?)
    }

    /// At least one batch has been written.
    pub async fn finish(&mut self) -> Result<Part, SinkError> {
        Ok(self.0.finish(|mut files| files.remove(0).finish()).await?.into())
    }
}

pub(super) struct SpoolReader {
    frames: Frames,
    path: PathBuf,
}

impl SpoolReader {
    pub fn next_writes(&mut self) -> Result<Option<Writes>, SinkError> {
        self.frames
            .next()
            .transpose()
            .map_err(|error| format!("{}: {error}", self.path.display()).into())
    }
}
