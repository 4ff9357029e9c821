//! `millrace load`: sends each file as one labelled Stream Load, so that it is in the table whole
//! or not at all, and a second run skips it.

mod input;
mod layout;
mod survey;

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use encoding_rs::Encoding;
use millrace_decode::{DateOrder, ParquetBatches};
use millrace_schema::{Table, TableName, TableSpec};

use self::input::Input;
use self::layout::{Dialect, Format, SAMPLE_SIZE};
use self::survey::Survey;
use crate::client::{Client, LoadReply, Target, table_name};
use crate::grid::say;

/// The longest that the protocol allows.
const TIMEOUT_SECONDS: u64 = 259_200;
/// An interrupted run holds its label until the node notices, a minute at most.
const RUNNING_LABEL_WAIT: Duration = Duration::from_secs(70);

/// Words of the node's messages, and the option that each calls for.
const HINTS: [(&str, &str); 7] = [
    ("UTF-8", "name the file's encoding, as in --encoding windows-1252"),
    ("set date_order", "pass --date-order dmy or --date-order mdy"),
    ("set decimal_comma", "if it is, pass --decimal-comma"),
    ("set unknown_fields", "to drop it, pass --ignore-unknown"),
    ("not a number", "if that text stands for a missing value, pass it with --null"),
    ("more than 6 digits", "to cut them off, pass --lenient"),
    ("(column_separator is", "if the separator is another, pass it with --separator"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// As database.table
    #[arg(value_parser = table_name)]
    table: TableName,
    /// Compressed (gzip, zstd, bzip2, lz4, zip) or not; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// Creates the database and the table if they are missing, with types that fit every value
    #[arg(long)]
    create: bool,
    /// The text of a NULL in CSV, besides \N
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// [default: by the file's contents]
    #[arg(long)]
    format: Option<Format>,
    /// The character between CSV fields [default: comma, tab, semicolon or bar, by the file's contents]
    #[arg(long, value_name = "CHAR", value_parser = separator)]
    separator: Option<u8>,
    /// Such as windows-1252, shift_jis or utf-16le [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME", value_parser = |name: &str| Encoding::for_label(name.as_bytes()).ok_or("unknown encoding"))]
    encoding: Option<&'static Encoding>,
    /// What comes first in dates such as 01/02/2024 [default: what the file's dates prove]
    #[arg(long, value_name = "dmy|mdy", value_parser = date_order)]
    date_order: Option<DateOrder>,
    /// Numbers in CSV are written like 12,5
    #[arg(long)]
    decimal_comma: bool,
    /// The zone of times without an offset [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Drops the columns and keys that the table does not have
    #[arg(long)]
    ignore_unknown: bool,
    /// Rounds values that do not fit their columns, or stores NULL, instead of failing
    #[arg(long)]
    lenient: bool,
    /// In a keyed table, changes only the columns that the file has (not for JSON)
    #[arg(long, conflicts_with = "create")]
    partial: bool,
    /// In a keyed table, replaces a row only by one with at least its value in this column
    #[arg(long, value_name = "COLUMN", conflicts_with = "create")]
    merge_condition: Option<String>,
    /// Loads a file even if it has been loaded before
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    target: Target,
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"\\t" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => Err("expected one ASCII character"),
    }
}

fn date_order(text: &str) -> Result<DateOrder, &'static str> {
    DateOrder::NAMES
        .iter()
        .find(|(name, _)| *name == text)
        .map(|&(_, order)| order)
        .ok_or("expected dmy or mdy")
}

/// In this form a header can have any bytes.
fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().fold("\\x".into(), |text, byte| format!("{text}{byte:02x}"))
}

enum Layout {
    /// Without a dialect it has no records.
    Csv(Option<Dialect>),
    Json,
    Parquet,
    Arrow,
}

/// One file, understood.
struct Source<'a> {
    input: &'a Input,
    layout: Layout,
    arguments: &'a Arguments,
}

