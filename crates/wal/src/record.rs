//! One request in the log.

use bytes::{Buf, BufMut, Bytes};
use millrace_core::{
    ArrowRows, Change, Content, LabelEntry, LabelKey, Stamp, TableId, Tally, TxnId, WriterId,
    WriterMark,
};

const HEADER_SIZE: usize = 44;
const WRITER_MARK_SIZE: usize = 16;
const TXN_MARK_SIZE: usize = 41;

const APPEND_ROWS: u8 = 0;
const APPEND_STAGED: u8 = 1;
const APPEND_ARROW: u8 = 2;

const HAS_LABEL: u8 = 1;
const HAS_WRITER: u8 = 2;
const HAS_TXN: u8 = 4;

/// All that replay needs of a request: no parser, header or clock is involved again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The table written to.
    pub table: TableId,
    /// The id of the cluster that first took the write.
    pub origin: u16,
    /// The stamp of the first write in its transaction.
    pub txn_opened: Stamp,
    /// The caller's label, if there was one.
    pub label: Option<LabelEntry>,
    /// The native writer, and the last of its writes that the record holds.
    pub writer: Option<WriterMark>,
    /// Set if it belongs to a transaction that a client began. Such a record is never published.
    pub txn: Option<TxnMark>,
    /// The stamp and the rows.
    pub change: Change,
}

/// A record's part in a transaction that a client began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TxnMark {
    /// The transaction.
    pub txn: TxnId,
    /// What happens to it.
    pub step: TxnStep,
    /// All that it has taken in.
    pub tally: Tally,
}

/// What a record does to its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxnStep {
    /// States it anew. The content is its terms, and its rows follow under the same stamp.
    State = 0,
    /// Adds the content to it.
    Add = 1,
    /// Ends it. Its rows follow under the same stamp, as ordinary records.
    Commit = 2,
    /// Ends it without rows.
    Abort = 3,
}

impl Record {
    /// The fingerprint of the label entry that records a transaction's commit.
    pub const COMMITTED: u64 = 1;

    /// The most bytes that a record with this content takes.
    pub fn size_max(content: &Content) -> usize {
        let marks = LabelEntry::SIZE + WRITER_MARK_SIZE + TXN_MARK_SIZE;
        HEADER_SIZE + marks + content_size(content)
    }

    /// What is remembered of it once its rows are published: its label, and the outcome of the
    /// transaction that it ends.
    pub fn label_entries(&self) -> impl Iterator<Item = LabelEntry> + use<> {
        let decision =
            self.txn.filter(|mark| matches!(mark.step, TxnStep::Commit | TxnStep::Abort));
        let outcome = decision.map(|mark| LabelEntry {
            key: LabelKey::of_outcome(mark.txn),
            table: self.table.tag(),
            fingerprint: if mark.step == TxnStep::Commit { Self::COMMITTED } else { 0 },
            stamp: self.change.stamp,
        });
        self.label.into_iter().chain(outcome)
    }

    /// Appends all that comes before the content's bytes.
    pub(crate) fn encode_head(&self, out: &mut Vec<u8>) {
        let content = &self.change.content;
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        out.put_u32_le(content_size(content).try_into().expect("a record fits in a segment"));
        out.put_u8(match content {
            Content::Rows(_) => APPEND_ROWS,
            Content::Staged(_) => APPEND_STAGED,
            Content::Arrow(_) => APPEND_ARROW,
        });
        out.put_u8(
            flag(self.label.is_some(), HAS_LABEL)
                | flag(self.writer.is_some(), HAS_WRITER)
                | flag(self.txn.is_some(), HAS_TXN),
        );
        out.put_u16_le(self.origin);
        out.put_u32_le(self.change.schema_version);
        out.put_u64_le(self.change.stamp.0);
        out.put_u64_le(self.txn_opened.0);
        out.put_u128(self.table.0.as_u128());
        if let Some(label) = &self.label {
            label.encode(out);
        }
        if let Some(WriterMark { writer, sequence }) = self.writer {
            [writer.0, sequence].into_iter().for_each(|field| out.put_u64_le(field));
        }
        if let Some(TxnMark { txn, step, tally }) = self.txn {
            out.put_u8(step as u8);
            [txn.0, tally.bytes, tally.good_rows, tally.bad_rows, tally.unselected_rows]
                .into_iter()
                .for_each(|field| out.put_u64_le(field));
        }
        if let Content::Arrow(rows) = content {
            out.put_u32_le(rows.column_ids.len() as u32);
            rows.column_ids.iter().for_each(|&id| out.put_u32_le(id));
        }
    }
}

