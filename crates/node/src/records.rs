//! What is stored of replicas and duplications: a folder each, with its settings.
//!
//! Those have a password, so only the owner may open it. All calls block.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use millrace_wal::{Disk, Folder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sink::remove_folder;

const FILE_NAME: &str = "settings.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record<S> {
    format: u32,
    pub is_paused: bool,
    pub settings: S,
}

impl<S> Record<S> {
    pub fn new(settings: S) -> Self {
        Self { format: FORMAT_VERSION, is_paused: false, settings }
    }
}

/// The folder with all of one kind.
pub(crate) struct Records(pub PathBuf);

impl Records {
    pub fn folder(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Removes any folder that a crash has left without its record.
    pub fn read_all<S: DeserializeOwned>(&self) -> io::Result<Vec<(String, Record<S>)>> {
        let mut all = Vec::new();
        for name in Folder::create(&self.0)?.list()? {
            let path = self.folder(&name).join(FILE_NAME);
            let json = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    remove_folder(&self.folder(&name)).map_err(io::Error::other)?;
                    continue;
                }
                read => read?,
            };
            // The parser's own message could quote the password.
            let record = serde_json::from_slice(&json)
                .ok()
                .filter(|record: &Record<S>| record.format == FORMAT_VERSION);
            let damaged =
                || io::Error::other(format!("{} is damaged, or of a later format", path.display()));
            all.push((name, record.ok_or_else(damaged)?));
        }
        Ok(all)
    }

    pub fn write(&self, name: &str, record: &Record<impl Serialize>) -> io::Result<()> {
        let folder = Folder::create(&self.folder(name))?;
        fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
        folder.swap_in(FILE_NAME, &serde_json::to_vec_pretty(record)?)?;
        folder.sync_names()
    }

    /// The rest of its folder stays.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        let folder = Folder::create(&self.folder(name))?;
        folder.remove(FILE_NAME).and_then(|()| folder.sync_names())
    }
}
