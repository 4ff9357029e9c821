//! Applies a replica's batch: rows, the place that they lead to, and perhaps a new definition.

use std::sync::Arc;

use arrow_array::RecordBatch;
use millrace_core::Stamp;
use millrace_decode::{WriteMode, deletes_in};
use millrace_schema::Table;

use super::{REMOVALS_PER_SCAN, Removals, count_removals};
use crate::delta::Operation;
use crate::keys::KeyIndex;
use crate::mutation::select;
use crate::sites::Removal;
use crate::{DeltaTable, Mutation, Stamping, TableError, condense};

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
        self.sites.note.removal = Some(Removal::Unlisted);
        self.sites.tombstones.clear(&self.log.folder);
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
        let (mut batches, stamping) = (batches.peekable(), self.stamping(table));
        let versions = stamping.as_ref().map(|stamping| (stamping, position));
        while batches.peek().is_some() {
            let mut removals = Removals::default();
            let next = || {
                let batch = (removals.len() < REMOVALS_PER_SCAN).then(|| batches.next())??;
                Some(
                    match batch
                        .and_then(|batch| Ok(mutations_of(table, &batch, versions, &mut removals)?))
                    {
                        Ok(mutations) => mutations.into_iter().map(Ok).collect(),
                        Err(error) => vec![Err(error)],
                    },
                )
            };
            self.apply(table, buckets, std::iter::from_fn(next).flatten())?;
            // Equal rows are interchangeable, so it does not matter that later appends have come first.
            let doomed = self.find_equal_rows(table, &table.spec.columns, None, &mut removals)?;
            removals.is_empty().then_some(()).ok_or(TableError::RowMissing)?;
            if !doomed.is_empty() {
                self.note_removal(table, &doomed, None)?;
                self.take_out(doomed);
            }
        }
        self.pass_stamp(position);
        self.log.next_bookmark = Some(bookmark);
        Ok(self.commit_files(table, Operation::Merge, Some(position))?)
    }
}

fn mutations_of(
    table: &Table,
    batch: &RecordBatch,
    versions: Option<(&Stamping, Stamp)>,
    removals: &mut Removals,
) -> Result<Vec<Mutation>, TableError> {
    if let Some((stamping, stamp)) = versions {
        let stamped = stamping.stamp(batch, &[(stamp, usize::MAX)])?;
        return Ok(condense(&stamping.table.spec, &stamped, WriteMode::default())?);
    } else if table.spec.layout.is_keyed() {
        return Ok(condense(&table.spec, batch, WriteMode::default())?);
    }
    let deletes = deletes_in(batch);
    let [removed, added] = [deletes.clone(), !&deletes]
        .map(|rows| select(batch, table.spec.columns.iter(), rows.set_indices_u32()));
    removed?.map_or(Ok(()), |rows| count_removals(&rows, removals))?;
    Ok(added?.map(Mutation::Append).into_iter().collect())
}
