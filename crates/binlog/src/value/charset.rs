//! Text in the log is in its column's character set.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::wire::{big_endian, little_endian};

const CODE_SIZE_MAX: usize = 3;

pub(crate) enum Charset {
    Utf8,
    Utf16(fn(&[u8]) -> u64),
    Utf32,
    /// As the source itself converts each code, which often differs from the standard of that name.
    Listed {
        letters: HashMap<u64, char>,
        keeps_ascii: bool,
    },
}

impl Charset {
    /// `None` for one that the source has to list.
    pub fn of_unicode(name: &str) -> Option<Self> {
        Some(match name {
            "utf8mb3" | "utf8mb4" => Self::Utf8,
            "ucs2" | "utf16" => Self::Utf16(big_endian),
            "utf16le" => Self::Utf16(little_endian),
            "utf32" => Self::Utf32,
            _ => return None,
        })
    }

    pub fn listed(codes: impl IntoIterator<Item = (Vec<u8>, char)>) -> Self {
        let letters: HashMap<_, _> =
            codes.into_iter().map(|(code, letter)| (big_endian(&code), letter)).collect();
        let keeps_ascii = (0..128u8).all(|byte| letters.get(&byte.into()) == Some(&byte.into()));
        Self::Listed { letters, keeps_ascii }
    }

    /// UTF-8 itself is checked later, a column at a time.
    #[inline]
    pub fn to_utf8<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let text: Option<String> = match self {
            Self::Utf8 => return Ok(bytes.into()),
            Self::Listed { keeps_ascii: true, .. } if bytes.is_ascii() => return Ok(bytes.into()),
            Self::Listed { letters, .. } => Some(by_list(letters, bytes).collect()),
            Self::Utf16(unit) => char::decode_utf16(bytes.chunks(2).map(|pair| unit(pair) as u16))
                .map(Result::ok)
                .collect(),
            Self::Utf32 => {
                bytes.chunks(4).map(|code| char::from_u32(big_endian(code) as u32)).collect()
            }
        };
        text.map(|text| text.into_bytes().into())
            .ok_or_else(|| Error::Halt("it has text that is not Unicode".into()))
    }
}

/// A byte that starts no code is `?`, as it is in a `SELECT`.
fn by_list(letters: &HashMap<u64, char>, mut rest: &[u8]) -> impl Iterator<Item = char> {
    std::iter::from_fn(move || {
        let of_size = |size| Some((*letters.get(&big_endian(rest.get(..size)?))?, size));
        let (letter, size) = (1..=CODE_SIZE_MAX).find_map(of_size).unwrap_or(('?', 1));
        rest.split_off(..size).map(|_| letter)
    })
}
