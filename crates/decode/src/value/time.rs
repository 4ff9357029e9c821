//! Dates and times: `YYYY-MM-DD[ HH:MM[:SS[.ffffff]]][offset]`, and other spellings that leave
//! no doubt.

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::number::OUT_OF_RANGE;
use super::{Parsed, Rules, inexact, narrow, unfit};
use crate::DateOrder;
use crate::simd::digit_pairs;

const MICROS_PER_SECOND: i64 = 1_000_000;
pub(crate) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// The years 0000 to 9999.
pub(crate) const MICROS_RANGE: std::ops::Range<i64> =
    -719_528 * MICROS_PER_DAY..2_932_897 * MICROS_PER_DAY;
/// Of `YYYY-MM-DD HH:MM:SS`.
pub(crate) const USUAL_LENGTH: usize = 19;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const NOT_A_TIME: &str = "not a valid date in the form YYYY-MM-DD[ HH:MM:SS]";
const NO_ORDER: &str = "the day or the month may come first; set date_order to dmy or mdy";
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// How much of a time a text gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeShape {
    /// A day.
    Date,
    /// A wall-clock time.
    DateTime,
    /// A time with an offset.
    Instant,
}

/// `None` if `text` is no time that a column could hold exactly.
pub fn time_shape(text: &[u8], date_order: Option<DateOrder>) -> Option<TimeShape> {
    let written = Written::parse(text, date_order).filter(|written| written.is_exact)?;
    Some(match written.offset_seconds {
        Some(_) => TimeShape::Instant,
        None if text.contains(&b':') || written.micros % MICROS_PER_DAY != 0 => TimeShape::DateTime,
        None => TimeShape::Date,
    })
}

pub(crate) fn civil(wall_clock: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(wall_clock)).ok()
}

pub(crate) fn micros_of(at: DateTime) -> i64 {
    at.duration_since(EPOCH).as_micros() as i64
}

#[cold]
fn unreadable(text: &[u8], rules: &Rules) -> Parsed<i64> {
    let fits = |order| Written::parse(text, Some(order)).is_some();
    let needs_order =
        rules.date_order.is_none() && (fits(DateOrder::DayFirst) || fits(DateOrder::MonthFirst));
    unfit(if needs_order { NO_ORDER } else { NOT_A_TIME })
}

/// A time as it was written.
struct Written {
    /// Since the epoch, on the writer's wall clock.
    micros: i64,
    offset_seconds: Option<i64>,
    /// No digit was dropped.
    is_exact: bool,
}

/// A wall-clock time in the load's zone, in microseconds.
#[inline(always)]
pub(crate) fn datetime(text: &[u8], rules: &Rules) -> Parsed<i64> {
    let Some(written) = Written::parse(text, rules.date_order) else {
        return unreadable(text, rules);
    };
    written.settle(match written.instant() {
        Some(instant) => wall_clock(instant, rules.zone.as_ref()),
        None => written.micros,
    })
}

/// An instant in microseconds. Text without an offset is read in the load's zone.
pub(crate) fn timestamp(text: &[u8], rules: &Rules) -> Parsed<i64> {
    let Some(written) = Written::parse(text, rules.date_order) else {
        return unreadable(text, rules);
    };
    match written.instant().map_or_else(|| instant(written.micros, rules.zone.as_ref()), Ok) {
        Ok(instant) => written.settle(instant),
        doubtful => doubtful,
    }
}

