//! JSON's tokens (RFC 8259), read in place.

use std::ops::Range;

use crate::simd::{digits_end, json_run_end};

/// Objects and arrays may nest this deep, the record included.
pub(crate) const DEPTH_MAX: usize = 64;

/// Why scanning cannot go on from the scanner's position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stop {
    /// The input ends there.
    NeedsMore,
    Expected(Expected),
    TooDeep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expected {
    Value,
    Record,
    Key,
    Colon,
    ObjectGoesOn,
    ArrayGoesOn,
    Digit,
    Escape,
    Utf8,
    StringEnd,
}

impl Expected {
    pub fn text(self) -> &'static str {
        match self {
            Self::Value => "a value",
            Self::Record => "an object",
            Self::Key => "a key in double quotes",
            Self::Colon => "':'",
            Self::ObjectGoesOn => "',' or '}'",
            Self::ArrayGoesOn => "',' or ']'",
            Self::Digit => "a digit",
            Self::Escape => "a valid escape",
            Self::Utf8 => "valid UTF-8",
            Self::StringEnd => "a closing quote, or an escape for this control character",
        }
    }
}

pub(crate) type Scanned<T> = Result<T, Stop>;

#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a> {
    pub input: &'a [u8],
    pub position: usize,
}

impl<'a> Scanner<'a> {
    /// The next byte that is not white space, which is not taken.
    #[inline(always)]
    pub fn peek(&mut self) -> Scanned<u8> {
        loop {
            match self.byte()? {
                byte if byte > b' ' => return Ok(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.position += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline(always)]
    fn byte(&self) -> Scanned<u8> {
        self.input.get(self.position).copied().ok_or(Stop::NeedsMore)
    }

    /// Takes `byte` if it comes next.
    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> Scanned<bool> {
        let found = self.peek()? == byte;
        self.position += usize::from(found);
        Ok(found)
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8, expected: Expected) -> Scanned<()> {
        if self.eat(byte)? { Ok(()) } else { Err(Stop::Expected(expected)) }
    }

    /// After a member or an element: takes a comma and returns true, or takes `close`.
    #[inline(always)]
    pub fn goes_on(&mut self, close: u8) -> Scanned<bool> {
        if self.eat(b',')? {
            return Ok(true);
        }
        let expected = if close == b'}' { Expected::ObjectGoesOn } else { Expected::ArrayGoesOn };
        self.expect(close, expected).map(|()| false)
    }

    /// Takes a key and its colon.
    pub fn key<'s>(&mut self, unescaped: &'s mut Vec<u8>) -> Scanned<&'s [u8]>
    where
        'a: 's,
    {
        if self.peek()? != b'"' {
            return Err(Stop::Expected(Expected::Key));
        }
        let key = self.string(unescaped)?;
        self.expect(b':', Expected::Colon).map(|()| key)
    }

    /// Takes the string that starts here. Its text is valid UTF-8, and copied only for escapes.
    #[inline(always)]
    pub fn string<'s>(&mut self, unescaped: &'s mut Vec<u8>) -> Scanned<&'s [u8]>
    where
        'a: 's,
    {
        let start = self.position + 1;
        let end = json_run_end(self.input, start);
        if self.input.get(end) == Some(&b'"') {
            self.position = end + 1;
            return Ok(&self.input[start..end]);
        }
        self.position = end;
        self.string_with_escapes_or_unicode(start, unescaped)
    }

    fn string_with_escapes_or_unicode<'s>(
        &mut self,
        start: usize,
        unescaped: &'s mut Vec<u8>,
    ) -> Scanned<&'s [u8]>
    where
        'a: 's,
    {
        unescaped.clear();
        let mut uncopied = start;
        loop {
            match self.byte()? {
                b'"' => break,
                b'\\' => {
                    unescaped.extend_from_slice(&self.input[uncopied..self.position]);
                    let character = self.escape()?;
                    unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    uncopied = self.position;
                }
                0x80.. => {
                    let rest = &self.input[self.position..];
                    let run = &rest[..rest.iter().position(u8::is_ascii).ok_or(Stop::NeedsMore)?];
                    simdutf8::basic::from_utf8(run).map_err(|_| Stop::Expected(Expected::Utf8))?;
                    self.position += run.len();
                }
                _ => return Err(Stop::Expected(Expected::StringEnd)),
            }
            self.position = json_run_end(self.input, self.position);
        }
        let rest = &self.input[uncopied..self.position];
        self.position += 1;
        if uncopied == start {
            return Ok(rest);
        }
        unescaped.extend_from_slice(rest);
        Ok(unescaped)
    }

