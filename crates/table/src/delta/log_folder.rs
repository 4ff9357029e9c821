//! The files of `_delta_log`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use uuid::Uuid;

use super::actions::Action;
use super::checkpoint;
use crate::{TableError, TableFolder};

pub(super) const LOG_FOLDER: &str = "_delta_log";
pub(super) const DRAFT_PREFIX: &str = ".millrace-draft-";

pub(super) fn commit_name(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

pub(super) fn checkpoint_name(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.checkpoint.parquet")
}

impl TableFolder {
    pub(super) fn has(&self, name: String) -> bool {
        self.at(name, |path| fs::metadata(path)).is_ok()
    }

    /// The versions that have a commit, and those that have a checkpoint, each in order.
    pub(super) fn list_log(&self) -> Result<(Vec<u64>, Vec<u64>), TableError> {
        let (mut names, mut commits, mut checkpoints) = (self.list(LOG_FOLDER)?, vec![], vec![]);
        names.sort_unstable();
        for name in names {
            match name.split_once('.').map(|(number, kind)| (number.parse::<u64>(), kind)) {
                Some((Ok(version), "json")) => commits.push(version),
                Some((Ok(version), "checkpoint.parquet")) => checkpoints.push(version),
                _ => {}
            }
        }
        Ok((commits, checkpoints))
    }

    pub(super) fn read_commit(&self, version: u64) -> Result<Vec<Action>, TableError> {
        let name = commit_name(version);
        Action::parse_all(&self.at(&name, |path| fs::read(path))?, &self.path(&name))
    }

    pub(super) fn read_checkpoint(
        &self,
        version: u64,
        visit: impl FnMut(Action),
    ) -> Result<(), TableError> {
        let name = checkpoint_name(version);
        checkpoint::read(self.at(&name, |path| File::open(path))?, &self.path(&name), visit)
    }

    /// If this fails, the commit has not landed. If not, it is durable once the folder is synced.
    pub(super) fn write_commit(&self, version: u64, actions: &[Action]) -> Result<(), TableError> {
        let line = |action| serde_json::to_string(action).expect("an action is plain data") + "\n";
        // A link, unlike a rename, fails if another writer has taken the version.
        let link = |draft: &Path, path: &Path| fs::hard_link(draft, path);
        self.publish_text(
            &commit_name(version),
            link,
            &actions.iter().map(line).collect::<String>(),
        )
    }

    pub(crate) fn publish_text(
        &self,
        name: &str,
        give_name: fn(&Path, &Path) -> io::Result<()>,
        text: &str,
    ) -> Result<(), TableError> {
        self.publish(name, give_name, |mut file| self.at(name, |_| file.write_all(text.as_bytes())))
    }

    /// Gives a file of the log, or of a folder beside it, its name only once it is whole and synced.
    pub(super) fn publish<T>(
        &self,
        name: &str,
        give_name: fn(&Path, &Path) -> io::Result<()>,
        write: impl FnOnce(&File) -> Result<T, TableError>,
    ) -> Result<T, TableError> {
        let draft = format!("{DRAFT_PREFIX}{}", Uuid::new_v4());
        let file = self.at(LOG_FOLDER, |log| File::create_new(log.join(&draft)))?;
        let named = write(&file).and_then(|written| {
            self.at(name, |path| {
                file.sync_data()?;
                give_name(&path.with_file_name("..").join(LOG_FOLDER).join(&draft), path)
                    .map(|()| written)
            })
        });
        self.discard(format!("{LOG_FOLDER}/{draft}"));
        named
    }
}
