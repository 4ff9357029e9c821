//! The name of a file or a folder, and all that can be done with it.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_machine::{Description, Opening, machine};

use crate::bucket::Bucket;
use crate::{Source, Upload, local};

/// A file or a folder, which need not exist. In a bucket, a folder is only a prefix of names.
#[derive(Clone, Debug)]
pub struct Place {
    bucket: Option<Arc<Bucket>>,
    /// In a bucket, the whole `s3://` URL.
    path: PathBuf,
}

/// Something in a folder.
#[derive(Debug)]
pub struct Listed {
    /// Without the folder's.
    pub name: String,
    /// Set if it came at no cost.
    pub description: Option<Description>,
}

/// Why [`Place::put_new`] did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum PutError {
    /// The name is another file's.
    #[error("another writer has taken the name")]
    Taken,
    /// Nothing was written.
    #[error(transparent)]
    Failed(#[from] io::Error),
    /// The file may be there, or may yet appear.
    #[error("the outcome of a put is unknown: {0}")]
    InDoubt(io::Error),
}

impl Place {
    /// On a local disk.
    pub fn local(path: impl Into<PathBuf>) -> Self {
        Self { bucket: None, path: path.into() }
    }

    /// Whether `location` is a URL rather than a local path.
    pub fn is_url(location: &Path) -> bool {
        location.to_string_lossy().contains("://")
    }

    /// A local path, or `s3://bucket/prefix` with the settings in the `AWS_` environment variables.
    /// What is read from a bucket passes through nameless files in `scratch`.
    pub fn new(location: &Path, scratch: &Path) -> io::Result<Self> {
        if !Self::is_url(location) {
            return std::path::absolute(location).map(Self::local);
        }
        let url = location.to_string_lossy();
        let bucket = Bucket::connect(&url, scratch)?;
        Ok(Self { bucket: Some(bucket.into()), path: url.trim_end_matches('/').into() })
    }

