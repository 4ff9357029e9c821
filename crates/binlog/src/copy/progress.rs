//! What is on disk of each copy, from its order until its table's commit.
//!
//! Readers see nothing of a copy before that commit, which replaces all of the table's rows at once.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use millrace_schema::TableName;
use millrace_wal::{Disk, Folder};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::definition::SourceTable;
use crate::position::{Coordinates, Position};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub id: Uuid,
    pub table: TableName,
    pub cause: String,
    /// All changes to the table before this have committed.
    pub visible: Option<Position>,
    pub progress: Option<Progress>,
}

/// The rows are of no one moment. Changes from `from` to `ready_at`, applied on top, make them so.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub definition: SourceTable,
    pub from: Position,
    /// Before the rows of any XA transaction that is undecided at `from`.
    pub undecided_from: Position,
    /// The definition has all DDL up to here, and no other.
    pub defined_at: Coordinates,
    /// The rows have all changes up to `defined_at` and no other, so none may be applied again.
    pub is_exact: bool,
    /// `None` until all rows are read.
    pub ready_at: Option<Coordinates>,
    /// The condition for the rows that are still to be read.
    pub remaining: String,
    pub rows: u64,
    /// Of the rows' file.
    pub size: u64,
}

impl Order {
    pub fn new(table: TableName, cause: String, visible: Option<Position>) -> Self {
        Self { id: Uuid::new_v4(), table, cause, visible, progress: None }
    }

    pub fn is_finished(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.ready_at.is_some())
    }
}

/// One replica's folder of them.
#[derive(Clone)]
pub(crate) struct Copies(Folder);

fn file_name(table: &TableName, extension: &str) -> String {
    format!("{:032x}.{extension}", xxh3_128(table.to_string().as_bytes()))
}

impl Copies {
    pub fn open(replica_folder: &Path) -> io::Result<Self> {
        Folder::create(&replica_folder.join("copies")).map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn orders(&self) -> io::Result<Vec<Order>> {
        let read = |name: String| {
            let path = self.path().join(name);
            serde_json::from_slice(&fs::read(&path)?)
                .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
        };
        self.0.list()?.into_iter().filter(|name| name.ends_with(".json")).map(read).collect()
    }

    /// In place of any other for its table.
    pub fn put(&self, order: &Order) -> io::Result<()> {
        self.0.swap_in(&file_name(&order.table, "json"), &serde_json::to_vec(order)?)?;
        self.0.sync_names()
    }

    pub fn rows_path(&self, table: &TableName) -> PathBuf {
        self.path().join(file_name(table, "rows"))
    }

    /// The file of rows, to go on after its first `size` bytes.
    pub fn append_after(&self, table: &TableName, size: u64) -> io::Result<File> {
        let mut file =
            File::options().create(true).truncate(false).write(true).open(self.rows_path(table))?;
        file.set_len(size)?;
        file.seek(io::SeekFrom::Start(size)).map(|_| file)
    }

    pub fn remove(&self, table: &TableName) -> io::Result<()> {
        let _ = fs::remove_file(self.rows_path(table));
        self.0.remove(&file_name(table, "json")).and_then(|()| self.0.sync_names())
    }
}
