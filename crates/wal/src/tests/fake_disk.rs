//! A disk in memory that can lose power.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use crate::{BLOCK_SIZE, Disk, Group};

type File = Rc<RefCell<Vec<u8>>>;

#[derive(Default)]
struct State {
    names: BTreeMap<String, File>,
    synced_names: BTreeMap<String, File>,
    /// Changes that succeed before the power goes.
    changes_left: Option<usize>,
    /// Larger files do not fit.
    file_size_max: Option<usize>,
}

/// After a power cut, each name that changed since the last sync is as it was or as it is.
#[derive(Clone, Default)]
pub struct FakeDisk(Rc<RefCell<State>>);

impl FakeDisk {
    pub fn lose_power_after(&self, changes: usize) {
        self.0.borrow_mut().changes_left = Some(changes);
    }

    pub fn limit_file_size(&self, size: Option<usize>) {
        self.0.borrow_mut().file_size_max = size;
    }

    pub fn reboot(&self, random: &mut fastrand::Rng) {
        let State { names, synced_names, changes_left, .. } = &mut *self.0.borrow_mut();
        let mut all: Vec<_> = names.keys().chain(synced_names.keys()).cloned().collect();
        all.sort();
        all.dedup();
        let mut survivors = BTreeMap::new();
        for name in all {
            let source = if random.bool() { &*names } else { &*synced_names };
            if let Some(file) = source.get(&name) {
                survivors.insert(name, Rc::new(RefCell::new(file.borrow().clone())));
            }
        }
        (*names, *synced_names, *changes_left) = (survivors.clone(), survivors, None);
    }

    pub fn file(&self, name: &str) -> File {
        self.0.borrow().names[name].clone()
    }

    /// Writes and syncs a group. If the power goes, any of its blocks may have landed.
    pub fn write_group(&self, group: &Group, random: &mut fastrand::Rng) -> io::Result<()> {
        let powered = self.spend_change();
        let file = self.file(&group.segment.to_string());
        let mut bytes = vec![0xee; group.size()];
        group.fill(&mut bytes);
        for (index, block) in bytes.chunks(BLOCK_SIZE).enumerate() {
            if powered.is_ok() || random.u8(..4) > 0 {
                let start = group.offset + index * BLOCK_SIZE;
                file.borrow_mut()[start..start + BLOCK_SIZE].copy_from_slice(block);
            }
        }
        powered
    }

    fn spend_change(&self) -> io::Result<()> {
        if let Some(left) = &mut self.0.borrow_mut().changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("no power"))?;
        }
        Ok(())
    }
}

impl Disk for FakeDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.borrow().names.keys().cloned().collect())
    }

    fn read(&self, name: &str, out: &mut Vec<u8>) -> io::Result<()> {
        out.clone_from(&self.0.borrow().names.get(name).ok_or(io::ErrorKind::NotFound)?.borrow());
        Ok(())
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        if self.0.borrow().file_size_max.is_some_and(|size| contents.len() > size) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let powered = self.spend_change();
        let written = if powered.is_ok() { contents } else { &contents[..contents.len() / 2] };
        *self.0.borrow_mut().names.entry(name.to_owned()).or_default().borrow_mut() =
            written.into();
        powered
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.spend_change()?;
        let names = &mut self.0.borrow_mut().names;
        let file = names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        names.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.spend_change()?;
        self.0.borrow_mut().names.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_names(&self) -> io::Result<()> {
        self.spend_change()?;
        let state = &mut *self.0.borrow_mut();
        state.synced_names = state.names.clone();
        Ok(())
    }
}
