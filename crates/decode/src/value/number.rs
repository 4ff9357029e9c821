//! Numbers and booleans.

use super::{Parsed, inexact, narrow, unfit};
use crate::simd::{eight_digits, eight_digits_with_point};

pub(crate) const OUT_OF_RANGE: &str = "out of range";
pub(crate) const NOT_A_NUMBER: &str = "not a number";

#[inline(always)]
pub(crate) fn integer(text: &[u8]) -> Parsed<i64> {
    // Most are short and have no sign, and skip the tests for the rest.
    let unsigned = if let 1..=8 = text.len() { eight_digits(text) } else { None };
    if let Some(value) = unsigned {
        return Ok(value);
    }
    match short_integer(text) {
        Some(value) => Ok(value),
        None => any_integer(text),
    }
}

#[inline(always)]
fn short_integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let value = match digits.len() {
        1..=8 => eight_digits(digits)?,
        length @ 9..=16 => {
            let (high, low) = digits.split_at(length - 8);
            eight_digits(high)? * 100_000_000 + eight_digits(low)?
        }
        _ => return None,
    };
    Some(if digits.len() < text.len() { -value } else { value })
}

#[cold]
fn any_integer(text: &[u8]) -> Parsed<i64> {
    let whole = match Scaled::parse(text, 0) {
        Ok(Scaled { value, dropped: None, .. }) => Ok(value),
        Ok(Scaled { value, .. }) => inexact("not a whole number", value),
        Err(cause) => unfit(cause),
    };
    narrow(whole, |value| value.try_into().ok())
}

/// A decimal as an integer with `scale` digits after the point.
pub(crate) fn decimal(text: &[u8], precision: u8, scale: u8) -> Parsed<i128> {
    let scaled = match Scaled::parse(text, scale) {
        Ok(Scaled { value, dropped: None, .. }) => Ok(value),
        Ok(Scaled { value, sign, dropped: Some(digit) }) => {
            let rounded = value.saturating_add(if digit >= 5 { sign } else { 0 });
            inexact("too many digits after the point", rounded)
        }
        Err(cause) => unfit(cause),
    };
    narrow(scaled, |value| (value.unsigned_abs() < 10_u128.pow(precision.into())).then_some(value))
}

/// A number times a power of ten, cut toward zero.
struct Scaled {
    value: i128,
    sign: i128,
    /// The first digit cut off, if any that was cut off is not zero.
    dropped: Option<u8>,
}

impl Scaled {
    fn parse(text: &[u8], scale: u8) -> Result<Self, &'static str> {
        let (sign, text) = match text.trim_ascii() {
            [b'-', rest @ ..] => (-1, rest),
            [b'+', rest @ ..] | rest => (1, rest),
        };
        let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => {
                let exponent = &text[at + 1..];
                (&text[..at], short_integer(exponent.strip_prefix(b"+").unwrap_or(exponent)))
            }
            None => (text, Some(0)),
        };
        let point = mantissa.iter().position(|&byte| byte == b'.').unwrap_or(mantissa.len());
        let digits = mantissa[..point].iter().chain(mantissa.get(point + 1..).unwrap_or_default());
        if digits.clone().next().is_none() || !digits.clone().all(u8::is_ascii_digit) {
            return Err(NOT_A_NUMBER);
        }
        let mut to_keep = point as i64 + exponent.ok_or(NOT_A_NUMBER)? + i64::from(scale);
        let (mut value, mut first_dropped, mut is_exact) = (0_i128, 0, true);
        for digit in digits.map(|digit| digit - b'0') {
            if to_keep > 0 {
                let shifted =
                    value.checked_mul(10).and_then(|value| value.checked_add(digit.into()));
                value = shifted.ok_or(OUT_OF_RANGE)?;
            } else {
                first_dropped = if to_keep == 0 { digit } else { first_dropped };
                is_exact &= digit == 0;
            }
            to_keep -= 1;
        }
        if to_keep > 0 && value != 0 {
            let factor = u32::try_from(to_keep).ok().and_then(|zeros| 10_i128.checked_pow(zeros));
            value = factor.and_then(|factor| value.checked_mul(factor)).ok_or(OUT_OF_RANGE)?;
        }
        Ok(Self { value: value * sign, sign, dropped: (!is_exact).then_some(first_dropped) })
    }
}

/// As [`float`], and quicker for short numbers.
#[inline(always)]
pub(crate) fn double(text: &[u8]) -> Parsed<f64> {
    const POWERS: [f64; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if (1..=8).contains(&digits.len())
        && let Some((value, scale)) = eight_digits_with_point(digits)
    {
        // Both are exact, so their quotient is the nearest float.
        let value = value as f64 / POWERS[scale];
        return Ok(if digits.len() < text.len() { -value } else { value });
    }
    float(text)
}

/// The nearest float. NaN and infinity are refused, as StarRocks has neither.
pub(crate) fn float<F: fast_float2::FastFloat + Into<f64> + Copy>(text: &[u8]) -> Parsed<F> {
    match fast_float2::parse::<F, _>(text.trim_ascii()) {
        Ok(value) if value.into().is_normal() => Ok(value),
        Ok(value) if value.into().is_nan() => unfit(NOT_A_NUMBER),
        Ok(value) if value.into().is_infinite() => unfit(OUT_OF_RANGE),
        Ok(value) if value.into() == 0.0 && has_significant_digit(text) => {
            inexact("too close to zero", value)
        }
        Ok(value) => Ok(value),
        Err(_) => unfit(NOT_A_NUMBER),
    }
}

fn has_significant_digit(text: &[u8]) -> bool {
    let mut mantissa = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
}

pub(crate) fn boolean(text: &[u8]) -> Parsed<bool> {
    const CAUSE: &str = "not true, false, 1 or 0";
    match text.trim_ascii() {
        text if text.eq_ignore_ascii_case(b"true") => Ok(true),
        text if text.eq_ignore_ascii_case(b"false") => Ok(false),
        text => match float::<f64>(text) {
            Ok(0.0) => Ok(false),
            Ok(1.0) => Ok(true),
            Ok(_) => inexact(CAUSE, true),
            Err(_) => unfit(CAUSE),
        },
    }
}
