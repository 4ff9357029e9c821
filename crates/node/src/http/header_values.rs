//! The spellings of header values.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

pub(super) const TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);

pub(super) fn text(value: &[u8]) -> Result<&str, String> {
    str::from_utf8(value).map_err(|_| "it is not UTF-8".into())
}

pub(super) fn choice<T: Copy, const N: usize>(
    value: &[u8],
    choices: [(&str, T); N],
) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| value.eq_ignore_ascii_case(name.as_bytes()));
    chosen
        .map(|&(_, meaning)| meaning)
        .ok_or_else(|| format!("expected {}", choices.map(|(name, _)| name).join(" or ")))
}

pub(super) fn boolean(value: &[u8]) -> Result<bool, String> {
    choice(value, [("true", true), ("false", false)])
}

pub(super) fn number<T: FromStr + PartialOrd + std::fmt::Display>(
    value: &[u8],
    range: RangeInclusive<T>,
) -> Result<T, String> {
    let parsed = text(value)?.parse().ok().filter(|number| range.contains(number));
    parsed.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
}

/// Literal text, or hexadecimal after `\x` or `0x`. A header cannot hold a real line feed, or
/// start with a tab, so the usual escapes for those are understood too.
pub(super) fn delimiter(value: &[u8]) -> Result<Vec<u8>, String> {
    let digits = match value {
        [b'\\' | b'0', b'x' | b'X', digits @ ..] => text(digits)?.replace("\\x", ""),
        b"\\t" => return Ok(b"\t".into()),
        b"\\n" => return Ok(b"\n".into()),
        b"\\r\\n" => return Ok(b"\r\n".into()),
        literal => return Ok(literal.into()),
    };
    let bytes = millrace_decode::hexadecimal(digits.as_bytes());
    bytes
        .filter(|bytes| !bytes.is_empty())
        .ok_or_else(|| "expected pairs of hexadecimal digits".into())
}

/// StarRocks uses the first byte, which lets an escape be sent as two backslashes.
pub(super) fn character(value: &[u8]) -> Result<u8, String> {
    delimiter(value)?
        .first()
        .copied()
        .filter(u8::is_ascii)
        .ok_or_else(|| "expected an ASCII character".into())
}

/// A `timeout`.
pub(super) fn seconds(value: &[u8]) -> Result<Duration, String> {
    number(value, 1..=259_200).map(Duration::from_secs)
}
