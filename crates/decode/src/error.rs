//! What can be wrong with a body.

use std::borrow::Cow;
use std::fmt;

/// Messages quote no more than this of a user's text.
const EXCERPT_CHARS_MAX: usize = 100;

/// A fault that fails the whole request.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The options do not fit the table, or each other.
    #[error("{0}")]
    Options(String),
    /// The body's structure is broken, so that no later record can be trusted.
    #[error("line {line}: {cause}")]
    Malformed {
        /// Counted from 1.
        line: u64,
        /// What is wrong there.
        cause: String,
    },
    /// The body is not valid Arrow or Parquet.
    #[error("{0}")]
    Unreadable(String),
}

impl DecodeError {
    pub(crate) fn row_too_long(line: u64) -> Self {
        Self::Malformed {
            line,
            cause: format!("the record is longer than {} MiB", crate::ROW_SIZE_MAX >> 20),
        }
    }
}

impl From<arrow_schema::ArrowError> for DecodeError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// Why one record cannot be stored. The records around it can.
#[derive(Debug)]
pub(crate) struct Fault {
    pub column: Option<String>,
    pub value: Option<String>,
    pub cause: Cow<'static, str>,
}

impl Fault {
    pub fn of_record(cause: impl Into<Cow<'static, str>>) -> Box<Self> {
        Box::new(Self { column: None, value: None, cause: cause.into() })
    }
}

/// A record that was left out.
#[derive(Debug)]
pub struct BadRow {
    /// The line on which it starts, counted from 1; in Arrow and Parquet, the row's number.
    pub line: u64,
    /// The column that refused it, if one did.
    pub column: Option<String>,
    /// The start of the refused value.
    pub value: Option<String>,
    /// Why.
    pub cause: Cow<'static, str>,
    /// The record as it was sent; from Arrow and Parquet, as JSON.
    pub raw: Vec<u8>,
}

impl fmt::Display for BadRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}", self.line)?;
        if let Some(column) = &self.column {
            write!(f, ", column {column}")?;
        }
        if let Some(value) = &self.value {
            write!(f, ", value '{}'", value.escape_debug().to_string().replace("\\\"", "\""))?;
        }
        write!(f, ": {}", self.cause)
    }
}

/// The start of a user's text, for a message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * EXCERPT_CHARS_MAX + 1)]);
    match text.char_indices().nth(EXCERPT_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}
