//! Deletes that other sites have yet to hear of, or that may yet meet an older write from there.
//!
//! A keyed table's have the key and a version. Those of any other table are the whole rows.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow_array::RecordBatch;
use millrace_decode::without_views;
use millrace_machine::machine;
use millrace_schema::{Column, Table, TableSpec};
use millrace_storage::{Description, Place};

use super::versions::{hidden_columns, highest_version};
use super::{Removal, SITES_FOLDER};
use crate::delta::now_stamp;
use crate::files::LiveFile;
use crate::reader::{Reader, live_row_numbers};
use crate::table::Doomed;
use crate::writer::FileWriter;
use crate::{Add, DeltaLog, DeltaTable, FileStats, TableError, TableFolder};

/// For a keyed table. Past this the oldest go, whoever may need them.
const COUNT_MAX: u64 = 4 << 20;
/// So many files with fewer rows than this become one.
const MERGED_FILES_MIN: usize = 64;
const SMALL_FILE_ROWS: u64 = 64 << 10;
const SUFFIX: &str = ".tombstones";

/// Its name says all but its size and age.
#[derive(Clone)]
pub(super) struct TombstoneFile {
    pub contents: LiveFile,
    /// The Delta version that has its last delete.
    pub version: u64,
    pub highest: u64,
    pub schema_version: u32,
    /// Its deletes were made at this site.
    pub is_own: bool,
    written: SystemTime,
}

impl TombstoneFile {
    pub fn open(folder: &TableFolder, path: &str) -> Result<Self, TableError> {
        let fields =
            path.trim_start_matches(SITES_FOLDER).trim_start_matches('/').split('-').take(5);
        let numbers: Vec<u64> = fields.filter_map(|field| field.parse().ok()).collect();
        let &[version, highest, rows, schema_version, is_own] = &numbers[..] else {
            return Err(TableError::unusable(&folder.path(path), "this is no name for tombstones"));
        };
        let Description { size, modified: written } = folder.at(path, Place::describe)?;
        let contents = LiveFile::new(Add::new(path.into(), size, &FileStats::default()), rows);
        Ok(Self {
            contents,
            version,
            highest,
            schema_version: schema_version as u32,
            is_own: is_own == 1,
            written,
        })
    }

    pub fn read(
        &self,
        folder: &TableFolder,
        columns: &[Column],
    ) -> Result<impl Iterator<Item = Result<RecordBatch, TableError>> + use<>, TableError> {
        Reader::new(folder, columns, self.schema_version).live_rows(&self.contents)
    }
}

