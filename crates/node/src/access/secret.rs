//! Files that no other user may read.

use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use millrace_storage::Place;

use super::password::Proof;
use crate::NodeError;

/// Its group may read it, as that of a certificate's key often does.
const FORBIDDEN_MODES: u32 = 0o027;
const CLUSTER_SECRET_SIZE_MIN: usize = 16;

pub(super) fn read(path: &Path) -> io::Result<String> {
    let read = || {
        let file = File::open(path)?;
        if file.metadata()?.permissions().mode() & FORBIDDEN_MODES != 0 {
            return Err(io::Error::other(
                "it has secrets, and other users can get at it; chmod 600 it",
            ));
        }
        Ok(io::read_to_string(file)?.trim_start_matches('\u{feff}').into())
    };
    read().map_err(|error: io::Error| Place::local(path).name_in(error))
}

/// What a cluster's nodes tell their leader. It is empty without a file.
#[derive(Clone, Default)]
pub(crate) struct ClusterSecret(Arc<str>);

impl ClusterSecret {
    pub fn read(file: Option<&Path>) -> Result<Self, NodeError> {
        let Some(path) = file else { return Ok(Self::default()) };
        match read(path).map_err(|error| NodeError::Config(error.to_string()))?.trim() {
            text if text.len() >= CLUSTER_SECRET_SIZE_MIN => Ok(Self(text.into())),
            _ => Err(NodeError::Config(format!(
                "{} must have at least {CLUSTER_SECRET_SIZE_MIN} characters",
                path.display()
            ))),
        }
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn is(&self, guess: &str) -> bool {
        Proof::of(self.0.as_bytes()).is_of(guess.as_bytes())
    }
}
