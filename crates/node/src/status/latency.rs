//! How long each stage of a write takes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The first bucket's bound is 2 to this power, in microseconds, and each next one twice that.
const FIRST_POWER: u32 = 4;
/// Up to about half a minute, and one for the rest.
const BUCKET_COUNT: usize = 23;

/// Part of a write's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// From a request's head until its body is read and decoded.
    Decode,
    /// One group's write to the log, with its sync.
    Sync,
    /// From a write's place in the log until that is synced.
    Durable,
    /// A shard's part of a batch, to a file.
    Encode,
    /// From a write's place in the log until it is visible, if it waits for that.
    Visible,
}

impl Stage {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    const ALL: [Self; 5] = [Self::Decode, Self::Sync, Self::Durable, Self::Encode, Self::Visible];
}

/// Durations since the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    /// The first is of those up to 16 µs. Each bound is twice the last, and the last bucket has none.
    pub counts: [u64; BUCKET_COUNT],
    /// Of them all.
    pub sum_ns: u64,
}

impl Histogram {
    pub(crate) fn record(&mut self, duration: Duration) {
        let nanos = duration.as_nanos() as u64;
        let power = nanos.div_ceil(1000).next_power_of_two().ilog2().saturating_sub(FIRST_POWER);
        self.counts[(power as usize).min(BUCKET_COUNT - 1)] += 1;
        self.sum_ns = self.sum_ns.wrapping_add(nanos);
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum_ns = self.sum_ns.wrapping_add(other.sum_ns);
    }

    /// Each bound in seconds, with the number of durations up to it.
    pub(super) fn cumulative(&self) -> impl Iterator<Item = (Option<f64>, u64)> {
        self.counts.iter().enumerate().scan(0, |total, (index, count)| {
            *total += count;
            let bound = (1_u64 << (FIRST_POWER + index as u32)) as f64 / 1e6;
            Some(((index + 1 < BUCKET_COUNT).then_some(bound), *total))
        })
    }
}

/// One shard's.
#[derive(Default)]
pub(crate) struct Latencies([Histogram; Stage::ALL.len()]);

impl Latencies {
    pub fn record(&mut self, stage: Stage, duration: Duration) {
        self.0[stage as usize].record(duration);
    }

    pub fn by_stage(&self) -> BTreeMap<Stage, Histogram> {
        Stage::ALL.into_iter().zip(self.0.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_counts_from_the_first_bound_that_is_not_below_it() {
        for (nanos, bound) in
            [(0, Some(16e-6)), (16_000, Some(16e-6)), (16_001, Some(32e-6)), (1 << 40, None)]
        {
            let mut histogram = Histogram::default();
            histogram.record(Duration::from_nanos(nanos));
            assert_eq!(histogram.cumulative().find(|&(_, count)| count > 0), Some((bound, 1)));
        }
    }
}