impl<'a> Source<'a> {
    fn new(
        input: &'a Input,
        arguments: &'a Arguments,
        table: Option<&Table>,
    ) -> anyhow::Result<Self> {
        let format = match arguments.format.or(Format::of_bytes(&input.first_bytes(8)?)) {
            Some(format) => format,
            None => Format::of_text(&input.name, &input.first_text(4096)?),
        };
        let layout = match format {
            Format::Json => Layout::Json,
            Format::Parquet => Layout::Parquet,
            Format::Arrow => Layout::Arrow,
            Format::Csv | Format::Tsv => {
                let columns: Option<Vec<_>> = table
                    .map(|table| table.spec.columns.iter().map(|each| each.name.clone()).collect());
                let separator = arguments.separator.or((format == Format::Tsv).then_some(b'\t'));
                Layout::Csv(Dialect::detect(
                    &input.first_text(SAMPLE_SIZE)?,
                    separator,
                    columns.as_deref(),
                )?)
            }
        };
        Ok(Self { input, layout, arguments })
    }

    /// The body to send. Lines above a header become empty ones, so that line numbers stay true.
    fn body(&self, doing: &str) -> anyhow::Result<Box<dyn Read + 'a>> {
        let progress = self.input.progress_bar(doing)?;
        Ok(match &self.layout {
            Layout::Parquet | Layout::Arrow => self.input.bytes(&progress)?,
            Layout::Json => Box::new(self.input.text(&progress)?),
            Layout::Csv(None) => Box::new(io::empty()),
            Layout::Csv(Some(dialect)) => {
                let mut text = self.input.text(&progress)?;
                io::copy(&mut (&mut text).take(dialect.header_offset as u64), &mut io::sink())?;
                Box::new(io::repeat(b'\n').take(dialect.lines_above as u64).chain(text))
            }
        })
    }

    fn add_to(&self, survey: &mut Survey) -> anyhow::Result<()> {
        let Arguments { null, decimal_comma, .. } = self.arguments;
        match &self.layout {
            Layout::Csv(None) => Ok(()),
            Layout::Csv(Some(dialect)) => {
                survey.read_csv(self.body("reading")?, dialect, null.as_deref(), *decimal_comma)
            }
            Layout::Json => survey.read_json(io::BufReader::new(self.body("reading")?)),
            Layout::Parquet => {
                survey.read_schema(&ParquetBatches::open(self.input.seekable()?)?.schema())
            }
            Layout::Arrow => survey.read_schema(
                &arrow_ipc::reader::StreamReader::try_new(self.body("reading")?, None)?.schema(),
            ),
        }
    }

    fn headers(&self, label: &str, date_order: Option<DateOrder>) -> Vec<(&'static str, String)> {
        let Arguments { null, decimal_comma, timezone, ignore_unknown, lenient, .. } =
            self.arguments;
        let (format, dialect) = match &self.layout {
            Layout::Csv(dialect) => ("csv_with_names", dialect.as_ref()),
            Layout::Json => ("json", None),
            Layout::Parquet => ("parquet", None),
            Layout::Arrow => ("arrow", None),
        };
        let order_name = DateOrder::NAMES.iter().find(|(_, order)| Some(*order) == date_order);
        let headers = [
            ("label", Some(label.into())),
            ("format", Some(format.into())),
            ("timeout", Some(TIMEOUT_SECONDS.to_string())),
            ("strip_outer_array", Some("true".into())),
            ("skip_empty_rows", Some("true".into())),
            ("strict_mode", Some((!lenient).to_string())),
            ("decimal_comma", Some(decimal_comma.to_string())),
            ("column_separator", dialect.map(|dialect| hexadecimal(&[dialect.separator]))),
            ("trim_space", dialect.map(|dialect| dialect.is_spaced.to_string())),
            (
                "null_value",
                null.as_ref().map(|text| {
                    if text.is_empty() { "\"\"".into() } else { hexadecimal(text.as_bytes()) }
                }),
            ),
            ("date_order", order_name.map(|&(name, _)| name.into())),
            ("timezone", timezone.clone()),
            ("partial_update", Some(self.arguments.partial.to_string())),
            ("merge_condition", self.arguments.merge_condition.clone()),
            ("unknown_fields", ignore_unknown.then(|| "ignore".into())),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    fn send(
        &self,
        client: &Client,
        label: &str,
        date_order: Option<DateOrder>,
    ) -> anyhow::Result<LoadReply> {
        let (table, started) = (&self.arguments.table, Instant::now());
        loop {
            let mut body = Watched { inner: self.body("loading")?, error: None };
            let reply = match client.load(table, &self.headers(label, date_order), &mut body) {
                Ok(reply) => reply,
                Err(_) if body.error.is_some() => {
                    bail!("cannot read it: {}", body.error.unwrap_or_default())
                }
                // The node stops listening to a long upload some time after it has refused it.
                Err(error) => LoadReply {
                    message: client.abort_reason(&table.database, label).ok_or(error)?,
                    ..LoadReply::default()
                },
            };
            if reply.existing_job_status != "RUNNING" || started.elapsed() > RUNNING_LABEL_WAIT {
                return Ok(reply);
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// Returns what to tell the user.
    fn load(
        &self,
        client: &Client,
        table: &Table,
        date_order: Option<DateOrder>,
    ) -> anyhow::Result<String> {
        let label = match self.arguments.again {
            true => format!("load-{:032x}", fastrand::u128(..)),
            false => self.input.label(table.id.0.as_bytes())?,
        };
        let mut reply = self.send(client, &label, date_order)?;
        // Most files have no such dates, so they are looked for only once one has turned up.
        if reply.message.contains("set date_order") {
            let mut survey = Survey::default();
            self.add_to(&mut survey)?;
            if let Some(order) = survey.date_order()? {
                reply = self.send(client, &label, Some(order))?;
            }
        }
        let mut report =
            format!("loaded {} rows into {}", reply.number_loaded_rows, table.spec.name);
        if let Some(dead_letters) =
            table.spec.properties.dead_letter_table().filter(|_| reply.number_filtered_rows > 0)
        {
            report += &format!(", and {} bad rows into {dead_letters}", reply.number_filtered_rows);
        }
        if let Layout::Csv(Some(Dialect { lines_above: lines @ 1.., .. })) = self.layout {
            report += &format!(" (the header is on line {})", lines + 1);
        }
        match (reply.status.as_str(), reply.existing_job_status.as_str()) {
            ("Success", _) => Ok(report),
            ("Publish Timeout", _) => Ok(format!("{report}; {}", reply.message)),
            (_, "FINISHED") => Ok("already loaded, so skipped (--again loads it once more)".into()),
            (_, "RUNNING") => bail!("another command is loading it"),
            _ => Err(explain(&reply.message)),
        }
    }
}

fn explain(message: &str) -> anyhow::Error {
    let cause = message.strip_prefix("too many filtered rows: ").unwrap_or(message);
    let hint = HINTS.iter().find(|(words, _)| cause.contains(words));
    anyhow!(
        "{cause}. Nothing of this file was loaded{}",
        hint.map_or(String::new(), |(_, hint)| format!("; {hint}"))
    )
}

/// Tells a failure to read the file from one to reach the node.
struct Watched<R> {
    inner: R,
    error: Option<String>,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect_err(|error| self.error = Some(error.to_string()))
    }
}

/// Returns the order of dates that the files prove.
fn create_table(
    client: &Client,
    arguments: &Arguments,
    inputs: &[Input],
) -> anyhow::Result<Option<DateOrder>> {
    let mut survey = Survey::default();
    for input in inputs {
        Source::new(input, arguments, None)
            .and_then(|source| source.add_to(&mut survey))
            .context(input.name.clone())?;
    }
    let date_order =
        if arguments.date_order.is_some() { arguments.date_order } else { survey.date_order()? };
    let spec = TableSpec::new(arguments.table.clone(), survey.columns());
    if spec.columns.is_empty() {
        bail!("there is nothing to make a table from: the input is empty");
    }
    if spec.columns.iter().any(|column| column.name.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(explain("the header is not valid UTF-8"));
    }
    client.sql(&format!("CREATE DATABASE IF NOT EXISTS `{}`; {spec}", spec.name.database), None)?;
    survey.notes().for_each(|note| eprintln!("note: {note}"));
    say(format_args!("{spec};")).map(|()| date_order)
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    crate::process::raise_limits();
    let (client, name) = (arguments.target.client()?, &arguments.table);
    let exists = client.table(name)?.is_some();
    if !exists && !arguments.create {
        bail!("unknown table {name}; pass --create to make it from the files");
    }
    let open = |path: &PathBuf| {
        Input::open(path, arguments.encoding).with_context(|| path.display().to_string())
    };
    let inputs = arguments.files.iter().map(open).collect::<anyhow::Result<Vec<_>>>()?;
    let date_order =
        if exists { arguments.date_order } else { create_table(&client, arguments, &inputs)? };
    let table = client.table(name)?.with_context(|| format!("unknown table {name}"))?.definition;
    for input in &inputs {
        let loaded = Source::new(input, arguments, Some(&table))
            .and_then(|source| source.load(&client, &table, date_order));
        say(format_args!("{}: {}", input.name, loaded.context(input.name.clone())?))?;
    }
    Ok(())
}
