//! MariaDB's UUID, INET4 and INET6, as it prints them.

use crate::wire::big_endian;

pub(super) fn uuid(bytes: &[u8]) -> String {
    uuid::Uuid::from_u64_pair(big_endian(&bytes[..8]), big_endian(&bytes[8..])).to_string()
}

pub(super) fn inet4(bytes: &[u8]) -> String {
    std::net::Ipv4Addr::from_bits(big_endian(bytes) as u32).to_string()
}

/// Unlike RFC 5952, it also shortens a single zero, and has the old form `::1.2.3.4`.
pub(super) fn inet6(bytes: &[u8]) -> String {
    let words: Vec<_> = bytes.chunks(2).map(big_endian).collect();
    let zeros_at = |start: usize| words[start..].iter().take_while(|&&word| word == 0).count();
    let start = (0..words.len()).rev().max_by_key(|&start| zeros_at(start)).unwrap_or(0);
    let join =
        |words: &[u64]| words.iter().map(|word| format!("{word:x}")).collect::<Vec<_>>().join(":");
    match (start, zeros_at(start)) {
        (_, 0) => join(&words),
        (0, 6) => format!("::{}", inet4(&bytes[12..])),
        (0, 5) if words[5] == 0xffff => format!("::ffff:{}", inet4(&bytes[12..])),
        (_, count) => format!("{}::{}", join(&words[..start]), join(&words[start + count..])),
    }
}
