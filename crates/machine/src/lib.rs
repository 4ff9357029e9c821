//! Files, clocks and random ids, behind one [`Machine`] that a simulator can stand in for.
//!
//! Each call is one step of a real file system, and syncs nothing by itself. So the order of writes
//! and syncs, on which durability rests, is the same code in a simulation as in production.

mod file;
mod linux;

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use uuid::Uuid;

pub use self::file::{File, FileReader};

thread_local! {
    static MACHINE: Cell<&'static dyn Machine> = const { Cell::new(&linux::Linux) };
}

/// The one that this thread runs on.
pub fn machine() -> &'static dyn Machine {
    MACHINE.get()
}

/// Has this thread run on `other` from now on.
pub fn stand_in(other: &'static dyn Machine) {
    MACHINE.set(other);
}

/// What a file or a folder is opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    /// Reading or, for a folder, syncing.
    Read,
    /// Writing a file that must not exist yet.
    New,
    /// Writing from its start a file that only its user may read.
    Replace,
    /// Writing to such a file, which keeps what it has.
    Update,
}

/// What is known of a file without reading it.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// In bytes.
    pub size: u64,
    /// By the clock of whatever stores it.
    pub modified: SystemTime,
}

/// A file system's room, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// For a user without privileges.
    pub free: u64,
    /// Used or not.
    pub total: u64,
}

/// Every call on a file blocks.
pub trait Machine {
    /// It may step either way.
    fn wall_time(&self) -> SystemTime;

    /// It never goes back.
    fn now(&self) -> Instant;

    /// A random one.
    fn new_id(&self) -> Uuid;

    /// Whether threads that this one starts run on the same machine.
    fn has_threads(&self) -> bool;

    /// Opens a file or a folder.
    fn open(&self, path: &Path, opening: Opening) -> io::Result<Arc<dyn File>>;

    /// Fails if nothing has that name.
    fn describe(&self, path: &Path) -> io::Result<Description>;

    /// Whether there is one of that name.
    fn is_folder(&self, path: &Path) -> bool;

    /// The names in a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;

    /// Succeeds if it is there already. `mode` is as for `mkdir`.
    fn create_folder(&self, path: &Path, mode: u32) -> io::Result<()>;

    /// Replaces any file of the new name, atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Gives a file a second name, which must be free.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Fails unless it is empty.
    fn remove_empty_folder(&self, path: &Path) -> io::Result<()>;

    /// Removes a folder with all that is in it.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;

    /// Of the file system that has this folder.
    fn space(&self, folder: &Path) -> io::Result<Space>;

    /// The time since a reading of [`Self::now`].
    fn since(&self, earlier: Instant) -> Duration {
        self.now() - earlier
    }

    /// Makes the names in a folder durable.
    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.open(path, Opening::Read)?.sync_all()
    }

    /// Creates an absolute path's folder and those above it, if need be. It is durable afterwards,
    /// also if an earlier attempt has left it there.
    fn create_folder_durably(&self, path: &Path, mode: u32) -> io::Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        if !self.is_folder(path) {
            self.create_folder_durably(parent, 0o777)?;
            self.create_folder(path, mode)?;
        }
        match self.sync_folder(parent) {
            // Then the folder is an administrator's work, not ours.
            Err(error) if linux::is_out_of_bounds(&error) => Ok(()),
            synced => synced,
        }
    }
}
