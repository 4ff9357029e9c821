//! Decides, key by key, between a shipment and what the table had before it.
//!
//! A shipment's own changes come in the order of their versions, and need no decision.

use std::collections::BTreeMap;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use foldhash::HashMap;
use millrace_core::Origin;
use millrace_schema::Table;
use roaring::RoaringBitmap;

use super::Manifest;
use super::tombstones::{TombstoneFile, Tombstones, columns_of};
use super::versions::{Version, hidden_columns, versions_in};
use crate::files::{FileId, Files, LiveFile, Location};
use crate::keys::{KeyHash, hashes_of};
use crate::merge::Merge;
use crate::reader::{Reader, live_row_numbers};
use crate::table::Doomed;
use crate::{DeltaLog, TableError, TableFolder};

pub(super) struct Referee<'a> {
    folder: TableFolder,
    table: &'a Table,
    here: Origin,
    there: Origin,
    /// The files from before the shipment.
    files: HashMap<FileId, StoredFile>,
    /// By their highest version. Most are older than any shipped row, and are never read.
    unread_tombstones: Vec<TombstoneFile>,
    tombstones: HashMap<KeyHash, Version>,
    is_copy: bool,
    /// The source's rows up to this version have come before.
    delivered: u64,
}

struct StoredFile {
    file: LiveFile,
    highest: u64,
    /// Of all its rows, once a decision has needed one.
    versions: Vec<Version>,
    /// The rows whose keys a copy has.
    matched: RoaringBitmap,
}

impl StoredFile {
    fn versions(&mut self, folder: &TableFolder, here: Origin) -> Result<&[Version], TableError> {
        if self.versions.is_empty() {
            let whole = LiveFile { mask: Default::default(), ..self.file.clone() };
            for batch in Reader::new(folder, &hidden_columns(), 0).live_rows(&whole)? {
                self.versions.extend(versions_in(&batch?, here));
            }
        }
        Ok(&self.versions)
    }
}

impl<'a> Referee<'a> {
    pub fn new(
        log: &DeltaLog,
        tombstones: &Tombstones,
        table: &'a Table,
        [here, there]: [Origin; 2],
        manifest: &Manifest,
    ) -> Self {
        let is_in_order = manifest.copy.as_ref().is_some_and(|copy| !copy.has_late_rows);
        let stored = |(id, file): (FileId, &LiveFile)| {
            let (versions, matched) = Default::default();
            (
                id,
                StoredFile {
                    file: file.clone(),
                    highest: file.add.highest_version(),
                    versions,
                    matched,
                },
            )
        };
        let (files, mut unread_tombstones) =
            (log.files.iter().map(stored).collect(), tombstones.0.clone());
        unread_tombstones.sort_by_key(|file| file.highest);
        Self {
            folder: log.folder.clone(),
            table,
            here,
            there,
            files,
            unread_tombstones,
            tombstones: HashMap::default(),
            is_copy: manifest.is_copy(),
            delivered: manifest.from.filter(|_| is_in_order).map_or(0, |from| from.seen),
        }
    }

    /// Leaves out what the source had from elsewhere.
    pub fn winning_rows(
        &mut self,
        rows: &RecordBatch,
        merge: &Merge<'_>,
    ) -> Result<RecordBatch, TableError> {
        let there = self.there;
        let own = versions_in(rows, there).filter(|&(_, origin)| origin == there);
        self.read_tombstones_from(own.map(|(stamp, _)| stamp).min().unwrap_or(u64::MAX))?;
        self.filter(rows, |this, key, version| {
            let Some(at) = merge.locate(key) else {
                // One that has come before was deleted here, though its tombstone may be gone. And a
                // write that deletes a key and adds it again gives both one version.
                return Ok(version.1 == there
                    && version.0 > this.delivered
                    && this.tombstones.get(&key).is_none_or(|deleted| version >= *deleted));
            };
            if let Some(stored) = this.files.get_mut(&at.file).filter(|_| this.is_copy) {
                stored.matched.insert(at.row);
            }
            Ok(version.1 == there && this.beats_row(version, at)?)
        })
    }

    pub fn winning_deletes(
        &mut self,
        keys: &RecordBatch,
        merge: &Merge<'_>,
    ) -> Result<RecordBatch, TableError> {
        self.filter(keys, |this, key, version| {
            merge.locate(key).map_or(Ok(true), |at| this.beats_row(version, at))
        })
    }

    fn filter(
        &mut self,
        batch: &RecordBatch,
        mut wins: impl FnMut(&mut Self, KeyHash, Version) -> Result<bool, TableError>,
    ) -> Result<RecordBatch, TableError> {
        let changes =
            hashes_of(&self.table.spec, batch)?.into_iter().zip(versions_in(batch, self.there));
        let verdicts = changes
            .map(|(key, version)| wins(self, key, version))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(filter_record_batch(batch, &BooleanArray::from(verdicts))?)
    }

    fn beats_row(&mut self, version: Version, at: Location) -> Result<bool, TableError> {
        match self.files.get_mut(&at.file).filter(|stored| stored.highest >= version.0) {
            Some(stored) => {
                Ok(version > stored.versions(&self.folder, self.here)?[at.row as usize])
            }
            None => Ok(true),
        }
    }

    fn read_tombstones_from(&mut self, lowest: u64) -> Result<(), TableError> {
        while let Some(file) = self.unread_tombstones.pop_if(|file| file.highest >= lowest) {
            for batch in file.read(&self.folder, &columns_of(&self.table.spec))? {
                let batch = batch?;
                for (key, version) in hashes_of(&self.table.spec, &batch)?
                    .into_iter()
                    .zip(versions_in(&batch, self.here))
                {
                    let latest = self.tombstones.entry(key).or_insert(version);
                    *latest = version.max(*latest);
                }
            }
        }
        Ok(())
    }

    /// After a copy: a row that had reached the source, and whose key it lacks, was deleted there.
    pub fn rows_deleted_at_source(
        self,
        files: &Files,
        seen: &BTreeMap<Origin, u64>,
    ) -> Result<Doomed, TableError> {
        let mut doomed = Vec::new();
        for (id, mut stored) in self.files {
            let Some(now) = files.get(id) else { continue };
            let mut rows = RoaringBitmap::new();
            for row in live_row_numbers(now)? {
                if !stored.matched.contains(row) {
                    let (stamp, origin) = stored.versions(&self.folder, self.here)?[row as usize];
                    rows.extend(
                        seen.get(&origin).is_some_and(|&seen| stamp <= seen).then_some(row),
                    );
                }
            }
            doomed.push((id, Some(rows)));
        }
        Ok(doomed)
    }
}
