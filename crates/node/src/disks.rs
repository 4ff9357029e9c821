//! The free space on the node's disks, without waiting for one that hangs.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use millrace_core::lock;
use millrace_machine::machine;

use crate::Config;
use crate::cluster::Role;
use crate::runtime::blocking_pool::BlockingPool;
use crate::runtime::within;
use crate::status::DiskStatus;

const WAIT_MAX: Duration = Duration::from_millis(200);

pub(crate) struct Disks {
    /// Each with its use.
    folders: Vec<(&'static str, PathBuf)>,
    last: Mutex<Vec<DiskStatus>>,
    is_measuring: AtomicBool,
}

impl Disks {
    pub fn new(config: &Config, role: &Role) -> Arc<Self> {
        let warehouse = config.warehouse.clone().filter(|_| !config.has_remote_warehouse());
        let folders = [("data", config.data_dir.clone())]
            .into_iter()
            .chain(warehouse.map(|path| ("warehouse", path)));
        // An owner's are those of its node.
        let folders = folders.filter(|_| role.ownership().is_none()).collect();
        Self { folders, last: Mutex::default(), is_measuring: false.into() }.into()
    }

    /// As they were last, if that takes long.
    pub async fn measure(self: &Arc<Self>, pool: &BlockingPool) -> Vec<DiskStatus> {
        if !self.is_measuring.swap(true, Ordering::Acquire) {
            let this = self.clone();
            within(WAIT_MAX, pool.run(move || this.update())).await;
        }
        lock(&self.last).clone()
    }

    fn update(&self) {
        let measure = |(name, path): &(&str, PathBuf)| {
            let space = machine().space(path).ok()?;
            Some(DiskStatus {
                name: (*name).into(),
                free_bytes: space.free,
                total_bytes: space.total,
            })
        };
        let all = self.folders.iter().filter_map(measure).collect();
        *lock(&self.last) = all;
        self.is_measuring.store(false, Ordering::Release);
    }
}
