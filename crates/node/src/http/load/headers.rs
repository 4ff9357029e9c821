//! The headers of a load. One that would change the data is honoured or refused, never ignored.

use std::time::Duration;

use millrace_core::check_label;
use millrace_decode::{Compression, CsvOptions, DateOrder, Format, JsonOptions, Options};
use millrace_schema::UnknownFields;

use super::Mode;
use crate::http::head::Head;
use crate::http::header_values::{
    TIMEOUT_DEFAULT, boolean, character, choice, delimiter, number, seconds, text,
};

const IDEMPOTENCY_KEY_LENGTH_MAX: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Csv,
    CsvWithNames,
    CsvWithNamesAndTypes,
    Json,
    Arrow,
    Parquet,
}

const SYNTAXES: [(&str, Syntax); 6] = [
    ("csv", Syntax::Csv),
    ("json", Syntax::Json),
    ("csv_with_names", Syntax::CsvWithNames),
    ("csv_with_names_and_types", Syntax::CsvWithNamesAndTypes),
    ("arrow", Syntax::Arrow),
    ("parquet", Syntax::Parquet),
];

/// Which rows of a load are deletes, in Doris' terms.
#[derive(Clone, Copy, PartialEq)]
enum MergeType {
    Append,
    Delete,
    Merge,
}

pub(super) struct Headers<'a> {
    pub mode: Mode,
    pub label: Option<&'a str>,
    pub is_async: bool,
    pub merge_interval: Option<Duration>,
    pub timeout: Duration,
    pub filter_ratio_max: Option<f64>,
    pub compression: Option<Compression>,
    pub options: Options,
    is_two_phase: bool,
    merge_type: MergeType,
    syntax: Syntax,
    csv: CsvOptions,
    json: JsonOptions,
}

impl<'a> Headers<'a> {
    /// Reads all headers, so that even a refusal has the right shape, and returns the first fault.
    pub fn parse(head: &Head<'a>, mode: Mode) -> (Self, Option<String>) {
        let is_ingest = mode == Mode::Ingest;
        let mut headers = Self {
            mode,
            label: None,
            is_async: is_ingest,
            merge_interval: None,
            timeout: TIMEOUT_DEFAULT,
            filter_ratio_max: None,
            compression: None,
            options: Options::new(Format::Arrow),
            is_two_phase: false,
            merge_type: MergeType::Append,
            syntax: if is_ingest { Syntax::Json } else { Syntax::Csv },
            csv: CsvOptions::default(),
            json: JsonOptions { strip_outer_array: is_ingest, ..JsonOptions::default() },
        };
        let mut problem = None;
        head.for_each_header(|name, value| {
            if let Err(cause) = headers.set(name, value) {
                let value = String::from_utf8_lossy(value);
                problem.get_or_insert_with(|| {
                    format!("header {}: {value:.100}: {cause}", name.escape_ascii())
                });
            }
        });
        let problem = problem.or(headers.settle().err());
        (headers, problem)
    }