/// Those of a table's tombstones.
pub(super) fn columns_of(table: &TableSpec) -> Vec<Column> {
    match table.layout.is_keyed() {
        true => table.key_columns().cloned().chain(hidden_columns()).collect(),
        false => table.columns.clone(),
    }
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Tombstones(pub(super) Vec<TombstoneFile>);

impl Tombstones {
    /// Removes those whose commit never landed.
    pub(super) fn open(log: &mut DeltaLog) -> Result<Self, TableError> {
        let Some(marks) = log.marks() else { return Ok(Self(Vec::new())) };
        log.folder.at(SITES_FOLDER, Place::create_folder)?;
        let names =
            log.folder.list(SITES_FOLDER)?.into_iter().filter(|name| name.ends_with(SUFFIX));
        let files =
            names.map(|name| TombstoneFile::open(&log.folder, &format!("{SITES_FOLDER}/{name}")));
        let mut all = Self(files.collect::<Result<_, _>>()?);
        all.0.sort_by_key(|file| file.version);
        let version = log.version();
        let is_stray =
            |file: &TombstoneFile| file.version > version || file.highest > marks.highest;
        // Their commit may still be on its way, or be that of a later owner.
        if all.0.iter().any(is_stray) && !log.take_next_version()? {
            return Err(TableError::unusable(
                &log.folder.path(""),
                "a commit has come while it was opened",
            ));
        }
        all.discard_where(&log.folder, is_stray);
        log.folder.sync(SITES_FOLDER).map(|()| all)
    }

    pub(super) fn size_of(&self, path: &str) -> u64 {
        self.0
            .iter()
            .rfind(|file| file.contents.add.path == path)
            .map_or(0, |file| file.contents.add.size)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self, folder: &TableFolder) {
        self.discard_where(folder, |_| true);
    }

    fn discard_where(
        &mut self,
        folder: &TableFolder,
        mut test: impl FnMut(&TombstoneFile) -> bool,
    ) {
        let doomed = self.0.extract_if(.., |file| test(file));
        folder.discard_all(doomed.map(|file| file.contents.add.path.clone()).collect::<Vec<_>>());
    }
}

/// One file, if it gets any rows.
pub(crate) struct TombstoneWriter {
    folder: TableFolder,
    file: Option<FileWriter>,
    highest: u64,
}

impl TombstoneWriter {
    pub fn new(folder: &TableFolder) -> Self {
        Self { folder: folder.clone(), file: None, highest: 0 }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), TableError> {
        self.highest = self.highest.max(highest_version(batch).unwrap_or(0));
        match &mut self.file {
            _ if batch.num_rows() == 0 => Ok(()),
            Some(file) => file.write(batch),
            none => none.insert(FileWriter::new(&self.folder, batch, None)?).write(batch),
        }
    }

    fn finish(
        self,
        version: u64,
        schema_version: u32,
        is_own: bool,
    ) -> Result<Option<TombstoneFile>, TableError> {
        let Some(file) = self.file.map(FileWriter::finish).transpose()? else { return Ok(None) };
        let (highest, rows, own, id) =
            (self.highest, file.contents.rows, u8::from(is_own), machine().new_id().simple());
        let path = format!(
            "{SITES_FOLDER}/{version}-{highest}-{rows}-{schema_version}-{own}-{id}{SUFFIX}"
        );
        self.folder.at("", |root| root.join(&file.contents.add.path).rename(&root.join(&path)))?;
        self.folder.sync(SITES_FOLDER)?;
        TombstoneFile::open(&self.folder, &path).map(Some)
    }
}

impl DeltaTable {
    /// They count from the next commit on.
    pub(crate) fn keep_tombstones(
        &mut self,
        table: &Table,
        writer: TombstoneWriter,
        is_own: bool,
    ) -> Result<(), TableError> {
        if let Some(file) = writer.finish(self.log.version() + 1, table.schema_version, is_own)? {
            self.sites.note.tombstones.extend(is_own.then(|| file.contents.add.path.clone()));
            self.sites.tombstones.0.push(file);
        }
        Ok(())
    }

    /// Records rows that this site is about to remove. `in_short` says which, if they are whole partitions.
    pub(crate) fn note_removal(
        &mut self,
        table: &Table,
        doomed: &Doomed,
        in_short: Option<Removal>,
    ) -> Result<(), TableError> {
        let stamping = self.stamping(table);
        if stamping.is_none() && (self.sites.pins.is_empty() || in_short.is_some()) {
            let removal = &mut self.sites.note.removal;
            *removal = removal.take().or(in_short.filter(|_| !doomed.is_empty()));
            return Ok(());
        }
        let (mut writer, now, files) =
            (TombstoneWriter::new(&self.log.folder), now_stamp(), &self.log.files);
        let columns: Vec<_> = match stamping {
            Some(_) => table.spec.key_columns().cloned().collect(),
            None => table.spec.columns.clone(),
        };
        let reader = Reader::new(&self.log.folder, &columns, table.schema_version);
        for (id, rows) in doomed {
            // Other sites' appends are theirs to remove, and a new file is shipped with its mask.
            let is_shipped =
                |file: &&LiveFile| file.add.origin().is_none() && files.is_committed(*id);
            let Some(file) = files.get(*id).filter(is_shipped) else { continue };
            let rows =
                rows.clone().map_or_else(|| live_row_numbers(file), |rows| Ok(rows.into_iter()))?;
            for batch in reader.rows_at(file, rows)? {
                let batch = without_views(&batch?)?;
                let stamped =
                    stamping.as_ref().map(|stamping| stamping.stamp(&batch, &[(now, usize::MAX)]));
                writer.write(&stamped.unwrap_or(Ok(batch))?)?;
            }
        }
        if writer.highest > 0 {
            self.log.raise_highest(writer.highest);
        }
        self.keep_tombstones(table, writer, true)
    }

    /// Drops those that every site has passed, and merges the rest if they are in many files.
    pub(crate) fn tidy_tombstones(
        &mut self,
        table: &Arc<Table>,
        retention: Duration,
    ) -> Result<(), TableError> {
        if self.sites.tombstones.is_empty() {
            return Ok(());
        }
        let (is_keyed, folder, needed) =
            (table.spec.layout.is_keyed(), self.log.folder.clone(), self.oldest_needed_version()?);
        let (pins, tombstones) = (&self.sites.pins, &mut self.sites.tombstones);
        let seen = self.log.seen().map(|(_, seen)| seen).min().unwrap_or(u64::MAX);
        // The backlog has a cap of its own.
        let is_backlog = |file: &TombstoneFile| file.is_own && file.version > needed;
        let mut count: u64 = tombstones
            .0
            .iter()
            .filter(|file| !is_backlog(file))
            .map(|file| file.contents.rows)
            .sum();
        tombstones.discard_where(&folder, |file| {
            if !is_keyed || is_backlog(file) {
                return !is_backlog(file);
            }
            // A site that is being added has that long to make itself known.
            let is_old = machine()
                .wall_time()
                .duration_since(file.written)
                .is_ok_and(|age| age >= retention);
            let goes = count > COUNT_MAX
                || is_old && file.highest <= seen && pins.have_shipped(file.version);
            count -= if goes { file.contents.rows } else { 0 };
            goes
        });
        if self.sites.pins.has_copy() {
            return Ok(());
        }
        [true, false].into_iter().try_for_each(|is_own| {
            self.merge_tombstones(table, |file| {
                file.is_own == is_own
                    && file.version <= needed
                    && file.contents.rows < SMALL_FILE_ROWS
            })
        })
    }

    fn merge_tombstones(
        &mut self,
        table: &Table,
        is_chosen: impl Fn(&TombstoneFile) -> bool,
    ) -> Result<(), TableError> {
        let (folder, tombstones) = (&self.log.folder, &mut self.sites.tombstones);
        let inputs: Vec<_> = tombstones.0.iter().filter(|file| is_chosen(file)).collect();
        let Some(last) = inputs.last().filter(|_| inputs.len() >= MERGED_FILES_MIN) else {
            return Ok(());
        };
        let (mut writer, columns) = (TombstoneWriter::new(folder), columns_of(&table.spec));
        for file in &inputs {
            file.read(folder, &columns)?
                .try_for_each(|batch| writer.write(&without_views(&batch?)?))?;
        }
        let merged = writer.finish(last.version, table.schema_version, last.is_own)?;
        tombstones.discard_where(folder, is_chosen);
        tombstones.0.extend(merged);
        tombstones.0.sort_by_key(|file| file.version);
        Ok(())
    }
}
