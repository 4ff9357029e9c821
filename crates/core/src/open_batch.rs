//! One table's writes on one shard, from their stamping until a cut takes them.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use crate::{Stamp, Stamper, TxnId};

/// What a write carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// Decoded rows. Empty if the write only records a label or awaits earlier ones.
    Rows(Bytes),
    /// The description of rows that the sink or the spool has stored, but not committed.
    Staged(Bytes),
    /// Rows to append that needed no decoding, still in the buffer that they were received into.
    Arrow(Arc<ArrowRows>),
}

/// An Arrow IPC stream whose values are all valid for its table.
#[derive(Debug, PartialEq, Eq)]
pub struct ArrowRows {
    /// The id of the column that each of its fields feeds.
    pub column_ids: Vec<u32>,
    /// The stream.
    pub stream: Bytes,
}

impl Content {
    /// The bytes, whatever they mean.
    pub fn bytes(&self) -> &Bytes {
        match self {
            Self::Rows(bytes) | Self::Staged(bytes) => bytes,
            Self::Arrow(rows) => &rows.stream,
        }
    }

    /// Whether the rows are in the sink already, rather than in memory.
    pub fn is_staged(&self) -> bool {
        matches!(self, Self::Staged(_))
    }

    /// The memory that a write with this content takes until it is published.
    pub fn cost(&self) -> usize {
        // A `Change` in a vector that may be half empty, and the allocator's rounding.
        self.bytes().len() * 9 / 8 + 3 * size_of::<Change>()
    }
}

/// One request's effect on a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// Its place in the order of all writes.
    pub stamp: Stamp,
    /// The version of the table's definition that its rows were decoded by.
    pub schema_version: u32,
    /// What it adds.
    pub content: Content,
}

/// The requests that share a table, a shard and a batch.
#[derive(Debug)]
pub struct Txn {
    /// Its id.
    pub id: TxnId,
    /// The stamp of its first write.
    pub opened: Stamp,
    is_awaited: Cell<bool>,
    /// A cut reaches a shard a moment after its stamp. Writes stamped in that moment move on.
    successor: OnceCell<Rc<Txn>>,
}

impl Txn {
    fn open(id: TxnId, opened: Stamp, is_awaited: bool) -> Rc<Self> {
        Rc::new(Self { id, opened, is_awaited: Cell::new(is_awaited), successor: OnceCell::new() })
    }

    /// The transaction that now holds a write which joined this one.
    pub fn holding(self: &Rc<Self>, stamp: Stamp) -> Rc<Self> {
        match self.successor.get() {
            Some(successor) if successor.opened <= stamp => successor.holding(stamp),
            _ => self.clone(),
        }
    }
}

/// What a write asks of the batch that it joins.
#[derive(Clone, Copy, Debug)]
pub struct Urgency {
    /// The batch is to be cut by then.
    pub deadline: Stamp,
    /// The request will wait to hear that it is visible.
    pub awaits_visibility: bool,
}

/// News for the coordinator. Most writes cause none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    /// Growth since the last notice.
    pub new_bytes: usize,
    /// The batch is to be cut by then.
    pub deadline: Stamp,
}

/// What one shard hands over for one table at a cut.
#[derive(Debug, Default)]
pub struct Slice {
    /// The writes, in stamp order.
    pub changes: Vec<Change>,
    /// The sum of their costs.
    pub cost: usize,
    /// Their transaction, if a request waits for it.
    pub awaited: Option<TxnId>,
    /// A transaction whose label a write outside this cut may have been given. That label must
    /// not read as visible before the next batch is.
    pub unfinished: Option<Stamp>,
}

/// The writes that no cut has taken yet.
pub struct OpenBatch {
    notice_bytes: usize,
    changes: Vec<Change>,
    txn: Option<Rc<Txn>>,
    unnoticed_bytes: usize,
    noticed_deadline: Option<Stamp>,
}

impl OpenBatch {
    /// An empty batch that reports its growth every `notice_bytes`.
    pub fn new(notice_bytes: usize) -> Self {
        let changes = Vec::new();
        Self { notice_bytes, changes, txn: None, unnoticed_bytes: 0, noticed_deadline: None }
    }

    /// The transaction for a write with this stamp, opened if there is none.
    pub fn join(&mut self, stamp: Stamp, stamper: &mut Stamper) -> Rc<Txn> {
        self.txn.get_or_insert_with(|| Txn::open(stamper.txn_id(stamp), stamp, false)).clone()
    }

    /// Adds a write that has joined.
    #[must_use]
    pub fn push(&mut self, change: Change, urgency: Urgency) -> Option<Notice> {
        let txn = self.txn.as_ref().expect("a write joins before it is pushed");
        txn.is_awaited.set(txn.is_awaited.get() || urgency.awaits_visibility);
        self.unnoticed_bytes += change.content.cost();
        self.changes.push(change);
        self.hurry(urgency.deadline)
    }

