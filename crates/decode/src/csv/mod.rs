//! Delimited text. By Stream Load's rules, a character is special only if a header says so.

mod reader;
mod runs;

use millrace_schema::ColumnType;

use self::reader::{Dialect, Reader, Stop, Text};
use crate::error::{Fault, excerpt};
use crate::plan::{Binder, Binding, Plan, unfed_columns};
use crate::rows::{Origin, Rows};
use crate::run::Run;
use crate::simd::with_best_instructions;
use crate::{CsvOptions, DecodeError};

const NULL: &[u8] = b"\\N";
const NOT_UTF8: &str = "not valid UTF-8";

type Outcome = Result<(), Box<Fault>>;

/// What the next record is.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    /// This many are to be dropped, and then come the names, if there are any.
    Preamble(u64),
    Names,
    Types,
    Data,
}

pub(crate) struct CsvParser {
    dialect: Dialect,
    layout: Layout,
    /// Absent if the fields go by position, whatever their names.
    binder: Option<Binder>,
    next: Next,
    line: u64,
    run: Run,
}

/// What the fields of a record mean.
struct Layout {
    options: CsvOptions,
    bindings: Vec<Binding>,
    unfed_columns: Vec<usize>,
}

impl CsvParser {
    pub fn new(options: &CsvOptions, plan: &Plan) -> Result<Self, DecodeError> {
        let positional = plan.fields.iter().filter(|field| field.is_positional);
        let bindings: Vec<_> = positional
            .map(|field| field.column.map_or(Binding::Dropped, Binding::Column))
            .collect();
        Ok(Self {
            dialect: Dialect::new(options)?,
            layout: Layout {
                options: options.clone(),
                unfed_columns: unfed_columns(&bindings, plan.parsed.len()),
                bindings,
            },
            binder: (options.has_names && !plan.has_named_fields).then(|| Binder::new(plan)),
            next: Next::Data,
            line: 1,
            run: Run::default(),
        })
    }

    pub fn start(&mut self) {
        (self.next, self.line) = (self.layout.after_dropping(self.layout.options.skip_header), 1);
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// The columns that the body lacks.
    pub fn unfed_columns(&self) -> Vec<usize> {
        self.layout.unfed_columns.clone()
    }

    pub fn parse(
        &mut self,
        input: &[u8],
        is_last: bool,
        rows: &mut Rows,
    ) -> Result<usize, DecodeError> {
        if self.dialect.is_simple && !self.layout.options.decimal_comma {
            with_best_instructions(
                #[inline(always)]
                || self.parse_records::<true>(input, is_last, rows),
            )
        } else {
            with_best_instructions(
                #[inline(always)]
                || self.parse_records::<false>(input, is_last, rows),
            )
        }
    }

    #[inline(always)]
    fn parse_records<const SIMPLE: bool>(
        &mut self,
        input: &[u8],
        is_last: bool,
        rows: &mut Rows,
    ) -> Result<usize, DecodeError> {
        let Self { dialect, layout, binder, next, line, run } = self;
        let mut reader = Reader::new(dialect, input, is_last);
        while reader.position < input.len() && !rows.is_step_over() {
            let start = reader.position;
            let malformed =
                |cause: &str| DecodeError::Malformed { line: *line, cause: cause.into() };
            let read = if *next == Next::Data {
                layout.record::<SIMPLE>(&mut reader, dialect, rows).map(|(end, outcome)| {
                    if layout.is_blank(&input[start..end], dialect) {
                        rows.undo();
                    } else {
                        rows.end_row(outcome, input, || Origin { line: *line, span: start..end });
                    }
                    Ok(())
                })
            } else {
                heading(&mut reader).map(|(end, names)| {
                    if *next == Next::Names && layout.is_blank(&input[start..end], dialect) {
                        return Ok(());
                    }
                    layout.take_heading(next, binder.as_ref(), names, rows)
                })
            };
            match read {
                Ok(taken) => taken.map_err(|cause| malformed(&cause))?,
                Err(Stop::Malformed(cause)) => return Err(malformed(cause)),
                Err(Stop::NeedsMore) => {
                    rows.undo();
                    return Ok(start);
                }
            }
            *line += 1 + std::mem::take(&mut reader.inner_lines);
            if SIMPLE && *next == Next::Data && run.is_due(input, reader.position, rows) {
                let mut position = reader.position;
                *line += layout.read_run(run, dialect, input, &mut position, rows) as u64;
                reader.skip_to(position);
            }
        }
        Ok(reader.position)
    }
}

/// Reads a record that is not data. Returns its end and its first fields, enough to be too many.
fn heading(reader: &mut Reader<'_>) -> Result<(usize, Vec<Vec<u8>>), Stop> {
    let mut fields = Vec::new();
    loop {
        let field = reader.field::<false>()?;
        if fields.len() <= 4 * millrace_schema::COLUMN_COUNT_MAX {
            fields.push(field.bytes.to_vec());
        }
        if let Some(end) = field.record_end {
            return Ok((end, fields));
        }
    }
}

impl Layout {
    fn after_dropping(&self, records: u64) -> Next {
        match records {
            0 if self.options.has_names => Next::Names,
            0 => Next::Data,
            _ => Next::Preamble(records),
        }
    }

