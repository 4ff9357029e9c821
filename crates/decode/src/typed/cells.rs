//! An Arrow array of any type, reduced to a few kinds that columns can take values from.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BinaryViewArray, LargeBinaryArray, downcast_integer_array,
};
use arrow_buffer::NullBuffer;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use millrace_schema::ColumnType;

use super::fixed_values::FixedValues;
use crate::column::{Cause, ColumnBuilder};
use crate::nested::NO_SUCH_FIELD;
use crate::value::Rules;

/// What each value of fixed width is counted as.
const SCALAR_SIZE: usize = 8;

/// The values of one array.
pub struct Cells {
    array: ArrayRef,
    pub(super) nulls: Option<NullBuffer>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// In the type that columns have for its family, if that loses nothing.
    Scalar(ArrayRef),
    Text(Strings),
    Binary(Strings),
    /// Text that is JSON already.
    Json(Strings),
    /// With one child an array, with two a map.
    List {
        offsets: Vec<usize>,
        children: Vec<Cells>,
    },
    Struct(Vec<(String, Cells)>),
}

/// Bytes, in whichever of Arrow's layouts they came.
pub(super) enum Strings {
    Packed(BinaryArray),
    Large(LargeBinaryArray),
    Views(BinaryViewArray),
}

impl Strings {
    fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
        Ok(match array.data_type() {
            DataType::Utf8View => Self::Views(array.as_string_view().clone().to_binary_view()),
            DataType::BinaryView => Self::Views(array.as_binary_view().clone()),
            DataType::Utf8 | DataType::Binary => {
                Self::Packed(cast(array, &DataType::Binary)?.as_binary().clone())
            }
            _ => Self::Large(cast(array, &DataType::LargeBinary)?.as_binary().clone()),
        })
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> &[u8] {
        match self {
            Self::Packed(strings) => strings.value(row),
            Self::Large(strings) => strings.value(row),
            Self::Views(strings) => strings.value(row),
        }
    }

    fn size(&self, rows: Range<usize>) -> usize {
        match self {
            Self::Packed(strings) => {
                (strings.value_offsets()[rows.end] - strings.value_offsets()[rows.start]) as usize
            }
            Self::Large(strings) => {
                (strings.value_offsets()[rows.end] - strings.value_offsets()[rows.start]) as usize
            }
            Self::Views(strings) => {
                strings.views()[rows].iter().map(|&view| view as u32 as usize).sum()
            }
        }
    }
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

impl Cells {
    /// Prepares an array, without copying its strings.
    pub fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
        use DataType::*;
        let plain_type = match array.data_type() {
            Dictionary(_, values) => Some(&**values),
            RunEndEncoded(_, values) => Some(values.data_type()),
            _ => None,
        };
        if let Some(plain_type) = plain_type {
            let is_binary = matches!(plain_type, Binary | LargeBinary);
            let views = if is_binary {
                Some(&BinaryView)
            } else {
                is_text(plain_type).then_some(&Utf8View)
            };
            return Self::new(&cast(array, views.unwrap_or(plain_type))?);
        }
        let kind = match array.data_type() {
            text if is_text(text) => Kind::Text(Strings::new(array)?),
            FixedSizeBinary(_) | Binary | LargeBinary | BinaryView => {
                Kind::Binary(Strings::new(array)?)
            }
            List(item)
            | LargeList(item)
            | FixedSizeList(item, _)
            | ListView(item)
            | LargeListView(item) => {
                let list = cast(array, &LargeList(item.clone()))?;
                let list = list.as_list::<i64>();
                let offsets = list.offsets().iter().map(|&offset| offset as usize).collect();
                Kind::List { offsets, children: vec![Self::new(list.values())?] }
            }
            Map(..) => {
                let map = array.as_map();
                let offsets = map.offsets().iter().map(|&offset| offset as usize).collect();
                Kind::List {
                    offsets,
                    children: vec![Self::new(map.keys())?, Self::new(map.values())?],
                }
            }
            Struct(fields) => {
                let children = fields.iter().zip(array.as_struct().columns());
                Kind::Struct(
                    children
                        .map(|(field, child)| Ok((field.name().clone(), Self::new(child)?)))
                        .collect::<Result<_, ArrowError>>()?,
                )
            }
            Union(..) => {
                return Err(ArrowError::InvalidArgumentError(
                    "union types are not supported".into(),
                ));
            }
            _ => Kind::Scalar(in_usual_type(array)),
        };
        // A NullArray's length costs it nothing, so it may claim any.
        let nulls = if array.data_type().is_null() {
            None
        } else {
            array.nulls().filter(|nulls| nulls.null_count() > 0).cloned()
        };
        let array = if let Kind::Scalar(usual) = &kind { usual } else { array }.clone();
        Ok(Self { array, nulls, kind })
    }

