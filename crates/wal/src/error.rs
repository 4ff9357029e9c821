//! Why the log cannot be used.

use std::io;

/// A failure to read or maintain the log. None of them changes what the log holds.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    /// The disk failed. Its error names the file.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Acknowledged writes may be unreadable. Restore the file from a backup.
    #[error("{file} is damaged at byte {offset}: {detail}")]
    Damaged {
        /// The file's name in the log folder.
        file: String,
        /// Where the damage starts.
        offset: usize,
        /// How it shows.
        detail: &'static str,
    },
    /// A file that may hold acknowledged writes is gone. Put it back.
    #[error("{0} is missing")]
    Missing(String),
    /// A newer Millrace wrote the log. Run that one.
    #[error("the log has format version {0}, which this build cannot read")]
    Format(String),
}

impl LogError {
    pub(crate) fn damaged(file: impl ToString, offset: usize, detail: &'static str) -> Self {
        Self::Damaged { file: file.to_string(), offset, detail }
    }
}
