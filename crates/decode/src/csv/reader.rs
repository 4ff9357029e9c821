//! Splits delimited text into fields.

use crate::simd::Marks;
use crate::{CsvOptions, DecodeError};

const DELIMITER_LENGTH_MAX: usize = 50;
const CRLF: &str =
    "the line ends in CR LF; send row_delimiter: \\x0D0A (or \\x0A if the CR is data)";

/// Why a record has no end.
pub(super) enum Stop {
    NeedsMore,
    Malformed(&'static str),
}

/// The characters that give the text its structure.
pub(super) struct Dialect {
    pub separator: Vec<u8>,
    pub delimiter: Vec<u8>,
    pub enclose: Option<u8>,
    escape: Option<u8>,
    trim_space: bool,
    trim_double_quotes: bool,
    /// CR and CR LF end a record too.
    pub takes_any_line_end: bool,
    /// The line feed is only the default, so a carriage return before it is probably no data.
    suspects_crlf: bool,
    /// Each delimiter is one byte, and nothing is escaped or trimmed.
    pub is_simple: bool,
}

impl Dialect {
    pub fn new(options: &CsvOptions) -> Result<Self, DecodeError> {
        let CsvOptions { has_names, trim_space, trim_double_quotes, .. } = *options;
        let separator = options
            .column_separator
            .clone()
            .unwrap_or_else(|| if has_names { b"," } else { b"\t" }.into());
        let delimiter = options.row_delimiter.clone().unwrap_or_else(|| b"\n".into());
        let lengths = [separator.len(), delimiter.len()];
        if !lengths.iter().all(|length| (1..=DELIMITER_LENGTH_MAX).contains(length)) {
            let cause =
                format!("column_separator and row_delimiter are 1 to {DELIMITER_LENGTH_MAX} bytes");
            return Err(DecodeError::Options(cause));
        }
        let enclose = options.enclose.or(has_names.then_some(b'"'));
        // Such a quote escapes only itself, which doubling does already.
        let escape = options.escape.filter(|&escape| Some(escape) != enclose);
        let starts = [Some(separator[0]), Some(delimiter[0])];
        if separator == delimiter || starts.contains(&enclose) || starts.contains(&escape) {
            let cause = "column_separator, row_delimiter, enclose and escape must differ";
            return Err(DecodeError::Options(cause.into()));
        }
        Ok(Self {
            is_simple: lengths == [1, 1] && escape.is_none() && !trim_space && !trim_double_quotes,
            takes_any_line_end: options.row_delimiter.is_none() && has_names,
            suspects_crlf: options.row_delimiter.is_none() && !has_names,
            separator,
            delimiter,
            enclose,
            escape,
            trim_space,
            trim_double_quotes,
        })
    }

    /// The bytes that must be there to tell whether a delimiter starts.
    fn lookahead(&self) -> usize {
        self.separator.len().max(self.delimiter.len()).max(1 + usize::from(self.takes_any_line_end))
    }
}

/// One field.
pub(super) struct Text<'a> {
    pub bytes: &'a [u8],
    /// As it stood, without the spaces that the dialect trims.
    pub written: &'a [u8],
    /// If not, it still may be.
    pub is_ascii: bool,
    /// Where the record ends, if it ends with this field.
    pub record_end: Option<usize>,
}

pub(super) struct Reader<'a> {
    dialect: &'a Dialect,
    input: &'a [u8],
    is_last: bool,
    marks: Marks<'a>,
    unquoted: Vec<u8>,
    pub position: usize,
    /// Line feeds inside fields so far.
    pub inner_lines: u64,
}

impl<'a> Reader<'a> {
    pub fn new(dialect: &'a Dialect, input: &'a [u8], is_last: bool) -> Self {
        let (separator, delimiter) = (dialect.separator[0], dialect.delimiter[0]);
        let other_line_end = if dialect.takes_any_line_end { b'\r' } else { delimiter };
        let marks = Marks::new(
            input,
            0,
            [separator, delimiter, other_line_end, dialect.escape.unwrap_or(separator)],
        );
        Self { dialect, input, is_last, marks, unquoted: Vec::new(), position: 0, inner_lines: 0 }
    }

