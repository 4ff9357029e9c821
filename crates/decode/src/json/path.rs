//! Paths into JSON, such as `$.a."b.c"[0]`, and a tree of them that is followed in one pass.

use super::scanner::{DEPTH_MAX, Scanned, Scanner};
use crate::column::Cause;

const MALFORMED: Cause = "a path is $, then any of .key, .\"key\", ['key'] and [index]";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Key(Vec<u8>),
    Index(usize),
}

pub(super) fn parse(path: &str) -> Result<Vec<Step>, Cause> {
    let path = path.trim();
    let with_dot = format!(".{path}");
    let mut rest = path.strip_prefix('$').unwrap_or(&with_dot);
    let mut steps = Vec::new();
    while !rest.is_empty() && rest != "." {
        let key = |(key, after): (&str, _)| (Step::Key(key.into()), after);
        let next = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"').map(key)
        } else if let Some(quoted) = rest.strip_prefix("['") {
            quoted.split_once("']").map(key)
        } else if let Some(index) = rest.strip_prefix('[').or(rest.strip_prefix(".[")) {
            index
                .split_once(']')
                .and_then(|(index, after)| Some((Step::Index(index.parse().ok()?), after)))
        } else {
            let bare = rest
                .strip_prefix('.')
                .map(|bare| bare.split_at(bare.find(['.', '[']).unwrap_or(bare.len())));
            bare.filter(|(key, _)| !key.is_empty() && *key != "*").map(key)
        };
        let (step, after) = next.filter(|_| steps.len() < DEPTH_MAX).ok_or(MALFORMED)?;
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

/// Paths that share their beginnings, each leading to a target.
#[derive(Default)]
pub(super) struct PathTree {
    targets: Vec<usize>,
    branches: Vec<(Step, PathTree)>,
}

impl PathTree {
    pub fn insert(&mut self, path: &[Step], target: usize) {
        let Some((step, rest)) = path.split_first() else { return self.targets.push(target) };
        let index =
            self.branches.iter().position(|(other, _)| other == step).unwrap_or_else(|| {
                self.branches.push((step.clone(), Self::default()));
                self.branches.len() - 1
            });
        self.branches[index].1.insert(rest, target);
    }

    /// Takes the next value, calling `found` with the scanner at each part that a path leads to.
    /// `found` takes that part.
    pub fn walk(
        &self,
        scanner: &mut Scanner<'_>,
        depth: usize,
        found: &mut impl FnMut(usize, &mut Scanner<'_>) -> Scanned<()>,
    ) -> Scanned<()> {
        let (first, start) = (scanner.peek()?, scanner.position);
        for &target in &self.targets {
            scanner.position = start;
            found(target, scanner)?;
        }
        if self.branches.is_empty() || !matches!(first, b'{' | b'[') {
            return if self.targets.is_empty() { scanner.skip_value(depth) } else { Ok(()) };
        }
        scanner.position = start + 1;
        let (close, mut unescaped) = (if first == b'{' { b'}' } else { b']' }, Vec::new());
        let (mut has_more, mut index) = (!scanner.eat(close)?, 0);
        while has_more {
            let key = if first == b'{' { Some(scanner.key(&mut unescaped)?) } else { None };
            match self.branches.iter().find(|(step, _)| step.leads_to(key, index)) {
                Some((_, branch)) => branch.walk(scanner, depth + 1, found)?,
                None => scanner.skip_value(depth + 1)?,
            }
            (has_more, index) = (scanner.goes_on(close)?, index + 1);
        }
        Ok(())
    }
}

impl Step {
    /// Whether it leads to the member with this key or, without one, the element with this index.
    pub fn leads_to(&self, key: Option<&[u8]>, index: usize) -> bool {
        match self {
            Self::Key(wanted) => key == Some(wanted),
            Self::Index(wanted) => key.is_none() && *wanted == index,
        }
    }
}

/// The value at `path`: a string's own text, anything else as JSON, and `None` for null or nothing.
pub(crate) fn extract(json: &str, path: &str) -> Result<Option<String>, Cause> {
    let (mut tree, mut value, input) = (PathTree::default(), None, format!("{json} "));
    tree.insert(&parse(path)?, 0);
    let walked =
        tree.walk(&mut Scanner { input: input.as_bytes(), position: 0 }, 0, &mut |_, scanner| {
            let mut scratch = Vec::new();
            let text = scanner
                .value_text(&mut scratch)?
                .map(|text| String::from_utf8_lossy(text).into_owned());
            value.get_or_insert(text);
            Ok(())
        });
    walked.map(|()| value.flatten()).map_err(|_| "not valid JSON")
}
