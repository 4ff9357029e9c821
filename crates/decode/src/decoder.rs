//! The decoder of one body after another, for one table and one set of options.

use arrow_array::RecordBatch;
use bytes::Bytes;
use foldhash::HashSet;
use millrace_core::ArrowRows;
use millrace_schema::{Column, ColumnId, TableSpec};

use crate::csv::CsvParser;
use crate::json::JsonParser;
use crate::keyed::{self, OP_ID, RowCheck};
use crate::plan::Plan;
use crate::rows::Rows;
use crate::transform::Transform;
use crate::typed::TypedParser;
use crate::value::Rules;
use crate::{
    BadRow, Columns, Compression, DecodeError, Format, Options, TypedBatch, WriteMode,
    logged_columns,
};

/// The longest record, in bytes of the body.
pub const ROW_SIZE_MAX: usize = 16 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Enough of a body to tell what it is not.
const SIGNATURE_SIZE: usize = 6;

enum Parser {
    Csv(CsvParser),
    Json(JsonParser),
    Typed(TypedParser),
}

/// Turns the pieces of a body into [`Columns`] and [`BadRow`]s.
pub struct Decoder {
    parser: Parser,
    parsed: Rows,
    transform: Option<Transform>,
    table_column_count: usize,
    is_partial: bool,
    condition: Option<ColumnId>,
    is_at_start: bool,
}

impl Decoder {
    /// Checks the options against the table, before any of a body is read.
    pub fn new(table: &TableSpec, options: &Options) -> Result<Self, DecodeError> {
        let condition = keyed::condition(table, options)?;
        let logged = &TableSpec::new(table.name.clone(), logged_columns(table));
        let (plan, rules) = (Plan::new(table, logged, options)?, Rules::new(options)?);
        let parser = match &options.format {
            Format::Csv(csv) => Parser::Csv(CsvParser::new(csv, &plan)?),
            Format::Json(json) => Parser::Json(JsonParser::new(json, &plan, table)?),
            Format::Arrow | Format::Parquet => Parser::Typed(TypedParser::new(&plan)),
        };
        let mut parsed = Rows::new(&plan.parsed, rules.clone())?;
        let transform =
            plan.has_expressions().then(|| Transform::new(logged, &plan, rules)).transpose()?;
        parsed.origins = transform.as_ref().map(|_| Vec::new());
        let mut decoder = Self {
            parser,
            parsed,
            transform,
            table_column_count: logged.columns.len(),
            is_partial: options.is_partial,
            condition,
            is_at_start: true,
        };
        decoder.output().row_check = RowCheck::of(table);
        Ok(decoder)
    }

    /// Starts on a body. `now` is for `CURRENT_TIMESTAMP`, in microseconds since the epoch.
    pub fn start(&mut self, now: i64) {
        self.parsed.start(now);
        self.transform.iter_mut().for_each(|transform| transform.start(now));
        self.start_parser();
    }

    fn start_parser(&mut self) {
        self.is_at_start = true;
        match &mut self.parser {
            Parser::Csv(parser) => parser.start(),
            Parser::Json(parser) => parser.start(),
            Parser::Typed(parser) => parser.start(),
        }
    }

    /// Decodes whole records from the start of `input`, and returns how many bytes they took.
    ///
    /// A call does a bounded amount of work. Take the bad rows, then pass the rest again; if
    /// nothing was taken, pass it with more of the body after it. `is_last` says that the body
    /// ends with `input`, and the body is done when such a call takes all of it.
    ///
    /// # Panics
    /// If the format is not text.
    pub fn decode(&mut self, input: &[u8], is_last: bool) -> Result<usize, DecodeError> {
        let mut skipped = 0;
        if self.is_at_start {
            if !is_last && input.len() < SIGNATURE_SIZE {
                return Ok(0);
            }
            check_is_text(input)?;
            self.is_at_start = false;
            skipped = if input.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        }
        let input = &input[skipped..];
        self.parsed.begin_step(self.row_size_min());
        let (taken, line) = match &mut self.parser {
            Parser::Csv(parser) => (parser.parse(input, is_last, &mut self.parsed)?, parser.line()),
            Parser::Json(parser) => {
                (parser.parse(input, is_last, &mut self.parsed)?, parser.line())
            }
            Parser::Typed(_) => panic!("Arrow and Parquet come as batches"),
        };
        if taken == 0 && input.len() > ROW_SIZE_MAX {
            return Err(DecodeError::row_too_long(line));
        }
        if let Some(transform) = &mut self.transform {
            transform.run(&mut self.parsed, |span| input[span].into())?;
        }
        Ok(skipped + taken)
    }

    /// Adds the rows of one more small body to those of the bodies before, and returns how many.
    ///
    /// `None` if the body needs a load of its own, because it is long or faulty or has unknown
    /// keys. The rows before it stay, but the decoder is then of no further use.
    pub fn decode_another(&mut self, body: &[u8]) -> Option<usize> {
        let (rows_before, column_count) = (self.columns().rows, self.table_column_count);
        self.start_parser();
        let is_whole = self.decode(body, true).is_ok_and(|taken| taken == body.len());
        if is_whole && self.parsed.bad_rows.is_empty() && self.added_columns().is_empty() {
            return Some(self.columns().rows - rows_before);
        }
        self.columns().truncate(rows_before);
        self.columns().truncate_columns(column_count);
        None
    }