    fn set(&mut self, name: &[u8], value: &'a [u8]) -> Result<(), String> {
        let owned = || text(value).map(|text| Some(text.to_owned()));
        match name {
            b"label" => {
                check_label(text(value)?).map_err(|error| error.to_string())?;
                self.label = Some(text(value)?);
            }
            b"idempotency-key" if self.mode == Mode::Ingest => {
                if value.len() > IDEMPOTENCY_KEY_LENGTH_MAX {
                    return Err(format!("it is longer than {IDEMPOTENCY_KEY_LENGTH_MAX} bytes"));
                }
                self.label = Some(text(value)?);
            }
            b"timeout" => self.timeout = seconds(value)?,
            b"enable_merge_commit" if boolean(value)? => self.merge_as(Mode::MergeCommit),
            b"merge_commit_async" => self.is_async = boolean(value)?,
            b"merge_commit_interval_ms" => {
                self.merge_interval =
                    Some(Duration::from_millis(number(value, 1..=i32::MAX as u64)?));
            }
            b"merge_commit_parallel" => drop(number(value, 1..=i32::MAX)?),
            b"two_phase_commit" => self.is_two_phase = boolean(value)?,
            b"group_commit" => {
                let modes =
                    [("sync_mode", Some(false)), ("async_mode", Some(true)), ("off_mode", None)];
                if let Some(is_async) = choice(value, modes)? {
                    self.is_async = is_async;
                    self.merge_as(Mode::GroupCommit);
                }
            }

            // A method of compression as the format means compressed CSV.
            b"format" => match choice(value, SYNTAXES) {
                Ok(syntax) => self.syntax = syntax,
                Err(expected) => self
                    .set_compression(value)
                    .map(|()| self.syntax = Syntax::Csv)
                    .map_err(|_| expected)?,
            },
            b"compression" | b"content-encoding" | b"compress_type" => {
                self.set_compression(value)?
            }
            b"columns" => self.options.columns = owned()?,
            b"where" => self.options.filter = owned()?,
            b"strict_mode" => self.options.strict = boolean(value)?,
            b"timezone" => self.options.timezone = owned()?,
            b"date_order" => self.options.date_order = Some(choice(value, DateOrder::NAMES)?),
            b"unknown_fields" => {
                // Only the table's own property lets a load add columns.
                let [_, _, refuse, ignore] = UnknownFields::NAMES;
                self.options.unknown_fields = Some(choice(value, [refuse, ignore])?);
            }
            b"max_filter_ratio" => self.filter_ratio_max = Some(number(value, 0.0..=1.0)?),

            b"partial_update" | b"partial_columns" => self.options.is_partial |= boolean(value)?,
            b"unique_key_update_mode" => {
                self.options.is_partial |=
                    choice(value, [("upsert", false), ("update_fixed_columns", true)])?
            }
            b"merge_condition" | b"function_column.sequence_col" => {
                self.options.merge_condition = owned()?
            }
            b"merge_type" => {
                let types = [
                    ("append", MergeType::Append),
                    ("delete", MergeType::Delete),
                    ("merge", MergeType::Merge),
                ];
                self.merge_type = choice(value, types)?;
            }
            b"delete" => self.options.delete_if = owned()?,
            b"hidden_columns" => {
                self.options.has_op_field = choice(value, [("__DORIS_DELETE_SIGN__", true)])?
            }

            b"column_separator" => self.csv.column_separator = Some(delimiter(value)?),
            b"row_delimiter" | b"line_delimiter" => {
                self.csv.row_delimiter = Some(delimiter(value)?)
            }
            b"skip_header" | b"skip_lines" => {
                self.csv.skip_header = number(value, 0..=u32::MAX.into())?
            }
            b"trim_space" => self.csv.trim_space = boolean(value)?,
            b"trim_double_quotes" => self.csv.trim_double_quotes = boolean(value)?,
            b"enclose" => self.csv.enclose = Some(character(value)?),
            b"escape" => self.csv.escape = Some(character(value)?),
            // A header cannot be empty, so two quotes stand for an empty field.
            b"null_value" => {
                self.csv.null_value =
                    Some(if value == b"\"\"" { Vec::new() } else { delimiter(value)? })
            }
            b"empty_field_as_null" if boolean(value)? => self.csv.null_value = Some(Vec::new()),
            b"skip_empty_rows" => self.csv.skip_empty_rows = boolean(value)?,
            b"decimal_comma" => self.csv.decimal_comma = boolean(value)?,

            b"strip_outer_array" => {
                self.json.strip_outer_array = value.eq_ignore_ascii_case(b"true")
            }
            b"json_root" => self.json.root = owned()?,
            b"jsonpaths" => self.json.paths = owned()?,
            _ => return refuse_unsupported(name, value),
        }
        Ok(())
    }

    fn merge_as(&mut self, mode: Mode) {
        if self.mode == Mode::Plain {
            self.mode = mode;
        }
    }

    fn set_compression(&mut self, value: &[u8]) -> Result<(), String> {
        if ["identity", "plain", "none"]
            .iter()
            .any(|name| value.eq_ignore_ascii_case(name.as_bytes()))
        {
            return Ok(());
        }
        let named_before = self.compression.replace(choice(value, Compression::NAMES)?);
        named_before.map_or(Ok(()), |_| Err("another header names the compression too".into()))
    }

    /// What follows from the headers together.
    fn settle(&mut self) -> Result<(), String> {
        // As in Doris.
        if self.mode == Mode::GroupCommit && self.label.is_some() {
            self.mode = Mode::Plain;
        }
        match self.mode {
            Mode::Plain | Mode::GroupCommit if self.is_two_phase => self.mode = Mode::TwoPhase,
            _ if self.is_two_phase => {
                return Err("only a plain Stream Load takes two_phase_commit".into());
            }
            _ => {}
        }
        if self.options.delete_if.is_some() != (self.merge_type == MergeType::Merge) {
            return Err("the headers delete and merge_type: merge need each other".into());
        } else if self.merge_type == MergeType::Delete {
            self.options.delete_if = Some("true".into());
        }
        if self.syntax != Syntax::Json && (self.json.root.is_some() || self.json.paths.is_some()) {
            return Err("the headers jsonpaths and json_root need format: json".into());
        }
        self.options.format = match self.syntax {
            Syntax::Json => Format::Json(std::mem::take(&mut self.json)),
            Syntax::Arrow => Format::Arrow,
            Syntax::Parquet => Format::Parquet,
            csv => {
                let (has_names, has_types) =
                    (csv != Syntax::Csv, csv == Syntax::CsvWithNamesAndTypes);
                Format::Csv(CsvOptions { has_names, has_types, ..std::mem::take(&mut self.csv) })
            }
        };
        Ok(())
    }
}

/// The headers of StarRocks and Doris that bear on the data, unless they ask for what happens anyway.
fn refuse_unsupported(name: &[u8], value: &[u8]) -> Result<(), String> {
    let is_harmless = match name {
        b"negative" => !boolean(value)?,
        b"envelope" => value.eq_ignore_ascii_case(b"none"),
        b"partitions" | b"temporary_partitions" | b"sql" | b"source_type" | b"channel_id" => false,
        _ => true,
    };
    if is_harmless { Ok(()) } else { Err("it is not supported".into()) }
}
