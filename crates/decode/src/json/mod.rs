//! JSON records: objects one after another, or in arrays.

mod keys;
mod scanner;

use millrace_schema::{TableSpec, UnknownFields};

use self::keys::{Keys, Target};
use self::scanner::{DEPTH_MAX, Expected, Scanned, Scanner, Stop};
use crate::error::{Fault, excerpt};
use crate::plan::Field;
use crate::rows::Rows;
use crate::{DecodeError, JsonOptions, Options};

/// Where in the body the parser stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Top,
    ArrayStart,
    AfterComma,
    AfterElement,
}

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
    takes_arrays: bool,
    refuses_unknown_keys: bool,
    keys: Keys,
    /// For each column, the last record that set it and the spelling of its key there.
    set_by: Vec<(u64, usize)>,
    record_number: u64,
    place: Place,
    lines: Lines,
    scratch: Vec<u8>,
}

impl JsonParser {
    pub fn new(
        json: &JsonOptions,
        fields: Vec<Field>,
        table: &TableSpec,
        options: &Options,
    ) -> Self {
        let selects_fields = options.columns.is_some();
        Self {
            takes_arrays: json.strip_outer_array,
            refuses_unknown_keys: !selects_fields
                && table.properties.unknown_fields() == UnknownFields::Refuse,
            keys: Keys::new(fields),
            set_by: vec![(0, keys::START); table.columns.len()],
            record_number: 0,
            place: Place::Top,
            lines: Lines { line: 1, counted: 0 },
            scratch: Vec::new(),
        }
    }

    pub fn start(&mut self) {
        (self.place, self.lines.line) = (Place::Top, 1);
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
        self.lines.counted = 0;
        let mut scanner = Scanner { input, position: 0 };
        let mut taken = 0;
        while !rows.is_step_over() {
            let next = scanner.peek();
            taken = scanner.position;
            match next.and_then(|first| self.advance(first, &mut scanner, rows)) {
                Ok(()) => taken = scanner.position,
                Err(Stop::NeedsMore) if !is_last => {
                    rows.undo();
                    break;
                }
                Err(Stop::NeedsMore) if taken == input.len() => break,
                Err(stop) => return Err(self.malformed(stop, &scanner, taken)),
            }
        }
        if !is_last || taken < input.len() {
            self.lines.at(input, taken);
        } else if self.place != Place::Top {
            let cause = "the body ends before the array is closed".into();
            return Err(DecodeError::Malformed { line: self.lines.at(input, taken), cause });
        }
        Ok(taken)
    }

    #[cold]
    fn malformed(&mut self, stop: Stop, scanner: &Scanner<'_>, start: usize) -> DecodeError {
        let rest = &scanner.input[scanner.position..];
        let (position, cause) = match stop {
            Stop::NeedsMore => (start, "the body ends in the middle of this record".to_owned()),
            Stop::TooDeep => (start, format!("the record nests more than {DEPTH_MAX} levels deep")),
            Stop::Expected(Expected::Record) if rest.starts_with(b"[") => {
                (start, "the body is an array; send strip_outer_array: true".to_owned())
            }
            Stop::Expected(expected) => {
                let found = excerpt(&rest[..rest.len().min(20)]);
                (scanner.position, format!("expected {}, found {found:?}", expected.text()))
            }
        };
        let line = self.lines.at(scanner.input, position);
        DecodeError::Malformed { line, cause: format!("invalid JSON: {cause}") }
    }

