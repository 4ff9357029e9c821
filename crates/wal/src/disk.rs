//! The little that the log asks of a disk, apart from appending.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Advice, fadvise};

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

/// A folder of the local file system.
#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
    /// Kept open, so that a sync cannot fail for lack of descriptors.
    handle: Arc<File>,
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Cached pages would only slow the direct writes that follow, and nobody reads these files twice.
fn drop_from_page_cache(file: &File) {
    let _ = fadvise(file, 0, None, Advice::DontNeed);
}

impl Folder {
    /// Opens a folder, creating it and its parents durably if need be.
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        if let Some(parent) = path.parent().filter(|_| !path.is_dir()) {
            let parent = Self::create(parent)?;
            fs::create_dir_all(&path).map_err(naming(&path))?;
            parent.sync_names()?;
        }
        let handle = File::open(&path).map_err(naming(&path))?.into();
        Ok(Self { path, handle })
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Disk for Folder {
    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path).map_err(naming(&self.path))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn read(&self, name: &str, out: &mut Vec<u8>) -> io::Result<()> {
        let path = self.path.join(name);
        out.clear();
        let mut file = File::open(&path).map_err(naming(&path))?;
        file.read_to_end(out).map_err(naming(&path))?;
        drop_from_page_cache(&file);
        Ok(())
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let path = self.path.join(name);
        let mut file = File::create(&path).map_err(naming(&path))?;
        if let Err(error) = file.write_all(contents).and_then(|()| file.sync_data()) {
            // On a full disk, half a file would only make things worse.
            let _ = fs::remove_file(&path);
            return Err(naming(&path)(error));
        }
        drop_from_page_cache(&file);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let from = self.path.join(from);
        fs::rename(&from, self.path.join(to)).map_err(naming(&from))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.path.join(name);
        fs::remove_file(&path).map_err(naming(&path))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.handle.sync_all().map_err(naming(&self.path))
    }
}
