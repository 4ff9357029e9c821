//! Makes one version of another site's shipment.

use std::sync::Arc;

use arrow_array::RecordBatch;
use millrace_core::Origin;
use millrace_decode::without_views;
use millrace_schema::{Column, Table, TableSpec, Twin};
use millrace_storage::Place;
use roaring::RoaringBitmap;

use super::manifest::{ShippedFile, Step};
use super::referee::Referee;
use super::tombstones::{TombstoneWriter, columns_of};
use super::versions::{hidden_columns, with_origin};
use super::{Manifest, RECEIVED, SEEN, staged_name};
use crate::delta::Operation;
use crate::files::LiveFile;
use crate::merge::Merge;
use crate::reader::Reader;
use crate::table::{REMOVALS_PER_SCAN, Removals, count_removals};
use crate::{Add, DeltaTable, FileStats, Mutation, TableError, TableFolder};

/// A shipment whose parts have all come.
pub struct Delivery {
    /// The source's definition, which the table has followed.
    pub source: Table,
    /// The source's identity.
    pub origin: Origin,
    /// What is to be done.
    pub manifest: Manifest,
    /// Has each part under its [`staged_name`].
    pub inbox: TableFolder,
}

impl Delivery {
    fn open(&self, file: &ShippedFile) -> Result<LiveFile, TableError> {
        for (key, size) in [file.data].into_iter().chain(file.mask) {
            let name = staged_name(key);
            if self.inbox.at(&name, Place::describe)?.size != size {
                return Err(TableError::unusable(&self.inbox.path(name), "it is incomplete"));
            }
        }
        let read = |(key, _)| {
            self.inbox
                .at(staged_name(key), |place| RoaringBitmap::deserialize_from(&place.read()?[..]))
        };
        let mut add = Add::new(staged_name(file.data.0), file.data.1, &FileStats::default());
        add.modification_time = file.modified_at;
        Ok(LiveFile {
            mask: file.mask.map(read).transpose()?.unwrap_or_default().into(),
            ..LiveFile::new(add, file.rows)
        })
    }

    pub(crate) fn read(
        &self,
        file: &ShippedFile,
        columns: &[Column],
    ) -> Result<impl Iterator<Item = Result<RecordBatch, TableError>> + use<>, TableError> {
        let batches =
            Reader::new(&self.inbox, columns, file.schema_version).live_rows(&self.open(file)?)?;
        Ok(batches.map(|batch| Ok(without_views(&batch?)?)))
    }

    /// The rows that it may add. Fails unless all of its parts are whole.
    pub fn count_rows(&self) -> Result<u64, TableError> {
        let rows = |step: &Step| match step {
            Step::Rows(file) => self.open(file).map(|file| file.live_rows()),
            Step::Tombstones(file) => self.open(file).map(|_| 0),
            _ => Ok(0),
        };
        self.manifest.steps.iter().map(rows).sum()
    }
}

impl DeltaTable {
    /// Has the table keep, from now on, the tombstones that this site's writes may meet.
    pub fn expect_shipments(
        &mut self,
        table: &Arc<Table>,
        origin: Origin,
    ) -> Result<(), TableError> {
        self.refresh(table)?;
        self.catch_up(table)?;
        if self.log.seen().any(|(known, _)| known == origin) {
            return Ok(());
        }
        self.take_twins()?;
        self.log.set_mark(format!("{SEEN}{origin}"), 0);
        self.commit_files(table, Operation::Append, None)
    }

    /// Does nothing unless the table is where the shipment starts. `here` is the table's own identity.
    pub fn receive(
        &mut self,
        table: &Arc<Table>,
        here: Origin,
        buckets: usize,
        delivery: &Delivery,
    ) -> Result<(), TableError> {
        let Delivery { source, origin, manifest, .. } = delivery;
        self.expect_shipments(table, *origin)?;
        if self.received_from(*origin) != manifest.from {
            return Ok(());
        }
        let columns = Twin { table, origin: here }
            .columns_in_files_of(Twin { table: source, origin: *origin });
        let shipped = TableSpec { columns, ..table.spec.clone() };
        if table.spec.layout.is_keyed() {
            self.receive_by_key(&self.as_stored(table), shipped, here, buckets, delivery)?;
        } else {
            self.receive_by_origin(table, &shipped.columns, buckets, delivery)?;
        }
        self.log.raise_highest(manifest.to.seen);
        self.log.set_mark(format!("{RECEIVED}{origin}"), manifest.to.version);
        self.log.set_mark(format!("{SEEN}{origin}"), manifest.to.seen);
        let operation =
            if table.spec.layout.is_keyed() { Operation::Merge } else { Operation::Append };
        self.commit_files(table, operation, None)
    }

