//! From a checkpoint and the commits after it to the latest version.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::DeltaLog;
use super::actions::{Action, Add, Txn};
use super::definition::{Metadata, Protocol};
use crate::files::{Files, LiveFile};
use crate::reader::count_rows;
use crate::{TableError, TableFolder};

/// The latest action about each thing.
#[derive(Default)]
pub(super) struct Replay {
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
    pub txns: BTreeMap<String, Txn>,
    /// By path, with their places in the log.
    adds: HashMap<String, (usize, Arc<Add>)>,
    action_count: usize,
}

impl Replay {
    pub fn run(
        folder: &TableFolder,
        checkpoint: Option<u64>,
        last: u64,
    ) -> Result<Self, TableError> {
        let mut replay = Self::default();
        if let Some(version) = checkpoint {
            folder.read_checkpoint(version, |action| replay.apply(action))?;
        }
        for version in checkpoint.map_or(0, |version| version + 1)..=last {
            folder.read_commit(version)?.into_iter().for_each(|action| replay.apply(action));
        }
        Ok(replay)
    }

    /// To go on from a log that has no uncommitted files.
    pub fn after(log: &DeltaLog) -> Self {
        let adds = log.files.iter().enumerate();
        Self {
            protocol: Some(log.protocol.clone()),
            metadata: Some(log.metadata.clone()),
            txns: log.txns.clone(),
            adds: adds
                .map(|(at, (_, file))| (file.add.path.clone(), (at, file.add.clone())))
                .collect(),
            action_count: log.files.len(),
        }
    }

    pub fn apply(&mut self, action: Action) {
        self.action_count += 1;
        self.protocol = action.protocol.or(self.protocol.take());
        self.metadata = action.meta_data.or(self.metadata.take());
        self.txns.extend(action.txn.map(|txn| (txn.app_id.clone(), txn)));
        self.adds.extend(action.add.map(|add| (add.path.clone(), (self.action_count, add.into()))));
        // A commit may first add a file with its new vector, and then remove it with the old.
        if let Some(remove) = action.remove
            && let Some((_, add)) = self.adds.get(&remove.path)
            && add.deletion_vector == remove.deletion_vector
        {
            self.adds.remove(&remove.path);
        }
    }

    /// The live files, oldest first, with their masks.
    pub fn take_files(&mut self, folder: &TableFolder, known: &Files) -> Result<Files, TableError> {
        let mut adds: Vec<_> = std::mem::take(&mut self.adds).into_values().collect();
        adds.sort_by_key(|(place, add)| (add.modification_time, *place));
        let open = |(_, add): (_, Arc<Add>)| {
            let same = known.named(&add.path).filter(|file| Arc::ptr_eq(&file.add, &add));
            same.cloned().map_or_else(|| LiveFile::open(folder, add), Ok)
        };
        adds.into_iter().map(open).collect::<Result<_, _>>().map(Files::committed)
    }
}

impl LiveFile {
    /// Reads its mask.
    pub fn open(folder: &TableFolder, add: Arc<Add>) -> Result<Self, TableError> {
        let mask = add.deletion_vector.as_ref().map(|vector| vector.read(folder)).transpose()?;
        let rows = count_rows(folder, &add)?;
        Ok(Self { add, rows, mask: mask.unwrap_or_default().into() })
    }
}
