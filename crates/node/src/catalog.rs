//! The databases and tables, stored as one small JSON file each.

use std::io;
use std::sync::Arc;

use millrace_core::DatabaseId;
use millrace_schema::Table;
use millrace_wal::{Disk, Folder};
use serde::{Deserialize, Serialize};

use crate::runtime::threads::Alarm;
use crate::sink::{SinkError, Store};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Database {
        name: String,
        id: DatabaseId,
    },
    Table(Arc<Table>),
    /// A table that is being created or dropped. If a crash leaves it so, start-up removes it.
    Doomed(Arc<Table>),
    /// A table that the sink may have under either name. Start-up gives it the new one.
    Renaming {
        from: Arc<Table>,
        to: Arc<Table>,
    },
}

#[derive(Serialize, Deserialize)]
struct Stored<E> {
    format: u32,
    entry: E,
}

impl Entry {
    fn file_name(&self) -> String {
        match self {
            Self::Database { id, .. } => format!("{}.json", id.0),
            Self::Table(table) | Self::Doomed(table) | Self::Renaming { to: table, .. } => {
                format!("{}.json", table.id)
            }
        }
    }
}

/// The catalog's folder. Every call blocks, and is durable when it returns.
#[derive(Clone)]
pub(crate) struct CatalogStore {
    pub folder: Folder,
    pub tables: Arc<Store>,
    pub alarm: Alarm,
}

impl CatalogStore {
    /// Reads all entries, and finishes what a crash has interrupted.
    pub fn load(&self) -> io::Result<Vec<Entry>> {
        self.folder.sync_names()?;
        let names = self.folder.list()?.into_iter().filter(|name| name.ends_with(".json"));
        let entries = names
            .map(|name| self.finish_renaming(self.read(&name)?))
            .collect::<io::Result<Vec<_>>>()?;
        let (doomed, live): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|each| matches!(each, Entry::Doomed(_)));
        for entry in &doomed {
            let Entry::Doomed(table) = entry else { continue };
            let is_namesake = |other: &Entry| matches!(other, Entry::Table(other) if other.spec.name == table.spec.name);
            if live.iter().any(is_namesake) {
                // The folder is the newer table's by now.
                self.remove(entry)?;
            } else if let Err(error) = self.destroy_table(table) {
                tracing::warn!(table = %table.spec.name, %error, "cannot remove a dropped table");
            }
        }
        Ok(live)
    }

    fn finish_renaming(&self, entry: Entry) -> io::Result<Entry> {
        let Entry::Renaming { from, to } = entry else { return Ok(entry) };
        self.tables.sink.rename(&from, &to).map_err(|error| {
            io::Error::other(format!(
                "cannot finish renaming {} to {}: {error}",
                from.spec.name, to.spec.name
            ))
        })?;
        let entry = Entry::Table(to);
        self.put(&entry).map(|()| entry)
    }

    fn read(&self, name: &str) -> io::Result<Entry> {
        let mut json = Vec::new();
        self.folder.read(name, &mut json)?;
        let entry = serde_json::from_slice(&json).map_err(|error| error.to_string()).and_then(
            |Stored { format, entry }: Stored<serde_json::Value>| match format {
                FORMAT_VERSION => serde_json::from_value(entry).map_err(|error| error.to_string()),
                _ => Err(format!("this build cannot read format version {format}")),
            },
        );
        entry.map_err(|cause| {
            io::Error::other(format!("{}: {cause}", self.folder.path().join(name).display()))
        })
    }

    pub fn put(&self, entry: &Entry) -> io::Result<()> {
        let json = serde_json::to_vec_pretty(&Stored { format: FORMAT_VERSION, entry })?;
        self.folder.swap_in(&entry.file_name(), &json)?;
        self.sync()
    }

    pub fn remove(&self, entry: &Entry) -> io::Result<()> {
        self.folder.remove(&entry.file_name())?;
        self.sync()
    }

    /// If this fails, nobody knows which catalog the next start will find, so the node must stop.
    fn sync(&self) -> io::Result<()> {
        self.folder.sync_names().inspect_err(|error| {
            self.alarm.raise(io::Error::new(error.kind(), error.to_string()).into())
        })
    }

    /// Creates a table in the sink and then in the catalog, or in neither.
    pub fn create_table(&self, table: &Arc<Table>) -> Result<(), SinkError> {
        self.tables.sink.check_vacant(table)?;
        self.put(&Entry::Doomed(table.clone()))?;
        let created =
            self.tables.create(table).and_then(|()| Ok(self.put(&Entry::Table(table.clone()))?));
        if created.is_err() {
            let _ = self.destroy_table(table);
        }
        created
    }

    /// Renames a table in the sink and in the catalog, or in neither.
    pub fn rename_table(&self, from: &Arc<Table>, to: &Arc<Table>) -> Result<(), SinkError> {
        let sink = &self.tables.sink;
        sink.check_vacant(to)?;
        self.put(&Entry::Renaming { from: from.clone(), to: to.clone() })?;
        let settle = |old: &Table, new: &Arc<Table>| {
            sink.rename(old, new).and_then(|()| Ok(self.put(&Entry::Table(new.clone()))?))
        };
        settle(from, to).inspect_err(|_| {
            // The next start would finish a statement that has been reported as failed.
            if let Err(error) = settle(to, from) {
                self.alarm.raise(io::Error::other(error).into());
            }
        })
    }

    /// Removes a doomed table's data, and then its entry.
    pub fn destroy_table(&self, table: &Arc<Table>) -> Result<(), SinkError> {
        self.tables.remove(table)?;
        Ok(self.remove(&Entry::Doomed(table.clone()))?)
    }
}
