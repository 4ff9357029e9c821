//! How long the rest of a request may be waited for.
//!
//! A limit on silence alone would let a sender hold memory for ever, at a byte a minute. So waiting
//! uses up credit, and bytes earn it back.

use std::time::Duration;

/// One connection's.
#[derive(Clone, Copy, Debug)]
pub struct SenderCredit {
    left: Duration,
    most: Duration,
    bytes_per_second: u64,
}

impl SenderCredit {
    /// A sender may fall `most` behind the rate. With a rate of 0, any byte restores all.
    pub fn new(most: Duration, bytes_per_second: u64) -> Self {
        Self { left: most, most, bytes_per_second }
    }

    /// For the next read.
    pub fn left(&self) -> Duration {
        self.left
    }

    /// A read has waited so long for so many bytes.
    pub fn handle_read(&mut self, waited: Duration, bytes: usize) {
        let earned = (bytes as u64).saturating_mul(1_000_000).checked_div(self.bytes_per_second);
        let earned = earned.map_or(self.most, Duration::from_micros);
        self.left = (self.left.saturating_sub(waited) + earned).min(self.most);
    }

    /// Each request starts with all of it.
    pub fn restore(&mut self) {
        self.left = self.most;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a sender that sends so many bytes each second, after a burst. `None` is for ever.
    fn seconds_until_cut_off(rate: u64, bytes: usize) -> Option<usize> {
        let (mut credit, second) =
            (SenderCredit::new(Duration::from_secs(10), rate), Duration::from_secs(1));
        credit.handle_read(Duration::ZERO, 1 << 30);
        (0..1000).position(|_| {
            credit.handle_read(second, bytes);
            credit.left() < second
        })
    }

    #[test]
    fn only_a_sender_that_stays_below_the_rate_is_cut_off() {
        assert_eq!(seconds_until_cut_off(100, 100), None);
        assert_eq!(seconds_until_cut_off(100, 50), Some(18));
        assert_eq!(seconds_until_cut_off(100, 1), Some(9));
        assert_eq!(seconds_until_cut_off(0, 1), None);
    }
}