    /// Checks an Arrow stream that may be kept as it is, and returns it with its number of rows.
    ///
    /// `None` unless it is one batch of valid values in their columns' own types, and leaves out
    /// only columns that default to NULL, and the table has no key.
    pub fn adopt(&self, stream: &Bytes) -> Option<(ArrowRows, usize)> {
        match &self.parser {
            Parser::Typed(parser)
                if self.transform.is_none() && self.parsed.row_check.is_none() =>
            {
                parser.adopt(stream, &self.parsed)
            }
            _ => None,
        }
    }

    /// Decodes some rows of a batch from `first_row` on, and returns how many.
    ///
    /// # Panics
    /// If the format is text.
    pub fn decode_batch(
        &mut self,
        batch: &TypedBatch,
        first_row: usize,
    ) -> Result<usize, DecodeError> {
        let rows_max = self.parsed.begin_step(self.row_size_min());
        let Parser::Typed(parser) = &mut self.parser else { panic!("text comes as bytes") };
        let taken = parser.parse(
            batch,
            first_row..batch.rows().min(first_row + rows_max),
            &mut self.parsed,
        )?;
        if let Some(transform) = &mut self.transform {
            transform.run(&mut self.parsed, |span| batch.row_as_json(span.start))?;
        }
        Ok(taken)
    }

    /// Like [`Self::decode_batch`], but returns the rows and a bound on their size, and copies only
    /// the columns whose values need a change. `None`, and no row is taken, if there are
    /// expressions or bad rows, or [`Self::columns`] holds rows that must go first.
    pub fn convert_batch(
        &mut self,
        batch: &TypedBatch,
        first_row: usize,
    ) -> Result<Option<(RecordBatch, usize)>, DecodeError> {
        // Sharing is quicker than copying, so a step can be longer.
        let rows_max = 4 * self.parsed.begin_step(self.row_size_min());
        match &mut self.parser {
            Parser::Typed(parser) if self.transform.is_none() && self.parsed.columns.rows == 0 => {
                let rows = first_row..batch.rows().min(first_row + rows_max);
                parser.convert(batch, rows, &mut self.parsed)
            }
            _ => Ok(None),
        }
    }

    fn output(&mut self) -> &mut Rows {
        self.transform.as_mut().map_or(&mut self.parsed, |transform| &mut transform.output)
    }

    /// The good rows so far, in the table's [`logged_columns`].
    pub fn columns(&mut self) -> &mut Columns {
        &mut self.output().columns
    }

    /// Takes those rows as a block, which has their mode. Without rows it is empty.
    pub fn take_block(&mut self) -> Bytes {
        let mode = self.mode();
        self.columns().take_block(&mode)
    }

    /// How this body's rows treat stored ones. The body's own names may decide that, so it is known
    /// once there is a row.
    pub fn mode(&mut self) -> WriteMode {
        WriteMode {
            updated: self.is_partial.then(|| self.fed_columns()),
            condition: self.condition,
        }
    }

    fn fed_columns(&mut self) -> Vec<ColumnId> {
        let unfed = match &self.parser {
            Parser::Csv(parser) => parser.unfed_columns(),
            Parser::Json(parser) => parser.unfed_columns.clone(),
            Parser::Typed(parser) => parser.unfed_columns(),
        };
        let unfed: HashSet<_> =
            unfed.into_iter().map(|column| self.parsed.columns.definitions[column].id).collect();
        let all = self.columns().definitions.iter().map(|column| column.id);
        all.filter(|id| *id != OP_ID && !unfed.contains(id)).collect()
    }

    /// Takes the bad rows so far, in order.
    pub fn take_bad_rows(&mut self) -> Vec<BadRow> {
        std::mem::take(&mut self.parsed.bad_rows)
    }

    /// The number of rows that `where` has left out of this body.
    pub fn unselected_rows(&self) -> u64 {
        self.transform.as_ref().map_or(0, |transform| transform.unselected_rows)
    }

    /// The columns that unknown keys have needed, and that the table lacks. Before the rows are
    /// stored, the table must get them, and they must get the ids that it gave them.
    pub fn added_columns(&mut self) -> &mut [Column] {
        let first = self.table_column_count;
        &mut self.columns().definitions[first..]
    }

    /// The memory that a row takes, apart from its text.
    pub fn row_size_min(&self) -> usize {
        self.parsed.row_size_min() + self.transform.as_ref().map_or(0, Transform::row_size_min)
    }
}

/// Names the likely cause, where a parser could only say that the first record makes no sense.
fn check_is_text(start: &[u8]) -> Result<(), DecodeError> {
    let cause = match start {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "the body is UTF-16; save it as UTF-8",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "the body is Parquet; send format: parquet",
        _ if Compression::of(start).is_some() => {
            "the body is compressed; name the method in Content-Encoding"
        }
        _ => return Ok(()),
    };
    Err(DecodeError::Malformed { line: 1, cause: cause.into() })
}
