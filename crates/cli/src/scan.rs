//! `millrace scan`: prints a table's rows from its files.

use std::io::{BufWriter, Write};

use anyhow::Context;
use arrow_array::{ArrayRef, RecordBatch};
use clap::ValueEnum;
use millrace_decode::Cells;
use millrace_schema::{Column, TableName};
use millrace_storage::Place;
use millrace_table::{DeltaLog, TableFolder};

use crate::client::{Target, table_name};
use crate::grid::{self, output_error, say};

const TABLE_ROWS_DEFAULT: u64 = 40;
const TABLE_CELL_CHARS_MAX: usize = 60;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Aligned columns, with long values shortened
    Table,
    /// RFC 4180 with a header; NULL is an empty field, and an empty string is ""
    Csv,
    /// JSON Lines
    Json,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// As database.table
    #[arg(value_parser = table_name)]
    table: TableName,
    #[arg(long, default_value = "table")]
    format: Format,
    /// The most rows to print [default: 40 as a table, else all]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    target: Target,
}

fn cells_of(batch: &RecordBatch, columns: &[Column]) -> anyhow::Result<Vec<Cells>> {
    let cells = |(array, column): (&ArrayRef, &Column)| {
        Ok(Cells::new(array)?.of_column(&column.column_type))
    };
    batch.columns().iter().zip(columns).map(cells).collect()
}

fn csv_line(fields: impl Iterator<Item = Option<String>>) -> String {
    let field = |text: Option<String>| match text {
        Some(text) if text.is_empty() || text == "\\N" || text.contains([',', '"', '\r', '\n']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        other => other.unwrap_or_default(),
    };
    fields.map(field).collect::<Vec<_>>().join(",") + "\n"
}

fn table_cell(text: Option<String>) -> String {
    let text = text.unwrap_or_else(|| "NULL".into());
    match text.char_indices().nth(TABLE_CELL_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let name = &arguments.table;
    let table =
        arguments.target.client()?.table(name)?.with_context(|| format!("unknown table {name}"))?;
    let folder = Place::new(table.location.as_ref(), &std::env::temp_dir())?;
    let log = DeltaLog::open(&TableFolder::new(folder), &table.definition)?;
    let columns = &table.definition.spec.columns;
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    let mut rows_left = arguments.limit.unwrap_or(if arguments.format == Format::Table {
        TABLE_ROWS_DEFAULT
    } else {
        u64::MAX
    });

    let (mut out, mut grid_rows) = (BufWriter::new(std::io::stdout().lock()), Vec::new());
    let mut line = match arguments.format {
        Format::Csv => csv_line(names.iter().map(|&name| Some(name.into()))).into_bytes(),
        _ => Vec::new(),
    };
    'batches: for batch in log.scan(&table.definition) {
        let batch = batch?;
        let cells = cells_of(&batch, columns)?;
        for row in 0..batch.num_rows() {
            let Some(fewer) = rows_left.checked_sub(1) else { break 'batches };
            rows_left = fewer;
            let texts = cells.iter().map(|column| column.text(row));
            match arguments.format {
                Format::Table => grid_rows.push(texts.map(table_cell).collect()),
                Format::Csv => line.extend(csv_line(texts).bytes()),
                Format::Json => {
                    Cells::write_json_object(names.iter().copied().zip(&cells), row, &mut line);
                    line.push(b'\n');
                }
            }
            out.write_all(&line).map_err(output_error)?;
            line.clear();
        }
    }
    out.write_all(&line).and_then(|()| out.flush()).map_err(output_error)?;
    if arguments.format == Format::Table {
        grid::print(&names, &grid_rows)?;
        say(format_args!("({} of {} rows)", grid_rows.len(), log.totals().rows))?;
    }
    Ok(())
}
