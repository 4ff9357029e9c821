//! One session with the source's log, as a state machine.
//!
//! ```text
//!            GTID                 BEGIN, XA START
//! between ─────────▶ announced ────────────────────▶ transaction ◀─┐ rows, savepoints
//!  ▲  ▲                  │ DDL, XA COMMIT, XA ROLLBACK   │    └────┘
//!  │  └──────────────────┘                               │ COMMIT, ROLLBACK, XA PREPARE
//!  └─────────────────────────────────────────────────────┘
//! ```
//!
//! The position moves, and a batch closes, only on the way back to *between*. Any error ends the
//! session and drops its open batch, which the next session reads again.

mod ddl;
mod follower;
mod groups;
mod held;
mod members;
mod publishing;
mod rows;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use millrace_core::{TableId, lock};

use self::groups::Group;
use self::held::Held;
use self::members::Members;
pub(crate) use self::members::declare_stored_position;
use self::rows::Mapping;
use crate::copy::Round;
use crate::destination::Reached;
use crate::error::{Error, Result};
use crate::position::{Coordinates, Position};
use crate::replica::Context;
use crate::source::{Arrival, Stream};
use crate::sql::Dialect;
use crate::{State, Status};

/// How often a table without changes stores the position, so that a restart need not go far back.
const IDLE_TABLE_INTERVAL: Duration = Duration::from_secs(60);
const COMMIT_LAG: Duration = Duration::from_secs(1);

/// What one session leaves to the next.
#[derive(Default)]
pub(crate) struct Memory {
    /// Tables without changes are further than they have stored.
    reached: HashMap<TableId, Rc<Reached>>,
    /// The last good position before a halt, which the batch that had it did not live to publish.
    last_good: Option<Position>,
}

pub(crate) struct Applier<'a> {
    context: &'a Context,
    memory: &'a mut Memory,
    dialect: Dialect,
    utf8_collations: Vec<u16>,
    members: Members<'a>,
    stream: Stream,
    /// `None` between groups.
    group: Option<Group>,
    groups_begun: u64,
    /// After the last whole group, in both terms.
    position: Position,
    boundary: Coordinates,
    mappings: HashMap<u64, Rc<Mapping>>,
    /// Prepared XA transactions by id, each with the position before it and its place among groups.
    undecided: BTreeMap<String, (Held, Position, u64)>,
    batch: Batch,
    copy_round: Option<Round>,
    has_copies_to_take_in: bool,
    idle_tables_due: Instant,
}

/// The groups since the last commit.
struct Batch {
    opened: Instant,
    has_moved: bool,
    /// Of its events.
    size: usize,
    /// Added since the tables' memory was last counted.
    uncounted_size: usize,
    transactions: u64,
    row_changes: u64,
    /// Of its last group, unless the source has said since that it has no other.
    behind_since: Option<u32>,
}

impl Batch {
    fn open() -> Self {
        let (has_moved, size, uncounted_size, transactions, row_changes, behind_since) =
            Default::default();
        Self {
            opened: Instant::now(),
            has_moved,
            size,
            uncounted_size,
            transactions,
            row_changes,
            behind_since,
        }
    }
}

/// Returns `Ok` when there is reason to start another at once.
pub(crate) fn run_session(context: &Context, memory: &mut Memory) -> Result<()> {
    let mut applier = match Applier::connect(context, memory) {
        // The source sends a transaction a moment before it counts it as executed.
        Err(Error::Halt(_)) => context
            .source
            .control
            .sleep(COMMIT_LAG)
            .and_then(|()| Applier::connect(context, memory)),
        connected => connected,
    }?;
    match applier.run() {
        Err(Error::Halt(_))
            if applier.batch.has_moved
                && applier.memory.last_good.as_ref() != Some(&applier.position) =>
        {
            applier.memory.last_good = Some(applier.position.clone());
            Ok(())
        }
        outcome => outcome,
    }
}

