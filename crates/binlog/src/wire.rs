//! The numbers and strings that events are made of.

use crate::error::{Error, Result};

/// What is left to read.
#[derive(Clone, Copy)]
pub(crate) struct Wire<'a>(pub &'a [u8]);

pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub(crate) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The lowest bit of the first byte is number 0.
pub(crate) fn has_bit(bitmap: &[u8], place: usize) -> bool {
    bitmap[place / 8] >> (place % 8) & 1 == 1
}

impl<'a> Wire<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        self.0.split_off(..size).ok_or_else(|| Error::malformed("an event"))
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.take(1).map(|bytes| bytes[0])
    }

    #[inline]
    pub fn integer(&mut self, size: usize) -> Result<u64> {
        self.take(size).map(little_endian)
    }

    /// One whose first byte says how long it is.
    pub fn packed_integer(&mut self) -> Result<usize> {
        let value = match self.byte()? {
            252 => self.integer(2)?,
            253 => self.integer(3)?,
            254 => self.integer(8)?,
            small => small.into(),
        };
        Ok(value as usize)
    }

    /// Bytes after a length of this size.
    #[inline]
    pub fn prefixed(&mut self, size: usize) -> Result<&'a [u8]> {
        self.integer(size).and_then(|length| self.take(length as usize))
    }

    pub fn packed_bytes(&mut self) -> Result<&'a [u8]> {
        self.packed_integer().and_then(|length| self.take(length))
    }

    pub fn bitmap(&mut self, bits: usize) -> Result<&'a [u8]> {
        self.take(bits.div_ceil(8))
    }
}
