//! JSON in zstd: the payload of the frames between Millrace's own processes.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn pack(value: &impl Serialize) -> io::Result<Vec<u8>> {
    zstd::bulk::compress(&serde_json::to_vec(value)?, 1)
}

pub(crate) fn unpack<T: DeserializeOwned>(payload: &[u8], size_max: usize) -> io::Result<T> {
    let mut json = Vec::new();
    zstd::Decoder::with_buffer(payload)?.take(size_max as u64).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
