//! One table's Delta Lake log.

mod actions;
mod checkpoint;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use millrace_core::Stamp;
use millrace_schema::Table;
use serde_json::json;
use uuid::Uuid;

pub use self::actions::Add;
use self::actions::{Action, Metadata, Protocol, Subject, Txn, now_millis};
use self::checkpoint::CheckpointWriter;
use crate::TableError;
use crate::data_file::{DataFile, is_data_file_name, sync_folder};

const LOG_FOLDER: &str = "_delta_log";
/// The `txn` action under this name holds the table's position.
const APP_ID: &str = "millrace";
const DRAFT_PREFIX: &str = ".millrace-draft-";
const COMMITS_PER_CHECKPOINT_MIN: u64 = 20;
/// A checkpoint lists every file. Spacing them by this ratio keeps their cost per commit level.
const CHECKPOINT_FILES_PER_COMMIT: u64 = 50;

/// The head of a table's log. It keeps counts, not lists, so its size does not grow with the table.
///
/// After any error, drop it and open the log again: the commit may or may not have landed, and
/// [`Self::position`] then tells which.
pub struct DeltaLog {
    root: PathBuf,
    version: u64,
    checkpoint_version: Option<u64>,
    metadata: Metadata,
    column_count: usize,
    position: Stamp,
    file_count: u64,
    row_count: u64,
}

impl DeltaLog {
    fn empty(root: &Path, table: &Table) -> Self {
        let root = root.to_owned();
        Self {
            root,
            version: 0,
            checkpoint_version: None,
            metadata: Metadata::of(table),
            column_count: table.spec.columns.len(),
            position: Stamp::ZERO,
            file_count: 0,
            row_count: 0,
        }
    }

    /// Commits version 0 of `table` in the existing, empty folder `root`.
    pub fn create(root: &Path, table: &Table) -> Result<Self, TableError> {
        let log = Self::empty(root, table);
        fs::create_dir(log.folder()).map_err(TableError::at(&log.folder()))?;
        sync_folder(root)?;
        let protocol = Action { protocol: Some(Protocol::of(table)), ..Action::default() };
        let metadata = Action { meta_data: Some(log.metadata.clone()), ..Action::default() };
        log.write_commit(0, &[Action::commit_info("CREATE TABLE"), protocol, metadata])?;
        Ok(log)
    }

    /// Reads the log in `root`, and checks that it is still that of `table`.
    pub fn open(root: &Path, table: &Table) -> Result<Self, TableError> {
        let mut log = Self::empty(root, table);
        let folder = log.folder();
        // A commit that a crashed process left may be readable without being durable.
        sync_folder(&folder)?;
        for name in list(&folder)? {
            match name.split_once('.').map(|(number, kind)| (number.parse::<u64>(), kind)) {
                Some((Ok(version), "json")) => log.version = log.version.max(version),
                Some((Ok(version), "checkpoint.parquet")) => {
                    log.checkpoint_version = log.checkpoint_version.max(Some(version));
                }
                _ => {}
            }
        }
        log.version = log.version.max(log.checkpoint_version.unwrap_or(0));

        let (mut protocol, mut metadata, mut position) = (None, None, Stamp::ZERO);
        let (mut file_count, mut row_count) = (0, 0);
        log.for_each_live_action(|action| {
            protocol = protocol.take().or(action.protocol);
            metadata = metadata.take().or(action.meta_data);
            if let Some(txn) = action.txn.filter(|txn| txn.app_id == APP_ID) {
                position = Stamp(txn.version as u64);
            }
            if let Some(add) = action.add {
                (file_count, row_count) = (file_count + 1, row_count + add.rows());
            }
            Ok(())
        })?;
        let unusable = |cause| TableError::unusable(&folder, cause);
        let metadata = metadata.filter(|found| found.id == log.metadata.id);
        let metadata = metadata.ok_or_else(|| unusable("this is the log of another table"))?;
        let column_count = metadata
            .columns_shared_with(table)
            .ok_or_else(|| unusable("another program changed the columns"))?;
        if !protocol.is_some_and(|protocol| protocol.is_writable()) {
            return Err(unusable(
                "another program turned on a Delta feature that Millrace does not write",
            ));
        }
        Ok(Self { metadata, column_count, position, file_count, row_count, ..log })
    }

