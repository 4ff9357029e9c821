//! The owner's log, as objects in the warehouse, where a successor can recover from it.
//!
//! | Object | Holds |
//! |---|---|
//! | `TERM-NAME` | A file of the log; for a segment, only its size |
//! | `TERM-NAME@OFFSET` | One group of a segment |
//! | `TERM-manifest@NUMBER` | A manifest. The last is the one that counts |
//!
//! No object ever gets other bytes, so a put that lands late does no harm. A group or a manifest
//! counts as written only if the term is found to last *after* its put: a successor claims first and
//! lists then, and so cannot miss it. Nothing is removed but what such a manifest has freed, and
//! nothing of a later term is ever seen.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use millrace_core::lock;
use millrace_storage::Place;
use millrace_table::in_parallel;
use millrace_wal::{Disk, MANIFEST, SegmentId};

use crate::cluster::FOLDER;
use crate::cluster::tenure::Tenure;

const READERS_MAX: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct SharedLog {
    folder: Place,
    tenure: Arc<Tenure>,
    /// After so long without the warehouse, another node should try.
    patience: Duration,
    /// The objects of each file, oldest first.
    files: Mutex<BTreeMap<String, BTreeSet<String>>>,
    /// It takes effect when the names are synced.
    next_manifest: Mutex<Option<Vec<u8>>>,
    manifest_count: AtomicU64,
}

impl SharedLog {
    pub fn take_over(
        warehouse: &Place,
        tenure: Arc<Tenure>,
        patience: Duration,
    ) -> io::Result<Self> {
        let folder = warehouse.join(FOLDER).join("log");
        folder.create_folder()?;
        let (files, next_manifest, manifest_count) = Default::default();
        let log = Self { folder, tenure, patience, files, next_manifest, manifest_count };
        log.list_earlier_terms()?;
        if lock(&log.files).contains_key(MANIFEST) {
            // A copy under this term outranks any that the predecessor is still putting.
            let mut manifest = Vec::new();
            log.read(MANIFEST, &mut manifest)?;
            // The listing may have passed a file's name just before that and the manifest were put.
            log.list_earlier_terms()?;
            log.swap_in(MANIFEST, &manifest)?;
            log.sync_names()?;
        }
        Ok(log)
    }

    fn list_earlier_terms(&self) -> io::Result<()> {
        let (objects, mut files) = (self.folder.names()?, lock(&self.files));
        for object in objects {
            if let Some((term, rest)) = object.split_once('-')
                && term.parse().is_ok_and(|term: u64| term < self.tenure.term.number())
            {
                let name = rest.split_once('@').map_or(rest, |(name, _)| name);
                files.entry(name.into()).or_default().insert(object);
            }
        }
        Ok(())
    }

    fn put(&self, name: &str, number: Option<u64>, contents: Vec<u8>) -> io::Result<()> {
        let suffix = number.map(|number| format!("@{number:010}")).unwrap_or_default();
        let object = format!("{:010}-{name}{suffix}", self.tenure.term.number());
        // Known first, so that it is removed in time even if its put fails and yet lands.
        lock(&self.files).entry(name.into()).or_default().insert(object.clone());
        self.folder.join(object).put(contents).map_err(|error| self.folder.name_in(error))?;
        self.folder.sync_folder()
    }

    /// If this fails, the term is over. Until then it tries: unlike a sync, a put can be repeated.
    pub fn put_group(&self, segment: SegmentId, offset: usize, group: &[u8]) -> io::Result<()> {
        let (name, started) = (segment.to_string(), Instant::now());
        loop {
            match self
                .put(&name, Some(offset as u64), group.into())
                .and_then(|()| self.tenure.check())
            {
                Err(_)
                    if started.elapsed() < self.patience
                        && !self.tenure.is_over.wait(RETRY_PAUSE) => {}
                outcome => return outcome.inspect_err(|_| self.tenure.is_over.set()),
            }
        }
    }

    fn read_object(&self, object: &str) -> io::Result<Vec<u8>> {
        let place = self.folder.join(object);
        place.read().map_err(|error| io::Error::new(error.kind(), place.name_in(error)))
    }
}

