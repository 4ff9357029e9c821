//! A table's folder, which can be renamed while files are being written to it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use crate::TableError;

/// Clones stand for the same folder.
#[derive(Clone, Debug)]
pub struct TableFolder(Arc<RwLock<PathBuf>>);

impl TableFolder {
    /// It need not exist yet.
    pub fn new(path: PathBuf) -> Self {
        Self(Arc::new(path.into()))
    }

    /// Where something in it is just now. For a message: it may have moved by the next call.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.read().unwrap_or_else(PoisonError::into_inner).join(name)
    }

    /// Calls `act` with the path of something in it, or with its own for `""`.
    pub fn at<T>(
        &self,
        name: impl AsRef<Path>,
        act: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, TableError> {
        let root = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let path = root.join(name);
        act(&path).map_err(TableError::at(&path))
    }

    /// Gives the folder another name beside its own, durably. Repeating this succeeds.
    pub fn rename(&self, to: PathBuf) -> Result<(), TableError> {
        let mut root = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if *root == to {
            return Ok(());
        }
        match fs::rename(&*root, &to) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && to.is_dir() => {}
            renamed => renamed.map_err(TableError::at(&root))?,
        }
        *root = to;
        drop(root);
        self.sync("..")
    }

    /// Makes the names in it, or in a folder in it, durable.
    pub(crate) fn sync(&self, name: &str) -> Result<(), TableError> {
        self.at(name, |path| File::open(path)?.sync_all())
    }

    /// The names in it, or in a folder in it.
    pub fn list(&self, name: &str) -> Result<Vec<String>, TableError> {
        let name_of =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        self.at(name, |path| fs::read_dir(path)?.map(name_of).collect())
    }

    /// Removes a file that no version needs. What cannot be removed goes after the next start.
    pub fn discard(&self, name: impl AsRef<Path>) {
        let _ = self.at(name, |path| fs::remove_file(path));
    }
}
