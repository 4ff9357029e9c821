//! The operators and functions by name, and those that deal in NULL and truth.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use super::strings::text;
use super::value::{Cell, Stop, Value};
use super::{Args, numbers, strings, times};

pub(crate) type Function = for<'r, 'a> fn(&Args<'r, 'a>) -> Cell<'a>;

const ANY: usize = usize::MAX;

/// A function and the numbers of arguments that it takes.
pub(super) fn find(name: &str) -> Option<(RangeInclusive<usize>, Function)> {
    logic(name).or_else(|| arithmetic(name)).or_else(|| string(name)).or_else(|| time(name))
}

fn logic(name: &str) -> Option<(RangeInclusive<usize>, Function)> {
    Some(match name {
        "null" => (0..=0, |_| Err(Stop::Null)),
        "true" => (0..=0, |_| Ok(Value::Bool(true))),
        "false" => (0..=0, |_| Ok(Value::Bool(false))),
        "not" => (1..=1, |args| Ok(Value::Bool(!args.value(0)?.truth()?))),
        "and" => (2..=2, |args| decided_by(false, [0, 1].map(|index| args.value(index)?.truth()))),
        "or" => (2..=2, |args| decided_by(true, [0, 1].map(|index| args.value(index)?.truth()))),
        "=" => (2..=2, |args| holds(args, 1, Ordering::is_eq).map(Value::Bool)),
        "!=" => (2..=2, |args| holds(args, 1, Ordering::is_ne).map(Value::Bool)),
        "<" => (2..=2, |args| holds(args, 1, Ordering::is_lt).map(Value::Bool)),
        "<=" => (2..=2, |args| holds(args, 1, Ordering::is_le).map(Value::Bool)),
        ">" => (2..=2, |args| holds(args, 1, Ordering::is_gt).map(Value::Bool)),
        ">=" => (2..=2, |args| holds(args, 1, Ordering::is_ge).map(Value::Bool)),
        "<=>" => (2..=2, |args| {
            let are_both_null = is_null(args.cell(0))? & is_null(args.cell(1))?;
            Ok(Value::Bool(are_both_null || is_true(holds(args, 1, Ordering::is_eq))?))
        }),
        "between" => (3..=3, |args| {
            decided_by(false, [holds(args, 1, Ordering::is_ge), holds(args, 2, Ordering::is_le)])
        }),
        "in" => (2..=ANY, |args| {
            decided_by(true, (1..args.count()).map(|index| holds(args, index, Ordering::is_eq)))
        }),
        "isnull" => (1..=1, |args| is_null(args.cell(0)).map(Value::Bool)),
        "is true" => (1..=1, |args| is_true(args.value(0).and_then(Value::truth)).map(Value::Bool)),
        "if" => (3..=3, |args| {
            args.cell(if is_true(args.value(0).and_then(Value::truth))? { 1 } else { 2 }).clone()
        }),
        "case" => (4..=ANY, case),
        "ifnull" | "nvl" => (2..=2, first_present),
        "coalesce" => (1..=ANY, first_present),
        "nullif" => (2..=2, |args| {
            if is_true(holds(args, 1, Ordering::is_eq))? {
                Err(Stop::Null)
            } else {
                args.cell(0).clone()
            }
        }),
        "least" => (1..=ANY, |args| extreme(args, Ordering::Less)),
        "greatest" => (1..=ANY, |args| extreme(args, Ordering::Greater)),
        _ => return None,
    })
}

