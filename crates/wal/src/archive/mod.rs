//! The log folder as a whole: supplies segments, frees them, and recovers.

mod checkpoint;
mod writers;

use std::collections::HashMap;
use std::io::ErrorKind;

use millrace_core::{LabelEntry, LabelLimits, Stamp, TableId, TxnId};
use xxhash_rust::xxh3::xxh3_64;

use self::checkpoint::Checkpoint;
use crate::manifest::{FileEntry, MANIFEST, Manifest};
use crate::record::StoredRecord;
use crate::segment::{End, has_group_from};
use crate::{Disk, LogError, Record, SegmentId};

/// Freed segments kept for reuse, per stream. Overwriting a file needs no journal commit, which
/// makes its syncs several times faster than those of a new one.
const SPARES_PER_STREAM: usize = 8;

/// The stamp up to which each table has all its writes. A table that is absent was dropped.
pub type Positions = HashMap<TableId, Stamp>;

fn is_published(positions: &Positions, table: TableId, stamp: Stamp) -> bool {
    positions.get(&table).is_none_or(|&position| stamp <= position)
}

fn is_needed(record: &Record, manifest: &Manifest, positions: &Positions) -> bool {
    match record.txn {
        Some(mark) => manifest.is_undecided(mark.txn, record.change.stamp),
        None => !is_published(positions, record.table, record.change.stamp),
    }
}

/// The space that checkpoints have kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct ArchiveUsage {
    /// For labels.
    pub label_bytes: usize,
    /// For the records of lagging tables and of undecided transactions.
    pub held_bytes: usize,
}

/// Owns the log folder. Every call blocks, and one that fails can be repeated.
pub struct Archive<D> {
    disk: D,
    segment_size: usize,
    label_limits: LabelLimits,
    manifest: Manifest,
    /// The disk may have a later manifest, so no file may be removed.
    is_manifest_in_doubt: bool,
    /// For the next checkpoint.
    decided: Vec<TxnId>,
    spares: Vec<String>,
    /// Higher than the number in any file's name, also one that a failed checkpoint left.
    next_file_number: u64,
    buffer: Vec<u8>,
}

impl<D: Disk> Archive<D> {
    /// Opens the log, or starts one in an empty folder. Call [`Self::recover`] next.
    pub fn open(disk: D, segment_size: usize, label_limits: LabelLimits) -> Result<Self, LogError> {
        // What a crashed process left may be readable without being durable.
        disk.sync_names()?;
        let names = disk.list()?;
        let mut buffer = Vec::new();
        let is_ours = |name: &String| kind_of(name).is_some();
        let manifest = if names.iter().any(|name| name == MANIFEST) {
            disk.read(MANIFEST, &mut buffer)?;
            Manifest::decode(&buffer)?
        } else if names.iter().any(is_ours) {
            return Err(LogError::Missing(MANIFEST.to_owned()));
        } else {
            disk.swap_in(MANIFEST, &Manifest::default().encode())?;
            disk.sync_names()?;
            Manifest::default()
        };
        let numbers = names.iter().filter_map(|name| name.split_once('.')?.0.parse::<u64>().ok());
        let next_file_number = numbers.max().map_or(0, |number| number + 1);
        let spares = Vec::new();
        Ok(Self {
            disk,
            segment_size,
            label_limits,
            manifest,
            is_manifest_in_doubt: false,
            decided: Vec::new(),
            spares,
            next_file_number,
            buffer,
        })
    }

    /// Frees every stream, as a checkpoint would. No writer may be running.
    pub fn recover(&mut self, positions: &Positions, now: Stamp) -> Result<(), LogError> {
        let mut checkpoint = Checkpoint::begin(self, positions);
        for (stream, sequence) in std::mem::take(&mut checkpoint.manifest.streams) {
            let mut segment = SegmentId { stream, sequence };
            loop {
                match checkpoint.absorb_segment(segment)? {
                    End::Sealed => segment = segment.next(),
                    End::Open(offset) => {
                        break checkpoint.archive.check_is_tail(segment, offset)?;
                    }
                }
            }
        }
        checkpoint.commit(now)
    }

