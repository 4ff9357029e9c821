//! Whole files on a local disk.

use std::io;
use std::path::Path;

use millrace_machine::{Opening, machine};

/// A crash can leave a file with such a name beside the one that it was to become.
pub const DRAFT_PREFIX: &str = ".millrace-draft-";

/// Gives a file its name only once it is whole and synced.
pub(crate) fn publish(
    path: &Path,
    contents: &[u8],
    give_name: fn(&Path, &Path) -> io::Result<()>,
) -> io::Result<()> {
    let draft = path.with_file_name(format!("{DRAFT_PREFIX}{}", machine().new_id()));
    let file = machine().open(&draft, Opening::New)?;
    let written = file.write_all_at(contents, 0).and_then(|()| file.sync_data());
    let named = written.and_then(|()| give_name(&draft, path));
    let _ = machine().remove(&draft);
    named
}