fn arithmetic(name: &str) -> Option<(RangeInclusive<usize>, Function)> {
    Some(match name {
        "+" => (2..=2, |args| match args.value(1)? {
            Value::Interval(_) => times::shift(args, 1),
            _ => numbers::additive(args, i128::checked_add, |left, right| left + right),
        }),
        "-" => (2..=2, |args| match args.value(1)? {
            Value::Interval(_) => times::shift(args, -1),
            _ => numbers::additive(args, i128::checked_sub, |left, right| left - right),
        }),
        "*" => (2..=2, numbers::multiply),
        "/" => (2..=2, numbers::divide),
        "div" => (2..=2, numbers::divide_whole),
        "%" | "mod" => (2..=2, numbers::remainder),
        "abs" => (1..=1, numbers::absolute),
        "pow" | "power" => (2..=2, numbers::power),
        "round" => (1..=2, |args| {
            numbers::round(
                args,
                |rest, unit| if rest.abs() >= unit / 2 { rest.signum() } else { 0 },
            )
        }),
        "floor" => (1..=1, |args| numbers::round(args, |rest, _| rest.signum().min(0))),
        "ceil" | "ceiling" => (1..=1, |args| numbers::round(args, |rest, _| rest.signum().max(0))),
        "truncate" => (2..=2, |args| numbers::round(args, |_, _| 0)),
        _ => return None,
    })
}

fn string(name: &str) -> Option<(RangeInclusive<usize>, Function)> {
    Some(match name {
        "concat" => (1..=ANY, |args| {
            strings::join(
                &(0..args.count()).map(|index| args.text(index)).collect::<Result<Vec<_>, _>>()?,
                "",
            )
        }),
        "concat_ws" => (2..=ANY, strings::join_present),
        "substr" | "substring" => (2..=3, strings::substring),
        "left" | "strleft" => (2..=2, strings::left),
        "right" | "strright" => (2..=2, strings::right),
        "lower" | "lcase" => (1..=1, |args| text(args.text(0)?.to_lowercase())),
        "upper" | "ucase" => (1..=1, |args| text(args.text(0)?.to_uppercase())),
        "reverse" => (1..=1, |args| text(args.text(0)?.chars().rev().collect::<String>())),
        "trim" => (1..=2, |args| strings::trim(args, true, true)),
        "ltrim" => (1..=2, |args| strings::trim(args, true, false)),
        "rtrim" => (1..=2, |args| strings::trim(args, false, true)),
        "lpad" => (2..=3, |args| strings::pad(args, true)),
        "rpad" => (2..=3, |args| strings::pad(args, false)),
        "replace" => (3..=3, strings::replace),
        "split_part" => (3..=3, strings::split_part),
        "length" => (1..=1, |args| Ok(Value::integer(args.text(0)?.len() as i64))),
        "char_length" | "character_length" => {
            (1..=1, |args| Ok(Value::integer(args.text(0)?.chars().count() as i64)))
        }
        "instr" => (2..=2, |args| strings::position(&args.text(0)?, &args.text(1)?)),
        "locate" => (2..=2, |args| strings::position(&args.text(1)?, &args.text(0)?)),
        "starts_with" => {
            (2..=2, |args| Ok(Value::Bool(args.text(0)?.starts_with(&*args.text(1)?))))
        }
        "ends_with" => (2..=2, |args| Ok(Value::Bool(args.text(0)?.ends_with(&*args.text(1)?)))),
        "like" => (2..=2, strings::like),
        "uuid" => (0..=0, |_| text(uuid::Uuid::new_v4())),
        // The column that takes the result checks it.
        "parse_json" => (1..=1, |args| args.cell(0).clone()),
        "get_json_string" => (2..=2, strings::from_json),
        "get_json_int" | "get_json_double" => {
            (2..=2, |args| strings::from_json(args)?.number().map(Value::Number))
        }
        _ => return None,
    })
}

