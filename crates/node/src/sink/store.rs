//! The sink together with the spool, which stands in where it cannot stage rows itself.

use std::path::Path;

use millrace_core::{Change, Stamp};
use millrace_schema::Table;

use super::spool::Spool;
use super::{Batches, Commit, Committer, Part, Sink, SinkError, Staging};
use crate::runtime::blocking_pool::BlockingPool;

pub(crate) struct Store {
    pub sink: Box<dyn Sink>,
    spool: Spool,
}

impl Store {
    pub fn new(sink: Box<dyn Sink>, data_dir: &Path, pool: BlockingPool) -> Self {
        Self { sink, spool: Spool { root: data_dir.join("spool"), pool } }
    }

    /// Whether commits get the rows themselves, rather than parts that shards have written.
    pub fn is_spooled(&self) -> bool {
        self.sink.staging().is_none()
    }

    pub fn staging(&self) -> &dyn Staging {
        self.sink.staging().unwrap_or(&self.spool)
    }

    pub fn batches<'a>(&'a self, table: &'a Table, changes: &'a [Change]) -> Batches<'a> {
        Batches::new(table, changes, &self.spool)
    }

    pub fn create(&self, table: &Table) -> Result<(), SinkError> {
        if self.is_spooled() {
            self.spool.create(table)?;
        }
        self.sink.create(table)
    }

    pub fn remove(&self, table: &Table) -> Result<(), SinkError> {
        self.sink.remove(table)?;
        if self.is_spooled() { self.spool.remove(table) } else { Ok(()) }
    }

    /// One of `parts` and `changes` is empty, as [`Self::is_spooled`] says.
    pub fn commit(
        &self,
        committer: &mut dyn Committer,
        table: &Table,
        position: Stamp,
        parts: &[Part],
        changes: &[Change],
    ) -> Result<(), SinkError> {
        committer.commit(&Commit { table, position, parts, changes, spool: &self.spool })
    }

    /// The table has these staged writes now.
    pub fn free_spooled(&self, table: &Table, staged: &[Change]) {
        staged.iter().for_each(|change| self.spool.discard(table, change.content.bytes()));
    }

    pub fn remove_orphans(
        &self,
        committer: &dyn Committer,
        table: &Table,
        staged: &[Part],
    ) -> Result<usize, SinkError> {
        match self.is_spooled() {
            true => self.spool.remove_orphans(table, staged),
            false => committer.remove_orphans(staged),
        }
    }
}
