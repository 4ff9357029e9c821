//! The machine that simulated nodes run on: their fake disks, and clocks that step.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use millrace_machine::{Description, File, Machine, Opening, Space};
use uuid::Uuid;

use super::disk::{Disk, Edit, InodeId, site_of, with_disk};
use super::scheduler::{count, current_site, draw, elapsed};

/// In 2030.
const START: Duration = Duration::from_secs(1_900_000_000);
const CLOCK_LEAD_MS_MAX: u64 = 3_600_000;

thread_local! {
    static ORIGIN: Cell<Instant> = Instant::now().into();
    /// How far each site's wall clock is ahead.
    static LEADS: RefCell<BTreeMap<Option<usize>, Duration>> = RefCell::default();
}

struct Simulated;

pub(super) fn install() {
    LEADS.take();
    millrace_machine::stand_in(&Simulated);
}

/// Forward or back.
pub(super) fn step_clock(site: usize) {
    count("clock steps", 1);
    let lead = Duration::from_millis(draw(0..CLOCK_LEAD_MS_MAX) >> draw(0..12));
    LEADS.with_borrow_mut(|leads| leads.insert(Some(site), lead));
}

fn call<T>(path: &Path, act: impl FnOnce(&mut Disk) -> io::Result<T>) -> io::Result<T> {
    with_disk(site_of(path), |disk| disk.begin_call().and_then(|()| act(disk)))
}

impl Disk {
    /// Changes names in the folder that they are all in.
    fn name(&mut self, changes: &[(&Path, Option<InodeId>)]) -> io::Result<()> {
        let folder = self.find(changes[0].0.parent().ok_or(ErrorKind::InvalidInput)?)?;
        let last_part = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into();
        let changes = changes.iter().map(|(path, inode)| (last_part(path), *inode));
        self.inodes[folder].edit(Edit::Names(changes.collect()));
        self.inodes[folder].modified = Simulated.wall_time();
        Ok(())
    }

    fn create(&mut self, path: &Path, is_folder: bool) -> io::Result<InodeId> {
        self.check_has_room()?;
        let inode = self.add_inode(is_folder, Simulated.wall_time());
        self.name(&[(path, Some(inode))]).map(|()| inode)
    }
}

impl Machine for Simulated {
    fn wall_time(&self) -> SystemTime {
        let lead = LEADS.with_borrow(|leads| leads.get(&current_site()).copied());
        SystemTime::UNIX_EPOCH + START + elapsed() + lead.unwrap_or_default()
    }

    fn now(&self) -> Instant {
        ORIGIN.get() + elapsed()
    }

    fn new_id(&self) -> Uuid {
        let bytes = [(); 16].map(|()| draw(0..256) as u8);
        uuid::Builder::from_random_bytes(bytes).into_uuid()
    }

    fn has_threads(&self) -> bool {
        false
    }

    fn open(&self, path: &Path, opening: Opening) -> io::Result<Arc<dyn File>> {
        let inode = call(path, |disk| match (disk.find(path), opening) {
            (found, Opening::Read) => found,
            (Err(_), _) => disk.create(path, false),
            (Ok(_), Opening::New) => Err(ErrorKind::AlreadyExists.into()),
            (Ok(inode), Opening::Update) => Ok(inode),
            (Ok(inode), Opening::Replace) => {
                disk.inodes[inode].edit(Edit::Clear);
                Ok(inode)
            }
        })?;
        Ok(Arc::new(OpenFile { path: path.into(), inode }))
    }

    fn describe(&self, path: &Path) -> io::Result<Description> {
        call(path, |disk| {
            let inode = &disk.inodes[disk.find(path)?];
            Ok(Description { size: inode.current.bytes.len() as u64, modified: inode.modified })
        })
    }

    fn is_folder(&self, path: &Path) -> bool {
        with_disk(site_of(path), |disk| disk.find(path).is_ok_and(|id| disk.inodes[id].is_folder))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        call(folder, |disk| {
            Ok(disk.inodes[disk.find(folder)?].current.names.keys().cloned().collect())
        })
    }

    fn create_folder(&self, path: &Path, _: u32) -> io::Result<()> {
        call(path, |disk| disk.find(path).or_else(|_| disk.create(path, true)).map(drop))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        call(from, |disk| {
            let changes = [(to, Some(disk.find(from)?)), (from, None)];
            let mut by_folder = changes.chunk_by(|left, right| left.0.parent() == right.0.parent());
            by_folder.try_for_each(|changes| disk.name(changes))
        })
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        call(from, |disk| match disk.find(to) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => disk.name(&[(to, Some(disk.find(from)?))]),
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        call(path, |disk| disk.find(path).and_then(|_| disk.name(&[(path, None)])))
    }

    fn remove_empty_folder(&self, path: &Path) -> io::Result<()> {
        match self.list(path)?.is_empty() {
            true => self.remove(path),
            false => Err(ErrorKind::DirectoryNotEmpty.into()),
        }
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.list(path)?.iter().try_for_each(|name| self.remove_folder(&path.join(name)))?;
        self.remove(path)
    }

    fn space(&self, folder: &Path) -> io::Result<Space> {
        call(folder, |disk| {
            Ok(Space { free: if disk.is_full { 0 } else { 1 << 40 }, total: 1 << 40 })
        })
    }
}

#[derive(Debug)]
pub(super) struct OpenFile {
    pub path: PathBuf,
    pub inode: InodeId,
}

impl OpenFile {
    pub fn with_disk<T>(&self, act: impl FnOnce(&mut Disk) -> T) -> T {
        with_disk(site_of(&self.path), act)
    }
}

impl File for OpenFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.with_disk(|disk| disk.inodes[self.inode].current.bytes.len() as u64))
    }

    fn read_at(&self, mut out: &mut [u8], offset: u64) -> io::Result<usize> {
        call(&self.path, |disk| {
            let bytes = &disk.inodes[self.inode].current.bytes;
            io::Write::write(&mut out, bytes.get(offset as usize..).unwrap_or_default())
        })
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.with_disk(|disk| disk.write(self.inode, offset as usize, bytes).1)
    }

    fn sync_data(&self) -> io::Result<()> {
        self.sync_all()
    }

    fn sync_all(&self) -> io::Result<()> {
        self.with_disk(|disk| disk.sync(self.inode, &self.path))
    }
}
