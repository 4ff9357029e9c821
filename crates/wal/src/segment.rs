//! The layout of a segment: groups of records, each starting on a block and written once.
//!
//! A group's header names its own place. Segments are recycled without being wiped, and this is
//! what tells an old group from a current one.

use std::fmt;

use bytes::BufMut;
use xxhash_rust::xxh3::xxh3_64;

use crate::LogError;

/// Groups are padded to this size, so that no write ever touches a block with acknowledged data.
pub const BLOCK_SIZE: usize = 4096;
pub(crate) const GROUP_HEADER_SIZE: usize = CHECKSUM_SIZE + PLACE_SIZE + 4;
const CHECKSUM_SIZE: usize = 8;
const PLACE_SIZE: usize = 20;

/// Names a segment; as text it is the file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentId {
    /// A random number for one shard in one run of the node.
    pub stream: u64,
    /// The segment's place in its stream, from 0.
    pub sequence: u64,
}

impl SegmentId {
    /// The segment that follows this one.
    pub fn next(self) -> Self {
        Self { sequence: self.sequence + 1, ..self }
    }

    /// `None` if the file is no segment.
    pub fn from_file_name(name: &str) -> Option<Self> {
        let (stream, sequence) = name.strip_suffix(".segment")?.split_once('-')?;
        Some(Self {
            stream: u64::from_str_radix(stream, 16).ok()?,
            sequence: sequence.parse().ok()?,
        })
    }

    fn place(self, offset: usize) -> [u8; PLACE_SIZE] {
        let mut place = [0; PLACE_SIZE];
        let mut out = &mut place[..];
        out.put_u64_le(self.stream);
        out.put_u64_le(self.sequence);
        out.put_u32_le((offset / BLOCK_SIZE) as u32);
        place
    }
}

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:010}.segment", self.stream, self.sequence)
    }
}

/// The space that a group with `records_size` bytes of records takes.
pub(crate) fn group_size(records_size: usize) -> usize {
    (GROUP_HEADER_SIZE + records_size).next_multiple_of(BLOCK_SIZE)
}

/// Fills in the header of `group`, which is room for one, records and padding.
/// A group without records is the seal: it says that the stream goes on in the next segment.
pub(crate) fn finish_group(
    group: &mut [u8],
    records_size: usize,
    segment: SegmentId,
    offset: usize,
) {
    let (group, padding) = group.split_at_mut(GROUP_HEADER_SIZE + records_size);
    let mut header = &mut group[CHECKSUM_SIZE..];
    header.put_slice(&segment.place(offset));
    header.put_u32_le(records_size as u32);
    let checksum = xxh3_64(&group[CHECKSUM_SIZE..]);
    group[..CHECKSUM_SIZE].copy_from_slice(&checksum.to_le_bytes());
    padding.fill(0);
}

/// The records of the whole group that was written at `offset`, if one was.
pub(crate) fn group_at(bytes: &[u8], segment: SegmentId, offset: usize) -> Option<&[u8]> {
    let (checksum, checked) = bytes.get(offset..)?.split_first_chunk()?;
    let (size, rest) = checked.strip_prefix(&segment.place(offset))?.split_first_chunk()?;
    let records = rest.get(..u32::from_le_bytes(*size) as usize)?;
    let checked = &checked[..GROUP_HEADER_SIZE - CHECKSUM_SIZE + records.len()];
    (xxh3_64(checked) == u64::from_le_bytes(*checksum)).then_some(records)
}

/// How the groups of a segment end.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// With a seal: the next segment must exist.
    Sealed,
    /// At this offset, where a write was torn or none was made.
    Open(usize),
}

/// Passes the offset and records of each group to `visit`.
pub(crate) fn read_groups(
    bytes: &[u8],
    segment: SegmentId,
    mut visit: impl FnMut(usize, &[u8]) -> Result<(), LogError>,
) -> Result<End, LogError> {
    let mut offset = 0;
    while let Some(records) = group_at(bytes, segment, offset) {
        if records.is_empty() {
            return Ok(End::Sealed);
        }
        visit(offset, records)?;
        offset += group_size(records.len());
    }
    // Only one group is ever in flight. If a later one was written, this one had been synced.
    if has_group_from(bytes, segment, offset) {
        return Err(LogError::damaged(segment, offset, "a bad group is followed by good ones"));
    }
    Ok(End::Open(offset))
}

pub(crate) fn has_group_from(bytes: &[u8], segment: SegmentId, start: usize) -> bool {
    (start..bytes.len())
        .step_by(BLOCK_SIZE)
        .any(|offset| group_at(bytes, segment, offset).is_some())
}
