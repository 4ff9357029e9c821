//! Dates and times: `YYYY-MM-DD[ HH:MM[:SS[.ffffff]]][offset]` with any punctuation, or compact.

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::number::OUT_OF_RANGE;
use super::{Parsed, inexact, narrow, unfit};

const MICROS_PER_SECOND: i64 = 1_000_000;
pub(crate) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// The years 0000 to 9999.
const MICROS_RANGE: std::ops::Range<i64> = -719_528 * MICROS_PER_DAY..2_932_897 * MICROS_PER_DAY;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const NOT_A_TIME: &str = "not a valid date in the form YYYY-MM-DD[ HH:MM:SS]";

/// A time as it was written.
struct Written {
    /// Since the epoch, on the writer's wall clock.
    micros: i64,
    offset_seconds: Option<i64>,
    /// No digit was dropped.
    is_exact: bool,
}

/// A wall-clock time in `zone`, in microseconds.
#[inline(always)]
pub(crate) fn datetime(text: &[u8], zone: Option<&TimeZone>) -> Parsed<i64> {
    let Some(written) = Written::parse(text) else { return unfit(NOT_A_TIME) };
    written.settle(match written.instant() {
        Some(instant) => wall_clock(instant, zone),
        None => written.micros,
    })
}

/// An instant in microseconds. Text without an offset is read in `zone`.
pub(crate) fn timestamp(text: &[u8], zone: Option<&TimeZone>) -> Parsed<i64> {
    let Some(written) = Written::parse(text) else { return unfit(NOT_A_TIME) };
    match written.instant().map_or_else(|| instant(written.micros, zone), Ok) {
        Ok(instant) => written.settle(instant),
        doubtful => doubtful,
    }
}

/// Days since the epoch.
pub(crate) fn date(text: &[u8], zone: Option<&TimeZone>) -> Parsed<i32> {
    let micros = match datetime(text, zone) {
        Ok(micros) if micros % MICROS_PER_DAY != 0 => inexact("it has a time of day", micros),
        other => other,
    };
    narrow(micros, |micros| micros.div_euclid(MICROS_PER_DAY).try_into().ok())
}

/// What clocks in `zone` show at an instant.
pub(crate) fn wall_clock(instant: i64, zone: Option<&TimeZone>) -> i64 {
    let Some(zone) = zone else { return instant };
    let at = Timestamp::from_microsecond(instant).unwrap_or(Timestamp::MAX);
    instant + i64::from(zone.to_offset(at).seconds()) * MICROS_PER_SECOND
}

/// The instant at which clocks in `zone` show a time.
pub(crate) fn instant(wall_clock: i64, zone: Option<&TimeZone>) -> Parsed<i64> {
    let Some(zone) = zone else { return Ok(wall_clock) };
    let Ok(shown) = EPOCH.checked_add(SignedDuration::from_micros(wall_clock)) else {
        return unfit(OUT_OF_RANGE);
    };
    let with =
        |offset: jiff::tz::Offset| wall_clock - i64::from(offset.seconds()) * MICROS_PER_SECOND;
    match zone.to_ambiguous_timestamp(shown).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(with(offset)),
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => {
            inexact("the clocks were changed at that time, so it needs an offset", with(before))
        }
    }
}

impl Written {
    #[inline(always)]
    fn instant(&self) -> Option<i64> {
        self.offset_seconds.map(|offset| self.micros - offset * MICROS_PER_SECOND)
    }

    #[inline(always)]
    fn settle(&self, micros: i64) -> Parsed<i64> {
        match MICROS_RANGE.contains(&micros) {
            true if self.is_exact => Ok(micros),
            true => inexact("more than 6 digits after the seconds", micros),
            false => unfit(OUT_OF_RANGE),
        }
    }

    #[inline(always)]
    fn parse(text: &[u8]) -> Option<Self> {
        let (parts, rest) = usual_parts(text).or_else(|| any_parts(text.trim_ascii()))?;
        let [year, month, day, hour @ ..24, minute @ ..60, second @ ..60] = parts else {
            return None;
        };
        Date::new(year as i16, month as i8, day as i8).ok()?;
        let seconds = days_from_epoch(year, month, day) * 86_400
            + i64::from(hour * 3600 + minute * 60 + second);
        let mut written =
            Self { micros: seconds * MICROS_PER_SECOND, offset_seconds: None, is_exact: true };
        if !rest.is_empty() {
            written.read_fraction_and_offset(rest)?;
        }
        Some(written)
    }

