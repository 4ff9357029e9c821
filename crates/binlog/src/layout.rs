//! How a table's rows are laid out in the log, as its table map says.

use millrace_schema::TableName;

use crate::definition::{Kind, SourceTable, is_same_name};
use crate::error::{Error, Result};
use crate::event::{Operation, Rows};
use crate::sql::Dialect;
use crate::value::decimal;
use crate::wire::{Wire, has_bit};

const COLUMN_NAMES: u8 = 4;

/// One column's. A number is a size in bytes, or the digits after a time's point.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Integer(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bits(u8),
    Year,
    Date,
    DateTime(u8),
    Timestamp(u8),
    Time(u8),
    Enum(u8),
    Set(u8),
    /// Each of these follows a length of that size.
    Json(u8),
    String(u8),
    Compressed(u8),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cell<'a> {
    Null,
    Value(&'a [u8]),
    /// To the JSON value that the row had before.
    Edits(&'a [u8]),
}

pub(crate) struct Layout {
    forms: Vec<Form>,
    /// Only with `binlog_row_metadata = FULL`.
    names: Vec<String>,
}

impl Layout {
    /// Only the tables that matter need a layout that can be read.
    pub fn parse(table_map: &[u8], dialect: Dialect) -> Result<(TableName, Result<Self>)> {
        let mut wire = Wire(table_map);
        let _flags = wire.take(2)?;
        let mut name =
            || Ok::<_, Error>((String::from_utf8_lossy(wire.prefixed(1)?), wire.byte()?).0);
        let name = dialect.table_name(&name()?, &name()?);
        Ok((name, Self::parse_columns(wire)))
    }

    fn parse_columns(mut wire: Wire<'_>) -> Result<Self> {
        let (codes, mut metadata) = (wire.packed_bytes()?, Wire(wire.packed_bytes()?));
        let forms =
            codes.iter().map(|&code| Form::parse(code, &mut metadata)).collect::<Result<_>>()?;
        let (_nullable, mut names) = (wire.bitmap(codes.len())?, Vec::new());
        while !wire.is_empty() {
            let (field, mut value) = (wire.byte()?, Wire(wire.packed_bytes()?));
            while field == COLUMN_NAMES && !value.is_empty() {
                names.push(String::from_utf8_lossy(value.packed_bytes()?).into());
            }
        }
        Ok(Self { forms, names })
    }

    /// How it contradicts the definition, if it does.
    pub fn difference_from(&self, table: &SourceTable) -> Option<String> {
        let (count, expected) = (self.forms.len(), table.columns.len());
        if count < expected || count > expected && !table.has_hidden_columns {
            return Some(format!("the log has {count} columns, not {expected}"));
        }
        table.columns.iter().zip(&self.forms).enumerate().find_map(|(place, (column, form))| {
            let has_name =
                self.names.get(place).is_none_or(|name| is_same_name(name, &column.name));
            (!has_name || !form.holds(&column.kind))
                .then(|| format!("the log has another column in the place of {}", column.name))
        })
    }

    /// Visits each row as it was and as it is, of which an insert and a delete have one empty.
    pub fn for_each_row<'a>(
        &self,
        rows: &'a Rows<'_>,
        mut visit: impl FnMut(&[Cell<'a>], &[Cell<'a>]) -> Result<()>,
    ) -> Result<()> {
        if !rows.has_all_columns {
            let cause = "a session has logged a row with some of its columns; set binlog_row_image = FULL \
                         for all sessions, and copy the table again";
            return Err(Error::Halt(cause.into()));
        } else if rows.column_count != self.forms.len() || self.forms.is_empty() {
            return Err(Error::malformed("rows"));
        }
        let (mut wire, mut before, mut after) = (Wire(&rows.images), Vec::new(), Vec::new());
        while !wire.is_empty() {
            if rows.operation != Operation::Insert {
                self.split(&mut wire, &mut before)?;
            }
            let has_edits =
                rows.operation == Operation::PartialUpdate && wire.packed_integer()? & 1 == 1;
            let json_places = || {
                (0..self.forms.len()).filter(|&place| matches!(self.forms[place], Form::Json(_)))
            };
            let edited = has_edits.then(|| wire.bitmap(json_places().count())).transpose()?;
            if rows.operation != Operation::Delete {
                self.split(&mut wire, &mut after)?;
            }
            for (bit, place) in edited.iter().flat_map(|_| json_places().enumerate()) {
                if let (Cell::Value(edits), Some(true)) =
                    (after[place], edited.map(|bits| has_bit(bits, bit)))
                {
                    after[place] = Cell::Edits(edits);
                }
            }
            visit(&before, &after)?;
        }
        Ok(())
    }

    fn split<'a>(&self, wire: &mut Wire<'a>, cells: &mut Vec<Cell<'a>>) -> Result<()> {
        let nulls = wire.bitmap(self.forms.len())?;
        cells.clear();
        for (place, form) in self.forms.iter().enumerate() {
            cells.push(if has_bit(nulls, place) {
                Cell::Null
            } else {
                Cell::Value(form.take(wire)?)
            });
        }
        Ok(())
    }
}

