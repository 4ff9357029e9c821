//! The sink together with the spool, which stands in where it cannot stage rows itself.

use std::sync::Arc;

use arrow_array::RecordBatch;
use millrace_core::{Change, Stamp};
use millrace_decode::WriteMode;
use millrace_schema::Table;

use super::spool::{Spool, SpoolWriter};
use super::{Batches, Commit, Committer, Part, PartWriter, Sink, SinkError, Staging};

pub(crate) struct Store {
    pub sink: Box<dyn Sink>,
    pub spool: Spool,
}

/// Writes one part, in the sink or in the spool.
pub(crate) enum Stager {
    Sink(Box<dyn PartWriter>),
    Spool(SpoolWriter),
}

impl Stager {
    /// The rows are in the table's logged columns.
    pub async fn write(&mut self, batch: RecordBatch, mode: &WriteMode) -> Result<(), SinkError> {
        match self {
            Self::Sink(writer) => writer.write(batch).await,
            Self::Spool(writer) => writer.write(&batch, mode).await,
        }
    }

    pub async fn finish(&mut self) -> Result<Part, SinkError> {
        match self {
            Self::Sink(writer) => writer.finish().await,
            Self::Spool(writer) => writer.finish().await,
        }
    }
}

impl Store {
    /// Rows that must be merged or divided cannot be written as they come.
    fn staging(&self, table: &Table) -> Option<&dyn Staging> {
        self.sink.staging().filter(|_| table.spec.layout.is_plain())
    }

    /// Whether the table's commits get the rows themselves, rather than parts that shards have
    /// written.
    pub fn is_spooled(&self, table: &Table) -> bool {
        self.staging(table).is_none()
    }

    pub fn stager(&self, table: &Table) -> Stager {
        match self.staging(table) {
            Some(staging) => Stager::Sink(staging.writer(table)),
            None => Stager::Spool(self.spool.writer(table)),
        }
    }

    /// Frees a part that no commit will need.
    pub fn discard(&self, table: &Table, part: &Part) {
        match self.staging(table) {
            Some(staging) => staging.discard(table, part),
            None => self.spool.discard(table, part),
        }
    }

    pub fn batches<'a>(&'a self, table: &'a Table, changes: &'a [Change]) -> Batches<'a> {
        Batches::new(table, changes, &self.spool)
    }

    pub fn create(&self, table: &Table) -> Result<(), SinkError> {
        self.prepare_for_loads(table).and_then(|()| self.sink.create(table))
    }

    pub fn prepare_for_loads(&self, table: &Table) -> Result<(), SinkError> {
        if self.is_spooled(table) { self.spool.create(table) } else { Ok(()) }
    }

    pub fn remove(&self, table: &Table) -> Result<(), SinkError> {
        self.sink.remove(table)?;
        self.spool.remove(table)
    }

    /// Unless the table is spooled, `changes` are all parts. Returns how many rows were read.
    pub fn commit(
        &self,
        committer: &mut dyn Committer,
        table: &Arc<Table>,
        position: Stamp,
        buckets: usize,
        changes: &[Change],
    ) -> Result<u64, SinkError> {
        let (rows, parts) =
            if self.is_spooled(table) { (changes, &[][..]) } else { (&[][..], changes) };
        let (spool, rows_taken) = (&self.spool, 0.into());
        let commit = Commit { table, position, buckets, parts, rows, spool, rows_taken };
        committer.commit(&commit).map(|()| commit.rows_taken.get())
    }

    pub fn remove_orphans(
        &self,
        committer: &mut dyn Committer,
        table: &Table,
        staged: &[Part],
    ) -> Result<(), SinkError> {
        if !self.is_spooled(table) {
            return committer.remove_orphans(staged);
        }
        self.spool.remove_orphans(table, staged)?;
        committer.remove_orphans(&[])
    }
}
