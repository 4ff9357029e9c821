//! Why a table cannot be read or written.

use std::io;
use std::path::{Path, PathBuf};

/// A failure that concerns one table. The same call may succeed once its cause is removed.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    /// A file or folder could not be used.
    #[error("{}: {cause}", path.display())]
    Io {
        /// Which.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// The log on disk is not one that Millrace can safely add to.
    #[error("{}: {cause}", path.display())]
    Unusable {
        /// The log, or a file of it.
        path: PathBuf,
        /// Why.
        cause: String,
    },
    /// Rows could not be encoded.
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
    /// Rows or actions could not be converted.
    #[error(transparent)]
    Arrow(#[from] arrow_schema::ArrowError),
    /// A statement's condition or a column's default could not be worked out.
    #[error(transparent)]
    Decode(#[from] millrace_decode::DecodeError),
    /// A statement names a partition that has no rows.
    #[error("there is no partition {0:?}; SHOW PARTITIONS lists them")]
    NoPartition(String),
    /// A replica's table without a key differs from its source.
    #[error("the source has deleted a row that is not here; copy the table again")]
    RowMissing,
    /// A replica's table has a definition that only its next batch may commit.
    #[error("the table is between two definitions, until its replica's next batch")]
    AwaitsReplica,
    /// A duplication's target claims a version that the table never had.
    #[error(
        "the target has changes that this table lacks, as after a restore from a backup; to \
         replace them with this table's rows, remove the duplication and add it again"
    )]
    TargetAhead,
    /// A commit may have landed, or may yet. The files that it names must stay.
    #[error("{0}")]
    InDoubt(String),
    /// The table has a higher term than this writer's, which must never commit again.
    #[error("a later {0} has taken the table over")]
    Deposed(&'static str),
    /// A chore was told to stop.
    #[error("the work was cancelled")]
    Cancelled,
}

impl TableError {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn unusable(path: &Path, cause: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), cause: cause.to_string() }
    }
}
