//! How far each duplication has come, and the hold that this gives it on old versions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_schema::Table;
use millrace_storage::Place;
use serde::{Deserialize, Serialize};

use super::{Backlog, Marks, Received, SITES_FOLDER};
use crate::delta::{Operation, now_millis};
use crate::{DeltaLog, DeltaTable, TableError};

const FORMAT_VERSION: u32 = 1;

fn path() -> String {
    format!("{SITES_FOLDER}/pins.json")
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pin {
    /// All up to this version has been shipped or, for a copy, is being shipped.
    pub version: u64,
    /// The last version that the target took, after which there was nothing for it. `None` in a copy.
    pub confirmed: Option<u64>,
    /// Those of `version`.
    pub marks: Marks,
    /// Where the target was when the copy began.
    copied_onto: Option<u64>,
    /// The target has been found ahead. Not even a copy may go to it.
    is_stopped: bool,
    size_max: u64,
    /// Nothing that it lacks is older.
    behind_since: i64,
}

impl Pin {
    fn is_over_cap(&self, now: Marks) -> bool {
        self.confirmed.is_some() && now.written.saturating_sub(self.marks.written) > self.size_max
    }
}

/// By the names of their duplications.
#[derive(Serialize, Deserialize)]
pub(super) struct Pins {
    format: u32,
    pins: BTreeMap<String, Pin>,
}

impl Default for Pins {
    fn default() -> Self {
        Self { format: FORMAT_VERSION, pins: BTreeMap::new() }
    }
}

impl Pins {
    pub fn open(log: &DeltaLog) -> Result<Self, TableError> {
        let Some(json) = log.folder.at(path(), Place::read_if_there)? else {
            return Ok(Self::default());
        };
        let pins =
            serde_json::from_slice(&json).ok().filter(|pins: &Self| pins.format == FORMAT_VERSION);
        pins.ok_or_else(|| {
            TableError::unusable(&log.folder.path(path()), "it is damaged, or of a later format")
        })
    }

    fn store(&self, log: &DeltaLog) -> Result<(), TableError> {
        let json = serde_json::to_vec(self).expect("it is plain data");
        log.folder.at(path(), |place| place.put(json))?;
        log.folder.sync(SITES_FOLDER)
    }

    pub fn is_empty(&self) -> bool {
        self.pins.is_empty()
    }

    pub fn has_copy(&self) -> bool {
        self.pins.values().any(|pin| pin.confirmed.is_none())
    }

    pub fn have_shipped(&self, version: u64) -> bool {
        !self.has_copy() && self.pins.values().all(|pin| pin.version >= version)
    }

    /// A commit after these marks has something to ship.
    pub fn handle_writing(&mut self, before: Marks) {
        let level = self
            .pins
            .values_mut()
            .filter(|pin| pin.confirmed.is_some() && pin.marks.written == before.written);
        level.for_each(|pin| pin.behind_since = now_millis());
    }
}

/// What a duplication knows of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// As the target last said.
    pub received: Option<Received>,
    /// No version after that one, up to this, has anything for the target.
    pub passed: u64,
    /// When the last shipment was planned.
    pub planned_at: i64,
    /// The log has turned out not to have what the target lacks.
    pub needs_copy: bool,
}

/// How far one duplication is behind.
#[derive(Clone, Debug)]
pub struct Lag {
    /// Its name.
    pub duplication: String,
    /// Of the commits that it has yet to ship.
    pub bytes: u64,
    /// Its next shipment is a copy.
    pub needs_copy: bool,
    behind_since: i64,
}

impl Lag {
    /// The age of the oldest commit that the target lacks.
    pub fn age(&self) -> Duration {
        let is_behind = self.bytes > 0 || self.needs_copy;
        Duration::from_millis(if is_behind {
            (now_millis() - self.behind_since).max(0) as u64
        } else {
            0
        })
    }
}

impl DeltaTable {
    /// One for each duplication.
    pub fn lags(&self) -> Vec<Lag> {
        let now = self.log.marks().unwrap_or_default();
        let lag = |(name, pin): (&String, &Pin)| Lag {
            duplication: name.clone(),
            bytes: now.written.saturating_sub(pin.marks.written),
            needs_copy: pin.confirmed.is_none() || self.has_lapsed(pin),
            behind_since: pin.behind_since,
        };
        self.sites.pins.pins.iter().map(lag).collect()
    }

    fn has_lapsed(&self, pin: &Pin) -> bool {
        pin.version < self.log.oldest_version()
            || self.log.marks().is_none_or(|now| pin.is_over_cap(now))
    }

