//! How many buckets a table's slots are grouped into, and when that changes.
//!
//! Nothing stored names a bucket, and rows are routed only when their batch is applied. So a new
//! epoch moves no data, and neither waits for a transaction nor aborts one.

use std::time::Duration;

use crate::{Slot, Stamp};

/// Rows a second that a bucket is to take: a fraction of what a core can, to leave room for bursts.
const BUCKET_RATE: f64 = 250_000.0;
/// A split goes by the rate over this time, and a merge over the next. Each also waits that long
/// after the last change.
const SPLIT_SPAN: Duration = Duration::from_secs(5);
const MERGE_SPAN: Duration = Duration::from_secs(60);

/// One grouping of the slots into buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    /// Counts the changes since the node started.
    pub number: u64,
    /// From 1 to [`Slot::COUNT`].
    pub buckets: usize,
}

/// Decides one table's epochs.
pub struct Scaler {
    epoch: Epoch,
    began: Stamp,
    is_stated: bool,
    /// More than can work at once would be of no use.
    buckets_max: usize,
    /// Moving averages of rows a second, over the two spans.
    rates: [f64; 2],
    measured: Stamp,
}

impl Scaler {
    /// Starts with the `stated` number of buckets, or else with one.
    pub fn new(stated: Option<u16>, shards: usize, now: Stamp) -> Self {
        Self {
            epoch: Epoch { number: 0, buckets: stated.map_or(1, usize::from) },
            began: now,
            is_stated: stated.is_some(),
            buckets_max: shards.min(Slot::COUNT),
            rates: [0.0; 2],
            measured: now,
        }
    }

    /// The epoch for the next batch.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The table's definition has changed. Without a stated number, the rate decides again.
    pub fn handle_stated(&mut self, stated: Option<u16>, now: Stamp) {
        self.is_stated = stated.is_some();
        self.rescale(stated.map_or(self.epoch.buckets.min(self.buckets_max), usize::from), now);
    }

    /// A batch of so many rows has been applied.
    pub fn handle_batch(&mut self, rows: u64, now: Stamp) {
        let elapsed = now.since(std::mem::replace(&mut self.measured, now)).as_secs_f64();
        for (rate, span) in self.rates.iter_mut().zip([SPLIT_SPAN, MERGE_SPAN]) {
            let span = span.as_secs_f64();
            *rate = *rate * (-elapsed / span).exp() + rows as f64 / span;
        }
        let ([recent, lasting], buckets) = (self.rates, self.epoch.buckets);
        let (age, capacity) = (now.since(self.began), buckets as f64 * BUCKET_RATE);
        if self.is_stated {
            return;
        }
        if age >= SPLIT_SPAN && recent > capacity {
            self.rescale((2 * buckets).min(self.buckets_max), now);
        } else if age >= MERGE_SPAN && recent.max(lasting) < capacity / 4.0 {
            self.rescale(buckets.div_ceil(2), now);
        }
    }

    fn rescale(&mut self, buckets: usize, now: Stamp) {
        if buckets != self.epoch.buckets {
            (self.epoch, self.began) = (Epoch { number: self.epoch.number + 1, buckets }, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five batches a second. Returns the epoch at the end.
    fn feed(scaler: &mut Scaler, seconds: u64, rate: impl Fn(u64) -> u64) -> (u64, usize) {
        for tick in 0..5 * seconds {
            scaler.handle_batch(rate(tick / 5) / 5, scaler.measured + Duration::from_millis(200));
        }
        (scaler.epoch().number, scaler.epoch().buckets)
    }

    #[test]
    fn buckets_split_soon_merge_slowly_and_do_not_follow_swings() {
        let mut scaler = Scaler::new(None, 16, Stamp::ZERO);
        assert_eq!(feed(&mut scaler, 600, |_| 200_000), (0, 1));
        assert_eq!(feed(&mut scaler, 15, |_| 900_000), (2, 4));
        let swings = |second| if second / 20 % 2 == 0 { 0 } else { 900_000 };
        assert_eq!(feed(&mut scaler, 600, swings), (2, 4));
        assert_eq!(feed(&mut scaler, 30, |_| 1000), (2, 4));
        assert_eq!(feed(&mut scaler, 200, |_| 1000), (4, 1));
        assert_eq!(feed(&mut scaler, 100, |_| 99_000_000), (8, 16));
    }

    #[test]
    fn a_stated_number_holds_at_any_rate_until_it_is_withdrawn() {
        let mut scaler = Scaler::new(Some(3), 4, Stamp::ZERO);
        assert_eq!(feed(&mut scaler, 100, |_| 9_000_000), (0, 3));
        scaler.handle_stated(Some(64), scaler.measured);
        assert_eq!(feed(&mut scaler, 900, |_| 0), (1, 64));
        scaler.handle_stated(None, scaler.measured);
        assert_eq!(feed(&mut scaler, 200, |_| 0), (4, 1));
    }
}
