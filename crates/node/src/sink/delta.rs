//! The sink that writes Delta Lake tables to `WAREHOUSE/database/table`.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use millrace_schema::Table;
use millrace_table::DeltaLog;
use millrace_wal::Folder;

use super::parquet_writer::{ParquetWriter, discard_files, files, remove_folder};
use super::{Commit, Committer, Part, PartWriter, Sink, SinkError, Staging, Summary};
use crate::runtime::blocking_pool::BlockingPool;

pub(crate) struct DeltaSink {
    pub warehouse: PathBuf,
    pub pool: BlockingPool,
}

impl DeltaSink {
    fn folder(&self, table: &Table) -> PathBuf {
        self.warehouse.join(&table.spec.name.database).join(&table.spec.name.table)
    }
}

impl Sink for DeltaSink {
    fn location(&self, table: &Table) -> String {
        self.folder(table).display().to_string()
    }

    fn check_vacant(&self, table: &Table) -> Result<(), SinkError> {
        match fs::read_dir(self.folder(table)).map(|mut entries| entries.next()) {
            Ok(Some(_)) => Err(format!("the folder {} is not empty", self.location(table)).into()),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(format!("{}: {error}", self.location(table)).into())
            }
            _ => Ok(()),
        }
    }

    fn create(&self, table: &Table) -> Result<(), SinkError> {
        DeltaLog::create(Folder::create(&self.folder(table))?.path(), table)?;
        Ok(())
    }

    fn remove(&self, table: &Table) -> Result<(), SinkError> {
        let folder = self.folder(table);
        remove_folder(&folder)?;
        // The database's folder goes with its last table; while it holds anything, this fails.
        let _ = folder.parent().map(fs::remove_dir);
        // Otherwise a power cut could bring back a folder that the catalog has forgotten.
        let surviving = folder.ancestors().find(|ancestor| ancestor.is_dir());
        Ok(surviving.map_or(Ok(()), |ancestor| fs::File::open(ancestor)?.sync_all())?)
    }

    fn open(&self, table: &Table) -> Result<Box<dyn Committer>, SinkError> {
        Ok(Box::new(DeltaLog::open(&self.folder(table), table)?))
    }

    fn staging(&self) -> Option<&dyn Staging> {
        Some(self)
    }
}

impl Staging for DeltaSink {
    fn writer(&self, table: &Table) -> Box<dyn PartWriter> {
        Box::new(ParquetWriter::new(self.folder(table), self.pool.clone()))
    }

    fn discard(&self, table: &Table, part: &Part) {
        discard_files(&self.folder(table), part);
    }
}

impl Committer for DeltaLog {
    fn summary(&self) -> Summary {
        Summary {
            position: self.position(),
            version: self.version(),
            files: self.file_count(),
            rows: self.row_count(),
        }
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<(), SinkError> {
        Ok(DeltaLog::commit(self, commit.table, &files(commit.parts)?, commit.position)?)
    }

    fn upkeep(&mut self) -> Result<(), SinkError> {
        if self.is_checkpoint_due() {
            self.write_checkpoint()?;
        }
        Ok(())
    }

    fn remove_orphans(&self, staged: &[Part]) -> Result<usize, SinkError> {
        Ok(DeltaLog::remove_orphans(self, &files(staged)?)?)
    }
}
