use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int64Array, StringArray, StringViewArray, TimestampMicrosecondArray};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use serde_json::json;

use super::*;

fn encode(columns: Vec<(&str, ArrayRef)>) -> (Vec<u8>, FileStats) {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut encoder = FileEncoder::new(&batch).unwrap();
    let head: Vec<_> =
        FileEncoder::steps(&batch).flat_map(|step| encoder.write(&step).unwrap()).collect();
    let (tail, stats) = encoder.finish().unwrap();
    ([head, tail].concat().concat(), stats)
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
        let file = Bytes::from([bytes, rest].concat().concat());
        let read: Vec<_> =
            ParquetRecordBatchReader::try_new(file, 1024).unwrap().map(Result::unwrap).collect();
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
