//! The real machine.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rustix::buffer::spare_capacity;
use rustix::fs::{Advice, fadvise, statvfs};
use rustix::io::{pread, retry_on_intr};
use uuid::Uuid;

use crate::{Description, File, Machine, Opening, Space};

pub(crate) struct Linux;

/// A folder that may only be passed through, or one on a file system without syncs.
pub(crate) fn is_out_of_bounds(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), PermissionDenied | InvalidInput | ReadOnlyFilesystem)
}

impl Machine for Linux {
    fn wall_time(&self) -> SystemTime {
        SystemTime::now()
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn new_id(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn has_threads(&self) -> bool {
        true
    }

    fn open(&self, path: &Path, opening: Opening) -> io::Result<Arc<dyn File>> {
        let mut options = fs::File::options();
        match opening {
            Opening::Read => options.read(true),
            Opening::New => options.write(true).create_new(true),
            _ => options.write(true).create(true).truncate(opening == Opening::Replace).mode(0o600),
        };
        Ok(Arc::new(options.open(path)?))
    }

    fn describe(&self, path: &Path) -> io::Result<Description> {
        let found = fs::metadata(path)?;
        Ok(Description { size: found.len(), modified: found.modified()? })
    }

    fn is_folder(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create_folder(&self, path: &Path, mode: u32) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(mode).create(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_empty_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn space(&self, folder: &Path) -> io::Result<Space> {
        let disk = statvfs(folder)?;
        Ok(Space { free: disk.f_bavail * disk.f_frsize, total: disk.f_blocks * disk.f_frsize })
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        self.metadata().map(|found| found.len())
    }

    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, out, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn sync_data(&self) -> io::Result<()> {
        Self::sync_data(self)
    }

    fn sync_all(&self) -> io::Result<()> {
        Self::sync_all(self)
    }

    fn forget_cached(&self, offset: u64) {
        let _ = fadvise(self, offset, None, Advice::DontNeed);
    }

    /// Without first filling `out` with zeros.
    fn read_onto(&self, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        let (mut offset, end) = (range.start, out.len() + (range.end - range.start) as usize);
        out.try_reserve_exact(end - out.len())?;
        while out.len() < end {
            match retry_on_intr(|| pread(self, spare_capacity(out), offset))? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => offset += count as u64,
            }
        }
        out.truncate(end);
        Ok(())
    }
}
