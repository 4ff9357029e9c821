//! Finds rows of a table without a key by all that they hold.

use arrow_array::RecordBatch;
use foldhash::HashMap;
use millrace_core::Origin;
use millrace_schema::{Column, Table};

use super::Doomed;
use crate::keys::{KeyHash, hashes_of_whole_rows};
use crate::reader::Reader;
use crate::{DeltaTable, TableError};

/// Each scan of the table looks for about so many rows at most.
pub(crate) const REMOVALS_PER_SCAN: usize = 1 << 20;

/// How many copies of each row are to go.
pub(crate) type Removals = HashMap<KeyHash, u64>;

pub(crate) fn count_removals(
    rows: &RecordBatch,
    removals: &mut Removals,
) -> Result<(), TableError> {
    hashes_of_whole_rows(rows)?.into_iter().for_each(|row| *removals.entry(row).or_default() += 1);
    Ok(())
}

impl DeltaTable {
    /// Among the rows from one site, or from this one. Those that it does not find stay in `removals`.
    pub(crate) fn find_equal_rows(
        &self,
        table: &Table,
        columns: &[Column],
        origin: Option<Origin>,
        removals: &mut Removals,
    ) -> Result<Doomed, TableError> {
        let reader = Reader::new(&self.log.folder, columns, table.schema_version);
        let mut doomed = Vec::new();
        // Rows that change are mostly recent.
        for (id, file) in
            self.log.files.iter().rev().filter(|(_, file)| file.add.origin() == origin)
        {
            if removals.is_empty() {
                break;
            }
            let mut take = |row| match removals.get_mut(&row) {
                Some(1) => removals.remove(&row).is_some(),
                count => count.map(|count| *count -= 1).is_some(),
            };
            let rows = self.find(file, reader, |batch| {
                Ok(hashes_of_whole_rows(batch)?.into_iter().map(&mut take).collect())
            })?;
            doomed.extend((!rows.is_empty()).then_some((id, Some(rows))));
        }
        Ok(doomed)
    }
}
