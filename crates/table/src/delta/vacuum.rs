//! Frees what no kept version needs.
//!
//! The log keeps every version from one checkpoint on, the latest that is older than the retention.
//! A file goes with the commit that removed it. So every version in the log can be read, nothing
//! needs remembering between runs, and a file that was never committed, such as a prepared
//! transaction's, is never touched.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Component, Path};
use std::time::{Duration, Instant, SystemTime};

use millrace_machine::machine;
use millrace_storage::{DRAFT_PREFIX, Place};

use super::DeltaLog;
use super::actions::Add;
use super::deletion_vector::is_own_file_name;
use super::log_folder::{LOG_FOLDER, checkpoint_name, commit_name};
use crate::sites::SITES_FOLDER;
use crate::upkeep::Pacer;
use crate::{TableError, TableFolder};

/// Runs beside commits.
pub(crate) struct Vacuum {
    folder: TableFolder,
    /// The commits to read.
    versions: RangeInclusive<u64>,
    work: Work,
}

enum Work {
    /// Forgets the versions before the last one, which has a checkpoint.
    Expire { checkpoints: Vec<u64>, live: BTreeSet<String> },
    /// Removes those of these files that no commit has had.
    Sweep(BTreeSet<String>),
}

/// Another program may name a file by its full path.
fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Files that a crash may have left.
pub struct Orphans {
    suspects: BTreeSet<String>,
    /// By then, a commit that was on its way has landed or never will.
    due: Instant,
}

impl Orphans {
    /// Finds the files of this writer's earlier runs, except `staged`. This run has written none.
    pub fn find(folder: &TableFolder, staged: &[Add], grace: Duration) -> Result<Self, TableError> {
        let is_own =
            |name: &String| folder.wrote(name) || folder.node.is_none() && is_own_file_name(name);
        let mut suspects: BTreeSet<_> = folder.list("")?.into_iter().filter(is_own).collect();
        staged.iter().for_each(|add| _ = suspects.remove(&add.path));
        for inner in [LOG_FOLDER, SITES_FOLDER].into_iter().filter(|_| folder.node.is_none()) {
            let drafts =
                folder.list(inner)?.into_iter().filter(|name| name.starts_with(DRAFT_PREFIX));
            suspects.extend(drafts.map(|name| format!("{inner}/{name}")));
        }
        Ok(Self { suspects, due: machine().now() + grace })
    }

    /// Whether its grace is over.
    pub fn is_due(&self) -> bool {
        machine().now() >= self.due
    }

    /// Removes those that no kept version has.
    pub fn sweep(self, log: &DeltaLog) -> Result<(), TableError> {
        log.plan_sweep(self).map_or(Ok(()), |sweep| sweep.run(&mut Pacer::new(None)).map(drop))
    }
}

impl DeltaLog {
    fn live_names(&self) -> BTreeSet<String> {
        let paths = self.files.iter().flat_map(|(_, file)| file.add.files_named());
        paths.map(|path| last_part(&path).to_owned()).collect()
    }

    /// `None` if the latest version has them all.
    pub(crate) fn plan_sweep(&self, Orphans { mut suspects, .. }: Orphans) -> Option<Vacuum> {
        self.live_names().iter().for_each(|name| _ = suspects.remove(name));
        (!suspects.is_empty()).then(|| Vacuum {
            folder: self.folder.clone(),
            versions: self.oldest_version..=self.version,
            work: Work::Sweep(suspects),
        })
    }

    /// Whether every version but the latest is gone.
    pub(crate) fn is_vacuumed(&self) -> bool {
        self.oldest_version == self.version
    }

    /// The vacuum that is due, if one is. A quiet table gets the checkpoint that one will need.
    pub(crate) fn plan_vacuum(
        &mut self,
        retention: Duration,
        oldest_needed: u64,
    ) -> Result<Option<Vacuum>, TableError> {
        let now = machine().wall_time();
        let age = |time: SystemTime| now.duration_since(time).unwrap_or_default();
        if self.unchecked_since.is_some_and(|since| age(since) >= retention / 8) {
            self.write_checkpoint()?;
        }
        // Waiting a little longer lets one vacuum do the work of many.
        let first = self.checkpoints.iter().find(|&&(version, _)| version > self.oldest_version);
        if first.is_none_or(|&(_, written)| age(written) < retention + retention / 16) {
            return Ok(None);
        }
        let expired = self.checkpoints.iter().take_while(|&&(version, written)| {
            age(written) >= retention && version <= oldest_needed
        });
        let mut checkpoints: Vec<_> = expired.map(|&(version, _)| version).collect();
        Ok(checkpoints.pop().filter(|&kept| kept > self.oldest_version).map(|kept| Vacuum {
            folder: self.folder.clone(),
            versions: self.oldest_version..=kept,
            work: Work::Expire { checkpoints, live: self.live_names() },
        }))
    }

    /// A vacuum has left `oldest_version` the oldest.
    pub(crate) fn handle_vacuumed(&mut self, oldest_version: u64) {
        self.oldest_version = self.oldest_version.max(oldest_version);
        self.checkpoints.retain(|&(version, _)| version >= oldest_version);
    }
}

impl Vacuum {
    /// Returns the oldest version that is left.
    pub fn run(self, pacer: &mut Pacer<'_>) -> Result<u64, TableError> {
        let Self { folder, versions, work } = self;
        let (first, last) = (*versions.start(), *versions.end());
        match work {
            Work::Sweep(mut suspects) => {
                for version in versions {
                    for path in removed_by(&folder, version)? {
                        suspects.remove(last_part(&path));
                    }
                    pacer.step()?;
                }
                folder.discard_all(suspects);
                Ok(first)
            }
            Work::Expire { checkpoints, mut live } => {
                // Files share the file of their vectors, and a restore brings old files back.
                folder.read_checkpoint(last, |action| {
                    let paths = action.add.iter().flat_map(Add::files_named);
                    live.extend(paths.map(|path| last_part(&path).to_owned()));
                })?;
                let is_inside = |path: &str| {
                    Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
                };
                folder.discard_all(checkpoints.into_iter().map(checkpoint_name));
                // The last goes first: once it is the oldest, no later vacuum may come for its files.
                for version in std::iter::once(last).chain(first..last) {
                    let garbage = removed_by(&folder, version)?.into_iter();
                    folder.discard_all(
                        garbage.filter(|path| is_inside(path) && !live.contains(last_part(path))),
                    );
                    if version < last {
                        // A gap would let a writer that is far behind take its version for the latest.
                        folder.at(commit_name(version), Place::remove)?;
                    }
                    pacer.step()?;
                }
                Ok(last)
            }
        }
    }
}

/// None for a commit that has been cleaned up already.
fn removed_by(folder: &TableFolder, version: u64) -> Result<BTreeSet<String>, TableError> {
    let actions = folder.find_commit(version)?.unwrap_or_default();
    Ok(actions
        .iter()
        .flat_map(|action| &action.remove)
        .flat_map(|each| each.files_named())
        .collect())
}