impl<'a> Applier<'a> {
    fn connect(context: &'a Context, memory: &'a mut Memory) -> Result<Self> {
        let mut connection = context.source.connect()?;
        connection.check_requirements()?;
        let (members, from) = Members::gather(context, memory, &mut connection)?;
        let (dialect, utf8_collations) = (connection.dialect, connection.utf8_collations()?);
        lock(&context.status).log_retention_seconds = connection.log_retention_seconds();
        let (stream, position) = connection.into_stream(from)?;
        Ok(Self {
            context,
            memory,
            dialect,
            utf8_collations,
            members,
            boundary: stream.end.clone(),
            stream,
            group: None,
            groups_begun: 0,
            position,
            mappings: HashMap::default(),
            undecided: BTreeMap::new(),
            batch: Batch { has_moved: true, ..Batch::open() },
            copy_round: None,
            has_copies_to_take_in: false,
            idle_tables_due: Instant::now() + IDLE_TABLE_INTERVAL,
        })
    }

    fn run(&mut self) -> Result<()> {
        loop {
            match self.stream.next()? {
                Arrival::Start(start) => self.begin_group(start)?,
                Arrival::Events(events) => {
                    events.for_each(|code, data| self.handle_event(code, data))?
                }
                Arrival::NewFile if self.group.is_some() => {
                    return Err(Error::malformed("a transaction without an end"));
                }
                Arrival::NewFile
                    if self.boundary.file.is_empty()
                        || self.boundary.file == self.stream.end.file => {}
                // The last file may be purged at any time now.
                Arrival::NewFile => self.idle_tables_due = Instant::now(),
                Arrival::Heartbeat => self.handle_heartbeat(),
            }
            if self.group.is_none() && self.between_groups()? {
                return Ok(());
            }
        }
    }

    fn handle_heartbeat(&mut self) {
        if self.group.is_none() && self.batch.behind_since.take().is_none() && !self.batch.has_moved
        {
            lock(&self.context.status).lag_seconds = Some(0);
        }
    }

    /// Returns whether the session is to end, so that the next can take in new copies.
    fn between_groups(&mut self) -> Result<bool> {
        if self.boundary != self.stream.end {
            self.pass(&crate::position::Gtid::Anonymous);
        }
        let (now, is_stopping) = (Instant::now(), self.context.source.control.is_stopping());
        if is_stopping {
            self.idle_tables_due = now;
        }
        let has_copies = self.tend_copies()?;
        let Context { batch_interval, batch_size_max, .. } = *self.context;
        let is_due = self.batch.has_moved && now >= self.batch.opened + batch_interval
            || self.batch.size >= batch_size_max
            || now >= self.idle_tables_due
            || self.members.has_copy_ready_at(&self.boundary)
            || self.batch.has_moved && self.memory.last_good.as_ref() == Some(&self.position);
        if is_due || has_copies {
            self.publish()?;
        }
        if is_stopping { Err(Error::Stopped) } else { Ok(has_copies) }
    }

    /// Returns whether there are finished copies to take in.
    fn tend_copies(&mut self) -> Result<bool> {
        if let Some(round) = self.copy_round.take_if(|round| round.is_finished()) {
            // With no batch open, the session's end is not taken for an event's fault.
            let outcome = round.join().or_else(|error| self.publish().and(Err(error)))?;
            // DDL may have brought a missing table back meanwhile, which only a new listing shows.
            self.has_copies_to_take_in = outcome.has_copied || !outcome.missing.is_empty();
            outcome.missing.iter().try_for_each(|name| self.members.remove(name))?;
        }
        if self.copy_round.is_none() && !self.has_copies_to_take_in && self.members.awaits_copies()
        {
            let Context { source, copies, status, .. } = self.context;
            let from = self.reached().read_from().clone();
            self.copy_round =
                Some(Round::start(source.settings.clone(), copies.clone(), status.clone(), from)?);
        }
        // Going back in the log would undo the way that earlier copies have come.
        Ok(self.has_copies_to_take_in && !self.members.has_copies_catching_up())
    }
}

impl Status {
    fn handle_copies_changed(&mut self) {
        self.state = if self.copies.is_empty() { State::Following } else { State::Copying };
    }
}
