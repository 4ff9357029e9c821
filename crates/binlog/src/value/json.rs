//! MySQL's binary JSON, printed just as the server prints it.

use std::fmt::{self, Display};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mysql_common::binlog::jsonb::{Array, ComplexValue, Object, OpaqueValue, StorageFormat, Value};
use mysql_common::constants::ColumnType::*;
use mysql_common::io::ParseBuf;

use super::decimal;
use super::temporal::{Civil, clock};
use crate::error::{Error, Result};
use crate::wire::little_endian;

/// The server's own limit is 100.
const DEPTH_MAX: usize = 128;
/// Further from 1 than so many digits, a double has an exponent.
const PLAIN_DIGITS_MAX: i32 = 15;
const BASE64_LINE: usize = 76;

pub(super) enum Json {
    /// As it is printed.
    Scalar(String),
    Array(Vec<Json>),
    /// In the order of the keys' lengths, and then of their bytes.
    Object(Vec<(String, Json)>),
}

impl Json {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let value = if bytes.is_empty() { Ok(Value::Null) } else { ParseBuf(bytes).parse(()) };
        value.ok().and_then(|value| Self::of(value, 0)).ok_or_else(|| Error::malformed("JSON"))
    }

    fn of(value: Value<'_>, depth: usize) -> Option<Self> {
        Some(Self::Scalar(match value {
            _ if depth > DEPTH_MAX => return None,
            Value::SmallArray(array) => return Self::of_array(&array, depth),
            Value::LargeArray(array) => return Self::of_array(&array, depth),
            Value::SmallObject(object) => return Self::of_object(&object, depth),
            Value::LargeObject(object) => return Self::of_object(&object, depth),
            Value::Null => "null".into(),
            Value::Bool(value) => value.to_string(),
            Value::I16(value) => value.to_string(),
            Value::U16(value) => value.to_string(),
            Value::I32(value) => value.to_string(),
            Value::U32(value) => value.to_string(),
            Value::I64(value) => value.to_string(),
            Value::U64(value) => value.to_string(),
            Value::F64(value) => double(value)?,
            Value::String(text) => quoted(&text.str()),
            Value::Opaque(value) => opaque(&value)?,
        }))
    }

    fn of_array<T: StorageFormat>(
        array: &ComplexValue<'_, T, Array>,
        depth: usize,
    ) -> Option<Self> {
        array
            .iter()
            .map(|element| Self::of(element.ok()?, depth + 1))
            .collect::<Option<_>>()
            .map(Self::Array)
    }

    fn of_object<T: StorageFormat>(
        object: &ComplexValue<'_, T, Object>,
        depth: usize,
    ) -> Option<Self> {
        let members = object.iter().map(|member| {
            let (key, value) = member.ok()?;
            Some((key.value().into(), Self::of(value, depth + 1)?))
        });
        members.collect::<Option<_>>().map(Self::Object)
    }
}

impl Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |place| if place == 0 { "" } else { ", " };
        match self {
            Self::Scalar(text) => f.write_str(text),
            Self::Array(elements) => {
                f.write_str("[")?;
                for (place, element) in elements.iter().enumerate() {
                    write!(f, "{}{element}", comma(place))?;
                }
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                for (place, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}: {value}", comma(place), quoted(key))?;
                }
                f.write_str("}")
            }
        }
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// In the fewest digits that tell it from all others.
fn double(value: f64) -> Option<String> {
    let (scientific, plain) = (format!("{value:e}"), value.to_string());
    let (mantissa, exponent) = scientific.split_once('e')?;
    let exponent: i32 = exponent.parse().ok()?;
    let decimals = |text: &str| text.split_once('.').map_or(0, |(_, digits)| digits.len());
    // Of two equally near, the server takes the even one, as Rust does only if told how many digits.
    let (even, shortest) = match decimals(&plain) {
        0 if exponent < PLAIN_DIGITS_MAX => return Some(plain + ".0"),
        count @ 1.. if exponent >= -PLAIN_DIGITS_MAX => (format!("{value:.count$}"), plain),
        _ => (format!("{value:.*e}", decimals(mantissa)), scientific),
    };
    Some(if even.parse() == Ok(value) { even } else { shortest })
}

/// A value of an SQL type that JSON lacks.
fn opaque(value: &OpaqueValue<'_>) -> Option<String> {
    let bytes = value.data_raw();
    let packed = little_endian(bytes) as i64;
    let (fields, fraction) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xff_ffff);
    let Civil { year, month, day, time } = Civil::of_fields(fields, fraction);
    let date = format!("{year:04}-{month:02}-{day:02}");
    let spell = |micros: i64| {
        let seconds = micros / 1_000_000;
        format!("{:02}:{:02}:{:02}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60)
    };
    let text = match (value.value_type(), bytes) {
        (MYSQL_TYPE_NEWDECIMAL, &[precision, scale, ref digits @ ..]) if scale <= precision => {
            return decimal::text(digits, precision, scale).ok();
        }
        (MYSQL_TYPE_DATE, _) => date,
        (MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP, _) => format!("{date} {}", spell(time)),
        (MYSQL_TYPE_TIME, _) => {
            format!("{}{}", if packed < 0 { "-" } else { "" }, spell(clock(fields, fraction)))
        }
        (MYSQL_TYPE_VAR_STRING, _) => value.data().into(),
        (other, _) => {
            let lines: Vec<_> = bytes
                .chunks(BASE64_LINE / 4 * 3)
                .map(|line| BASE64_STANDARD.encode(line))
                .collect();
            format!("base64:type{}:{}", other as u8, lines.join("\n"))
        }
    };
    Some(quoted(&text))
}
