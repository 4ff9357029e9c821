//! Logged writes as record batches of their table.

use arrow_array::RecordBatch;
use millrace_core::{Change, Content};
use millrace_decode::Columns;
use millrace_schema::Table;

use super::SinkError;
use super::spool::{Spool, SpooledBatches};

/// Small writes are merged into batches of about this size, which stay in the core's cache.
const BATCH_SIZE: usize = 512 << 10;

/// Keeps the order of the writes. It blocks only to read those that are staged.
pub(crate) struct Batches<'a> {
    table: &'a Table,
    changes: &'a [Change],
    spool: &'a Spool,
    columns: Columns,
    spooled: Option<SpooledBatches>,
}

impl<'a> Batches<'a> {
    pub(super) fn new(table: &'a Table, changes: &'a [Change], spool: &'a Spool) -> Self {
        Self { table, changes, spool, columns: Columns::new(&table.spec.columns), spooled: None }
    }

    fn merge_blocks(&mut self) -> Result<(), SinkError> {
        let mut size = 0;
        while let [Change { content: Content::Rows(block), .. }, rest @ ..] = self.changes
            && size < BATCH_SIZE
        {
            self.columns.append_block(block)?;
            (self.changes, size) = (rest, size + block.len());
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, SinkError> {
        loop {
            if let Some(stored) = self.spooled.as_mut().and_then(Iterator::next).transpose()? {
                let by_name =
                    |column: &millrace_schema::Column| stored.column_by_name(&column.name);
                return Ok(Some(self.columns.batch_from(stored.num_rows(), by_name)?));
            }
            self.spooled = None;
            self.merge_blocks()?;
            if self.columns.rows() > 0 {
                return Ok(Some(self.columns.take_batch()?));
            }
            match self.changes.split_off_first().map(|change| &change.content) {
                Some(Content::Arrow(rows)) => return Ok(Some(self.columns.adopted_batch(rows)?)),
                Some(Content::Staged(part)) => {
                    self.spooled = Some(self.spool.read(self.table, part)?)
                }
                Some(Content::Rows(_)) => unreachable!("blocks are merged until they make rows"),
                None => return Ok(None),
            }
        }
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<RecordBatch, SinkError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
