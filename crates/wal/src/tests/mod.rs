//! The real writer, checkpoints and recovery over a fake disk.

mod fake_disk;
mod transactions;

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_core::{
    ArrowRows, Change, Content, DatabaseId, LabelEntry, LabelKey, LabelLimits, Stamp, TableId,
    WriterId, WriterMark,
};

use self::fake_disk::FakeDisk;
use crate::*;

const SEGMENT_SIZE: usize = 8 * BLOCK_SIZE;
const TABLES: [TableId; 2] = [TableId::from_u128(1), TableId::from_u128(2)];

/// A node reduced to its log, with a record of what it was sent and what it acknowledged.
struct World {
    disk: FakeDisk,
    random: fastrand::Rng,
    label_limits: LabelLimits,
    positions: Positions,
    now: Stamp,
    sent: BTreeMap<Stamp, Record>,
    acknowledged: Vec<Stamp>,
}

struct Run {
    archive: Archive<FakeDisk>,
    writer: LogWriter,
    started: Stamp,
    sealed: Vec<SegmentId>,
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            disk: FakeDisk::default(),
            random: fastrand::Rng::with_seed(seed),
            label_limits: LabelLimits { retention: Duration::MAX, count_max: usize::MAX },
            positions: TABLES.map(|table| (table, Stamp::ZERO)).into(),
            now: Stamp::ZERO,
            sent: BTreeMap::new(),
            acknowledged: Vec::new(),
        }
    }

    fn recover(&self) -> Result<Archive<FakeDisk>, LogError> {
        let mut archive = Archive::open(self.disk.clone(), SEGMENT_SIZE, self.label_limits)?;
        archive.recover(&self.positions, self.now)?;
        Ok(archive)
    }

    fn start(&mut self) -> Result<Run, LogError> {
        let mut archive = self.recover()?;
        let first = SegmentId { stream: self.random.u64(..), sequence: 0 };
        archive.start_streams(&[first.stream])?;
        archive.prepare_segment(first.next())?;
        let mut writer = LogWriter::new(first, SEGMENT_SIZE);
        writer.handle_next_segment_ready();
        Ok(Run { archive, writer, started: self.now, sealed: Vec::new() })
    }

    fn record(&mut self, table: TableId, size: usize) -> Record {
        self.now.0 += 1;
        let (stamp, bytes) = (self.now, vec![self.random.u8(..); size].into());
        let content = match self.random.u8(..3) {
            0 => Content::Rows(bytes),
            1 => Content::Staged(bytes),
            _ => Content::Arrow(ArrowRows { column_ids: vec![4, 2], stream: bytes }.into()),
        };
        let writer =
            Some(WriterMark { writer: WriterId(self.random.u64(1..4)), sequence: stamp.0 })
                .filter(|_| self.random.bool());
        let key = LabelKey::new(DatabaseId(table.0), &stamp.to_string());
        let label = LabelEntry { key, table: table.tag(), fingerprint: self.random.u64(..), stamp };
        let label = (stamp.0 % 3 != 0).then_some(label);
        let change = Change { stamp, schema_version: 3, content };
        Record { table, origin: 7, txn_opened: Stamp(1), label, writer, txn: None, change }
    }

    /// Logs records of these sizes in one go.
    fn write(&mut self, run: &mut Run, table: TableId, sizes: &[usize]) -> Result<(), LogError> {
        for &size in sizes {
            let record = self.record(table, size);
            run.writer.append(std::slice::from_ref(&record));
            self.sent.insert(record.change.stamp, record);
        }
        self.sync(run)
    }

    fn sync(&mut self, run: &mut Run) -> Result<(), LogError> {
        while let Some(group) = run.writer.poll_group() {
            self.disk.write_group(&group, &mut self.random)?;
            let durable =
                self.sent.keys().filter(|&&at| run.started < at && at <= group.last_stamp);
            self.acknowledged.extend(durable);
            run.started = run.started.max(group.last_stamp);
            if group.seals {
                run.sealed.push(group.segment);
                run.archive.prepare_segment(group.segment.next().next())?;
                run.writer.handle_next_segment_ready();
            }
        }
        Ok(())
    }

    fn checkpoint(&self, run: &mut Run) -> Result<(), LogError> {
        run.archive.checkpoint(&std::mem::take(&mut run.sealed), &self.positions, self.now)
    }

    fn run_until_power_is_lost(&mut self) -> Result<(), LogError> {
        let mut run = self.start()?;
        loop {
            let table = TABLES[self.random.usize(..2)];
            match self.random.u8(..10) {
                0 => self.checkpoint(&mut run)?,
                1 => drop(self.positions.insert(table, self.now)),
                _ => {
                    let sizes = [(); 3].map(|()| self.random.usize(..6000));
                    let count = self.random.usize(1..=3);
                    self.write(&mut run, table, &sizes[..count])?;
                }
            }
        }
    }

    fn assert_nothing_is_lost(&self, context: &str) {
        let mut archive = self.recover().unwrap_or_else(|error| panic!("{context}: {error}"));
        let unpublished = archive.read_unpublished(&self.positions).unwrap();
        let (mut labels, writers) = (Vec::new(), archive.read_writers().unwrap());
        archive.read_labels(|label| labels.push(label)).unwrap();
        for record in &unpublished {
            assert_eq!(record, &self.sent[&record.change.stamp], "{context}");
            assert!(record.label.is_none_or(|label| labels.contains(&label)), "{context}");
        }
        assert!(unpublished.is_sorted_by(|a, b| a.change.stamp < b.change.stamp), "{context}");
        for record in self.acknowledged.iter().map(|stamp| &self.sent[stamp]) {
            let is_published = record.change.stamp <= self.positions[&record.table];
            assert_ne!(is_published, unpublished.contains(record), "{context}");
            assert!(record.label.is_none_or(|label| labels.contains(&label)), "{context}");
            let is_remembered =
                |mark: WriterMark| writers.last_sequence(mark.writer) >= mark.sequence;
            assert!(record.writer.is_none_or(is_remembered), "{context}");
            assert!(record.change.stamp <= archive.stamp_floor(), "{context}");
        }
    }
}

