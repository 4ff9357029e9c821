//! What goes to a target for one of its commits.

use std::ops::Range;
use std::sync::Arc;

use millrace_schema::Table;
use millrace_storage::Place;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::manifest::{ShippedFile, Step};
use super::{Backlog, Manifest};
use crate::files::LiveFile;
use crate::{TableError, TableFolder};

/// Batch after batch of parts to send, and then a manifest.
pub struct Shipment {
    /// The definition that all of it can be read by.
    pub table: Arc<Table>,
    /// What the parts mean.
    pub manifest: Manifest,
    /// Within one, all that changes a row's key has one `key_hash`.
    pub batches: Vec<Vec<Part>>,
    /// Nothing that comes after it is older.
    pub planned_at: i64,
    /// The commits that did not fit, as they will be once this has arrived.
    pub rest: Option<Backlog>,
}

/// Bytes that never change, so that a key always stands for the same.
#[derive(Clone)]
pub struct Part {
    /// A hash of its name or of its bytes.
    pub key: u64,
    /// Chooses its hash group.
    pub key_hash: u64,
    /// In bytes.
    pub size: u64,
    source: Source,
}

#[derive(Clone)]
enum Source {
    File(TableFolder, Arc<str>),
    Memory(Arc<[u8]>),
}

/// What a file's rows are, and which definition they have.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    pub are_tombstones: bool,
    pub schema_version: u32,
}

impl Part {
    fn in_memory(bytes: Vec<u8>, seed: u64) -> Self {
        let (key, size) = (xxh3_64_with_seed(&bytes, seed), bytes.len() as u64);
        Self { key, key_hash: key, size, source: Source::Memory(bytes.into()) }
    }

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

impl Shipment {
    pub(super) fn begin_batch(&mut self) {
        self.batches.push(Vec::new());
    }

    /// One of the table's files, as it is.
    pub(super) fn add_file(
        &mut self,
        folder: &TableFolder,
        kind: Kind,
        file: &LiveFile,
    ) -> Result<(), TableError> {
        let name = file.add.local_path();
        let (key, size) = (xxh3_64(name.as_bytes()), folder.at(&name, Place::describe)?.size);
        let source = Source::File(folder.clone(), name.into());
        let mask = (!file.mask.is_empty()).then(|| {
            let mut bytes = Vec::new();
            file.mask.serialize_into(&mut bytes).expect("a vector takes any bytes");
            self.add_part(Part::in_memory(bytes, key))
        });
        let data = self.add_part(Part { key, key_hash: key, size, source });
        self.add_step(kind, data, mask, file.rows, file.add.modification_time);
        Ok(())
    }

    /// A file that was made for one hash group. Its rows all have versions.
    pub(super) fn add_group(&mut self, group: usize, kind: Kind, file: Vec<u8>, rows: u64) {
        let part = Part::in_memory(file, self.manifest.steps.len() as u64);
        let data = self.add_part(Part { key_hash: group as u64, ..part });
        self.add_step(kind, data, None, rows, 0);
    }

    fn add_part(&mut self, part: Part) -> (u64, u64) {
        let key_and_size = (part.key, part.size);
        self.batches.last_mut().expect("a batch has begun").push(part);
        key_and_size
    }

    fn add_step(
        &mut self,
        Kind { are_tombstones, schema_version }: Kind,
        data: (u64, u64),
        mask: Option<(u64, u64)>,
        rows: u64,
        modified_at: i64,
    ) {
        let step = if are_tombstones { Step::Tombstones } else { Step::Rows };
        self.manifest.steps.push(step(ShippedFile {
            data,
            mask,
            rows,
            schema_version,
            modified_at,
        }));
    }
}
