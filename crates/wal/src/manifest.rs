//! The list of the files that make up the log. Replacing it is what commits a checkpoint.

use std::collections::BTreeMap;

use millrace_core::{Stamp, TableId, TxnId};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::LogError;

/// Its file's name.
pub const MANIFEST: &str = "manifest";
/// Covers every file in the log folder, and the rows inside records.
const FORMAT_VERSION: &str = "1";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// No record in a freed segment has a later stamp.
    pub stamp_floor: Stamp,
    /// Streams, each with the sequence number of its first segment that is not freed.
    pub streams: BTreeMap<u64, u64>,
    /// Oldest first.
    pub label_files: Vec<LabelFile>,
    pub labels_forgotten_through: Option<Stamp>,
    pub held_files: Vec<HeldFile>,
    /// Each writer's last write in a freed segment.
    #[serde(default)]
    pub writer_file: Option<FileEntry>,
    #[serde(default)]
    pub writers_forgotten_through: Option<Stamp>,
    /// Undecided transactions, each with the stamp of its latest statement. Its records from there
    /// on are held.
    #[serde(default)]
    pub transactions: BTreeMap<TxnId, Stamp>,
}

/// A file that a checkpoint wrote whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    pub name: String,
    pub size: usize,
    pub checksum: u64,
}

/// Label entries, end to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LabelFile {
    pub file: FileEntry,
    pub newest: Stamp,
}

/// Records, end to end, that were unpublished or undecided when their segments were freed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeldFile {
    pub file: FileEntry,
    pub tables: BTreeMap<TableId, HeldShare>,
    #[serde(default)]
    pub transactions: BTreeMap<TxnId, HeldShare>,
}

/// One table's or one transaction's part of a [`HeldFile`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeldShare {
    pub newest: Stamp,
    pub size: usize,
}

impl Manifest {
    pub fn files(&self) -> impl Iterator<Item = &FileEntry> {
        let labels = self.label_files.iter().map(|labels| &labels.file);
        labels.chain(self.held_files.iter().map(|held| &held.file)).chain(&self.writer_file)
    }

    /// Whether an undecided transaction still consists of its record with this stamp.
    pub fn is_undecided(&self, txn: TxnId, stamp: Stamp) -> bool {
        self.transactions.get(&txn).is_some_and(|&stated| stamp >= stated)
    }

    /// A line with the format version and a checksum, then JSON.
    pub fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_string(self).expect("a manifest is plain data");
        format!("millrace-log {FORMAT_VERSION} {:016x}\n{json}", xxh3_64(json.as_bytes())).into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, LogError> {
        let damaged = || LogError::damaged(MANIFEST, 0, "its checksum does not match");
        let text = str::from_utf8(bytes).ok().and_then(|text| text.strip_prefix("millrace-log "));
        let (version, rest) = text.and_then(|text| text.split_once(' ')).ok_or_else(damaged)?;
        if version != FORMAT_VERSION {
            return Err(LogError::Format(version.to_owned()));
        }
        let (checksum, json) = rest.split_once('\n').ok_or_else(damaged)?;
        if u64::from_str_radix(checksum, 16) != Ok(xxh3_64(json.as_bytes())) {
            return Err(damaged());
        }
        serde_json::from_str(json).map_err(|_| damaged())
    }
}
