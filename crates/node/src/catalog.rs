//! The databases and tables, stored as one entry each.

use std::io;
use std::sync::{Arc, Mutex};

use millrace_core::{DatabaseId, lock};
use millrace_schema::Table;
use serde::{Deserialize, Serialize};

use crate::entries::Entries;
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
    /// It stays the same through all changes.
    pub fn name(&self) -> String {
        match self {
            Self::Database { id, .. } => id.0.to_string(),
            Self::Table(table) | Self::Doomed(table) | Self::Renaming { to: table, .. } => {
                table.id.to_string()
            }
        }
    }

    pub fn parse(json: &str) -> Result<Self, String> {
        match serde_json::from_str(json).map_err(|error| error.to_string())? {
            Stored { format: FORMAT_VERSION, entry } => {
                serde_json::from_value(entry).map_err(|error| error.to_string())
            }
            Stored { format, .. } => Err(format!("this build cannot read format version {format}")),
        }
    }
}

/// The stored catalog. Every call blocks, and is durable when it returns.
#[derive(Clone)]
pub(crate) struct CatalogStore {
    pub entries: Arc<dyn Entries>,
    pub tables: Arc<Store>,
    pub alarm: Alarm,
    /// Doomed tables that could not be removed, and so stand in the way of their names.
    pub leftovers: Arc<Mutex<Vec<Arc<Table>>>>,
}

impl CatalogStore {
    /// Reads all entries, and finishes what a crash has interrupted.
    pub fn load(&self) -> io::Result<Vec<Entry>> {
        let read = |(name, json): (String, String)| {
            let named =
                |cause| io::Error::other(format!("{}: {cause}", self.entries.location(&name)));
            self.finish_renaming(Entry::parse(&json).map_err(named)?)
        };
        let entries =
            self.entries.read_all()?.into_iter().map(read).collect::<io::Result<Vec<_>>>()?;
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

    pub fn put(&self, entry: &Entry) -> io::Result<()> {
        let json = serde_json::to_string_pretty(&Stored { format: FORMAT_VERSION, entry })?;
        self.entries.write(&entry.name(), Some(&json))
    }

    pub fn remove(&self, entry: &Entry) -> io::Result<()> {
        self.entries.write(&entry.name(), None)
    }

    /// Creates a table in the sink and then in the catalog, or in neither.
    pub fn create_table(&self, table: &Arc<Table>) -> Result<(), SinkError> {
        self.make_way_for(table)?;
        self.put(&Entry::Doomed(table.clone()))?;
        let created =
            self.tables.create(table).and_then(|()| Ok(self.put(&Entry::Table(table.clone()))?));
        created.inspect_err(|_| drop(self.doom_and_destroy(table)))
    }

    fn make_way_for(&self, table: &Table) -> Result<(), SinkError> {
        let is_namesake = |each: &&Arc<Table>| each.spec.name == table.spec.name;
        let leftover = lock(&self.leftovers).iter().find(is_namesake).cloned();
        leftover.map_or(Ok(()), |leftover| self.doom_and_destroy(&leftover))?;
        self.tables.sink.check_vacant(table)
    }

    /// An entry whose put has failed may be stored all the same, and say that the table is live.
    fn doom_and_destroy(&self, table: &Arc<Table>) -> Result<(), SinkError> {
        self.note_leftover(table, true);
        self.put(&Entry::Doomed(table.clone()))?;
        self.destroy_table(table)
    }

    fn note_leftover(&self, table: &Arc<Table>, is_left: bool) {
        let mut leftovers = lock(&self.leftovers);
        leftovers.retain(|each| each.id != table.id);
        leftovers.extend(is_left.then(|| table.clone()));
    }

    /// Renames a table in the sink and in the catalog, or in neither.
    pub fn rename_table(&self, from: &Arc<Table>, to: &Arc<Table>) -> Result<(), SinkError> {
        let sink = &self.tables.sink;
        self.make_way_for(to)?;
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
        let removed = self.tables.remove(table);
        let outcome = removed.and_then(|()| Ok(self.remove(&Entry::Doomed(table.clone()))?));
        self.note_leftover(table, outcome.is_err());
        outcome
    }
}
