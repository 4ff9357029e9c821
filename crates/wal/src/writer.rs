//! Group commit: gathers records into groups and places them in segments.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes};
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
    records: Records,
    /// Once it is synced, every record up to this stamp is durable.
    pub last_stamp: Stamp,
    /// It is the segment's last write.
    pub seals: bool,
}

impl Group {
    /// Its size, in whole blocks.
    pub fn size(&self) -> usize {
        group_size(self.records.size())
    }

    /// Lays it out in the buffer that is to be written, which has its size.
    pub fn fill(&self, buffer: &mut [u8]) {
        let (mut out, mut done) = (&mut buffer[GROUP_HEADER_SIZE..], 0);
        for (place, content) in &self.records.shared {
            out.put_slice(&self.records.copied[done..*place]);
            out.put_slice(content);
            done = *place;
        }
        out.put_slice(&self.records.copied[done..]);
        finish_group(buffer, self.records.size(), self.segment, self.offset);
    }
}

/// Records end to end. A large content stays where it is until the group is laid out.
#[derive(Debug, Default)]
struct Records {
    copied: Vec<u8>,
    /// Each with the place in `copied` where it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_size: usize,
}

impl Records {
    fn size(&self) -> usize {
        self.copied.len() + self.shared_size
    }

    fn push(&mut self, record: &Record) {
        if self.copied.is_empty() {
            self.copied.reserve(BLOCK_SIZE);
        }
        record.encode_head(&mut self.copied);
        let content = record.change.content.bytes();
        if content.len() < BLOCK_SIZE {
            self.copied.extend_from_slice(content);
        } else {
            self.shared.push((self.copied.len(), content.clone()));
            self.shared_size += content.len();
        }
    }
}

/// The tail of one shard's stream.
pub struct LogWriter {
    segment_size: usize,
    segment: SegmentId,
    is_next_segment_ready: bool,
    open_offset: usize,
    open_group: Records,
    last_stamp: Stamp,
    closed_groups: VecDeque<Group>,
}

impl LogWriter {
    /// A writer at the start of `segment`.
    pub fn new(segment: SegmentId, segment_size: usize) -> Self {
        Self {
            segment_size,
            segment,
            is_next_segment_ready: false,
            open_offset: 0,
            open_group: Records::default(),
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

    fn fits_in_segment(&self, size: usize) -> bool {
        // The last block is kept for the seal.
        self.open_offset + group_size(self.open_group.size() + size) < self.segment_size
    }

    /// Adds records that share a stamp to one group, so that a crash leaves all of them or none.
    ///
    /// # Panics
    /// If there is no room, or stamps do not increase.
    pub fn append(&mut self, records: &[Record]) {
        let size = records.iter().map(|record| Record::size_max(&record.change.content)).sum();
        let stamp = records[0].change.stamp;
        assert!(self.has_room(size) && stamp > self.last_stamp);
        if !self.fits_in_segment(size) {
            self.roll();
        }
        for record in records {
            assert_eq!(record.change.stamp, stamp);
            self.open_group.push(record);
        }
        self.last_stamp = stamp;
        if self.open_group.size() >= GROUP_SIZE_TARGET {
            self.close_group();
        }
    }

    /// The next write to make, if any record waits for one.
    pub fn poll_group(&mut self) -> Option<Group> {
        if self.closed_groups.is_empty() && self.open_group.size() > 0 {
            self.close_group();
        }
        self.closed_groups.pop_front()
    }

    fn roll(&mut self) {
        if self.open_group.size() > 0 {
            self.close_group();
        }
        self.close_group();
        self.segment = self.segment.next();
        self.is_next_segment_ready = false;
        self.open_offset = 0;
    }

    fn close_group(&mut self) {
        let records = std::mem::take(&mut self.open_group);
        let (segment, offset, last_stamp) = (self.segment, self.open_offset, self.last_stamp);
        let group = Group { segment, offset, seals: records.size() == 0, records, last_stamp };
        self.open_offset += group.size();
        self.closed_groups.push_back(group);
    }
}
