//! The edits that `binlog_row_value_options = PARTIAL_JSON` logs in place of a value.

use super::json::Json;
use crate::error::{Error, Result};
use crate::wire::Wire;

enum Edit {
    Replace(Json),
    Insert(Json),
    Remove,
}

enum Step {
    Key(String),
    Place(usize),
    /// So many before the last element.
    FromLast(usize),
}

pub(super) fn apply(json: &mut Json, edits: &[u8]) -> Result<()> {
    let mut wire = Wire(edits);
    while !wire.is_empty() {
        let (code, path) = (wire.byte()?, String::from_utf8_lossy(wire.packed_bytes()?));
        let edit = match code {
            0 => Edit::Replace(Json::parse(wire.packed_bytes()?)?),
            1 => Edit::Insert(Json::parse(wire.packed_bytes()?)?),
            2 => Edit::Remove,
            _ => return Err(Error::malformed("a JSON edit")),
        };
        let applied = steps(&path).and_then(|steps| edit.apply(json, &steps));
        applied.ok_or_else(|| {
            Error::NeedsCopy(format!("an edit of its JSON at {path:.100} cannot be followed"))
        })?;
    }
    Ok(())
}

fn steps(path: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let (step, after) = if rest.starts_with(".\"") {
            let mut keys = serde_json::Deserializer::from_str(&rest[1..]).into_iter();
            (Step::Key(keys.next()?.ok()?), &rest[1 + keys.byte_offset()..])
        } else if let Some(key) = rest.strip_prefix('.') {
            let (key, after) = key.split_at(key.find(['.', '[']).unwrap_or(key.len()));
            (Step::Key(key.into()), after)
        } else {
            let (place, after) = rest.strip_prefix('[')?.split_once(']')?;
            let step = match place.strip_prefix("last") {
                None => Step::Place(place.parse().ok()?),
                Some("") => Step::FromLast(0),
                Some(distance) => Step::FromLast(distance.strip_prefix('-')?.parse().ok()?),
            };
            (step, after)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

impl Step {
    /// `Err` has the place where it would be inserted.
    fn find_in(&self, json: &Json) -> Option<Result<usize, usize>> {
        Some(match (self, json) {
            (Self::Key(key), Json::Object(members)) => {
                members.binary_search_by_key(&(key.len(), key), |(each, _)| (each.len(), each))
            }
            (&Self::Place(place), Json::Array(all)) => {
                Some(place).filter(|&place| place < all.len()).ok_or(all.len())
            }
            (&Self::FromLast(distance), Json::Array(all)) => {
                all.len().checked_sub(distance.checked_add(1)?).ok_or(0)
            }
            _ => return None,
        })
    }

    fn follow<'a>(&self, json: &'a mut Json) -> Option<&'a mut Json> {
        match (self.find_in(json), json) {
            (Some(found), Json::Object(members)) => Some(&mut members[found.ok()?].1),
            (Some(found), Json::Array(elements)) => Some(&mut elements[found.ok()?]),
            // Any other value counts as an array of itself.
            (_, itself) => matches!(self, Self::Place(0) | Self::FromLast(0)).then_some(itself),
        }
    }
}

impl Edit {
    fn apply(self, root: &mut Json, steps: &[Step]) -> Option<()> {
        let follow =
            |json, steps: &[Step]| steps.iter().try_fold(json, |json, step| step.follow(json));
        if let Self::Replace(value) = self {
            return follow(root, steps).map(|json| *json = value);
        }
        let (last, others) = steps.split_last()?;
        let parent = follow(root, others)?;
        match (self, last.find_in(parent)?, parent, last) {
            (Self::Insert(value), Err(place), Json::Object(members), Step::Key(key)) => {
                members.insert(place, (key.clone(), value))
            }
            (Self::Insert(value), Ok(place) | Err(place), Json::Array(elements), _) => {
                elements.insert(place, value)
            }
            (Self::Remove, Ok(place), Json::Object(members), _) => drop(members.remove(place)),
            (Self::Remove, Ok(place), Json::Array(elements), _) => drop(elements.remove(place)),
            _ => return None,
        }
        Some(())
    }
}
