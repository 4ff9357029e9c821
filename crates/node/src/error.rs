//! Why a node did not start, or stopped.

use std::any::Any;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use millrace_wal::LogError;

/// A failure of the whole node. Acknowledged writes are safe, unless it says a file is damaged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NodeError {
    /// A setting is not usable. Change it.
    #[error("{0}")]
    Config(String),
    /// Stop the other node, or choose another data folder.
    #[error("another Millrace node is using {}", .0.display())]
    DataFolderInUse(PathBuf),
    /// Stop what holds the port, or choose another.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address asked for.
        address: SocketAddr,
        /// The system's answer.
        cause: io::Error,
    },
    /// The log cannot be read, or written.
    #[error("in the log folder {}: {cause}{}", folder.display(), way_forward(cause))]
    Log {
        /// Where the log is.
        folder: PathBuf,
        /// What is wrong with it.
        cause: LogError,
    },
    /// The kernel does not offer what a shard needs.
    #[error(
        "cannot start an io_uring executor: {0}. Millrace needs Linux 5.8 or later, io_uring \
         allowed (Docker's default profile blocks it: use packaging/seccomp.json; and the sysctl \
         kernel.io_uring_disabled must be 0), and 512 KiB of locked memory per shard"
    )]
    Executor(String),
    /// A file other than the log could not be used. The error names it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A bug, in Millrace or in its sink. Starting the node again recovers.
    #[error("the thread {thread} panicked: {message}")]
    Panicked {
        /// Its name.
        thread: String,
        /// What the panic said.
        message: String,
    },
}

fn way_forward(cause: &LogError) -> &'static str {
    match cause {
        LogError::Damaged { .. } | LogError::Missing(_) => {
            ". Restore it, or give up what it held with `millrace salvage`"
        }
        _ => "",
    }
}

impl NodeError {
    pub(crate) fn panicked(thread: &str, panic: &(dyn Any + Send)) -> Self {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Self::Panicked { thread: thread.into(), message: message.into() }
    }
}