    /// Asks for a cut by `deadline`, if there is anything to cut.
    #[must_use]
    pub fn hurry(&mut self, deadline: Stamp) -> Option<Notice> {
        let is_news = self.noticed_deadline.is_none_or(|noticed| deadline < noticed);
        if self.changes.is_empty() || !(is_news || self.unnoticed_bytes >= self.notice_bytes) {
            return None;
        }
        let deadline = self.noticed_deadline.map_or(deadline, |noticed| noticed.min(deadline));
        self.noticed_deadline = Some(deadline);
        Some(Notice { new_bytes: std::mem::take(&mut self.unnoticed_bytes), deadline })
    }

    /// Takes the writes stamped up to `cut`. Those up to `durable` may have been answered.
    #[must_use]
    pub fn cut(
        &mut self,
        cut: Stamp,
        durable: Stamp,
        stamper: &mut Stamper,
    ) -> (Slice, Option<Notice>) {
        stamper.pass(cut);
        let mut slice = Slice::default();
        let deadline = self.noticed_deadline.take().unwrap_or(Stamp::NEVER);
        if let Some(txn) = self.txn.take_if(|txn| txn.opened <= cut) {
            let later = self.changes.split_off(self.changes.partition_point(|c| c.stamp <= cut));
            slice.changes = std::mem::replace(&mut self.changes, later);
            slice.cost = slice.changes.iter().map(|change| change.content.cost()).sum();
            slice.awaited = txn.is_awaited.get().then_some(txn.id);
            if let Some(&Change { stamp, .. }) = self.changes.first() {
                let successor = || Txn::open(stamper.txn_id(stamp), stamp, txn.is_awaited.get());
                self.txn = Some(txn.successor.get_or_init(successor).clone());
                slice.unfinished = (stamp <= durable).then_some(txn.opened);
            }
        }
        // The coordinator forgot this table's notices when it chose the cut.
        self.unnoticed_bytes = self.changes.iter().map(|change| change.content.cost()).sum();
        (slice, self.hurry(deadline))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Slot;

    struct Shard {
        batch: OpenBatch,
        stamper: Stamper,
    }

    impl Shard {
        fn new() -> Self {
            Self { batch: OpenBatch::new(10_000), stamper: Stamper::new(Slot::from_low_bits(0)) }
        }

        fn write(&mut self, stamp: u64, deadline: u64) -> (Rc<Txn>, Option<Notice>) {
            let txn = self.batch.join(Stamp(stamp), &mut self.stamper);
            let content = Content::Rows(Bytes::new());
            let change = Change { stamp: Stamp(stamp), schema_version: 0, content };
            let urgency = Urgency { deadline: Stamp(deadline), awaits_visibility: true };
            (txn, self.batch.push(change, urgency))
        }

        fn cut(&mut self, cut: u64, durable: u64) -> (Slice, Option<Notice>) {
            self.batch.cut(Stamp(cut), Stamp(durable), &mut self.stamper)
        }
    }

    #[test]
    fn only_a_first_write_an_earlier_deadline_or_growth_is_news() {
        let mut shard = Shard::new();
        let is_news = [(1, 100), (2, 101), (3, 50)].map(|(at, by)| shard.write(at, by).1.is_some());
        assert_eq!(is_news, [true, false, true]);
        let notices = (4..1000).filter_map(|stamp| shard.write(stamp, 2000).1).collect::<Vec<_>>();
        assert!((5..20).contains(&notices.len()));
        assert!(notices.iter().all(|notice| notice.deadline == Stamp(50)));
    }

    #[test]
    fn writes_after_the_cut_move_to_a_new_transaction() {
        let mut shard = Shard::new();
        let [first, _, late] = [10, 20, 30].map(|stamp| shard.write(stamp, 99).0);
        assert_eq!(first.id, late.id);

        let (slice, notice) = shard.cut(20, 20);
        assert_eq!(slice.changes.iter().map(|change| change.stamp.0).collect::<Vec<_>>(), [10, 20]);
        assert_eq!((slice.awaited, slice.unfinished), (Some(first.id), None));
        assert_eq!(notice.unwrap().deadline, Stamp(99));
        assert_eq!(first.holding(Stamp(20)).id, first.id);
        let successor = late.holding(Stamp(30));
        assert_ne!(successor.id, first.id);

        let (slice, notice) = shard.cut(40, 40);
        assert_eq!((slice.changes.len(), slice.awaited, notice), (1, Some(successor.id), None));
    }

    #[test]
    fn a_label_given_to_a_write_after_the_cut_is_reported_unfinished() {
        let mut shard = Shard::new();
        shard.write(10, 99);
        shard.write(30, 99);
        assert_eq!(shard.cut(20, 30).0.unfinished, Some(Stamp(10)));
    }

    #[test]
    fn a_transaction_opened_after_the_cut_stays_whole_and_is_noticed_again() {
        let mut shard = Shard::new();
        let (txn, _) = shard.write(30, 99);
        let (slice, notice) = shard.cut(20, 30);
        assert!(slice.changes.is_empty() && slice.awaited.is_none() && notice.is_some());
        assert_eq!(shard.cut(40, 40).0.awaited, Some(txn.id));
    }
}