/// Days since the epoch.
pub(crate) fn date(text: &[u8], rules: &Rules) -> Parsed<i32> {
    let micros = match datetime(text, rules) {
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
    let Some(shown) = civil(wall_clock) else {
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
    fn parse(text: &[u8], date_order: Option<DateOrder>) -> Option<Self> {
        // With `or_else`, the parts would go through memory.
        let (parts, rest) = match usual_parts(text) {
            Some((parts, rest)) if !rest.ends_with(b"M") => (parts, rest),
            _ => any_parts(text.trim_ascii(), date_order)?,
        };
        let [year, month, day, hour @ ..24, minute @ ..60, second @ ..60] = parts else {
            return None;
        };
        if !matches!((year, month, day), (..10_000, 1..=12, 1..=28)) {
            Date::new(year as i16, month as i8, day as i8).ok()?;
        }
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
    let (head, rest) = text.split_first_chunk::<USUAL_LENGTH>()?;
    let [century, _, year, _, _, month, ..] = digit_pairs(head.first_chunk()?, b"0000-00-")?;
    let [.., day, _] = digit_pairs(head[2..].first_chunk()?, b"00-00-00")?;
    let [hour, _, _, minute, _, _, second, _] = digit_pairs(head.last_chunk()?, b"00:00:00")?;
    let year = u32::from(century) * 100 + u32::from(year);
    let parts = [year, month.into(), day.into(), hour.into(), minute.into(), second.into()];
    matches!(head[10], b' ' | b'T').then_some((parts, rest))
}

fn any_parts(mut text: &[u8], date_order: Option<DateOrder>) -> Option<Parts<'_>> {
    let half_day = match text {
        [clock @ .., half @ (b'A' | b'a' | b'P' | b'p'), b'M' | b'm'] => {
            text = clock.trim_ascii_end();
            Some(if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 })
        }
        _ => None,
    };
    let is_compact = matches!(text.iter().take_while(|byte| byte.is_ascii_digit()).count(), 8 | 14);
    let [year, month, day] = match is_compact {
        true => [digits(&mut text, 4)?.0, digits(&mut text, 2)?.0, digits(&mut text, 2)?.0],
        false => date_parts(&mut text, date_order)?,
    };
    let mut clock = [0; 3];
    for (index, part) in clock.iter_mut().enumerate() {
        text = match (index, text) {
            (0, [b' ' | b'T' | b't', rest @ ..]) | (1 | 2, [b':', rest @ ..]) => rest,
            (_, [b'0'..=b'9', ..]) if is_compact => text,
            (0, []) | (2, [] | [b'Z' | b'z' | b'+' | b'-' | b' ', ..]) => break,
            _ => return None,
        };
        *part = digits(&mut text, 2)?.0;
    }
    let [hour, minute, second] = clock;
    let hour = match half_day {
        Some(half) => (1..=12).contains(&hour).then_some(hour % 12 + half)?,
        None => hour,
    };
    Some(([year, month, day, hour, minute, second], text))
}

/// Takes three numbers, or two and a month's name, and returns them as year, month and day.
fn date_parts(text: &mut &[u8], date_order: Option<DateOrder>) -> Option<[u32; 3]> {
    // A name counts as a number of no digits.
    let mut parts = [(0, 0); 3];
    let mut mark = b' ';
    for (index, part) in parts.iter_mut().enumerate() {
        if index > 0 {
            mark = *text
                .split_off_first()
                .filter(|mark| mark.is_ascii_punctuation() || **mark == b' ')?;
            *text = text.strip_prefix(b" ").filter(|_| mark == b',').unwrap_or(text);
        }
        *part = digits(text, 4).or_else(|| Some((month_name(text)?, 0)))?;
    }
    match (parts, mark, date_order) {
        ([(year, 4), (month, 0..=2), (day, 1..=2)], ..) => Some([year, month, day]),
        ([(day, 1..=2), (month, 0), (year, 4)], ..)
        | ([(month, 0), (day, 1..=2), (year, 4)], ..) => Some([year, month, day]),
        ([(month, 1..=2), (day, 1..=2), (year, 4)], _, Some(DateOrder::MonthFirst)) => {
            Some([year, month, day])
        }
        // Nobody who writes dots puts the month first.
        ([(day, 1..=2), (month, 1..=2), (year, 4)], b'.', _) => Some([year, month, day]),
        ([(day, 1..=2), (month, 1..=2), (year, 4)], _, Some(DateOrder::DayFirst)) => {
            Some([year, month, day])
        }
        ([(first, 1..=2), (second, 1..=2), (third, 1..=2)], ..) => {
            let (year, month, day) = match date_order {
                Some(DateOrder::DayFirst) if parts[2].1 == 2 => (third, second, first),
                Some(DateOrder::MonthFirst) if parts[2].1 == 2 => (third, first, second),
                // As in StarRocks, but only with hyphens: 01/02/03 seldom starts with its year.
                None if mark == b'-' && parts[0].1 == 2 => (first, second, third),
                _ => return None,
            };
            Some([year + if year < 70 { 2000 } else { 1900 }, month, day])
        }
        _ => None,
    }
}

/// Takes an English name, or its first three letters or more.
fn month_name(text: &mut &[u8]) -> Option<u32> {
    let word =
        text.split_off(..text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count())?;
    let is_named = |name: &&str| {
        word.len() >= 3
            && name
                .as_bytes()
                .get(..word.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    MONTHS.iter().position(is_named).map(|index| index as u32 + 1)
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
