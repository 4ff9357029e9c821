//! Delimited text, by Stream Load's rules: a character is special only if a header says so.

use crate::error::Fault;
use crate::plan::Field;
use crate::rows::Rows;
use crate::simd::Marks;
use crate::{CsvOptions, DecodeError};

const NULL: &[u8] = b"\\N";
const DELIMITER_LENGTH_MAX: usize = 50;

/// What follows a field.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Field,
    Record,
}

/// Why a record has no end.
enum Stop {
    NeedsMore,
    Malformed(&'static str),
}

/// The characters that give the text its structure.
struct Dialect {
    separator: Vec<u8>,
    delimiter: Vec<u8>,
    enclose: Option<u8>,
    escape: Option<u8>,
    trim_space: bool,
    /// The line feed is only the default, so a carriage return before it is probably no data.
    suspects_crlf: bool,
    /// Each delimiter is one byte, and nothing else is special.
    is_simple: bool,
}

pub(crate) struct CsvParser {
    dialect: Dialect,
    /// The column that each field feeds.
    targets: Vec<Option<usize>>,
    unfed_columns: Vec<usize>,
    skip_header: u64,
    records_to_skip: u64,
    line: u64,
    unquoted: Vec<u8>,
}

impl CsvParser {
    pub fn new(
        options: &CsvOptions,
        fields: &[Field],
        column_count: usize,
    ) -> Result<Self, DecodeError> {
        let targets: Vec<_> = fields.iter().map(|field| field.column).collect();
        let mut is_fed = vec![false; column_count];
        targets.iter().flatten().for_each(|&column| is_fed[column] = true);
        Ok(Self {
            dialect: Dialect::new(options)?,
            targets,
            unfed_columns: (0..column_count).filter(|&column| !is_fed[column]).collect(),
            skip_header: options.skip_header,
            records_to_skip: 0,
            line: 1,
            unquoted: Vec::new(),
        })
    }

    pub fn start(&mut self) {
        (self.records_to_skip, self.line) = (self.skip_header, 1);
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn parse(
        &mut self,
        input: &[u8],
        is_last: bool,
        rows: &mut Rows,
    ) -> Result<usize, DecodeError> {
        if self.dialect.is_simple {
            self.parse_records::<true>(input, is_last, rows)
        } else {
            self.parse_records::<false>(input, is_last, rows)
        }
    }

    /// `SIMPLE` only lets the compiler drop what a simple dialect cannot need.
    fn parse_records<const SIMPLE: bool>(
        &mut self,
        input: &[u8],
        is_last: bool,
        rows: &mut Rows,
    ) -> Result<usize, DecodeError> {
        let Self { dialect, targets, unquoted, .. } = self;
        let wanted = [
            dialect.separator[0],
            dialect.delimiter[0],
            dialect.escape.unwrap_or(dialect.separator[0]),
        ];
        let marks = Marks::new(input, wanted);
        let mut reader =
            Reader { dialect, input, is_last, marks, position: 0, unquoted, inner_lines: 0 };
        while reader.position < input.len() && !rows.is_step_over() {
            let start = reader.position;
            let targets = if self.records_to_skip > 0 { &[] } else { &targets[..] };
            let (field_count, end, fault) = match reader.record::<SIMPLE>(targets, rows) {
                Ok(record) => record,
                Err(Stop::NeedsMore) => {
                    rows.undo();
                    return Ok(start);
                }
                Err(Stop::Malformed(cause)) => {
                    return Err(DecodeError::Malformed { line: self.line, cause: cause.into() });
                }
            };
            if self.records_to_skip > 0 {
                self.records_to_skip -= 1;
            } else if end == start {
                rows.undo();
            } else {
                let outcome = match fault {
                    _ if field_count != targets.len() => {
                        Err(dialect.miscount(field_count, targets.len()))
                    }
                    Some(fault) => Err(fault),
                    None => {
                        self.unfed_columns.iter().try_for_each(|&column| rows.push_default(column))
                    }
                };
                match outcome {
                    Ok(()) => rows.accept(),
                    Err(fault) => rows.reject(*fault, self.line, &input[start..end]),
                }
            }
            self.line += 1 + std::mem::take(&mut reader.inner_lines);
        }
        Ok(reader.position)
    }
}

impl Dialect {
    fn new(options: &CsvOptions) -> Result<Self, DecodeError> {
        let separator = options.column_separator.clone().unwrap_or_else(|| b"\t".into());
        let delimiter = options.row_delimiter.clone().unwrap_or_else(|| b"\n".into());
        let lengths = [separator.len(), delimiter.len()];
        if !lengths.iter().all(|length| (1..=DELIMITER_LENGTH_MAX).contains(length)) {
            let cause =
                format!("column_separator and row_delimiter are 1 to {DELIMITER_LENGTH_MAX} bytes");
            return Err(DecodeError::Options(cause));
        }
        let CsvOptions { enclose, trim_space, .. } = *options;
        // Such a quote escapes only itself, which doubling does already.
        let escape = options.escape.filter(|&escape| Some(escape) != enclose);
        let starts = [Some(separator[0]), Some(delimiter[0])];
        if separator == delimiter || starts.contains(&enclose) || starts.contains(&escape) {
            let cause = "column_separator, row_delimiter, enclose and escape must differ";
            return Err(DecodeError::Options(cause.into()));
        }
        let is_simple = lengths == [1, 1] && enclose.is_none() && escape.is_none() && !trim_space;
        let suspects_crlf = options.row_delimiter.is_none();
        Ok(Self { separator, delimiter, enclose, escape, trim_space, suspects_crlf, is_simple })
    }

