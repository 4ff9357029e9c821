//! Splits the records that need no copying: one line, and no quote inside a field.

use super::reader::Dialect;
use super::spells_null;
use crate::CsvOptions;
use crate::run::Cell;
use crate::simd::Marks;

pub(super) struct PlainRecords<'a> {
    input: &'a [u8],
    marks: Marks<'a>,
    separator: u8,
    delimiter: u8,
    quote: Option<u8>,
    takes_crlf: bool,
}

impl<'a> PlainRecords<'a> {
    /// For a simple dialect. `None` if one of its bytes could be part of a character.
    #[inline(always)]
    pub fn new(dialect: &Dialect, input: &'a [u8], start: usize) -> Option<Self> {
        let (separator, delimiter, quote) =
            (dialect.separator[0], dialect.delimiter[0], dialect.enclose);
        let wanted = [separator, delimiter, b'\r', quote.unwrap_or(separator)];
        let marks = Marks::new(input, start, wanted);
        let takes_crlf = dialect.takes_any_line_end;
        let is_usual = wanted.is_ascii() && separator != b'\r' && quote != Some(b'\r');
        is_usual.then_some(Self { input, marks, separator, delimiter, quote, takes_crlf })
    }

    /// Finds the fields of the next record, which is at `record_start`. Returns its end, and the
    /// start of the one after it.
    #[inline(always)]
    pub fn split(
        &mut self,
        record_start: usize,
        cells: &mut [Cell],
        options: &CsvOptions,
    ) -> Option<(usize, usize)> {
        let (input, mut start, mut ending) = (self.input, record_start, self.separator);
        let has_null_value = options.null_value.is_some();
        for cell in cells {
            if ending != self.separator {
                return None;
            }
            let mut end = self.marks.next()?;
            let mut text = start..end;
            ending = input[end];
            if ending != self.separator && Some(ending) == self.quote {
                text = start + 1..self.closing_quote()?;
                let is_whole_field = end == start;
                end = self.marks.next().filter(|&end| is_whole_field && end == text.end + 1)?;
                ending = input[end];
            }
            let is_null = (has_null_value || input[start] == b'\\')
                && spells_null(options, &input[start..end], &input[text.clone()]);
            *cell = if is_null { Cell::NULL } else { Cell::at(text) };
            start = end + 1;
        }
        let end = start - 1;
        if ending == b'\r' && self.takes_crlf && input.get(start) == Some(&b'\n') {
            start = self.marks.next()? + 1;
        } else if ending != self.delimiter {
            return None;
        }
        let is_text = self.marks.is_ascii_from(record_start)
            || simdutf8::basic::from_utf8(&input[record_start..end]).is_ok();
        is_text.then_some((end, start))
    }

    #[inline(always)]
    fn closing_quote(&mut self) -> Option<usize> {
        let mut mark = self.marks.next()?;
        while self.input[mark] == self.separator {
            mark = self.marks.next()?;
        }
        (Some(self.input[mark]) == self.quote).then_some(mark)
    }
}