    fn take_heading(
        &mut self,
        next: &mut Next,
        binder: Option<&Binder>,
        fields: Vec<Vec<u8>>,
        rows: &Rows,
    ) -> Result<(), String> {
        if let (Next::Names, Some(binder)) = (*next, binder) {
            let names = fields.into_iter().map(String::from_utf8).collect::<Result<Vec<_>, _>>();
            self.bindings =
                binder.bind(&names.map_err(|_| format!("the names are {NOT_UTF8}"))?)?;
            self.unfed_columns = unfed_columns(&self.bindings, rows.columns.builders.len());
        }
        *next = match *next {
            Next::Preamble(records) => self.after_dropping(records - 1),
            Next::Names if self.options.has_types => Next::Types,
            _ => Next::Data,
        };
        Ok(())
    }

    #[inline(always)]
    fn is_blank(&self, record: &[u8], dialect: &Dialect) -> bool {
        let is_filler = |byte: &u8| b" \t".contains(byte) || dialect.separator.contains(byte);
        record.is_empty() || (self.options.skip_empty_rows && record.iter().all(is_filler))
    }

    /// Reads a record into `rows`. Returns its end, and its first fault.
    #[inline(always)]
    fn record<const SIMPLE: bool>(
        &self,
        reader: &mut Reader<'_>,
        dialect: &Dialect,
        rows: &mut Rows,
    ) -> Result<(usize, Outcome), Stop> {
        let (mut field_count, mut outcome) = (0, Ok(()));
        let end = loop {
            let field = reader.field::<SIMPLE>()?;
            match self.bindings.get(field_count) {
                _ if outcome.is_err() => {}
                Some(&Binding::Column(column)) => {
                    outcome = self.push::<SIMPLE>(&field, column, rows)
                }
                Some(Binding::Blank) if !field.bytes.trim_ascii().is_empty() => {
                    let cause = format!("field {} has a value but no name", field_count + 1).into();
                    outcome = Err(Box::new(Fault {
                        column: None,
                        value: Some(excerpt(field.bytes)),
                        cause,
                    }));
                }
                _ => {}
            }
            field_count += 1;
            if let Some(end) = field.record_end {
                break end;
            }
        };
        if field_count != self.bindings.len() {
            let (expected, separator) = (self.bindings.len(), dialect.separator.escape_ascii());
            let cause = format!(
                "expected {expected} fields, found {field_count} (column_separator is '{separator}')"
            );
            return Ok((end, Err(Fault::of_record(cause))));
        }
        Ok((
            end,
            outcome.and_then(|()| {
                self.unfed_columns.iter().try_for_each(|&column| rows.push_default(column))
            }),
        ))
    }

    #[inline(always)]
    fn push<const SIMPLE: bool>(
        &self,
        field: &Text<'_>,
        column: usize,
        rows: &mut Rows,
    ) -> Outcome {
        if spells_null(&self.options, field.written, field.bytes) {
            rows.push_null(column)
        } else if !field.is_ascii && simdutf8::basic::from_utf8(field.bytes).is_err() {
            Err(rows.fault(column, Some(field.bytes), NOT_UTF8))
        } else if !SIMPLE && self.options.decimal_comma {
            push_with_decimal_comma(field.bytes, column, rows)
        } else {
            rows.push_text(column, field.bytes)
        }
    }
}

/// Of a field as it is `written`, and its text.
#[inline(always)]
fn spells_null(options: &CsvOptions, written: &[u8], text: &[u8]) -> bool {
    // Two quotes are an empty string even where an empty field is NULL.
    let is_null_value = |null: &Vec<u8>| null == if null.is_empty() { written } else { text };
    written == NULL || options.null_value.as_ref().is_some_and(is_null_value)
}

fn push_with_decimal_comma(text: &[u8], column: usize, rows: &mut Rows) -> Outcome {
    let builder = &rows.columns.builders[column];
    if !builder.is_integer
        && !matches!(
            builder.column_type,
            ColumnType::Float | ColumnType::Double | ColumnType::Decimal { .. }
        )
    {
        return rows.push_text(column, text);
    }
    // Here a point may separate thousands, so it must not pass for a decimal point.
    let swap = |&byte: &u8| match byte {
        b',' => b'.',
        b'.' => b'_',
        other => other,
    };
    let pushed = rows.push_text(column, &text.iter().map(swap).collect::<Vec<_>>());
    pushed.map_err(|fault| Box::new(Fault { value: Some(excerpt(text)), ..*fault }))
}
