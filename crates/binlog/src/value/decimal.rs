//! Decimals, which the log has in big-endian groups of up to nine digits.

use std::fmt::Write;

use super::Value;
use crate::definition::DECIMAL_DIGITS_MAX;
use crate::error::{Error, Result};
use crate::wire::{Wire, big_endian};

const GROUP_DIGITS: u8 = 9;
/// By the number of digits.
const GROUP_SIZES: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// The digits of each group. The short ones are on the outside.
fn groups(precision: u8, scale: u8) -> impl Iterator<Item = u8> {
    let whole = precision - scale;
    let full =
        std::iter::repeat_n(GROUP_DIGITS, (whole / GROUP_DIGITS + scale / GROUP_DIGITS).into());
    [whole % GROUP_DIGITS]
        .into_iter()
        .chain(full)
        .chain([scale % GROUP_DIGITS])
        .filter(|&digits| digits > 0)
}

pub(crate) fn size(precision: u8, scale: u8) -> u8 {
    groups(precision, scale).map(|digits| GROUP_SIZES[usize::from(digits)]).sum()
}

/// Visits each group's value and digits. Returns whether the number is negative.
fn read(bytes: &[u8], precision: u8, scale: u8, mut visit: impl FnMut(u64, u8)) -> Result<bool> {
    let (mut wire, is_negative) = (Wire(bytes), bytes.first().is_some_and(|byte| byte & 0x80 == 0));
    for (place, digits) in groups(precision, scale).enumerate() {
        let group = wire.take(GROUP_SIZES[usize::from(digits)].into())?;
        let bits = 8 * group.len();
        let (sign_bit, inversion) = (
            u64::from(place == 0) << (bits - 1),
            (u64::from(is_negative) << bits).saturating_sub(1),
        );
        match big_endian(group) ^ sign_bit ^ inversion {
            value if value < 10u64.pow(digits.into()) => visit(value, digits),
            _ => return Err(Error::malformed("a decimal")),
        }
    }
    Ok(is_negative)
}

pub(super) fn text(bytes: &[u8], precision: u8, scale: u8) -> Result<String> {
    let mut all = String::new();
    let is_negative = read(bytes, precision, scale, |value, digits| {
        let _ = write!(all, "{value:0width$}", width = digits.into());
    })?;
    let (whole, fraction) = all.split_at((precision - scale).into());
    Ok(spell(is_negative, whole, fraction))
}

fn spell(is_negative: bool, whole: &str, fraction: &str) -> String {
    let whole =
        Some(whole.trim_start_matches('0')).filter(|digits| !digits.is_empty()).unwrap_or("0");
    [
        if is_negative { "-" } else { "" },
        whole,
        if fraction.is_empty() { "" } else { "." },
        fraction,
    ]
    .concat()
}

pub(super) fn logged(bytes: &[u8], precision: u8, scale: u8) -> Result<Value<'static>> {
    if precision > DECIMAL_DIGITS_MAX {
        return text(bytes, precision, scale).map(Value::from);
    }
    let mut all = 0;
    let is_negative = read(bytes, precision, scale, |value, digits| {
        all = all * 10i128.pow(digits.into()) + i128::from(value);
    })?;
    Ok(Value::Integer(if is_negative { -all } else { all }))
}

/// The text has all digits after the point, and may have zeros in front.
pub(super) fn selected(text: &[u8], precision: u8) -> Result<Value<'static>> {
    let text = String::from_utf8_lossy(text);
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    if precision > DECIMAL_DIGITS_MAX {
        return Ok(spell(whole.starts_with('-'), whole.trim_start_matches('-'), fraction).into());
    }
    let number = [whole, fraction].concat().parse();
    number.map(Value::Integer).map_err(|_| Error::NeedsCopy("it is no longer a decimal".into()))
}
