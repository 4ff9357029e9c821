//! Reads one past commit, for another site.

use std::time::SystemTime;

use millrace_storage::Place;

use super::actions::{Add, Txn};
use super::log_folder::commit_name;
use crate::sites::Note;
use crate::{TableError, TableFolder};

#[derive(Default)]
pub(crate) struct PastCommit {
    /// Another program's has none.
    pub note: Option<Note>,
    pub adds: Vec<Add>,
    pub changes_data: bool,
    txns: Vec<Txn>,
}

impl PastCommit {
    pub fn mark(&self, name: &str) -> Option<u64> {
        self.txns.iter().find(|txn| txn.app_id == name).map(|txn| txn.version as u64)
    }
}

impl TableFolder {
    pub(crate) fn recall_commit(&self, version: u64) -> Result<PastCommit, TableError> {
        let mut commit = PastCommit::default();
        for action in self.read_commit(version)? {
            commit.changes_data |= action.changes_data();
            commit.note = action.note().or(commit.note);
            commit.adds.extend(action.add);
            commit.txns.extend(action.txn);
        }
        Ok(commit)
    }

    /// In milliseconds since 1970.
    pub(crate) fn commit_time(&self, version: u64) -> Result<i64, TableError> {
        let written = self.at(commit_name(version), Place::describe)?.modified;
        Ok(written.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
    }
}
