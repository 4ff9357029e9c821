//! Identities that outlive names: a table dropped and made again is another table.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A database's identity. Labels are unique within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DatabaseId(pub Uuid);

/// A table's identity, which is also its id in Delta Lake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub Uuid);

/// The start of a [`TableId`], for places where size counts. Unique among a node's live tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableTag(pub u32);

impl TableId {
    /// Stands where a table is named but there is none.
    pub const NONE: Self = Self::from_u128(0);

    /// The id with these bits.
    pub const fn from_u128(bits: u128) -> Self {
        Self(Uuid::from_u128(bits))
    }

    /// Its short form.
    pub fn tag(self) -> TableTag {
        TableTag(self.0.as_fields().0)
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A data folder in a cluster, and so the log and the clock of the node that runs on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A table at one site, as other sites know it. Origins are in the order of their cluster ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin(pub u64);

impl Origin {
    /// With the cluster id, they fit a signed column.
    const TABLE_BITS: u32 = 47;

    /// A table that is made again, even under the same cluster id, is another origin.
    pub fn new(cluster_id: u16, table: TableId) -> Self {
        let bits = table.0.as_u64_pair().1 & ((1 << Self::TABLE_BITS) - 1);
        Self(u64::from(cluster_id) << Self::TABLE_BITS | bits)
    }

    /// That of its site.
    pub fn cluster_id(self) -> u16 {
        (self.0 >> Self::TABLE_BITS) as u16
    }

    /// Whether the other is the same table under another cluster id.
    pub fn is_renumbered_as(self, other: Self) -> bool {
        self != other && (self.0 ^ other.0).trailing_zeros() >= Self::TABLE_BITS
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::str::FromStr for Origin {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
