//! What surrounds the records: outer arrays, and the objects on the way to `json_root`.
//!
//! It is followed a token at a time, so that only a record, never a document, must fit in memory.

use super::path::Step;
use super::scanner::{Expected, Scanned, Scanner, Stop};

/// What one step came upon.
pub(super) enum Found {
    /// The scanner is at a record. Take it, then call [`Envelope::leave_value`].
    Record,
    /// A document has ended without having the root.
    NoRoot,
    Structure,
}

#[derive(Clone, Copy, PartialEq)]
enum Items {
    Records,
    Documents,
    /// One of them is this step of the way to the root.
    OnPath(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    AfterComma,
    AfterItem,
}

/// An array or object that the parser is inside.
struct Frame {
    items: Items,
    close: u8,
    place: Place,
    index: usize,
}

pub(super) struct Envelope {
    root: Option<Vec<Step>>,
    takes_arrays: bool,
    frames: Vec<Frame>,
    has_found_root: bool,
}

impl Envelope {
    pub fn new(root: Option<Vec<Step>>, takes_arrays: bool) -> Self {
        Self { root, takes_arrays, frames: Vec::new(), has_found_root: false }
    }

    pub fn start(&mut self) {
        self.frames.clear();
    }

    pub fn is_at_top(&self) -> bool {
        self.frames.is_empty()
    }

    /// After a record: whether a comma comes before the next. `None` if more than that may.
    #[inline(always)]
    pub fn separates_by_commas(&self) -> Option<bool> {
        match self.frames.last() {
            Some(frame) => (frame.items == Items::Records).then_some(true),
            None => self.root.is_none().then_some(false),
        }
    }

    /// `first` is the next byte. After an error or [`Found::Record`], nothing has changed that
    /// would spoil taking the step again from the same place.
    #[inline(always)]
    pub fn step(&mut self, first: u8, scanner: &mut Scanner<'_>) -> Scanned<Found> {
        let Some(frame) = self.frames.last_mut() else {
            return match first {
                b'{' if self.root.is_none() => Ok(Found::Record),
                b'[' if self
                    .root
                    .as_ref()
                    .is_some_and(|root| matches!(root.first(), Some(Step::Key(_)))) =>
                {
                    Ok(self.open(Items::Documents, first, scanner))
                }
                b'{' | b'[' => self.enter(0, scanner),
                _ => Err(Stop::Expected(Expected::Record)),
            };
        };
        match (frame.place, frame.items) {
            (Place::AfterItem, _) if scanner.goes_on(frame.close)? => {
                (frame.place, frame.index) = (Place::AfterComma, frame.index + 1);
                Ok(Found::Structure)
            }
            (Place::AfterItem, _) => Ok(self.close()),
            (Place::Start, _) if scanner.eat(frame.close)? => Ok(self.close()),
            (_, Items::Records) => Ok(Found::Record),
            (_, Items::Documents) => self.enter(0, scanner),
            (_, Items::OnPath(level)) => {
                let mut unescaped = Vec::new();
                let key =
                    if frame.close == b'}' { Some(scanner.key(&mut unescaped)?) } else { None };
                if self.root.as_ref().is_some_and(|root| root[level].leads_to(key, frame.index)) {
                    return self.enter(level + 1, scanner);
                }
                scanner.skip_value(level + 1)?;
                self.leave_value();
                Ok(Found::Structure)
            }
        }
    }

    /// Starts on the value that `level` steps of the root's path lead to.
    fn enter(&mut self, level: usize, scanner: &mut Scanner<'_>) -> Scanned<Found> {
        let first = scanner.peek()?;
        let is_at_root = level == self.root.as_ref().map_or(0, Vec::len);
        self.has_found_root = is_at_root || (self.has_found_root && level > 0);
        match first {
            b'[' if is_at_root && self.takes_arrays => {
                Ok(self.open(Items::Records, first, scanner))
            }
            b'[' if is_at_root => Err(Stop::Expected(Expected::Record)),
            _ if is_at_root => Ok(Found::Record),
            b'{' | b'[' => Ok(self.open(Items::OnPath(level), first, scanner)),
            _ => {
                scanner.skip_value(level)?;
                self.leave_value();
                Ok(if level == 0 { Found::NoRoot } else { Found::Structure })
            }
        }
    }

    fn open(&mut self, items: Items, first: u8, scanner: &mut Scanner<'_>) -> Found {
        scanner.position += 1;
        let close = if first == b'{' { b'}' } else { b']' };
        self.frames.push(Frame { items, close, place: Place::Start, index: 0 });
        Found::Structure
    }

    fn close(&mut self) -> Found {
        let was_document = self.frames.pop().is_some_and(|frame| frame.items == Items::OnPath(0));
        self.leave_value();
        if was_document && !self.has_found_root { Found::NoRoot } else { Found::Structure }
    }

    #[inline(always)]
    pub fn leave_value(&mut self) {
        if let Some(frame) = self.frames.last_mut() {
            frame.place = Place::AfterItem;
        }
    }
}
