//! The one writer of a Delta table.

mod delete;
mod equal_rows;
mod offers;
mod replicate;

use std::sync::Arc;
use std::time::Duration;

use millrace_core::Stamp;
use millrace_schema::Table;
use millrace_storage::Place;

pub(crate) use self::delete::Doomed;
pub(crate) use self::equal_rows::{REMOVALS_PER_SCAN, Removals, count_removals};
pub use self::offers::{Offer, write_part};
use crate::delta::Operation;
use crate::files::LiveFile;
use crate::keys::KeyIndex;
use crate::merge::Merge;
use crate::reader::count_rows;
use crate::sites::{Sites, TombstoneWriter, is_versioned};
use crate::upkeep::{Pacer, Rewrite, Rewritten, pack};
use crate::{Add, DeltaLog, Mutation, Orphans, TableError, TableFolder, Term};

/// A table's log, with the index of its keys.
///
/// After any error, drop it and open the table again: a commit may or may not have landed, and
/// [`DeltaLog::position`] then tells which.
pub struct DeltaTable {
    pub(crate) log: DeltaLog,
    pub(crate) index: KeyIndex,
    pub(crate) sites: Sites,
    /// Files that are ready for an `ALTER TABLE` which has yet to be committed.
    pub(crate) converted: Vec<Rewritten>,
    pub(crate) orphans: Option<Orphans>,
    /// How long [`Orphans`] are left, where a commit of an earlier run may still be on its way.
    pub orphan_grace: Duration,
    /// The version at which the last routine chore was planned.
    pub(crate) planned_at: u64,
}

impl DeltaTable {
    /// Reads the log, and the keys of all rows.
    pub fn open(folder: &TableFolder, table: &Table) -> Result<Self, TableError> {
        Self::with_log(DeltaLog::open(folder, table)?, table)
    }

    /// The same for a writer in a cluster, whose predecessors can commit no more once this returns.
    pub fn open_in_term(
        folder: &TableFolder,
        table: &Table,
        term: Term,
    ) -> Result<Self, TableError> {
        Self::with_log(DeltaLog::open_in_term(folder, table, term)?, table)
    }

    fn with_log(mut log: DeltaLog, table: &Table) -> Result<Self, TableError> {
        log.note_foreign_files();
        // A replica's table may have got another key altogether, whose rows are still to come.
        let index = match table
            .spec
            .key_columns()
            .all(|column| column.as_of(log.schema_version()).is_some())
        {
            true => KeyIndex::build(&log.folder, &table.spec, log.schema_version(), &log.files)?,
            false => KeyIndex::default(),
        };
        Ok(Self {
            sites: Sites::open(&mut log)?,
            planned_at: log.version(),
            log,
            index,
            converted: Vec::new(),
            orphans: None,
            orphan_grace: Duration::ZERO,
        })
    }

    /// The latest version.
    pub fn log(&self) -> &DeltaLog {
        &self.log
    }

    /// Has a chore remove the [`Orphans`]. This run has written no file yet.
    pub fn look_for_orphans(&mut self, staged: &[Add]) -> Result<(), TableError> {
        Orphans::find(&self.log.folder, staged, self.orphan_grace)
            .map(|found| self.orphans = Some(found))
    }

    /// Makes one version of the mutations, the position and any change to the table's definition.
    /// Up to `buckets` threads share the work.
    pub fn commit<E: From<TableError>>(
        &mut self,
        table: &Arc<Table>,
        position: Stamp,
        buckets: usize,
        mutations: impl Iterator<Item = Result<Mutation, E>>,
    ) -> Result<(), E> {
        self.refresh(table)?;
        self.convert_files(table)?;
        let outdated = self.apply(table, buckets, mutations)?;
        self.pass_stamp(position);
        let operation =
            if table.spec.layout.is_keyed() { Operation::Merge } else { Operation::Append };
        self.commit_files(table, operation, Some(position))?;
        self.log.folder.discard_all(outdated);
        Ok(())
    }

    /// Returns the staged files that are of no use once the next commit is made.
    fn apply<E: From<TableError>>(
        &mut self,
        table: &Arc<Table>,
        buckets: usize,
        mutations: impl Iterator<Item = Result<Mutation, E>>,
    ) -> Result<Vec<String>, E> {
        let (folder, mut staged) = (self.log.folder.clone(), Vec::new());
        let (stored, first_new) = (self.as_stored(table), self.log.files.new_id());
        let mut tombstones = TombstoneWriter::new(&folder);
        let mut merge = Merge::new(&folder, &stored, &mut self.log.files, &mut self.index, buckets);
        for mutation in mutations {
            match mutation? {
                Mutation::Staged { part, schema_version } => staged.push((part, schema_version)),
                Mutation::Delete(keys) if is_versioned(&stored.spec) => {
                    tombstones.write(&keys)?;
                    merge.push(Mutation::Delete(keys))?;
                }
                other => merge.push(other)?,
            }
        }
        merge.finish()?;
        let mut outdated = Vec::new();
        for (part, schema_version) in staged {
            self.add_staged(table, self.files_of_part(&part)?, schema_version, &mut outdated)?;
        }
        self.keep_tombstones(table, tombstones, true)?;
        self.note_own_files_after(first_new);
        Ok(outdated)
    }

