//! A file system that keeps only what POSIX promises, and fails when it likes.
//!
//! At a power cut each unsynced write is kept, dropped or torn by sectors, and each unsynced change
//! of a name is kept or dropped, whatever became of the others. A failed sync forgets its writes, as
//! Linux does, although they can still be read.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::time::SystemTime;

use super::scheduler::{count, current_site, draw, one_in};

const SECTOR_SIZE: usize = 512;

pub(super) type InodeId = usize;

thread_local! {
    /// By site. A path starts with the site's number.
    static DISKS: RefCell<Vec<Disk>> = RefCell::default();
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub bytes: Vec<u8>,
    pub names: BTreeMap<String, InodeId>,
}

pub(super) enum Edit {
    Write(usize, Vec<u8>),
    Clear,
    /// All at once, as in a rename.
    Names(Vec<(String, Option<InodeId>)>),
}

pub(super) struct Inode {
    pub is_folder: bool,
    pub modified: SystemTime,
    pub current: State,
    durable: State,
    unsynced: Vec<Edit>,
}

#[derive(Default)]
pub(super) struct Disk {
    /// The first is the root.
    pub inodes: Vec<Inode>,
    /// Whether its node runs. Nothing that it does counts otherwise.
    pub is_on: bool,
    /// The node dies at this many more calls.
    pub fuse: Option<u64>,
    /// So many of the next calls each fail one time in ten.
    pub shaky_calls: u64,
    pub is_full: bool,
    /// Syncs of paths that end so are left out.
    pub ignored_syncs: Option<&'static str>,
}

pub(super) fn create_disks(sites: usize) {
    let new = |_| {
        let mut disk = Disk::default();
        disk.add_inode(true, SystemTime::UNIX_EPOCH);
        disk
    };
    DISKS.set((0..sites).map(new).collect());
}

pub(super) fn with_disk<T>(site: usize, act: impl FnOnce(&mut Disk) -> T) -> T {
    DISKS.with_borrow_mut(|disks| act(&mut disks[site]))
}

pub(super) fn is_on(site: usize) -> bool {
    with_disk(site, |disk| disk.is_on)
}

pub(super) fn site_of(path: &Path) -> usize {
    let named = path.iter().nth(1).and_then(|name| name.to_str()?.parse().ok());
    named.or_else(current_site).expect("a path names its site")
}

impl State {
    fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::Write(offset, bytes) => {
                self.bytes.resize(self.bytes.len().max(*offset), 0);
                let (within, beyond) = bytes.split_at(bytes.len().min(self.bytes.len() - offset));
                self.bytes[*offset..][..within.len()].copy_from_slice(within);
                self.bytes.extend_from_slice(beyond);
            }
            Edit::Clear => self.bytes.clear(),
            Edit::Names(changes) => changes.iter().for_each(|(name, inode)| match inode {
                Some(inode) => _ = self.names.insert(name.clone(), *inode),
                None => _ = self.names.remove(name),
            }),
        }
    }
}

impl Inode {
    pub fn edit(&mut self, edit: Edit) {
        self.current.apply(&edit);
        self.unsynced.push(edit);
    }

    fn lose_power(&mut self) {
        for edit in self.unsynced.drain(..) {
            match (draw(0..3), edit) {
                (0, edit) => {
                    count("unsynced changes kept", 1);
                    self.durable.apply(&edit);
                }
                (1, Edit::Write(offset, bytes)) => {
                    count("unsynced writes torn", 1);
                    for (index, sector) in
                        bytes.chunks(SECTOR_SIZE).enumerate().filter(|_| !one_in(4))
                    {
                        self.durable
                            .apply(&Edit::Write(offset + index * SECTOR_SIZE, sector.into()));
                    }
                }
                _ => count("unsynced changes dropped", 1),
            }
        }
        self.current = self.durable.clone();
    }
}

impl Disk {
    pub fn add_inode(&mut self, is_folder: bool, modified: SystemTime) -> InodeId {
        let (current, durable, unsynced) = Default::default();
        self.inodes.push(Inode { is_folder, modified, current, durable, unsynced });
        self.inodes.len() - 1
    }

    pub fn find(&self, path: &Path) -> io::Result<InodeId> {
        let mut trail = vec![0];
        for part in path.components().skip(2) {
            let names = &self.inodes[trail[trail.len() - 1]].current.names;
            match part {
                Component::ParentDir => _ = trail.pop(),
                name => trail.push(
                    *names.get(&*name.as_os_str().to_string_lossy()).ok_or(ErrorKind::NotFound)?,
                ),
            }
        }
        Ok(trail[trail.len() - 1])
    }

    /// Starts one of a node's calls. Those from outside, which only read, never fail.
    pub fn begin_call(&mut self) -> io::Result<()> {
        if current_site().is_none() {
            return Ok(());
        } else if let Some(fuse) = &mut self.fuse {
            *fuse = fuse.saturating_sub(1);
            self.is_on &= *fuse > 0;
        }
        let is_shaky = self.shaky_calls > 0;
        self.shaky_calls -= u64::from(is_shaky);
        if !self.is_on {
            return Err(io::Error::other("the node is dead"));
        } else if is_shaky && one_in(10) {
            count("failed disk calls", 1);
            return Err(io::Error::other("a simulated I/O error"));
        }
        Ok(())
    }

    pub fn check_has_room(&self) -> io::Result<()> {
        count("calls on a full disk", self.is_full.into());
        if self.is_full { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    /// One that fails has written a part. Returns how much it has.
    pub fn write(&mut self, id: InodeId, offset: usize, bytes: &[u8]) -> (usize, io::Result<()>) {
        let (was_on, grows) =
            (self.is_on, offset + bytes.len() > self.inodes[id].current.bytes.len());
        let outcome =
            self.begin_call().and_then(|()| if grows { self.check_has_room() } else { Ok(()) });
        let size = match outcome {
            Ok(()) => bytes.len(),
            Err(_) if was_on => draw(0..bytes.len() as u64 + 1) as usize,
            Err(_) => 0,
        };
        if size > 0 {
            count("short writes", (size < bytes.len()).into());
            self.inodes[id].edit(Edit::Write(offset, bytes[..size].into()));
        }
        (size, outcome)
    }

    pub fn sync(&mut self, id: InodeId, path: &Path) -> io::Result<()> {
        let (outcome, path) = (self.begin_call(), path.to_string_lossy());
        let inode = &mut self.inodes[id];
        let name = path.trim_end_matches('/').trim_end_matches(".draft");
        match outcome {
            Ok(()) if self.ignored_syncs.is_some_and(|end| name.ends_with(end)) => {}
            Ok(()) => inode.unsynced.drain(..).for_each(|edit| inode.durable.apply(&edit)),
            Err(_) if self.is_on => {
                count("failed syncs", 1);
                inode.unsynced.retain(|_| inode.is_folder);
            }
            Err(_) => {}
        }
        outcome
    }

    pub fn lose_power(&mut self) {
        self.inodes.iter_mut().for_each(Inode::lose_power);
    }
}
