//! Puts a keyed table's changes into batches, in which no key is in two hash groups.
//!
//! A batch has only each key's last change. The rows of small files are dealt to the groups by the
//! hash of their key. A large file has one bucket of those hashes, and is a group as it is: a second
//! encoding would cost the source more than all else that it does for a duplication.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashSet, HashSetExt};
use millrace_schema::{Column, TableSpec};

use super::dealer::Dealer;
use super::shipment::{Kind, Shipment};
use super::tombstones::columns_of;
use super::versions::hidden_columns;
use crate::files::LiveFile;
use crate::keys::hashes_of;
use crate::reader::{Reader, live_row_numbers};
use crate::{TableError, TableFolder};

/// A batch's keys are all in memory, unless it has a single layer.
const BATCH_ROWS: u64 = 512 << 10;
/// Below this, a file's own request and sync cost about as much as its rows.
const SMALL_FILE_SIZE: u64 = 64 << 10;
/// Fewer groups are used if they would get less. Each file that is made has a fixed cost.
const GROUP_SIZE_MIN: u64 = 512 << 10;
/// Dealt rows stay in memory, and may compress far worse than they did together. Past this, a
/// shipment's small files go as they are too.
const DEALT_SIZE_MAX: usize = 12 << 20;

/// Files that have no key in common: a commit's rows, or one file of tombstones.
pub(super) struct Layer {
    pub kind: Kind,
    pub files: Vec<LiveFile>,
}

fn is_small(file: &LiveFile) -> bool {
    file.add.size < SMALL_FILE_SIZE
}

impl Layer {
    /// Without their masked rows.
    pub fn size_of_small_files(&self) -> u64 {
        self.files.iter().filter(|file| is_small(file)).map(LiveFile::live_size).sum()
    }

    pub fn add_as_it_is(
        &self,
        folder: &TableFolder,
        shipment: &mut Shipment,
    ) -> Result<(), TableError> {
        self.files.iter().try_for_each(|file| shipment.add_file(folder, self.kind, file))
    }

    fn rows(&self) -> u64 {
        self.files.iter().map(LiveFile::live_rows).sum()
    }
}

pub(super) struct Grouping<'a> {
    folder: &'a TableFolder,
    table: &'a TableSpec,
    group_count: usize,
    shipment: &'a mut Shipment,
    dealt_size: usize,
}

impl<'a> Grouping<'a> {
    pub fn new(
        folder: &'a TableFolder,
        table: &'a TableSpec,
        group_count: usize,
        shipment: &'a mut Shipment,
    ) -> Self {
        Self { folder, table, group_count, shipment, dealt_size: 0 }
    }

    /// The oldest layer comes first.
    pub fn add_in_order(mut self, mut layers: &mut [Layer]) -> Result<(), TableError> {
        while !layers.is_empty() {
            let mut rows = 0;
            let fits = |layer: &&Layer| {
                rows += layer.rows();
                rows <= BATCH_ROWS
            };
            let length = layers.iter().take_while(fits).count().max(1);
            self.shipment.begin_batch();
            match layers.split_off_mut(..length).expect("there are so many") {
                [layer] => layer.add_as_it_is(self.folder, self.shipment)?,
                batch => {
                    self.mask_outdated(batch)?;
                    for (kind, file) in self.deal_small_files(batch)? {
                        self.shipment.add_file(self.folder, kind, file)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// For layers in which only versions tell a key's last change, so that none can be left out.
    /// What is added next has a batch of its own.
    pub fn add_unordered(mut self, layers: &[Layer]) -> Result<(), TableError> {
        for (kind, file) in self.deal_small_files(layers)? {
            self.shipment.begin_batch();
            self.shipment.add_file(self.folder, kind, file)?;
        }
        self.shipment.begin_batch();
        Ok(())
    }

    fn mask_outdated(&self, batch: &mut [Layer]) -> Result<(), TableError> {
        let key: Vec<_> = self.table.key_columns().cloned().collect();
        let mut later = HashSet::with_capacity(batch.iter().map(Layer::rows).sum::<u64>() as usize);
        for Layer { kind, files } in batch.iter_mut().rev() {
            for file in files.iter_mut() {
                let mut hashes = Vec::new();
                for keys in Reader::new(self.folder, &key, kind.schema_version).live_rows(file)? {
                    hashes.extend(hashes_of(self.table, &keys?)?);
                }
                let newest_first = live_row_numbers(file)?.rev().zip(hashes.into_iter().rev());
                let outdated = newest_first.filter(|&(_, hash)| !later.insert(hash));
                let mut rows: Vec<_> = outdated.map(|(row, _)| row).collect();
                rows.reverse();
                Arc::make_mut(&mut file.mask).extend(rows);
            }
            files.retain(|file| file.live_rows() > 0);
        }
        Ok(())
    }

    /// Returns the files that it has not dealt.
    fn deal_small_files<'b>(
        &mut self,
        layers: &'b [Layer],
    ) -> Result<Vec<(Kind, &'b LiveFile)>, TableError> {
        let size: u64 = layers.iter().map(Layer::size_of_small_files).sum();
        let groups = ((size / GROUP_SIZE_MIN) as usize).clamp(1, self.group_count);
        let (mut small_files, mut left) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for Layer { kind, files } in layers {
            for file in files {
                match is_small(file) {
                    true => small_files.entry(*kind).or_default().push(file),
                    false => left.push((*kind, file)),
                }
            }
        }
        for (kind, files) in small_files {
            let count = self.deal_files(kind, &files, groups)?;
            left.extend(files[count..].iter().map(|&file| (kind, file)));
        }
        Ok(left)
    }

    /// Returns how many it has dealt.
    fn deal_files(
        &mut self,
        kind: Kind,
        files: &[&LiveFile],
        groups: usize,
    ) -> Result<usize, TableError> {
        // The target fills in later columns by its own defaults.
        let as_then = |column: &Column| column.as_of(kind.schema_version);
        let columns = self.table.columns.iter().filter_map(as_then).collect();
        let table = TableSpec { columns, ..self.table.clone() };
        let columns = match kind.are_tombstones {
            true => columns_of(&table),
            false => table.columns.iter().cloned().chain(hidden_columns()).collect(),
        };
        let reader = Reader::new(self.folder, &columns, kind.schema_version);
        let (mut dealer, mut count) = (Dealer::new(&table, groups), 0);
        while count < files.len() && self.dealt_size + dealer.size() < DEALT_SIZE_MAX {
            reader.live_rows(files[count])?.try_for_each(|rows| dealer.push(rows?))?;
            count += 1;
        }
        dealer.finish(|group, file, rows| {
            self.dealt_size += file.len();
            self.shipment.add_group(group, kind, file, rows);
        })?;
        Ok(count)
    }
}