    /// Something in this folder.
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self { bucket: self.bucket.clone(), path: self.path.join(name) }
    }

    /// The folder that it is in.
    pub fn parent(&self) -> Self {
        Self { bucket: self.bucket.clone(), path: self.path.parent().unwrap_or(&self.path).into() }
    }

    /// Its path or URL.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is in a bucket.
    pub fn is_remote(&self) -> bool {
        self.bucket.is_some()
    }

    /// Adds its path to an error's message.
    pub fn name_in(&self, error: impl std::fmt::Display) -> io::Error {
        io::Error::other(format!("{}: {error}", self.path.display()))
    }

    /// All of a file.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        if let Some(bucket) = &self.bucket {
            return bucket.get(&self.path, None).map(|(bytes, _)| bytes.into());
        }
        let mut bytes = Vec::new();
        machine().open(&self.path, Opening::Read)?.read_all_onto(&mut bytes).map(|()| bytes)
    }

    /// Appends a range of a file to `out`.
    pub fn read_range(&self, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        let Some(bucket) = &self.bucket else {
            return machine().open(&self.path, Opening::Read)?.read_onto(range, out);
        };
        let end = out.len() + (range.end - range.start) as usize;
        out.extend_from_slice(&bucket.get(&self.path, Some(range))?.0);
        if out.len() == end { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    /// `None` if there is no such file.
    pub fn read_if_there(&self) -> io::Result<Option<Vec<u8>>> {
        if_there(self.read())
    }

    /// For reading parts of a file that is not empty.
    pub fn open(&self) -> io::Result<Source> {
        match &self.bucket {
            Some(bucket) => Source::remote(bucket.clone(), self.path.clone()),
            None => machine().open(&self.path, Opening::Read).map(Source::local),
        }
    }

    /// Fails if there is no such file.
    pub fn describe(&self) -> io::Result<Description> {
        match &self.bucket {
            Some(bucket) => bucket.head(&self.path),
            None => machine().describe(&self.path),
        }
    }

    /// Whether there is such a file.
    pub fn exists(&self) -> io::Result<bool> {
        if_there(self.describe()).map(|found| found.is_some())
    }

    /// What is directly in a folder. Only a local one can be missing.
    pub fn list(&self) -> io::Result<Vec<Listed>> {
        let listed = |name| Listed { name, description: None };
        match &self.bucket {
            Some(bucket) => bucket.list(&self.path),
            None => Ok(machine().list(&self.path)?.into_iter().map(listed).collect()),
        }
    }

    /// The names in a folder, of which a missing one has none.
    pub fn names(&self) -> io::Result<Vec<String>> {
        Ok(if_there(self.list())?.into_iter().flatten().map(|each| each.name).collect())
    }

    /// Starts a file under a name that no other has.
    pub fn create(&self) -> io::Result<Upload> {
        match &self.bucket {
            Some(bucket) => Ok(Upload::remote(bucket.clone(), self.path.clone())),
            None => machine().open(&self.path, Opening::New).map(Upload::local),
        }
    }

    /// Creates or replaces a file in one step. Its name is durable once its folder is synced.
    pub fn put(&self, contents: Vec<u8>) -> io::Result<()> {
        match &self.bucket {
            Some(bucket) => bucket.put(&self.path, contents.into()),
            None => {
                local::publish(&self.path, &contents, |draft, path| machine().rename(draft, path))
            }
        }
    }

    /// The same, but never replaces a file. No other writer may put the same bytes.
    pub fn put_new(&self, contents: Vec<u8>) -> Result<(), PutError> {
        let Some(bucket) = &self.bucket else {
            // A link, unlike a rename, fails if the name is taken.
            let linked =
                local::publish(&self.path, &contents, |draft, path| machine().link(draft, path));
            return linked.map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => PutError::Taken,
                _ => error.into(),
            });
        };
        bucket.put_new(&self.path, contents.into())
    }

    /// Fails unless [`Self::put_new`] can be trusted in this folder.
    pub fn check_conditional_puts(&self) -> io::Result<()> {
        let probe = self.join(format!(".millrace-probe-{}", machine().new_id()));
        // A wrong region or token shows at once here, while a put would be tried again.
        probe.exists().map_err(|error| self.name_in(error))?;
        probe.put_new(b"first".into()).map_err(|error| self.name_in(error))?;
        let second = probe.put_new(b"second".into());
        let _ = probe.remove();
        match second {
            Err(PutError::Taken) => Ok(()),
            Err(error) => Err(self.name_in(error)),
            Ok(()) => Err(self.name_in(
                "the store ignores conditional puts (If-None-Match), so commits could replace each other",
            )),
        }
    }

    /// Moves a file or, on a local disk only, a folder.
    pub fn rename(&self, to: &Self) -> io::Result<()> {
        match &self.bucket {
            Some(bucket) => bucket.rename(&self.path, &to.path),
            None => machine().rename(&self.path, &to.path),
        }
    }

    /// Removes a file, if it is there.
    pub fn remove(&self) -> io::Result<()> {
        self.parent().remove_files(self.path.file_name())
    }

    /// Removes those of these files in a folder that are there, also after one that fails.
    pub fn remove_files(&self, names: impl IntoIterator<Item: AsRef<Path>>) -> io::Result<()> {
        let paths = names.into_iter().map(|name| self.path.join(name));
        match &self.bucket {
            Some(bucket) => bucket.remove(paths),
            None => paths
                .filter_map(|path| if_there(machine().remove(&path)).err())
                .last()
                .map_or(Ok(()), Err),
        }
    }

    /// Removes a folder with all that is in it, if it is there.
    pub fn remove_folder(&self) -> io::Result<()> {
        self.remove_folder_if(&|| Ok(()))
    }

    /// The same, for as long as `check` passes. In a bucket, no file that came after that is touched,
    /// unless it has taken another's name.
    pub fn remove_folder_if(&self, check: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
        match &self.bucket {
            Some(bucket) => bucket.remove_all(&self.path, check),
            None => check().and_then(|()| if_there(machine().remove_folder(&self.path))).map(drop),
        }
        .map_err(|error| self.name_in(error))
    }

    /// Creates a folder and those above it durably, if need be.
    pub fn create_folder(&self) -> io::Result<()> {
        if self.is_remote() {
            return Ok(());
        }
        machine().create_folder_durably(&self.path, 0o777).map_err(|error| self.name_in(error))
    }

    /// Makes the names in a folder durable.
    pub fn sync_folder(&self) -> io::Result<()> {
        if self.is_remote() { Ok(()) } else { machine().sync_folder(&self.path) }
    }

    /// In bytes.
    pub fn free_space(&self) -> io::Result<u64> {
        if self.is_remote() {
            return Ok(u64::MAX);
        }
        machine().space(&self.path).map(|space| space.free)
    }
}

fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
