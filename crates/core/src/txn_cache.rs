//! One shard's slice of the transaction state cache, where waiting requests meet pushed states.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use foldhash::HashMap;

use crate::{TxnId, TxnState};

/// One request's claim on a cache entry. Give it back to [`TxnCache::unsubscribe`].
#[derive(Debug)]
pub struct Subscription {
    txn: TxnId,
    waker_index: usize,
}

struct Entry {
    state: TxnState,
    subscribers: usize,
    wakers: Vec<Option<Waker>>,
    last_use: u64,
}

/// An LRU cache of transaction states.
///
/// An entry with subscribers is never evicted and does not count toward the capacity; each is
/// paid for by a connection. A state pushed before anyone subscribes is kept.
pub struct TxnCache {
    capacity: usize,
    entries: HashMap<TxnId, Entry>,
    /// The entries without subscribers, by last use.
    evictable: BTreeMap<u64, TxnId>,
    uses: u64,
}

impl TxnCache {
    /// A cache that keeps up to `capacity` entries without subscribers.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: HashMap::default(), evictable: BTreeMap::new(), uses: 0 }
    }

    /// Adds a subscriber to `txn`, which is durable already.
    pub fn subscribe(&mut self, txn: TxnId) -> Subscription {
        let entry = self.take_for_use(txn);
        entry.subscribers += 1;
        entry.wakers.push(None);
        Subscription { txn, waker_index: entry.wakers.len() - 1 }
    }

    /// The state, once it is one to answer with. Until then `waker` is kept to be woken.
    pub fn poll_outcome(&mut self, subscription: &Subscription, waker: &Waker) -> Poll<TxnState> {
        let entry = self.subscribed(subscription);
        if entry.state.ends_wait() {
            return Poll::Ready(entry.state.clone());
        }
        entry.wakers[subscription.waker_index] = Some(waker.clone());
        Poll::Pending
    }

    /// Removes a subscriber.
    pub fn unsubscribe(&mut self, subscription: Subscription) {
        let entry = self.subscribed(&subscription);
        entry.wakers[subscription.waker_index] = None;
        entry.subscribers -= 1;
        self.finish_use(subscription.txn);
    }

    /// Takes a state pushed by the coordinator.
    pub fn handle_push(&mut self, txn: TxnId, state: TxnState) {
        let entry = self.take_for_use(txn);
        if !entry.state.is_final() {
            entry.state = state;
        }
        if entry.state.ends_wait() {
            entry.wakers.iter_mut().filter_map(Option::take).for_each(Waker::wake);
        }
        self.finish_use(txn);
    }

    /// Takes the answer to a poll. Unlike a push, it never creates an entry.
    pub fn handle_poll_result(&mut self, txn: TxnId, state: TxnState) {
        if self.entries.contains_key(&txn) {
            self.handle_push(txn, state);
        }
    }

    /// Whether someone still waits for news of `txn`.
    pub fn is_awaited(&self, txn: TxnId) -> bool {
        self.entries
            .get(&txn)
            .is_some_and(|entry| entry.subscribers > 0 && !entry.state.ends_wait())
    }

    /// The number of subscribers over all entries.
    pub fn subscriber_count(&self) -> usize {
        self.entries.values().map(|entry| entry.subscribers).sum()
    }

    fn subscribed(&mut self, subscription: &Subscription) -> &mut Entry {
        self.entries.get_mut(&subscription.txn).expect("an entry with subscribers is never evicted")
    }

    fn take_for_use(&mut self, txn: TxnId) -> &mut Entry {
        let entry = self.entries.entry(txn).or_insert_with(|| Entry {
            state: TxnState::Committed,
            subscribers: 0,
            wakers: Vec::new(),
            last_use: 0,
        });
        self.evictable.remove(&entry.last_use);
        entry
    }

    fn finish_use(&mut self, txn: TxnId) {
        let Some(entry) = self.entries.get_mut(&txn).filter(|entry| entry.subscribers == 0) else {
            return;
        };
        self.uses += 1;
        entry.last_use = self.uses;
        entry.wakers = Vec::new();
        self.evictable.insert(self.uses, txn);
        if self.evictable.len() > self.capacity
            && let Some((_, least_used)) = self.evictable.pop_first()
        {
            self.entries.remove(&least_used);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct WakeCount(AtomicUsize);

    impl Wake for WakeCount {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn outcome(cache: &mut TxnCache, txn: u64) -> Poll<TxnState> {
        let subscription = cache.subscribe(TxnId(txn));
        let outcome = cache.poll_outcome(&subscription, Waker::noop());
        cache.unsubscribe(subscription);
        outcome
    }

    #[test]
    fn one_push_wakes_every_subscriber_even_after_a_flood() {
        let mut cache = TxnCache::new(4);
        let wakes = Arc::new(WakeCount::default());
        let waker = Waker::from(wakes.clone());
        let waiting: Vec<_> = (0..1000).map(|_| cache.subscribe(TxnId(1))).collect();
        assert!(waiting.iter().all(|each| cache.poll_outcome(each, &waker).is_pending()));
        for other in 100..200 {
            cache.handle_push(TxnId(other), TxnState::Visible);
        }
        assert_eq!(cache.entries.len(), 5);
        cache.handle_poll_result(TxnId(1), TxnState::Committed);
        assert_eq!(wakes.0.load(Ordering::Relaxed), 0);
        cache.handle_push(TxnId(1), TxnState::Visible);
        assert_eq!(wakes.0.load(Ordering::Relaxed), 1000);
        assert_eq!(cache.poll_outcome(&waiting[0], &waker), Poll::Ready(TxnState::Visible));
        assert!(!cache.is_awaited(TxnId(1)));
    }

    #[test]
    fn an_early_push_is_kept_but_a_stray_poll_result_is_not() {
        let mut cache = TxnCache::new(4);
        cache.handle_push(TxnId(1), TxnState::Visible);
        cache.handle_poll_result(TxnId(2), TxnState::Visible);
        assert_eq!(outcome(&mut cache, 1), Poll::Ready(TxnState::Visible));
        assert_eq!(outcome(&mut cache, 2), Poll::Pending);
    }

    #[test]
    fn a_final_state_never_changes() {
        let mut cache = TxnCache::new(4);
        cache.handle_push(TxnId(1), TxnState::Stalled("disk".into()));
        cache.handle_push(TxnId(1), TxnState::Visible);
        cache.handle_poll_result(TxnId(1), TxnState::Committed);
        assert_eq!(outcome(&mut cache, 1), Poll::Ready(TxnState::Visible));
    }

    #[test]
    fn the_least_recently_used_entry_goes_first() {
        let mut cache = TxnCache::new(2);
        cache.handle_push(TxnId(1), TxnState::Visible);
        cache.handle_push(TxnId(2), TxnState::Visible);
        assert!(outcome(&mut cache, 1).is_ready());
        cache.handle_push(TxnId(3), TxnState::Visible);
        assert!(outcome(&mut cache, 1).is_ready());
        assert!(outcome(&mut cache, 2).is_pending());
    }
}
