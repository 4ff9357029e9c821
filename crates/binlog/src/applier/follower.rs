//! One table that follows the log.

use std::rc::Rc;

use uuid::Uuid;

use crate::changes::Changes;
use crate::copy::Progress;
use crate::definition::SourceTable;
use crate::destination::Reached;
use crate::error::Result;
use crate::event::Rows;
use crate::layout::Layout;
use crate::position::{Coordinates, Gtid, Position};
use crate::row_writer::RowWriter;

/// An event's place in the log.
pub(super) struct Moment<'a> {
    pub gtid: &'a Gtid,
    /// Counts the session's groups.
    pub group: u64,
    /// Before its group.
    pub before: &'a Position,
    pub end: &'a Coordinates,
}

pub(super) struct Follower {
    pub definition: SourceTable,
    pub copy_id: Uuid,
    /// Its rows are still in this copy's file.
    pub copy: Option<Progress>,
    /// Where it is, if the stream has yet to get there.
    pub ahead: Option<Position>,
    /// What its last commit says.
    pub stored: Option<Rc<Reached>>,
    pub writer: RowWriter,
    pub changes: Changes,
    /// It needs a commit, and for the second, one that starts from no rows.
    pub is_changed: bool,
    pub is_cleared: bool,
    /// The group of its last rows, and one whose further events it has.
    pub last_changed_in: u64,
    pub skipped_group: u64,
}

impl Follower {
    pub fn new(
        definition: SourceTable,
        writer: RowWriter,
        copy_id: Uuid,
        position: Position,
    ) -> Self {
        let (copy, stored, changes, is_changed, is_cleared, last_changed_in, skipped_group) =
            Default::default();
        let ahead = Some(position);
        Self {
            definition,
            copy_id,
            copy,
            ahead,
            stored,
            writer,
            changes,
            is_changed,
            is_cleared,
            last_changed_in,
            skipped_group,
        }
    }

    /// Whether it lacks the event.
    pub fn wants(&self, at: &Moment<'_>) -> bool {
        self.skipped_group != at.group
            && !self.ahead.as_ref().is_some_and(|ahead| ahead.has(at.gtid, at.before))
            && !self
                .copy
                .as_ref()
                .is_some_and(|copy| copy.is_exact && at.end.rank() <= copy.defined_at.rank())
    }

    /// Without GTIDs, the log is replayed onto a copy from the start of a file, for the sake of the
    /// few transactions that were committing as the copy began. Whatever cannot be followed before
    /// that moment is in the copy, and so is all that came before it.
    pub fn has_in_copy(&self, at: &Moment<'_>) -> bool {
        self.copy.as_ref().is_some_and(|copy| {
            matches!(copy.from, Position::File(_)) && at.end.rank() <= copy.defined_at.rank()
        })
    }

    /// Returns whether its rows are those of the source at this place between groups.
    pub fn catch_up(&mut self, position: &Position, boundary: &Coordinates) -> bool {
        self.ahead.take_if(|ahead| position.covers(ahead));
        let ready_at = self.copy.as_ref().and_then(|copy| copy.ready_at.as_ref());
        self.ahead.is_none() && ready_at.is_none_or(|ready_at| ready_at.rank() <= boundary.rank())
    }

    /// Returns the number of rows.
    pub fn apply(&mut self, layout: &Layout, rows: &Rows<'_>, at: &Moment<'_>) -> Result<u64> {
        (self.is_changed, self.last_changed_in) = (true, at.group);
        let mut count = 0;
        layout.for_each_row(rows, |before, after| {
            count += 1;
            self.writer.push_change(before, after)
        })?;
        if self.writer.is_full() { self.seal().map(|()| count) } else { Ok(count) }
    }

    pub fn seal(&mut self) -> Result<()> {
        self.writer
            .take_batch()
            .map(|batch| batch.into_iter().for_each(|batch| self.changes.push(batch)))
    }

    pub fn memory(&self) -> usize {
        self.writer.size() + self.changes.memory()
    }

    /// The changes so far. The writer's memory goes too, since the table may now be quiet for long.
    pub fn take_changes(&mut self) -> Changes {
        self.writer.clear();
        std::mem::take(&mut self.changes)
    }
}
