//! Looking at many bytes in one step. Fields are too short to repay a call to `memchr`.

use wide::i8x16;

const LANES: usize = 16;
const BLOCK: usize = 64;
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// Runs `work`, and all that is inlined into it, as compiled for the best instructions that this
/// CPU has.
#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn with_best_instructions<T, F: FnOnce() -> T>(work: F) -> T {
    work()
}

#[inline(always)]
fn lanes(bytes: &[u8; LANES]) -> i8x16 {
    i8x16::from_array(bytes.map(u8::cast_signed))
}

#[inline(always)]
fn splat(byte: u8) -> i8x16 {
    i8x16::splat(byte.cast_signed())
}

/// A text to expect, whose start is compared in one step.
pub(crate) struct Literal {
    text: Box<[u8]>,
    head: i8x16,
    head_mask: u32,
}

impl Literal {
    pub fn new(text: &[u8]) -> Self {
        let (mut head, length) = ([0; LANES], text.len().min(LANES));
        head[..length].copy_from_slice(&text[..length]);
        Self { text: text.into(), head: lanes(&head), head_mask: (1 << length) - 1 }
    }

    /// No input has this one.
    pub fn unmatched() -> Self {
        Self { head_mask: u32::MAX, ..Self::new(b"") }
    }

    /// Where it ends, if it stands at `start`. In the input's last few bytes it is not found.
    #[inline(always)]
    pub fn end_at(&self, input: &[u8], start: usize) -> Option<usize> {
        let rest = input.get(start..)?;
        let equal = lanes(rest.first_chunk()?).simd_eq(self.head).to_bitmask();
        let is_there = !equal & self.head_mask == 0
            && (self.text.len() <= LANES || rest.starts_with(&self.text));
        is_there.then_some(start + self.text.len())
    }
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

/// The top bit of each byte of `word` that is no digit, from the first such byte on.
#[inline(always)]
fn non_digits(word: u64) -> u64 {
    (word.wrapping_add(0x4646_4646_4646_4646) | word.wrapping_sub(ZEROS)) & 0x8080_8080_8080_8080
}

/// The first position from `start` that has no digit; the input's length if there is none.
#[inline(always)]
pub(crate) fn digits_end(input: &[u8], start: usize) -> usize {
    let mut position = start;
    while let Some(&word) = input[position..].first_chunk() {
        match non_digits(u64::from_le_bytes(word)) {
            0 => position += 8,
            mask => return position + mask.trailing_zeros() as usize / 8,
        }
    }
    position + input[position..].iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// One to eight bytes, the first lowest.
#[inline(always)]
fn short_word(bytes: &[u8]) -> u64 {
    let count = bytes.len();
    // Overlapping loads put each byte in its place, whatever the count.
    match bytes.first_chunk().zip(bytes.last_chunk()) {
        Some((&first, &last)) => {
            u64::from(u32::from_le_bytes(first))
                | u64::from(u32::from_le_bytes(last)) << (8 * (count - 4))
        }
        None => {
            let placed = |at: usize| u64::from(bytes[at]) << (8 * at);
            placed(0) | placed(count / 2) | placed(count - 1)
        }
    }
}

/// The value of the first one to eight bytes of `word`, if they are digits.
#[inline(always)]
fn value_of_digits(word: u64, count: usize) -> Option<i64> {
    let padded = word << (8 * (8 - count)) | ZEROS >> 8 >> (8 * (count - 1));
    // Neighbours merge into numbers of two digits, then four, then eight.
    let pairs = (padded & 0x0f0f_0f0f_0f0f_0f0f).wrapping_mul(10 << 8 | 1) >> 8;
    let quads = (pairs & 0x00ff_00ff_00ff_00ff).wrapping_mul(100 << 16 | 1) >> 16;
    let value = (quads & 0x0000_ffff_0000_ffff).wrapping_mul(10_000 << 32 | 1) >> 32;
    (non_digits(padded) == 0).then_some(value as i64)
}

/// The value of one to eight digits. A loop over them would mispredict its end on most numbers.
#[inline(always)]
pub(crate) fn eight_digits(digits: &[u8]) -> Option<i64> {
    value_of_digits(short_word(digits), digits.len())
}

/// Of one to eight bytes that are digits and at most one point, after the first: the value of the
/// digits, and how many follow the point.
#[inline(always)]
pub(crate) fn eight_digits_with_point(text: &[u8]) -> Option<(i64, usize)> {
    let word = short_word(text);
    let point = non_digits(word).trailing_zeros() as usize / 8;
    let has_point = (point > 0) & (word.unbounded_shr(8 * point as u32) as u8 == b'.');
    let before_point = !u64::MAX.unbounded_shl(8 * point as u32);
    let joined = word & before_point | (word >> 8) & !before_point;
    let count = text.len() - usize::from(has_point);
    // Without a point, a byte that was dropped leaves a zero among the digits, which fails them.
    Some((value_of_digits(joined, count)?, count - point))
}

/// Matches eight bytes to a pattern in which `0` is any digit. Byte i of the result is the number
/// that the digits at i and i + 1 spell.
#[inline(always)]
pub(crate) fn digit_pairs(text: &[u8; 8], pattern: &[u8; 8]) -> Option<[u8; 8]> {
    let headroom = u64::from_le_bytes(pattern.map(|byte| if byte == b'0' { 0x76 } else { 0x7f }));
    let digits = u64::from_le_bytes(*text) ^ u64::from_le_bytes(*pattern);
    let fits = (digits.wrapping_add(headroom) | digits) & 0x8080_8080_8080_8080 == 0;
    fits.then(|| (digits * 10 + (digits >> 8)).to_le_bytes())
}

/// The positions of four bytes in an input, in order.
pub(crate) struct Marks<'a> {
    input: &'a [u8],
    wanted: [i8x16; 4],
    block_start: usize,
    mask: u64,
    /// From here to the last position returned, the input is ASCII.
    ascii_from: usize,
}

impl<'a> Marks<'a> {
    #[inline(always)]
    pub fn new(input: &'a [u8], start: usize, wanted: [u8; 4]) -> Self {
        let mut marks =
            Self { input, wanted: wanted.map(splat), block_start: 0, mask: 0, ascii_from: 0 };
        marks.seek(start);
        marks
    }

    /// Goes on from `position`, which is at most the input's length.
    #[inline(always)]
    pub fn skip_to(&mut self, position: usize) {
        match position - self.block_start {
            offset @ ..BLOCK => self.mask &= u64::MAX << offset,
            _ => self.seek(position),
        }
    }

    #[inline(always)]
    fn seek(&mut self, position: usize) {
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
        let [first, second, third, fourth] = self.wanted;
        let (mut mask, mut any) = (0, i8x16::splat(0));
        for (index, chunk) in block.as_chunks().0.iter().enumerate() {
            let chunk = lanes(chunk);
            let found = chunk.simd_eq(first)
                | chunk.simd_eq(second)
                | chunk.simd_eq(third)
                | chunk.simd_eq(fourth);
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
