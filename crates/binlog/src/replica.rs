//! A replica's thread: one session with the source after another.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use millrace_core::lock;
use millrace_schema::TableName;

use crate::applier::{Memory, declare_stored_position, run_session};
use crate::control::Control;
use crate::copy::{Copies, Order};
use crate::destination::Bookmark;
use crate::error::{Error, Result};
use crate::source::Source;
use crate::{Destination, Settings, State, Status};

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(100);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(2);
/// For the end of the transaction that is being read.
const STOP_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Context {
    pub source: Source,
    pub destination: Box<dyn Destination>,
    pub copies: Copies,
    pub status: Arc<Mutex<Status>>,
    pub batch_interval: Duration,
    pub batch_size_max: usize,
}

/// Dropping it stops it, and blocks until it has.
pub struct Replica {
    control: Arc<Control>,
    status: Arc<Mutex<Status>>,
    thread: Option<JoinHandle<()>>,
}

impl Replica {
    /// `folder` is for its copies. A batch closes at `(interval, size)`, unless the settings say otherwise.
    pub fn start(
        settings: Settings,
        is_paused: bool,
        (interval, batch_size_max): (Duration, usize),
        folder: &Path,
        destination: Box<dyn Destination>,
    ) -> io::Result<Self> {
        let state = if is_paused { State::Paused } else { State::Connecting };
        let (control, status) = (
            Arc::<Control>::default(),
            Arc::new(Mutex::new(Status { state, ..Status::default() })),
        );
        let batch_interval = settings.batch_ms.map_or(interval, Duration::from_millis);
        let (source, copies) =
            (Source { settings: settings.into(), control: control.clone() }, Copies::open(folder)?);
        let context = Context {
            source,
            destination,
            copies,
            status: status.clone(),
            batch_interval,
            batch_size_max,
        };
        let thread = Builder::new().name("replica".into()).spawn(move || {
            // An error here is met again, and reported, by the first session.
            let _ = declare_stored_position(&context);
            if !is_paused {
                context.run();
            }
        })?;
        Ok(Self { control, status, thread: Some(thread) })
    }

    /// Never waits for the source.
    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }

    /// Lets several stop at the same time.
    pub fn ask_to_stop(&self) {
        self.control.ask_to_stop();
    }

    /// Blocks until the open batch is published or given up.
    pub fn stop(&self) {
        self.ask_to_stop();
        let started = Instant::now();
        while self.thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            if started.elapsed() > STOP_GRACE {
                self.control.interrupt();
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.stop();
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Context {
    fn run(&self) {
        let (mut memory, mut pause) = (Memory::default(), Duration::ZERO);
        let source = self.source.settings.source();
        while self.source.control.sleep(pause).is_ok() {
            // The client library panics at some malformed events, which must not stop the node.
            let session = catch_unwind(AssertUnwindSafe(|| run_session(self, &mut memory)));
            let error = match session.unwrap_or_else(|_| Err(Error::malformed("something"))) {
                _ if self.source.control.is_stopping() => return,
                Ok(()) => {
                    pause = Duration::ZERO;
                    continue;
                }
                Err(error) => error,
            };
            let (mut status, cause) = (lock(&self.status), error.to_string());
            let is_news = status.last_error.replace(cause.clone()).as_ref() != Some(&cause);
            status.lag_seconds = None;
            if let Error::Halt(_) = error {
                status.state = State::Halted;
                return tracing::error!(source, cause, "a replica has halted");
            } else if is_news {
                tracing::warn!(source, cause, "a replica will try again");
                pause = Duration::ZERO;
            }
            (status.state, pause) =
                (State::Connecting, (pause * 2).clamp(RETRY_PAUSE_MIN, RETRY_PAUSE_MAX));
        }
    }
}

/// Whether a replica with these settings could start now. Returns the names that its tables get.
pub fn check_source(settings: &Settings) -> Result<Vec<TableName>> {
    settings.check().map_err(Error::Halt)?;
    let source = Source { settings: settings.clone().into(), control: Arc::default() };
    let mut connection = source.connect()?;
    connection.check_requirements()?;
    let known = connection.databases()?;
    if let Some(name) = settings.databases.iter().find(|name| !known.contains(name)) {
        return Err(Error::Halt(format!(
            "the source has no database {name}, or {} may not read it",
            settings.user
        )));
    }
    let tables = connection.tables()?.into_iter().filter(|(_, holds_rows)| *holds_rows);
    let names = tables.map(|(name, _)| crate::definition::target_name(&name)).collect();
    // Only this shows whether the account may read the log.
    let newest = connection.span()?.newest;
    connection.into_stream(newest)?.0.next().map(|_| names)
}

/// Has a replica that is stopped copy these tables again, or all if there are none. They may be
/// named as they are here or on the source.
pub fn order_copies(
    folder: &Path,
    destination: &dyn Destination,
    tables: &[TableName],
) -> Result<()> {
    let copies = Copies::open(folder)?;
    let bookmarks = destination
        .tables()?
        .into_iter()
        .filter_map(|stored| serde_json::from_str::<Bookmark>(&stored.bookmark?).ok());
    let known: Vec<_> = bookmarks
        .map(|bookmark| bookmark.source)
        .chain(copies.orders()?.into_iter().map(|order| order.table))
        .collect();
    let names = |wanted: &TableName, source: &TableName| {
        wanted == source || *wanted == crate::definition::target_name(source)
    };
    if let Some(unknown) =
        tables.iter().find(|wanted| !known.iter().any(|source| names(wanted, source)))
    {
        return Err(Error::Halt(format!("the replica has no table {unknown}")));
    }
    let mut chosen = known
        .into_iter()
        .filter(|source| tables.is_empty() || tables.iter().any(|wanted| names(wanted, source)));
    Ok(chosen
        .try_for_each(|source| copies.put(&Order::new(source, "it was asked for".into(), None)))?)
}
