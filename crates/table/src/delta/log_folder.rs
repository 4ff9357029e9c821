//! The files of `_delta_log`.

use std::io::ErrorKind;
use std::time::SystemTime;

use millrace_storage::{Listed, Place, PutError};

use super::actions::Action;
use super::checkpoint;
use crate::reader::Chunks;
use crate::{TableError, TableFolder};

pub(super) const LOG_FOLDER: &str = "_delta_log";

pub(super) fn commit_name(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

pub(super) fn checkpoint_name(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.checkpoint.parquet")
}

/// What a listing of the log shows, in order.
#[derive(Default)]
pub(super) struct Listing {
    pub commits: Vec<u64>,
    /// Each with the time at which it was written.
    pub checkpoints: Vec<(u64, SystemTime)>,
}

impl TableFolder {
    pub(super) fn has(&self, name: String) -> Result<bool, TableError> {
        self.at(name, Place::exists)
    }

    pub(super) fn list_log(&self) -> Result<Listing, TableError> {
        let (mut all, mut listing) = (self.at(LOG_FOLDER, Place::list)?, Listing::default());
        all.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        for Listed { name, description } in all {
            match name.split_once('.').map(|(number, kind)| (number.parse::<u64>(), kind)) {
                Some((Ok(version), "json")) => listing.commits.push(version),
                Some((Ok(version), "checkpoint.parquet")) => {
                    let describe = || self.at(checkpoint_name(version), Place::describe).ok();
                    let dated = description.or_else(describe).map(|file| (version, file.modified));
                    listing.checkpoints.extend(dated);
                }
                _ => {}
            }
        }
        Ok(listing)
    }

    pub(super) fn read_commit(&self, version: u64) -> Result<Vec<Action>, TableError> {
        let name = commit_name(version);
        Action::parse_all(&self.at(&name, Place::read)?, &self.path(&name))
    }

    /// `None` if there is no such commit.
    pub(super) fn find_commit(&self, version: u64) -> Result<Option<Vec<Action>>, TableError> {
        match self.read_commit(version) {
            Err(TableError::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    pub(super) fn read_checkpoint(
        &self,
        version: u64,
        visit: impl FnMut(Action),
    ) -> Result<(), TableError> {
        let name = checkpoint_name(version);
        checkpoint::read(self.at(&name, Chunks::open)?, &self.path(&name), visit)
    }

    /// Returns false if another writer has taken the version. After any error but
    /// [`TableError::InDoubt`], the commit has not landed. It is durable once the folder is synced.
    pub(super) fn write_commit(
        &self,
        version: u64,
        actions: &[Action],
    ) -> Result<bool, TableError> {
        let line = |action| serde_json::to_string(action).expect("an action is plain data") + "\n";
        let (name, lines) = (commit_name(version), actions.iter().map(line).collect::<String>());
        match self.at(&name, |place| Ok(place.put_new(lines.into())))? {
            Ok(()) => Ok(true),
            Err(PutError::Taken) => Ok(false),
            Err(PutError::Failed(cause)) => Err(TableError::Io { path: self.path(name), cause }),
            Err(doubt) => {
                Err(TableError::InDoubt(format!("{}: {doubt}", self.path(name).display())))
            }
        }
    }
}
