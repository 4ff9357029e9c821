//! The log's own bookkeeping. What outside readers make of a table is tested in `tests/`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    ArrayRef, Int64Array, RecordBatch, StringArray, StringViewArray, TimestampMicrosecondArray,
};
use millrace_core::{DatabaseId, Stamp, TableId};
use millrace_schema::{Statement, Table};
use serde_json::json;

use crate::*;

fn table(id: u128, columns: &str) -> Table {
    let statement = millrace_schema::parse(&format!("CREATE TABLE d.t ({columns})"), None);
    let Statement::CreateTable { spec, .. } = statement.unwrap().remove(0) else { unreachable!() };
    Table {
        id: TableId::from_u128(id),
        database: DatabaseId(uuid::Uuid::nil()),
        schema_version: 0,
        spec,
    }
}

fn encode(columns: Vec<(&str, ArrayRef)>) -> (Vec<u8>, FileStats) {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut encoder = FileEncoder::new(&batch).unwrap();
    let head = encoder.write(&batch).unwrap();
    let (tail, stats) = encoder.finish().unwrap();
    ([head, tail].concat().concat(), stats)
}

fn store_two_rows(root: &Path) -> Add {
    let (bytes, stats) = encode(vec![("a", Arc::new(Int64Array::from(vec![1, 2])))]);
    let mut file = DataFile::create(root).unwrap();
    file.append(&[bytes]).unwrap();
    file.finish(&stats).unwrap()
}

#[test]
fn a_reopened_log_has_its_position_from_checkpoints_alone() {
    let (folder, table) = (tempfile::tempdir().unwrap(), table(1, "a BIGINT"));
    let mut log = DeltaLog::create(folder.path(), &table).unwrap();
    for commit in 1..=45 {
        log.commit(&table, &[store_two_rows(folder.path())], Stamp(commit * 10)).unwrap();
        if log.is_checkpoint_due() {
            log.write_checkpoint().unwrap();
        }
    }
    for version in 0..=40 {
        fs::remove_file(folder.path().join(format!("_delta_log/{version:020}.json"))).unwrap();
    }
    let log = DeltaLog::open(folder.path(), &table).unwrap();
    assert_eq!(
        (log.version(), log.position(), log.file_count(), log.row_count()),
        (45, Stamp(450), 45, 90)
    );
}

#[test]
fn a_commit_never_replaces_another_writers() {
    let (folder, table) = (tempfile::tempdir().unwrap(), table(1, "a BIGINT"));
    let mut ours = DeltaLog::create(folder.path(), &table).unwrap();
    let mut theirs = DeltaLog::open(folder.path(), &table).unwrap();
    theirs.commit(&table, &[store_two_rows(folder.path())], Stamp(1)).unwrap();
    assert!(ours.commit(&table, &[], Stamp(2)).is_err());
    assert_eq!(DeltaLog::open(folder.path(), &table).unwrap().position(), Stamp(1));
}

#[test]
fn a_log_with_a_gap_or_of_another_table_is_refused() {
    let (folder, ours) = (tempfile::tempdir().unwrap(), table(1, "a BIGINT"));
    let mut log = DeltaLog::create(folder.path(), &ours).unwrap();
    (1..=2).for_each(|stamp| log.commit(&ours, &[], Stamp(stamp)).unwrap());
    let error = |table| DeltaLog::open(folder.path(), table).err().unwrap().to_string();
    let (other, changed) = (table(2, "a BIGINT"), table(1, "a INT"));
    assert!(error(&other).ends_with("another table"));
    assert!(error(&changed).ends_with("changed the columns"));
    fs::remove_file(folder.path().join("_delta_log/00000000000000000001.json")).unwrap();
    assert!(error(&ours).contains("00000000000000000001.json"));
}

#[test]
fn only_our_unnamed_files_are_orphans() {
    let (folder, table) = (tempfile::tempdir().unwrap(), table(1, "a BIGINT"));
    let mut log = DeltaLog::create(folder.path(), &table).unwrap();
    let [committed, staged, orphan] = [(); 3].map(|()| store_two_rows(folder.path()));
    log.commit(&table, std::slice::from_ref(&committed), Stamp(1)).unwrap();
    fs::write(folder.path().join("part-0.parquet"), "someone else's").unwrap();
    assert_eq!(log.remove_orphans(std::slice::from_ref(&staged)).unwrap(), 1);
    let names = [committed.path.as_str(), &staged.path, "part-0.parquet", &orphan.path];
    assert_eq!(names.map(|name| folder.path().join(name).exists()), [true, true, true, false]);
    assert!(log.commit(&table, &[orphan], Stamp(2)).is_err(), "a missing file is never committed");
}

