//! One column under construction, laid out as Arrow will want it.

use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer};
use arrow_data::ArrayData;
use arrow_schema::ArrowError;
use millrace_schema::ColumnType;

use crate::value::{Misfit, Parsed, Rules, narrow, number, time};

/// Why a value was not stored. The column is as it was before.
pub(crate) type Cause = &'static str;

const NULL_REFUSED: Cause = "NULL in a NOT NULL column";
const TOO_LONG: Cause = "longer than the column allows, in bytes";

#[derive(Debug)]
pub(crate) struct ColumnBuilder {
    pub column_type: ColumnType,
    pub nullable: bool,
    is_integer: bool,
    /// Bytes per value; 0 if values vary in length.
    pub width: usize,
    /// The values, end to end. A NULL takes the room of a zero or of an empty string.
    pub data: Vec<u8>,
    /// Where each value of varying length starts, and where the last one ends.
    pub offsets: Vec<i32>,
    /// The rows that are NULL, in order. A list costs the other rows nothing; a bitmap would.
    pub nulls: Vec<u32>,
}

impl ColumnBuilder {
    pub fn new(column_type: &ColumnType, nullable: bool) -> Self {
        let width = match column_type {
            ColumnType::Boolean => 1,
            other => other.arrow().primitive_width().unwrap_or(0),
        };
        let offsets = if width == 0 { vec![0] } else { Vec::new() };
        let is_integer = column_type.arrow().is_integer();
        let column_type = column_type.clone();
        Self {
            column_type,
            nullable,
            is_integer,
            width,
            data: Vec::new(),
            offsets,
            nulls: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.data.len().checked_div(self.width).unwrap_or_else(|| self.offsets.len() - 1)
    }

    pub fn byte_size(&self) -> usize {
        self.data.len() + size_of_val(&self.offsets[..]) + size_of_val(&self.nulls[..])
    }

    pub fn truncate(&mut self, rows: usize) {
        if self.width == 0 {
            self.offsets.truncate(rows + 1);
            self.data.truncate(self.offsets[self.offsets.len() - 1] as usize);
        } else {
            self.data.truncate(rows * self.width);
        }
        self.nulls.truncate(self.nulls.partition_point(|&row| (row as usize) < rows));
    }

    /// Adds a value that is in its stored form already.
    #[inline(always)]
    pub fn push_stored(&mut self, value: &[u8]) {
        self.data.extend_from_slice(value);
        if self.width == 0 {
            self.offsets.push(self.data.len() as i32);
        }
    }

    pub fn push_null(&mut self) -> Result<(), Cause> {
        if !self.nullable {
            return Err(NULL_REFUSED);
        }
        self.nulls.push(self.len() as u32);
        self.push_stored(&[0; size_of::<i128>()][..self.width]);
        Ok(())
    }

    /// Adds the value that `text` spells. Text for a string column must be valid UTF-8.
    #[inline(always)]
    pub fn push_text(&mut self, text: &[u8], rules: &Rules) -> Result<(), Cause> {
        // Plain branches, since one `match` would be an indirect jump, which costs far more.
        if let ColumnType::String { length_max } = self.column_type {
            if length_max.is_some_and(|length_max| text.len() > length_max as usize) {
                return self.push_misfit(TOO_LONG, None, rules);
            }
            self.data.extend_from_slice(text);
            self.offsets.push(self.data.len() as i32);
            Ok(())
        } else if self.is_integer {
            self.push_integer(number::integer(text), text, rules)
        } else if let ColumnType::Double = self.column_type {
            self.push(number::float(text), f64::to_le_bytes, text, rules)
        } else if let ColumnType::DateTime = self.column_type {
            self.push(time::datetime(text, rules.zone.as_ref()), i64::to_le_bytes, text, rules)
        } else {
            self.push_text_of_rarer_type(text, rules)
        }
    }

    /// Apart, so that the common types stay small enough to inline into each parser's loop.
    fn push_text_of_rarer_type(&mut self, text: &[u8], rules: &Rules) -> Result<(), Cause> {
        let zone = rules.zone.as_ref();
        match self.column_type {
            ColumnType::Boolean => {
                self.push(number::boolean(text), |value| [value.into()], text, rules)
            }
            ColumnType::Float => self.push(number::float(text), f32::to_le_bytes, text, rules),
            ColumnType::Decimal { precision, scale } => {
                self.push(number::decimal(text, precision, scale), i128::to_le_bytes, text, rules)
            }
            ColumnType::Date => self.push(time::date(text, zone), i32::to_le_bytes, text, rules),
            ColumnType::Timestamp => {
                self.push(time::timestamp(text, zone), i64::to_le_bytes, text, rules)
            }
            _ => unreachable!("push_text handles {}", self.column_type),
        }
    }

    #[inline(always)]
    fn push_integer(
        &mut self,
        value: Parsed<i64>,
        text: &[u8],
        rules: &Rules,
    ) -> Result<(), Cause> {
        match self.width {
            8 => self.push(value, i64::to_le_bytes, text, rules),
            4 => self.push(
                narrow(value, |value| value.try_into().ok()),
                i32::to_le_bytes,
                text,
                rules,
            ),
            2 => self.push(
                narrow(value, |value| value.try_into().ok()),
                i16::to_le_bytes,
                text,
                rules,
            ),
            _ => self.push(
                narrow(value, |value| value.try_into().ok()),
                i8::to_le_bytes,
                text,
                rules,
            ),
        }
    }

    #[inline(always)]
    fn push<T, const WIDTH: usize>(
        &mut self,
        parsed: Parsed<T>,
        store: impl Fn(T) -> [u8; WIDTH],
        text: &[u8],
        rules: &Rules,
    ) -> Result<(), Cause> {
        match parsed {
            Ok(value) => {
                self.data.extend_from_slice(&store(value));
                Ok(())
            }
            Err(_) if text.trim_ascii().is_empty() => self.push_null(),
            Err(Misfit { cause, nearest }) => {
                let nearest = nearest.map(store);
                self.push_misfit(cause, nearest.as_ref().map(|bytes| &bytes[..]), rules)
            }
        }
    }

    #[cold]
    fn push_misfit(
        &mut self,
        cause: Cause,
        nearest: Option<&[u8]>,
        rules: &Rules,
    ) -> Result<(), Cause> {
        match nearest {
            _ if rules.strict => Err(cause),
            Some(value) => {
                self.push_stored(value);
                Ok(())
            }
            None => self.push_null().map_err(|_| cause),
        }
    }

    /// Takes the values as an array, without copying them.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let rows = self.len();
        let validity = (!self.nulls.is_empty()).then(|| {
            let mut validity = BooleanBufferBuilder::new(rows);
            validity.append_n(rows, true);
            self.nulls.drain(..).for_each(|row| validity.set_bit(row as usize, false));
            validity.finish().into_inner()
        });
        let mut buffers = Vec::new();
        if self.width == 0 {
            buffers.push(Buffer::from_vec(take_leaving_room(&mut self.offsets)));
            self.offsets.push(0);
        }
        let data = take_leaving_room(&mut self.data);
        buffers.push(match self.column_type {
            ColumnType::Boolean => {
                BooleanBuffer::collect_bool(rows, |row| data[row] != 0).into_inner()
            }
            _ => Buffer::from_vec(data),
        });
        let array = ArrayData::builder(self.column_type.arrow()).len(rows).buffers(buffers);
        Ok(make_array(array.null_bit_buffer(validity).align_buffers(true).build()?))
    }
}

/// The next batch is likely to be as large as this one.
fn take_leaving_room<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len() + values.len() / 8))
}
