//! Transaction ids and states.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::{Slot, Stamp};

/// Names a transaction. Its low bits are its slot, so the id alone finds the owning shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TxnId(pub u64);

impl TxnId {
    /// The slot whose shard keeps this transaction's state.
    pub fn slot(self) -> Slot {
        Slot::from_low_bits(self.0)
    }

    /// When it began, to a few microseconds.
    pub fn began(self) -> Stamp {
        Stamp(self.0)
    }
}

impl fmt::Display for TxnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a load or a transaction has taken in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Of bodies, after decompression.
    pub bytes: u64,
    /// Rows for the table.
    pub good_rows: u64,
    /// Rows left out, or given to a dead-letter table.
    pub bad_rows: u64,
    /// Rows that a filter left out.
    pub unselected_rows: u64,
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            good_rows: self.good_rows + other.good_rows,
            bad_rows: self.bad_rows + other.bad_rows,
            unselected_rows: self.unselected_rows + other.unselected_rows,
        }
    }
}

/// How far a transaction has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TxnState {
    /// Its data is still arriving.
    Open,
    /// All its data is durable, and it awaits a decision.
    Prepared,
    /// Durable, and on its way to the table.
    Committed,
    /// Durable, but the table cannot take it for now, for the reason given.
    Stalled(String),
    /// Readable in the table.
    Visible,
    /// It will never be readable, for the reason given.
    Aborted(String),
    /// Never begun, or forgotten.
    Unknown,
}

impl TxnState {
    /// Whether the state can no longer change.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Visible | Self::Aborted(_) | Self::Unknown)
    }

    /// Whether a request that waits for visibility should be answered now.
    pub fn ends_wait(&self) -> bool {
        !matches!(self, Self::Open | Self::Prepared | Self::Committed)
    }
}
