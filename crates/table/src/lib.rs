//! Tables on disk: Parquet files, and the Delta Lake log that makes them one table.
//!
//! [`FileEncoder`] only computes, so a shard can run it. [`DataFile`] and [`DeltaLog`] block.

mod data_file;
mod delta;
mod encoder;
mod encoding;
mod error;
mod scan;
mod stats;
mod strings;
#[cfg(test)]
mod tests;

pub use data_file::DataFile;
pub use delta::{Add, DeltaLog};
pub use encoder::FileEncoder;
pub use error::TableError;
pub use scan::read_data_file;
pub use stats::FileStats;
