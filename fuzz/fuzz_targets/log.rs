//! Recovery of a log whose files the input damages. It must stop, or return only what was written.
#![no_main]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use millrace_core::{Change, Content, LabelLimits, Stamp, TableId};
use millrace_wal::{Archive, BLOCK_SIZE, Disk, LogError, LogWriter, Positions, Record, SegmentId};

const SEGMENT_SIZE: usize = 4 * BLOCK_SIZE;
const TABLE: TableId = TableId::from_u128(1);

#[derive(Default)]
struct Memory(RefCell<BTreeMap<String, Vec<u8>>>);

impl Disk for &Memory {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.borrow().keys().cloned().collect())
    }

    fn read(&self, name: &str, out: &mut Vec<u8>) -> io::Result<()> {
        self.0
            .borrow()
            .get(name)
            .map(|file| out.clone_from(file))
            .ok_or(io::ErrorKind::NotFound.into())
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        self.0.borrow_mut().insert(name.into(), contents.into());
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let file = self.0.borrow_mut().remove(from).ok_or(io::ErrorKind::NotFound)?;
        self.write(to, &file)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.borrow_mut().remove(name);
        Ok(())
    }

    fn sync_names(&self) -> io::Result<()> {
        Ok(())
    }
}

fn record(stamp: u64) -> Record {
    let change =
        Change { stamp: Stamp(stamp), schema_version: 0, content: Content::Rows("rows".into()) };
    Record {
        table: TABLE,
        origin: 1,
        txn_opened: Stamp(1),
        label: None,
        writer: None,
        txn: None,
        change,
    }
}

fn open(disk: &Memory) -> Result<Archive<&Memory>, LogError> {
    Archive::open(disk, SEGMENT_SIZE, LabelLimits { retention: Duration::MAX, count_max: 100 })
}

fn write_five_records(disk: &Memory) -> Result<(), LogError> {
    let (mut archive, first) = (open(disk)?, SegmentId { stream: 1, sequence: 0 });
    archive.start_streams(&[first.stream])?;
    archive.prepare_segment(first.next())?;
    let mut writer = LogWriter::new(first, SEGMENT_SIZE);
    writer.handle_next_segment_ready();
    for stamp in 1..=5 {
        writer.append(&[record(stamp)]);
        while let Some(group) = writer.poll_group() {
            let mut files = disk.0.borrow_mut();
            group.fill(
                &mut files.entry(group.segment.to_string()).or_default()[group.offset..]
                    [..BLOCK_SIZE],
            );
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|edits: &[u8]| {
    let (disk, positions) = (Memory::default(), Positions::from([(TABLE, Stamp::ZERO)]));
    write_five_records(&disk).expect("memory does not fail");
    for &[file, block, offset, byte] in edits.as_chunks().0 {
        let at = usize::from(block % 4) * BLOCK_SIZE + usize::from(offset);
        match disk.0.borrow_mut().values_mut().nth(usize::from(file % 3)) {
            Some(contents) if file > 250 => contents.truncate(at),
            Some(contents) if at < contents.len() => contents[at] = byte,
            _ => {}
        }
    }
    let recover = |mut archive: Archive<&Memory>| {
        archive.recover(&positions, Stamp(9)).and_then(|()| archive.read_unpublished(&positions))
    };
    if let Ok(records) = open(&disk).and_then(recover) {
        assert!(records.iter().zip(1..).all(|(found, stamp)| *found == record(stamp)));
    }
});
