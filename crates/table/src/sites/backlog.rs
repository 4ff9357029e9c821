//! Turns the commits that a target lacks, or a whole version, into a shipment.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::Arc;

use millrace_schema::Table;

use super::grouping::{Grouping, Layer};
use super::manifest::{CopyTerms, Step};
use super::pins::Pin;
use super::shipment::Kind;
use super::tombstones::TombstoneFile;
use super::{FOREIGN, Manifest, Marks, Note, Received, Removal, Shipment};
use crate::delta::now_millis;
use crate::files::LiveFile;
use crate::{Add, DeltaLog, DeltaTable, TableError, TableFolder};

/// A shipment takes no further commit past any of these.
const SHIPMENT_SIZE: u64 = 256 << 20;
const SHIPMENT_COMMITS: u64 = 4096;
const SMALL_FILES_SIZE: u64 = 4 << 20;

/// What a duplication has yet to ship. It can be read beside the table's commits.
#[derive(Clone)]
pub struct Backlog {
    folder: TableFolder,
    table: Arc<Table>,
    pin: Pin,
    received: Option<Received>,
    latest_version: u64,
    /// When that was the latest.
    read_at: i64,
    rows: u64,
    /// For a copy.
    tombstones: Vec<TombstoneFile>,
}

impl Backlog {
    pub(super) fn new(
        delta: &DeltaTable,
        table: &Arc<Table>,
        pin: Pin,
        received: Option<Received>,
    ) -> Self {
        let is_copied = pin.confirmed.is_none() && table.spec.layout.is_keyed();
        let tombstones = delta
            .sites
            .tombstones
            .0
            .iter()
            .filter(|file| is_copied && file.is_own && file.version <= pin.version);
        let (folder, latest_version) = (delta.log.folder.clone(), delta.log.version());
        Self {
            folder,
            table: table.clone(),
            pin,
            received,
            latest_version,
            read_at: now_millis(),
            rows: delta.log.totals().rows,
            tombstones: tombstones.cloned().collect(),
        }
    }

    /// The version that it follows, and where the target is. `None` for a copy.
    pub fn start(&self) -> Option<(u64, Received)> {
        self.pin.confirmed.map(|_| self.pin.version).zip(self.received)
    }

    /// `None` if only a new copy can bring the target up to date.
    pub fn next_shipment(self, group_count: usize) -> Result<Option<Shipment>, TableError> {
        let to = Received { version: self.pin.version, seen: self.pin.marks.highest };
        let manifest = Manifest {
            from: self.received,
            to,
            source_rows: self.rows,
            copy: None,
            steps: Vec::new(),
        };
        let mut shipment = Shipment {
            table: self.table.clone(),
            manifest,
            batches: vec![Vec::new()],
            planned_at: 0,
            rest: None,
        };
        let planned = if self.pin.confirmed.is_some() {
            self.add_commits(&mut shipment, group_count)
        } else {
            self.add_copy(&mut shipment, group_count)
        };
        match planned {
            Err(TableError::Io { cause, .. })
                if cause.kind() == ErrorKind::NotFound
                    && self.pin.version < self.latest_version =>
            {
                Ok(None)
            }
            planned => Ok(planned?.then_some(shipment)),
        }
    }

    fn add_copy(&self, shipment: &mut Shipment, group_count: usize) -> Result<bool, TableError> {
        let log = DeltaLog::open_at(&self.folder, &self.table, Some(self.pin.version))?;
        let has_late_rows = log.mark(FOREIGN).is_some();
        shipment.manifest.copy = Some(CopyTerms { seen: log.seen().collect(), has_late_rows });
        if !self.table.spec.layout.is_keyed() {
            shipment.manifest.steps.push(Step::Clear);
        }
        let tombstones: Vec<_> = self.tombstones.iter().cloned().map(Layer::from).collect();
        Grouping::new(&self.folder, &self.table.spec, group_count, shipment)
            .add_unordered(&tombstones)?;
        let kind = Kind { are_tombstones: false, schema_version: log.schema_version() };
        for (_, file) in log.files.iter().filter(|(_, file)| file.add.origin().is_none()) {
            shipment.add_file(&self.folder, kind, file)?;
        }
        Ok(true)
    }

    fn add_commits(&self, shipment: &mut Shipment, group_count: usize) -> Result<bool, TableError> {
        shipment.planned_at = self.read_at;
        let (folder, table) = (&self.folder, &self.table.spec);
        // A single group has all keys, and keeps their changes in order.
        let needs_grouping = table.layout.is_keyed() && group_count > 1;
        let (mut marks, mut layers, mut small_size) = (self.pin.marks, Vec::new(), 0);
        for version in self.pin.version + 1..=self.latest_version {
            if marks.written - self.pin.marks.written >= SHIPMENT_SIZE
                || version > self.pin.version + SHIPMENT_COMMITS
                || small_size >= SMALL_FILES_SIZE
            {
                shipment.planned_at = self.folder.commit_time(version)?;
                let mut rest = Self { received: Some(shipment.manifest.to), ..self.clone() };
                (rest.pin.version, rest.pin.marks) = (version - 1, marks);
                shipment.rest = Some(rest);
                break;
            }
            let mut commit = self.folder.recall_commit(version)?;
            marks = Marks::read(|name| commit.mark(name)).unwrap_or(marks);
            shipment.manifest.to = Received { version, seen: marks.highest };
            let mut note = match commit.note.take() {
                Some(note) => note,
                None if commit.changes_data => return Ok(false),
                None => continue,
            };
            match note.removal.take() {
                Some(Removal::All) => shipment.manifest.steps.push(Step::Clear),
                Some(Removal::Partitions(names)) => {
                    shipment.manifest.steps.push(Step::DropPartitions(names))
                }
                Some(Removal::Unlisted) => return Ok(false),
                None => {}
            }
            for layer in self.layers_of(&note, commit.adds)? {
                if needs_grouping {
                    small_size += layer.size_of_small_files();
                    layers.push(layer);
                } else {
                    layer.add_as_it_is(folder, shipment)?;
                }
            }
        }
        Grouping::new(folder, table, group_count, shipment).add_in_order(&mut layers).map(|()| true)
    }

    /// What one commit has of this site's, in the order in which it applies.
    fn layers_of(&self, note: &Note, adds: Vec<Add>) -> Result<Vec<Layer>, TableError> {
        let tombstones = |path: &String| TombstoneFile::open(&self.folder, path).map(Layer::from);
        let mut layers = note.tombstones.iter().map(tombstones).collect::<Result<Vec<_>, _>>()?;
        let own: HashSet<_> = note.files.iter().collect();
        let adds = adds.into_iter().filter(|add| own.contains(&add.path));
        let files = adds.map(|add| LiveFile::open(&self.folder, add.into()));
        let kind = Kind { are_tombstones: false, schema_version: note.schema_version };
        layers.push(Layer { kind, files: files.collect::<Result<_, _>>()? });
        layers.retain(|layer| !layer.files.is_empty());
        Ok(layers)
    }
}

impl From<TombstoneFile> for Layer {
    fn from(TombstoneFile { contents, schema_version, .. }: TombstoneFile) -> Self {
        Self { kind: Kind { are_tombstones: true, schema_version }, files: vec![contents] }
    }
}