    /// The latest version.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The table holds every write stamped up to this, and no later one.
    pub fn position(&self) -> Stamp {
        self.position
    }

    /// The number of data files.
    pub fn file_count(&self) -> u64 {
        self.file_count
    }

    /// The number of rows.
    pub fn row_count(&self) -> u64 {
        self.row_count
    }

    /// Adds durable files and moves the position, in one version, along with the columns that
    /// `table` has gained. Never replaces a commit.
    pub fn commit(
        &mut self,
        table: &Table,
        files: &[Add],
        position: Stamp,
    ) -> Result<(), TableError> {
        // If another program has gone on and cleaned up, the next version is free but in the past.
        if !self.commit_path(self.version).exists() && !self.checkpoint_path(self.version).exists()
        {
            return Err(TableError::unusable(
                &self.commit_path(self.version),
                "the last commit is gone",
            ));
        }
        for file in files {
            // A commit that names a missing file would make the whole table unreadable.
            let path = self.root.join(&file.path);
            fs::metadata(&path).map_err(TableError::at(&path))?;
        }
        let txn = Txn {
            app_id: APP_ID.into(),
            version: position.0 as i64,
            last_updated: Some(now_millis()),
        };
        let mut actions = vec![
            Action::commit_info("STREAMING UPDATE"),
            Action { txn: Some(txn), ..Action::default() },
        ];
        actions.extend(
            files.iter().map(|file| Action { add: Some(file.clone()), ..Action::default() }),
        );
        if table.spec.columns.len() > self.column_count {
            (self.metadata, self.column_count) =
                (self.metadata.with_columns_of(table), table.spec.columns.len());
            actions.push(Action { meta_data: Some(self.metadata.clone()), ..Action::default() });
        }
        self.write_commit(self.version + 1, &actions)?;
        self.version += 1;
        self.position = position;
        self.file_count += files.len() as u64;
        self.row_count += files.iter().map(Add::rows).sum::<u64>();
        Ok(())
    }

    /// The paths of the data files, oldest first.
    pub fn data_files(&self) -> Result<Vec<PathBuf>, TableError> {
        let mut files = Vec::new();
        self.for_each_live_action(|action| {
            files.extend(action.add.map(|add| self.root.join(add.path)));
            Ok(())
        })?;
        files.reverse();
        Ok(files)
    }

    /// Whether enough commits have come since the last checkpoint.
    pub fn is_checkpoint_due(&self) -> bool {
        let spacing = COMMITS_PER_CHECKPOINT_MIN.max(self.file_count / CHECKPOINT_FILES_PER_COMMIT);
        self.version >= self.checkpoint_version.unwrap_or(0) + spacing
    }

    /// Writes a checkpoint of the latest version, so that readers can skip the commits before it.
    pub fn write_checkpoint(&mut self) -> Result<(), TableError> {
        let mut action_count = 0;
        self.publish(&self.checkpoint_path(self.version), fs::rename, |file| {
            let mut writer = CheckpointWriter::new(file)?;
            self.for_each_live_action(|action| writer.push(&action))?;
            action_count = writer.finish()?;
            Ok(())
        })?;
        self.checkpoint_version = Some(self.version);
        let pointer = json!({ "version": self.version, "size": action_count }).to_string();
        let path = self.folder().join("_last_checkpoint");
        self.publish(&path, fs::rename, |mut file| {
            file.write_all(pointer.as_bytes()).map_err(TableError::at(&path))
        })
    }

