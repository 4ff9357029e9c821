//! Runs of the records that need no copying: one line, and no quote inside a field.

use super::reader::Dialect;
use super::{Layout, spells_null};
use crate::CsvOptions;
use crate::plan::Binding;
use crate::rows::Rows;
use crate::run::{Cell, Run};
use crate::simd::{Marks, with_best_instructions};

impl Layout {
    /// Takes records for as long as they are plain, and moves `position` past them. Returns how many.
    pub(super) fn read_run(
        &self,
        run: &mut Run,
        dialect: &Dialect,
        input: &[u8],
        position: &mut usize,
        rows: &mut Rows,
    ) -> usize {
        let column = |binding: &Binding| match *binding {
            Binding::Column(column) => Some(Some(column)),
            Binding::Dropped => Some(None),
            Binding::Blank => None,
        };
        let columns = self.bindings.iter().map(column).collect::<Option<Vec<_>>>();
        let columns = columns.filter(|_| PlainRecords::can_split(dialect)).unwrap_or_default();
        with_best_instructions(
            #[inline(always)]
            || {
                let mut records = PlainRecords::new(dialect, input, *position);
                run.take(
                    input,
                    position,
                    &columns,
                    rows,
                    #[inline(always)]
                    |start, cells, _| {
                        let (end, next) = records.split(start, cells, &self.options)?;
                        (!self.is_blank(&input[start..end], dialect)).then_some(next)
                    },
                )
            },
        )
    }
}

struct PlainRecords<'a> {
    input: &'a [u8],
    marks: Marks<'a>,
    separator: u8,
    delimiter: u8,
    quote: Option<u8>,
    takes_crlf: bool,
}

impl<'a> PlainRecords<'a> {
    /// Of a simple dialect. A byte that may be part of a character could cut one in two, and a line
    /// feed between quotes must be seen, to be counted.
    fn can_split(Dialect { separator, delimiter, enclose, .. }: &Dialect) -> bool {
        let mut within_line = separator.iter().chain(enclose);
        let sees_line_feeds = enclose.is_none() || delimiter == b"\n";
        sees_line_feeds
            && delimiter.is_ascii()
            && within_line.all(|&byte| byte.is_ascii() && byte != b'\r')
    }

    #[inline(always)]
    fn new(dialect: &Dialect, input: &'a [u8], start: usize) -> Self {
        let (separator, delimiter, quote) =
            (dialect.separator[0], dialect.delimiter[0], dialect.enclose);
        let marks =
            Marks::new(input, start, [separator, delimiter, b'\r', quote.unwrap_or(separator)]);
        Self { input, marks, separator, delimiter, quote, takes_crlf: dialect.takes_any_line_end }
    }

    /// Finds the fields of the next record, which is at `record_start`. Returns its end, and the
    /// start of the one after it.
    #[inline(always)]
    fn split(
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
