//! Requests that wait for their rows to be visible: one push answers them all, a poll backs it up.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use millrace_core::{PollQueue, PollTarget, Push, Stamp, TableId, Txn, TxnCache, TxnId, TxnState};
use millrace_protocol::Message;

use super::Shard;
use crate::WaiterConfig;
use crate::load::Refusal;
use crate::messages::ToCoordinator;
use crate::runtime::condition::Condition;
use crate::runtime::{spawn, within};
use crate::status::Stage;

pub(super) const WAIT_IS_OVER: &str = "the timeout has passed";
const POLL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Waiters {
    cache: RefCell<TxnCache>,
    polls: RefCell<PollQueue>,
    polls_changed: Condition,
}

impl Waiters {
    pub fn new(config: &WaiterConfig) -> Self {
        Self {
            cache: RefCell::new(TxnCache::new(config.cache_entries)),
            polls: RefCell::new(PollQueue::new(Duration::from_millis(config.poll_interval_ms))),
            polls_changed: Condition::default(),
        }
    }

    pub fn settle(&self, txn: TxnId, state: TxnState) {
        self.cache.borrow_mut().handle_push(txn, state);
    }

    pub fn count(&self) -> usize {
        self.cache.borrow().subscriber_count()
    }
}

impl Shard {
    /// Waits for a durable write. Returns why it is not visible yet, if the wait ends before it is.
    pub(super) async fn await_visible(
        &self,
        table: TableId,
        joined: &Rc<Txn>,
        stamp: Stamp,
        give_up_at: Stamp,
    ) -> Result<Option<String>, Refusal> {
        loop {
            let txn = joined.holding(stamp);
            let state = self
                .await_txn(PollTarget { txn: txn.id, table, opened: txn.opened }, give_up_at)
                .await;
            if joined.holding(stamp).id != txn.id {
                continue;
            }
            return match state {
                TxnState::Visible => {
                    self.note_latency(Stage::Visible, stamp);
                    Ok(None)
                }
                TxnState::Aborted(reason) => Err(Refusal::NotFound(reason)),
                TxnState::Stalled(reason) => Ok(Some(reason)),
                _ => Ok(Some(WAIT_IS_OVER.into())),
            };
        }
    }

    async fn await_txn(&self, target: PollTarget, give_up_at: Stamp) -> TxnState {
        let Waiters { cache, polls, polls_changed } = &self.waiters;
        let (subscription, now) = (cache.borrow_mut().subscribe(target.txn), self.now());
        polls.borrow_mut().handle_subscribed(target, now);
        polls_changed.notify();
        let outcome =
            poll_fn(|context| cache.borrow_mut().poll_outcome(&subscription, context.waker()));
        let state = within(give_up_at.since(now), outcome).await;
        cache.borrow_mut().unsubscribe(subscription);
        state.unwrap_or(TxnState::Committed)
    }

    pub(super) fn handle_push(&self, frame: &[u8]) {
        match Message::decode(frame) {
            Ok(Message::TxnStateUpdate(Push { txn, state })) => {
                self.counters.borrow_mut().txn_state_pushes += 1;
                self.waiters.settle(txn, state);
            }
            other => tracing::warn!(?other, "ignoring a frame that is no transaction state"),
        }
    }

    pub(super) async fn run_polls(self: Rc<Self>) {
        let Waiters { cache, polls, polls_changed } = &self.waiters;
        loop {
            polls_changed.until_due(&self.context.clock, || polls.borrow().next_due()).await;
            let due = polls.borrow_mut().poll_due(self.now(), |txn| cache.borrow().is_awaited(txn));
            if let Some(target) = due {
                spawn(self.clone().poll(target));
            }
        }
    }

    async fn poll(self: Rc<Self>, target: PollTarget) {
        self.counters.borrow_mut().txn_state_polls += 1;
        let frame = Message::TxnStatePoll(target).encode();
        let answer = within(
            POLL_TIMEOUT,
            self.context.coordinator.call(|reply| ToCoordinator::Poll(frame, reply)),
        )
        .await;
        let state = match answer.and_then(Result::ok).as_deref().map(Message::decode) {
            Some(Ok(Message::TxnStateUpdate(Push { state, .. }))) => Some(state),
            _ => None,
        };
        let gives_up =
            self.waiters.polls.borrow_mut().handle_result(target, state.is_some(), self.now());
        self.waiters.polls_changed.notify();
        let silence =
            || gives_up.then(|| TxnState::Stalled("the coordinator does not answer".into()));
        if let Some(state) = state.or_else(silence) {
            self.waiters.cache.borrow_mut().handle_poll_result(target.txn, state);
        }
    }
}
