//! Matches a record's keys to columns, expecting each to follow the key that it last followed.

use foldhash::HashMap;

use super::scanner::{Scanned, Scanner};
use crate::plan::Field;
use crate::simd::Literal;

/// Spellings kept beyond one per field. Past that, a key is looked up each time it comes.
const SPARE_SPELLINGS: usize = 1024;
const SPELLING_LENGTH_MAX: usize = 2048;
/// Stands before each record's first key.
pub(super) const START: usize = 0;
/// Stands for the last key that there was no room to keep.
const UNKEPT: usize = 1;
/// The column that keeps unknown keys.
pub(super) const EXTRA: &str = "_extra";

/// What a key means.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Column(usize),
    /// A field that feeds no column.
    Dropped,
    /// It has the name of the column for unknown keys, and is kept like one of them.
    Extra,
    Unknown,
}

/// One way in which a key was written.
pub(super) struct Spelling {
    pub name: Box<[u8]>,
    pub target: Target,
    /// The key as it stood in the text, with its quotes and colon.
    written: Literal,
    follower: usize,
}

impl Spelling {
    fn new(name: &[u8], written: Literal, target: Target) -> Self {
        Self { name: name.into(), target, written, follower: START }
    }
}

pub(super) struct Keys {
    /// By name in lower case.
    fields: HashMap<String, Target>,
    spellings: Vec<Spelling>,
    by_written: HashMap<Box<[u8]>, usize>,
    unescaped: Vec<u8>,
}

impl Keys {
    pub fn new(fields: &[Field], keeps_unknown: bool) -> Self {
        let entry = |field: &Field| {
            (field.name.to_lowercase(), field.column.map_or(Target::Dropped, Target::Column))
        };
        let extra = keeps_unknown.then(|| (EXTRA.to_owned(), Target::Extra));
        Self {
            fields: fields.iter().map(entry).chain(extra).collect(),
            spellings: [START, UNKEPT]
                .map(|_| Spelling::new(b"", Literal::unmatched(), Target::Unknown))
                .into(),
            by_written: HashMap::default(),
            unescaped: Vec::new(),
        }
    }

    /// Gives a key that was unknown a column.
    pub fn add_field(&mut self, name: &str, column: usize) {
        let lower_case = name.to_lowercase();
        for spelling in
            self.spellings.iter_mut().filter(|each| matches!(each.target, Target::Unknown))
        {
            if String::from_utf8_lossy(&spelling.name).to_lowercase() == lower_case {
                spelling.target = Target::Column(column);
            }
        }
        self.fields.insert(lower_case, Target::Column(column));
    }

    #[inline(always)]
    pub fn get(&self, spelling: usize) -> &Spelling {
        &self.spellings[spelling]
    }

    /// Takes the key after the one spelled as `previous`, and returns its spelling.
    #[inline(always)]
    pub fn read(&mut self, scanner: &mut Scanner<'_>, previous: usize) -> Scanned<usize> {
        scanner.peek()?;
        let expected = self.spellings[previous].follower;
        if let Some(end) = self.spellings[expected].written.end_at(scanner.input, scanner.position)
        {
            scanner.position = end;
            return Ok(expected);
        }
        let found = self.look_up(scanner)?;
        self.spellings[previous].follower = found;
        Ok(found)
    }

    fn look_up(&mut self, scanner: &mut Scanner<'_>) -> Scanned<usize> {
        let start = scanner.position;
        let name = scanner.key(&mut self.unescaped)?;
        let written = &scanner.input[start..scanner.position];
        if let Some(&known) = self.by_written.get(written) {
            return Ok(known);
        }
        let lower_case = String::from_utf8_lossy(name).to_lowercase();
        let target = self.fields.get(&lower_case).copied().unwrap_or(Target::Unknown);
        if self.spellings.len() > self.fields.len() + SPARE_SPELLINGS
            || written.len() > SPELLING_LENGTH_MAX
        {
            self.spellings[UNKEPT] = Spelling::new(name, Literal::unmatched(), target);
            return Ok(UNKEPT);
        }
        self.by_written.insert(written.into(), self.spellings.len());
        self.spellings.push(Spelling::new(name, Literal::new(written), target));
        Ok(self.spellings.len() - 1)
    }

    /// Whether two spellings are surely the same key.
    pub fn is_same_key(&self, first: usize, second: usize) -> bool {
        first != UNKEPT && self.spellings[first].name == self.spellings[second].name
    }
}