#[test]
fn bounds_are_rounded_outward_or_left_out() {
    let last_micro = 253_402_300_799_999_999;
    let (_, stats) = encode(vec![
        ("at", Arc::new(TimestampMicrosecondArray::from(vec![-1, 1_000_001]))),
        ("end", Arc::new(TimestampMicrosecondArray::from(vec![0, last_micro]))),
        ("text", Arc::new(StringArray::from(vec!["a".to_owned(), "b".repeat(100)]))),
        ("none", Arc::new(Int64Array::from(vec![None, None]))),
    ]);
    let expected = json!({
        "numRecords": 2,
        "minValues": { "at": "1969-12-31T23:59:59.999", "text": "a" },
        "maxValues": { "at": "1970-01-01T00:00:01.001", "text": "b".repeat(63) + "c" },
        "nullCount": { "at": 0, "end": 0, "text": 0, "none": 2 },
    });
    assert_eq!(serde_json::to_value(stats).unwrap(), expected);
}

#[test]
fn no_commit_lands_behind_another_writers_checkpoint() {
    let (folder, table) = (tempfile::tempdir().unwrap(), table(1, "a BIGINT"));
    let mut ours = DeltaLog::create(folder.path(), &table).unwrap();
    let mut theirs = DeltaLog::open(folder.path(), &table).unwrap();
    (1..=3).for_each(|stamp| theirs.commit(&table, &[], Stamp(stamp)).unwrap());
    theirs.write_checkpoint().unwrap();
    (0..3).for_each(|version| {
        fs::remove_file(folder.path().join(format!("_delta_log/{version:020}.json"))).unwrap()
    });
    assert!(ours.commit(&table, &[], Stamp(9)).is_err());
}

#[test]
fn strings_of_any_shape_read_back_through_the_library() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        // Few values, then many, so that a dictionary overflows; and runs of NULLs or of none.
        let batch = |random: &mut fastrand::Rng| {
            let (variety, null_share) = (1 << random.u32(..22), [0, 0, 10, 100][random.usize(..4)]);
            let prefix = "é/".repeat([0, 0, 3, 40][random.usize(..4)]);
            let mut value = |_| {
                let length = if random.u16(..2000) == 0 { 70_000 } else { random.usize(..2) * 17 };
                let text = format!("{prefix}{:x}{}", random.u32(..variety), "\0".repeat(length));
                (random.u8(..100) >= null_share)
                    .then(|| if length == 17 && seed % 4 == 0 { String::new() } else { text })
            };
            let values: StringArray =
                (0..[1, 9, 129, 12_000][seed as usize % 4]).map(&mut value).collect();
            RecordBatch::try_from_iter_with_nullable([("s", Arc::new(values) as ArrayRef, true)])
                .unwrap()
        };
        let batches: Vec<_> = (0..8).map(|_| batch(&mut random)).collect();
        let as_views = |batch: &RecordBatch| {
            let views: ArrayRef = Arc::new(StringViewArray::from(batch["s"].as_string::<i32>()));
            RecordBatch::try_from_iter_with_nullable([("s", views, true)]).unwrap()
        };
        let mixed: Vec<_> = batches
            .iter()
            .map(|each| if random.bool() { as_views(each) } else { each.clone() })
            .collect();
        let (mut encoder, mut bytes) = (FileEncoder::new(&mixed[0]).unwrap(), Vec::new());
        mixed
            .iter()
            .flat_map(FileEncoder::steps)
            .for_each(|step| bytes.extend(encoder.write(&step).unwrap()));
        let (rest, stats) = encoder.finish().unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, [bytes, rest].concat().concat()).unwrap();

        let read: Vec<_> = read_data_file(file.path()).unwrap().map(Result::unwrap).collect();
        let [written, read] = [&batches, &read].map(|all| {
            all.iter().flat_map(|each| each.column(0).as_string::<i32>()).collect::<Vec<_>>()
        });
        assert!(written == read, "seed {seed}");
        let stats = serde_json::to_value(stats).unwrap();
        let bounds = stats["minValues"]["s"].as_str().zip(stats["maxValues"]["s"].as_str());
        assert!(
            written
                .iter()
                .flatten()
                .all(|text| bounds.is_some_and(|(min, max)| (min..=max).contains(text))),
            "seed {seed}"
        );
        assert_eq!(stats["nullCount"]["s"], written.iter().filter(|text| text.is_none()).count());
    }
}