    /// Takes one record, or one bracket or comma between records. `first` is its first byte.
    #[inline(always)]
    fn advance(&mut self, first: u8, scanner: &mut Scanner<'_>, rows: &mut Rows) -> Scanned<()> {
        self.place = match (self.place, first) {
            (Place::AfterElement, _) if scanner.goes_on(b']')? => Place::AfterComma,
            (Place::AfterElement, _) => Place::Top,
            (Place::ArrayStart, b']') => {
                scanner.position += 1;
                Place::Top
            }
            (Place::Top, b'[') if self.takes_arrays => {
                scanner.position += 1;
                Place::ArrayStart
            }
            (Place::Top, other) if other != b'{' => return Err(Stop::Expected(Expected::Record)),
            (place, _) => {
                let start = scanner.position;
                match self.record(scanner, rows)? {
                    None => rows.accept(),
                    Some(fault) => {
                        let line = self.lines.at(scanner.input, start);
                        rows.reject(*fault, line, &scanner.input[start..scanner.position]);
                    }
                }
                if place == Place::Top { Place::Top } else { Place::AfterElement }
            }
        };
        Ok(())
    }

    /// Reads a record into `rows`, and returns its first fault.
    #[inline(always)]
    fn record(
        &mut self,
        scanner: &mut Scanner<'_>,
        rows: &mut Rows,
    ) -> Scanned<Option<Box<Fault>>> {
        if !scanner.eat(b'{')? {
            self.skip_value(scanner)?;
            return Ok(Some(Fault::of_record("the record is not a JSON object")));
        }
        self.record_number += 1;
        let (mut fault, mut set_count, mut spelling) = (None, 0, keys::START);
        let mut has_more = !scanner.eat(b'}')?;
        while has_more {
            spelling = self.keys.read(scanner, spelling)?;
            let outcome = match self.keys.get(spelling).target {
                Target::Column(column) if self.set_by[column].0 != self.record_number => {
                    self.set_by[column] = (self.record_number, spelling);
                    set_count += 1;
                    self.value(scanner, rows, column)?
                }
                _ => self.unused_member(scanner, rows, spelling)?,
            };
            if let Err(new) = outcome {
                fault.get_or_insert(new);
            }
            has_more = scanner.goes_on(b'}')?;
        }
        if fault.is_none() && set_count < self.set_by.len() {
            let mut unset =
                (0..self.set_by.len()).filter(|&at| self.set_by[at].0 != self.record_number);
            fault = unset.find_map(|column| rows.push_default(column).err());
        }
        Ok(fault)
    }

    #[inline(always)]
    fn value(
        &mut self,
        scanner: &mut Scanner<'_>,
        rows: &mut Rows,
        column: usize,
    ) -> Scanned<Result<(), Box<Fault>>> {
        let text = match scanner.peek()? {
            b'"' => scanner.string(&mut self.scratch)?,
            b'-' | b'0'..=b'9' => scanner.number()?,
            b'{' | b'[' => {
                self.skip_value(scanner)?;
                &self.scratch
            }
            _ => match scanner.word()? {
                b"null" => return Ok(rows.push_null(column)),
                word => word,
            },
        };
        Ok(rows.push_text(column, text))
    }

    /// Takes the value of a key that is repeated, dropped or unknown.
    fn unused_member(
        &mut self,
        scanner: &mut Scanner<'_>,
        rows: &Rows,
        spelling: usize,
    ) -> Scanned<Result<(), Box<Fault>>> {
        self.skip_value(scanner)?;
        let key = self.keys.get(spelling);
        Ok(match key.target {
            // Of a repeated key the first value counts, but two different keys are two values.
            Target::Column(column) if !self.keys.is_same_key(self.set_by[column].1, spelling) => {
                Err(rows.fault(
                    column,
                    Some(&self.scratch),
                    "two keys that differ in letter case name it",
                ))
            }
            Target::Unknown if self.refuses_unknown_keys => {
                let cause = "the table has no such column; select keys with the columns header, \
                             or set the table property unknown_fields";
                let (column, value) = (Some(excerpt(&key.name)), Some(excerpt(&self.scratch)));
                Err(Box::new(Fault { column, value, cause: cause.into() }))
            }
            _ => Ok(()),
        })
    }

    /// Takes any value, and leaves its compact text in `self.scratch`.
    fn skip_value(&mut self, scanner: &mut Scanner<'_>) -> Scanned<()> {
        self.scratch.clear();
        scanner.copy_value(1, &mut self.scratch)
    }
}
