//! A data file on its way to disk.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, fadvise};
use uuid::Uuid;

use crate::{Add, FileStats, TableError};

const PREFIX: &str = "millrace-";
const SUFFIX: &str = ".parquet";

/// Whether Millrace wrote the file of this name, rather than another program.
pub(crate) fn is_data_file_name(name: &str) -> bool {
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

pub(crate) fn sync_folder(path: &Path) -> Result<(), TableError> {
    File::open(path).and_then(|folder| folder.sync_all()).map_err(TableError::at(path))
}

/// A new file in a table's folder. Readers do not see it until a commit names it, and it is
/// removed if it is dropped unfinished.
pub struct DataFile {
    folder: PathBuf,
    name: String,
    file: File,
    size: u64,
    is_finished: bool,
}

impl DataFile {
    /// Creates an empty file with a name of its own.
    pub fn create(folder: &Path) -> Result<Self, TableError> {
        let name = format!("{PREFIX}{}{SUFFIX}", Uuid::new_v4());
        let file = File::create_new(folder.join(&name)).map_err(TableError::at(folder))?;
        Ok(Self { folder: folder.to_owned(), name, file, size: 0, is_finished: false })
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    /// Adds to its end.
    pub fn append(&mut self, pieces: &[Vec<u8>]) -> Result<(), TableError> {
        let start = self.size;
        for piece in pieces {
            self.file.write_all(piece).map_err(TableError::at(&self.path()))?;
            self.size += piece.len() as u64;
        }
        // Starts the write-back, so that the sync at the end has less to wait for.
        let _ = fadvise(&self.file, start, None, Advice::DontNeed);
        Ok(())
    }

    /// Makes its contents and its name durable, and describes it for a commit.
    pub fn finish(mut self, stats: &FileStats) -> Result<Add, TableError> {
        self.file.sync_data().map_err(TableError::at(&self.path()))?;
        sync_folder(&self.folder)?;
        self.is_finished = true;
        Ok(Add::new(self.name.clone(), self.size, stats))
    }

    /// Removes a file that no commit will name. What cannot be removed goes at the next start.
    pub fn discard(path: &Path) {
        let _ = fs::remove_file(path);
    }
}

impl Drop for DataFile {
    fn drop(&mut self) {
        if !self.is_finished {
            Self::discard(&self.path());
        }
    }
}