fn content_size(content: &Content) -> usize {
    match content {
        Content::Arrow(rows) => 4 + 4 * rows.column_ids.len() + rows.stream.len(),
        other => other.bytes().len(),
    }
}

/// A record where it lies. A checkpoint looks at many and keeps few, so nothing is copied.
pub(crate) struct StoredRecord<'a> {
    /// All of the record's bytes.
    pub bytes: &'a [u8],
    /// The record, without its content.
    pub head: Record,
    operation: u8,
    column_ids: &'a [[u8; 4]],
    content: &'a [u8],
}

impl<'a> StoredRecord<'a> {
    /// Takes one record off the front of `input`, if a well-formed one is there.
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        let start = *input;
        let mut header = input.split_off(..HEADER_SIZE)?;
        let (content_size, operation, flags) =
            (header.get_u32_le() as usize, header.get_u8(), header.get_u8());
        (operation <= APPEND_ARROW && flags <= HAS_LABEL | HAS_WRITER | HAS_TXN).then_some(())?;
        let mut head = Record {
            origin: header.get_u16_le(),
            change: Change {
                schema_version: header.get_u32_le(),
                stamp: Stamp(header.get_u64_le()),
                content: Content::Rows(Bytes::new()),
            },
            txn_opened: Stamp(header.get_u64_le()),
            table: TableId::from_u128(header.get_u128()),
            label: None,
            writer: None,
            txn: None,
        };
        if flags & HAS_LABEL != 0 {
            head.label =
                Some(LabelEntry::decode(input.split_off(..LabelEntry::SIZE)?.try_into().ok()?));
        }
        if flags & HAS_WRITER != 0 {
            let mut mark = input.split_off(..WRITER_MARK_SIZE)?;
            head.writer = Some(WriterMark {
                writer: WriterId(mark.get_u64_le()),
                sequence: mark.get_u64_le(),
            });
        }
        if flags & HAS_TXN != 0 {
            head.txn = Some(read_txn_mark(input.split_off(..TXN_MARK_SIZE)?)?);
        }
        let (mut content, mut column_ids) = (input.split_off(..content_size)?, &[][..]);
        if operation == APPEND_ARROW {
            let count = content.try_get_u32_le().ok()? as usize;
            column_ids = content.split_off(..4 * count)?.as_chunks().0;
        }
        Some(Self {
            bytes: &start[..start.len() - input.len()],
            head,
            operation,
            column_ids,
            content,
        })
    }

    pub fn into_record(mut self) -> Record {
        let bytes = Bytes::copy_from_slice(self.content);
        self.head.change.content = match self.operation {
            APPEND_ROWS => Content::Rows(bytes),
            APPEND_STAGED => Content::Staged(bytes),
            _ => {
                let column_ids = self.column_ids.iter().copied().map(u32::from_le_bytes).collect();
                Content::Arrow(ArrowRows { column_ids, stream: bytes }.into())
            }
        };
        self.head
    }
}

fn read_txn_mark(mut mark: &[u8]) -> Option<TxnMark> {
    let steps = [TxnStep::State, TxnStep::Add, TxnStep::Commit, TxnStep::Abort];
    let step = *steps.get(usize::from(mark.get_u8()))?;
    let [txn, bytes, good_rows, bad_rows, unselected_rows] = [(); 5].map(|()| mark.get_u64_le());
    let tally = Tally { bytes, good_rows, bad_rows, unselected_rows };
    Some(TxnMark { txn: TxnId(txn), step, tally })
}
