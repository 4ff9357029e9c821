//! Why a call failed, sorted by what its caller should do next.

use millrace_protocol::Fault;

/// With any but [`Error::OutcomeUnknown`], the call had no effect. Of several SQL statements, those
/// before the one that failed stand.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The rows or the statement are at fault, and would be refused again.
    #[error("{0}")]
    Invalid(String),
    /// There is no such table or transaction.
    #[error("{0}")]
    NotFound(String),
    /// The node was out of reach or overloaded for too long, or its storage failed. Try later.
    #[error("{0}")]
    Unavailable(String),
    /// The transaction is aborted. Begin another.
    #[error("{0}")]
    Aborted(String),
    /// The user or the password is wrong, or the user lacks the right.
    #[error("access denied: {0}")]
    Denied(String),
    /// The node in this process has stopped, for the reason given.
    #[error("the node has stopped: {0}")]
    Stopped(String),
    /// The request was sent, and no answer could be had. To be sure of a write, make it in a
    /// transaction, whose commit can be repeated.
    #[error("the outcome is unknown: {0}")]
    OutcomeUnknown(String),
}

impl Error {
    pub(crate) fn refused(fault: Fault, reason: &str) -> Self {
        let kind = match fault {
            Fault::Invalid => Self::Invalid,
            Fault::NotFound => Self::NotFound,
            Fault::Aborted => Self::Aborted,
            Fault::Denied => Self::Denied,
            Fault::Unavailable | Fault::TryAgain | Fault::Protocol => Self::Unavailable,
        };
        kind(reason.into())
    }

    pub(crate) fn unreachable(cause: impl std::fmt::Display) -> Self {
        Self::Unavailable(format!("no connection to the node: {cause}"))
    }

    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// Whether connecting again is of no use.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::Stopped(_))
    }
}
