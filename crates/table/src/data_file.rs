//! A file on its way to disk.

use millrace_machine::machine;
use millrace_storage::{Place, Upload};

use crate::{Add, FileStats, TableError, TableFolder};

const PREFIX: &str = "millrace-";
const NODE_PREFIX: &str = "millrace-node-";
const SUFFIX: &str = ".parquet";

/// Whether Millrace wrote the file of this name, rather than another program.
pub fn is_data_file_name(name: &str) -> bool {
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

impl TableFolder {
    fn data_file_prefix(&self) -> String {
        self.node.map_or(PREFIX.into(), |node| format!("{NODE_PREFIX}{node}-"))
    }

    /// Whether the file was written by this node of a cluster or, for any other writer, by no node.
    pub(crate) fn wrote(&self, name: &str) -> bool {
        is_data_file_name(name)
            && name.starts_with(&self.data_file_prefix())
            && name.starts_with(NODE_PREFIX) == self.node.is_some()
    }
}

/// A new file in a table's folder. Readers do not see it until a commit names it, and it is
/// removed if it is dropped without being kept.
pub struct DataFile {
    folder: TableFolder,
    /// Empty once it is kept.
    name: String,
    /// Closed once it is sealed.
    file: Option<Upload>,
    size: u64,
}

impl DataFile {
    /// Creates an empty Parquet file with a name of its own.
    pub fn create(folder: &TableFolder) -> Result<Self, TableError> {
        Self::create_named(
            folder,
            format!("{}{}{SUFFIX}", folder.data_file_prefix(), machine().new_id()),
        )
    }

    /// Creates an empty file of any kind.
    pub fn create_named(folder: &TableFolder, name: String) -> Result<Self, TableError> {
        let file = Some(folder.at(&name, Place::create)?);
        Ok(Self { folder: folder.clone(), name, file, size: 0 })
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// Adds to its end.
    pub fn append(&mut self, pieces: &[Vec<u8>]) -> Result<(), TableError> {
        let file = self.file.as_mut().expect("a sealed file is left alone");
        file.append(pieces).map_err(|cause| self.error(cause))?;
        self.size += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
        Ok(())
    }

    /// Makes its contents durable, but not yet its name.
    pub(crate) fn seal(&mut self) -> Result<(), TableError> {
        self.file.take().map_or(Ok(()), Upload::finish).map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: std::io::Error) -> TableError {
        TableError::Io { path: self.folder.path(&self.name), cause }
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
