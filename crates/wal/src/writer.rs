//! Group commit: gathers records into groups and places them in segments.

use std::collections::VecDeque;

use millrace_core::Stamp;

use crate::segment::{GROUP_HEADER_SIZE, finish_group, group_size};
use crate::{BLOCK_SIZE, Record, SegmentId};

/// A group takes no further record past this size, so that its first writer is not kept long.
const GROUP_SIZE_TARGET: usize = 1 << 20;

/// One write to make. It must be synced before the next one starts.
#[derive(Debug)]
pub struct Group {
    /// The file to write to.
    pub segment: SegmentId,
    /// Where, on a block boundary.
    pub offset: usize,
    /// What, in whole blocks.
    pub bytes: Vec<u8>,
    /// Once it is synced, every record up to this stamp is durable.
    pub last_stamp: Stamp,
    /// It is the segment's last write.
    pub seals: bool,
}

/// The tail of one shard's stream.
pub struct LogWriter {
    segment_size: usize,
    segment: SegmentId,
    is_next_segment_ready: bool,
    open_offset: usize,
    open_group: Vec<u8>,
    last_stamp: Stamp,
    closed_groups: VecDeque<Group>,
}

fn empty_group() -> Vec<u8> {
    let mut group = Vec::with_capacity(BLOCK_SIZE);
    group.resize(GROUP_HEADER_SIZE, 0);
    group
}

impl LogWriter {
    /// A writer at the start of `segment`.
    pub fn new(segment: SegmentId, segment_size: usize) -> Self {
        Self {
            segment_size,
            segment,
            is_next_segment_ready: false,
            open_offset: 0,
            open_group: empty_group(),
            last_stamp: Stamp::ZERO,
            closed_groups: VecDeque::new(),
        }
    }

    /// The largest record that a segment can hold.
    pub fn record_size_max(&self) -> usize {
        self.segment_size - BLOCK_SIZE - GROUP_HEADER_SIZE
    }

    /// The segment after the current one now exists, durably.
    pub fn handle_next_segment_ready(&mut self) {
        self.is_next_segment_ready = true;
    }

    /// Whether a record of this size has a place on disk, so that a full disk cannot fail it.
    pub fn has_room(&self, size: usize) -> bool {
        self.fits_in_segment(size) || (self.is_next_segment_ready && size <= self.record_size_max())
    }

    fn open_records_size(&self) -> usize {
        self.open_group.len() - GROUP_HEADER_SIZE
    }

    fn fits_in_segment(&self, size: usize) -> bool {
        // The last block is kept for the seal.
        self.open_offset + group_size(self.open_records_size() + size) < self.segment_size
    }

    /// Adds a record to the open group.
    ///
    /// # Panics
    /// If there is no room, or stamps do not increase.
    pub fn append(&mut self, record: &Record) {
        let size = Record::size_max(&record.change.content);
        assert!(self.has_room(size) && record.change.stamp > self.last_stamp);
        if !self.fits_in_segment(size) {
            self.roll();
        }
        record.encode(&mut self.open_group);
        self.last_stamp = record.change.stamp;
        if self.open_group.len() >= GROUP_SIZE_TARGET {
            self.close_group();
        }
    }

    /// The next write to make, if any record waits for one.
    pub fn poll_group(&mut self) -> Option<Group> {
        if self.closed_groups.is_empty() && self.open_records_size() > 0 {
            self.close_group();
        }
        self.closed_groups.pop_front()
    }

    fn roll(&mut self) {
        if self.open_records_size() > 0 {
            self.close_group();
        }
        self.close_group();
        self.segment = self.segment.next();
        self.is_next_segment_ready = false;
        self.open_offset = 0;
    }

    fn close_group(&mut self) {
        let seals = self.open_records_size() == 0;
        let mut bytes = std::mem::replace(&mut self.open_group, empty_group());
        let (segment, offset, last_stamp) = (self.segment, self.open_offset, self.last_stamp);
        finish_group(&mut bytes, segment, offset);
        self.open_offset += bytes.len();
        self.closed_groups.push_back(Group { segment, offset, bytes, last_stamp, seals });
    }
}
