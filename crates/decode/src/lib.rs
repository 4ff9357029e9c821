//! Request bodies to typed columns.
//!
//! Decoding is directed by the table: each value goes from the body's bytes straight into its
//! column, with no tree or string in between. A [`Decoder`] takes a body in pieces, so its memory
//! does not depend on the body's size.

mod block;
mod column;
mod columns;
mod compression;
mod csv;
mod decoder;
mod error;
mod expr;
mod frames;
mod json;
mod keyed;
mod nested;
mod options;
mod plan;
mod predicate;
mod rows;
mod run;
mod simd;
#[cfg(test)]
mod tests;
mod transform;
mod typed;
mod upgrade;
mod value;

pub use block::{MalformedBlock, encoded_mode};
pub use columns::Columns;
pub use compression::{Compression, Inflater};
pub use decoder::{Decoder, ROW_SIZE_MAX};
pub use error::{BadRow, DecodeError};
pub use frames::{Frames, encode_frame};
pub use json::AUTO_ADDED_COLUMNS_MAX;
pub use keyed::{WriteMode, deletes_in, logged_columns, operation_column};
pub use options::{CsvOptions, DateOrder, Format, JsonOptions, Options};
pub use plan::{header_key, unnamed_column};
pub use predicate::Predicate;
pub use rows::check_defaults;
pub use simd::with_best_instructions;
pub use typed::{ArrowStream, Cells, ParquetBatches, TypedBatch, parquet_reader};
pub use upgrade::{Upgrade, without_views};
pub use value::hexadecimal;
pub use value::time::{TimeShape, time_shape};

#[cfg(target_endian = "big")]
compile_error!("columns hold little-endian values, in memory as in the log");
