//! Passwords, from where the list of processes does not show them.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::Context;

/// The first line of the file or, without one, the environment variable.
pub fn read(file: Option<&Path>, variable: &str) -> anyhow::Result<String> {
    let Some(path) = file else { return Ok(std::env::var(variable).unwrap_or_default()) };
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(first_line(&text))
}

fn first_line(text: &str) -> String {
    text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().into()
}

/// Typed twice at a terminal, or else the first line of standard input.
pub fn ask() -> anyhow::Result<String> {
    if !std::io::stdin().is_terminal() {
        return Ok(first_line(&std::io::read_to_string(std::io::stdin())?));
    }
    let (terminal, mut typed) = (console::Term::stderr(), Vec::new());
    for prompt in ["Password: ", "Again: "] {
        terminal.write_str(prompt)?;
        typed.push(terminal.read_secure_line()?);
    }
    typed.pop().filter(|again| *again == typed[0]).context("the two differ")
}
