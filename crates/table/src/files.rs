//! A table's live files, and how they differ from those of its last commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use foldhash::HashMap;
use millrace_core::Origin;
use roaring::RoaringBitmap;

use crate::{Add, DataFile};

/// Names a file for as long as its table is open. Later files have higher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId(u32);

/// A row's place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Location {
    pub file: FileId,
    pub row: u32,
}

impl Location {
    /// By file, and then by row.
    pub fn sort_key(&self) -> u64 {
        u64::from(self.file.0) << 32 | u64::from(self.row)
    }
}

/// A clone is a snapshot, which work beside the commits can read.
#[derive(Clone, Debug)]
pub(crate) struct LiveFile {
    pub add: Arc<Add>,
    /// Masked ones too.
    pub rows: u64,
    /// The rows that have been deleted or replaced.
    pub mask: Arc<RoaringBitmap>,
}

impl LiveFile {
    pub fn new(add: Add, rows: u64) -> Self {
        Self { add: add.into(), rows, mask: Arc::default() }
    }

    pub fn live_rows(&self) -> u64 {
        self.rows.saturating_sub(self.mask.len())
    }

    /// Only files that agree on this may be rewritten into one.
    pub fn kin(&self) -> (Option<&str>, Option<Origin>) {
        (self.add.partition(), self.add.origin())
    }

    /// About the size that it would have without its masked rows.
    pub fn live_size(&self) -> u64 {
        (self.add.size as f64 * self.live_rows() as f64 / self.rows.max(1) as f64) as u64
    }
}

/// A file that is synced, and goes away unless it is committed.
pub(crate) struct NewFile {
    pub contents: LiveFile,
    pub on_disk: DataFile,
}

/// What some files hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Their number.
    pub files: u64,
    /// The rows that readers see.
    pub rows: u64,
    /// The rows that deletion vectors hide.
    pub masked_rows: u64,
    /// Their size on disk.
    pub bytes: u64,
}

impl<'a> FromIterator<&'a LiveFile> for Totals {
    fn from_iter<I: IntoIterator<Item = &'a LiveFile>>(files: I) -> Self {
        files.into_iter().fold(Self::default(), |sum, file| Self {
            files: sum.files + 1,
            rows: sum.rows + file.live_rows(),
            masked_rows: sum.masked_rows + file.mask.len(),
            bytes: sum.bytes + file.add.size,
        })
    }
}

#[derive(Default)]
pub(crate) struct Files {
    live: BTreeMap<FileId, LiveFile>,
    by_path: HashMap<String, FileId>,
    /// Those that have changed, each as the last commit left it, if that had it.
    changed: BTreeMap<FileId, Option<Arc<Add>>>,
    uncommitted: BTreeMap<FileId, DataFile>,
    next_id: AtomicU32,
}

impl Files {
    pub fn committed(all: Vec<LiveFile>) -> Self {
        let mut files = Self::default();
        all.into_iter().for_each(|file| files.insert(files.new_id(), file));
        files
    }

    fn insert(&mut self, id: FileId, file: LiveFile) {
        self.by_path.insert(file.add.path.clone(), id);
        self.live.insert(id, file);
    }

    /// Takes over the ids that an earlier version gave to files which have at most lost rows since.
    /// Returns those of the others.
    pub fn continue_from(&mut self, earlier: &Self) -> Vec<FileId> {
        let next_id = earlier.next_id.load(Ordering::Relaxed).into();
        let (all, mut new) =
            (std::mem::replace(self, Self { next_id, ..Self::default() }), Vec::new());
        for file in all.live.into_values() {
            let known = earlier.find(&file).filter(|(_, before)| before.mask.is_subset(&file.mask));
            let id = known.map_or_else(|| self.new_id(), |(id, _)| id);
            new.extend(known.is_none().then_some(id));
            self.insert(id, file);
        }
        new
    }

