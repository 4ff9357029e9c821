//! One table's writes between two cuts.

use std::sync::Arc;

use millrace_core::{Change, Slice, Stamp};

/// A slice below this size is not worth a file of its own.
const OWN_FILE_COST_MIN: usize = 16 << 20;

pub(super) struct Batch {
    /// Rows to write, by the shard that is to write them, each in stamp order.
    pub rows: Vec<(usize, Arc<[Change]>)>,
    /// Loads that are in the sink already.
    staged: Vec<Change>,
    /// Parts that the last attempt wrote, and may or may not have committed.
    pub written: Vec<Change>,
    /// A commit of them may still be on its way, so they must stay. They serve the next attempt too.
    pub is_in_doubt: bool,
}

impl Batch {
    /// Large slices are written where they are. The rest go to the shard with most of them. For a
    /// commit that `takes_rows` itself, staged loads keep their places among the rows.
    pub fn gather(mut slices: Vec<(usize, Slice)>, takes_rows: bool) -> Self {
        slices.sort_by_key(|(_, slice)| std::cmp::Reverse(slice.cost));
        let (mut rows, mut staged) = (Vec::<(usize, Vec<Change>)>::new(), Vec::new());
        for (shard, Slice { mut changes, cost, .. }) in slices {
            staged
                .extend(changes.extract_if(.., |change| change.content.is_staged() && !takes_rows));
            changes.retain(|change| !change.content.bytes().is_empty());
            match rows.last_mut() {
                Some((_, gathered)) if cost < OWN_FILE_COST_MIN => gathered.append(&mut changes),
                _ if changes.is_empty() => {}
                _ => rows.push((shard, changes)),
            }
        }
        let in_order = |(shard, mut changes): (usize, Vec<Change>)| {
            changes.sort_by_key(|change| change.stamp);
            (shard, changes.into())
        };
        Self {
            rows: rows.into_iter().map(in_order).collect(),
            staged,
            written: Vec::new(),
            is_in_doubt: false,
        }
    }

    /// The cut's stamp, moved back to its last write. It divides the writes just as the cut does,
    /// and the log always has it, so no later run of the clock can start before it.
    pub fn position(&self) -> Stamp {
        let last_rows = self.rows.iter().filter_map(|(_, changes)| changes.last());
        last_rows.chain(&self.staged).map(|change| change.stamp).max().unwrap_or(Stamp::ZERO)
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.staged.is_empty()
    }

    pub fn in_stamp_order(&self) -> Vec<Change> {
        let rows = self.rows.iter().flat_map(|(_, changes)| changes.iter());
        let mut all: Vec<_> = rows.cloned().collect();
        all.sort_by_key(|change| change.stamp);
        all
    }

    /// All of it, once its rows are written.
    pub fn parts(&self) -> Vec<Change> {
        [&self.written[..], &self.staged].concat()
    }

    /// Leaves out what a table at `position` has already. Returns whether there was any.
    pub fn skip_through(&mut self, position: Stamp) -> bool {
        let mut has_skipped =
            self.staged.extract_if(.., |change| change.stamp <= position).count() > 0;
        for (_, changes) in &mut self.rows {
            let skipped = changes.partition_point(|change| change.stamp <= position);
            if skipped > 0 {
                (*changes, has_skipped) = (changes[skipped..].into(), true);
            }
        }
        self.rows.retain(|(_, changes)| !changes.is_empty());
        has_skipped
    }
}
