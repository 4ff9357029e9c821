//! Applies a batch to a table that has a key or partitions.
//!
//! Mutations are taken a *window* at a time, so memory does not depend on the size of the batch.
//! Each bucket applies its share of a window on a thread of its own, to its own slots of the index
//! and its own files.

mod lane;
mod resolve;

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use millrace_decode::WriteMode;
use millrace_schema::Table;
use roaring::RoaringBitmap;

use self::lane::{Lane, Step};
use crate::files::{FileId, Files, Location};
use crate::keys::{KeyHash, KeyIndex, hashes_of};
use crate::writer::TableWriter;
use crate::{Mutation, TableError, TableFolder, batch_size, in_parallel};

const WINDOW_SIZE: usize = 8 << 20;
/// Less is not worth a thread and a file of its own.
const LANE_SIZE_MIN: usize = 512 << 10;
/// What a row takes besides its values while it is merged: its hash, and its old and new places.
const ROW_OVERHEAD: usize = 32;

/// After an error, the files and the index are of no further use.
pub(crate) struct Merge<'a> {
    folder: &'a TableFolder,
    table: &'a Table,
    files: &'a mut Files,
    index: &'a mut KeyIndex,
    buckets: usize,
    window: Vec<Step>,
    window_size: usize,
    /// One for each bucket that has had work.
    writers: Vec<TableWriter<'a>>,
    /// They may be of files that are still open.
    masks: BTreeMap<FileId, RoaringBitmap>,
}

impl<'a> Merge<'a> {
    /// `files` are of the table's present schema version.
    pub fn new(
        folder: &'a TableFolder,
        table: &'a Table,
        files: &'a mut Files,
        index: &'a mut KeyIndex,
        buckets: usize,
    ) -> Self {
        let (window, window_size, writers, masks) = Default::default();
        Self { folder, table, files, index, buckets, window, window_size, writers, masks }
    }

    pub fn push(&mut self, mutation: Mutation) -> Result<(), TableError> {
        let hashes = |rows: &RecordBatch| hashes_of(&self.table.spec, rows);
        let (step, rows) = match mutation {
            Mutation::Append(rows) => (Step::Append(rows.clone()), rows),
            Mutation::Upsert { rows, mode } => {
                (Step::Upsert { keys: hashes(&rows)?, rows: rows.clone(), mode }, rows)
            }
            Mutation::Delete(keys) => (Step::Delete(hashes(&keys)?), keys),
            Mutation::Staged { .. } => unreachable!("only plain tables have parts"),
        };
        self.window.push(step);
        // A small batch's arrays take more than its values.
        self.window_size +=
            batch_size(&rows) + ROW_OVERHEAD * rows.num_rows() + 256 * rows.num_columns();
        if self.window_size >= WINDOW_SIZE { self.apply_window() } else { Ok(()) }
    }

    /// Where a key's row is, as of the last window.
    pub fn locate(&self, key: KeyHash) -> Option<Location> {
        self.index.get(key)
    }

    pub fn finish(mut self) -> Result<(), TableError> {
        self.apply_window()?;
        self.end_files()?;
        self.masks.iter().for_each(|(&file, rows)| self.files.mask(file, rows));
        Ok(())
    }

    fn end_files(&mut self) -> Result<(), TableError> {
        let writers = self.writers.iter_mut().collect();
        in_parallel(writers, self.buckets, TableWriter::end_file)
            .into_iter()
            .collect::<Result<(), _>>()?;
        self.writers.iter_mut().for_each(|writer| writer.hand_over(self.files));
        Ok(())
    }

    fn apply_window(&mut self) -> Result<(), TableError> {
        let count = (std::mem::take(&mut self.window_size) / LANE_SIZE_MIN).clamp(1, self.buckets);
        let (steps, folder, table) = (std::mem::take(&mut self.window), self.folder, self.table);
        let reads = |step: &Step| matches!(step, Step::Upsert { mode, .. } if *mode != WriteMode::default());
        let needs_stored_rows = steps.iter().any(reads);
        if needs_stored_rows {
            // Those of earlier windows must be readable.
            self.end_files()?;
        }
        self.writers
            .resize_with(count.max(self.writers.len()), || TableWriter::new(folder, &table.spec));
        let (files, is_keyed) = (&*self.files, table.spec.layout.is_keyed());
        let mut buckets = if is_keyed { self.index.buckets(count) } else { Vec::new() }.into_iter();
        let lanes = self.writers.iter_mut().take(count).enumerate().map(|(place, writer)| Lane {
            folder,
            table,
            files,
            writer,
            bucket: buckets.next(),
            share: (place, count),
            replaced: Vec::new(),
        });
        for replaced in
            in_parallel(lanes.collect(), count, |lane| lane.apply(&steps, needs_stored_rows))
        {
            let mut replaced = replaced?;
            replaced.sort_unstable_by_key(Location::sort_key);
            for run in replaced.chunk_by(|left, right| left.file == right.file) {
                let rows = RoaringBitmap::from_sorted_iter(run.iter().map(|location| location.row));
                *self.masks.entry(run[0].file).or_default() |=
                    rows.expect("a row is replaced only once");
            }
        }
        self.writers.iter_mut().for_each(|writer| writer.hand_over(self.files));
        Ok(())
    }
}
