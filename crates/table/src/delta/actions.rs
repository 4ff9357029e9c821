//! The lines of a Delta commit, as the protocol spells them.

use std::collections::BTreeMap;
use std::path::Path;

use millrace_core::Origin;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::definition::{Metadata, Protocol};
use super::deletion_vector::DeletionVector;
use super::now_millis;
use crate::sites::Note;
use crate::{FileStats, TableError};

const PARTITION_TAG: &str = "millrace.partition";
const ORIGIN_TAG: &str = "millrace.origin";
const HIGHEST_TAG: &str = "millrace.highest";
/// In `commitInfo`.
const NOTE_KEY: &str = "millrace";

/// One line of a commit, or one row of a checkpoint. One field is set.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Txn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<Add>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Remove>,
}

/// What a commit does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    Create,
    Append,
    Merge,
    Delete,
    /// The same rows in other files.
    Optimize,
    /// Nothing but a new writer's term.
    TakeOver,
}

impl Action {
    pub fn commit_info(operation: Operation, is_blind_append: bool) -> Self {
        let info = json!({
            "timestamp": now_millis(),
            "operation": match operation {
                Operation::Create => "CREATE TABLE",
                Operation::Append => "STREAMING UPDATE",
                Operation::Merge => "MERGE",
                Operation::Delete => "DELETE",
                Operation::Optimize => "OPTIMIZE",
                Operation::TakeOver => "TAKE OVER",
            },
            "operationParameters": {},
            "isBlindAppend": is_blind_append,
            "engineInfo": concat!("millrace/", env!("CARGO_PKG_VERSION")),
        });
        Self { commit_info: Some(info), ..Self::default() }
    }

    pub fn with_note(mut self, note: Option<Note>) -> Self {
        if let Some((info, note)) = self.commit_info.as_mut().zip(note) {
            info[NOTE_KEY] = json!(note);
        }
        self
    }

    pub fn note(&self) -> Option<Note> {
        Note::deserialize(self.commit_info.as_ref()?.get(NOTE_KEY)?).ok()
    }

    pub fn changes_data(&self) -> bool {
        self.add.as_ref().is_some_and(|add| add.data_change)
            || self.remove.as_ref().is_some_and(|remove| remove.data_change)
    }

    pub fn add(add: Add) -> Self {
        Self { add: Some(add), ..Self::default() }
    }

    pub fn remove(add: &Add, data_change: bool) -> Self {
        let remove = Remove {
            path: add.path.clone(),
            deletion_timestamp: Some(now_millis()),
            data_change,
            deletion_vector: add.deletion_vector.clone(),
        };
        Self { remove: Some(remove), ..Self::default() }
    }

    /// `path` is where the lines are from.
    pub fn parse_all(lines: &[u8], path: &Path) -> Result<Vec<Self>, TableError> {
        let actions = serde_json::Deserializer::from_slice(lines).into_iter();
        actions.collect::<Result<_, _>>().map_err(|error| TableError::unusable(path, error))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Txn {
    pub app_id: String,
    pub version: i64,
    pub last_updated: Option<i64>,
}

/// A data file as a commit names it. Its JSON form is what the log keeps of a staged load.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    /// The file's name in the table's folder. Another program may have written any URI.
    pub path: String,
    partition_values: BTreeMap<String, Option<String>>,
    pub(crate) size: u64,
    pub(crate) modification_time: i64,
    pub(super) data_change: bool,
    stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<BTreeMap<String, Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) deletion_vector: Option<DeletionVector>,
}

/// A URI as a path, which is absolute or else starts in the table's folder.
pub(super) fn local_path(uri: &str) -> String {
    let path = uri.strip_prefix("file://").or(uri.strip_prefix("file:")).unwrap_or(uri);
    percent_decode_str(path).decode_utf8_lossy().into()
}

/// A data file, and the file that has its deletion vector.
fn files_named(
    path: &str,
    vector: &Option<DeletionVector>,
) -> impl Iterator<Item = String> + use<> {
    [local_path(path)].into_iter().chain(vector.as_ref().and_then(DeletionVector::file))
}

impl Add {
    pub(crate) fn new(path: String, size: u64, stats: &FileStats) -> Self {
        Self {
            path,
            partition_values: BTreeMap::new(),
            size,
            modification_time: now_millis(),
            data_change: true,
            stats: serde_json::to_string(stats).ok(),
            tags: None,
            deletion_vector: None,
        }
    }

    fn tag(&self, name: &str) -> Option<&str> {
        self.tags.as_ref()?.get(name)?.as_deref()
    }

    fn set_tag(&mut self, name: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.tags.get_or_insert_default().insert(name.into(), Some(value.to_string()));
        }
    }

    pub(crate) fn set_partition(&mut self, name: Option<String>) {
        self.set_tag(PARTITION_TAG, name);
    }

    /// The partition of all its rows, if they are known to have one.
    pub(crate) fn partition(&self) -> Option<&str> {
        self.tag(PARTITION_TAG)
    }

    pub(crate) fn set_origin(&mut self, origin: Option<Origin>) {
        self.set_tag(ORIGIN_TAG, origin);
    }

    /// In a table without a key, the other site that all its rows came from.
    pub(crate) fn origin(&self) -> Option<Origin> {
        self.tag(ORIGIN_TAG)?.parse().ok()
    }

    pub(crate) fn set_highest_version(&mut self, version: Option<u64>) {
        self.set_tag(HIGHEST_TAG, version);
    }

    /// Of its rows. If they have none, they all count as being of its own time.
    pub(crate) fn highest_version(&self) -> u64 {
        let own_time = (self.modification_time.max(0) as u64).saturating_mul(1_000_000);
        self.tag(HIGHEST_TAG).and_then(|text| text.parse().ok()).unwrap_or(own_time)
    }

    pub(crate) fn local_path(&self) -> String {
        local_path(&self.path)
    }

    pub(crate) fn files_named(&self) -> impl Iterator<Item = String> + use<> {
        files_named(&self.path, &self.deletion_vector)
    }

    fn parsed_stats(&self) -> Map<String, Value> {
        self.stats.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The number of rows in the file, if its writer said.
    pub(crate) fn rows(&self) -> Option<u64> {
        self.parsed_stats().get("numRecords")?.as_u64()
    }

    /// The bounds may now be those of masked rows.
    pub(super) fn mask(&mut self, vector: DeletionVector, rows: u64) {
        self.deletion_vector = Some(vector);
        if !self.stats.as_ref().is_some_and(|stats| stats.ends_with(r#""tightBounds":false}"#)) {
            let mut stats = self.parsed_stats();
            stats
                .extend([("numRecords".into(), rows.into()), ("tightBounds".into(), false.into())]);
            self.stats = Some(Value::from(stats).to_string());
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Remove {
    pub path: String,
    deletion_timestamp: Option<i64>,
    data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
}

impl Remove {
    pub fn files_named(&self) -> impl Iterator<Item = String> + use<> {
        files_named(&self.path, &self.deletion_vector)
    }
}
