//! Where a large load waits for its commit if the sink cannot stage it: a file in the data folder
//! or, for a cluster's owner, in the warehouse.
//!
//! It holds [`Frames`]. A part is the file's name.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use arrow_array::RecordBatch;
use millrace_core::TableId;
use millrace_decode::{Frames, WriteMode, encode_frame};
use millrace_machine::machine;
use millrace_schema::Table;
use millrace_storage::Place;
use millrace_table::{DataFile, TableFolder};

use super::appender::Appender;
use super::batches::Writes;
use super::{Part, SinkError};
use crate::runtime::blocking_pool::BlockingPool;

pub(crate) struct Spool {
    pub root: Place,
    /// Starts the name of each file, so that a deposed owner leaves its successor's alone.
    pub term: u64,
    pub pool: BlockingPool,
}

impl Spool {
    fn place(&self, table: &Table) -> Place {
        self.root.join(table.id.to_string())
    }

    fn folder(&self, table: &Table) -> TableFolder {
        TableFolder::new(self.place(table))
    }

    pub fn create(&self, table: &Table) -> Result<(), SinkError> {
        Ok(self.place(table).create_folder()?)
    }

    pub fn remove(&self, table: &Table) -> Result<(), SinkError> {
        Ok(self.place(table).remove_folder()?)
    }

    /// For a node that was away while tables were dropped.
    pub fn remove_all_but(&self, tables: impl Iterator<Item = TableId>) -> io::Result<()> {
        let kept: HashSet<_> = tables.map(|id| id.to_string()).collect();
        let mut dropped = self.root.names()?.into_iter().filter(|name| !kept.contains(name));
        dropped.try_for_each(|name| self.root.join(name).remove_folder())
    }

    pub fn writer(&self, table: &Table) -> SpoolWriter {
        let (folder, name) = (self.folder(table), format!("{}_{}", self.term, machine().new_id()));
        let create = move || DataFile::create_named(&folder, name.clone());
        SpoolWriter(Appender::new(self.pool.clone(), create))
    }

    pub(super) fn read(&self, table: &Table, part: &Part) -> Result<SpoolReader, SinkError> {
        let open = |place: &Place| {
            Ok(SpoolReader {
                frames: Frames::new(place.open()?.into_file()?)?,
                path: place.path().into(),
            })
        };
        Ok(self.folder(table).at(str::from_utf8(part)?, open)?)
    }

    pub fn discard(&self, table: &Table, part: &Part) {
        self.folder(table).discard(&*String::from_utf8_lossy(part));
    }

    pub fn remove_orphans(&self, table: &Table, staged: &[Part]) -> Result<(), SinkError> {
        let (kept, folder): (HashSet<_>, _) =
            (staged.iter().map(|part| &part[..]).collect(), self.folder(table));
        let term_of = |name: &str| name.split_once('_')?.0.parse().ok();
        let is_orphan =
            |name: &String| !kept.contains(name.as_bytes()) && term_of(name) <= Some(self.term);
        folder.discard_all(folder.list("")?.into_iter().filter(is_orphan));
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