    /// Notes which strings are JSON, given the column that the array is from.
    #[must_use]
    pub fn of_column(mut self, column_type: &ColumnType) -> Self {
        let typed = |(child, child_type): (Self, &ColumnType)| child.of_column(child_type);
        self.kind = match self.kind {
            Kind::Text(text) if *column_type == ColumnType::Json => Kind::Json(text),
            Kind::List { offsets, children } => Kind::List {
                offsets,
                children: children.into_iter().zip(column_type.children()).map(typed).collect(),
            },
            Kind::Struct(fields) => {
                let (names, children): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
                Kind::Struct(
                    names
                        .into_iter()
                        .zip(children.into_iter().zip(column_type.children()).map(typed))
                        .collect(),
                )
            }
            other => other,
        };
        self
    }

    #[inline(always)]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Roughly the bytes that these rows take in a column.
    pub(super) fn size(&self, rows: Range<usize>) -> usize {
        let own = rows.len().saturating_mul(SCALAR_SIZE);
        let inner = match &self.kind {
            Kind::Scalar(_) => 0,
            Kind::Text(strings) | Kind::Binary(strings) | Kind::Json(strings) => strings.size(rows),
            Kind::List { offsets, children } => children
                .iter()
                .map(|child| child.size(offsets[rows.start]..offsets[rows.end]))
                .fold(0, usize::saturating_add),
            Kind::Struct(fields) => fields
                .iter()
                .map(|(_, child)| child.size(rows.clone()))
                .fold(0, usize::saturating_add),
        };
        own.saturating_add(inner)
    }

    /// After an error, truncate the column.
    pub(crate) fn append_to(
        &self,
        column: &mut ColumnBuilder,
        rows: Range<usize>,
        rules: &Rules,
    ) -> Result<(), Cause> {
        match (&self.kind, &column.column_type) {
            (Kind::Scalar(array), _) => self.append_scalars(array, column, rows, rules),
            (Kind::Text(Strings::Packed(strings)), ColumnType::String { length_max: None })
                if self.nulls.is_none() =>
            {
                let offsets = &strings.value_offsets()[rows.start..=rows.end];
                let (start, shift) = (offsets[0] as usize, column.data.len() as i32 - offsets[0]);
                column
                    .data
                    .extend_from_slice(&strings.value_data()[start..offsets[rows.len()] as usize]);
                column.offsets.extend(offsets[1..].iter().map(|&end| end + shift));
                Ok(())
            }
            (Kind::Text(strings), _) => self.each(column, rows, rules, |column, row| {
                Some(column.push_text(strings.value(row), rules))
            }),
            (Kind::Binary(strings), ColumnType::Binary { .. }) => {
                self.each(column, rows, rules, |column, row| {
                    Some(column.push_bytes(strings.value(row), rules))
                })
            }
            // Some writers do not mark their strings as such.
            (Kind::Binary(strings), _) => self.each(column, rows, rules, |column, row| {
                Some(match simdutf8::basic::from_utf8(strings.value(row)) {
                    Ok(text) => column.push_text(text.as_bytes(), rules),
                    Err(_) => column.push_misfit("not valid UTF-8", None, rules),
                })
            }),
            (Kind::List { offsets, children }, ColumnType::Array(_) | ColumnType::Map(..))
                if children.len() == column.children.len() =>
            {
                self.each(column, rows, rules, |column, row| {
                    let mut pairs = children.iter().zip(&mut column.children);
                    let appended = pairs.try_for_each(|(child, into)| {
                        child.append_to(into, offsets[row]..offsets[row + 1], rules)
                    });
                    Some(appended.and_then(|()| column.end_list()))
                })
            }
            (Kind::Struct(fields), ColumnType::Struct(_)) => {
                let targets: Vec<_> =
                    fields.iter().map(|(name, _)| column.field_named(name.as_bytes())).collect();
                self.each(column, rows, rules, |column, row| {
                    let count = column.len();
                    let appended =
                        fields.iter().zip(&targets).try_for_each(|((_, child), target)| {
                            let into = target
                                .map(|field| &mut column.children[field])
                                .filter(|into| into.len() == count);
                            child.append_to(into.ok_or(NO_SUCH_FIELD)?, row..row + 1, rules)
                        });
                    Some(appended.map(|()| column.end_struct()))
                })
            }
            _ => self.each(column, rows, rules, |_, _| None),
        }
    }

