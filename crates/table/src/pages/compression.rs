//! Compresses pages, and looks for repeats only in columns where that pays.
//!
//! A repeat costs zstd about as much time as twenty other bytes. Ids and codes are full of short
//! ones that save next to nothing, and coding their bytes by frequency does as well.

use std::io::{self, Write};

use bytes::Bytes;
use zstd::bulk::Compressor;
use zstd::stream::Encoder;
use zstd::zstd_safe::{CParameter, ParamSwitch};

use crate::encoding::zstd_level;

/// Looks at so few places that it finds only long repeats.
const SKIMMING_LEVEL: i32 = -100;
const PAGES_PER_TRIAL: usize = 32;
/// A smaller page is quick either way, and says little about the next.
const TRIAL_SIZE_MIN: usize = 32 << 10;

/// How hard to look for repeats.
#[derive(Clone, Copy)]
pub(super) enum Effort {
    Skim,
    /// As an occasional trial of both decides.
    AsPays,
}

/// Shared by all columns of a file.
pub(crate) struct PageCompressor {
    searching: Compressor<'static>,
    skimming: Compressor<'static>,
    verdicts: Vec<Verdict>,
}

#[derive(Clone, Default)]
struct Verdict {
    skims: bool,
    pages_left: usize,
}

/// Short values are the slowest to search, and gain the fewest bytes from it.
fn is_worth_searching(searched_size: usize, skimmed_size: usize, rows: usize) -> bool {
    let saved = skimmed_size.saturating_sub(searched_size);
    saved > searched_size / 5 && (saved > 3 * rows || 3 * saved > 2 * searched_size)
}

impl PageCompressor {
    pub fn new(column_count: usize) -> io::Result<Self> {
        let mut skimming = Compressor::new(SKIMMING_LEVEL)?;
        // Negative levels would leave it off.
        skimming.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        let searching = Compressor::new(zstd_level().compression_level())?;
        Ok(Self { searching, skimming, verdicts: vec![Verdict::default(); column_count] })
    }

    pub(super) fn compress_dictionary(&mut self, page: &[u8]) -> io::Result<Bytes> {
        compress(&mut self.searching, [&[], page])
    }

    /// The page is two kinds of bytes, such as lengths and then text.
    pub(super) fn compress_values(
        &mut self,
        column: usize,
        page: [&[u8]; 2],
        rows: usize,
        effort: Effort,
    ) -> io::Result<Bytes> {
        if let Effort::Skim = effort {
            return compress(&mut self.skimming, page);
        }
        let Verdict { skims, pages_left } = &mut self.verdicts[column];
        if *pages_left > 0 || page[0].len() + page[1].len() < TRIAL_SIZE_MIN {
            *pages_left = pages_left.saturating_sub(1);
            return compress(if *skims { &mut self.skimming } else { &mut self.searching }, page);
        }
        let searched = compress(&mut self.searching, page)?;
        let skimmed = compress(&mut self.skimming, page)?;
        *skims = !is_worth_searching(searched.len(), skimmed.len(), rows);
        *pages_left = PAGES_PER_TRIAL;
        Ok(std::cmp::min_by_key(searched, skimmed, Bytes::len))
    }
}

/// One frame, in which each section has byte frequencies of its own.
fn compress(
    compressor: &mut Compressor<'static>,
    [first, second]: [&[u8]; 2],
) -> io::Result<Bytes> {
    let size = first.len() + second.len();
    let mut frame = Encoder::with_context(Vec::with_capacity(size / 2), compressor.context_mut());
    frame.set_pledged_src_size(Some(size as u64))?;
    frame.write_all(first)?;
    frame.flush()?;
    frame.write_all(second)?;
    Ok(frame.finish()?.into_boxed_slice().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_columns_with_repeats_worth_finding_are_searched() {
        let mut random = fastrand::Rng::with_seed(1);
        let digits: Vec<u8> = (0..100_000).map(|_| random.u8(b'0'..=b'9')).collect();
        let phrases: Vec<Vec<u8>> =
            (0..200).map(|_| (0..40).map(|_| random.u8(b'a'..=b'z')).collect()).collect();
        let prose: Vec<u8> = (0..2500).flat_map(|_| phrases[random.usize(..200)].clone()).collect();
        let mut compressor = PageCompressor::new(2).unwrap();
        for (column, page) in [&digits, &prose, &digits, &prose].into_iter().enumerate() {
            let compressed =
                compressor.compress_values(column % 2, [&[], page], 2500, Effort::AsPays).unwrap();
            assert!(compressed.len() < page.len() / 2);
            assert_eq!(zstd::bulk::decompress(&compressed, page.len()).unwrap(), *page);
        }
        assert!(compressor.verdicts[0].skims && !compressor.verdicts[1].skims);
    }
}
