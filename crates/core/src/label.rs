//! Labels: the keys that make a retry safe. The hashes here are stored, so they are frozen.

use std::fmt;

use bytes::{Buf, BufMut};
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::{DatabaseId, NodeId, Slot, Stamp, TableTag, TxnId};

const LABEL_LENGTH_MAX: usize = 128;

/// A caller's label breaks the protocol's rule.
#[derive(Debug, thiserror::Error)]
#[error("a label is 1 to {LABEL_LENGTH_MAX} letters, digits, hyphens and underscores")]
pub struct InvalidLabel;

/// Checks a caller's label.
pub fn check_label(label: &str) -> Result<(), InvalidLabel> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    let valid = (1..=LABEL_LENGTH_MAX).contains(&label.len()) && label.bytes().all(allowed);
    valid.then_some(()).ok_or(InvalidLabel)
}

/// A 96-bit hash of a database and a label, which stands in for the label's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LabelKey([u32; 3]);

impl LabelKey {
    /// The key of `label` in `database`.
    pub fn new(database: DatabaseId, label: &str) -> Self {
        let parts = [database.0.as_u128(), xxh3_128(label.as_bytes())].map(u128::to_le_bytes);
        Self::hash(parts.as_flattened())
    }

    /// The key under which a transaction's outcome is kept. It has the transaction's slot.
    pub fn of_outcome(txn: TxnId) -> Self {
        let Self([_, middle, high]) = Self::hash(&txn.0.to_le_bytes());
        Self([txn.0 as u32, middle, high])
    }

    /// The key under which the last transaction with this label is kept. It has the same slot.
    pub fn of_last_transaction(self) -> Self {
        self.with_fingerprint(0)
    }

    fn hash(bytes: &[u8]) -> Self {
        let hash = xxh3_128(bytes);
        Self([hash as u32, (hash >> 32) as u32, (hash >> 64) as u32])
    }

    /// The key under which a further body sent with this label is kept. It has the same slot.
    pub(crate) fn with_fingerprint(self, fingerprint: u64) -> Self {
        let parts = [self.0[0].into(), self.index_hash(), fingerprint].map(u64::to_le_bytes);
        let Self([_, middle, high]) = Self::hash(parts.as_flattened());
        Self([self.0[0], middle, high])
    }

    /// The slot whose shard decides about this label.
    pub fn slot(self) -> Slot {
        Slot::from_low_bits(self.0[0].into())
    }

    /// Bits that are independent of the slot.
    pub(crate) fn index_hash(self) -> u64 {
        u64::from(self.0[1]) << 32 | u64::from(self.0[2])
    }
}

/// All that is remembered about one labelled write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabelEntry {
    /// The label.
    pub key: LabelKey,
    /// The table written to.
    pub table: TableTag,
    /// A hash of the table and the body, which tells a retry from a reuse.
    pub fingerprint: u64,
    /// When it was written.
    pub stamp: Stamp,
}

impl LabelEntry {
    /// The size of the stored form.
    pub const SIZE: usize = 32;

    /// Appends the stored form.
    pub fn encode(&self, out: &mut impl BufMut) {
        self.key.0.iter().for_each(|&word| out.put_u32_le(word));
        out.put_u32_le(self.table.0);
        out.put_u64_le(self.fingerprint);
        out.put_u64_le(self.stamp.0);
    }

    /// Reads the stored form.
    pub fn decode(stored: &[u8; Self::SIZE]) -> Self {
        let mut input = &stored[..];
        Self {
            key: LabelKey([input.get_u32_le(), input.get_u32_le(), input.get_u32_le()]),
            table: TableTag(input.get_u32_le()),
            fingerprint: input.get_u64_le(),
            stamp: Stamp(input.get_u64_le()),
        }
    }
}

/// What a generated label stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelScope {
    /// The one request with the label's stamp.
    Request,
    /// All requests of the transaction that opened at the label's stamp.
    Transaction,
    /// The same, by Doris' name.
    Group,
}

impl LabelScope {
    fn prefix(self) -> &'static str {
        match self {
            Self::Request => "",
            Self::Transaction => "merge_commit_",
            Self::Group => "group_commit_",
        }
    }
}

/// A label made by the node. It spells out its table and stamp, so it needs no storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GeneratedLabel {
    /// One request or a shared transaction.
    pub scope: LabelScope,
    /// The table written to.
    pub table: TableTag,
    /// When it was written.
    pub stamp: Stamp,
    /// In a cluster, the node whose own log has it.
    pub node: Option<NodeId>,
}

impl GeneratedLabel {
    /// Shaped like the UUIDs that StarRocks generates, with a check that a random one fails.
    fn uuid(self) -> Uuid {
        let table = u64::from(self.table.0);
        let check = xxh3_64([table, self.stamp.0].map(u64::to_le_bytes).as_flattened());
        Uuid::from_u64_pair(table << 32 | check >> 32, self.stamp.0)
    }

    /// Reads a label back, if a node made it.
    pub fn parse(label: &str) -> Option<Self> {
        let mut scopes =
            [LabelScope::Transaction, LabelScope::Group, LabelScope::Request].into_iter();
        let (scope, text) =
            scopes.find_map(|scope| Some((scope, label.strip_prefix(scope.prefix())?)))?;
        let (text, node) = match text.split_once('_') {
            Some((text, node)) => (text, Some(NodeId(u64::from_str_radix(node, 16).ok()?))),
            None => (text, None),
        };
        let uuid = Uuid::try_parse(text).ok()?;
        let (high, low) = uuid.as_u64_pair();
        let label = Self { scope, table: TableTag((high >> 32) as u32), stamp: Stamp(low), node };
        (label.uuid() == uuid).then_some(label)
    }
}

impl fmt::Display for GeneratedLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.scope.prefix())?;
        self.uuid().fmt(f)?;
        self.node.map_or(Ok(()), |node| write!(f, "_{node}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_label_hash_is_frozen() {
        let key = LabelKey::new(DatabaseId(Uuid::from_u128(1)), "orders-2024");
        assert_eq!(key.0, [281506033, 2120272949, 1309759777]);
        assert_eq!(key.with_fingerprint(9).0, [281506033, 1698324471, 2299086911]);
    }

    #[test]
    fn generated_labels_read_back_and_other_uuids_do_not() {
        let node = Some(NodeId(7));
        for (scope, node) in [
            (LabelScope::Request, node),
            (LabelScope::Transaction, None),
            (LabelScope::Group, node),
        ] {
            let label =
                GeneratedLabel { scope, table: TableTag(0xfeed_beef), stamp: Stamp(1 << 60), node };
            let text = label.to_string();
            assert!(check_label(&text).is_ok());
            assert_eq!(GeneratedLabel::parse(&text), Some(label));
        }
        assert_eq!(GeneratedLabel::parse("67e55044-10b1-426f-9247-bb680e5fe0c8"), None);
    }

    #[test]
    fn labels_follow_the_protocol_rule() {
        assert!(check_label(&"x".repeat(128)).is_ok());
        for bad in ["", "a b", "a\"b", "é", &"x".repeat(129)] {
            assert!(check_label(bad).is_err(), "{bad}");
        }
    }
}
