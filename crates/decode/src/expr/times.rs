//! Dates and times in expressions.

use std::fmt;

use jiff::Span;
use jiff::civil::DateTime;
use jiff::fmt::strtime;

use super::Args;
use super::value::{Cell, Number, Stop, Value, fail, nearest, settle};
use crate::value::number::{self, OUT_OF_RANGE};
use crate::value::time::{self, MICROS_PER_DAY, MICROS_RANGE};
use crate::value::{Rules, zone_named};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Time {
    /// In the load's zone, in microseconds since the epoch.
    pub wall_clock: i64,
    /// Known only if it came from one.
    pub instant: Option<i64>,
    pub is_date: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Interval {
    Months(i64),
    Micros(i64),
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match time::civil(self.wall_clock) {
            Some(at) if self.is_date => at.date().fmt(f),
            Some(at) => write!(f, "{} {}", at.date(), at.time()),
            None => f.write_str(OUT_OF_RANGE),
        }
    }
}

impl Time {
    pub(super) fn on_wall_clock(wall_clock: i64) -> Self {
        Self { wall_clock, instant: None, is_date: false }
    }

    pub(super) fn at_instant(instant: i64, rules: &Rules) -> Self {
        Self {
            wall_clock: time::wall_clock(instant, rules.zone.as_ref()),
            instant: Some(instant),
            is_date: false,
        }
    }

    pub(super) fn parse(text: &str, rules: &Rules) -> Result<Self, Stop> {
        let wall_clock = settle(nearest(time::datetime(text.as_bytes(), rules)), text)?;
        let has_offset =
            time::time_shape(text.as_bytes(), rules.date_order) == Some(time::TimeShape::Instant);
        let instant =
            has_offset.then(|| nearest(time::timestamp(text.as_bytes(), rules)).ok()).flatten();
        Ok(Self { wall_clock, instant, is_date: false })
    }

    pub(super) fn date(self) -> Self {
        Self {
            is_date: true,
            ..Self::on_wall_clock(self.wall_clock - self.wall_clock.rem_euclid(MICROS_PER_DAY))
        }
    }

    fn civil(self) -> Result<DateTime, Stop> {
        time::civil(self.wall_clock).ok_or_else(|| fail(self, OUT_OF_RANGE))
    }

    fn to_instant(self, rules: &Rules) -> Result<i64, Stop> {
        let from_wall_clock = || {
            time::instant(self.wall_clock, rules.zone.as_ref())
                .map_err(|misfit| fail(self, misfit.cause))
        };
        self.instant.map_or_else(from_wall_clock, Ok)
    }
}

fn checked<'a>(time: Option<Time>, of: impl fmt::Display) -> Cell<'a> {
    time.filter(|time| MICROS_RANGE.contains(&time.wall_clock))
        .map(Value::Time)
        .ok_or_else(|| fail(of, OUT_OF_RANGE))
}

fn from_civil(at: DateTime) -> Time {
    Time::on_wall_clock(time::micros_of(at))
}

pub(super) fn now(args: &Args<'_, '_>) -> Time {
    Time::at_instant(args.inputs.now, args.inputs.rules)
}

pub(super) fn part<'a>(args: &Args<'_, 'a>, part: fn(DateTime) -> i16) -> Cell<'a> {
    Ok(Value::integer(part(args.time(0)?.civil()?)))
}

pub(super) fn interval<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (count, unit) = (args.integer(0)?, args.text(1)?);
    let times = |factor: i64| count.checked_mul(factor).ok_or_else(|| fail(count, OUT_OF_RANGE));
    Ok(Value::Interval(match unit.to_lowercase().as_str() {
        "year" => Interval::Months(times(12)?),
        "quarter" => Interval::Months(times(3)?),
        "month" => Interval::Months(count),
        "week" => Interval::Micros(times(7 * MICROS_PER_DAY)?),
        "day" => Interval::Micros(times(MICROS_PER_DAY)?),
        "hour" => Interval::Micros(times(3_600_000_000)?),
        "minute" => Interval::Micros(times(60_000_000)?),
        "second" => Interval::Micros(times(1_000_000)?),
        "millisecond" => Interval::Micros(times(1000)?),
        "microsecond" => Interval::Micros(count),
        _ => return Err(fail(unit, "not a unit of time")),
    }))
}

/// The second argument is an interval, or a number of days.
pub(super) fn shift<'a>(args: &Args<'_, 'a>, sign: i64) -> Cell<'a> {
    let start = args.time(0)?;
    let interval = match args.value(1)? {
        Value::Interval(interval) => *interval,
        _ => Interval::Micros(args.integer(1)?.saturating_mul(MICROS_PER_DAY)),
    };
    let shifted = match interval {
        Interval::Micros(micros) => {
            start.wall_clock.checked_add(micros.saturating_mul(sign)).map(Time::on_wall_clock)
        }
        Interval::Months(months) => {
            let (span, at) = (Span::new().try_months(months.saturating_mul(sign)), start.civil()?);
            span.and_then(|span| at.checked_add(span)).ok().map(from_civil)
        }
    };
    checked(
        shifted.map(|end| Time {
            is_date: start.is_date && end.wall_clock % MICROS_PER_DAY == 0,
            ..end
        }),
        start,
    )
}

