//! A body as the decoders want it: decompressed, counted and fingerprinted.

use bytes::Bytes;
use millrace_decode::Inflater;
use xxhash_rust::xxh3::Xxh3Default;

use super::{BodySource, Load, Refusal};
use crate::runtime::give_way;

/// The largest body, before and after decompression.
const BODY_SIZE_MAX: u64 = 10 << 30;
const COMPRESSED_BUFFER_SIZE: usize = 64 << 10;

pub(super) fn check_body_size(size: u64) -> Result<(), Refusal> {
    let too_large =
        || Refusal::Invalid(format!("the body is larger than {} GiB", BODY_SIZE_MAX >> 30));
    (size <= BODY_SIZE_MAX).then_some(()).ok_or_else(too_large)
}

pub(super) struct Source<'a, B> {
    body: &'a mut B,
    inflating: Option<Box<Inflating>>,
    hasher: Option<Box<Xxh3Default>>,
    pub bytes_read: u64,
}

struct Inflating {
    inflater: Inflater,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    bytes_read: u64,
}

impl<'a, B: BodySource> Source<'a, B> {
    pub fn new(body: &'a mut B, load: &Load) -> Self {
        let inflating = load.compression.map(|compression| {
            let capacity = body.size().map_or(COMPRESSED_BUFFER_SIZE, |size| {
                COMPRESSED_BUFFER_SIZE.min(size as usize + 1)
            });
            Box::new(Inflating {
                inflater: Inflater::new(compression),
                buffer: vec![0; capacity],
                unread: 0..0,
                bytes_read: 0,
            })
        });
        let hasher = load.label.map(|_| {
            let mut hasher = Box::new(Xxh3Default::new());
            hasher.update(load.table.id.0.as_bytes());
            hasher
        });
        Self { body, inflating, hasher, bytes_read: 0 }
    }

    /// See [`BodySource::take_whole`].
    pub fn take_whole(&mut self) -> Option<Bytes> {
        let is_plain = self.inflating.is_none() && self.hasher.is_none();
        let whole = is_plain.then(|| self.body.take_whole()).flatten()?;
        self.bytes_read = whole.len() as u64;
        Some(whole)
    }

    /// Fills `buffer`, unless the body ends first. Returns the number of bytes.
    pub async fn fill(&mut self, buffer: &mut [u8]) -> Result<usize, Refusal> {
        let mut filled = 0;
        while filled < buffer.len() {
            let count = match &mut self.inflating {
                None => self.body.read(&mut buffer[filled..]).await?,
                Some(inflating) => {
                    Box::pin(inflating.read(self.body, &mut buffer[filled..])).await?
                }
            };
            if count == 0 {
                break;
            }
            if let Some(hasher) = &mut self.hasher {
                hasher.update(&buffer[filled..][..count]);
            }
            filled += count;
            if filled + 1 < buffer.len() {
                give_way().await;
            }
        }
        self.bytes_read += filled as u64;
        check_body_size(self.bytes_read).map(|()| filled)
    }

    /// Of the table and all that was read; 0 for a load without a label.
    pub fn fingerprint(&self) -> u64 {
        self.hasher.as_ref().map_or(0, |hasher| hasher.digest())
    }
}

impl Inflating {
    async fn read(
        &mut self,
        body: &mut impl BodySource,
        output: &mut [u8],
    ) -> Result<usize, Refusal> {
        let size = output.len().min(4 * COMPRESSED_BUFFER_SIZE);
        loop {
            if self.unread.is_empty() {
                self.unread = 0..body.read(&mut self.buffer).await?;
                self.bytes_read += self.unread.len() as u64;
                check_body_size(self.bytes_read)?;
            }
            let inflated =
                self.inflater.inflate(&self.buffer[self.unread.clone()], &mut output[..size]);
            let (taken, made) = inflated.map_err(|error| {
                Refusal::Invalid(format!("cannot decompress the body: {error}"))
            })?;
            let is_input_over = self.unread.is_empty();
            self.unread.start += taken;
            if made > 0 || is_input_over {
                return Ok(made);
            }
            give_way().await;
        }
    }
}
