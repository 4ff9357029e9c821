//! The sink that writes Delta Lake tables to `WAREHOUSE/database/table`.

use std::any::Any;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use millrace_core::{TableId, lock};
use millrace_machine::machine;
use millrace_schema::{Selection, Table};
use millrace_storage::Place;
use millrace_table::{Add, DeltaLog, DeltaTable, TableFolder, is_data_file_name};

use super::mutations::Mutations;
use super::offerer::Offerer;
use super::parquet_writer::ParquetWriter;
use super::{Commit, Committer, Part, PartWriter, Sink, SinkError, Staging, Summary};
use crate::cluster::Role;
use crate::runtime::blocking_pool::BlockingPool;

pub(crate) struct DeltaSink {
    warehouse: Place,
    role: Role,
    orphan_grace: Duration,
    pool: BlockingPool,
    /// A load may have begun under a table's former name.
    folders: Mutex<HashMap<TableId, TableFolder>>,
}

/// For the upkeep that only Delta tables get from the node.
pub(crate) fn as_delta(committer: &mut dyn Committer) -> Option<&mut DeltaTable> {
    (committer as &mut dyn Any).downcast_mut()
}

pub(super) fn files(parts: &[Part]) -> Result<Vec<Add>, serde_json::Error> {
    let lists = parts.iter().map(|part| serde_json::from_slice::<Vec<Add>>(part));
    Ok(lists.collect::<Result<Vec<_>, _>>()?.concat())
}

/// The table's folder.
pub(crate) fn place_of(warehouse: &Place, table: &Table) -> Place {
    warehouse.join(&table.spec.name.database).join(&table.spec.name.table)
}

impl DeltaSink {
    pub fn new(warehouse: Place, role: Role, retention: Duration, pool: BlockingPool) -> Self {
        let is_sole_writer = matches!(role, Role::Alone) && !warehouse.is_remote();
        let orphan_grace = if is_sole_writer { Duration::ZERO } else { retention };
        Self { warehouse, role, orphan_grace, pool, folders: Mutex::default() }
    }

    fn place(&self, table: &Table) -> Place {
        place_of(&self.warehouse, table)
    }

    fn folder(&self, table: &Table) -> TableFolder {
        let new = || match self.role.node() {
            Some(node) => TableFolder::of_node(self.place(table), node),
            None => TableFolder::new(self.place(table)),
        };
        lock(&self.folders).entry(table.id).or_insert_with(new).clone()
    }
}

impl Sink for DeltaSink {
    fn location(&self, table: &Table) -> String {
        self.place(table).path().display().to_string()
    }

    fn check_vacant(&self, table: &Table) -> Result<(), SinkError> {
        let folder = self.place(table);
        // An upload to a dropped table may have ended after its folder was removed.
        let is_leftover = |name: &String| folder.is_remote() && is_data_file_name(name);
        match folder.names().map_err(|error| folder.name_in(error))?.iter().all(is_leftover) {
            true => Ok(()),
            false => Err(format!("the folder {} is not empty", self.location(table)).into()),
        }
    }

    fn create(&self, table: &Table) -> Result<(), SinkError> {
        Ok(DeltaLog::create(&self.folder(table), table)?)
    }

    fn remove(&self, table: &Table) -> Result<(), SinkError> {
        lock(&self.folders).remove(&table.id);
        // In a cluster that is for the owner to do.
        if self.role.node().is_some() {
            return Ok(());
        }
        let mut folder = self.place(table);
        // After a deposed owner has stood still, the folder may be that of a new table.
        folder.remove_folder_if(&|| {
            self.role.ownership().map_or(Ok(()), |owner| owner.check_term())
        })?;
        if !folder.is_remote() {
            // The database's folder goes with its last table; while it holds anything, this fails.
            let _ = machine().remove_empty_folder(folder.parent().path());
        }
        // Otherwise a power cut could bring back a folder that the catalog has forgotten.
        loop {
            folder = folder.parent();
            match folder.sync_folder() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                synced => return Ok(synced?),
            }
        }
    }

    fn check_alteration(&self, _: &Table, _: &Table) -> Result<(), SinkError> {
        Ok(())
    }

    fn rename(&self, from: &Table, to: &Table) -> Result<(), SinkError> {
        Ok(self.folder(from).rename(self.place(to))?)
    }

    fn open(&self, table: &Table) -> Result<Box<dyn Committer>, SinkError> {
        let folder = self.folder(table);
        let mut writer = match &self.role {
            Role::Alone => DeltaTable::open(&folder, table)?,
            Role::Owner(ownership) => DeltaTable::open_in_term(&folder, table, ownership.term())?,
            Role::Member(membership) => {
                return Ok(Box::new(Offerer::open(membership, folder, table, self.orphan_grace)?));
            }
        };
        writer.orphan_grace = self.orphan_grace;
        Ok(Box::new(writer))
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
        let files = files(std::slice::from_ref(part)).unwrap_or_default();
        self.folder(table).discard_all(files.iter().map(|file| &file.path));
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
