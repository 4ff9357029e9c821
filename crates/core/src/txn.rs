//! Transaction ids and states.

use crate::Slot;

/// Names a transaction. Its low bits are its slot, so the id alone finds the owning shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TxnId(pub u64);

impl TxnId {
    /// The slot whose shard keeps this transaction's state.
    pub fn slot(self) -> Slot {
        Slot::from_low_bits(self.0)
    }
}

/// How far a transaction has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TxnState {
    /// Its data is still arriving.
    Prepare,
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
        !matches!(self, Self::Prepare | Self::Committed)
    }
}
