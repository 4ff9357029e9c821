//! Small named documents of JSON: the catalog, and the settings of replicas and duplications.

use std::io;

use millrace_wal::{Disk, Folder};
use serde::{Deserialize, Serialize};

use crate::runtime::threads::Alarm;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Catalog,
    Replicas,
    Duplications,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Catalog => "catalog",
            Self::Replicas => "replicas",
            Self::Duplications => "duplications",
        }
    }
}

/// Every call blocks, and is durable when it returns.
pub(crate) trait Entries: Send + Sync {
    /// Each name with its JSON.
    fn read_all(&self) -> io::Result<Vec<(String, String)>>;

    /// `None` removes the entry.
    fn write(&self, name: &str, json: Option<&str>) -> io::Result<()>;

    /// Where a user finds an entry.
    fn location(&self, name: &str) -> String;
}

/// A file for each.
pub(crate) struct EntryFolder {
    pub folder: Folder,
    pub alarm: Alarm,
}

impl Entries for EntryFolder {
    fn read_all(&self) -> io::Result<Vec<(String, String)>> {
        self.folder.sync_names()?;
        let read = |name: &str| {
            let mut json = Vec::new();
            self.folder.read(&format!("{name}.json"), &mut json)?;
            let json = String::from_utf8(json);
            let json = json
                .map_err(|error| io::Error::other(format!("{}: {error}", self.location(name))))?;
            Ok((name.into(), json))
        };
        self.folder.list()?.iter().filter_map(|name| name.strip_suffix(".json")).map(read).collect()
    }

    fn write(&self, name: &str, json: Option<&str>) -> io::Result<()> {
        let file = format!("{name}.json");
        match json {
            Some(json) => self.folder.swap_in(&file, json.as_bytes())?,
            None => self.folder.remove(&file)?,
        }
        // If this fails, nobody knows what the next start will find, so the process must stop.
        self.folder.sync_names().inspect_err(|error| {
            self.alarm.raise(io::Error::new(error.kind(), error.to_string()).into())
        })
    }

    fn location(&self, name: &str) -> String {
        self.folder.path().join(format!("{name}.json")).display().to_string()
    }
}
