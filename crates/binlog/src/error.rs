//! What can end a session with the source, by what is to be done about it.

use crate::DestinationError;

/// The server's codes for a password or a grant that is missing.
const DENIED: [u16; 5] = [1044, 1045, 1142, 1143, 1227];

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// No message has the password.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The same may work later.
    #[error("{0}")]
    Passing(String),
    /// Somebody has to act.
    #[error("{0}")]
    Halt(String),
    /// The log cannot bring a table up to date, but a new copy can.
    #[error("{0}")]
    NeedsCopy(String),
    /// The replica was told to stop.
    #[error("the replica is stopping")]
    Stopped,
}

impl Error {
    pub(crate) fn malformed(what: &str) -> Self {
        Self::Halt(format!("the source sent {what} that cannot be read"))
    }

    pub(crate) fn about(self, subject: impl std::fmt::Display) -> Self {
        match self {
            Self::Passing(cause) => Self::Passing(format!("{subject}: {cause}")),
            Self::Halt(cause) => Self::Halt(format!("{subject}: {cause}")),
            Self::NeedsCopy(cause) => Self::NeedsCopy(format!("{subject}: {cause}")),
            Self::Stopped => Self::Stopped,
        }
    }
}

impl From<mysql::Error> for Error {
    fn from(error: mysql::Error) -> Self {
        match error {
            mysql::Error::MySqlError(refusal) if DENIED.contains(&refusal.code) => {
                Self::Halt(format!("the source refuses: {}", refusal.message))
            }
            mysql::Error::MySqlError(refusal) => {
                Self::Passing(format!("the source says: {refusal}"))
            }
            other => {
                // It prints as `IoError { cause }`.
                let text = other.to_string();
                let cause = text.split_once("{ ").and_then(|(_, rest)| rest.strip_suffix(" }"));
                Self::Passing(format!(
                    "the connection to the source failed: {}",
                    cause.unwrap_or(&text)
                ))
            }
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Passing(error.to_string())
    }
}

impl From<DestinationError> for Error {
    fn from(error: DestinationError) -> Self {
        error.downcast().map_or_else(|other| Self::Passing(other.to_string()), |own| *own)
    }
}
