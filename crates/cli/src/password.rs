//! Passwords, from where the list of processes does not show them.

use std::path::Path;

use anyhow::Context;

/// The first line of the file or, without one, the environment variable.
pub fn read(file: Option<&Path>, variable: &str) -> anyhow::Result<String> {
    let Some(path) = file else { return Ok(std::env::var(variable).unwrap_or_default()) };
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().into())
}
