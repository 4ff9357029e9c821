//! A file on its way to disk.

use std::fs::File;
use std::io::Write;

use rustix::fs::{Advice, fadvise};
use uuid::Uuid;

use crate::{Add, FileStats, TableError, TableFolder};

const PREFIX: &str = "millrace-";
const SUFFIX: &str = ".parquet";

/// Whether Millrace wrote the file of this name, rather than another program.
pub(crate) fn is_data_file_name(name: &str) -> bool {
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

/// A new file in a table's folder. Readers do not see it until a commit names it, and it is
/// removed if it is dropped without being kept.
#[derive(Debug)]
pub struct DataFile {
    folder: TableFolder,
    /// Empty once it is kept.
    name: String,
    /// Closed once it is sealed.
    file: Option<File>,
    size: u64,
}

impl DataFile {
    /// Creates an empty Parquet file with a name of its own.
    pub fn create(folder: &TableFolder) -> Result<Self, TableError> {
        Self::create_named(folder, format!("{PREFIX}{}{SUFFIX}", Uuid::new_v4()))
    }

    /// Creates an empty file of any kind.
    pub fn create_named(folder: &TableFolder, name: String) -> Result<Self, TableError> {
        let file = Some(folder.at(&name, |path| File::create_new(path))?);
        Ok(Self { folder: folder.clone(), name, file, size: 0 })
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    fn act(&self, act: impl FnOnce(&File) -> std::io::Result<()>) -> Result<(), TableError> {
        let file = self.file.as_ref().expect("a sealed file is left alone");
        act(file).map_err(|cause| TableError::Io { path: self.folder.path(&self.name), cause })
    }

    /// Adds to its end.
    pub fn append(&mut self, pieces: &[Vec<u8>]) -> Result<(), TableError> {
        self.act(|mut file| {
            pieces.iter().try_for_each(|piece| file.write_all(piece))?;
            // Starts the write-back, so that the sync at the end has less to wait for.
            let _ = fadvise(file, self.size, None, Advice::DontNeed);
            Ok(())
        })?;
        self.size += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
        Ok(())
    }

    /// Makes its contents durable, but not yet its name.
    pub(crate) fn seal(&mut self) -> Result<(), TableError> {
        self.act(File::sync_data).map(|()| self.file = None)
    }

    /// Describes it for a commit.
    pub fn describe(&self, stats: &FileStats) -> Add {
        Add::new(self.name.clone(), self.size, stats)
    }

    /// Returns its name.
    pub(crate) fn keep(mut self) -> String {
        std::mem::take(&mut self.name)
    }

    /// Makes its contents and its name durable, and keeps it. Returns its name.
    pub fn finish(mut self) -> Result<String, TableError> {
        self.seal()?;
        self.folder.sync("").map(|()| self.keep())
    }
}

impl Drop for DataFile {
    fn drop(&mut self) {
        if !self.name.is_empty() {
            self.folder.discard(&self.name);
        }
    }
}
