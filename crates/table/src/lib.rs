//! Tables in storage: Parquet files, and the Delta Lake log that makes them one table.
//!
//! [`FileEncoder`] and [`condense`] only compute. All else blocks. [`DeltaLog`] is enough to read a
//! table, and [`DeltaTable`] is its one writer.

mod data_file;
mod delta;
mod encoder;
mod encoding;
mod error;
mod files;
mod folder;
mod keys;
mod merge;
mod mutation;
mod pages;
mod parallel;
mod partition;
mod reader;
mod sites;
mod stats;
mod table;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

pub use data_file::{DataFile, is_data_file_name};
pub use delta::{Add, DeltaLog, Orphans, Term};
pub use encoder::{FileEncoder, Step, batch_size};
pub use error::TableError;
pub use files::Totals;
pub use folder::TableFolder;
pub use keys::BYTES_PER_KEY;
pub use mutation::{Mutation, condense};
pub use parallel::in_parallel;
pub use sites::{
    Backlog, Delivery, Lag, Manifest, Part, Progress, Received, Shipment, Stamping, staged_name,
};
pub use stats::FileStats;
pub use table::{DeltaTable, Offer, write_part};
pub use upkeep::{Chore, ChoreOutcome, Pace};