    fn receive_by_key(
        &mut self,
        table: &Arc<Table>,
        mut shipped: TableSpec,
        here: Origin,
        buckets: usize,
        delivery: &Delivery,
    ) -> Result<(), TableError> {
        let (folder, Delivery { origin, manifest, .. }) = (self.log.folder.clone(), delivery);
        let (key_columns, mut tombstones) = (columns_of(&shipped), TombstoneWriter::new(&folder));
        shipped.columns.extend(hidden_columns());
        let mut referee =
            Referee::new(&self.log, &self.sites.tombstones, table, [here, *origin], manifest);
        let mut merge = Merge::new(&folder, table, &mut self.log.files, &mut self.index, buckets);
        for step in &manifest.steps {
            match step {
                Step::Rows(file) => {
                    for batch in delivery.read(file, &shipped.columns)? {
                        let rows = with_origin(&referee.winning_rows(&batch?, &merge)?, *origin)?;
                        merge.push(Mutation::Upsert { rows, mode: Default::default() })?;
                    }
                }
                Step::Tombstones(file) => {
                    for batch in delivery.read(file, &key_columns)? {
                        let keys =
                            with_origin(&referee.winning_deletes(&batch?, &merge)?, *origin)?;
                        tombstones.write(&keys)?;
                        merge.push(Mutation::Delete(keys))?;
                    }
                }
                _ => {
                    return Err(TableError::unusable(
                        &folder.path(""),
                        "the shipment is for a table without a key",
                    ));
                }
            }
        }
        merge.finish()?;
        if let Some(mut seen) = manifest.copy.as_ref().map(|copy| copy.seen.clone()) {
            seen.insert(*origin, manifest.to.seen);
            let doomed = referee.rows_deleted_at_source(&self.log.files, &seen)?;
            self.take_out(doomed);
        }
        self.keep_tombstones(table, tombstones, false)
    }

    /// Each origin's rows are in files of their own.
    fn receive_by_origin(
        &mut self,
        table: &Arc<Table>,
        columns: &[Column],
        buckets: usize,
        delivery: &Delivery,
    ) -> Result<(), TableError> {
        let (folder, origin) = (self.log.folder.clone(), Some(delivery.origin));
        let both_add =
            |left: &Step, right: &Step| matches!((left, right), (Step::Rows(_), Step::Rows(_)));
        for run in delivery.manifest.steps.chunk_by(both_add) {
            let mut doomed = match &run[0] {
                Step::Rows(_) => {
                    let first_new = self.log.files.new_id();
                    let mut merge =
                        Merge::new(&folder, table, &mut self.log.files, &mut self.index, buckets);
                    for step in run {
                        let Step::Rows(file) = step else { continue };
                        delivery
                            .read(file, columns)?
                            .try_for_each(|rows| merge.push(Mutation::Append(rows?)))?;
                    }
                    merge.finish()?;
                    self.log.files.set_origin_after(first_new, delivery.origin);
                    continue;
                }
                Step::Tombstones(file) => {
                    // A column that the source lacks may have values from when it had one.
                    let shared = columns
                        .iter()
                        .zip(&table.spec.columns)
                        .filter(|(each, _)| each.as_of(file.schema_version).is_some());
                    let (shipped, own): (Vec<_>, Vec<_>) =
                        shared.map(|(each, own)| (each.clone(), own.clone())).unzip();
                    let (mut batches, mut removals) =
                        (delivery.read(file, &shipped)?.peekable(), Removals::default());
                    while let Some(rows) = batches.next() {
                        count_removals(&rows?, &mut removals)?;
                        if removals.len() >= REMOVALS_PER_SCAN || batches.peek().is_none() {
                            // Any that are not found have been deleted here too.
                            let doomed =
                                self.find_equal_rows(table, &own, origin, &mut removals)?;
                            self.take_out(doomed);
                            removals.clear();
                        }
                    }
                    continue;
                }
                Step::Clear => self.log.files.iter().map(|(id, _)| (id, None)).collect(),
                Step::DropPartitions(names) => self.rows_of_named(table, names, true)?,
            };
            doomed.retain(|&(id, _)| {
                self.log.files.get(id).is_some_and(|file| file.add.origin() == origin)
            });
            self.take_out(doomed);
        }
        Ok(())
    }
}