    fn append_scalars(
        &self,
        array: &ArrayRef,
        column: &mut ColumnBuilder,
        rows: Range<usize>,
        rules: &Rules,
    ) -> Result<(), Cause> {
        if let Some(values) = FixedValues::of(array, &column.column_type, rules) {
            if self.nulls.is_none() && values.fit(rows.clone()) {
                column.data.extend_from_slice(values.bytes(rows));
                return Ok(());
            }
            return self.each(column, rows, rules, |column, row| {
                let fits = values.fit(row..row + 1);
                fits.then(|| column.data.extend_from_slice(values.bytes(row..row + 1))).map(Ok)
            });
        }
        if let (Some(values), ColumnType::Boolean) = (array.as_boolean_opt(), &column.column_type) {
            return self.each(column, rows, rules, |column, row| {
                column.data.push(values.value(row).into());
                Some(Ok(()))
            });
        }
        downcast_integer_array!(
            array => self.each(column, rows, rules, |column, row| {
                let value = i64::try_from(i128::from(array.value(row))).ok();
                let value = value.filter(|_| column.is_integer)?;
                Some(column.push_integer(Ok(value), b"0", rules))
            }),
            _ => self.each(column, rows, rules, |_, _| None),
        )
    }

    /// These rows as an array of the column's type, if no value needs any change or refusal.
    /// Strings stay views if they are.
    pub(crate) fn unchanged(
        &self,
        column: &ColumnBuilder,
        rows: Range<usize>,
        rules: &Rules,
    ) -> Option<ArrayRef> {
        let fits = match (&self.kind, &column.column_type) {
            (Kind::Scalar(array), ColumnType::Boolean) => *array.data_type() == DataType::Boolean,
            (Kind::Scalar(array), to) => FixedValues::of(array, to, rules)?.fit(rows.clone()),
            (Kind::Text(strings), ColumnType::String { length_max })
            | (Kind::Binary(strings), ColumnType::Binary { length_max }) => {
                length_max.is_none_or(|limit| {
                    rows.clone().all(|row| strings.value(row).len() <= limit as usize)
                })
            }
            _ => false,
        };
        let array = self.array.slice(rows.start, rows.len());
        (fits && (column.nullable || array.null_count() == 0)).then_some(())?;
        match array.data_type() {
            DataType::Utf8View => Some(array),
            _ => cast(&array, &column.column_type.arrow()).ok(),
        }
    }

    /// Adds each row by `push` or, where that declines, by way of its text.
    #[inline(always)]
    fn each(
        &self,
        column: &mut ColumnBuilder,
        rows: Range<usize>,
        rules: &Rules,
        mut push: impl FnMut(&mut ColumnBuilder, usize) -> Option<Result<(), Cause>>,
    ) -> Result<(), Cause> {
        for row in rows {
            match self.is_null(row) {
                true => column.push_null(),
                false => push(column, row).unwrap_or_else(|| self.push_as_text(column, row, rules)),
            }?;
        }
        Ok(())
    }

    fn push_as_text(
        &self,
        column: &mut ColumnBuilder,
        row: usize,
        rules: &Rules,
    ) -> Result<(), Cause> {
        let mut text = Vec::new();
        match self.write(row, column.column_type == ColumnType::Json, &mut text) {
            Ok(true) => column.push_text(&text, rules),
            Ok(false) => column.push_null(),
            Err(_) => column.push_misfit("out of range", None, rules),
        }
    }
}

/// Where the usual type cannot hold every value, the array stays as it is.
fn in_usual_type(array: &ArrayRef) -> ArrayRef {
    use DataType::*;
    let utc = |zone: &Option<_>| zone.as_ref().map(|_| "+00:00".into());
    let usual_type = match array.data_type() {
        Float16 => Float32,
        &(Decimal32(precision, scale) | Decimal64(precision, scale)) => {
            Decimal128(precision, scale)
        }
        Date64 => Timestamp(TimeUnit::Microsecond, None),
        Timestamp(TimeUnit::Nanosecond, zone) if has_nanoseconds(array) => {
            Timestamp(TimeUnit::Nanosecond, utc(zone))
        }
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, utc(zone)),
        _ => return array.clone(),
    };
    cast(array, &usual_type).unwrap_or_else(|_| array.clone())
}

fn has_nanoseconds(array: &ArrayRef) -> bool {
    let times = array.as_primitive::<arrow_array::types::TimestampNanosecondType>();
    times.iter().flatten().any(|nanos| nanos % 1000 != 0)
}
