//! Logged writes as record batches of their table as it is now.

use arrow_array::RecordBatch;
use millrace_core::{Change, Content, Stamp};
use millrace_decode::{Columns, Upgrade, WriteMode, encoded_mode, logged_columns};
use millrace_schema::{Column, Table};
use millrace_table::Stamping;

use super::SinkError;
use super::spool::{Spool, SpoolReader};

/// Small writes are merged into batches of about this size, which stay in the core's cache.
const BATCH_SIZE: usize = 512 << 10;

/// Rows of one mode, in the table's logged columns.
pub(super) type Writes = (RecordBatch, WriteMode);

/// What reads the rows of one schema version.
struct Era {
    version: u32,
    columns: Columns,
    upgrade: Upgrade,
}

/// Keeps the order of the writes. It blocks only to read those that are in the spool.
pub(crate) struct Batches<'a> {
    table: &'a Table,
    logged: Vec<Column>,
    changes: &'a [Change],
    spool: &'a Spool,
    era: Option<Era>,
    spooled: Option<SpoolReader>,
    /// Set if the rows are to have versions.
    pub(super) stamping: Option<&'a Stamping>,
    /// The stamp of each write that was taken last, and the number of the row after it.
    runs: Vec<(Stamp, usize)>,
}

impl<'a> Batches<'a> {
    pub(super) fn new(table: &'a Table, changes: &'a [Change], spool: &'a Spool) -> Self {
        Self {
            table,
            logged: logged_columns(&table.spec),
            changes,
            spool,
            era: None,
            spooled: None,
            stamping: None,
            runs: Vec::new(),
        }
    }

    /// Takes the next change, and the small ones after it that are like it.
    fn take_changes(&mut self) -> Result<Option<Writes>, SinkError> {
        let Change { schema_version: version, content, stamp } = &self.changes[0];
        self.runs.clear();
        let era = match self.era.take().filter(|era| era.version == *version) {
            Some(era) => self.era.insert(era),
            None => {
                let former: Vec<_> =
                    self.logged.iter().filter_map(|each| each.as_of(*version)).collect();
                let upgrade = Upgrade::new(&self.logged, *version)?;
                self.era.insert(Era { version: *version, columns: Columns::new(&former), upgrade })
            }
        };
        let (mode, mut size) = (encoded_mode(content.bytes()), 0);
        let taken = match content {
            Content::Staged(part) => {
                self.spooled = Some(self.spool.read(self.table, part)?);
                None
            }
            Content::Arrow(rows) => Some((era.columns.adopted_batch(rows)?, WriteMode::default())),
            Content::Rows(_) => {
                while let [
                    Change { content: Content::Rows(block), schema_version, stamp },
                    rest @ ..,
                ] = self.changes
                    && (size < BATCH_SIZE
                        && schema_version == version
                        && encoded_mode(block) == mode)
                {
                    era.columns.append_block(block)?;
                    self.runs.extend(self.stamping.map(|_| (*stamp, era.columns.rows())));
                    (self.changes, size) = (rest, size + block.len());
                }
                return Ok(Some((era.columns.take_batch()?, WriteMode::decode(mode))));
            }
        };
        self.changes = &self.changes[1..];
        self.runs.push((*stamp, usize::MAX));
        Ok(taken)
    }

    fn next_writes(&mut self) -> Result<Option<Writes>, SinkError> {
        loop {
            let mut writes =
                self.spooled.as_mut().map(SpoolReader::next_writes).transpose()?.flatten();
            if writes.is_none() {
                self.spooled = None;
                if self.changes.is_empty() {
                    return Ok(None);
                }
                writes = self.take_changes()?;
            }
            if let Some(((batch, mode), era)) = writes.zip(self.era.as_mut())
                && batch.num_rows() > 0
            {
                let batch = era.upgrade.apply(&batch)?;
                let stamped = self.stamping.map(|stamping| stamping.stamp(&batch, &self.runs));
                return Ok(Some((stamped.unwrap_or(Ok(batch))?, mode)));
            }
        }
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<Writes, SinkError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_writes().transpose()
    }
}
