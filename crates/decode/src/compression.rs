//! Compressed bodies and files.

use std::io;

use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::zstd::params::DParameter;
use compression_codecs::{BzDecoder, DecodeV2, GzipDecoder, Lz4Decoder, ZlibDecoder, ZstdDecoder};

/// 16 MiB. Every zstd level up to 19 stays within it; the library's own limit is 128 MiB.
const ZSTD_WINDOW_LOG_MAX: u32 = 24;

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Compression {
    Gzip,
    Bzip2,
    Lz4Frame,
    /// In zlib's wrapper, as HTTP and StarRocks have it.
    Deflate,
    Zstd,
}

impl Compression {
    /// The formats by the names that StarRocks, Doris and HTTP give them. The first of each is ours.
    pub const NAMES: [(&str, Self); 9] = [
        ("gzip", Self::Gzip),
        ("bzip2", Self::Bzip2),
        ("lz4", Self::Lz4Frame),
        ("deflate", Self::Deflate),
        ("zstd", Self::Zstd),
        ("gz", Self::Gzip),
        ("x-gzip", Self::Gzip),
        ("bz2", Self::Bzip2),
        ("lz4_frame", Self::Lz4Frame),
    ];

    /// The format whose signature `bytes` start with.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, ..] => Some(Self::Bzip2),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Lz4Frame),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// The memory that decompressing takes however little comes out.
    pub fn fixed_memory(self) -> usize {
        match self {
            Self::Gzip | Self::Deflate => 64 << 10,
            Self::Zstd => 256 << 10,
            Self::Bzip2 | Self::Lz4Frame => 4 << 20,
        }
    }
}

/// Decompresses piece by piece. Streams may follow one another, as `cat a.gz b.gz` has them.
pub struct Inflater {
    codec: Box<dyn DecodeV2>,
    is_between_streams: bool,
}

impl Inflater {
    /// An inflater at the start of its input.
    pub fn new(compression: Compression) -> Self {
        let codec: Box<dyn DecodeV2> = match compression {
            Compression::Gzip => Box::new(GzipDecoder::new()),
            Compression::Bzip2 => Box::new(BzDecoder::new()),
            Compression::Lz4Frame => Box::new(Lz4Decoder::new()),
            Compression::Deflate => Box::new(ZlibDecoder::new()),
            Compression::Zstd => {
                Box::new(ZstdDecoder::new_with_params(&[DParameter::window_log_max(
                    ZSTD_WINDOW_LOG_MAX,
                )]))
            }
        };
        Self { codec, is_between_streams: true }
    }

    /// Returns how many bytes it took from `input` and put in `output`. Pass no input only when
    /// there is no more; then no output means the end.
    pub fn inflate(&mut self, input: &[u8], output: &mut [u8]) -> io::Result<(usize, usize)> {
        if self.is_between_streams && input.is_empty() {
            return Ok((0, 0));
        }
        let (mut from, mut to) = (PartialBuffer::new(input), WriteBuffer::new_initialized(output));
        let decoded = self.codec.decode(&mut from, &mut to);
        let progress = (from.written_len(), to.written_len());
        if input.is_empty() && progress.1 == 0 && !matches!(decoded, Ok(true)) {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the compressed data is cut off",
            ));
        }
        self.is_between_streams = decoded?;
        if self.is_between_streams {
            self.codec.reinit()?;
        } else if progress == (0, 0) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the compressed data is corrupt",
            ));
        }
        Ok(progress)
    }
}