    fn check_is_tail(&mut self, segment: SegmentId, offset: usize) -> Result<(), LogError> {
        if offset >= self.buffer.len() {
            return Err(LogError::damaged(segment, offset, "the file is cut short"));
        }
        match self.load(&segment.next().to_string()) {
            Ok(()) if has_group_from(&self.buffer, segment.next(), 0) => {
                Err(LogError::damaged(segment, offset, "it breaks off, yet the next one is in use"))
            }
            Ok(()) | Err(LogError::Missing(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Frees `sealed`, which are the oldest segments of their streams in order, along with the
    /// labels that have aged out and the held records that have been published.
    pub fn checkpoint(
        &mut self,
        sealed: &[SegmentId],
        positions: &Positions,
        now: Stamp,
    ) -> Result<(), LogError> {
        let mut checkpoint = Checkpoint::begin(self, positions);
        for &segment in sealed {
            let first = checkpoint.manifest.streams.insert(segment.stream, segment.sequence + 1);
            assert_eq!(first, Some(segment.sequence), "segments are freed in order");
            if let End::Open(offset) = checkpoint.absorb_segment(segment)? {
                return Err(LogError::damaged(segment, offset, "it breaks off before its seal"));
            }
        }
        checkpoint.commit(now)
    }

    /// Lets the next checkpoint free a transaction's held records, without waiting for the segment
    /// that has its decision. That decision is durable.
    pub fn handle_decided(&mut self, txn: TxnId) {
        self.decided.push(txn);
    }

    /// Creates the first segment of each new stream. A stream's id must never have been used.
    pub fn start_streams(&mut self, streams: &[u64]) -> Result<(), LogError> {
        let mut manifest = self.manifest.clone();
        for &stream in streams {
            self.prepare_segment(SegmentId { stream, sequence: 0 })?;
            manifest.streams.insert(stream, 0);
        }
        self.install(manifest)
    }

    /// Creates a segment durably and with all its space, so that writing it cannot fill the disk.
    pub fn prepare_segment(&mut self, segment: SegmentId) -> Result<(), LogError> {
        let name = segment.to_string();
        match self.spares.pop() {
            Some(spare) => self.disk.rename(&spare, &name)?,
            None => {
                self.buffer.clear();
                self.buffer.resize(self.segment_size, 0);
                self.disk.write(&name, &self.buffer)?;
            }
        }
        Ok(self.disk.sync_names()?)
    }

    /// A stamp that no recovered record is later than.
    pub fn stamp_floor(&self) -> Stamp {
        self.manifest.stamp_floor
    }

    /// Visits the stored labels, roughly oldest first. Returns the stamp up to which some may
    /// have been forgotten.
    pub fn read_labels(
        &mut self,
        mut visit: impl FnMut(LabelEntry),
    ) -> Result<Option<Stamp>, LogError> {
        for labels in self.manifest.label_files.clone() {
            self.load_checked(&labels.file)?;
            self.buffer.as_chunks().0.iter().map(LabelEntry::decode).for_each(&mut visit);
        }
        Ok(self.manifest.labels_forgotten_through)
    }

    /// The held records that their tables lack or that make up undecided transactions, in stamp
    /// order. After recovery these are all acknowledged writes that remain to be published.
    pub fn read_unpublished(&mut self, positions: &Positions) -> Result<Vec<Record>, LogError> {
        let mut records = Vec::new();
        for held in self.manifest.held_files.clone() {
            self.load_checked(&held.file)?;
            for_each_record(&self.buffer, &held.file.name, 0, |stored| {
                if is_needed(&stored.head, &self.manifest, positions) {
                    records.push(stored.into_record());
                }
            })?;
        }
        records.sort_by_key(|record| record.change.stamp);
        Ok(records)
    }

    /// The space that checkpoints have kept.
    pub fn usage(&self) -> ArchiveUsage {
        ArchiveUsage {
            label_bytes: self.manifest.label_files.iter().map(|labels| labels.file.size).sum(),
            held_bytes: self.manifest.held_files.iter().map(|held| held.file.size).sum(),
        }
    }

    fn load(&mut self, name: &str) -> Result<(), LogError> {
        self.disk.read(name, &mut self.buffer).map_err(|error| match error.kind() {
            ErrorKind::NotFound => LogError::Missing(name.to_owned()),
            _ => error.into(),
        })
    }

    fn load_checked(&mut self, file: &FileEntry) -> Result<(), LogError> {
        self.load(&file.name)?;
        if xxh3_64(&self.buffer) != file.checksum {
            return Err(LogError::damaged(&file.name, 0, "its checksum does not match"));
        }
        Ok(())
    }

    fn new_file_name(&mut self, extension: &str) -> String {
        self.next_file_number += 1;
        format!("{:010}.{extension}", self.next_file_number - 1)
    }

    fn install(&mut self, manifest: Manifest) -> Result<(), LogError> {
        if manifest != self.manifest || self.is_manifest_in_doubt {
            // The files that it names must be durable before it can be.
            self.disk.sync_names()?;
            self.disk.swap_in(MANIFEST, &manifest.encode())?;
            self.is_manifest_in_doubt = true;
            self.disk.sync_names()?;
            self.is_manifest_in_doubt = false;
            self.manifest = manifest;
        }
        Ok(())
    }

    /// Recycles or removes the files that the manifest no longer needs. `whole_segments` are
    /// known to have the current size.
    fn sweep(&mut self, whole_segments: &[SegmentId]) -> Result<(), LogError> {
        let spares_max = SPARES_PER_STREAM * self.manifest.streams.len().max(1);
        for name in self.disk.list()? {
            match kind_of(&name) {
                Some(Kind::Segment(segment)) => {
                    let first = self.manifest.streams.get(&segment.stream);
                    if first.is_some_and(|&first| segment.sequence >= first) {
                        continue;
                    }
                    if self.spares.len() < spares_max && whole_segments.contains(&segment) {
                        let spare = self.new_file_name("spare");
                        self.disk.rename(&name, &spare)?;
                        self.spares.push(spare);
                        continue;
                    }
                }
                Some(Kind::Spare) if !self.spares.contains(&name) => {}
                Some(Kind::Kept) if !self.manifest.files().any(|file| file.name == name) => {}
                _ => continue,
            }
            self.disk.remove(&name)?;
        }
        Ok(())
    }
}

enum Kind {
    Segment(SegmentId),
    Spare,
    Kept,
}

fn kind_of(name: &str) -> Option<Kind> {
    match name.rsplit_once('.')?.1 {
        "spare" => Some(Kind::Spare),
        "labels" | "held" | "writers" => Some(Kind::Kept),
        _ => SegmentId::from_file_name(name).map(Kind::Segment),
    }
}

pub(crate) fn for_each_record<'a>(
    mut records: &'a [u8],
    file: impl ToString,
    offset: usize,
    mut visit: impl FnMut(StoredRecord<'a>),
) -> Result<(), LogError> {
    while !records.is_empty() {
        let Some(stored) = StoredRecord::take(&mut records) else {
            return Err(LogError::damaged(file, offset, "a record is malformed"));
        };
        visit(stored);
    }
    Ok(())
}
