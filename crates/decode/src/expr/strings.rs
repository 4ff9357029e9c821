//! Strings in expressions. Positions count characters from 1, and from the end if negative.

use super::Args;
use super::value::{Cell, Stop, Value, fail};
use crate::ROW_SIZE_MAX;
use crate::json::extract;

pub(super) fn text<'a>(text: impl Into<String>) -> Cell<'a> {
    Ok(Value::Text(text.into().into()))
}

/// Checked before the text is made.
fn check_size(size: usize) -> Result<(), Stop> {
    if size <= ROW_SIZE_MAX {
        Ok(())
    } else {
        Err(fail(size, "the result has more bytes than a row may"))
    }
}

fn count(args: &Args<'_, '_>, index: usize) -> Result<usize, Stop> {
    Ok(args.integer(index)?.max(0) as usize)
}

pub(super) fn join<'a>(parts: &[std::borrow::Cow<'_, str>], separator: &str) -> Cell<'a> {
    check_size(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    text(parts.join(separator))
}

pub(super) fn join_present<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let present = (1..args.count())
        .map(|index| args.text(index))
        .filter(|part| !matches!(part, Err(Stop::Null)));
    join(&present.collect::<Result<Vec<_>, _>>()?, &args.text(0)?)
}

pub(super) fn substring<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (whole, position) = (args.text(0)?, args.integer(1)?);
    let length = if args.count() > 2 { count(args, 2)? } else { usize::MAX };
    let skipped = match position {
        1.. => Some(position as usize - 1),
        0 => None,
        _ => whole.chars().count().checked_sub(position.unsigned_abs() as usize),
    };
    text(whole.chars().skip(skipped.unwrap_or(usize::MAX)).take(length).collect::<String>())
}

pub(super) fn left<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    text(args.text(0)?.chars().take(count(args, 1)?).collect::<String>())
}

pub(super) fn right<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let whole = args.text(0)?;
    text(
        whole
            .chars()
            .skip(whole.chars().count().saturating_sub(count(args, 1)?))
            .collect::<String>(),
    )
}

/// Drops spaces, or the characters of a second argument.
pub(super) fn trim<'a>(args: &Args<'_, 'a>, from_start: bool, from_end: bool) -> Cell<'a> {
    let (whole, unwanted) =
        (args.text(0)?, if args.count() > 1 { args.text(1)? } else { " ".into() });
    let is_unwanted = |letter| unwanted.contains(letter);
    let rest = if from_start { whole.trim_start_matches(is_unwanted) } else { &whole };
    text(if from_end { rest.trim_end_matches(is_unwanted) } else { rest })
}

pub(super) fn replace<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (whole, old, new) = (args.text(0)?, args.text(1)?, args.text(2)?);
    if old.is_empty() {
        return text(whole);
    }
    check_size(whole.len() + whole.matches(&*old).count() * new.len().saturating_sub(old.len()))?;
    text(whole.replace(&*old, &new))
}

/// A part that is not there is NULL.
pub(super) fn split_part<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (whole, separator, position) = (args.text(0)?, args.text(1)?, args.integer(2)?);
    let index = (position.unsigned_abs() as usize)
        .checked_sub(1)
        .filter(|_| !separator.is_empty())
        .ok_or(Stop::Null)?;
    let part = if position > 0 {
        whole.split(&*separator).nth(index)
    } else {
        whole.rsplit(&*separator).nth(index)
    };
    text(part.ok_or(Stop::Null)?)
}

pub(super) fn pad<'a>(args: &Args<'_, 'a>, is_at_start: bool) -> Cell<'a> {
    let (whole, length) = (args.text(0)?, count(args, 1)?);
    let filler = if args.count() > 2 { args.text(2)? } else { " ".into() };
    check_size(length)?;
    let kept: String = whole.chars().take(length).collect();
    let padding: String = filler.chars().cycle().take(length - kept.chars().count()).collect();
    text(if is_at_start { padding + &kept } else { kept + &padding })
}

pub(super) fn position<'a>(whole: &str, part: &str) -> Cell<'a> {
    Ok(Value::integer(whole.find(part).map_or(0, |at| whole[..at].chars().count() as i64 + 1)))
}

/// `%` is any run of characters, `_` is any one, and a backslash makes the next ordinary.
pub(super) fn like<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (whole, pattern) = (args.text(0)?, args.text(1)?);
    let (mut rest, mut wanted) = (whole.chars(), pattern.chars());
    // Only the last `%` ever needs to take more, so matching is never exponential.
    let mut retry: Option<(std::str::Chars<'_>, std::str::Chars<'_>)> = None;
    loop {
        let is_match = match wanted.next() {
            Some('%') => {
                retry = Some((rest.clone(), wanted.clone()));
                true
            }
            Some('_') => rest.next().is_some(),
            Some('\\') => rest.next() == wanted.next().or(Some('\\')),
            Some(letter) => rest.next() == Some(letter),
            None if rest.as_str().is_empty() => return Ok(Value::Bool(true)),
            None => false,
        };
        if !is_match {
            let Some((from, after)) =
                retry.as_mut().and_then(|(from, after)| from.next().map(|_| (from, after)))
            else {
                return Ok(Value::Bool(false));
            };
            (rest, wanted) = (from.clone(), after.clone());
        }
    }
}

/// The text of the value at a path in a JSON text.
pub(super) fn from_json<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (json, path) = (args.text(0)?, args.text(1)?);
    text(extract(&json, &path).map_err(|cause| fail(&json, cause))?.ok_or(Stop::Null)?)
}
