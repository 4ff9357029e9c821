//! Whole files on a local disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use uuid::Uuid;

/// A crash can leave a file with such a name beside the one that it was to become.
pub const DRAFT_PREFIX: &str = ".millrace-draft-";

/// Gives a file its name only once it is whole and synced.
pub(crate) fn publish(
    path: &Path,
    contents: &[u8],
    give_name: fn(&Path, &Path) -> io::Result<()>,
) -> io::Result<()> {
    let draft = path.with_file_name(format!("{DRAFT_PREFIX}{}", Uuid::new_v4()));
    let mut file = File::create_new(&draft)?;
    let written = file.write_all(contents).and_then(|()| file.sync_data());
    let named = written.and_then(|()| give_name(&draft, path));
    let _ = fs::remove_file(draft);
    named
}
