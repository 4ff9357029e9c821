//! JSON bodies: records one after another, in arrays, or under a root.

mod envelope;
mod keys;
mod path;
mod record;
mod runs;
pub(crate) mod scanner;

use millrace_schema::TableSpec;

use self::envelope::{Envelope, Found};
pub(crate) use self::path::extract;
pub use self::record::AUTO_ADDED_COLUMNS_MAX;
use self::record::RecordReader;
use self::scanner::{DEPTH_MAX, Expected, Scanned, Scanner, Stop};
use crate::error::{Fault, excerpt};
use crate::plan::Plan;
use crate::rows::{Origin, Rows};
use crate::simd::with_best_instructions;
use crate::{DecodeError, JsonOptions};

/// Turns positions into line numbers, reading each byte once and only when asked.
struct Lines {
    line: u64,
    counted: usize,
}

impl Lines {
    fn at(&mut self, input: &[u8], position: usize) -> u64 {
        self.line += memchr::memchr_iter(b'\n', &input[self.counted..position]).count() as u64;
        self.counted = position;
        self.line
    }
}

pub(crate) struct JsonParser {
    envelope: Envelope,
    records: RecordReader,
    survives_broken_lines: bool,
    lines: Lines,
    /// The columns that the request's fields leave out.
    pub unfed_columns: Vec<usize>,
}

impl JsonParser {
    pub fn new(options: &JsonOptions, plan: &Plan, table: &TableSpec) -> Result<Self, DecodeError> {
        let root = options.root.as_deref().map(path::parse).transpose();
        let root =
            root.map_err(|cause| DecodeError::Options(format!("header json_root: {cause}")))?;
        // With a root, an array at the top is always taken apart.
        let takes_arrays = options.strip_outer_array || root.as_ref().is_some_and(Vec::is_empty);
        Ok(Self {
            envelope: Envelope::new(root, takes_arrays),
            records: RecordReader::new(options.paths.as_deref(), plan, table)?,
            survives_broken_lines: options.survives_broken_lines,
            lines: Lines { line: 1, counted: 0 },
            unfed_columns: plan.unfed_columns.clone(),
        })
    }

    pub fn start(&mut self) {
        self.envelope.start();
        self.lines.line = 1;
    }

    pub fn line(&self) -> u64 {
        self.lines.line
    }

    pub fn parse(
        &mut self,
        input: &[u8],
        is_last: bool,
        rows: &mut Rows,
    ) -> Result<usize, DecodeError> {
        with_best_instructions(
            #[inline(always)]
            || self.parse_records(input, is_last, rows),
        )
    }

    #[inline(always)]
    fn parse_records(
        &mut self,
        input: &[u8],
        is_last: bool,
        rows: &mut Rows,
    ) -> Result<usize, DecodeError> {
        self.lines.counted = 0;
        let mut scanner = Scanner { input, position: 0 };
        let mut taken = 0;
        while !rows.is_step_over() {
            let next = scanner.peek();
            taken = scanner.position;
            match self.advance(next, &mut scanner, rows) {
                Ok(()) => {}
                Err(Stop::NeedsMore) if !is_last || taken == input.len() => break,
                Err(stop) => match self.survive(stop, &scanner, taken, is_last, rows)? {
                    Some(next_record) => scanner.position = next_record,
                    None => break,
                },
            }
            taken = scanner.position;
        }
        if !is_last || taken < input.len() {
            rows.undo();
            self.lines.at(input, taken);
        } else if !self.envelope.is_at_top() {
            let cause = "invalid JSON: the body ends before an array or object is closed".into();
            return Err(DecodeError::Malformed { line: self.lines.at(input, taken), cause });
        }
        Ok(taken)
    }

    /// Takes one record, or one token around records. `first` is its first byte.
    #[inline(always)]
    fn advance(
        &mut self,
        first: Scanned<u8>,
        scanner: &mut Scanner<'_>,
        rows: &mut Rows,
    ) -> Scanned<()> {
        let found = self.envelope.step(first?, scanner)?;
        let start = scanner.position;
        let outcome = match found {
            Found::Structure => return Ok(()),
            Found::NoRoot => {
                Err(Fault::of_record("the document that ends here has nothing at json_root"))
            }
            Found::Record => {
                let outcome = self.records.read(scanner, rows)?;
                self.envelope.leave_value();
                outcome
            }
        };
        let Scanner { input, position } = *scanner;
        rows.end_row(outcome, input, || Origin {
            line: self.lines.at(input, start),
            span: start..position,
        });
        if let Some(has_commas) = self.envelope.separates_by_commas() {
            self.records.read_run(scanner, has_commas, rows);
        }
        Ok(())
    }

    /// Makes a bad row of the broken text from `start`, if that is allowed, and returns where the
    /// next record starts: on the next line that is not indented. `None` if that is yet to come.
    #[cold]
    fn survive(
        &mut self,
        stop: Stop,
        scanner: &Scanner<'_>,
        start: usize,
        is_last: bool,
        rows: &mut Rows,
    ) -> Result<Option<usize>, DecodeError> {
        let (input, rest) = (scanner.input, &scanner.input[scanner.position..]);
        let (position, cause) = match stop {
            Stop::NeedsMore => (start, "the body ends in the middle of this record".to_owned()),
            Stop::TooDeep => (start, format!("the record nests more than {DEPTH_MAX} levels deep")),
            Stop::Expected(Expected::Record) if rest.starts_with(b"[") => {
                (start, "the records are in an array; send strip_outer_array: true".to_owned())
            }
            Stop::Expected(expected) => (
                scanner.position,
                format!(
                    "expected {}, found {:?}",
                    expected.text(),
                    excerpt(&rest[..rest.len().min(20)])
                ),
            ),
        };
        let cause = format!("invalid JSON: {cause}");
        if !self.survives_broken_lines || !self.envelope.is_at_top() {
            return Err(DecodeError::Malformed { line: self.lines.at(input, position), cause });
        }
        let mut line_starts =
            memchr::memchr_iter(b'\n', &input[start..]).map(|offset| start + offset + 1);
        let next =
            line_starts.find(|&at| input.get(at).is_some_and(|byte| !b" \t}]".contains(byte)));
        let Some(end) = next.or(is_last.then_some(input.len())) else { return Ok(None) };
        rows.reject(
            *Fault::of_record(cause),
            self.lines.at(input, start),
            input[start..end].trim_ascii_end().into(),
        );
        Ok(Some(end))
    }
}
