//! The order in which one batch of mutations goes to another site.
//!
//! Mutations are queued by the hash of their key. A group has one request in flight, so a key's
//! mutations arrive in order, while the groups hide each other's round trips.

use std::collections::{HashMap, VecDeque};

/// The group of a key's hash, among so many.
pub fn group_of(key_hash: u64, group_count: usize) -> usize {
    (key_hash % group_count as u64) as usize
}

/// One batch, from its first request until all are confirmed. It knows nothing about `M`.
pub struct ShippingQueues<M> {
    groups: Vec<VecDeque<M>>,
    /// Groups with a mutation to send and none in flight.
    ready: VecDeque<usize>,
    /// The group of each unconfirmed request.
    in_flight: HashMap<u64, usize>,
}

impl<M> ShippingQueues<M> {
    /// Each mutation comes with the hash of its key.
    pub fn new(group_count: usize, batch: impl IntoIterator<Item = (u64, M)>) -> Self {
        let mut groups: Vec<_> = (0..group_count).map(|_| VecDeque::new()).collect();
        for (key_hash, mutation) in batch {
            groups[group_of(key_hash, group_count)].push_back(mutation);
        }
        let ready = (0..group_count).filter(|&group| !groups[group].is_empty()).collect();
        Self { groups, ready, in_flight: HashMap::new() }
    }

    /// A mutation to send now, as the request with this number.
    pub fn poll_request(&mut self, number: u64) -> Option<M> {
        let group = self.ready.pop_front()?;
        self.in_flight.insert(number, group);
        self.groups[group].pop_front()
    }

    /// False if no such request is in flight.
    pub fn handle_confirmed(&mut self, number: u64) -> bool {
        let Some(group) = self.in_flight.remove(&number) else { return false };
        if !self.groups[group].is_empty() {
            self.ready.push_back(group);
        }
        true
    }

    /// The requests that await their answer.
    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Whether every mutation is confirmed.
    pub fn is_done(&self) -> bool {
        self.ready.is_empty() && self.in_flight.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_key_arrives_in_order_while_all_groups_are_busy() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let batch: Vec<_> = (0..random.usize(..80)).map(|at| (random.u64(..20), at)).collect();
            let group_count = random.usize(1..9);
            let mut queues =
                ShippingQueues::new(group_count, batch.iter().map(|&each| (each.0, each)));
            let (mut number, mut on_the_wire, mut arrived) = (0, Vec::new(), Vec::new());
            while !queues.is_done() {
                while let Some(mutation) = queues.poll_request(number) {
                    on_the_wire.push((number, mutation));
                    number += 1;
                }
                let unconfirmed = batch.iter().filter(|each| !arrived.contains(*each));
                let busy: HashSet<_> =
                    unconfirmed.map(|each| group_of(each.0, group_count)).collect();
                assert_eq!(on_the_wire.len(), busy.len());
                let (request, mutation) =
                    on_the_wire.swap_remove(random.usize(..on_the_wire.len()));
                assert!(queues.handle_confirmed(request) && !queues.handle_confirmed(request));
                arrived.push(mutation);
            }
            let [mut sent, mut arrived] = [batch, arrived];
            [&mut sent, &mut arrived].into_iter().for_each(|all| all.sort_by_key(|each| each.0));
            assert_eq!(arrived, sent);
        }
    }
}
