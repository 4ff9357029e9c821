//! What is stored of replicas and duplications: a folder each, with its settings.
//!
//! Those have a password, so only its user may open it. All calls block.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_machine::machine;
use millrace_storage::Place;
use millrace_wal::{Disk, Folder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cluster::Role;
use crate::context::Context;
use crate::entries::{Entries, Kind};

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

/// All of one kind.
pub(crate) struct Records {
    entries: Arc<dyn Entries>,
    root: PathBuf,
}

impl Context {
    pub fn records(&self, kind: Kind) -> Records {
        let root = self.config.data_dir.join(kind.name());
        let entries = match &self.role {
            Role::Owner(ownership) => ownership.entries(kind, &self.alarm),
            _ => Arc::new(RecordFolders(root.clone())),
        };
        Records { entries, root }
    }
}

impl Records {
    /// For its work in progress.
    pub fn folder(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn read_all<S: DeserializeOwned>(&self) -> io::Result<Vec<(String, Record<S>)>> {
        let parse = |(name, json): (String, String)| {
            // The parser's own message could quote the password.
            match serde_json::from_str(&json) {
                Ok(record @ Record { format: FORMAT_VERSION, .. }) => Ok((name, record)),
                _ => Err(io::Error::other(format!(
                    "{} is damaged, or of a later format",
                    self.entries.location(&name)
                ))),
            }
        };
        self.entries.read_all()?.into_iter().map(parse).collect()
    }

    pub fn write(&self, name: &str, record: &Record<impl Serialize>) -> io::Result<()> {
        self.entries.write(name, Some(&serde_json::to_string_pretty(record)?))
    }

    /// With its folder.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.entries.write(name, None)?;
        // Failing this, the next start removes it.
        let _ = Place::local(self.folder(name)).remove_folder();
        Ok(())
    }
}

/// Each entry is in the folder of its name.
pub(crate) struct RecordFolders(pub PathBuf);

impl Entries for RecordFolders {
    /// Removes any folder that a crash has left without its record.
    fn read_all(&self) -> io::Result<Vec<(String, String)>> {
        // The last run may have failed to sync its change, which from now on counts as made.
        let (root, mut all) = (Folder::create(&self.0)?, Vec::new());
        root.sync_names()?;
        for name in root.list()? {
            machine().sync_folder(&root.path().join(&name))?;
            let folder = Place::local(self.0.join(&name));
            match folder.join(FILE_NAME).read_if_there()? {
                Some(json) => all.push((name, String::from_utf8(json).unwrap_or_default())),
                None => folder.remove_folder()?,
            }
        }
        Ok(all)
    }

    fn write(&self, name: &str, json: Option<&str>) -> io::Result<()> {
        let folder = Folder::create(&self.0.join(name))?;
        match json {
            Some(json) => folder.swap_in(FILE_NAME, json.as_bytes())?,
            None => folder.remove(FILE_NAME)?,
        }
        folder.sync_names()
    }

    fn location(&self, name: &str) -> String {
        self.0.join(name).join(FILE_NAME).display().to_string()
    }
}
