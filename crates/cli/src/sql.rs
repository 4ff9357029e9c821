//! `millrace sql`.

use anyhow::Context;

use crate::client::Target;
use crate::grid::{self, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// Statements separated by semicolons; - reads them from standard input
    #[arg(allow_hyphen_values = true)]
    statements: String,
    /// The database of tables that are named without one
    #[arg(long)]
    db: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let statements = match arguments.statements.as_str() {
        "-" => std::io::read_to_string(std::io::stdin()).context("cannot read standard input")?,
        _ => arguments.statements,
    };
    let reply = arguments.target.client()?.sql(&statements, arguments.db.as_deref())?;
    reply.notes.iter().for_each(|note| eprintln!("note: {note}"));
    let cell = |value: Option<String>| value.unwrap_or_else(|| "NULL".into());
    let rows: Vec<Vec<_>> =
        reply.rows.into_iter().map(|row| row.into_iter().map(cell).collect()).collect();
    match (reply.columns.last().map(String::as_str), rows.first().and_then(|row| row.last())) {
        (None, _) => say("OK"),
        (Some("Create Table"), Some(ddl)) => say(ddl),
        _ => grid::print(&reply.columns, &rows),
    }
}
