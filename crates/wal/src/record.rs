//! One request in the log.

use bytes::{Buf, BufMut, Bytes};
use millrace_core::{Change, Content, LabelEntry, Stamp, TableId};

const HEADER_SIZE: usize = 44;
const APPEND_ROWS: u8 = 0;
const APPEND_STAGED: u8 = 1;

/// All that replay needs of a request: no parser, header or clock is involved again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The table written to.
    pub table: TableId,
    /// The version of the table's definition that the rows were decoded by.
    pub schema_version: u32,
    /// The id of the cluster that first took the write.
    pub origin: u16,
    /// The stamp of the first write in its transaction.
    pub txn_opened: Stamp,
    /// The caller's label, if there was one.
    pub label: Option<LabelEntry>,
    /// The stamp and the rows.
    pub change: Change,
}

impl Record {
    /// The most bytes that a record with this content takes.
    pub fn size_max(content: &Content) -> usize {
        HEADER_SIZE + LabelEntry::SIZE + content.bytes().len()
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let (operation, content) = match &self.change.content {
            Content::Rows(bytes) => (APPEND_ROWS, bytes),
            Content::Staged(bytes) => (APPEND_STAGED, bytes),
        };
        out.reserve(Self::size_max(&self.change.content));
        out.put_u32_le(content.len().try_into().expect("a record fits in a segment"));
        out.put_u8(operation);
        out.put_u8(self.label.is_some().into());
        out.put_u16_le(self.origin);
        out.put_u32_le(self.schema_version);
        out.put_u64_le(self.change.stamp.0);
        out.put_u64_le(self.txn_opened.0);
        out.put_u128(self.table.0.as_u128());
        if let Some(label) = &self.label {
            label.encode(out);
        }
        out.put_slice(content);
    }
}

/// A record where it lies. A checkpoint looks at many and keeps few, so nothing is copied.
pub(crate) struct StoredRecord<'a> {
    /// All of the record's bytes.
    pub bytes: &'a [u8],
    /// The record, without its content.
    pub head: Record,
    content: &'a [u8],
}

impl<'a> StoredRecord<'a> {
    /// Takes one record off the front of `input`, if a well-formed one is there.
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        let start = *input;
        let mut header = input.split_off(..HEADER_SIZE)?;
        let content_size = header.get_u32_le() as usize;
        let content = match header.get_u8() {
            APPEND_ROWS => Content::Rows(Bytes::new()),
            APPEND_STAGED => Content::Staged(Bytes::new()),
            _ => return None,
        };
        let label = match header.get_u8() {
            0 => None,
            _ => Some(LabelEntry::decode(input.split_off(..LabelEntry::SIZE)?.try_into().ok()?)),
        };
        let head = Record {
            origin: header.get_u16_le(),
            schema_version: header.get_u32_le(),
            change: Change { stamp: Stamp(header.get_u64_le()), content },
            txn_opened: Stamp(header.get_u64_le()),
            table: TableId::from_u128(header.get_u128()),
            label,
        };
        let content = input.split_off(..content_size)?;
        Some(Self { bytes: &start[..start.len() - input.len()], head, content })
    }

    pub fn into_record(mut self) -> Record {
        let (Content::Rows(content) | Content::Staged(content)) = &mut self.head.change.content;
        *content = Bytes::copy_from_slice(self.content);
        self.head
    }
}