    #[cold]
    fn miscount(&self, found: usize, expected: usize) -> Box<Fault> {
        let separator = self.separator.escape_ascii();
        Fault::of_record(format!(
            "expected {expected} fields, found {found} (column_separator is '{separator}')"
        ))
    }
}

struct Reader<'a> {
    dialect: &'a Dialect,
    input: &'a [u8],
    is_last: bool,
    marks: Marks<'a>,
    position: usize,
    unquoted: &'a mut Vec<u8>,
    /// Line feeds inside the current record's fields.
    inner_lines: u64,
}

const CRLF: &str =
    "the line ends in CR LF; send row_delimiter: \\x0D0A (or \\x0A if the CR is data)";

impl Reader<'_> {
    /// Reads a record into `rows`. Returns its number of fields, its end and its first fault.
    #[inline(always)]
    fn record<const SIMPLE: bool>(
        &mut self,
        targets: &[Option<usize>],
        rows: &mut Rows,
    ) -> Result<(usize, usize, Option<Box<Fault>>), Stop> {
        let (mut field_count, mut fault) = (0, None);
        loop {
            let start = self.position;
            let plain =
                if SIMPLE || !self.opens_quote() { self.plain_field::<SIMPLE>()? } else { None };
            let (text, is_null, end, ending) = match plain {
                Some((end, ending)) => {
                    let text = &self.input[start..end];
                    let text =
                        if !SIMPLE && self.dialect.trim_space { trim_spaces(text) } else { text };
                    (text, text == NULL, end, ending)
                }
                None => {
                    let (end, ending) = self.special_field(start)?;
                    (&self.unquoted[..], trim_spaces(&self.input[start..end]) == NULL, end, ending)
                }
            };
            if let Some(&Some(column)) = targets.get(field_count)
                && fault.is_none()
            {
                let is_ascii = plain.is_some() && self.marks.is_ascii_from(start);
                fault = if is_null {
                    rows.push_null(column).err()
                } else if is_ascii || simdutf8::basic::from_utf8(text).is_ok() {
                    rows.push_text(column, text).err()
                } else {
                    Some(rows.fault(column, Some(text), "not valid UTF-8"))
                };
            }
            field_count += 1;
            if ending == Ending::Record {
                if self.dialect.suspects_crlf && self.input[start..end].ends_with(b"\r") {
                    return Err(Stop::Malformed(CRLF));
                }
                return Ok((field_count, end, fault));
            }
        }
    }

    fn opens_quote(&self) -> bool {
        let mut rest = self.input[self.position..].iter();
        let first = rest.find(|&&byte| byte != b' ' || !self.dialect.trim_space);
        first.is_some_and(|&byte| Some(byte) == self.dialect.enclose)
    }

    /// Moves past a field that is its own text, and returns its end. `None` if it has an escape.
    #[inline(always)]
    fn plain_field<const SIMPLE: bool>(&mut self) -> Result<Option<(usize, Ending)>, Stop> {
        while let Some(mark) = self.marks.next() {
            if SIMPLE {
                self.position = mark + 1;
                let is_separator = self.input[mark] == self.dialect.separator[0];
                return Ok(Some((mark, if is_separator { Ending::Field } else { Ending::Record })));
            }
            if mark < self.position {
                continue;
            }
            if Some(self.input[mark]) == self.dialect.escape {
                return Ok(None);
            }
            if let Some(ending) = self.pass_ending(mark)? {
                return Ok(Some((mark, ending)));
            }
        }
        let end = self.input.len();
        Ok(self.pass_ending(end)?.map(|ending| (end, ending)))
    }