    /// `SIMPLE` only lets the compiler drop what a simple dialect cannot need.
    #[inline(always)]
    pub fn field<const SIMPLE: bool>(&mut self) -> Result<Text<'_>, Stop> {
        let (dialect, start) = (self.dialect, self.position);
        let first = if SIMPLE { start } else { self.skip_spaces(start) };
        let opens_quote =
            dialect.enclose.is_some_and(|quote| self.input.get(first) == Some(&quote));
        let plain = if opens_quote { None } else { self.plain_field::<SIMPLE>()? };
        let (end, ends_record) = match plain {
            Some(ending) => ending,
            None => self.special_field(first, opens_quote)?,
        };
        let mut written = &self.input[start..end];
        if ends_record && dialect.suspects_crlf && written.ends_with(b"\r") {
            return Err(Stop::Malformed(CRLF));
        }
        if !SIMPLE && dialect.trim_space {
            written = trim_spaces(written);
        }
        let bytes = match (plain, written) {
            (None, _) => &self.unquoted[..],
            (_, [b'"', inner @ .., b'"']) if !SIMPLE && dialect.trim_double_quotes => inner,
            _ => written,
        };
        let is_ascii = plain.is_some() && self.marks.is_ascii_from(start);
        Ok(Text { bytes, written, is_ascii, record_end: ends_record.then_some(end) })
    }

    pub fn skip_to(&mut self, record_start: usize) {
        self.position = record_start;
        self.marks.skip_to(record_start);
    }

    fn skip_spaces(&self, from: usize) -> usize {
        from + self.input[from..]
            .iter()
            .take_while(|&&byte| self.dialect.trim_space && byte == b' ')
            .count()
    }

    /// Moves past a field that is its own text. Returns its end and whether it ends the record,
    /// or `None` if it has an escape.
    #[inline(always)]
    fn plain_field<const SIMPLE: bool>(&mut self) -> Result<Option<(usize, bool)>, Stop> {
        while let Some(mark) = self.marks.next() {
            let byte = self.input[mark];
            if mark < self.position {
                continue;
            }
            if SIMPLE && byte != b'\r' {
                self.position = mark + 1;
                return Ok(Some((mark, byte != self.dialect.separator[0])));
            }
            if Some(byte) == self.dialect.escape {
                return Ok(None);
            }
            if let Some(ends_record) = self.pass_ending(mark)? {
                return Ok(Some((mark, ends_record)));
            }
        }
        let end = self.input.len();
        Ok(self.pass_ending(end)?.map(|ends_record| (end, ends_record)))
    }

    /// Moves past the separator or delimiter at `at`, if there is one, and says if it ends a record.
    fn pass_ending(&mut self, at: usize) -> Result<Option<bool>, Stop> {
        let Dialect { separator, delimiter, takes_any_line_end, .. } = self.dialect;
        let rest = &self.input[at..];
        if !self.is_last && rest.len() < self.dialect.lookahead() {
            return Err(Stop::NeedsMore);
        }
        let starts_with =
            |text: &[u8]| text.len() <= rest.len() && text.iter().zip(rest).all(|(a, b)| a == b);
        let (length, ends_record) = match (starts_with(separator), starts_with(delimiter), rest) {
            (true, true, _) if separator.len() > delimiter.len() => (separator.len(), false),
            (_, true, _) => (delimiter.len(), true),
            (true, ..) => (separator.len(), false),
            (.., [b'\r', next @ ..]) if *takes_any_line_end => {
                (1 + usize::from(next.starts_with(b"\n")), true)
            }
            (.., []) => (0, true),
            _ => return Ok(None),
        };
        self.position = at + length;
        Ok(Some(ends_record))
    }

    /// Moves past a field with quotes or escapes, leaving its text in `self.unquoted`.
    fn special_field(&mut self, mut at: usize, is_quoted: bool) -> Result<(usize, bool), Stop> {
        self.unquoted.clear();
        if is_quoted {
            at = self.quoted_text(at + 1, self.input[at])?;
            at = self.skip_spaces(at);
        }
        let ends_record = loop {
            match self.pass_ending(at)? {
                Some(ends_record) => break ends_record,
                None if !is_quoted => at = self.copy_character(at)?,
                None if self.input[at] == b'\r' && self.dialect.suspects_crlf => {
                    return Err(Stop::Malformed(CRLF));
                }
                None => return Err(Stop::Malformed("text follows a closing quote")),
            }
        };
        if self.dialect.trim_space && !is_quoted {
            self.unquoted.truncate(trim_spaces(&self.unquoted).len());
        }
        self.inner_lines += self.unquoted.iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.marks.skip_to(self.position);
        Ok((at, ends_record))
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
            if !self.is_last && rest.len() < self.dialect.lookahead() {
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
