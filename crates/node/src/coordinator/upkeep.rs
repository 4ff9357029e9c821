//! Runs the chores of Delta tables beside their commits: routine ones, and those of statements.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use millrace_schema::Table;
use millrace_table::{Chore, DeltaTable, Pace, TableError};

use super::Coordinator;
use super::publisher::Publisher;
use crate::runtime::turns::{Turn, Turns};
use crate::runtime::{sleep, within};
use crate::sink::{SinkError, as_delta};

/// Between looks for work on a busy table.
const PAUSE: Duration = Duration::from_millis(50);
const TICK_MAX: Duration = Duration::from_secs(60);
const PLANNING_TURN_LENGTH_MAX: Duration = Duration::from_secs(1);
const CHORE_TURN_LENGTH_MAX: Duration = Duration::from_secs(60);

/// One table's.
pub(super) struct Chores {
    turns: Turns,
    /// Of the last turn.
    pace: RefCell<Arc<Pace>>,
    pub may_be_due: Cell<bool>,
    pub is_running: Cell<bool>,
}

/// The right to run a table's chores. Dropping it, as the end of the node does, stops them.
pub(super) struct ChoreTurn {
    pace: Arc<Pace>,
    _turn: Turn,
}

impl Default for Chores {
    fn default() -> Self {
        let (pace, may_be_due, is_running) = Default::default();
        Self { turns: Turns::new(1), pace, may_be_due, is_running }
    }
}

impl Chores {
    async fn take_turn(&self) -> ChoreTurn {
        let (_turn, pace) = (self.turns.take().await, Arc::<Pace>::default());
        self.pace.replace(pace.clone());
        ChoreTurn { pace, _turn }
    }

    /// For a statement, which somebody is waiting for.
    pub async fn take_hurried_turn(&self) -> ChoreTurn {
        self.hurry();
        let turn = self.take_turn().await;
        self.hurry();
        turn
    }

    pub fn hurry(&self) {
        self.pace.borrow().hurry();
    }

    pub fn cancel(&self) {
        self.pace.borrow().cancel();
    }
}

impl Drop for ChoreTurn {
    fn drop(&mut self) {
        self.pace.cancel();
    }
}

/// The node's large chores, of which only a few run at once.
pub(super) struct HeavyChores {
    turns: Turns,
    count_max: usize,
    /// Of those that run or wait.
    paces: RefCell<Vec<Arc<Pace>>>,
}

impl HeavyChores {
    pub fn new(count_max: usize) -> Self {
        Self { turns: Turns::new(count_max), count_max, paces: RefCell::default() }
    }

    /// No chore rests while another waits for it.
    async fn run<T>(&self, pace: &Arc<Pace>, chore: impl Future<Output = T>) -> T {
        if self.paces.borrow().len() >= self.count_max {
            self.paces.borrow().iter().for_each(|ahead| ahead.hurry());
        }
        self.paces.borrow_mut().push(pace.clone());
        let outcome = self.turns.run(CHORE_TURN_LENGTH_MAX, chore).await;
        self.paces.borrow_mut().retain(|other| !Arc::ptr_eq(other, pace));
        outcome
    }
}

/// What a look for routine work came to.
enum Round {
    Worked,
    /// Time alone may bring work.
    Waiting,
    AtRest,
}

impl Publisher {
    /// `None` if the table is in another sink.
    pub async fn with_delta<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut DeltaTable, &Arc<Table>) -> Result<T, TableError> + Send + 'static,
    ) -> Result<Option<T>, SinkError> {
        self.with_committer(|committer, table| {
            Ok(as_delta(committer).map(|delta| job(delta, table)).transpose()?)
        })
        .await
    }
}

impl Coordinator {
    /// Keeps the table healthy until it is dropped.
    pub(super) async fn tend(self: Rc<Self>, publisher: Rc<Publisher>) {
        let default_retention = self.context.config.retention();
        while !publisher.is_dropped.get() {
            let table = publisher.table();
            let retention = table.spec.properties.retention().unwrap_or(default_retention);
            let tick = TICK_MAX.min(retention / 8);
            let news = publisher
                .changed
                .until(|| publisher.is_dropped.get() || publisher.chores.may_be_due.get());
            match self.routine_round(&publisher, retention).await {
                Ok(None) => return,
                Ok(Some(Round::Worked)) => continue,
                Ok(Some(Round::Waiting)) => drop(within(tick, news).await),
                Ok(Some(Round::AtRest)) => news.await,
                Err(_) if publisher.is_dropped.get() => return,
                Err(error) => {
                    tracing::warn!(table = %table.spec.name, %error, "upkeep failed");
                    within(tick, publisher.changed.until(|| publisher.is_dropped.get())).await;
                }
            }
            sleep(PAUSE).await;
        }
    }

    async fn routine_round(
        &self,
        publisher: &Publisher,
        retention: Duration,
    ) -> Result<Option<Round>, SinkError> {
        let turn = publisher.chores.take_turn().await;
        publisher.chores.may_be_due.set(false);
        if publisher.stall.borrow().is_some() {
            return Ok(Some(Round::Waiting));
        }
        let plan = publisher.with_delta(move |delta, table| {
            Ok((
                delta.plan_chore(table, retention)?,
                delta.is_chore_overdue(),
                delta.is_at_rest(table),
            ))
        });
        Ok(match self.planning_turns.run(PLANNING_TURN_LENGTH_MAX, plan).await? {
            None => None,
            Some((None, _, is_at_rest)) => {
                Some(if is_at_rest { Round::AtRest } else { Round::Waiting })
            }
            Some((Some(chore), is_overdue, _)) => {
                if is_overdue {
                    turn.pace.hurry();
                }
                self.run_chores(publisher, &turn, [chore]).await.map(|()| Some(Round::Worked))?
            }
        })
    }

    pub(super) async fn run_chores(
        &self,
        publisher: &Publisher,
        turn: &ChoreTurn,
        chores: impl IntoIterator<Item = Chore>,
    ) -> Result<(), SinkError> {
        for chore in chores {
            let (is_heavy, pace) = (chore.is_heavy(), turn.pace.clone());
            let run = async {
                if publisher.is_dropped.get() {
                    return Err(TableError::Cancelled);
                }
                publisher.chores.is_running.set(true);
                let outcome = self.context.pool.run(move || chore.run(&pace)).await;
                publisher.chores.is_running.set(false);
                publisher.changed.notify();
                outcome
            };
            let outcome =
                if is_heavy { self.heavy_chores.run(&turn.pace, run).await? } else { run.await? };
            publisher.with_delta(|delta, table| delta.absorb(table, outcome)).await?;
        }
        Ok(())
    }
}
