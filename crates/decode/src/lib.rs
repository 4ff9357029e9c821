//! Request bodies to typed columns.
//!
//! Decoding is directed by the table: each value goes from the body's bytes straight into its
//! column, with no tree or string in between. A [`Decoder`] takes a body in pieces, so its memory
//! does not depend on the body's size.

mod block;
mod column;
mod columns;
mod csv;
mod decoder;
mod error;
mod json;
mod options;
mod plan;
mod rows;
mod simd;
#[cfg(test)]
mod tests;
mod value;

pub use block::MalformedBlock;
pub use columns::Columns;
pub use decoder::{Decoder, ROW_SIZE_MAX};
pub use error::{BadRow, DecodeError};
pub use options::{CsvOptions, Format, JsonOptions, Options};
pub use plan::check_defaults;

#[cfg(target_endian = "big")]
compile_error!("columns hold little-endian values, in memory as in the log");