    fn read_fraction_and_offset(&mut self, mut rest: &[u8]) -> Option<()> {
        if let [b'.' | b',', fraction @ ..] = rest {
            rest = fraction;
            let (value, count) = digits(&mut rest, 6)?;
            self.micros += i64::from(value * 10_u32.pow(6 - count as u32));
            while let Some((surplus, _)) = digits(&mut rest, 6) {
                self.is_exact &= surplus == 0;
            }
        }
        self.offset_seconds = match rest.trim_ascii() {
            b"" => None,
            b"Z" | b"z" | b"UTC" => Some(0),
            offset => Some(offset_seconds(offset)?.into()),
        };
        Some(())
    }
}

/// Counts in years that start in March, which puts each leap day last, from 400 years before 0000.
#[inline(always)]
fn days_from_epoch(year: u32, month: u32, day: u32) -> i64 {
    let (year, month) = if month < 3 { (year + 399, month + 9) } else { (year + 400, month - 3) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    i64::from(days) - 865_566
}

/// Reads `+HH`, `+HHMM` or `+HH:MM`.
pub(crate) fn offset_seconds(text: &[u8]) -> Option<i32> {
    let (sign, mut rest) = match text {
        [b'+', rest @ ..] => (1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => return None,
    };
    let (hours @ ..24, _) = digits(&mut rest, 2)? else { return None };
    let minutes = match rest.strip_prefix(b":").unwrap_or(rest) {
        _ if rest.is_empty() => 0,
        &[tens @ b'0'..=b'5', ones @ b'0'..=b'9'] => u32::from((tens - b'0') * 10 + ones - b'0'),
        _ => return None,
    };
    Some(sign * (hours * 3600 + minutes * 60) as i32)
}

/// Year to second, and the text after them.
type Parts<'a> = ([u32; 6], &'a [u8]);

/// The one spelling that nearly all data has, read without a loop.
#[inline(always)]
fn usual_parts(text: &[u8]) -> Option<Parts<'_>> {
    let (head, rest) = text.split_first_chunk::<19>()?;
    let &[
        y0,
        y1,
        y2,
        y3,
        b'-',
        m0,
        m1,
        b'-',
        d0,
        d1,
        b' ' | b'T',
        h0,
        h1,
        b':',
        i0,
        i1,
        b':',
        s0,
        s1,
    ] = head
    else {
        return None;
    };
    let all = [y0, y1, y2, y3, m0, m1, d0, d1, h0, h1, i0, i1, s0, s1]
        .map(|byte| byte.wrapping_sub(b'0'));
    let pair = |at: usize| u32::from(all[at]) * 10 + u32::from(all[at + 1]);
    let parts = [pair(0) * 100 + pair(2), pair(4), pair(6), pair(8), pair(10), pair(12)];
    all.iter().fold(true, |valid, &digit| valid & (digit <= 9)).then_some((parts, rest))
}

fn any_parts(mut text: &[u8]) -> Option<Parts<'_>> {
    let leading_digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let is_compact = matches!(leading_digits, 8 | 14);
    let mut parts = [0; 6];
    parts[0] = match digits(&mut text, 4)? {
        (year, 4) => year,
        // Only with hyphens: 01/02/03 is far more often a day or a month first.
        (year, 2) if text.starts_with(b"-") => year + if year < 70 { 2000 } else { 1900 },
        _ => return None,
    };
    for (index, part) in parts.iter_mut().enumerate().skip(1) {
        let after_separator = match (index, text) {
            (3, [b' ' | b'T' | b't', rest @ ..]) | (4 | 5, [b':', rest @ ..]) => rest,
            (1 | 2, [mark, rest @ ..]) if mark.is_ascii_punctuation() && !is_compact => rest,
            (_, [b'0'..=b'9', ..]) if is_compact => text,
            (3, []) | (5, [] | [b'Z' | b'z' | b'+' | b'-' | b' ', ..]) => break,
            _ => return None,
        };
        text = after_separator;
        *part = digits(&mut text, 2)?.0;
    }
    Some((parts, text))
}

/// Takes one to `count_max` digits. Returns their value and count.
#[inline(always)]
fn digits(text: &mut &[u8], count_max: usize) -> Option<(u32, usize)> {
    let (mut value, mut count) = (0, 0);
    while count < count_max
        && let Some(digit @ b'0'..=b'9') = text.get(count)
    {
        value = value * 10 + u32::from(digit - b'0');
        count += 1;
    }
    *text = &text[count..];
    (count > 0).then_some((value, count))
}
