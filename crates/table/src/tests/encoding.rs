use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{
    ArrayRef, Float64Array, Int32Array, Int64Array, StringArray, StringViewArray,
    TimestampMicrosecondArray,
};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::Encoding;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::json;

use super::*;

fn file_of(batches: &[RecordBatch]) -> Result<(Bytes, FileStats), TableError> {
    let (mut encoder, mut pieces) = (FileEncoder::new(&batches[0])?, Vec::new());
    for step in batches.iter().flat_map(FileEncoder::steps) {
        pieces.extend(encoder.write(&step)?);
    }
    let (rest, stats) = encoder.finish()?;
    Ok(([pieces, rest].concat().concat().into(), stats))
}

/// What the library reads back, and the statistics.
fn encode(batches: &[RecordBatch]) -> (Vec<RecordBatch>, serde_json::Value) {
    let (file, stats) = file_of(batches).unwrap();
    let read = ParquetRecordBatchReader::try_new(file, 1024).unwrap().map(Result::unwrap);
    (read.collect(), serde_json::to_value(stats).unwrap())
}

#[test]
fn the_footer_lets_readers_skip_and_a_column_keeps_its_type() {
    let columns: [(_, ArrayRef); _] = [
        ("code", Arc::new(Int32Array::from_value(7, 200_000))),
        ("nan", Arc::new(Float64Array::from_value(f64::NAN, 200_000))),
    ];
    let batch = RecordBatch::try_from_iter(columns.clone()).unwrap();
    let (file, _) = file_of(std::slice::from_ref(&batch)).unwrap();
    let reader = SerializedFileReader::new(file).unwrap();
    let [code, nan] = reader.metadata().row_group(0).columns() else { panic!("two columns") };
    assert!(code.page_encoding_stats_mask().unwrap().is_only(Encoding::RLE_DICTIONARY));
    assert!(code.statistics().unwrap().min_bytes_opt() == Some(&7_i32.to_le_bytes()));
    assert!(nan.statistics().unwrap().max_bytes_opt() == Some(&f64::NAN.to_le_bytes()));
    assert!(reader.get_row_group(0).unwrap().get_column_page_reader(0).unwrap().count() > 3);

    let swapped = RecordBatch::try_from_iter(columns.into_iter().rev()).unwrap();
    let refusal = file_of(&[batch, swapped]).unwrap_err().to_string();
    assert!(refusal.contains("column code is Int32, not Float64"), "{refusal}");
}

#[test]
fn bounds_are_rounded_outward_or_left_out() {
    let last_micro = 253_402_300_799_999_999;
    let columns: [(_, ArrayRef); _] = [
        ("at", Arc::new(TimestampMicrosecondArray::from(vec![-1, 1_000_001]))),
        ("end", Arc::new(TimestampMicrosecondArray::from(vec![0, last_micro]))),
        ("text", Arc::new(StringArray::from(vec!["a".to_owned(), "b".repeat(100)]))),
        ("none", Arc::new(Int64Array::from(vec![None, None]))),
        ("nan", Arc::new(Float64Array::from(vec![1.0, f64::NAN]))),
    ];
    let (_, stats) = encode(&[RecordBatch::try_from_iter(columns).unwrap()]);
    let expected = json!({
        "numRecords": 2,
        "minValues": { "at": "1969-12-31T23:59:59.999", "text": "a" },
        "maxValues": { "at": "1970-01-01T00:00:01.001", "text": "b".repeat(63) + "c" },
        "nullCount": { "at": 0, "end": 0, "text": 0, "none": 2, "nan": 0 },
    });
    assert_eq!(stats, expected);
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
        let (read, stats) = encode(&mixed);
        let [written, read] = [&batches, &read].map(|all| {
            all.iter().flat_map(|each| each.column(0).as_string::<i32>()).collect::<Vec<_>>()
        });
        assert!(written == read, "seed {seed}");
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

#[test]
fn numbers_of_any_width_read_back_through_the_library() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut batch = |_| {
            // Few values, then many, so that a dictionary overflows; and steps that wrap around.
            let (shift, null_share) = (random.u32(..64), [0, 0, 10, 100][random.usize(..4)]);
            let mut value = |_| (random.u8(..100) >= null_share).then(|| random.i64(..) >> shift);
            let longs: Int64Array =
                (0..[2, 130, 258, 30_000][seed as usize % 4]).map(&mut value).collect();
            let ints: Int32Array = longs.unary(|value| value as i32);
            let doubles: Float64Array = longs.unary(|value| value as f64 / 7.0);
            let columns: [(_, ArrayRef, _); _] = [
                ("long", Arc::new(longs), true),
                ("int", Arc::new(ints), true),
                ("double", Arc::new(doubles), true),
            ];
            let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
            batch.slice(1, batch.num_rows() - 1)
        };
        let batches: Vec<_> = (0..8).map(&mut batch).collect();
        let (read, stats) = encode(&batches);
        let [written, read] =
            [batches, read].map(|all| concat_batches(all[0].schema_ref(), &all).unwrap());
        assert!(written.columns() == read.columns(), "seed {seed}");
        let longs = || written["long"].as_primitive::<Int64Type>().iter().flatten();
        let ints = || longs().map(|value| value as i32);
        let bounds = |long: Option<i64>, int| {
            long.map_or(
                json!({}),
                |long| json!({ "long": long, "int": int, "double": long as f64 / 7.0 }),
            )
        };
        assert_eq!(stats["minValues"], bounds(longs().min(), ints().min()), "seed {seed}");
        assert_eq!(stats["maxValues"], bounds(longs().max(), ints().max()), "seed {seed}");
        assert_eq!(stats["nullCount"]["double"], written.num_rows() - longs().count());
    }
}
