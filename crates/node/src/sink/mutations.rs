//! A commit's writes as its sink gets them.

use std::cell::Cell;
use std::iter::Peekable;

use arrow_select::concat::concat_batches;
use millrace_schema::TableSpec;
use millrace_table::{Mutation, Stamping, batch_size, condense};

use super::batches::Writes;
use super::{Batches, Commit, SinkError};

/// The writes to a key condense to one within this many bytes of rows.
const CONDENSED_SIZE: usize = 8 << 20;

pub(super) struct Mutations<'a> {
    table: &'a TableSpec,
    batches: Peekable<Batches<'a>>,
    ready: std::vec::IntoIter<Mutation>,
    rows_taken: &'a Cell<u64>,
}

impl<'a> Mutations<'a> {
    pub fn new(
        Commit { table, parts, rows, spool, rows_taken, .. }: &'a Commit<'a>,
        stamping: Option<&'a Stamping>,
    ) -> Self {
        let staged = parts.iter().map(|change| Mutation::Staged {
            part: change.content.bytes().clone(),
            schema_version: change.schema_version,
        });
        let ready = staged.collect::<Vec<_>>().into_iter();
        let mut batches = Batches::new(table, rows, spool);
        batches.stamping = stamping;
        Self {
            table: stamping.map_or(&table.spec, |stamping| &stamping.table.spec),
            batches: batches.peekable(),
            ready,
            rows_taken,
        }
    }

    fn mutations_from(&mut self, (first, mode): Writes) -> Result<Vec<Mutation>, SinkError> {
        if !self.table.layout.is_keyed() {
            self.rows_taken.update(|rows| rows + first.num_rows() as u64);
            return Ok(vec![Mutation::Append(first)]);
        }
        let (mut size, mut alike) = (batch_size(&first), vec![first]);
        while size < CONDENSED_SIZE
            && let Some(Ok((batch, _))) =
                self.batches.next_if(|next| next.as_ref().is_ok_and(|(_, next)| *next == mode))
        {
            size += batch_size(&batch);
            alike.push(batch);
        }
        let writes = concat_batches(alike[0].schema_ref(), &alike)?;
        drop(alike);
        self.rows_taken.update(|rows| rows + writes.num_rows() as u64);
        Ok(condense(self.table, &writes, mode)?)
    }
}

impl Iterator for Mutations<'_> {
    type Item = Result<Mutation, SinkError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.len() == 0 {
            match self.batches.next()?.and_then(|writes| self.mutations_from(writes)) {
                Ok(mutations) => self.ready = mutations.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        self.ready.next().map(Ok)
    }
}
