//! When requests are made, and how long their answers take.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::ensure;
use hdrhistogram::Histogram;

use super::audit::Fingerprint;

/// A run that has fallen behind goes on for this many times its length, to send what was due.
const OVERRUN_MAX: u32 = 3;
const SILENCE_MAX: Duration = Duration::from_secs(600);

/// What became of a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Acknowledged,
    Overloaded,
}

/// Connections to a node, each of which answers its requests in order.
pub trait Driver {
    /// Starts the next request. Does not wait.
    fn send(&mut self, connection: usize) -> anyhow::Result<()>;

    /// Waits for `patience` at most, and adds the answers that have come.
    fn receive(
        &mut self,
        patience: Duration,
        answers: &mut Vec<(usize, Answer)>,
    ) -> anyhow::Result<()>;

    /// The rows that the tables must have, if those are not all that were acknowledged.
    fn distinct_keys(&self) -> Option<Fingerprint> {
        None
    }
}

/// One run.
#[derive(Clone, Copy)]
pub struct Pace {
    /// `None` is a closed loop, where each answer is followed by the next request.
    pub requests_per_second: Option<f64>,
    pub duration: Duration,
    pub connections: usize,
    /// The most in flight on each connection.
    pub pipeline: usize,
}

impl Pace {
    /// When request `number` is due, which no slow answer changes. `None` once the run is over.
    fn due(&self, number: u64, now: Duration) -> Option<Duration> {
        let due = match self.requests_per_second {
            Some(rate) => Duration::try_from_secs_f64(number as f64 / rate).ok()?,
            None => now,
        };
        (due < self.duration && now < self.duration * OVERRUN_MAX).then_some(due)
    }

    fn request_count(&self) -> Option<u64> {
        self.requests_per_second.map(|rate| (rate * self.duration.as_secs_f64()).ceil() as u64)
    }
}

/// Nanoseconds, to three digits.
pub fn new_histogram() -> Histogram<u32> {
    let mut histogram = Histogram::new_with_bounds(512, 1 << 20, 3).expect("the bounds are sound");
    histogram.auto(true);
    histogram
}

#[derive(Clone, Copy)]
struct Request {
    number: u64,
    due: Duration,
}

#[derive(Default)]
pub struct Tally {
    pub acknowledged: u64,
    /// The numbers of those requests, from 0 in each run.
    pub overloaded: Vec<u64>,
    /// Due, but still waiting for a connection when the run was given up.
    pub unsent: u64,
    pub elapsed: Duration,
    /// From when each acknowledged request was due, by the second of its answer.
    pub latencies: Vec<Histogram<u32>>,
}

impl Tally {
    fn count(&mut self, request: Request, answer: Answer, now: Duration) -> anyhow::Result<()> {
        self.elapsed = now;
        if answer == Answer::Overloaded {
            self.overloaded.push(request.number);
            return Ok(());
        }
        self.acknowledged += 1;
        let second = now.as_secs() as usize;
        self.latencies.resize_with(second + 1, new_histogram);
        Ok(self.latencies[second].record((now - request.due).as_nanos() as u64)?)
    }
}

/// Makes the run's requests, and waits for the last answer.
pub fn drive(driver: &mut dyn Driver, pace: Pace) -> anyhow::Result<Tally> {
    let room = pace.connections * pace.pipeline;
    let mut free: VecDeque<_> = (0..pace.connections).cycle().take(room).collect();
    let mut in_flight = vec![VecDeque::new(); pace.connections];
    let (mut tally, mut answers, mut sent) = (Tally::default(), Vec::new(), 0);
    let (start, mut now, mut last_heard) = (Instant::now(), Duration::ZERO, Duration::ZERO);
    loop {
        if free.len() == room {
            last_heard = now;
        }
        while let Some(due) = pace.due(sent, now).filter(|due| *due <= now)
            && let Some(connection) = free.pop_front()
        {
            driver.send(connection)?;
            in_flight[connection].push_back(Request { number: sent, due });
            sent += 1;
        }
        let patience = match pace.due(sent, now) {
            None if free.len() == room => break,
            Some(due) if !free.is_empty() => due.saturating_sub(start.elapsed()),
            _ => SILENCE_MAX,
        };
        driver.receive(patience, &mut answers)?;
        now = start.elapsed();
        for (connection, answer) in answers.drain(..) {
            let Some(request) = in_flight[connection].pop_front() else {
                anyhow::bail!("an answer too many")
            };
            tally.count(request, answer, now)?;
            free.push_back(connection);
            last_heard = now;
        }
        let is_silent = free.len() < room && now - last_heard >= SILENCE_MAX;
        ensure!(!is_silent, "no answer for {} s", SILENCE_MAX.as_secs());
    }
    tally.unsent = pace.request_count().map_or(0, |count| count.saturating_sub(sent));
    tally.elapsed = tally.elapsed.max(pace.duration);
    Ok(tally)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers at once, but for one pause before its first answer.
    struct Stalling {
        stall: Duration,
        asked: Vec<usize>,
    }

    impl Driver for Stalling {
        fn send(&mut self, connection: usize) -> anyhow::Result<()> {
            self.asked.push(connection);
            Ok(())
        }

        fn receive(
            &mut self,
            _: Duration,
            answers: &mut Vec<(usize, Answer)>,
        ) -> anyhow::Result<()> {
            std::thread::sleep(std::mem::take(&mut self.stall));
            answers.extend(self.asked.drain(..).map(|each| (each, Answer::Acknowledged)));
            Ok(())
        }
    }

    fn run(duration: Duration, stall: Duration) -> Tally {
        let pace =
            Pace { requests_per_second: Some(1024.0), duration, connections: 1, pipeline: 1 };
        drive(&mut Stalling { stall, asked: Vec::new() }, pace).unwrap()
    }

    #[test]
    fn a_stall_delays_every_request_that_was_due_in_it() {
        let tally = run(Duration::from_secs(1), Duration::from_millis(250));
        let late = tally.latencies.iter().map(|each| each.count_between(125_000_000, u64::MAX));
        assert_eq!((tally.acknowledged, tally.unsent), (1024, 0));
        assert!(late.sum::<u64>() >= 128);
    }

    #[test]
    fn what_was_never_sent_is_counted() {
        let tally = run(Duration::from_micros(15_625), Duration::from_millis(50));
        assert_eq!((tally.acknowledged, tally.unsent), (1, 15));
    }
}