    pub fn new_id(&self) -> FileId {
        FileId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    /// Opening the table again starts them anew.
    pub fn is_short_of_ids(&self) -> bool {
        self.next_id.load(Ordering::Relaxed) > u32::MAX / 2
    }

    pub fn len(&self) -> usize {
        self.live.len()
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (FileId, &LiveFile)> {
        self.live.iter().map(|(&id, file)| (id, file))
    }

    pub fn get(&self, id: FileId) -> Option<&LiveFile> {
        self.live.get(&id)
    }

    /// What has become of the file that this is a snapshot of.
    pub fn find(&self, snapshot: &LiveFile) -> Option<(FileId, &LiveFile)> {
        let id = *self.by_path.get(&snapshot.add.path)?;
        Some((id, &self.live[&id]))
    }

    pub fn named(&self, path: &str) -> Option<&LiveFile> {
        self.live.get(self.by_path.get(path)?)
    }

    pub fn is_committed(&self, id: FileId) -> bool {
        !matches!(self.changed.get(&id), Some(None))
    }

    /// Those that were added after `id` was given.
    pub fn after(&self, id: FileId) -> impl Iterator<Item = &LiveFile> {
        self.live.range(id..).map(|(_, file)| file)
    }

    pub fn set_origin_after(&mut self, id: FileId, origin: Origin) {
        self.live
            .range_mut(id..)
            .for_each(|(_, file)| Arc::make_mut(&mut file.add).set_origin(Some(origin)));
    }

    /// Sets of files that may be rewritten into one, each oldest first.
    pub fn by_partition_and_origin(&self) -> Vec<Vec<&LiveFile>> {
        let mut all: Vec<_> = self.live.values().collect();
        all.sort_by_key(|file| file.kin());
        all.chunk_by(|left, right| left.kin() == right.kin()).map(<[_]>::to_vec).collect()
    }

    /// Each partition's files, oldest first.
    pub fn by_partition(&self) -> BTreeMap<Option<&str>, Vec<&LiveFile>> {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for file in self.live.values() {
            partitions.entry(file.add.partition()).or_default().push(file);
        }
        partitions
    }

    /// Adds a file that stays on disk even if the commit fails.
    pub fn add_staged(&mut self, id: FileId, file: LiveFile) {
        self.insert(id, file);
        self.changed.insert(id, None);
    }

    pub fn add(&mut self, id: FileId, file: NewFile) {
        self.add_staged(id, file.contents);
        self.uncommitted.insert(id, file.on_disk);
    }

    /// A file that has no row left is removed.
    pub fn mask(&mut self, id: FileId, rows: &RoaringBitmap) {
        let Some(file) = self.live.get_mut(&id).filter(|_| !rows.is_empty()) else { return };
        self.changed.entry(id).or_insert_with(|| Some(file.add.clone()));
        *Arc::make_mut(&mut file.mask) |= rows;
        if file.live_rows() == 0 {
            self.remove(id);
        }
    }

    pub fn remove(&mut self, id: FileId) -> Option<LiveFile> {
        let file = self.live.remove(&id)?;
        self.by_path.remove(&file.add.path);
        self.changed.entry(id).or_insert_with(|| Some(file.add.clone()));
        self.uncommitted.remove(&id);
        Some(file)
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn has_only_added(&self) -> bool {
        self.changed.values().all(Option::is_none)
    }

    /// About how much the next commit leaves for a vacuum to remove: files, and their old masks.
    pub fn outdated_size(&self) -> u64 {
        let size = |(id, before): (&FileId, &Option<Arc<Add>>)| match (self.live.get(id), before) {
            (Some(file), Some(_)) => file.mask.serialized_size() as u64,
            (_, before) => before.as_ref().map_or(0, |add| add.size),
        };
        self.changed.iter().map(size).sum()
    }

    /// Those whose masks the next commit would have to store.
    pub fn newly_masked(&self) -> Vec<LiveFile> {
        let changed = self.changed.keys().filter_map(|id| self.live.get(id));
        changed.filter(|file| !file.mask.is_empty()).cloned().collect()
    }

    /// Visits each change, as the file was and as it is, and then counts them as committed.
    /// Returns the new files, which the caller keeps if they are.
    pub fn settle(
        &mut self,
        mut visit: impl FnMut(Option<&Add>, Option<&mut LiveFile>),
    ) -> Vec<DataFile> {
        for (id, before) in std::mem::take(&mut self.changed) {
            visit(before.as_deref(), self.live.get_mut(&id));
        }
        std::mem::take(&mut self.uncommitted).into_values().collect()
    }
}
