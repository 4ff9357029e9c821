//! A table's folder, which on a local disk can be renamed while files are being written to it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use millrace_core::NodeId;
use millrace_machine::machine;
use millrace_storage::Place;

use crate::TableError;

/// Clones stand for the same folder.
#[derive(Clone, Debug)]
pub struct TableFolder {
    root: Arc<RwLock<Place>>,
    /// The node of a cluster whose files are written through this, and named after it.
    pub(crate) node: Option<NodeId>,
}

impl TableFolder {
    /// It need not exist yet.
    pub fn new(root: Place) -> Self {
        Self { root: Arc::new(root.into()), node: None }
    }

    /// For one of a cluster's nodes, which alone knows which of its files are still needed.
    pub fn of_node(root: Place, node: NodeId) -> Self {
        Self { node: Some(node), ..Self::new(root) }
    }

    /// Where something in it is just now. For a message: it may have moved by the next call.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.read().unwrap_or_else(PoisonError::into_inner).path().join(name)
    }

    /// Calls `act` with something in it, or with itself for `""`.
    pub fn at<T>(
        &self,
        name: impl AsRef<Path>,
        act: impl FnOnce(&Place) -> io::Result<T>,
    ) -> Result<T, TableError> {
        let root = self.root.read().unwrap_or_else(PoisonError::into_inner);
        let place = root.join(name);
        act(&place).map_err(TableError::at(place.path()))
    }

    /// Gives the folder another name beside its own, durably. Repeating this succeeds.
    pub fn rename(&self, to: Place) -> Result<(), TableError> {
        let mut root = self.root.write().unwrap_or_else(PoisonError::into_inner);
        if root.path() == to.path() {
            return Ok(());
        }
        match root.rename(&to) {
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && machine().is_folder(to.path()) => {}
            renamed => renamed.map_err(TableError::at(root.path()))?,
        }
        *root = to;
        drop(root);
        self.sync("..")
    }

    /// Makes the names in it, or in a folder in it, durable.
    pub(crate) fn sync(&self, name: &str) -> Result<(), TableError> {
        self.at(name, Place::sync_folder)
    }

    /// The names in it, or in a folder in it.
    pub fn list(&self, name: &str) -> Result<Vec<String>, TableError> {
        self.at(name, Place::names)
    }

    /// Removes a file that no version needs. What cannot be removed goes after the next start.
    pub fn discard(&self, name: impl AsRef<Path>) {
        let _ = self.at(name, Place::remove);
    }

    /// The same for many, in as few requests as a bucket takes.
    pub fn discard_all(&self, names: impl IntoIterator<Item: AsRef<Path>>) {
        let _ = self.at("", |root| root.remove_files(names));
    }
}
