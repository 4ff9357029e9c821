//! One table's Delta Lake log.

mod actions;
mod checkpoint;
mod definition;
mod deletion_vector;
mod log_folder;
mod recall;
mod replay;
mod term;
mod vacuum;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow_array::RecordBatch;
use millrace_core::{NodeId, Stamp};
use millrace_machine::machine;
use millrace_schema::Table;
use millrace_storage::Place;
use serde_json::json;

pub use self::actions::Add;
pub(crate) use self::actions::Operation;
use self::actions::{Action, Txn};
use self::checkpoint::CheckpointWriter;
use self::definition::{Metadata, Protocol};
use self::deletion_vector::VectorWriter;
use self::log_folder::{LOG_FOLDER, Listing, checkpoint_name, commit_name};
use self::replay::Replay;
pub use self::term::Term;
pub use self::vacuum::Orphans;
pub(crate) use self::vacuum::Vacuum;
use crate::files::Files;
use crate::reader::Reader;
use crate::sites::Note;
use crate::{DataFile, TableError, TableFolder, Totals};

/// The `txn` action under this name holds the table's position.
const APP_ID: &str = "millrace";
/// Followed by a node's id, it holds the position in that node's own log.
const NODE_APP_ID: &str = "millrace.node.";
/// No vacuum removes a version sooner than this after the next.
const RETENTION_MIN: Duration = Duration::from_secs(1);
const COMMITS_PER_CHECKPOINT_MIN: u64 = 20;
/// A checkpoint lists every file. Spacing them by this ratio keeps their cost per commit level.
const CHECKPOINT_FILES_PER_COMMIT: u64 = 50;

pub(crate) fn now_millis() -> i64 {
    (now_stamp().0 / 1_000_000) as i64
}

pub(crate) fn now_stamp() -> Stamp {
    Stamp::from(machine().wall_time())
}

/// The latest version of a table.
pub struct DeltaLog {
    pub(crate) folder: TableFolder,
    /// With the changes that the next commit is to make.
    pub(crate) files: Files,
    version: u64,
    /// Another program has left only the checkpoint of that version.
    lacks_commit: bool,
    /// Of its writer, in a cluster.
    pub(crate) term: Option<Term>,
    protocol: Protocol,
    metadata: Metadata,
    /// The bookmark for the next commit.
    pub(crate) next_bookmark: Option<String>,
    pub(crate) next_note: Option<Note>,
    /// By app id.
    txns: BTreeMap<String, Txn>,
    /// Those that the next commit is to store.
    changed_txns: BTreeSet<String>,
    /// The log has no commit before this one.
    oldest_version: u64,
    /// Each with the time at which it was written, oldest first.
    checkpoints: VecDeque<(u64, SystemTime)>,
    /// When the first commit after the last checkpoint was made, or found.
    unchecked_since: Option<SystemTime>,
}

impl DeltaLog {
    /// Commits version 0 of `table` in the empty `folder`.
    pub fn create(folder: &TableFolder, table: &Table) -> Result<(), TableError> {
        folder.at(LOG_FOLDER, Place::create_folder)?;
        let metadata = Metadata::of(table);
        let actions = [
            Action::commit_info(Operation::Create, true),
            Action {
                protocol: Some(Protocol::LEAST.raised_for(table, &metadata)),
                ..Action::default()
            },
            Action { meta_data: Some(metadata), ..Action::default() },
        ];
        match folder.write_commit(0, &actions)? {
            true => folder.sync(LOG_FOLDER),
            false => Err(TableError::unusable(&folder.path(LOG_FOLDER), "another table is there")),
        }
    }

    /// Reads the log in `folder`, and checks that it is still that of `table`.
    pub fn open(folder: &TableFolder, table: &Table) -> Result<Self, TableError> {
        Self::open_at(folder, table, None)
    }

