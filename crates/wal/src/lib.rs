//! The write-ahead log.
//!
//! Each shard appends [`Record`]s to a stream of segments through a [`LogWriter`], which lays out
//! the bytes and leaves the writing to its caller. One [`Archive`] per node supplies segments and
//! takes them back: a checkpoint keeps their labels, writers and unpublished records, and frees the rest.
//! Recovery is a checkpoint of every segment, so it runs the code that runs all day.
//!
//! The disk is trusted to keep what was synced, and not to damage one 4 KiB block while writing
//! another. `docs/storage.md` has the byte layouts and the table of crash points.

mod archive;
mod disk;
mod error;
mod manifest;
mod record;
mod salvage;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

pub use archive::{Archive, ArchiveUsage, Positions};
pub use disk::{Disk, Folder};
pub use error::LogError;
pub use manifest::MANIFEST;
pub use record::{Record, TxnMark, TxnStep};
pub use salvage::{Losses, salvage};
pub use segment::{BLOCK_SIZE, SegmentId};
pub use writer::{Group, LogWriter};
