//! One checkpoint: what is worth keeping of the segments that it frees.

use std::collections::BTreeMap;

use millrace_core::{LabelEntry, Stamp, TableId};
use xxhash_rust::xxh3::xxh3_64;

use super::{Archive, Positions, for_each_record, is_published};
use crate::manifest::{FileEntry, HeldFile, HeldShare, LabelFile, Manifest};
use crate::record::StoredRecord;
use crate::segment::{End, read_groups};
use crate::{Disk, LogError, SegmentId};

/// A file below this size is merged into the next of its kind, so that a trickle makes few files.
const SMALL_FILE_SIZE: usize = 1 << 20;

/// Nothing changes on disk, or in the archive, before [`Self::commit`].
pub(super) struct Checkpoint<'a, D> {
    pub archive: &'a mut Archive<D>,
    pub manifest: Manifest,
    positions: &'a Positions,
    labels: Vec<LabelEntry>,
    held: Held,
    whole_segments: Vec<SegmentId>,
}

#[derive(Default)]
struct Held {
    records: Vec<u8>,
    tables: BTreeMap<TableId, HeldShare>,
}

impl Held {
    fn keep_if_unpublished(&mut self, stored: &StoredRecord<'_>, positions: &Positions) {
        let (table, stamp) = (stored.head.table, stored.head.change.stamp);
        if !is_published(positions, table, stamp) {
            self.records.extend_from_slice(stored.bytes);
            let share = self.tables.entry(table).or_default();
            share.newest = share.newest.max(stamp);
            share.size += stored.bytes.len();
        }
    }
}

impl<'a, D: Disk> Checkpoint<'a, D> {
    pub fn begin(archive: &'a mut Archive<D>, positions: &'a Positions) -> Self {
        let manifest = archive.manifest.clone();
        let (labels, held, whole_segments) = Default::default();
        Self { archive, manifest, positions, labels, held, whole_segments }
    }

    pub fn absorb_segment(&mut self, segment: SegmentId) -> Result<End, LogError> {
        self.archive.load(&segment.to_string())?;
        if self.archive.buffer.len() == self.archive.segment_size {
            self.whole_segments.push(segment);
        }
        read_groups(&self.archive.buffer, segment, |offset, records| {
            for_each_record(records, segment, offset, |stored| {
                self.manifest.stamp_floor = self.manifest.stamp_floor.max(stored.head.change.stamp);
                self.labels.extend(stored.head.label);
                self.held.keep_if_unpublished(&stored, self.positions);
            })
        })
    }

    pub fn commit(mut self, now: Stamp) -> Result<(), LogError> {
        let stored = self.store_labels().and_then(|()| {
            self.forget_old_labels(now);
            self.store_held_records()
        });
        let installed = stored.and_then(|()| self.archive.install(self.manifest));
        // After a failure too, or each try would leave its files on a disk that is full already.
        let may_sweep = !self.archive.is_manifest_in_doubt
            && matches!(installed, Ok(()) | Err(LogError::Io(_)));
        if may_sweep && let Err(error) = self.archive.sweep(&self.whole_segments) {
            tracing::warn!(%error, "cannot remove a freed log file");
        }
        installed
    }

    fn store_labels(&mut self) -> Result<(), LogError> {
        self.labels.sort_by_key(|label| label.stamp);
        let Some(mut newest) = self.labels.last().map(|label| label.stamp) else { return Ok(()) };
        let mut bytes = Vec::new();
        let is_small = |last: &mut LabelFile| last.file.size < SMALL_FILE_SIZE;
        if let Some(small) = self.manifest.label_files.pop_if(is_small) {
            self.archive.load_checked(&small.file)?;
            bytes.extend_from_slice(&self.archive.buffer);
            newest = newest.max(small.newest);
        }
        self.labels.iter().for_each(|label| label.encode(&mut bytes));
        let file = self.write_file("labels", &bytes)?;
        self.manifest.label_files.push(LabelFile { file, newest });
        Ok(())
    }

    fn forget_old_labels(&mut self, now: Stamp) {
        let limits = self.archive.label_limits;
        let Manifest { label_files, labels_forgotten_through, .. } = &mut self.manifest;
        let count_in = |labels: &LabelFile| labels.file.size / LabelEntry::SIZE;
        let mut count: usize = label_files.iter().map(count_in).sum();
        label_files.retain(|labels| {
            let is_surplus = count - count_in(labels) >= limits.count_max;
            let keep = !is_surplus && now.since(labels.newest) <= limits.retention;
            if !keep {
                count -= count_in(labels);
                *labels_forgotten_through = (*labels_forgotten_through).max(Some(labels.newest));
            }
            keep
        });
    }

    fn store_held_records(&mut self) -> Result<(), LogError> {
        let has_new_records = !self.held.records.is_empty();
        for old in std::mem::take(&mut self.manifest.held_files) {
            let unpublished = old.tables.iter().filter_map(|(&table, share)| {
                (!is_published(self.positions, table, share.newest)).then_some(share.size)
            });
            let live_size: usize = unpublished.sum();
            let is_worth_merging = has_new_records && old.file.size < SMALL_FILE_SIZE;
            if live_size * 2 >= old.file.size && !is_worth_merging {
                self.manifest.held_files.push(old);
            } else if live_size > 0 {
                self.archive.load_checked(&old.file)?;
                for_each_record(&self.archive.buffer, &old.file.name, 0, |stored| {
                    self.held.keep_if_unpublished(&stored, self.positions);
                })?;
            }
        }
        let Held { records, tables } = std::mem::take(&mut self.held);
        if !records.is_empty() {
            let file = self.write_file("held", &records)?;
            self.manifest.held_files.push(HeldFile { file, tables });
        }
        Ok(())
    }

    fn write_file(&mut self, extension: &str, bytes: &[u8]) -> Result<FileEntry, LogError> {
        let name = self.archive.new_file_name(extension);
        self.archive.disk.write(&name, bytes)?;
        Ok(FileEntry { name, size: bytes.len(), checksum: xxh3_64(bytes) })
    }
}