#[test]
fn acknowledged_records_and_labels_survive_power_loss_anywhere() {
    let mut acknowledged = 0;
    for seed in 0..300 {
        let mut world = World::new(seed);
        for crash in 0..6 {
            // A short fuse ends in the middle of recovery.
            let fuse = if world.random.bool() { 0..20 } else { 0..150 };
            world.disk.lose_power_after(world.random.usize(fuse));
            let error = world.run_until_power_is_lost().unwrap_err();
            assert!(matches!(error, LogError::Io(_)), "seed {seed}: {error}");
            world.disk.reboot(&mut world.random);
            if crash % 3 == 2 {
                world.assert_nothing_is_lost(&format!("seed {seed}, crash {crash}"));
            }
        }
        acknowledged += world.acknowledged.len();
    }
    assert!(acknowledged > 10_000);
}

/// Three segments, each group a block: two sealed, and one with three groups.
fn world_with_three_segments() -> (World, [String; 3]) {
    let mut world = World::new(0);
    let mut run = world.start().unwrap();
    (0..17).for_each(|_| world.write(&mut run, TABLES[0], &[100]).unwrap());
    (world, [run.sealed[0], run.sealed[1], run.sealed[1].next()].map(|segment| segment.to_string()))
}

fn recovery_error(world: &World) -> String {
    world.recover().err().expect("recovery must stop").to_string()
}

#[test]
fn a_torn_last_group_is_dropped() {
    let (mut world, names) = world_with_three_segments();
    world.disk.file(&names[2]).borrow_mut()[2 * BLOCK_SIZE + 50] ^= 1;
    world.acknowledged.pop();
    world.assert_nothing_is_lost("torn tail");
    assert_eq!(world.recover().unwrap().read_unpublished(&world.positions).unwrap().len(), 16);
}

#[test]
fn damage_before_the_last_group_stops_recovery_and_names_the_place() {
    // A first group, a seal, and the group before the last.
    for (segment, block) in [(0, 0), (1, 7), (2, 1)] {
        let (world, names) = world_with_three_segments();
        world.disk.file(&names[segment]).borrow_mut()[block * BLOCK_SIZE + 3] ^= 1;
        let expected = format!("{} is damaged at byte {}", names[segment], block * BLOCK_SIZE);
        assert!(recovery_error(&world).starts_with(&expected));
    }
}

