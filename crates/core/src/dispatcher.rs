//! Pushes transaction states to shards, as a best effort.
//!
//! Nothing is stored or remembered once a push is sent or given up: polls cover every loss.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Stamp, TxnId, TxnState};

/// Past this many waiting retries, a failed push is dropped at once.
const RETRIES_QUEUED_MAX: usize = 4096;

/// How hard the dispatcher tries.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    /// Attempts per push, the first included. With none, waiters rely on polls alone.
    pub attempts: u32,
    /// The pause between attempts.
    pub interval: Duration,
}

/// A state on its way to the shard that owns the transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Push {
    /// The transaction.
    pub txn: TxnId,
    /// Its new state.
    pub state: TxnState,
}

/// Decides when each push is attempted.
pub struct Dispatcher {
    policy: RetryPolicy,
    /// Due time and attempts made, in order of time.
    retries: VecDeque<(Stamp, u32, Push)>,
    sent: u64,
    dropped: u64,
}

impl Dispatcher {
    /// A dispatcher with nothing to send.
    pub fn new(policy: RetryPolicy) -> Self {
        Self { policy, retries: VecDeque::new(), sent: 0, dropped: 0 }
    }

    /// Makes the first attempt. `send` says whether the shard took the push.
    pub fn dispatch(&mut self, push: Push, now: Stamp, send: impl FnOnce(&Push) -> bool) {
        self.attempt(push, 0, now, send);
    }

    /// When [`Self::retry_due`] is next worth calling.
    pub fn next_due(&self) -> Option<Stamp> {
        self.retries.front().map(|&(due, ..)| due)
    }

    /// Attempts again each push whose pause is over.
    pub fn retry_due(&mut self, now: Stamp, mut send: impl FnMut(&Push) -> bool) {
        while self.next_due().is_some_and(|due| due <= now)
            && let Some((_, made, push)) = self.retries.pop_front()
        {
            self.attempt(push, made, now, &mut send);
        }
    }

    fn attempt(&mut self, push: Push, made: u32, now: Stamp, send: impl FnOnce(&Push) -> bool) {
        if made < self.policy.attempts && send(&push) {
            self.sent += 1;
        } else if made + 1 < self.policy.attempts && self.retries.len() < RETRIES_QUEUED_MAX {
            self.retries.push_back((now + self.policy.interval, made + 1, push));
        } else {
            self.dropped += 1;
        }
    }

    /// Pushes that a shard took.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Pushes given up.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times of all attempts, and the sent and dropped counts.
    fn run(attempts: u32, shard_is_back_at: u64) -> (Vec<u64>, u64, u64) {
        let policy = RetryPolicy { attempts, interval: Duration::from_nanos(10) };
        let mut dispatcher = Dispatcher::new(policy);
        let mut times = Vec::new();
        let mut send = |now| {
            times.push(now);
            now >= shard_is_back_at
        };
        dispatcher
            .dispatch(Push { txn: TxnId(1), state: TxnState::Visible }, Stamp(0), |_| send(0));
        for now in 0..100 {
            dispatcher.retry_due(Stamp(now), |_| send(now));
        }
        (times, dispatcher.sent(), dispatcher.dropped())
    }

    #[test]
    fn a_push_is_sent_once_and_retried_only_within_its_limit() {
        assert_eq!(run(4, 0), (vec![0], 1, 0));
        assert_eq!(run(4, 15), (vec![0, 10, 20], 1, 0));
        assert_eq!(run(4, 99), (vec![0, 10, 20, 30], 0, 1));
        assert_eq!(run(0, 0), (vec![], 0, 1));
    }
}