impl Disk for SharedLog {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(lock(&self.files).keys().cloned().collect())
    }

    fn read(&self, name: &str, out: &mut Vec<u8>) -> io::Result<()> {
        let mut objects = lock(&self.files).get(name).cloned().unwrap_or_default();
        if SegmentId::from_file_name(name).is_none() {
            return self
                .read_object(objects.last().ok_or(ErrorKind::NotFound)?)
                .map(|bytes| *out = bytes);
        }
        let damaged = || self.folder.join(name).name_in("it is damaged");
        let head =
            objects.pop_first().filter(|head| !head.contains('@')).ok_or(ErrorKind::NotFound)?;
        let size = serde_json::from_slice(&self.read_object(&head)?).map_err(|_| damaged())?;
        out.clear();
        out.resize(size, 0);
        let objects = Vec::from_iter(&objects);
        let groups = in_parallel(objects.clone(), READERS_MAX, |object| self.read_object(object));
        for (object, group) in objects.into_iter().zip(groups) {
            let (offset, group) =
                (object.rsplit('@').next().and_then(|text| text.parse::<usize>().ok()), group?);
            let place = offset.and_then(|offset| out.get_mut(offset..offset + group.len()));
            place.ok_or_else(damaged)?.copy_from_slice(&group);
        }
        Ok(())
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let is_segment = SegmentId::from_file_name(name).is_some();
        self.put(
            name,
            None,
            if is_segment { contents.len().to_string().into() } else { contents.into() },
        )
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let objects = lock(&self.files).get(name).cloned().unwrap_or_default();
        self.folder.remove_files(objects).map(|()| _ = lock(&self.files).remove(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        let Some(manifest) = lock(&self.next_manifest).take() else { return Ok(()) };
        self.put(MANIFEST, Some(self.manifest_count.fetch_add(1, Ordering::Relaxed)), manifest)?;
        self.tenure.check()?;
        let mut files = lock(&self.files);
        let all = files.entry(MANIFEST.into()).or_default();
        let last = all.pop_last();
        let outdated = std::mem::replace(all, last.into_iter().collect());
        drop(files);
        // What stays is found by the next owner.
        let _ = self.folder.remove_files(outdated);
        Ok(())
    }

    fn recycles(&self) -> bool {
        false
    }

    fn swap_in(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        assert_eq!(name, MANIFEST, "no other file of the log is replaced");
        *lock(&self.next_manifest) = Some(contents.into());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use millrace_table::Term;

    use super::*;

    const SEGMENT: SegmentId = SegmentId { stream: 1, sequence: 0 };

    fn take_over(warehouse: &Place) -> SharedLog {
        SharedLog::take_over(
            warehouse,
            Tenure::claim(warehouse, Term::Owner).unwrap(),
            Duration::MAX,
        )
        .unwrap()
    }

    fn install(log: &SharedLog, manifest: &[u8]) -> io::Result<()> {
        log.swap_in(MANIFEST, manifest).and_then(|()| log.sync_names())
    }

    fn read(log: &SharedLog, name: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        log.read(name, &mut bytes).map(|()| bytes).unwrap()
    }

    #[test]
    fn a_deposed_owner_confirms_nothing_and_changes_nothing_of_its_successors() {
        let root = tempfile::tempdir().unwrap();
        let warehouse = Place::local(root.path());
        let first = take_over(&warehouse);
        first.write(&SEGMENT.to_string(), &[0; 6]).unwrap();
        first.put_group(SEGMENT, 0, b"ab").unwrap();
        install(&first, b"first").unwrap();

        let second = take_over(&warehouse);
        assert!(first.put_group(SEGMENT, 2, b"cd").is_err());
        assert_eq!(read(&second, &SEGMENT.to_string()), b"ab\0\0\0\0");
        second.write("1.labels", b"second").unwrap();
        first.write("1.labels", b"late").unwrap();
        assert!(install(&first, b"late").is_err());
        first.remove("1.labels").unwrap();

        let third = take_over(&warehouse);
        assert_eq!(
            (read(&third, MANIFEST), read(&third, "1.labels")),
            (b"first".into(), b"second".into())
        );
    }
}
