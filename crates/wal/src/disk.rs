//! The little that the log asks of a disk, apart from appending.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_machine::{File, Opening, machine};

/// One folder of files. Every call blocks.
pub trait Disk {
    /// The names of all files.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Replaces the contents of `out` with those of a file.
    fn read(&self, name: &str, out: &mut Vec<u8>) -> io::Result<()>;

    /// Creates or overwrites a file and syncs its contents, but not its name.
    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()>;

    /// Renames a file atomically, replacing any other of that name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes all changes of names durable.
    fn sync_names(&self) -> io::Result<()>;

    /// Whether a freed segment is better used again than removed.
    fn recycles(&self) -> bool {
        true
    }

    /// Gives a file new contents, atomically. If it fails, the file is as it was. If not, a crash
    /// before [`Self::sync_names`] leaves the old contents or the new.
    fn swap_in(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let draft = format!("{name}.draft");
        self.write(&draft, contents)?;
        self.rename(&draft, name)
    }
}

impl<D: Disk + ?Sized> Disk for Arc<D> {
    fn list(&self) -> io::Result<Vec<String>> {
        (**self).list()
    }

    fn read(&self, name: &str, out: &mut Vec<u8>) -> io::Result<()> {
        (**self).read(name, out)
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        (**self).write(name, contents)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        (**self).rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        (**self).remove(name)
    }

    fn sync_names(&self) -> io::Result<()> {
        (**self).sync_names()
    }

    fn recycles(&self) -> bool {
        (**self).recycles()
    }

    fn swap_in(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        (**self).swap_in(name, contents)
    }
}

/// A folder of the local file system, which only its user may read.
#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
    /// Kept open, so that a sync cannot fail for lack of descriptors.
    handle: Arc<dyn File>,
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl Folder {
    /// Opens a folder, creating it and its parents durably if need be.
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        machine().create_folder_durably(&path, 0o700).map_err(naming(&path))?;
        let handle = machine().open(&path, Opening::Read).map_err(naming(&path))?;
        Ok(Self { path, handle })
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

// Cached pages would only slow the direct writes that follow, and nobody reads these files twice.
impl Disk for Folder {
    fn list(&self) -> io::Result<Vec<String>> {
        machine().list(&self.path).map_err(naming(&self.path))
    }

    fn read(&self, name: &str, out: &mut Vec<u8>) -> io::Result<()> {
        let path = self.path.join(name);
        out.clear();
        let file = machine().open(&path, Opening::Read).map_err(naming(&path))?;
        file.read_all_onto(out).map(|()| file.forget_cached(0)).map_err(naming(&path))
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let path = self.path.join(name);
        let file = machine().open(&path, Opening::Replace).map_err(naming(&path))?;
        if let Err(error) = file.write_all_at(contents, 0).and_then(|()| file.sync_data()) {
            // On a full disk, half a file would only make things worse.
            let _ = machine().remove(&path);
            return Err(naming(&path)(error));
        }
        file.forget_cached(0);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let from = self.path.join(from);
        machine().rename(&from, &self.path.join(to)).map_err(naming(&from))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.path.join(name);
        machine().remove(&path).map_err(naming(&path))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.handle.sync_all().map_err(naming(&self.path))
    }
}