    /// Moves past the separator or delimiter at `at`, if there is one.
    #[inline(always)]
    fn pass_ending(&mut self, at: usize) -> Result<Option<Ending>, Stop> {
        let Dialect { separator, delimiter, .. } = self.dialect;
        let rest = &self.input[at..];
        if !self.is_last && rest.len() < separator.len().max(delimiter.len()) {
            return Err(Stop::NeedsMore);
        }
        let starts_with =
            |text: &[u8]| text.len() <= rest.len() && text.iter().zip(rest).all(|(a, b)| a == b);
        let (length, ending) = match (starts_with(separator), starts_with(delimiter)) {
            (true, true) if separator.len() > delimiter.len() => (separator.len(), Ending::Field),
            (_, true) => (delimiter.len(), Ending::Record),
            (true, false) => (separator.len(), Ending::Field),
            (false, false) if rest.is_empty() => (0, Ending::Record),
            (false, false) => return Ok(None),
        };
        self.position = at + length;
        Ok(Some(ending))
    }

    /// Moves past a field with quotes or escapes, leaving its text in `self.unquoted`.
    fn special_field(&mut self, start: usize) -> Result<(usize, Ending), Stop> {
        self.unquoted.clear();
        let trim_space = self.dialect.trim_space;
        let skip_spaces = |input: &[u8], from: usize| {
            from + input[from..].iter().take_while(|&&byte| trim_space && byte == b' ').count()
        };
        let mut at = skip_spaces(self.input, start);
        let ending =
            if let Some(quote) = self.dialect.enclose.filter(|&quote| quote == self.input[at]) {
                at = skip_spaces(self.input, self.quoted_text(at + 1, quote)?);
                match self.pass_ending(at)? {
                    Some(ending) => ending,
                    None if self.input[at] == b'\r' && self.dialect.suspects_crlf => {
                        return Err(Stop::Malformed(CRLF));
                    }
                    None => return Err(Stop::Malformed("text follows a closing quote")),
                }
            } else {
                loop {
                    match self.pass_ending(at)? {
                        Some(ending) => break ending,
                        None => at = self.copy_character(at)?,
                    }
                }
            };
        if trim_space && self.dialect.enclose != Some(self.input[skip_spaces(self.input, start)]) {
            self.unquoted.truncate(trim_spaces(self.unquoted).len());
        }
        self.inner_lines += self.unquoted.iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.marks.seek(self.position);
        Ok((at, ending))
    }

    /// Copies the text from `at` to the closing quote, and returns the position after that.
    fn quoted_text(&mut self, mut at: usize, quote: u8) -> Result<usize, Stop> {
        loop {
            let rest = &self.input[at..];
            let Some(run) = memchr::memchr2(quote, self.dialect.escape.unwrap_or(quote), rest)
            else {
                let unclosed = Stop::Malformed("a quoted field is never closed");
                return Err(if self.is_last { unclosed } else { Stop::NeedsMore });
            };
            self.unquoted.extend_from_slice(&rest[..run]);
            at += run;
            if rest[run] != quote {
                at = self.copy_character(at)?;
            } else if rest.get(run + 1) == Some(&quote) {
                self.unquoted.push(quote);
                at += 2;
            } else {
                return Ok(at + 1);
            }
        }
    }

    /// Copies the byte at `at` or, for an escape before something special, that special text.
    fn copy_character(&mut self, at: usize) -> Result<usize, Stop> {
        let Dialect { separator, delimiter, enclose, escape, .. } = self.dialect;
        let (byte, rest) = (self.input[at], &self.input[at + 1..]);
        if Some(byte) == *escape {
            if !self.is_last && rest.len() < separator.len().max(delimiter.len()) {
                return Err(Stop::NeedsMore);
            }
            let specials = [&separator[..], delimiter, enclose.as_slice(), escape.as_slice()];
            if let Some(text) =
                specials.iter().find(|text| !text.is_empty() && rest.starts_with(text))
            {
                self.unquoted.extend_from_slice(text);
                return Ok(at + 1 + text.len());
            }
        }
        self.unquoted.push(byte);
        Ok(at + 1)
    }
}

fn trim_spaces(mut text: &[u8]) -> &[u8] {
    while let [b' ', rest @ ..] | [rest @ .., b' '] = text {
        text = rest;
    }
    text
}
