//! One bucket's share of a window.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use millrace_decode::WriteMode;
use millrace_schema::Table;

use super::WINDOW_SIZE;
use super::resolve::Resolution;
use crate::files::{Files, Location};
use crate::keys::{Bucket, KeyHash};
use crate::writer::TableWriter;
use crate::{TableError, TableFolder, batch_size};

/// A mutation, with the hash of each of its keys.
#[derive(Clone)]
pub(super) enum Step {
    Append(RecordBatch),
    Upsert { rows: RecordBatch, keys: Vec<KeyHash>, mode: WriteMode },
    Delete(Vec<KeyHash>),
}

impl Step {
    pub fn rows(&self) -> Option<&RecordBatch> {
        match self {
            Self::Append(rows) | Self::Upsert { rows, .. } => Some(rows),
            Self::Delete(_) => None,
        }
    }

    pub fn keys(&self) -> &[KeyHash] {
        match self {
            Self::Append(_) => &[],
            Self::Upsert { keys, .. } | Self::Delete(keys) => keys,
        }
    }
}

pub(super) struct Lane<'a, 'w> {
    pub folder: &'a TableFolder,
    pub table: &'a Table,
    pub files: &'a Files,
    pub writer: &'a mut TableWriter<'w>,
    /// `None` if the table has no key.
    pub bucket: Option<Bucket<'a>>,
    /// Its place among the lanes, and their number.
    pub share: (usize, usize),
    pub replaced: Vec<Location>,
}

impl Lane<'_, '_> {
    /// Returns the rows that are to be masked.
    pub fn apply(
        mut self,
        window: &[Step],
        needs_stored_rows: bool,
    ) -> Result<Vec<Location>, TableError> {
        let divided;
        let steps = if self.share.1 == 1 {
            window
        } else {
            divided =
                window.iter().map(|step| self.own_part(step)).collect::<Result<Vec<_>, _>>()?;
            &divided
        };
        let Some(bucket) = self.bucket.as_ref().filter(|_| needs_stored_rows) else {
            return self.apply_whole(steps).map(|()| self.replaced);
        };
        let resolution = Resolution::new(self.folder, self.table, self.files, steps, bucket)?;
        // Stored rows may be far larger than the updates to them.
        let (mut resolved, mut size) = (Vec::new(), 0);
        resolution.for_each_step(|step| {
            size += step.rows().map_or(0, batch_size);
            resolved.push(step);
            if size < WINDOW_SIZE {
                return Ok(());
            }
            size = 0;
            self.apply_whole(&std::mem::take(&mut resolved))
        })?;
        self.apply_whole(&resolved).map(|()| self.replaced)
    }

    fn own_part(&self, step: &Step) -> Result<Step, TableError> {
        let is_own = |key: &KeyHash| self.bucket.as_ref().is_some_and(|bucket| bucket.has(*key));
        let keys = step.keys().iter().copied().filter(is_own).collect();
        Ok(match step {
            Step::Append(rows) => {
                let (place, count) = self.share;
                let [start, end] = [place, place + 1].map(|at| at * rows.num_rows() / count);
                Step::Append(rows.slice(start, end - start))
            }
            Step::Upsert { rows, keys: all, mode } => {
                let own = BooleanArray::from(all.iter().map(is_own).collect::<BooleanBuffer>());
                Step::Upsert { rows: filter_record_batch(rows, &own)?, keys, mode: mode.clone() }
            }
            Step::Delete(_) => Step::Delete(keys),
        })
    }

    /// For steps whose rows replace stored ones outright.
    fn apply_whole(&mut self, steps: &[Step]) -> Result<(), TableError> {
        let batches = steps.iter().filter_map(Step::rows).filter(|rows| rows.num_rows() > 0);
        let mut locations =
            self.writer.write(&batches.cloned().collect::<Vec<_>>(), self.files)?.into_iter();
        let Some(bucket) = &mut self.bucket else { return Ok(()) };
        for step in steps {
            let keys = step.keys().iter();
            match step {
                Step::Delete(_) => self.replaced.extend(keys.filter_map(|&key| bucket.remove(key))),
                _ => bucket
                    .insert_all(keys.copied().zip(&mut locations), |at| self.replaced.push(at)),
            }
        }
        Ok(())
    }
}
