//! The queue against a model of the node, over a connection that loses what is on its way.

use std::collections::BTreeMap;

use millrace_core::WriterId;

use super::*;

enum Sent {
    Resume,
    Write(u64, usize),
}

#[derive(Default)]
struct Node {
    loaded: Vec<usize>,
    last_sequence: u64,
    is_skipping: bool,
}

impl Node {
    /// Every seventh write is bad, and any may meet an overload.
    fn take(&mut self, sent: Sent, is_overloaded: bool) -> Option<(u64, Option<Fault>)> {
        let Sent::Write(sequence, write) = sent else {
            self.is_skipping = false;
            return None;
        };
        let fault = match () {
            () if self.is_skipping => return None,
            () if sequence <= self.last_sequence => None,
            () if is_overloaded => Some(Fault::TryAgain),
            () if write % 7 == 3 => Some(Fault::Invalid),
            () => {
                self.loaded.push(write);
                self.last_sequence = sequence;
                None
            }
        };
        self.is_skipping = fault.is_some();
        Some((sequence, fault))
    }
}

#[test]
fn each_good_write_is_loaded_once_and_in_order_and_each_bad_one_reported() {
    const WRITES: usize = 300;
    for seed in 0..100 {
        let (mut random, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let (mut queue, mut node) = (Queue::new(Duration::MAX, 50), Node::default());
        let (mut outward, mut inward) = (VecDeque::new(), VecDeque::new());
        let (mut made, mut sends, mut outcomes) = (0, 0, BTreeMap::new());
        while outcomes.len() < WRITES {
            now += Duration::from_millis(10);
            match random.u8(..100) {
                0 => {
                    (outward, inward, node.is_skipping) = Default::default();
                    assert!(queue.handle_disconnected(&Error::unreachable(""), now).is_empty());
                }
                1..30 if made < WRITES && queue.has_room() => {
                    queue.push(made, Nature::Write, 1, now);
                    made += 1;
                }
                1..55 => {
                    let (resumes, entries) = queue.poll_send(now, random.usize(1..20));
                    outward.extend(resumes.then_some(Sent::Resume));
                    for entry in entries {
                        outward.push_back(Sent::Write(entry.sequence, entry.request));
                        sends += 1;
                    }
                }
                55..80 => inward.extend(
                    outward.pop_front().and_then(|sent| node.take(sent, random.u8(..30) == 0)),
                ),
                // Answers come in any order.
                _ => match inward.remove(random.usize(..2)).or_else(|| inward.pop_front()) {
                    Some((sequence, None)) => {
                        outcomes.extend(queue.handle_done(sequence).zip(Some(true)))
                    }
                    Some((sequence, Some(fault))) => {
                        let failed = queue.handle_refused(sequence, fault, "", now);
                        outcomes.extend(failed.into_iter().map(|(write, _)| (write, false)));
                    }
                    None => {}
                },
            }
        }
        let good: Vec<_> = (0..WRITES).filter(|write| write % 7 != 3).collect();
        assert_eq!(node.loaded, good, "seed {seed}");
        assert!(
            outcomes.iter().all(|(write, &is_done)| is_done == (write % 7 != 3)),
            "seed {seed}"
        );
        assert!(queue.is_empty() && queue.size == 0 && sends < 5 * WRITES, "seed {seed}");
    }
}

fn with_one_sent_and_one_unsent(nature: Nature, now: Instant) -> Queue<&'static str> {
    let mut queue = Queue::new(Duration::from_secs(60), 100);
    queue.push("sent", nature, 1, now);
    assert_eq!(queue.poll_send(now, 1).1.count(), 1);
    queue.push("unsent", nature, 1, now);
    queue
}

#[test]
fn only_what_was_sent_has_an_unknown_outcome() {
    let (now, cause) = (Instant::now(), Error::unreachable("gone"));
    let unknown = ("sent", Error::OutcomeUnknown(cause.to_string()));
    let mut writes = with_one_sent_and_one_unsent(Nature::Write, now);
    assert_eq!(writes.handle_disconnected(&cause, now), []);
    let later = now + Duration::from_secs(60);
    assert_eq!(
        writes.handle_disconnected(&cause, later),
        [unknown.clone(), ("unsent", cause.clone())]
    );

    let mut statements = with_one_sent_and_one_unsent(Nature::Unrepeatable, now);
    assert_eq!(statements.handle_disconnected(&cause, now), [unknown]);
}

#[test]
fn a_write_is_not_resent_to_a_node_that_may_have_forgotten_it() {
    let now = Instant::now();
    let mut queue = with_one_sent_and_one_unsent(Nature::Write, now);
    queue.handle_disconnected(&Error::unreachable("gone"), now);
    let (reach, lease) = (Duration::from_secs(5), Duration::ZERO);
    let welcome = Welcome { writer: WriterId(1), last_sequence: 0, reach, window: 9, lease };
    assert_eq!(queue.handle_welcome(&welcome, now + reach / 2), []);
    assert_eq!(queue.handle_welcome(&Welcome { last_sequence: 1, ..welcome }, now + reach), []);
    assert!(matches!(
        queue.handle_welcome(&welcome, now + reach)[..],
        [("sent", Error::OutcomeUnknown(_))]
    ));
}

#[test]
fn an_overload_that_outlasts_the_limit_fails_all_that_have_waited_so_long() {
    let now = Instant::now();
    let mut queue = with_one_sent_and_one_unsent(Nature::Write, now);
    queue.push("later", Nature::Write, 1, now + Duration::from_secs(30));
    let failed = queue.handle_refused(1, Fault::TryAgain, "full", now + Duration::from_secs(60));
    let full = Error::Unavailable("full".into());
    assert_eq!(failed, [("sent", full.clone()), ("unsent", full)]);
    assert!(queue.is_answered_through(2) && !queue.is_answered_through(3));
}

#[test]
fn a_transaction_that_is_forgotten_after_a_lost_answer_has_an_unknown_outcome() {
    let now = Instant::now();
    let mut queue = with_one_sent_and_one_unsent(Nature::Repeatable, now);
    queue.handle_disconnected(&Error::unreachable("gone"), now);
    assert_eq!(queue.poll_send(now, 2).1.count(), 2);
    let errors =
        [1, 2].map(|sequence| queue.handle_refused(sequence, Fault::NotFound, "", now).remove(0).1);
    assert!(matches!(errors, [Error::OutcomeUnknown(_), Error::NotFound(_)]));
}