    /// Removes what a crash left: drafts, and our data files that neither the log nor `staged`
    /// names. Nothing may be writing to the table. Returns how many files there were.
    pub fn remove_orphans(&self, staged: &[Add]) -> Result<usize, TableError> {
        let mut orphans: HashSet<_> =
            list(&self.root)?.into_iter().filter(|name| is_data_file_name(name)).collect();
        for file in staged {
            orphans.remove(&file.path);
        }
        self.for_each_live_action(|action| {
            if let Some(Subject::File(path)) = action.subject() {
                // Another program may have written the path in full.
                orphans.remove(path.rsplit('/').next().unwrap_or_default());
            }
            Ok(())
        })?;
        let drafts =
            list(&self.folder())?.into_iter().filter(|name| name.starts_with(DRAFT_PREFIX));
        let paths = orphans
            .iter()
            .map(|name| self.root.join(name))
            .chain(drafts.map(|name| self.folder().join(name)));
        Ok(paths.inspect(|path| DataFile::discard(path)).count())
    }

    fn folder(&self) -> PathBuf {
        self.root.join(LOG_FOLDER)
    }

    fn commit_path(&self, version: u64) -> PathBuf {
        self.folder().join(format!("{version:020}.json"))
    }

    fn checkpoint_path(&self, version: u64) -> PathBuf {
        self.folder().join(format!("{version:020}.checkpoint.parquet"))
    }

    /// Visits the latest action about each subject. Memory grows only with the commits since
    /// the last checkpoint.
    fn for_each_live_action(
        &self,
        mut visit: impl FnMut(Action) -> Result<(), TableError>,
    ) -> Result<(), TableError> {
        let mut seen = HashSet::default();
        for version in
            (self.checkpoint_version.map_or(0, |version| version + 1)..=self.version).rev()
        {
            let path = self.commit_path(version);
            for action in parse_actions(&fs::read(&path).map_err(TableError::at(&path))?, &path) {
                let action = action?;
                if action.subject().is_some_and(|subject| seen.insert(subject)) {
                    visit(action)?;
                }
            }
        }
        let Some(version) = self.checkpoint_version else { return Ok(()) };
        checkpoint::read(&self.checkpoint_path(version), |action| {
            let is_live = action.subject().is_some_and(|subject| !seen.contains(&subject));
            if is_live { visit(action) } else { Ok(()) }
        })
    }

    fn write_commit(&self, version: u64, actions: &[Action]) -> Result<(), TableError> {
        let line = |action| serde_json::to_string(action).expect("an action is plain data") + "\n";
        let text: String = actions.iter().map(line).collect();
        let path = self.commit_path(version);
        // A link, unlike a rename, fails if another writer has taken the version.
        self.publish(&path, fs::hard_link, |mut file| {
            file.write_all(text.as_bytes()).map_err(TableError::at(&path))
        })
    }

    /// Gives a file its name only once it is whole and durable.
    fn publish(
        &self,
        path: &Path,
        give_name: fn(PathBuf, PathBuf) -> std::io::Result<()>,
        write: impl FnOnce(&File) -> Result<(), TableError>,
    ) -> Result<(), TableError> {
        let draft = self.folder().join(format!("{DRAFT_PREFIX}{}", Uuid::new_v4()));
        let file = File::create_new(&draft).map_err(TableError::at(&self.folder()))?;
        let named = write(&file).and_then(|()| {
            file.sync_data()
                .and_then(|()| give_name(draft.clone(), path.to_owned()))
                .map_err(TableError::at(path))
        });
        DataFile::discard(&draft);
        named.and_then(|()| sync_folder(&self.folder()))
    }
}

fn list(folder: &Path) -> Result<Vec<String>, TableError> {
    let names = fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    });
    names.map_err(TableError::at(folder))
}

fn parse_actions(lines: &[u8], path: &Path) -> impl Iterator<Item = Result<Action, TableError>> {
    let actions = serde_json::Deserializer::from_slice(lines).into_iter();
    actions.map(move |action| action.map_err(|error| TableError::unusable(path, error)))
}
