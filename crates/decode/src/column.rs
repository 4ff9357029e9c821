//! One column under construction, laid out as Arrow will want it.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StringArray, make_array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};
use millrace_schema::ColumnType;

use crate::value::number::NOT_A_NUMBER;
use crate::value::{Misfit, Parsed, Rules, hexadecimal, narrow, number, time};

/// Why a value was not stored. The column is as it was before.
pub(crate) type Cause = &'static str;

const NULL_REFUSED: Cause = "NULL in a NOT NULL column";
const HAS_COMMA: Cause = "not a number; if the comma is a decimal point, set decimal_comma";
const TOO_LONG: Cause = "longer than the column allows, in bytes";

#[derive(Debug)]
pub(crate) struct ColumnBuilder {
    pub column_type: ColumnType,
    pub nullable: bool,
    pub is_integer: bool,
    pub is_json: bool,
    /// Bytes per value; 0 if values vary in length.
    pub width: usize,
    /// The values, end to end. A NULL takes the room of a zero or of an empty string.
    pub data: Vec<u8>,
    /// Where each value of varying length starts, and where the last one ends.
    pub offsets: Vec<i32>,
    /// The rows that are NULL, in order. A list costs the other rows nothing; a bitmap would.
    pub nulls: Vec<u32>,
    /// The elements, the keys and values, or the fields. An array's or a map's offsets count
    /// these, and a struct has a byte of data for each row only so that it knows its length.
    pub children: Vec<ColumnBuilder>,
}

impl ColumnBuilder {
    pub fn new(column_type: &ColumnType, nullable: bool) -> Self {
        let width = match column_type {
            ColumnType::Boolean | ColumnType::Struct(_) => 1,
            other => other.arrow().primitive_width().unwrap_or(0),
        };
        let is_key = |index| index == 0 && matches!(column_type, ColumnType::Map(..));
        let children = column_type.children().into_iter().enumerate();
        Self {
            column_type: column_type.clone(),
            nullable,
            is_integer: column_type.arrow().is_integer(),
            is_json: *column_type == ColumnType::Json,
            width,
            data: Vec::new(),
            offsets: if width == 0 { vec![0] } else { Vec::new() },
            nulls: Vec::new(),
            children: children.map(|(index, child)| Self::new(child, !is_key(index))).collect(),
        }
    }

    pub fn len(&self) -> usize {
        match self.width {
            0 => self.offsets.len() - 1,
            // Every width is a power of two, and a division would be slow.
            width => self.data.len() >> width.trailing_zeros(),
        }
    }

    pub fn byte_size(&self) -> usize {
        let children: usize = self.children.iter().map(Self::byte_size).sum();
        self.data.len() + size_of_val(&self.offsets[..]) + size_of_val(&self.nulls[..]) + children
    }

    pub fn truncate(&mut self, rows: usize) {
        self.offsets.truncate(rows + 1);
        let (data_end, children_end) = match self.offsets.last() {
            Some(&end) => (end as usize, end as usize),
            None => (rows * self.width, rows),
        };
        self.data.truncate(data_end);
        self.children.iter_mut().for_each(|child| child.truncate(children_end));
        while self.nulls.pop_if(|row| *row as usize >= rows).is_some() {}
    }

    /// The stored form of a value that is not nested.
    pub fn stored(&self, row: usize) -> &[u8] {
        match self.width {
            0 => &self.data[self.offsets[row] as usize..self.offsets[row + 1] as usize],
            width => &self.data[row * width..][..width],
        }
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
        self.nullable.then(|| self.push_placeholder()).ok_or(NULL_REFUSED)
    }

    /// Adds a NULL to a column that is known to take one.
    pub fn push_placeholder(&mut self) {
        self.nulls.push(self.len() as u32);
        match self.offsets.last() {
            Some(&end) => self.offsets.push(end),
            None if self.children.is_empty() => self.data.resize(self.data.len() + self.width, 0),
            None => self.end_struct(),
        }
    }

    /// Adds a value to a binary column.
    pub fn push_bytes(&mut self, bytes: &[u8], rules: &Rules) -> Result<(), Cause> {
        match self.column_type {
            ColumnType::Binary { length_max: Some(limit) } if bytes.len() > limit as usize => {
                self.push_misfit(TOO_LONG, None, rules)
            }
            _ => {
                self.push_stored(bytes);
                Ok(())
            }
        }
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
            self.push(number::double(text), f64::to_le_bytes, text, rules)
        } else if let ColumnType::DateTime = self.column_type {
            self.push(time::datetime(text, rules), i64::to_le_bytes, text, rules)
        } else {
            self.push_text_of_rarer_type(text, rules)
        }
    }

    /// Apart, so that the common types stay small enough to inline into each parser's loop.
    fn push_text_of_rarer_type(&mut self, text: &[u8], rules: &Rules) -> Result<(), Cause> {
        match self.column_type {
            ColumnType::Boolean => {
                self.push(number::boolean(text), |value| [value.into()], text, rules)
            }
            ColumnType::Float => self.push(number::float(text), f32::to_le_bytes, text, rules),
            ColumnType::Decimal { precision, scale } => {
                self.push(number::decimal(text, precision, scale), i128::to_le_bytes, text, rules)
            }
            ColumnType::Date => self.push(time::date(text, rules), i32::to_le_bytes, text, rules),
            ColumnType::Timestamp => {
                self.push(time::timestamp(text, rules), i64::to_le_bytes, text, rules)
            }
            ColumnType::Binary { .. } => match hexadecimal(text) {
                Some(bytes) => self.push_bytes(&bytes, rules),
                None => self.push_misfit("not pairs of hexadecimal digits", None, rules),
            },
            _ => self.push_json_text(text, rules),
        }
    }

    #[inline(always)]
    pub fn push_integer(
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
                let cause =
                    if cause == NOT_A_NUMBER && text.contains(&b',') { HAS_COMMA } else { cause };
                let nearest = nearest.map(store);
                self.push_misfit(cause, nearest.as_ref().map(|bytes| &bytes[..]), rules)
            }
        }
    }

    #[cold]
    pub fn push_misfit(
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
        let data_type = self.column_type.arrow();
        let mut children = Vec::new();
        for child in &mut self.children {
            children.push(child.finish()?.into_data());
        }
        match &data_type {
            // Its own checks are quicker than the general ones below.
            DataType::Utf8 => {
                let offsets = OffsetBuffer::new(buffers.remove(0).into());
                let nulls = validity.map(|bits| BooleanBuffer::new(bits, 0, rows).into());
                return Ok(Arc::new(StringArray::try_new(offsets, Buffer::from_vec(data), nulls)?));
            }
            DataType::Boolean => {
                buffers.push(BooleanBuffer::collect_bool(rows, |row| data[row] != 0).into_inner())
            }
            DataType::Map(entry, _) => {
                let entries = ArrayData::builder(entry.data_type().clone()).len(children[0].len());
                children = vec![entries.child_data(children).build()?];
            }
            DataType::List(_) | DataType::Struct(_) => {}
            _ => buffers.push(Buffer::from_vec(data)),
        }
        let array = ArrayData::builder(data_type).len(rows).buffers(buffers).child_data(children);
        Ok(make_array(array.null_bit_buffer(validity).align_buffers(true).build()?))
    }
}

/// The next batch is likely to be as large as this one.
fn take_leaving_room<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len() + values.len() / 8))
}
