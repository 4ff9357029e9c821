//! What a table keeps and does for its twins at other sites.
//!
//! The Delta log is the backlog. Each commit notes which of its files hold this site's own writes,
//! and shipments are made of those. A table without a twin pays for none of this.

mod backlog;
mod dealer;
mod grouping;
mod manifest;
mod pins;
mod receive;
mod referee;
mod shipment;
mod tombstones;
mod versions;

use millrace_core::{Origin, Stamp};
use millrace_schema::Table;
use millrace_storage::Place;
use serde::{Deserialize, Serialize};

pub use self::backlog::Backlog;
pub use self::manifest::{Manifest, Received, staged_name};
use self::pins::Pins;
pub use self::pins::{Lag, Progress};
pub use self::receive::Delivery;
pub use self::shipment::{Part, Shipment};
pub(crate) use self::tombstones::TombstoneWriter;
use self::tombstones::Tombstones;
pub use self::versions::Stamping;
pub(crate) use self::versions::{fill_in_versions, highest_version, is_hidden, is_versioned};
use crate::data_file::is_data_file_name;
use crate::files::{FileId, LiveFile};
use crate::{DeltaLog, DeltaTable, TableError, Term};

/// In the table's folder. Other programs leave a name with this first letter alone.
pub(crate) const SITES_FOLDER: &str = "_millrace";
/// A commit's file, and its share of the checkpoints.
const COMMIT_WEIGHT: u64 = 8 << 10;

/// The app ids of `txn` actions, which outlive checkpoints.
const HIGHEST: &str = "millrace.highest";
const WRITTEN: &str = "millrace.written";
const WEIGHT: &str = "millrace.weight";
/// Is there once another program has added rows.
const FOREIGN: &str = "millrace.foreign";
/// Each of these is followed by an origin.
const RECEIVED: &str = "millrace.received.";
const SEEN: &str = "millrace.seen.";

#[derive(Default)]
pub(crate) struct Sites {
    pins: Pins,
    pub tombstones: Tombstones,
    /// For the next commit.
    pub note: Note,
}

/// What a commit has for other sites.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Note {
    schema_version: u32,
    /// Of its `add` actions, those with new rows of this site's.
    pub files: Vec<String>,
    tombstones: Vec<String>,
    pub removal: Option<Removal>,
}

/// Rows that have gone without tombstones.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Removal {
    /// These two only from a table without a key.
    All,
    Partitions(Vec<String>),
    /// Only a copy can tell.
    Unlisted,
}

/// Counts that only grow, as of one version.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Marks {
    /// No row has a later version, and no later write an earlier one.
    highest: u64,
    /// Bytes to ship.
    written: u64,
    /// Bytes that a vacuum will free.
    weight: u64,
}

impl Marks {
    fn read(mark: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        Some(Self { highest: mark(HIGHEST)?, written: mark(WRITTEN)?, weight: mark(WEIGHT)? })
    }
}

impl DeltaLog {
    /// `None` if the table has never had a twin.
    fn marks(&self) -> Option<Marks> {
        Marks::read(|name| self.mark(name))
    }

    fn set_marks(&mut self, Marks { highest, written, weight }: Marks) {
        for (name, value) in [(HIGHEST, highest), (WRITTEN, written), (WEIGHT, weight)] {
            self.set_mark(name.into(), value);
        }
    }

    /// For each site that ships to the table, the version up to which its writes have come.
    fn seen(&self) -> impl Iterator<Item = (Origin, u64)> {
        self.marks_after(SEEN).filter_map(|(origin, seen)| Some((origin.parse().ok()?, seen)))
    }

    /// For the next commit.
    pub(crate) fn note_foreign_files(&mut self) {
        let is_foreign = |(_, file): (_, &LiveFile)| !is_data_file_name(&file.add.path);
        if self.marks().is_some()
            && self.mark(FOREIGN).is_none()
            && self.files.iter().any(is_foreign)
        {
            self.set_mark(FOREIGN.into(), 1);
        }
    }

    fn raise_highest(&mut self, to: u64) {
        let marks = self.marks().unwrap_or_default();
        self.set_marks(Marks { highest: marks.highest.max(to), ..marks });
    }
}

impl Sites {
    pub fn open(log: &mut DeltaLog) -> Result<Self, TableError> {
        // A cluster's leader only writes notes. Pins and tombstones are the owner's.
        if let Some(Term::Leader(_)) = log.term {
            return Ok(Self::default());
        }
        Ok(Self { pins: Pins::open(log)?, tombstones: Tombstones::open(log)?, ..Self::default() })
    }

    pub fn handle_others_commits(&mut self, before: &DeltaLog, now: &DeltaLog) {
        let grown = before.marks().zip(now.marks()).filter(|(old, new)| new.written > old.written);
        grown.into_iter().for_each(|(old, _)| self.pins.handle_writing(old));
    }
}

impl DeltaTable {
    /// Has the table keep marks, and with a key versions, from the next commit on.
    fn take_twins(&mut self) -> Result<(), TableError> {
        self.log.folder.at(SITES_FOLDER, Place::create_folder)?;
        let in_files = self.log.files.iter().map(|(_, file)| file.add.highest_version());
        self.log.raise_highest(in_files.fold(self.log.position().0, u64::max));
        Ok(())
    }

    /// The files that were added after `id` was given hold this site's writes.
    pub(crate) fn note_own_files_after(&mut self, id: FileId) {
        self.sites.note.files.extend(self.log.files.after(id).map(|file| file.add.path.clone()));
    }

    /// The next commit has writes of this site's, stamped up to `stamp`.
    pub(crate) fn pass_stamp(&mut self, stamp: Stamp) {
        if let Some(marks) = self.log.marks() {
            self.log.raise_highest(stamp.0.max(marks.highest + 1));
        }
    }

    /// Completes the next commit's note and marks.
    pub(crate) fn close_note(&mut self, table: &Table) {
        let mut note = std::mem::take(&mut self.sites.note);
        let Some(mut marks) = self.log.marks() else { return };
        let files = note.files.iter().filter_map(|path| self.log.files.named(path));
        let tombstones = note.tombstones.iter().map(|name| self.sites.tombstones.size_of(name));
        let written = files.map(|file| file.add.size).chain(tombstones).sum::<u64>()
            + u64::from(note.removal.is_some());
        if written > 0 {
            self.sites.pins.handle_writing(marks);
        }
        marks.written += written;
        marks.weight += COMMIT_WEIGHT + self.log.files.outdated_size();
        self.log.set_marks(marks);
        note.schema_version = table.schema_version;
        self.log.next_note = Some(note);
    }

    /// The table's own bookmark of another site's changes.
    pub fn received_from(&self, origin: Origin) -> Option<Received> {
        let [version, seen] =
            [RECEIVED, SEEN].map(|name| self.log.mark(&format!("{name}{origin}")));
        Some(Received { version: version?, seen: seen? })
    }
}
