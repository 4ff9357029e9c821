//! A pool of memory that tables share without one starving the rest.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use crate::TableId;

/// Counts bytes by table and queues those who must wait, each known by a `W`.
///
/// A table may hold only as much as it leaves free. So one table gets half of the pool, and
/// however many are stuck, there is room for the next. Each table's waiters go in order.
pub struct Budget<W> {
    limit: usize,
    used: usize,
    held: HashMap<TableId, usize>,
    /// The part of `held` that does not count against the limit. It is given back first.
    excess: HashMap<TableId, usize>,
    waiting: BTreeMap<TableId, VecDeque<(usize, W)>>,
}

impl<W> Budget<W> {
    /// A pool of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            used: 0,
            held: HashMap::default(),
            excess: HashMap::default(),
            waiting: BTreeMap::new(),
        }
    }

    /// Takes `bytes` for `table` if that is fair and nobody of that table is ahead.
    #[must_use]
    pub fn try_take(&mut self, table: TableId, bytes: usize) -> bool {
        let granted = !self.waiting.contains_key(&table) && self.fits(table, bytes);
        if granted {
            self.force_take(table, bytes);
        }
        granted
    }

    /// Takes `bytes` whatever the limit, for memory that is in use already.
    pub fn force_take(&mut self, table: TableId, bytes: usize) {
        self.used += bytes;
        *self.held.entry(table).or_default() += bytes;
    }

    /// Makes the pool larger by what one table holds beyond its half, as it may after a restart
    /// with fewer shards. Otherwise that table would shut out all others.
    pub fn make_room_for_excess(&mut self) {
        self.excess = self
            .held
            .iter()
            .map(|(&table, &held)| (table, held.saturating_sub(self.limit / 2)))
            .collect();
        self.excess.retain(|_, excess| *excess > 0);
    }

    /// Queues a waiter, to be returned by [`Self::poll_granted`].
    pub fn enqueue(&mut self, table: TableId, bytes: usize, waiter: W) {
        self.waiting.entry(table).or_default().push_back((bytes, waiter));
    }

    /// Removes the waiters at the head of `table`'s queue that have given up.
    pub fn purge(&mut self, table: TableId, has_given_up: impl Fn(&W) -> bool) {
        while self.waiting.get(&table).is_some_and(|queue| has_given_up(&queue[0].1)) {
            self.dequeue(table);
        }
    }

    /// Gives bytes back. Call [`Self::poll_granted`] afterwards.
    pub fn release(&mut self, table: TableId, bytes: usize) {
        self.used -= bytes;
        if let Some(excess) = self.excess.remove(&table).filter(|&excess| excess > bytes) {
            self.excess.insert(table, excess - bytes);
        }
        let held = self.held.entry(table).or_default();
        *held -= bytes;
        if *held == 0 {
            self.held.remove(&table);
        }
    }

    /// The next waiter whose bytes are now taken for it. The table that holds least goes first.
    pub fn poll_granted(&mut self) -> Option<(TableId, usize, W)> {
        let ready = self.waiting.iter().filter(|&(&table, queue)| self.fits(table, queue[0].0));
        let table = ready.map(|(&table, _)| table).min_by_key(|&table| self.held_by(table))?;
        let (bytes, waiter) = self.dequeue(table)?;
        self.force_take(table, bytes);
        Some((table, bytes, waiter))
    }

    fn dequeue(&mut self, table: TableId) -> Option<(usize, W)> {
        let queue = self.waiting.get_mut(&table)?;
        let head = queue.pop_front();
        if queue.is_empty() {
            self.waiting.remove(&table);
        }
        head
    }

    fn fits(&self, table: TableId, bytes: usize) -> bool {
        let free_after =
            (self.limit + self.excess.values().sum::<usize>()).checked_sub(self.used + bytes);
        match self.held_by(table) {
            0 => free_after.is_some(),
            held => free_after.is_some_and(|free| held + bytes <= free),
        }
    }

    /// The bytes that `table` holds.
    pub fn held_by(&self, table: TableId) -> usize {
        self.held.get(&table).copied().unwrap_or(0)
    }

    /// The bytes that all tables hold.
    pub fn used(&self) -> usize {
        self.used
    }

    /// The size of the pool.
    pub fn limit(&self) -> usize {
        self.limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(budget: &mut Budget<u32>, table: u128) -> usize {
        while budget.try_take(TableId::from_u128(table), 1) {}
        budget.held_by(TableId::from_u128(table))
    }

    #[test]
    fn stuck_tables_leave_room_for_the_next() {
        let mut budget = Budget::new(1024);
        assert_eq!([1, 2, 3, 4].map(|table| fill(&mut budget, table)), [512, 256, 128, 64]);
    }

    #[test]
    fn a_table_that_starts_over_its_share_shuts_out_only_itself() {
        let mut budget = Budget::new(1024);
        budget.force_take(TableId::from_u128(1), 4000);
        budget.make_room_for_excess();
        assert_eq!([1, 2].map(|table| fill(&mut budget, table)), [4000, 256]);
        budget.release(TableId::from_u128(1), 4000);
        assert_eq!(fill(&mut budget, 1), 384);
    }

    #[test]
    fn waiters_of_a_table_go_in_order_and_hold_up_no_other_table() {
        let (full, other) = (TableId::from_u128(1), TableId::from_u128(2));
        let mut budget = Budget::new(100);
        fill(&mut budget, 1);
        for (bytes, waiter) in [(40, 0), (20, 1), (1, 2)] {
            budget.enqueue(full, bytes, waiter);
        }
        budget.purge(full, |&waiter| waiter == 0);
        budget.release(full, 10);
        assert_eq!(budget.poll_granted(), None);
        assert!(!budget.try_take(full, 1));
        assert!(budget.try_take(other, 5));
        budget.release(full, 40);
        assert_eq!(budget.poll_granted(), Some((full, 20, 1)));
        assert_eq!(budget.poll_granted(), Some((full, 1, 2)));
        assert_eq!(budget.used(), 26);
    }

    #[test]
    fn random_use_stays_within_the_limit_and_serves_everyone() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut budget = Budget::new(1000);
            let (mut taken, mut served) = (Vec::new(), 0);
            for asked in 0..200 {
                let (table, bytes) = (TableId::from_u128(random.u128(0..5)), random.usize(1..400));
                budget.enqueue(table, bytes, asked);
            }
            loop {
                while let Some((table, bytes, _)) = budget.poll_granted() {
                    taken.push((table, bytes));
                    served += 1;
                }
                assert!(budget.used() <= 1000, "seed {seed}");
                if taken.is_empty() {
                    break;
                }
                let (table, bytes) = taken.swap_remove(random.usize(..taken.len()));
                budget.release(table, bytes);
            }
            assert_eq!((served, budget.used()), (200, 0), "seed {seed}");
        }
    }
}