#[test]
fn a_missing_or_shortened_file_stops_recovery() {
    for lost in 0..4 {
        let (world, names) = world_with_three_segments();
        let name = names.get(lost).map_or("manifest", String::as_str);
        world.disk.remove(name).unwrap();
        assert_eq!(recovery_error(&world), format!("{name} is missing"));
    }
    let (world, names) = world_with_three_segments();
    world.disk.file(&names[2]).borrow_mut().truncate(BLOCK_SIZE);
    assert!(recovery_error(&world).ends_with("the file is cut short"));
}

#[test]
fn a_later_format_is_refused() {
    let (world, _) = world_with_three_segments();
    world.disk.file("manifest").borrow_mut()["millrace-log ".len()] = b'2';
    assert!(recovery_error(&world).contains("format version 2"));
}

#[test]
fn a_stuck_table_does_not_pin_the_log() {
    let [stuck, healthy] = TABLES;
    let mut world = World::new(0);
    let mut run = world.start().unwrap();
    for round in 0..200 {
        world.write(&mut run, stuck, &[10]).unwrap();
        world.write(&mut run, healthy, &[5000, 5000]).unwrap();
        world.positions.insert(healthy, world.now);
        world.checkpoint(&mut run).unwrap();
        assert!(world.disk.list().unwrap().len() <= 7, "round {round}");
    }
    assert!((10_000..20_000).contains(&run.archive.usage().held_bytes));
    world.assert_nothing_is_lost("stuck table");

    world.positions.remove(&stuck);
    assert_eq!(world.recover().unwrap().usage().held_bytes, 0, "a dropped table holds nothing");
}

#[test]
fn labels_past_their_retention_are_freed_and_reported() {
    let (mut world, _) = world_with_three_segments();
    world.label_limits.retention = Duration::from_nanos(100);
    assert_eq!(world.recover().unwrap().usage().label_bytes, 12 * LabelEntry::SIZE);
    world.now = Stamp(118);
    let forgotten = world.recover().unwrap().read_labels(|_| panic!("none is left")).unwrap();
    assert_eq!(forgotten, Some(Stamp(17)));
}

#[test]
fn a_checkpoint_that_does_not_fit_leaves_nothing_and_can_be_repeated() {
    let mut world = World::new(0);
    let mut run = world.start().unwrap();
    (0..10).for_each(|_| world.write(&mut run, TABLES[0], &[3000]).unwrap());
    let files = world.disk.list().unwrap();
    // The labels fit, and the held records do not.
    world.disk.limit_file_size(Some(1000));
    assert!(run.archive.checkpoint(&run.sealed, &world.positions, world.now).is_err());
    assert_eq!(world.disk.list().unwrap(), files);
    world.disk.limit_file_size(None);
    world.checkpoint(&mut run).unwrap();
    world.assert_nothing_is_lost("full disk");
}

#[test]
fn a_salvage_keeps_all_but_what_is_damaged() {
    type Harm = fn(&FakeDisk, &[String; 3]);
    // Each with the stamps that it costs.
    let harms: [(Harm, _); 6] = [
        (|disk, names| disk.file(&names[0]).borrow_mut()[2 * BLOCK_SIZE + 50] ^= 1, 3..4),
        (|disk, names| disk.file(&names[0]).borrow_mut()[7 * BLOCK_SIZE] ^= 1, 0..0),
        (|disk, names| disk.remove(&names[1]).unwrap(), 8..15),
        (|disk, names| disk.remove(&names[2]).unwrap(), 15..18),
        (|disk, names| disk.file(&names[2]).borrow_mut().truncate(BLOCK_SIZE), 16..18),
        (|disk, _| disk.file("manifest").borrow_mut()[40] ^= 1, 0..0),
    ];
    for (harm, lost) in harms {
        let (mut world, names) = world_with_three_segments();
        let repair = |disk: &FakeDisk| salvage(disk, Stamp(20), || 1).unwrap().damage.len();
        assert_eq!(repair(&world.disk), 0);
        harm(&world.disk, &names);
        assert!(world.recover().is_err());
        assert_eq!((repair(&world.disk), repair(&world.disk)), (1, 0), "{lost:?}");
        world.acknowledged.retain(|stamp| !lost.contains(&stamp.0));
        world.assert_nothing_is_lost(&format!("{lost:?}"));
    }
}
