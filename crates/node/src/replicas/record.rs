//! What is stored of a replica besides its tables. It has the password, so only the owner may read it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use millrace_binlog::Settings;
use millrace_wal::{Disk, Folder};
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "replica.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    format: u32,
    pub is_paused: bool,
    pub settings: Settings,
}

impl Record {
    pub fn new(settings: Settings) -> Self {
        Self { format: FORMAT_VERSION, is_paused: false, settings }
    }

    /// `None` if a crash has left the folder without one.
    pub fn read(folder: &Path) -> io::Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let json = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        // The parser's own message could quote the password.
        let record = serde_json::from_slice(&json)
            .ok()
            .filter(|record: &Self| record.format == FORMAT_VERSION);
        record.map(Some).ok_or_else(|| {
            io::Error::other(format!("{} is damaged, or of a later format", path.display()))
        })
    }

    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let folder = Folder::create(folder)?;
        fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
        folder.swap_in(FILE_NAME, &serde_json::to_vec_pretty(self)?)?;
        folder.sync_names()
    }

    pub fn remove(folder: &Path) -> io::Result<()> {
        let folder = Folder::create(folder)?;
        folder.remove(FILE_NAME).and_then(|()| folder.sync_names())
    }
}