    /// A part is a JSON array of `add` actions.
    fn files_of_part(&self, part: &[u8]) -> Result<Vec<Add>, TableError> {
        let (folder, adds) = (&self.log.folder, serde_json::from_slice::<Vec<Add>>(part));
        let adds = adds.map_err(|error| TableError::unusable(&folder.path(""), error))?;
        // A commit that names a missing file would make the whole table unreadable.
        adds.iter().try_for_each(|add| folder.at(&add.path, Place::describe).map(drop))?;
        Ok(adds)
    }

    /// Those that had to be converted from their schema `version` join `outdated`.
    fn add_staged(
        &mut self,
        table: &Arc<Table>,
        adds: Vec<Add>,
        version: u32,
        outdated: &mut Vec<String>,
    ) -> Result<(), TableError> {
        for add in adds {
            let (rows, id) = (count_rows(&self.log.folder, &add)?, self.log.files.new_id());
            if version >= table.oldest_compatible_version {
                self.log.files.add_staged(id, LiveFile::new(add, rows));
                continue;
            }
            outdated.push(add.path.clone());
            let rewritten = self
                .rewrite(table, version, vec![LiveFile::new(add, rows)])
                .run(&mut Pacer::new(None))?;
            rewritten.output.into_iter().for_each(|file| self.log.files.add(id, file));
        }
        Ok(())
    }

    pub(crate) fn rewrite(
        &self,
        table: &Arc<Table>,
        version: u32,
        inputs: Vec<LiveFile>,
    ) -> Rewrite {
        Rewrite { folder: self.log.folder.clone(), table: self.as_stored(table), version, inputs }
    }

    fn rewrite_now(
        &mut self,
        table: &Arc<Table>,
        version: u32,
        inputs: Vec<LiveFile>,
    ) -> Result<(), TableError> {
        let rewritten = self.rewrite(table, version, inputs).run(&mut Pacer::new(None))?;
        rewritten.install(&mut self.log.files, &mut self.index);
        Ok(())
    }

    /// Brings all files to the table's schema version, for the next commit.
    fn convert_files(&mut self, table: &Arc<Table>) -> Result<(), TableError> {
        let version = self.log.schema_version();
        if version >= table.oldest_compatible_version {
            return Ok(());
        }
        // A wider key has another hash.
        self.index = KeyIndex::default();
        let first_new = self.log.files.new_id();
        for rewritten in std::mem::take(&mut self.converted) {
            // The table may have changed in another way while they were converted.
            if rewritten.plan.table == self.as_stored(table) {
                rewritten.install(&mut self.log.files, &mut self.index);
            }
        }
        let files = &self.log.files;
        let is_old = |file: &&LiveFile| files.find(file).is_some_and(|(id, _)| id < first_new);
        let partitions = files.by_partition_and_origin().into_iter();
        for inputs in
            partitions.flat_map(|all| pack(all.into_iter().filter(is_old))).collect::<Vec<_>>()
        {
            self.rewrite_now(table, version, inputs)?;
        }
        self.index =
            KeyIndex::build(&self.log.folder, &table.spec, table.schema_version, &self.log.files)?;
        Ok(())
    }

    /// Takes in what other programs, or a cluster's other writer, have committed.
    pub fn refresh(&mut self, table: &Table) -> Result<(), TableError> {
        if self.log.is_current()? && !self.log.files.is_short_of_ids() {
            return Ok(());
        }
        let mut log = match self.log.term {
            Some(_) => self.log.advanced(table)?,
            None => DeltaLog::open(&self.log.folder, table)?,
        };
        let has_moved = log.position() != self.log.position();
        if match self.log.term {
            None => has_moved || log.schema_version() != self.log.schema_version(),
            Some(Term::Owner(_)) => has_moved,
            Some(Term::Leader(_)) => false,
        } {
            return Err(TableError::unusable(
                &log.folder.path(""),
                "another program has moved Millrace's position",
            ));
        }
        if self.log.files.is_short_of_ids() {
            (self.index, self.log.files) = Default::default();
        }
        // Reading all keys again could take longer than the other program pauses between commits.
        let new = log.files.continue_from(&self.log.files);
        self.index.retain_live(&log.files);
        let new = new.into_iter().filter_map(|id| Some((id, log.files.get(id)?))).collect();
        self.index.add_files(&log.folder, &table.spec, log.schema_version(), new)?;
        self.sites.handle_others_commits(&self.log, &log);
        self.log = log;
        self.log.note_foreign_files();
        Ok(())
    }

    /// Commits the table's definition, if the log has an older one.
    pub(crate) fn catch_up(&mut self, table: &Arc<Table>) -> Result<(), TableError> {
        if self.log.schema_version() < table.schema_version {
            self.commit::<TableError>(table, self.log.position(), 1, std::iter::empty())?;
        }
        Ok(())
    }

    pub(crate) fn commit_if_changed(
        &mut self,
        table: &Arc<Table>,
        operation: Operation,
    ) -> Result<(), TableError> {
        if self.log.files.has_changed() {
            self.commit_files(table, operation, None)
        } else {
            Ok(())
        }
    }

    pub(crate) fn commit_files(
        &mut self,
        table: &Arc<Table>,
        operation: Operation,
        position: Option<Stamp>,
    ) -> Result<(), TableError> {
        // An append table stays open to readers that know nothing of deletion vectors.
        if !self.log.takes_deletion_vectors() {
            for file in self.log.files.newly_masked() {
                self.rewrite_now(table, table.schema_version, vec![file])?;
            }
        }
        self.index.shrink();
        self.close_note(table);
        self.log.commit(table, operation, position)
    }
}
