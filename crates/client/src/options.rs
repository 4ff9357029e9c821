//! A client's settings.

use std::path::PathBuf;
use std::time::Duration;

/// The settings of a [`crate::Client`]. A transaction's time limits are the node's.
#[derive(Clone)]
#[non_exhaustive]
pub struct ClientOptions {
    /// `root` by default.
    pub user: String,
    /// Empty by default.
    pub password: String,
    /// Whether to encrypt, and to check the node's certificate and name. Off by default.
    pub tls: bool,
    /// A file of PEM with the authorities to trust, in place of the public ones. It implies `tls`.
    pub tls_ca: Option<PathBuf>,
    /// How long after a call its request is still resent to a node that is out of reach or
    /// overloaded. Two minutes by default.
    pub retry_for: Duration,
    /// Further calls wait while unanswered requests hold this many bytes. 32 MiB by default.
    pub buffer_size: usize,
}

impl Default for ClientOptions {
    fn default() -> Self {
        let (user, password) = ("root".into(), String::new());
        Self {
            user,
            password,
            tls: false,
            tls_ca: None,
            retry_for: Duration::from_secs(120),
            buffer_size: 32 << 20,
        }
    }
}
