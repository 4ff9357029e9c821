//! How hard a chore may work.
//!
//! It rests by itself rather than run at a low priority, because a thread cannot take its priority
//! back when the work turns urgent.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use millrace_machine::machine;

use crate::TableError;

const SHIFT: Duration = Duration::from_millis(10);
/// So a chore takes at most a quarter of a core.
const REST: Duration = Duration::from_millis(30);

/// Set by whoever waits for a chore, from another thread. By default the chore is in no hurry.
#[derive(Debug, Default)]
pub struct Pace {
    is_hurried: AtomicBool,
    is_cancelled: AtomicBool,
}

impl Pace {
    /// The chore is to rest no more.
    pub fn hurry(&self) {
        self.is_hurried.store(true, Ordering::Relaxed);
    }

    /// The chore is to fail at its next step.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

/// The chore's side. Without a pace, it never rests.
pub(crate) struct Pacer<'a> {
    pace: Option<&'a Pace>,
    shift_began: Instant,
}

impl<'a> Pacer<'a> {
    pub fn new(pace: Option<&'a Pace>) -> Self {
        Self { pace, shift_began: machine().now() }
    }

    /// To be called every few milliseconds of work.
    pub fn step(&mut self) -> Result<(), TableError> {
        let Some(Pace { is_hurried, is_cancelled }) = self.pace else { return Ok(()) };
        if machine().since(self.shift_began) >= SHIFT && !is_hurried.load(Ordering::Relaxed) {
            std::thread::sleep(REST);
            self.shift_began = machine().now();
        }
        if is_cancelled.load(Ordering::Relaxed) { Err(TableError::Cancelled) } else { Ok(()) }
    }
}