pub(super) fn days_between<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    Ok(Value::integer(
        (args.time(0)?.date().wall_clock - args.time(1)?.date().wall_clock) / MICROS_PER_DAY,
    ))
}

pub(super) fn truncate<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (unit, time) = (args.text(0)?, args.time(1)?);
    let (date, midnight) = (time.civil()?.date(), time.date().wall_clock);
    let days_back = |days: i16| midnight - i64::from(days) * MICROS_PER_DAY;
    let to_multiple = |micros: i64| time.wall_clock - time.wall_clock.rem_euclid(micros);
    let wall_clock = match unit.to_lowercase().as_str() {
        "year" => days_back(date.day_of_year() - 1),
        "quarter" => time::micros_of(
            jiff::civil::date(date.year(), (date.month() - 1) / 3 * 3 + 1, 1).into(),
        ),
        "month" => days_back(i16::from(date.day()) - 1),
        "week" => days_back(date.weekday().to_monday_zero_offset().into()),
        "day" => midnight,
        "hour" => to_multiple(3_600_000_000),
        "minute" => to_multiple(60_000_000),
        "second" => to_multiple(1_000_000),
        _ => return Err(fail(unit, "not a unit of time")),
    };
    checked(Some(Time { is_date: time.is_date, ..Time::on_wall_clock(wall_clock) }), time)
}

/// The first argument counts units of `10^digits` microseconds. A second one is a format.
pub(super) fn from_unix<'a>(args: &Args<'_, 'a>, digits: u8) -> Cell<'a> {
    let text = args.number(0)?.to_string();
    let micros = settle(nearest(number::decimal(text.as_bytes(), 18, digits)), &text)?;
    let time = checked(Some(Time::at_instant(micros as i64, args.inputs.rules)), text)?;
    if args.count() > 1 { format(time.time(args.inputs.rules)?, &args.text(1)?) } else { Ok(time) }
}

pub(super) fn to_unix<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let time = match args.count() {
        0 => now(args),
        1 => args.time(0)?,
        _ => parse_with(&args.text(0)?, &args.text(1)?)?,
    };
    Ok(Value::Number(Number::Exact {
        digits: time.to_instant(args.inputs.rules)?.div_euclid(1_000_000).into(),
        scale: 0,
    }))
}

pub(super) fn convert_zone<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let zone = |index| {
        args.text(index)
            .and_then(|name| zone_named(&name).ok_or_else(|| fail(name, "not a time zone")))
    };
    let time = args.time(0)?;
    let instant = time::instant(time.wall_clock, Some(&zone(1)?))
        .map_err(|misfit| fail(time, misfit.cause))?;
    checked(Some(Time::on_wall_clock(time::wall_clock(instant, Some(&zone(2)?)))), time)
}

/// From MySQL's specifiers, which StarRocks has, to `strftime`'s.
fn strftime_format(format: &str, is_for_parsing: bool) -> Result<String, Stop> {
    match format {
        "yyyy-MM-dd HH:mm:ss" => return Ok("%Y-%m-%d %H:%M:%S".into()),
        "yyyy-MM-dd" => return Ok("%Y-%m-%d".into()),
        "yyyyMMdd" => return Ok("%Y%m%d".into()),
        _ if !format.contains('%') => {
            return Err(fail(format, "the format has no specifier such as %Y"));
        }
        _ => {}
    }
    let (mut converted, mut letters) = (String::new(), format.chars());
    while let Some(letter) = letters.next() {
        if letter != '%' {
            converted.push(letter);
            continue;
        }
        converted.push('%');
        match letters.next() {
            Some(
                same
                @ ('Y' | 'y' | 'm' | 'd' | 'H' | 'I' | 'S' | 'T' | 'p' | 'b' | 'a' | 'j' | '%'),
            ) => converted.push(same),
            other => converted.push_str(match other {
                Some('i') => "M",
                Some('s') => "S",
                Some('h') => "I",
                Some('M') => "B",
                Some('W') => "A",
                Some('c') => "-m",
                Some('e') => "-d",
                Some('k') => "-H",
                Some('l') => "-I",
                Some('r') => "I:%M:%S %p",
                Some('f') if is_for_parsing => "f",
                Some('f') => "6f",
                _ => return Err(fail(format, "the format has a specifier that is not supported")),
            }),
        }
    }
    Ok(converted)
}

pub(super) fn format<'a>(time: Time, format: &str) -> Cell<'a> {
    let text = strtime::format(strftime_format(format, false)?, time.civil()?);
    text.map(|text| Value::Text(text.into()))
        .map_err(|_| fail(time, "it cannot be written in that format"))
}

pub(super) fn parse_with(text: &str, format: &str) -> Result<Time, Stop> {
    let parsed = strtime::parse(strftime_format(format, true)?, text.trim_ascii())
        .and_then(|parts| parts.to_datetime());
    settle(
        parsed.map(from_civil).or_else(|_| crate::value::unfit("it does not match the format")),
        text,
    )
}
