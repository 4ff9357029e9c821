//! Text to values, by one set of rules for every format.

pub(crate) mod number;
pub(crate) mod time;

use jiff::tz::{Offset, TimeZone};

use crate::{DateOrder, DecodeError, Options};

/// Text that a column cannot hold as it is.
#[derive(Debug, PartialEq)]
pub(crate) struct Misfit<T> {
    pub cause: &'static str,
    /// What a lenient load stores instead; NULL if there is nothing near.
    pub nearest: Option<T>,
}

pub(crate) type Parsed<T> = Result<T, Misfit<T>>;

pub(crate) fn unfit<T>(cause: &'static str) -> Parsed<T> {
    Err(Misfit { cause, nearest: None })
}

pub(crate) fn inexact<T>(cause: &'static str, nearest: T) -> Parsed<T> {
    Err(Misfit { cause, nearest: Some(nearest) })
}

/// Converts a parsed value, or the one nearest to it; what `convert` refuses is out of range.
#[inline(always)]
pub(crate) fn narrow<T, U>(parsed: Parsed<T>, convert: impl Fn(T) -> Option<U>) -> Parsed<U> {
    match parsed {
        Ok(value) => convert(value).map_or_else(|| unfit(number::OUT_OF_RANGE), Ok),
        Err(Misfit { cause, nearest }) => Err(Misfit { cause, nearest: nearest.and_then(convert) }),
    }
}

/// The settings of one load that bear on single values.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub strict: bool,
    /// `None` is UTC.
    pub zone: Option<TimeZone>,
    pub date_order: Option<DateOrder>,
}

impl Rules {
    pub const STRICT: Self = Self { strict: true, zone: None, date_order: None };

    pub fn new(options: &Options) -> Result<Self, DecodeError> {
        let zone = options.timezone.as_deref().map(|name| {
            let expected = "a name such as Europe/Paris or an offset such as +08:00";
            zone_named(name).ok_or_else(|| {
                DecodeError::Options(format!("header timezone: {name:?} is not {expected}"))
            })
        });
        Ok(Self { strict: options.strict, zone: zone.transpose()?, date_order: options.date_order })
    }
}

pub(crate) fn zone_named(name: &str) -> Option<TimeZone> {
    let offset = time::offset_seconds(name.as_bytes())
        .and_then(|seconds| Offset::from_seconds(seconds).ok());
    offset.map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok())
}

/// Bytes written as pairs of hexadecimal digits, as StarRocks loads them.
pub fn hexadecimal(text: &[u8]) -> Option<Vec<u8>> {
    let (pairs, []) = text.trim_ascii().as_chunks() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}