    /// An earlier version is only for reading.
    pub(crate) fn open_at(
        folder: &TableFolder,
        table: &Table,
        version: Option<u64>,
    ) -> Result<Self, TableError> {
        // A commit that a crashed process left may be readable without being durable.
        folder.sync(LOG_FOLDER)?;
        let Listing { commits, checkpoints } = folder.list_log()?;
        let mut checked = checkpoints.iter().map(|&(version, _)| version);
        let latest = commits.last().copied().max(checked.clone().next_back());
        let version = version.or(latest).unwrap_or(0);
        let checkpoint = checked.rfind(|&each| each <= version);
        if checkpoint.is_none() && commits.first().is_some_and(|&first| first > 0) {
            let cause = "its first commits are gone, and it has no checkpoint in a single file";
            return Err(TableError::unusable(&folder.path(LOG_FOLDER), cause));
        }
        let replay = Replay::run(folder, checkpoint, version)?;
        Ok(Self {
            oldest_version: commits.first().copied().unwrap_or(version),
            lacks_commit: !commits.contains(&version),
            checkpoints: checkpoints.into(),
            unchecked_since: (version > checkpoint.unwrap_or(0)).then(|| machine().wall_time()),
            ..Self::replayed(folder, table, version, replay, &Files::default())?
        })
    }

    /// It knows nothing of earlier versions. Files that are among the `known` are not opened.
    fn replayed(
        folder: &TableFolder,
        table: &Table,
        version: u64,
        mut replay: Replay,
        known: &Files,
    ) -> Result<Self, TableError> {
        let unusable = |cause| TableError::unusable(&folder.path(LOG_FOLDER), cause);
        let metadata = replay.metadata.take().filter(|found| found.id == table.id.to_string());
        let metadata = metadata.ok_or_else(|| unusable("this is the log of another table"))?;
        if !metadata.fits(table) {
            return Err(unusable("another program changed the columns"));
        }
        let protocol = replay.protocol.take().filter(Protocol::is_writable).ok_or_else(|| {
            unusable("another program turned on a Delta feature that Millrace does not write")
        })?;
        Ok(Self {
            folder: folder.clone(),
            files: replay.take_files(folder, known)?,
            version,
            lacks_commit: false,
            term: None,
            protocol,
            metadata,
            next_bookmark: None,
            next_note: None,
            changed_txns: BTreeSet::new(),
            txns: replay.txns,
            oldest_version: version,
            checkpoints: VecDeque::new(),
            unchecked_since: None,
        })
    }

    /// The latest version.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The table holds every write stamped up to this, and no later one.
    pub fn position(&self) -> Stamp {
        self.mark(APP_ID).map_or(Stamp::ZERO, Stamp)
    }

    /// The same for the writes in the log of one of a cluster's nodes.
    pub fn position_of(&self, node: NodeId) -> Stamp {
        self.mark(&format!("{NODE_APP_ID}{node}")).map_or(Stamp::ZERO, Stamp)
    }

    /// For the next commit.
    pub(crate) fn set_position_of(&mut self, node: NodeId, position: Stamp) {
        self.set_mark(format!("{NODE_APP_ID}{node}"), position.0);
    }

    /// The number in the `txn` action of this name.
    pub(crate) fn mark(&self, name: &str) -> Option<u64> {
        self.txns.get(name).map(|txn| txn.version as u64)
    }

    /// Those whose names start so, each with the rest of its name.
    pub(crate) fn marks_after(&self, start: &'static str) -> impl Iterator<Item = (&str, u64)> {
        self.txns
            .iter()
            .filter_map(move |(name, txn)| Some((name.strip_prefix(start)?, txn.version as u64)))
    }

    /// For the next commit.
    pub(crate) fn set_mark(&mut self, name: String, value: u64) {
        let txn =
            Txn { app_id: name.clone(), version: value as i64, last_updated: Some(now_millis()) };
        self.changed_txns.insert(name.clone());
        self.txns.insert(name, txn);
    }

    /// The first that can still be read.
    pub(crate) fn oldest_version(&self) -> u64 {
        self.oldest_version
    }

