//! One checkpoint: what is worth keeping of the segments that it frees.

use std::collections::BTreeMap;

use millrace_core::{LabelEntry, Stamp, TableId, TxnId, WriterMark};
use xxhash_rust::xxh3::xxh3_64;

use super::{Archive, Positions, for_each_record, is_needed, is_published, writers};
use crate::manifest::{FileEntry, HeldFile, HeldShare, LabelFile, Manifest};
use crate::record::StoredRecord;
use crate::segment::{End, read_groups};
use crate::{Disk, LogError, SegmentId, TxnMark, TxnStep};

/// A file below this size is merged into the next of its kind, so that a trickle makes few files.
const SMALL_FILE_SIZE: usize = 1 << 20;

/// Nothing changes on disk, or in the archive, before [`Self::commit`].
pub(super) struct Checkpoint<'a, D> {
    pub archive: &'a mut Archive<D>,
    pub manifest: Manifest,
    positions: &'a Positions,
    labels: Vec<LabelEntry>,
    writes: Vec<(WriterMark, Stamp)>,
    held: Held,
    /// A later record may yet make them needless.
    transaction_records: Vec<u8>,
    whole_segments: Vec<SegmentId>,
}

#[derive(Default)]
struct Held {
    records: Vec<u8>,
    tables: BTreeMap<TableId, HeldShare>,
    transactions: BTreeMap<TxnId, HeldShare>,
}

impl Held {
    fn keep_if_needed(
        &mut self,
        stored: &StoredRecord<'_>,
        manifest: &Manifest,
        positions: &Positions,
    ) {
        if is_needed(&stored.head, manifest, positions) {
            self.records.extend_from_slice(stored.bytes);
            let share = match stored.head.txn {
                Some(mark) => self.transactions.entry(mark.txn).or_default(),
                None => self.tables.entry(stored.head.table).or_default(),
            };
            share.newest = share.newest.max(stored.head.change.stamp);
            share.size += stored.bytes.len();
        }
    }
}

impl<'a, D: Disk> Checkpoint<'a, D> {
    pub fn begin(archive: &'a mut Archive<D>, positions: &'a Positions) -> Self {
        let mut manifest = archive.manifest.clone();
        for txn in archive.decided.drain(..) {
            manifest.transactions.remove(&txn);
        }
        let (labels, writes, held, transaction_records, whole_segments) = Default::default();
        Self {
            archive,
            manifest,
            positions,
            labels,
            writes,
            held,
            transaction_records,
            whole_segments,
        }
    }

    pub fn absorb_segment(&mut self, segment: SegmentId) -> Result<End, LogError> {
        self.archive.load(&segment.to_string())?;
        if self.archive.buffer.len() == self.archive.segment_size && self.archive.disk.recycles() {
            self.whole_segments.push(segment);
        }
        read_groups(&self.archive.buffer, segment, |offset, records| {
            for_each_record(records, segment, offset, |stored| {
                let (record, stamp) = (&stored.head, stored.head.change.stamp);
                self.manifest.stamp_floor = self.manifest.stamp_floor.max(stamp);
                self.labels.extend(record.label_entries());
                if let Some(mark) = record.writer {
                    self.writes.pop_if(|(last, _)| {
                        last.writer == mark.writer && last.sequence < mark.sequence
                    });
                    self.writes.push((mark, stamp));
                }
                let Some(TxnMark { txn, step, .. }) = record.txn else {
                    return self.held.keep_if_needed(&stored, &self.manifest, self.positions);
                };
                match step {
                    TxnStep::State => _ = self.manifest.transactions.insert(txn, stamp),
                    TxnStep::Add => {}
                    TxnStep::Commit | TxnStep::Abort => {
                        self.manifest.transactions.remove(&txn);
                    }
                }
                self.transaction_records.extend_from_slice(stored.bytes);
            })
        })
    }

    pub fn commit(mut self, now: Stamp) -> Result<(), LogError> {
        let stored = self.store_labels().and_then(|()| {
            self.forget_old_labels(now);
            self.store_writers(now)?;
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

    fn store_writers(&mut self, now: Stamp) -> Result<(), LogError> {
        if self.writes.is_empty() {
            return Ok(());
        }
        let mut writers = self.archive.read_writers()?;
        self.writes.drain(..).for_each(|(mark, stamp)| writers.insert(mark, stamp));
        writers.forget_expired(now);
        self.manifest.writers_forgotten_through = writers.forgotten_through();
        self.manifest.writer_file = Some(self.write_file("writers", &writers::encode(&writers))?);
        Ok(())
    }

    fn store_held_records(&mut self) -> Result<(), LogError> {
        for_each_record(&self.transaction_records, "a segment", 0, |stored| {
            self.held.keep_if_needed(&stored, &self.manifest, self.positions);
        })?;
        let has_new_records = !self.held.records.is_empty();
        for old in std::mem::take(&mut self.manifest.held_files) {
            let unpublished = old.tables.iter().filter_map(|(&table, share)| {
                (!is_published(self.positions, table, share.newest)).then_some(share.size)
            });
            let undecided = old.transactions.iter().filter_map(|(&txn, share)| {
                self.manifest.is_undecided(txn, share.newest).then_some(share.size)
            });
            let live_size: usize = unpublished.chain(undecided).sum();
            let is_worth_merging = has_new_records && old.file.size < SMALL_FILE_SIZE;
            if live_size * 2 >= old.file.size && !is_worth_merging {
                self.manifest.held_files.push(old);
            } else if live_size > 0 {
                self.archive.load_checked(&old.file)?;
                for_each_record(&self.archive.buffer, &old.file.name, 0, |stored| {
                    self.held.keep_if_needed(&stored, &self.manifest, self.positions);
                })?;
            }
        }
        let Held { records, tables, transactions } = std::mem::take(&mut self.held);
        if !records.is_empty() {
            let file = self.write_file("held", &records)?;
            self.manifest.held_files.push(HeldFile { file, tables, transactions });
        }
        Ok(())
    }

    fn write_file(&mut self, extension: &str, bytes: &[u8]) -> Result<FileEntry, LogError> {
        let name = self.archive.new_file_name(extension);
        self.archive.disk.write(&name, bytes)?;
        Ok(FileEntry { name, size: bytes.len(), checksum: xxh3_64(bytes) })
    }
}