impl Form {
    fn parse(code: u8, metadata: &mut Wire<'_>) -> Result<Self> {
        let length_size = |longest: u64| if longest > 255 { 2 } else { 1 };
        let mut up_to = |most| {
            Some(metadata.byte()?)
                .filter(|&value| value <= most)
                .ok_or_else(|| Error::malformed("a table map"))
        };
        Ok(match code {
            1 | 2 => Self::Integer(code),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            4 => up_to(4).map(|_| Self::Float)?,
            5 => up_to(8).map(|_| Self::Double)?,
            246 => up_to(65)
                .and_then(|precision| Ok(Self::Decimal { precision, scale: up_to(precision)? }))?,
            16 => Self::Bits(up_to(7)? + 8 * up_to(8)?),
            13 => Self::Year,
            10 => Self::Date,
            17 => Self::Timestamp(up_to(6)?),
            18 => Self::DateTime(up_to(6)?),
            19 => Self::Time(up_to(6)?),
            245 => Self::Json(up_to(4)?),
            242 | 252 | 255 => Self::String(up_to(4)?),
            140 => Self::Compressed(up_to(4)?),
            15 => Self::String(length_size(metadata.integer(2)?)),
            141 => Self::Compressed(length_size(metadata.integer(2)?)),
            254 => match metadata.byte()? {
                247 => Self::Enum(metadata.byte()?.min(2)),
                248 => Self::Set(metadata.byte()?.min(8)),
                // Two bits of the type, inverted, are the high bits of the length.
                real => {
                    Self::String(length_size(u64::from(!real & 0x30) << 4 | metadata.integer(1)?))
                }
            },
            7 | 11 | 12 => {
                let cause = "it has a time column in an old format; rebuild it with ALTER TABLE … FORCE, and copy it again";
                return Err(Error::Halt(cause.into()));
            }
            other => {
                return Err(Error::Halt(format!("it has a column of the unknown type {other}")));
            }
        })
    }

    #[inline]
    fn take<'a>(self, wire: &mut Wire<'a>) -> Result<&'a [u8]> {
        let size = match self {
            Self::Json(size) | Self::String(size) | Self::Compressed(size) => {
                return wire.prefixed(size.into());
            }
            Self::Integer(size) | Self::Enum(size) | Self::Set(size) => size,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => decimal::size(precision, scale),
            Self::Bits(bits) => bits.div_ceil(8),
            Self::Year => 1,
            Self::Date => 3,
            Self::DateTime(digits) => 5 + digits.div_ceil(2),
            Self::Timestamp(digits) => 4 + digits.div_ceil(2),
            Self::Time(digits) => 3 + digits.div_ceil(2),
        };
        wire.take(size.into())
    }

    fn holds(self, kind: &Kind) -> bool {
        match *kind {
            Kind::Integer { bytes, .. } => self == Self::Integer(bytes),
            Kind::Decimal { precision, scale } => self == Self::Decimal { precision, scale },
            Kind::Float => self == Self::Float,
            Kind::Double => self == Self::Double,
            Kind::Bit(bits) => self == Self::Bits(bits),
            Kind::Year => self == Self::Year,
            Kind::Date => self == Self::Date,
            Kind::DateTime(digits) => self == Self::DateTime(digits),
            Kind::Timestamp(digits) => self == Self::Timestamp(digits),
            Kind::Time(digits) => self == Self::Time(digits),
            Kind::Enum(_) => matches!(self, Self::Enum(_)),
            Kind::Set(_) => matches!(self, Self::Set(_)),
            Kind::Json => matches!(self, Self::Json(_)),
            Kind::Text { .. }
            | Kind::Binary(_)
            | Kind::Opaque
            | Kind::Uuid
            | Kind::Inet4
            | Kind::Inet6 => {
                matches!(self, Self::String(_))
            }
            Kind::Unsupported(_) => true,
        }
    }
}
