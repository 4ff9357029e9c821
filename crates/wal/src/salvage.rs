//! Makes a log that recovery refuses into one that it takes, with all that can still be read.
//!
//! Each stream's good groups are copied to a new one, and replacing the manifest commits that.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use millrace_core::Stamp;
use xxhash_rust::xxh3::xxh3_64;

use crate::archive::for_each_record;
use crate::manifest::{FileEntry, MANIFEST, Manifest};
use crate::segment::{GROUP_HEADER_SIZE, finish_group, group_at, group_size};
use crate::{BLOCK_SIZE, Disk, LogError, SegmentId, TxnStep};

/// What a salvage has given up.
#[derive(Debug, Default)]
pub struct Losses {
    /// If there is none, nothing was changed.
    pub damage: Vec<LogError>,
    /// Undecided ones. Each may lack rows, or have been decided in what is lost.
    pub transactions: usize,
}

struct Salvage<'a, D> {
    disk: &'a D,
    damage: Vec<LogError>,
    buffer: Vec<u8>,
}

/// No node may be running. `new_stream` gives ids that were never used. A damaged file is kept
/// beside the others, with `.damaged` after its name.
pub fn salvage(
    disk: &impl Disk,
    now: Stamp,
    mut new_stream: impl FnMut() -> u64,
) -> Result<Losses, LogError> {
    let mut salvage = Salvage { disk, damage: Vec::new(), buffer: Vec::new() };
    let mut streams = BTreeMap::<_, BTreeSet<_>>::new();
    for segment in disk.list()?.iter().filter_map(|name| SegmentId::from_file_name(name)) {
        streams.entry(segment.stream).or_default().insert(segment.sequence);
    }
    let mut manifest = salvage.read_manifest(&streams)?;
    salvage.drop_bad_files(&mut manifest)?;
    let mut undecided: BTreeSet<_> =
        std::mem::take(&mut manifest.transactions).into_keys().collect();
    let mut rescued = Vec::new();
    for (stream, sequence) in std::mem::take(&mut manifest.streams) {
        let last = streams.get(&stream).and_then(BTreeSet::last).map_or(0, |&last| last);
        rescued.push(salvage.read_stream(SegmentId { stream, sequence }, last)?);
    }
    let Salvage { damage, mut buffer, .. } = salvage;
    if damage.is_empty() {
        return Ok(Losses::default());
    }
    for groups in rescued {
        let (segment, mut bytes) = (SegmentId { stream: new_stream(), sequence: 0 }, Vec::new());
        for group in groups {
            let mut kept = vec![0; GROUP_HEADER_SIZE];
            for_each_record(&group, segment, 0, |record| match record.head.txn {
                Some(mark) if matches!(mark.step, TxnStep::State | TxnStep::Add) => {
                    _ = undecided.insert(mark.txn)
                }
                decision => {
                    decision.map(|mark| undecided.remove(&mark.txn));
                    kept.extend_from_slice(record.bytes);
                }
            })?;
            if let size @ 1.. = kept.len() - GROUP_HEADER_SIZE {
                kept.resize(group_size(size), 0);
                finish_group(&mut kept, size, segment, bytes.len());
                bytes.append(&mut kept);
            }
        }
        bytes.resize(bytes.len() + BLOCK_SIZE, 0);
        disk.write(&segment.to_string(), &bytes)?;
        manifest.streams.insert(segment.stream, 0);
    }
    for fault in &damage {
        if let LogError::Damaged { file, .. } = fault {
            disk.read(file, &mut buffer)
                .and_then(|()| disk.write(&format!("{file}.damaged"), &buffer))?;
        }
    }
    // A label or a writer that is not known may yet have been loaded.
    (manifest.labels_forgotten_through, manifest.writers_forgotten_through) =
        (Some(now), Some(now));
    disk.sync_names()?;
    disk.swap_in(MANIFEST, &manifest.encode())?;
    disk.sync_names()?;
    Ok(Losses { damage, transactions: undecided.len() })
}

impl<D: Disk> Salvage<'_, D> {
    /// Returns whether the file is there.
    fn load(&mut self, name: &str) -> Result<bool, LogError> {
        match self.disk.read(name, &mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            read => Ok(read.map(|()| true)?),
        }
    }

    /// Without one, only segments can be trusted, since they have checksums of their own.
    fn read_manifest(
        &mut self,
        streams: &BTreeMap<u64, BTreeSet<u64>>,
    ) -> Result<Manifest, LogError> {
        match self.load(MANIFEST)?.then(|| Manifest::decode(&self.buffer)) {
            Some(read @ (Ok(_) | Err(LogError::Format(_)))) => return read,
            Some(Err(fault)) => self.damage.push(fault),
            None => self.damage.push(LogError::Missing(MANIFEST.into())),
        }
        let firsts = streams.iter().filter_map(|(&stream, all)| Some((stream, *all.first()?)));
        Ok(Manifest { streams: firsts.collect(), ..Manifest::default() })
    }

    fn drop_bad_files(&mut self, manifest: &mut Manifest) -> Result<(), LogError> {
        let mut bad = Vec::new();
        for file in manifest.files() {
            let fault = match self.load(&file.name)? {
                true if xxh3_64(&self.buffer) == file.checksum => continue,
                true => LogError::damaged(&file.name, 0, "its checksum does not match"),
                false => LogError::Missing(file.name.clone()),
            };
            self.damage.push(fault);
            bad.push(file.clone());
        }
        let is_good = |file: &FileEntry| !bad.contains(file);
        manifest.label_files.retain(|labels| is_good(&labels.file));
        manifest.held_files.retain(|held| is_good(&held.file));
        manifest.writer_file.take_if(|file| !is_good(file));
        Ok(())
    }

    /// The records of each good group. A gap is damage only if something has come after it.
    fn read_stream(&mut self, first: SegmentId, last: u64) -> Result<Vec<Vec<u8>>, LogError> {
        let (mut groups, mut gaps, mut is_due) = (Vec::new(), Vec::new(), true);
        for segment in (first.sequence..=first.sequence.max(last + 1))
            .map(|sequence| SegmentId { sequence, ..first })
        {
            let (name, was_due) = (segment.to_string(), std::mem::take(&mut is_due));
            if !self.load(&name)? {
                if was_due { &mut self.damage } else { &mut gaps }.push(LogError::Missing(name));
                continue;
            }
            let (mut offset, mut is_in_gap) = (0, false);
            while offset < self.buffer.len() && !is_due {
                let Some(records) = group_at(&self.buffer, segment, offset) else {
                    if !std::mem::replace(&mut is_in_gap, true) {
                        gaps.push(LogError::damaged(segment, offset, "a group is bad"));
                    }
                    offset += BLOCK_SIZE;
                    continue;
                };
                self.damage.append(&mut gaps);
                (offset, is_in_gap, is_due) =
                    (offset + group_size(records.len()), false, records.is_empty());
                groups.push(records.to_vec());
            }
            if !is_due && !is_in_gap && was_due {
                self.damage.push(LogError::damaged(
                    segment,
                    self.buffer.len(),
                    "the file is cut short",
                ));
            }
        }
        Ok(groups)
    }
}
