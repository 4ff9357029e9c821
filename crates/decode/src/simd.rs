//! Finding special bytes sixteen at a time. Fields are too short to repay a call to `memchr`.

use wide::i8x16;

const LANES: usize = 16;
const BLOCK: usize = 64;

#[inline(always)]
fn lanes(bytes: &[u8; LANES]) -> i8x16 {
    i8x16::from_array(bytes.map(u8::cast_signed))
}

#[inline(always)]
fn splat(byte: u8) -> i8x16 {
    i8x16::splat(byte.cast_signed())
}

/// The first position from `start` that ends a run of plain JSON string content: a quote, a
/// backslash, a control character or a byte outside ASCII. The input's length if there is none.
#[inline(always)]
pub(crate) fn json_run_end(input: &[u8], start: usize) -> usize {
    let mut position = start;
    while let Some(chunk) = input[position..].first_chunk() {
        let chunk = lanes(chunk);
        // As signed numbers, bytes outside ASCII are less than a space too.
        let stops =
            chunk.simd_eq(splat(b'"')) | chunk.simd_eq(splat(b'\\')) | chunk.simd_lt(splat(b' '));
        match stops.to_bitmask() {
            0 => position += LANES,
            mask => return position + mask.trailing_zeros() as usize,
        }
    }
    let is_plain = |byte: &&u8| matches!(**byte, b' '..=0x7f) && !matches!(**byte, b'"' | b'\\');
    position + input[position..].iter().take_while(is_plain).count()
}

/// The positions of three bytes in an input, in order.
pub(crate) struct Marks<'a> {
    input: &'a [u8],
    wanted: [i8x16; 3],
    block_start: usize,
    mask: u64,
    /// From here to the last position returned, the input is ASCII.
    ascii_from: usize,
}

impl<'a> Marks<'a> {
    pub fn new(input: &'a [u8], wanted: [u8; 3]) -> Self {
        let mut marks =
            Self { input, wanted: wanted.map(splat), block_start: 0, mask: 0, ascii_from: 0 };
        marks.seek(0);
        marks
    }

    /// Goes on from `position`, which is at most the input's length.
    #[inline(always)]
    pub fn seek(&mut self, position: usize) {
        self.block_start = position;
        let rest = &self.input[position..];
        self.mask = match rest.first_chunk() {
            Some(block) => self.scan(block),
            None => {
                let mut block = [0; BLOCK];
                block[..rest.len()].copy_from_slice(rest);
                self.scan(&block) & ((1 << rest.len()) - 1)
            }
        };
    }

    #[inline(always)]
    fn scan(&mut self, block: &[u8; BLOCK]) -> u64 {
        let [first, second, third] = self.wanted;
        let (mut mask, mut any) = (0, i8x16::splat(0));
        for (index, chunk) in block.as_chunks().0.iter().enumerate() {
            let chunk = lanes(chunk);
            let found = chunk.simd_eq(first) | chunk.simd_eq(second) | chunk.simd_eq(third);
            mask |= u64::from(found.to_bitmask()) << (index * LANES);
            any |= chunk;
        }
        if any.to_bitmask() != 0 {
            self.ascii_from = self.block_start + BLOCK;
        }
        mask
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            if self.block_start + BLOCK >= self.input.len() {
                return None;
            }
            self.seek(self.block_start + BLOCK);
        }
        let position = self.block_start + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(position)
    }

    /// Whether the input is known to be ASCII from `start` to the last position returned.
    #[inline(always)]
    pub fn is_ascii_from(&self, start: usize) -> bool {
        start >= self.ascii_from
    }
}
