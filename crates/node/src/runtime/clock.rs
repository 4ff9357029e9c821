//! The node's one clock.

use std::time::{Duration, Instant};

use millrace_core::Stamp;
use millrace_machine::machine;

/// Wall-clock time at start-up plus monotonic time since. All cores read the same time without
/// sharing a counter, and a step of the system's clock cannot turn it back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    start: Stamp,
    started: Instant,
}

pub(crate) fn wall_time() -> Stamp {
    machine().wall_time().into()
}

impl Clock {
    /// A clock that only shows times after `floor`, the last stamp of any earlier run.
    pub fn starting_after(floor: Stamp) -> Self {
        Self { start: wall_time().max(floor + Duration::from_millis(1)), started: machine().now() }
    }

    pub fn now(&self) -> Stamp {
        self.start + self.uptime()
    }

    pub fn uptime(&self) -> Duration {
        machine().since(self.started)
    }
}
