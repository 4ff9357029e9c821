//! Text to values, by one set of rules for every format.

pub(crate) mod number;
pub(crate) mod time;

use jiff::tz::TimeZone;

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
}