    /// A pin holds back no more than its cap, nor more than the disk has free.
    pub(crate) fn oldest_needed_version(&self) -> Result<u64, TableError> {
        let Some(now) = self.log.marks().filter(|_| !self.sites.pins.is_empty()) else {
            return Ok(u64::MAX);
        };
        let free_space = self.log.folder.at("", Place::free_space)?;
        let holds = |pin: &&Pin| {
            let held = now.weight.saturating_sub(pin.marks.weight);
            !pin.is_stopped && !self.has_lapsed(pin) && held <= pin.size_max.min(free_space)
        };
        Ok(self
            .sites
            .pins
            .pins
            .values()
            .filter(holds)
            .map(|pin| pin.version)
            .min()
            .unwrap_or(u64::MAX))
    }

    /// Stores a duplication's progress, and returns what it has to ship next. That is a copy at first,
    /// and whenever it is more than `size_max` behind. The inner error leaves this fit for further use.
    pub fn backlog(
        &mut self,
        table: &Arc<Table>,
        duplication: &str,
        size_max: u64,
        progress: Progress,
    ) -> Result<Result<Backlog, TableError>, TableError> {
        self.refresh(table)?;
        if self.awaits_replica(table) {
            return Ok(Err(TableError::AwaitsReplica));
        }
        self.catch_up(table)?;
        let stored = self.sites.pins.pins.get(duplication).copied();
        if stored.is_some_and(|pin| pin.is_stopped) {
            return Ok(Err(TableError::TargetAhead));
        }
        let kept =
            stored.filter(|pin| pin.version >= self.log.oldest_version() && !progress.needs_copy);
        let moved = match kept.map(|pin| self.moved(pin, progress)).transpose() {
            Ok(moved) => moved.flatten().filter(|pin| !self.has_lapsed(pin)),
            Err(TableError::TargetAhead) => {
                self.sites
                    .pins
                    .pins
                    .entry(duplication.into())
                    .and_modify(|pin| pin.is_stopped = true);
                return self.sites.pins.store(&self.log).map(|()| Err(TableError::TargetAhead));
            }
            Err(error) => return Ok(Err(error)),
        };
        let pin = match moved {
            Some(pin) => pin,
            None => {
                self.take_twins()?;
                self.commit_files(table, Operation::Append, None)?;
                let (version, marks) = (self.log.version(), self.log.marks().unwrap_or_default());
                let behind_since = stored.map_or_else(now_millis, |pin| pin.behind_since);
                let (confirmed, copied_onto) =
                    (None, progress.received.map(|received| received.version));
                Pin {
                    version,
                    confirmed,
                    marks,
                    copied_onto,
                    is_stopped: false,
                    size_max,
                    behind_since,
                }
            }
        };
        if stored
            .is_none_or(|stored| (stored.version, stored.confirmed) != (pin.version, pin.confirmed))
        {
            self.sites.pins.pins.insert(duplication.into(), pin);
            self.sites.pins.store(&self.log)?;
        }
        Ok(Ok(Backlog::new(self, table, pin, progress.received)))
    }

    /// `None` if the target lacks what it once had.
    fn moved(&self, pin: Pin, progress: Progress) -> Result<Option<Pin>, TableError> {
        let confirmed = progress.received.map(|received| received.version);
        let version = match progress.received {
            Some(_) if confirmed == pin.confirmed => pin.version.max(progress.passed),
            Some(Received { version, seen })
                if version >= pin.version
                    && (confirmed != pin.copied_onto || seen == pin.marks.highest) =>
            {
                let is_ours =
                    version <= self.log.version() && self.marks_at(version, pin)?.highest == seen;
                is_ours.then_some(version).ok_or(TableError::TargetAhead)?
            }
            _ => return Ok(Some(pin).filter(|pin| pin.confirmed.is_none())),
        };
        let behind_since = pin.behind_since.max(progress.planned_at);
        Ok(Some(Pin {
            version,
            confirmed,
            marks: self.marks_at(version, pin)?,
            behind_since,
            copied_onto: None,
            ..pin
        }))
    }

    /// Another program's commits have none of their own.
    fn marks_at(&self, version: u64, earlier: Pin) -> Result<Marks, TableError> {
        for version in (earlier.version + 1..=version).rev() {
            let commit = self.log.folder.recall_commit(version)?;
            if let Some(marks) = Marks::read(|name| commit.mark(name)) {
                return Ok(marks);
            }
        }
        Ok(earlier.marks)
    }

    /// Ends a duplication's hold.
    pub fn unpin(&mut self, duplication: &str) -> Result<(), TableError> {
        match self.sites.pins.pins.remove(duplication) {
            Some(_) => self.sites.pins.store(&self.log),
            None => Ok(()),
        }
    }
}
