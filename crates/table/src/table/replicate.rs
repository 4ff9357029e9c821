//! Applies a replica's batch: rows, the place that they lead to, and perhaps a new definition.

use std::sync::Arc;

use arrow_array::RecordBatch;
use foldhash::HashMap;
use millrace_core::Stamp;
use millrace_decode::{WriteMode, deletes_in};
use millrace_schema::Table;

use crate::delta::Operation;
use crate::keys::{KeyHash, KeyIndex, hashes_of_whole_rows};
use crate::mutation::select;
use crate::reader::Reader;
use crate::{DeltaTable, Mutation, TableError, condense};

/// Without a key, each scan of the table removes about so many rows at most.
const REMOVALS_PER_SCAN: usize = 1 << 20;

/// How many copies of each row are to go.
type Removals = HashMap<KeyHash, u64>;

impl DeltaTable {
    /// Whether the table has a definition that only its replica's next batch may commit.
    pub fn awaits_replica(&self, table: &Table) -> bool {
        table.replica.is_some() && self.log.schema_version() < table.schema_version
    }

    /// Has the next commit start from no rows.
    pub fn clear(&mut self, table: &Table) -> Result<(), TableError> {
        self.refresh(table)?;
        let ids: Vec<_> = self.log.files.iter().map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| drop(self.log.files.remove(id)));
        (self.index, self.converted) = (KeyIndex::default(), Vec::new());
        Ok(())
    }

    /// Makes one version of the batches and the bookmark. They have the table's columns and
    /// [`millrace_decode::operation_column`]. Without a key, a delete removes one row that equals it.
    pub fn replicate<E: From<TableError>>(
        &mut self,
        table: &Arc<Table>,
        (position, bookmark): (Stamp, String),
        buckets: usize,
        batches: impl Iterator<Item = Result<RecordBatch, E>>,
    ) -> Result<(), E> {
        // Opening the log again would undo a `clear`.
        if !self.log.files.has_changed() {
            self.refresh(table)?;
        }
        self.convert_files(table)?;
        let mut batches = batches.peekable();
        while batches.peek().is_some() {
            let mut removals = Removals::default();
            let next = || {
                let batch = (removals.len() < REMOVALS_PER_SCAN).then(|| batches.next())??;
                Some(
                    match batch.and_then(|batch| Ok(mutations_of(table, &batch, &mut removals)?)) {
                        Ok(mutations) => mutations.into_iter().map(Ok).collect(),
                        Err(error) => vec![Err(error)],
                    },
                )
            };
            self.apply(table, buckets, std::iter::from_fn(next).flatten())?;
            self.remove_equal_rows(table, removals)?;
        }
        self.log.next_bookmark = Some(bookmark);
        Ok(self.commit_files(table, Operation::Merge, Some(position))?)
    }

    /// Equal rows are interchangeable, so it does not matter that later appends have come first.
    fn remove_equal_rows(
        &mut self,
        table: &Table,
        mut removals: Removals,
    ) -> Result<(), TableError> {
        let mut files: Vec<_> = self
            .log
            .files
            .iter()
            .filter(|_| !removals.is_empty())
            .map(|(id, file)| (id, file.clone()))
            .collect();
        // Rows that change are mostly recent.
        while let Some((id, file)) = files.pop().filter(|_| !removals.is_empty()) {
            let mut take = |row| match removals.get_mut(&row) {
                Some(1) => removals.remove(&row).is_some(),
                count => count.map(|count| *count -= 1).is_some(),
            };
            let reader = Reader::new(&self.log.folder, &table.spec.columns, table.schema_version);
            let rows = self.find(&file, reader, |batch| {
                Ok(hashes_of_whole_rows(batch)?.into_iter().map(&mut take).collect())
            })?;
            self.log.files.mask(id, &rows);
        }
        if removals.is_empty() { Ok(()) } else { Err(TableError::RowMissing) }
    }
}

fn mutations_of(
    table: &Table,
    batch: &RecordBatch,
    removals: &mut Removals,
) -> Result<Vec<Mutation>, TableError> {
    if table.spec.layout.is_keyed() {
        return Ok(condense(&table.spec, batch, WriteMode::default())?);
    }
    let deletes = deletes_in(batch);
    let [removed, added] = [deletes.clone(), !&deletes]
        .map(|rows| select(batch, table.spec.columns.iter(), rows.set_indices_u32()));
    for row in removed?.as_ref().map(hashes_of_whole_rows).transpose()?.into_iter().flatten() {
        *removals.entry(row).or_default() += 1;
    }
    Ok(added?.map(Mutation::Append).into_iter().collect())
}
