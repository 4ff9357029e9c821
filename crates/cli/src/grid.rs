//! Output for people.

use std::fmt::{self, Display};
use std::io::{ErrorKind, Write};

/// The reader of our output has had enough, as `head` does. That is no failure.
#[derive(Debug)]
pub struct OutputClosed;

impl Display for OutputClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for OutputClosed {}

/// Prints a line. Unlike `println!`, it does not panic if nobody reads it.
pub fn say(line: impl Display) -> anyhow::Result<()> {
    writeln!(std::io::stdout(), "{line}").map_err(output_error)
}

pub fn output_error(error: std::io::Error) -> anyhow::Error {
    if error.kind() == ErrorKind::BrokenPipe { OutputClosed.into() } else { error.into() }
}

/// Prints rows in aligned columns under their titles.
pub fn print(titles: &[impl AsRef<str>], rows: &[Vec<String>]) -> anyhow::Result<()> {
    let titles: Vec<_> = titles.iter().map(|title| title.as_ref().to_owned()).collect();
    // A cell must not move the cursor, nor start a line of its own.
    let printable =
        |cell: &String| -> String {
            cell.chars()
                .map(|each| {
                    if each.is_control() { each.escape_default().to_string() } else { each.into() }
                })
                .collect()
        };
    let lines: Vec<Vec<_>> =
        [&titles].into_iter().chain(rows).map(|row| row.iter().map(printable).collect()).collect();
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..titles.len()).map(width).collect();
    lines.iter().try_for_each(|line| {
        let cells: Vec<_> = line
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())))
            .collect();
        say(cells.join("  ").trim_end())
    })
}