    fn escape(&mut self) -> Scanned<char> {
        const INVALID: Stop = Stop::Expected(Expected::Escape);
        let character = match *self.input.get(self.position + 1).ok_or(Stop::NeedsMore)? {
            byte @ (b'"' | b'\\' | b'/') => byte.into(),
            b'b' => '\x08',
            b'f' => '\x0c',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let unit = |at: usize| {
                    let rest = &self.input[at..];
                    if !b"\\u".starts_with(&rest[..rest.len().min(2)]) {
                        return Err(INVALID);
                    }
                    let mut digits = rest.get(2..6).ok_or(Stop::NeedsMore)?.iter();
                    let add =
                        |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16);
                    digits.try_fold(0, add).ok_or(INVALID)
                };
                let first = unit(self.position)?;
                let second =
                    if let 0xd800..0xdc00 = first { Some(unit(self.position + 6)?) } else { None };
                let decoded = char::decode_utf16([first].into_iter().chain(second)).next();
                let character = decoded.and_then(Result::ok).ok_or(INVALID)?;
                self.position += 6 * character.len_utf16();
                return Ok(character);
            }
            _ => return Err(INVALID),
        };
        self.position += 2;
        Ok(character)
    }

    /// Takes the number that starts here, and returns its text.
    #[inline(always)]
    pub fn number(&mut self) -> Scanned<&'a [u8]> {
        let start = self.position;
        // As an arm of its own, the usual case need not wait for the sign to know its position.
        if let b'1'..=b'9' = self.byte()? {
            self.position = digits_end(self.input, start + 1);
        } else {
            self.position += usize::from(self.byte()? == b'-');
            if self.byte()? == b'0' {
                self.position += 1;
            } else {
                self.digits()?;
            }
        }
        if self.byte()? == b'.' {
            self.position += 1;
            self.digits()?;
        }
        if let b'e' | b'E' = self.byte()? {
            self.position += 1;
            self.position += usize::from(matches!(self.byte()?, b'+' | b'-'));
            self.digits()?;
        }
        Ok(&self.input[start..self.position])
    }

    #[inline(always)]
    fn digits(&mut self) -> Scanned<()> {
        let start = self.position;
        self.position = digits_end(self.input, start);
        self.byte()?;
        if self.position > start { Ok(()) } else { Err(Stop::Expected(Expected::Digit)) }
    }

    /// Takes `true`, `false` or `null`, and returns its text.
    pub fn word(&mut self) -> Scanned<&'static [u8]> {
        let word: &[u8] = match self.byte()? {
            b't' => b"true",
            b'f' => b"false",
            _ => b"null",
        };
        match &self.input[self.position..] {
            rest if rest.starts_with(word) => self.position += word.len(),
            rest if word.starts_with(rest) => return Err(Stop::NeedsMore),
            _ => return Err(Stop::Expected(Expected::Value)),
        }
        Ok(word)
    }

    /// Takes the number, or the ASCII string without escapes, that starts here, and returns where
    /// its text is. After `None` the position means nothing.
    #[inline(always)]
    pub fn plain_value(&mut self) -> Option<Range<usize>> {
        let start = self.position;
        if self.byte().ok()? != b'"' {
            return self.number().ok().map(|_| start..self.position);
        }
        let end = json_run_end(self.input, start + 1);
        self.position = end + 1;
        (self.input.get(end) == Some(&b'"')).then_some(start + 1..end)
    }

    /// Takes a record's value. Returns a string's own text, anything else as JSON, `None` for null.
    #[inline(always)]
    pub fn value_text<'s>(&mut self, scratch: &'s mut Vec<u8>) -> Scanned<Option<&'s [u8]>>
    where
        'a: 's,
    {
        match self.peek()? {
            b'"' => self.string(scratch).map(Some),
            b'-' | b'0'..=b'9' => self.number().map(Some),
            b'{' | b'[' => {
                scratch.clear();
                self.copy_value(1, scratch)?;
                Ok(Some(scratch))
            }
            _ => Ok(Some(self.word()?).filter(|word| *word != b"null")),
        }
    }

    /// Checks and takes any value inside `depth` containers.
    pub fn skip_value(&mut self, depth: usize) -> Scanned<()> {
        self.copy_value(depth, &mut Vec::new())
    }

    /// Checks and takes any value inside `depth` containers, and appends it without white space.
    pub fn copy_value(&mut self, depth: usize, out: &mut Vec<u8>) -> Scanned<()> {
        let first = self.peek()?;
        let start = self.position;
        match first {
            b'{' | b'[' if depth >= DEPTH_MAX => return Err(Stop::TooDeep),
            b'{' | b'[' => return self.copy_container(first, depth + 1, out),
            b'"' => drop(self.string(&mut Vec::new())?),
            b'-' | b'0'..=b'9' => drop(self.number()?),
            _ => drop(self.word()?),
        }
        out.extend_from_slice(&self.input[start..self.position]);
        Ok(())
    }

    fn copy_container(&mut self, open: u8, depth: usize, out: &mut Vec<u8>) -> Scanned<()> {
        let close = if open == b'{' { b'}' } else { b']' };
        self.position += 1;
        out.push(open);
        let mut has_more = !self.eat(close)?;
        while has_more {
            if open == b'{' {
                if self.peek()? != b'"' {
                    return Err(Stop::Expected(Expected::Key));
                }
                self.copy_value(depth, out)?;
                self.expect(b':', Expected::Colon)?;
                out.push(b':');
            }
            self.copy_value(depth, out)?;
            has_more = self.goes_on(close)?;
            out.extend(has_more.then_some(b','));
        }
        out.push(close);
        Ok(())
    }
}