    /// The version of the table's definition that its files go by. The catalog may be ahead.
    pub fn schema_version(&self) -> u32 {
        self.metadata.schema_version()
    }

    /// What a replica has stored with its last batch.
    pub fn bookmark(&self) -> Option<&str> {
        self.metadata.bookmark()
    }

    /// What its files hold.
    pub fn totals(&self) -> Totals {
        self.files.iter().map(|(_, file)| file).collect()
    }

    /// The same for each partition, by name. Files with rows of several come under `None`.
    pub fn partitions(&self) -> Vec<(Option<String>, Totals)> {
        let partitions = self.files.by_partition().into_iter();
        partitions
            .map(|(name, files)| (name.map(str::to_owned), files.into_iter().collect()))
            .collect()
    }

    /// Its rows in the columns of `table`, oldest file first. Strings may be views.
    pub fn scan<'a>(
        &'a self,
        table: &'a Table,
    ) -> impl Iterator<Item = Result<RecordBatch, TableError>> {
        let reader = Reader::new(&self.folder, &table.spec.columns, self.schema_version());
        self.files.iter().flat_map(move |(_, file)| {
            let (batches, error) = match reader.live_rows(file) {
                Ok(batches) => (Some(batches), None),
                Err(error) => (None, Some(Err(error))),
            };
            batches.into_iter().flatten().chain(error)
        })
    }

    pub(crate) fn takes_deletion_vectors(&self) -> bool {
        self.protocol.takes_deletion_vectors(&self.metadata)
    }

    /// Fails if rows may only be added.
    pub(crate) fn check_may_remove(&self) -> Result<(), TableError> {
        let cause = "another program set delta.appendOnly, so no row can be removed or replaced";
        if self.metadata.is_append_only() {
            Err(TableError::unusable(&self.folder.path(LOG_FOLDER), cause))
        } else {
            Ok(())
        }
    }

    /// Whether no other program has committed since it was read.
    pub(crate) fn is_current(&self) -> Result<bool, TableError> {
        // If one has gone on and cleaned up, the next version is free but in the past.
        Ok(!self.folder.has(commit_name(self.version + 1))? && self.is_kept()?)
    }

    /// Commits are removed in order, so while its own is there, so is any that came after it.
    fn is_kept(&self) -> Result<bool, TableError> {
        self.folder.has(if self.lacks_commit { checkpoint_name } else { commit_name }(self.version))
    }

    /// Makes one version of the changes to its files, the changes to `table`'s definition and the
    /// new position. Never replaces a commit.
    ///
    /// After an error it is of no further use. The commit may have landed, which opening the log
    /// again will show.
    pub(crate) fn commit(
        &mut self,
        table: &Table,
        operation: Operation,
        position: Option<Stamp>,
    ) -> Result<(), TableError> {
        let (data_change, only_adds) =
            (operation != Operation::Optimize, self.files.has_only_added());
        if data_change && !only_adds {
            self.check_may_remove()?;
        }
        let info = Action::commit_info(operation, only_adds && operation == Operation::Append);
        let mut actions = vec![info.with_note(self.next_note.take())];
        position.into_iter().for_each(|Stamp(stamp)| self.set_mark(APP_ID.into(), stamp));
        self.follow(table, &mut actions);

        let mut vectors = VectorWriter::new();
        let mut new_files = self.files.settle(|before, file| {
            actions.extend(before.map(|add| Action::remove(add, data_change)));
            let Some(file) = file else { return };
            let add = Arc::make_mut(&mut file.add);
            add.data_change = data_change;
            if !file.mask.is_empty() {
                Arc::make_mut(&mut file.mask).optimize();
                add.mask(vectors.push(&file.mask), file.rows);
            }
            actions.push(Action::add(add.clone()));
        });
        new_files.extend(vectors.finish(&self.folder)?);
        if !new_files.is_empty() {
            self.folder.sync("")?;
        }
        if !self.write_version(actions, new_files)? {
            let cause = "another program has committed, or the last commit is gone";
            return Err(TableError::unusable(&self.folder.path(LOG_FOLDER), cause));
        }
        Ok(())
    }

    /// Commits the actions with the marks that have changed. False if another writer came first.
    fn write_version(
        &mut self,
        mut actions: Vec<Action>,
        new_files: Vec<DataFile>,
    ) -> Result<bool, TableError> {
        let started = machine().now();
        if !self.is_kept()? {
            return Ok(false);
        }
        self.term.into_iter().for_each(|term| self.set_mark(term.app_id(), term.number()));
        let marks = std::mem::take(&mut self.changed_txns).into_iter();
        let marks =
            marks.map(|name| Action { txn: self.txns.get(&name).cloned(), ..Action::default() });
        actions.splice(1..1, marks);
        let written = self.folder.write_commit(self.version + 1, &actions);
        if matches!(written, Ok(true) | Err(TableError::InDoubt(_))) {
            new_files.into_iter().for_each(|file| drop(file.keep()));
        }
        if !written? {
            return Ok(false);
        }
        // While this process stood still, others may have gone on and vacuumed that very version.
        if machine().since(started) >= RETENTION_MIN && !self.is_kept().unwrap_or(false) {
            return Err(TableError::InDoubt("a commit took long, and the log has moved on".into()));
        }
        (self.version, self.lacks_commit) = (self.version + 1, false);
        self.unchecked_since.get_or_insert_with(|| machine().wall_time());
        self.folder.sync(LOG_FOLDER).map(|()| true)
    }

    fn follow(&mut self, table: &Table, actions: &mut Vec<Action>) {
        let bookmark = self.next_bookmark.take();
        if table.schema_version > self.schema_version() || bookmark.is_some() {
            bookmark.into_iter().for_each(|bookmark| self.metadata.set_bookmark(bookmark));
            self.metadata.follow(table);
            actions.push(Action { meta_data: Some(self.metadata.clone()), ..Action::default() });
            let raised = self.protocol.raised_for(table, &self.metadata);
            if raised != std::mem::replace(&mut self.protocol, raised.clone()) {
                actions.push(Action { protocol: Some(raised), ..Action::default() });
            }
        }
    }

    /// Writes a checkpoint if enough commits have come since the last, so that readers can skip them.
    pub(crate) fn checkpoint_if_due(&mut self) -> Result<(), TableError> {
        let spacing =
            COMMITS_PER_CHECKPOINT_MIN.max(self.files.len() as u64 / CHECKPOINT_FILES_PER_COMMIT);
        let last = self.checkpoints.back().map_or(0, |&(version, _)| version);
        if self.version >= last + spacing { self.write_checkpoint() } else { Ok(()) }
    }

    /// It has no tombstones. Only a vacuum reads those, and ours goes by the commits.
    fn write_checkpoint(&mut self) -> Result<(), TableError> {
        let mut writer = CheckpointWriter::new()?;
        writer.push(&Action { protocol: Some(self.protocol.clone()), ..Action::default() })?;
        writer.push(&Action { meta_data: Some(self.metadata.clone()), ..Action::default() })?;
        for txn in self.txns.values() {
            writer.push(&Action { txn: Some(txn.clone()), ..Action::default() })?;
        }
        for (_, file) in self.files.iter() {
            writer.push(&Action::add(Add::clone(&file.add)))?;
        }
        let (file, action_count) = writer.finish()?;
        self.folder.at(checkpoint_name(self.version), |place| place.put(file))?;
        self.folder.sync(LOG_FOLDER)?;
        let pointer = json!({ "version": self.version, "size": action_count }).to_string();
        self.folder
            .at(format!("{LOG_FOLDER}/_last_checkpoint"), |place| place.put(pointer.into()))?;
        self.checkpoints.push_back((self.version, machine().wall_time()));
        self.unchecked_since = None;
        Ok(())
    }
}
