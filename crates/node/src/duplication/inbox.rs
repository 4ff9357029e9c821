//! Where the parts of each source's shipment wait for its commit. All calls block.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use millrace_core::Origin;
use millrace_machine::{Opening, machine};
use millrace_table::staged_name;
use millrace_wal::{Disk, Folder};

use super::requests::Piece;

/// By then its source has probably given up.
const AGE_MAX: Duration = Duration::from_secs(7 * 86_400);
/// Or a twentieth of a small disk. It is left for this site's own writes.
const FREE_SPACE_MIN: u64 = 1 << 30;

pub(crate) struct Inboxes(PathBuf);

impl Inboxes {
    pub fn new(data_dir: &Path) -> Self {
        Self(data_dir.join("inbox"))
    }

    pub fn path(&self, origin: Origin) -> PathBuf {
        self.0.join(origin.to_string())
    }

    /// Makes the inbox if need be, removes the obsolete parts, and returns the size of each other.
    pub fn open(&self, origin: Origin, obsolete: &[u64]) -> io::Result<BTreeMap<u64, u64>> {
        let folder = Folder::create(&self.path(origin))?;
        obsolete.iter().for_each(|&key| drop(folder.remove(&staged_name(key))));
        let sized = |name: String| {
            Some((name.parse().ok()?, machine().describe(&folder.path().join(name)).ok()?.size))
        };
        Ok(folder.list()?.into_iter().filter_map(sized).collect())
    }

    /// It is durable when this returns. A repeat changes nothing.
    pub(super) fn put(&self, Piece { origin, key, offset, bytes }: Piece<'_>) -> io::Result<()> {
        let folder = self.path(origin);
        let file = machine().open(&folder.join(staged_name(key)), Opening::Update)?;
        if file.size()? < offset {
            return Err(io::Error::other("a piece has come without the one before it"));
        }
        let space = machine().space(&folder)?;
        if space.free < FREE_SPACE_MIN.min(space.total / 20) {
            return Err(io::Error::other("its disk is nearly full"));
        }
        file.write_all_at(bytes, offset)?;
        file.sync_data()?;
        if offset == 0 { machine().sync_folder(&folder) } else { Ok(()) }
    }

    pub fn clear(&self, origin: Origin) -> io::Result<()> {
        let folder = self.path(origin);
        machine().list(&folder)?.iter().try_for_each(|name| machine().remove(&folder.join(name)))
    }

    pub fn remove_abandoned(&self) {
        let now = machine().wall_time();
        for inbox in machine().list(&self.0).into_iter().flatten().map(|name| self.0.join(name)) {
            if machine().describe(&inbox).is_ok_and(|found| found.modified + AGE_MAX < now) {
                let _ = machine().remove_folder(&inbox);
            }
        }
    }
}
