//! Dates and times, which the log has as bit fields.

use jiff::civil::Date;

use crate::wire::{big_endian, little_endian};

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// It may be in no calendar.
pub(super) struct Civil {
    pub year: u64,
    pub month: u64,
    pub day: u64,
    /// Microseconds since midnight.
    pub time: i64,
}

pub(super) fn micros(hours: u64, minutes: u64, seconds: u64, micros: u64) -> i64 {
    (((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + micros) as i64
}

/// Of hours above twelve bits, and six bits each of minutes and seconds.
pub(super) fn clock(fields: u64, fraction: u64) -> i64 {
    micros(fields >> 12 & 0x3ff, fields >> 6 & 63, fields & 63, fraction)
}

/// In microseconds. Each byte holds two digits.
fn fraction(value: u64, size: usize) -> u64 {
    value * 100u64.pow(3 - size as u32)
}

impl Civil {
    pub fn of_date(bytes: &[u8]) -> Self {
        let fields = little_endian(bytes);
        Self { year: fields >> 9, month: fields >> 5 & 15, day: fields & 31, time: 0 }
    }

    pub fn of_datetime(bytes: &[u8]) -> Self {
        let (whole, rest) = bytes.split_at(5);
        Self::of_fields(big_endian(whole), fraction(big_endian(rest), rest.len()))
    }

    pub fn of_fields(fields: u64, fraction: u64) -> Self {
        let months = fields >> 22 & 0x1_ffff;
        Self {
            year: months / 13,
            month: months % 13,
            day: fields >> 17 & 31,
            time: clock(fields & 0x1_ffff, fraction),
        }
    }

    /// Since 1970.
    pub fn days(&self) -> Option<i64> {
        let date = Date::new(self.year.try_into().ok()?, self.month as i8, self.day as i8).ok()?;
        Some(date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24)
    }

    /// Since 1970.
    pub fn micros(&self) -> Option<i64> {
        self.days().map(|days| days * MICROS_PER_DAY + self.time)
    }
}

/// `None` for the zero date.
pub(super) fn timestamp(bytes: &[u8]) -> Option<i64> {
    let (seconds, rest) = bytes.split_at(4);
    Some(micros(0, 0, big_endian(seconds), fraction(big_endian(rest), rest.len())))
        .filter(|&time| time != 0)
}

pub(super) fn time(bytes: &[u8]) -> i64 {
    // The fields and the fraction are negated as one number.
    let signed = big_endian(bytes) as i64 - (1 << (8 * bytes.len() - 1));
    let (size, all) = (bytes.len() - 3, signed.unsigned_abs());
    signed.signum() * clock(all >> (8 * size), fraction(all % (1 << (8 * size)), size))
}
