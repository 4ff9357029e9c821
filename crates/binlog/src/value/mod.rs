//! A value by either route: from the log, or from a `SELECT`. Both must give the same.

mod address;
mod charset;
pub(crate) mod decimal;
mod json;
mod json_edits;
mod temporal;

use std::borrow::Cow;

pub(crate) use self::charset::Charset;
use self::json::Json;
use self::temporal::Civil;
use crate::definition::{Kind, Length};
use crate::error::{Error, Result};
use crate::wire::{big_endian, little_endian};

#[derive(Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    /// One that no calendar has, such as `0000-00-00`.
    InvalidDate,
    /// Also a decimal without its point, days, microseconds, and the bits of a float.
    Integer(i128),
    Bytes(Cow<'a, [u8]>),
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Bytes(text.into_bytes().into())
    }
}

impl From<u64> for Value<'_> {
    fn from(number: u64) -> Self {
        Self::Integer(number.into())
    }
}

impl From<Option<i64>> for Value<'_> {
    fn from(time: Option<i64>) -> Self {
        time.map_or(Self::InvalidDate, |time| Self::Integer(time.into()))
    }
}

impl<'a> Value<'a> {
    /// `bytes` are of the size that the kind has in the log.
    #[inline]
    pub fn logged(kind: &Kind, charset: &Charset, bytes: &'a [u8]) -> Result<Self> {
        Ok(match kind {
            Kind::Integer { is_unsigned: false, .. } => {
                let unused = 64 - 8 * bytes.len();
                Self::Integer(((little_endian(bytes) << unused) as i64 >> unused).into())
            }
            Kind::Integer { .. } | Kind::Float | Kind::Double => little_endian(bytes).into(),
            Kind::Text { length, .. } => {
                let mut text = charset.to_utf8(bytes)?;
                while matches!(length, Length::Fixed(_)) && text.ends_with(b" ") {
                    text.to_mut().pop();
                }
                Self::Bytes(text)
            }
            &Kind::Decimal { precision, scale } => decimal::logged(bytes, precision, scale)?,
            Kind::Bit(_) => big_endian(bytes).into(),
            Kind::Year => match little_endian(bytes) {
                0 => 0.into(),
                year => (1900 + year).into(),
            },
            Kind::Date => Civil::of_date(bytes).days().into(),
            Kind::DateTime(_) => Civil::of_datetime(bytes).micros().into(),
            Kind::Timestamp(_) => temporal::timestamp(bytes).into(),
            Kind::Time(_) => Self::Integer(temporal::time(bytes).into()),
            &Kind::Binary(Length::Fixed(size)) => Self::Bytes(padded(bytes, size as usize).into()),
            Kind::Binary(_) | Kind::Opaque => Self::Bytes(bytes.into()),
            Kind::Enum(labels) => match little_endian(bytes).checked_sub(1) {
                Some(place) => label(labels, place as usize)?.to_owned().into(),
                None => String::new().into(),
            },
            Kind::Set(labels) => {
                let places = (0..64).filter(|place| little_endian(bytes) >> place & 1 == 1);
                let mut text = String::new();
                for place in places {
                    // As on the source, an empty first label leaves no comma.
                    text.extend([if text.is_empty() { "" } else { "," }, label(labels, place)?]);
                }
                text.into()
            }
            Kind::Json => Json::parse(bytes)?.to_string().into(),
            Kind::Uuid => address::uuid(&padded(bytes, 16)).into(),
            Kind::Inet4 => address::inet4(&padded(bytes, 4)).into(),
            Kind::Inet6 => address::inet6(&padded(bytes, 16)).into(),
            Kind::Unsupported(_) => unreachable!("such a column is excluded"),
        })
    }

    /// A JSON value after a partial update.
    pub fn edited(before: &[u8], edits: &[u8]) -> Result<Self> {
        let mut json = Json::parse(before)?;
        json_edits::apply(&mut json, edits).map(|()| json.to_string().into())
    }

    /// From a prepared statement, in a session with UTC and utf8mb4.
    pub fn selected(kind: &Kind, value: &'a mysql::Value) -> Result<Self> {
        use mysql::Value as Sql;
        Ok(match (kind, value) {
            (_, Sql::NULL) => Self::Null,
            (Kind::Integer { .. } | Kind::Year, &Sql::Int(number)) => Self::Integer(number.into()),
            (Kind::Integer { .. } | Kind::Year, &Sql::UInt(number)) => number.into(),
            (Kind::Float, Sql::Float(number)) => Self::Integer(number.to_bits().into()),
            (Kind::Double, Sql::Double(number)) => number.to_bits().into(),
            (&Kind::Decimal { precision, .. }, Sql::Bytes(text)) => {
                decimal::selected(text, precision)?
            }
            (Kind::Bit(_), Sql::Bytes(bytes)) => big_endian(bytes).into(),
            (
                Kind::Date | Kind::DateTime(_) | Kind::Timestamp(_),
                &Sql::Date(year, month, day, hour, minute, second, micro),
            ) => {
                let time =
                    temporal::micros(hour.into(), minute.into(), second.into(), micro.into());
                let civil = Civil { year: year.into(), month: month.into(), day: day.into(), time };
                if *kind == Kind::Date { civil.days() } else { civil.micros() }.into()
            }
            (Kind::Time(_), &Sql::Time(is_negative, days, hours, minute, second, micro)) => {
                let hours = 24 * u64::from(days) + u64::from(hours);
                let time = temporal::micros(hours, minute.into(), second.into(), micro.into());
                Self::Integer(if is_negative { -time } else { time }.into())
            }
            (_, Sql::Bytes(bytes)) if kind.column_type().arrow().primitive_width().is_none() => {
                Self::Bytes(bytes.into())
            }
            _ => return Err(Error::NeedsCopy("its type has changed".into())),
        })
    }
}

/// The log leaves out zeros at the end.
fn padded(bytes: &[u8], size: usize) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(size).collect()
}

fn label(labels: &[Option<String>], place: usize) -> Result<&str> {
    let label = labels.get(place).and_then(Option::as_deref);
    label.ok_or_else(|| Error::NeedsCopy("it has a label that only a row can tell".into()))
}
