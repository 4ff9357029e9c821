//! Copies tables to the replica's folder, on a thread of its own, while the others follow the log.

mod chunks;
mod progress;
mod reading;
mod snapshot;

use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use millrace_core::lock;
use millrace_schema::TableName;

pub(crate) use self::progress::{Copies, Order, Progress};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::position::Position;
use crate::source::Source;
use crate::{Settings, Status};

/// After this long it starts no further table, so that those it has copied are published.
const ROUND_LENGTH: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Some tables being copied, one after another. Dropping it stops that.
pub(crate) struct Round {
    control: Arc<Control>,
    thread: Option<JoinHandle<Result<Outcome>>>,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub has_copied: bool,
    /// The source no longer has these.
    pub missing: Vec<TableName>,
}

struct Copier {
    source: Source,
    copies: Copies,
    status: Arc<Mutex<Status>>,
    undecided_from: Position,
}

impl Round {
    pub fn start(
        settings: Arc<Settings>,
        copies: Copies,
        status: Arc<Mutex<Status>>,
        undecided_from: Position,
    ) -> Result<Self> {
        let control = Arc::<Control>::default();
        let copier = Copier {
            source: Source { settings, control: control.clone() },
            copies,
            status,
            undecided_from,
        };
        let thread = Builder::new().name("replica-copy".into()).spawn(move || copier.run())?;
        Ok(Self { control, thread: Some(thread) })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn join(mut self) -> Result<Outcome> {
        let thread = self.thread.take().expect("it is joined once");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Round {
    fn drop(&mut self) {
        self.control.interrupt();
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Copier {
    fn run(self) -> Result<Outcome> {
        let (started, mut outcome) = (Instant::now(), Outcome::default());
        let mut orders = self.copies.orders()?;
        orders.retain(|order| !order.is_finished());
        orders.sort_by_key(|order| (order.progress.is_none(), order.table.clone()));
        for order in orders {
            let table = order.table.clone();
            match self.copy(order).map_err(|error| error.about(format_args!("copying {table}"))) {
                Ok(true) => outcome.has_copied = true,
                Ok(false) => outcome.missing.push(table),
                Err(Error::Passing(cause) | Error::NeedsCopy(cause)) => {
                    self.source.control.check()?;
                    tracing::warn!(cause, "a copy will be tried again");
                    lock(&self.status).last_error = Some(cause);
                    self.source.control.sleep(RETRY_PAUSE)?;
                }
                Err(error) => return Err(error),
            }
            if outcome.has_copied && started.elapsed() > ROUND_LENGTH {
                break;
            }
        }
        Ok(outcome)
    }
}
