//! The sink that writes Delta Lake tables to `WAREHOUSE/database/table`.

use std::any::Any;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use millrace_core::TableId;
use millrace_schema::{Selection, Table};
use millrace_table::{Add, DeltaLog, DeltaTable, TableFolder};
use millrace_wal::Folder;

use super::mutations::Mutations;
use super::parquet_writer::ParquetWriter;
use super::store::remove_folder;
use super::{Commit, Committer, Part, PartWriter, Sink, SinkError, Staging, Summary};
use crate::runtime::blocking_pool::BlockingPool;

pub(crate) struct DeltaSink {
    warehouse: PathBuf,
    pool: BlockingPool,
    /// A load may have begun under a table's former name.
    folders: Mutex<HashMap<TableId, TableFolder>>,
}

/// For the upkeep that only Delta tables get from the node.
pub(crate) fn as_delta(committer: &mut dyn Committer) -> Option<&mut DeltaTable> {
    (committer as &mut dyn Any).downcast_mut()
}

fn files(parts: &[Part]) -> Result<Vec<Add>, serde_json::Error> {
    let lists = parts.iter().map(|part| serde_json::from_slice::<Vec<Add>>(part));
    Ok(lists.collect::<Result<Vec<_>, _>>()?.concat())
}

impl DeltaSink {
    pub fn new(warehouse: PathBuf, pool: BlockingPool) -> Self {
        Self { warehouse, pool, folders: Mutex::default() }
    }

    fn path(&self, table: &Table) -> PathBuf {
        self.warehouse.join(&table.spec.name.database).join(&table.spec.name.table)
    }

    fn folders(&self) -> MutexGuard<'_, HashMap<TableId, TableFolder>> {
        self.folders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn folder(&self, table: &Table) -> TableFolder {
        self.folders().entry(table.id).or_insert_with(|| TableFolder::new(self.path(table))).clone()
    }
}

impl Sink for DeltaSink {
    fn location(&self, table: &Table) -> String {
        self.path(table).display().to_string()
    }

    fn check_vacant(&self, table: &Table) -> Result<(), SinkError> {
        match fs::read_dir(self.path(table)).map(|mut entries| entries.next()) {
            Ok(Some(_)) => Err(format!("the folder {} is not empty", self.location(table)).into()),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(format!("{}: {error}", self.location(table)).into())
            }
            _ => Ok(()),
        }
    }

    fn create(&self, table: &Table) -> Result<(), SinkError> {
        Folder::create(&self.path(table))?;
        Ok(DeltaLog::create(&self.folder(table), table)?)
    }

    fn remove(&self, table: &Table) -> Result<(), SinkError> {
        self.folders().remove(&table.id);
        let folder = self.path(table);
        remove_folder(&folder)?;
        // The database's folder goes with its last table; while it holds anything, this fails.
        let _ = folder.parent().map(fs::remove_dir);
        // Otherwise a power cut could bring back a folder that the catalog has forgotten.
        let surviving = folder.ancestors().find(|ancestor| ancestor.is_dir());
        Ok(surviving.map_or(Ok(()), |ancestor| fs::File::open(ancestor)?.sync_all())?)
    }

    fn check_alteration(&self, _: &Table, _: &Table) -> Result<(), SinkError> {
        Ok(())
    }

    fn rename(&self, from: &Table, to: &Table) -> Result<(), SinkError> {
        Ok(self.folder(from).rename(self.path(to))?)
    }

    fn open(&self, table: &Table) -> Result<Box<dyn Committer>, SinkError> {
        Ok(Box::new(DeltaTable::open(&self.folder(table), table)?))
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
        let folder = self.folder(table);
        files(std::slice::from_ref(part))
            .unwrap_or_default()
            .iter()
            .for_each(|file| folder.discard(&file.path));
    }
}

impl Committer for DeltaTable {
    fn summary(&self) -> Summary {
        let (log, totals) = (self.log(), self.log().totals());
        Summary {
            position: log.position(),
            schema_version: log.schema_version(),
            version: log.version(),
            files: totals.files,
            rows: totals.rows,
            masked_rows: totals.masked_rows,
        }
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<(), SinkError> {
        let stamping = self.stamping(commit.table);
        let mutations = Mutations::new(commit, stamping.as_ref());
        DeltaTable::commit(self, commit.table, commit.position, commit.buckets, mutations)
    }

    fn delete(
        &mut self,
        table: &Arc<Table>,
        selection: &Selection,
    ) -> Result<Result<u64, String>, SinkError> {
        Ok(DeltaTable::delete(self, table, selection)?.map_err(|error| error.to_string()))
    }

    fn upkeep(&mut self) -> Result<(), SinkError> {
        Ok(self.checkpoint_if_due()?)
    }

    fn remove_orphans(&mut self, staged: &[Part]) -> Result<(), SinkError> {
        Ok(self.look_for_orphans(&files(staged)?)?)
    }
}
