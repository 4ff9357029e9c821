//! Staging in the data folder, for sinks that have none: Parquet files, in a folder per table.

use std::collections::HashSet;
use std::path::PathBuf;

use arrow_array::RecordBatch;
use millrace_schema::Table;
use millrace_table::{DataFile, TableError, read_data_file};
use millrace_wal::{Disk, Folder};

use super::parquet_writer::{ParquetWriter, discard_files, files, remove_folder};
use super::{Part, PartWriter, SinkError, Staging};
use crate::runtime::blocking_pool::BlockingPool;

pub(super) type SpooledBatches = Box<dyn Iterator<Item = Result<RecordBatch, TableError>>>;

pub(super) struct Spool {
    pub root: PathBuf,
    pub pool: BlockingPool,
}

impl Spool {
    fn folder(&self, table: &Table) -> PathBuf {
        self.root.join(table.id.to_string())
    }

    pub fn create(&self, table: &Table) -> Result<Folder, SinkError> {
        Ok(Folder::create(&self.folder(table))?)
    }

    pub fn remove(&self, table: &Table) -> Result<(), SinkError> {
        remove_folder(&self.folder(table))
    }

    pub fn read(&self, table: &Table, part: &Part) -> Result<SpooledBatches, SinkError> {
        let (folder, files) = (self.folder(table), files(std::slice::from_ref(part))?);
        let readers = files.iter().map(|file| read_data_file(&folder.join(&file.path)));
        Ok(Box::new(readers.collect::<Result<Vec<_>, _>>()?.into_iter().flatten()))
    }

    pub fn remove_orphans(&self, table: &Table, staged: &[Part]) -> Result<usize, SinkError> {
        let kept: HashSet<_> = files(staged)?.into_iter().map(|file| file.path).collect();
        let folder = self.create(table)?;
        let orphans = folder.list()?.into_iter().filter(|name| !kept.contains(name));
        Ok(orphans.inspect(|name| DataFile::discard(&folder.path().join(name))).count())
    }
}

impl Staging for Spool {
    fn writer(&self, table: &Table) -> Box<dyn PartWriter> {
        Box::new(ParquetWriter::new(self.folder(table), self.pool.clone()))
    }

    fn discard(&self, table: &Table, part: &Part) {
        discard_files(&self.folder(table), part);
    }
}
