//! The headers of a load. One that would change the data is honoured or refused, never ignored.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use millrace_core::check_label;
use millrace_decode::{CsvOptions, Format, JsonOptions, Options};

use crate::http::head::Head;

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);
const TIMEOUT_SECONDS: RangeInclusive<u64> = 1..=259_200;
const UNSUPPORTED: &str = "it is not supported";

pub(super) struct Headers<'a> {
    pub label: Option<&'a str>,
    pub is_merge_commit: bool,
    pub is_async: bool,
    pub merge_interval: Option<Duration>,
    pub timeout: Duration,
    pub filter_ratio_max: f64,
    is_json: bool,
    csv: CsvOptions,
    json: JsonOptions,
    columns: Option<&'a str>,
    is_strict: bool,
    timezone: Option<&'a str>,
}

impl<'a> Headers<'a> {
    /// Reads all headers, so that even a refusal has the right shape, and returns the first fault.
    pub fn parse(head: &Head<'a>) -> (Self, Option<String>) {
        let mut headers = Self {
            label: None,
            is_merge_commit: false,
            is_async: false,
            merge_interval: None,
            timeout: TIMEOUT_DEFAULT,
            filter_ratio_max: 0.0,
            is_json: false,
            csv: CsvOptions::default(),
            json: JsonOptions::default(),
            columns: None,
            is_strict: true,
            timezone: None,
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
        (headers, problem)
    }

    fn set(&mut self, name: &[u8], value: &'a [u8]) -> Result<(), String> {
        match name {
            b"label" => {
                check_label(text(value)?).map_err(|error| error.to_string())?;
                self.label = Some(text(value)?);
            }
            b"format" => self.is_json = choice(value, [("csv", false), ("json", true)])?,
            b"column_separator" => self.csv.column_separator = Some(delimiter(value)?),
            b"row_delimiter" => self.csv.row_delimiter = Some(delimiter(value)?),
            b"skip_header" => self.csv.skip_header = number(value, 0..=u32::MAX.into())?,
            b"trim_space" => self.csv.trim_space = boolean(value)?,
            b"enclose" => self.csv.enclose = Some(character(value)?),
            b"escape" => self.csv.escape = Some(character(value)?),
            b"strip_outer_array" => {
                self.json.strip_outer_array = value.eq_ignore_ascii_case(b"true")
            }
            b"columns" => self.columns = Some(text(value)?),
            b"strict_mode" => self.is_strict = boolean(value)?,
            b"timezone" => self.timezone = Some(text(value)?),
            b"max_filter_ratio" => self.filter_ratio_max = number(value, 0.0..=1.0)?,
            b"timeout" => self.timeout = Duration::from_secs(number(value, TIMEOUT_SECONDS)?),
            b"enable_merge_commit" => self.is_merge_commit = boolean(value)?,
            b"merge_commit_async" => self.is_async = boolean(value)?,
            b"merge_commit_interval_ms" => {
                self.merge_interval =
                    Some(Duration::from_millis(number(value, 1..=i32::MAX as u64)?));
            }
            b"merge_commit_parallel" => drop(number(value, 1..=i32::MAX)?),
            // Refused unless they spell out what happens anyway.
            b"partial_update"
            | b"partial_columns"
            | b"negative"
            | b"two_phase_commit"
            | b"trim_double_quotes"
                if !boolean(value)? => {}
            b"content-encoding" if value.eq_ignore_ascii_case(b"identity") => {}
            b"merge_type" if value.eq_ignore_ascii_case(b"append") => {}
            b"group_commit" if value.eq_ignore_ascii_case(b"off_mode") => {}
            b"where"
            | b"jsonpaths"
            | b"json_root"
            | b"compression"
            | b"content-encoding"
            | b"compress_type"
            | b"line_delimiter"
            | b"skip_lines"
            | b"trim_double_quotes"
            | b"group_commit"
            | b"envelope"
            | b"partial_update"
            | b"partial_columns"
            | b"merge_condition"
            | b"partitions"
            | b"temporary_partitions"
            | b"negative"
            | b"two_phase_commit"
            | b"merge_type"
            | b"delete"
            | b"hidden_columns"
            | b"function_column.sequence_col"
            | b"unique_key_update_mode"
            | b"sql" => {
                return Err(UNSUPPORTED.into());
            }
            _ => {}
        }
        Ok(())
    }

    pub fn into_options(self) -> Options {
        Options {
            format: if self.is_json { Format::Json(self.json) } else { Format::Csv(self.csv) },
            columns: self.columns.map(str::to_owned),
            strict: self.is_strict,
            timezone: self.timezone.map(str::to_owned),
        }
    }
}

fn text(value: &[u8]) -> Result<&str, String> {
    str::from_utf8(value).map_err(|_| "it is not UTF-8".into())
}

fn choice<T: Copy, const N: usize>(value: &[u8], choices: [(&str, T); N]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| value.eq_ignore_ascii_case(name.as_bytes()));
    chosen
        .map(|&(_, meaning)| meaning)
        .ok_or_else(|| format!("expected {}", choices.map(|(name, _)| name).join(" or ")))
}

fn boolean(value: &[u8]) -> Result<bool, String> {
    choice(value, [("true", true), ("false", false)])
}

fn number<T: FromStr + PartialOrd + std::fmt::Display>(
    value: &[u8],
    range: RangeInclusive<T>,
) -> Result<T, String> {
    let parsed = text(value)?.parse().ok().filter(|number| range.contains(number));
    parsed.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
}

/// Literal text, or hexadecimal after `\x` or `0x`. A header cannot hold a real line feed, or
/// start with a tab, so the usual escapes for those are understood too.
fn delimiter(value: &[u8]) -> Result<Vec<u8>, String> {
    let digits = match value {
        [b'\\' | b'0', b'x' | b'X', digits @ ..] => text(digits)?.replace("\\x", ""),
        b"\\t" => return Ok(b"\t".into()),
        b"\\n" => return Ok(b"\n".into()),
        b"\\r\\n" => return Ok(b"\r\n".into()),
        literal => return Ok(literal.into()),
    };
    let byte = |pair: &[u8]| match *pair {
        [high, low] => {
            Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
        }
        _ => None,
    };
    let bytes: Option<Vec<u8>> = digits.as_bytes().chunks(2).map(byte).collect();
    bytes
        .filter(|bytes| !bytes.is_empty())
        .ok_or_else(|| "expected pairs of hexadecimal digits".into())
}

/// StarRocks uses the first byte, which lets an escape be sent as two backslashes.
fn character(value: &[u8]) -> Result<u8, String> {
    delimiter(value)?
        .first()
        .copied()
        .filter(u8::is_ascii)
        .ok_or_else(|| "expected an ASCII character".into())
}
