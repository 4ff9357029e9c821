//! Removes rows by what they hold: `DELETE FROM`, `TRUNCATE` and `DROP PARTITION`.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use foldhash::HashSet;
use millrace_decode::{Predicate, without_views};
use millrace_schema::{Column, Selection, Table};
use roaring::RoaringBitmap;

use crate::delta::{Operation, now_millis};
use crate::files::{FileId, LiveFile};
use crate::partition::partitions_of;
use crate::reader::{Reader, live_row_numbers};
use crate::sites::Removal;
use crate::{DeltaTable, TableError};

/// Files, each with the rows that are to go; `None` for all of them.
pub(crate) type Doomed = Vec<(FileId, Option<RoaringBitmap>)>;

impl DeltaTable {
    /// Removes the rows in one version, and returns their number. The inner error is the
    /// statement's own, and leaves this fit for further use.
    pub fn delete(
        &mut self,
        table: &Arc<Table>,
        selection: &Selection,
    ) -> Result<Result<u64, TableError>, TableError> {
        self.refresh(table)?;
        self.catch_up(table)?;
        let doomed = self.log.check_may_remove().and_then(|()| match selection {
            Selection::All => Ok(self.log.files.iter().map(|(id, _)| (id, None)).collect()),
            Selection::Partitions { names, if_exists } => {
                self.rows_of_named(table, names, *if_exists)
            }
            Selection::Where(condition) => {
                Predicate::new(&table.spec, condition, now_millis() * 1000)
                    .map_err(TableError::from)
                    .and_then(|predicate| self.rows_where(&predicate))
            }
        });
        let in_short = match selection {
            Selection::All => Some(Removal::All),
            Selection::Partitions { names, .. } => Some(Removal::Partitions(names.clone())),
            Selection::Where(_) => None,
        };
        match doomed {
            Ok(doomed) => self.remove_rows(table, doomed, in_short).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }

    fn rows_where(&self, predicate: &Predicate) -> Result<Doomed, TableError> {
        let test = |batch: &RecordBatch| Ok(predicate.matches(batch)?);
        let files = self.log.files.iter();
        files
            .map(|(id, file)| {
                Ok((id, Some(self.find(file, self.reader(predicate.columns()), test)?)))
            })
            .collect()
    }

    pub(crate) fn rows_of_named(
        &self,
        table: &Table,
        names: &[String],
        if_exists: bool,
    ) -> Result<Doomed, TableError> {
        let wanted: HashSet<_> = names.iter().map(String::as_str).collect();
        let mut missing = wanted.clone();
        let doomed = self.rows_of_partitions(table, |name| {
            missing.remove(name);
            wanted.contains(name)
        })?;
        match names.iter().find(|name| !if_exists && missing.contains(name.as_str())) {
            Some(name) => Err(TableError::NoPartition(name.clone())),
            None => Ok(doomed),
        }
    }

    pub(crate) fn rows_of_partitions(
        &self,
        table: &Table,
        mut is_doomed: impl FnMut(&str) -> bool,
    ) -> Result<Doomed, TableError> {
        let mut columns = table.spec.columns.clone();
        columns
            .retain(|each| table.spec.partition_columns().any(|(column, _)| column.id == each.id));
        let mut doomed = Vec::new();
        for (id, file) in self.log.files.iter().filter(|_| !columns.is_empty()) {
            if let Some(name) = file.add.partition() {
                doomed.extend(is_doomed(name).then_some((id, None)));
                continue;
            }
            let test = |batch: &RecordBatch| {
                let mut matches = BooleanBufferBuilder::new(batch.num_rows());
                matches.advance(batch.num_rows());
                for (name, rows) in partitions_of(&table.spec, batch, usize::MAX)? {
                    if name.is_some_and(|name| is_doomed(&name)) {
                        rows.into_iter().for_each(|row| matches.set_bit(row as usize, true));
                    }
                }
                Ok(matches.finish())
            };
            doomed.push((id, Some(self.find(file, self.reader(&columns), test)?)));
        }
        Ok(doomed)
    }

    fn reader<'a>(&'a self, columns: &'a [Column]) -> Reader<'a> {
        Reader::new(&self.log.folder, columns, self.log.schema_version())
    }

    /// The live rows of a file that pass a test on the columns that `reader` gives.
    pub(super) fn find(
        &self,
        file: &LiveFile,
        reader: Reader<'_>,
        mut test: impl FnMut(&RecordBatch) -> Result<BooleanBuffer, TableError>,
    ) -> Result<RoaringBitmap, TableError> {
        let (mut found, mut numbers) = (RoaringBitmap::new(), live_row_numbers(file)?);
        for batch in reader.live_rows(file)? {
            let passes = test(&without_views(&batch?)?)?;
            found.extend(
                passes.iter().zip(&mut numbers).filter_map(|(passes, row)| passes.then_some(row)),
            );
        }
        Ok(found)
    }

    /// Commits their removal as this site's own.
    pub(crate) fn remove_rows(
        &mut self,
        table: &Arc<Table>,
        mut doomed: Doomed,
        in_short: Option<Removal>,
    ) -> Result<u64, TableError> {
        doomed.retain(|(_, rows)| rows.as_ref().is_none_or(|rows| !rows.is_empty()));
        let before = self.log.totals().rows;
        self.note_removal(table, &doomed, in_short)?;
        self.take_out(doomed);
        self.commit_if_changed(table, Operation::Delete).map(|()| before - self.log.totals().rows)
    }

    /// For the next commit.
    pub(crate) fn take_out(&mut self, doomed: Doomed) {
        let files = &mut self.log.files;
        for (id, rows) in doomed {
            match rows {
                Some(rows) => files.mask(id, &rows),
                None => drop(files.remove(id)),
            }
        }
        if files.has_changed() {
            self.index.retain_live(files);
        }
    }
}
