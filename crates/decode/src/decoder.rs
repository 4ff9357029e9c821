//! The decoder of one body after another, for one table and one set of options.

use millrace_schema::TableSpec;

use crate::csv::CsvParser;
use crate::json::JsonParser;
use crate::rows::Rows;
use crate::{BadRow, Columns, DecodeError, Format, Options, plan};

/// The longest record, in bytes of the body.
pub const ROW_SIZE_MAX: usize = 16 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

enum Parser {
    Csv(CsvParser),
    Json(JsonParser),
}

/// Turns the pieces of a body into [`Columns`] and [`BadRow`]s.
pub struct Decoder {
    parser: Parser,
    rows: Rows,
    is_at_start: bool,
}

impl Decoder {
    /// Checks the options against the table, before any of a body is read.
    pub fn new(table: &TableSpec, options: &Options) -> Result<Self, DecodeError> {
        let fields = plan::fields(table, options)?;
        let parser = match &options.format {
            Format::Csv(csv) => Parser::Csv(CsvParser::new(csv, &fields, table.columns.len())?),
            Format::Json(json) => Parser::Json(JsonParser::new(json, fields, table, options)),
        };
        Ok(Self { parser, rows: Rows::new(table, plan::rules(options)?)?, is_at_start: true })
    }

    /// Starts on a body. `now` is for `CURRENT_TIMESTAMP`, in microseconds since the epoch.
    pub fn start(&mut self, now: i64) {
        self.rows.columns.truncate(0);
        self.rows.bad_rows.clear();
        self.rows.now = now;
        self.is_at_start = true;
        match &mut self.parser {
            Parser::Csv(parser) => parser.start(),
            Parser::Json(parser) => parser.start(),
        }
    }

    /// Decodes whole records from the start of `input`, and returns how many bytes they took.
    ///
    /// A call does a bounded amount of work. Take the bad rows, then pass the rest again; if
    /// nothing was taken, pass it with more of the body after it. `is_last` says that the body
    /// ends with `input`, and the body is done when such a call takes all of it.
    pub fn decode(&mut self, input: &[u8], is_last: bool) -> Result<usize, DecodeError> {
        let mut skipped = 0;
        if self.is_at_start {
            if !is_last && input.len() < BYTE_ORDER_MARK.len() {
                return Ok(0);
            }
            if input.starts_with(b"\xff\xfe") || input.starts_with(b"\xfe\xff") {
                let cause = "the body is UTF-16; save it as UTF-8".into();
                return Err(DecodeError::Malformed { line: 1, cause });
            }
            self.is_at_start = false;
            skipped = if input.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        }
        let input = &input[skipped..];
        self.rows.begin_step();
        let (taken, line) = match &mut self.parser {
            Parser::Csv(parser) => (parser.parse(input, is_last, &mut self.rows)?, parser.line()),
            Parser::Json(parser) => (parser.parse(input, is_last, &mut self.rows)?, parser.line()),
        };
        if taken == 0 && input.len() > ROW_SIZE_MAX {
            let cause = format!("the record is longer than {} MiB", ROW_SIZE_MAX >> 20);
            return Err(DecodeError::Malformed { line, cause });
        }
        Ok(skipped + taken)
    }

    /// The good rows so far.
    pub fn columns(&mut self) -> &mut Columns {
        &mut self.rows.columns
    }

    /// Takes the bad rows so far, in order.
    pub fn take_bad_rows(&mut self) -> Vec<BadRow> {
        std::mem::take(&mut self.rows.bad_rows)
    }

    /// The memory that a row takes, apart from its text.
    pub fn row_size_min(&self) -> usize {
        self.rows.row_size_min()
    }
}
