//! Turns the commits that a target lacks, or a whole version, into a shipment.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use millrace_schema::Table;
use millrace_storage::Place;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::manifest::{CopyTerms, ShippedFile, Step};
use super::pins::Pin;
use super::tombstones::TombstoneFile;
use super::{FOREIGN, Manifest, Marks, Received, Removal};
use crate::delta::now_millis;
use crate::files::LiveFile;
use crate::{DeltaLog, DeltaTable, TableError, TableFolder};

/// A shipment takes no further commit past either of these.
const SHIPMENT_SIZE: u64 = 256 << 20;
const SHIPMENT_COMMITS: u64 = 4096;

/// What a duplication has yet to ship. It can be read beside the table's commits.
pub struct Backlog {
    folder: TableFolder,
    table: Arc<Table>,
    pin: Pin,
    received: Option<Received>,
    latest_version: u64,
    rows: u64,
    /// For a copy.
    tombstones: Vec<TombstoneFile>,
}

/// Parts to send in any order, and then a manifest.
pub struct Shipment {
    /// The definition that all of it can be read by.
    pub table: Arc<Table>,
    /// What the parts mean.
    pub manifest: Manifest,
    /// Those that the manifest names.
    pub parts: Vec<Part>,
    /// Nothing that comes after it is older.
    pub planned_at: i64,
}

/// Bytes that never change, so that a key always stands for the same.
#[derive(Clone)]
pub struct Part {
    /// A hash of its name.
    pub key: u64,
    /// In bytes.
    pub size: u64,
    source: Source,
}

#[derive(Clone)]
enum Source {
    File(TableFolder, Arc<str>),
    Memory(Arc<[u8]>),
}

impl Part {
    /// Appends some of its bytes to `out`.
    pub fn read(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<(), TableError> {
        match &self.source {
            Source::Memory(bytes) => {
                out.extend_from_slice(&bytes[range.start as usize..range.end as usize])
            }
            Source::File(folder, name) => {
                folder.at(&**name, |place| place.read_range(range, out))?
            }
        }
        Ok(())
    }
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
            rows: delta.log.totals().rows,
            tombstones: tombstones.cloned().collect(),
        }
    }

    /// `None` if only a new copy can bring the target up to date.
    pub fn next_shipment(self) -> Result<Option<Shipment>, TableError> {
        let to = Received { version: self.pin.version, seen: self.pin.marks.highest };
        let manifest = Manifest {
            from: self.received,
            to,
            source_rows: self.rows,
            copy: None,
            steps: Vec::new(),
        };
        let mut shipment =
            Shipment { table: self.table.clone(), manifest, parts: Vec::new(), planned_at: 0 };
        let planned = if self.pin.confirmed.is_some() {
            self.add_commits(&mut shipment)
        } else {
            self.add_copy(&mut shipment)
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

    fn add_copy(&self, shipment: &mut Shipment) -> Result<bool, TableError> {
        let log = DeltaLog::open_at(&self.folder, &self.table, Some(self.pin.version))?;
        let has_late_rows = log.mark(FOREIGN).is_some();
        shipment.manifest.copy = Some(CopyTerms { seen: log.seen().collect(), has_late_rows });
        if !self.table.spec.layout.is_keyed() {
            shipment.manifest.steps.push(Step::Clear);
        }
        for file in &self.tombstones {
            self.add(shipment, Step::Tombstones, &file.contents, file.schema_version)?;
        }
        for (_, file) in log.files.iter().filter(|(_, file)| file.add.origin().is_none()) {
            self.add(shipment, Step::Rows, file, log.schema_version())?;
        }
        Ok(true)
    }

    fn add_commits(&self, shipment: &mut Shipment) -> Result<bool, TableError> {
        shipment.planned_at = now_millis();
        let mut marks = self.pin.marks;
        for version in self.pin.version + 1..=self.latest_version {
            if marks.written - self.pin.marks.written >= SHIPMENT_SIZE
                || version > self.pin.version + SHIPMENT_COMMITS
            {
                shipment.planned_at = self.folder.commit_time(version)?;
                break;
            }
            let mut commit = self.folder.recall_commit(version)?;
            marks = Marks::read(|name| commit.mark(name)).unwrap_or(marks);
            shipment.manifest.to = Received { version, seen: marks.highest };
            let note = match commit.note.take() {
                Some(note) => note,
                None if commit.changes_data => return Ok(false),
                None => continue,
            };
            match note.removal {
                Some(Removal::All) => shipment.manifest.steps.push(Step::Clear),
                Some(Removal::Partitions(names)) => {
                    shipment.manifest.steps.push(Step::DropPartitions(names))
                }
                Some(Removal::Unlisted) => return Ok(false),
                None => {}
            }
            for path in &note.tombstones {
                let file = TombstoneFile::open(&self.folder, path)?;
                self.add(shipment, Step::Tombstones, &file.contents, file.schema_version)?;
            }
            let own: HashSet<_> = note.files.iter().collect();
            for add in commit.adds.into_iter().filter(|add| own.contains(&add.path)) {
                self.add(
                    shipment,
                    Step::Rows,
                    &LiveFile::open(&self.folder, add.into())?,
                    note.schema_version,
                )?;
            }
        }
        Ok(true)
    }

    fn add(
        &self,
        shipment: &mut Shipment,
        step: fn(ShippedFile) -> Step,
        file: &LiveFile,
        schema_version: u32,
    ) -> Result<(), TableError> {
        let name = file.add.local_path();
        let (key, size) = (xxh3_64(name.as_bytes()), self.folder.at(&name, Place::describe)?.size);
        shipment.parts.push(Part {
            key,
            size,
            source: Source::File(self.folder.clone(), name.into()),
        });
        let mask = (!file.mask.is_empty()).then(|| {
            let mut bytes = Vec::new();
            file.mask.serialize_into(&mut bytes).expect("a vector takes any bytes");
            let (key, size) = (xxh3_64_with_seed(&bytes, key), bytes.len() as u64);
            shipment.parts.push(Part { key, size, source: Source::Memory(bytes.into()) });
            (key, size)
        });
        let (rows, modified_at) = (file.rows, file.add.modification_time);
        shipment.manifest.steps.push(step(ShippedFile {
            data: (key, size),
            mask,
            rows,
            schema_version,
            modified_at,
        }));
        Ok(())
    }
}