fn time(name: &str) -> Option<(RangeInclusive<usize>, Function)> {
    Some(match name {
        "now" | "current_timestamp" => (0..=1, |args| Ok(Value::Time(times::now(args)))),
        "curdate" | "current_date" => (0..=0, |args| Ok(Value::Time(times::now(args).date()))),
        "date" | "to_date" => (1..=1, |args| Ok(Value::Time(args.time(0)?.date()))),
        "year" => (1..=1, |args| times::part(args, |at| at.year())),
        "quarter" => (1..=1, |args| times::part(args, |at| (i16::from(at.month()) + 2) / 3)),
        "month" => (1..=1, |args| times::part(args, |at| at.month().into())),
        "day" | "dayofmonth" => (1..=1, |args| times::part(args, |at| at.day().into())),
        "dayofweek" => {
            (1..=1, |args| times::part(args, |at| at.weekday().to_sunday_one_offset().into()))
        }
        "dayofyear" => (1..=1, |args| times::part(args, |at| at.day_of_year())),
        "hour" => (1..=1, |args| times::part(args, |at| at.hour().into())),
        "minute" => (1..=1, |args| times::part(args, |at| at.minute().into())),
        "second" => (1..=1, |args| times::part(args, |at| at.second().into())),
        "interval" => (2..=2, times::interval),
        "date_add" | "adddate" | "days_add" => (2..=2, |args| times::shift(args, 1)),
        "date_sub" | "subdate" | "days_sub" => (2..=2, |args| times::shift(args, -1)),
        "datediff" => (2..=2, times::days_between),
        "date_trunc" => (2..=2, times::truncate),
        "from_unixtime" => (1..=2, |args| times::from_unix(args, 6)),
        "from_unixtime_ms" | "from_millisecond" => (1..=2, |args| times::from_unix(args, 3)),
        "unix_timestamp" => (0..=2, times::to_unix),
        "convert_tz" => (3..=3, times::convert_zone),
        "date_format" => (2..=2, |args| times::format(args.time(0)?, &args.text(1)?)),
        "str_to_date" => {
            (2..=2, |args| times::parse_with(&args.text(0)?, &args.text(1)?).map(Value::Time))
        }
        "str2date" => (2..=2, |args| {
            Ok(Value::Time(times::parse_with(&args.text(0)?, &args.text(1)?)?.date()))
        }),
        _ => return None,
    })
}

/// Compares the first argument with another.
fn holds(args: &Args<'_, '_>, other: usize, test: fn(Ordering) -> bool) -> Result<bool, Stop> {
    args.value(0)?.compare(args.value(other)?, args.inputs.rules).map(test)
}

/// NULL counts as false; a failure stays one.
fn is_true(truth: Result<bool, Stop>) -> Result<bool, Stop> {
    truth.or_else(|stop| if matches!(stop, Stop::Null) { Ok(false) } else { Err(stop) })
}

fn is_null(cell: &Cell<'_>) -> Result<bool, Stop> {
    is_true(cell.as_ref().map(|_| true).map_err(Stop::clone)).map(|is_present| !is_present)
}

/// AND and OR: one operand that is `decisive` settles it, whatever the others are.
pub(super) fn decided_by<'a>(
    decisive: bool,
    operands: impl IntoIterator<Item = Result<bool, Stop>>,
) -> Cell<'a> {
    let mut doubt = None;
    for operand in operands {
        match operand {
            Ok(truth) if truth == decisive => return Ok(Value::Bool(decisive)),
            Err(stop) if !matches!(doubt, Some(Stop::Failed(_))) => doubt = Some(stop),
            _ => {}
        }
    }
    doubt.map_or(Ok(Value::Bool(!decisive)), Err)
}

fn case<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let otherwise = args.count() - 1;
    for when in (1..otherwise).step_by(2) {
        if is_true(holds(args, when, Ordering::is_eq))? {
            return args.cell(when + 1).clone();
        }
    }
    args.cell(otherwise).clone()
}

/// In a lenient load, what would be stored as NULL counts as NULL here too.
fn first_present<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let counts = |cell: &&Cell<'_>| {
        cell.is_ok() || (args.inputs.rules.strict && !matches!(cell, Err(Stop::Null)))
    };
    (0..args.count()).map(|index| args.cell(index)).find(counts).cloned().unwrap_or(Err(Stop::Null))
}

fn extreme<'a>(args: &Args<'_, 'a>, wanted: Ordering) -> Cell<'a> {
    let mut best = args.value(0)?;
    for index in 1..args.count() {
        if args.value(index)?.compare(best, args.inputs.rules)? == wanted {
            best = args.value(index)?;
        }
    }
    Ok(best.clone())
}
