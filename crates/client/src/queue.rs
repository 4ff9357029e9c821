//! The requests that await an answer: what to send next, and what to send again. No I/O.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use millrace_protocol::{Fault, Welcome};

use crate::Error;

/// Until the node has said otherwise.
const WINDOW_DEFAULT: usize = 1024;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What the queue needs to know about a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Nature {
    /// Its sequence number makes it safe to resend.
    Write,
    /// It is safe to resend as it is.
    Repeatable,
    Unrepeatable,
}

pub(crate) struct Entry<T> {
    pub sequence: u64,
    pub request: T,
    nature: Nature,
    size: usize,
    made_at: Instant,
    /// It was sent on a connection that ended without its answer.
    is_in_doubt: bool,
}

impl<T> Entry<T> {
    fn fail(self, error: &Error) -> (T, Error) {
        (
            self.request,
            if self.is_in_doubt { Error::OutcomeUnknown(error.to_string()) } else { error.clone() },
        )
    }
}

/// Both lists are in the order of sequence numbers, and all that is in flight comes first.
pub(crate) struct Queue<T> {
    retry_for: Duration,
    size_max: usize,
    in_flight: VecDeque<Entry<T>>,
    unsent: VecDeque<Entry<T>>,
    last_sequence: u64,
    size: usize,
    window: usize,
    /// A refusal has all later requests sent again. Starting from one in flight after it keeps
    /// that work in proportion, however many are refused.
    in_flight_max: usize,
    owes_resume: bool,
    paused_until: Option<Instant>,
}

impl<T> Queue<T> {
    pub fn new(retry_for: Duration, size_max: usize) -> Self {
        Self {
            retry_for,
            size_max,
            in_flight: VecDeque::new(),
            unsent: VecDeque::new(),
            last_sequence: 0,
            size: 0,
            window: WINDOW_DEFAULT,
            in_flight_max: usize::MAX,
            owes_resume: false,
            paused_until: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty() && self.unsent.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.size < self.size_max.max(1) && self.in_flight.len() + self.unsent.len() < self.window
    }

    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    /// Whether every request up to this one has its answer.
    pub fn is_answered_through(&self, sequence: u64) -> bool {
        self.in_flight.front().or(self.unsent.front()).is_none_or(|first| first.sequence > sequence)
    }

    pub fn push(&mut self, request: T, nature: Nature, size: usize, now: Instant) {
        (self.last_sequence, self.size) = (self.last_sequence + 1, self.size + size);
        let sequence = self.last_sequence;
        self.unsent.push_back(Entry {
            sequence,
            request,
            nature,
            size,
            made_at: now,
            is_in_doubt: false,
        });
    }

    pub fn has_sendable(&self) -> bool {
        !self.unsent.is_empty() && self.in_flight.len() < self.in_flight_max
    }

    /// How long until [`Self::poll_send`] has something. `None` if that takes another event.
    pub fn next_due(&self, now: Instant) -> Option<Duration> {
        self.has_sendable()
            .then(|| self.paused_until.map_or(Duration::ZERO, |end| end.duration_since(now)))
    }

    /// Whether to send a `Resume`, and the requests to send after it. They end with the one that
    /// brings their size to `size_min`.
    pub fn poll_send(
        &mut self,
        now: Instant,
        size_min: usize,
    ) -> (bool, impl Iterator<Item = &Entry<T>>) {
        let (first, mut size) = (self.in_flight.len(), 0);
        while size < size_min
            && self.next_due(now) == Some(Duration::ZERO)
            && let Some(entry) = self.unsent.pop_front()
        {
            size += entry.size;
            self.in_flight.push_back(entry);
        }
        let resumes = self.in_flight.len() > first && std::mem::take(&mut self.owes_resume);
        (resumes, self.in_flight.range(first..))
    }

    /// Returns the entry, and the place that it had.
    fn take_in_flight(&mut self, sequence: u64) -> Option<(Entry<T>, usize)> {
        let place = match self.in_flight.front()?.sequence == sequence {
            true => 0,
            false => self.in_flight.binary_search_by_key(&sequence, |each| each.sequence).ok()?,
        };
        self.in_flight.remove(place).inspect(|entry| self.size -= entry.size).zip(Some(place))
    }

    fn send_again_from(&mut self, place: usize) {
        self.in_flight.drain(place..).rev().for_each(|entry| self.unsent.push_front(entry));
    }

    pub fn handle_done(&mut self, sequence: u64) -> Option<T> {
        self.in_flight_max = self.in_flight_max.saturating_add(1);
        self.take_in_flight(sequence).map(|(entry, _)| entry.request)
    }

    /// Returns the requests that have failed for good.
    pub fn handle_refused(
        &mut self,
        sequence: u64,
        fault: Fault,
        reason: &str,
        now: Instant,
    ) -> Vec<(T, Error)> {
        let Some((mut entry, place)) = self.take_in_flight(sequence) else { return Vec::new() };
        if entry.nature == Nature::Write {
            // The node refuses only a write that it has not loaded, and skips all that follows it.
            (entry.is_in_doubt, self.owes_resume, self.in_flight_max) = (false, true, place + 1);
            self.send_again_from(place);
        }
        let error = Error::refused(fault, reason);
        match fault {
            Fault::TryAgain => {}
            // The node may have forgotten a transaction that the first try decided.
            Fault::NotFound => return vec![entry.fail(&error)],
            _ => return vec![(entry.request, error)],
        }
        (self.paused_until, self.size) = (Some(now + RETRY_PAUSE), self.size + entry.size);
        if entry.nature == Nature::Write {
            self.unsent.push_front(entry);
        } else {
            self.last_sequence += 1;
            self.unsent.push_back(Entry { sequence: self.last_sequence, ..entry });
        }
        // Those behind it too, or each would wait for a refusal of its own.
        let retry_for = self.retry_for;
        self.give_up(&error, |entry| now.duration_since(entry.made_at) >= retry_for)
    }

    /// A connection has ended, or could not be made. Returns the requests that are given up.
    pub fn handle_disconnected(&mut self, cause: &Error, now: Instant) -> Vec<(T, Error)> {
        self.in_flight.iter_mut().for_each(|entry| entry.is_in_doubt = true);
        self.send_again_from(0);
        self.owes_resume = false;
        let retry_for = if cause.is_final() { Duration::ZERO } else { self.retry_for };
        self.give_up(cause, |entry| {
            now.duration_since(entry.made_at) >= retry_for
                || (entry.is_in_doubt && entry.nature == Nature::Unrepeatable)
        })
    }

    /// Returns the writes that the node may have loaded and forgotten, which cannot be resent.
    pub fn handle_welcome(&mut self, welcome: &Welcome, now: Instant) -> Vec<(T, Error)> {
        self.window = (welcome.window as usize).max(1);
        self.give_up(&Error::unreachable("it has forgotten this writer"), |entry| {
            let is_beyond_reach = now.duration_since(entry.made_at) >= welcome.reach;
            entry.nature == Nature::Write
                && entry.is_in_doubt
                && welcome.last_sequence == 0
                && is_beyond_reach
        })
    }

    fn give_up(&mut self, cause: &Error, is_lost: impl Fn(&Entry<T>) -> bool) -> Vec<(T, Error)> {
        let (lost, kept): (VecDeque<_>, _) = self.unsent.drain(..).partition(is_lost);
        self.unsent = kept;
        self.size -= lost.iter().map(|entry| entry.size).sum::<usize>();
        lost.into_iter().map(|entry| entry.fail(cause)).collect()
    }
}

#[cfg(test)]
mod tests;
