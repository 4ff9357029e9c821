use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::*;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;

use super::*;

fn as_stream(batch: &RecordBatch, compression: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(compression).unwrap();
    let mut writer =
        StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn read_stream(body: &[u8]) -> Result<Vec<TypedBatch>, DecodeError> {
    let (mut body, mut stream) = (Bytes::copy_from_slice(body), ArrowStream::default());
    let mut batches = Vec::new();
    while let Some(message) = ArrowStream::split_message(&mut body)? {
        batches.extend(stream.read(message)?);
    }
    Ok(batches)
}

fn decode_batches(
    definition: &str,
    options: &Options,
    batches: &[TypedBatch],
) -> Result<Decoded, DecodeError> {
    let mut decoder = Decoder::new(&table(definition), options)?;
    decoder.start(NOW);
    for batch in batches {
        let mut row = 0;
        while row < batch.rows() {
            row += decoder.decode_batch(batch, row)?;
        }
    }
    let bad_rows = decoder.take_bad_rows().iter().map(BadRow::to_string).collect();
    let decoded = Decoded { rows: rows_of(&decoder.columns().take_batch()?), bad_rows };

    // Converting gives the same rows, and declines where one is bad.
    let mut converted = Vec::new();
    for batch in batches {
        for row in 0..batch.rows() {
            let rest = decoder.convert_batch(batch, row)?;
            converted.extend(rest.map(|(rows, _)| rows_of(&rows.slice(0, 1))).unwrap_or_default());
        }
    }
    if decoded.bad_rows.is_empty() && options.columns.is_none() && options.filter.is_none() {
        assert_eq!(converted, decoded.rows);
    }
    assert!(converted.iter().all(|row| decoded.rows.contains(row)));
    Ok(decoded)
}

fn sample() -> RecordBatch {
    let lists = [
        Some(vec![Some(1), None]),
        None,
        Some(vec![Some(2)]),
        Some(vec![Some(1 << 40)]),
        Some(vec![]),
    ];
    let columns: [(_, ArrayRef); 5] = [
        ("N", Arc::new(UInt64Array::from(vec![1, 2, u64::MAX, 4, 5]))),
        ("word", Arc::new(DictionaryArray::<Int32Type>::from_iter(["a", "b", "a", "a", "b"]))),
        (
            "at",
            Arc::new(
                TimestampNanosecondArray::from(vec![1000, 2000, 0, 0, 1])
                    .with_timezone("Asia/Tokyo"),
            ),
        ),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
        ("f", Arc::new(Float64Array::from(vec![f64::NAN, 0.5, 0.0, 0.0, 0.0]))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

const TABLE: &str =
    "(n INT, word VARCHAR(1), at TIMESTAMP, list ARRAY<INT>, f DOUBLE, d INT DEFAULT '7')";

#[test]
fn arrow_and_parquet_values_follow_the_same_rules_as_text() {
    let mut parquet =
        parquet::arrow::ArrowWriter::try_new(Vec::new(), sample().schema(), None).unwrap();
    parquet.write(&sample()).unwrap();
    let mut file = ParquetBatches::open(Bytes::from(parquet.into_inner().unwrap())).unwrap();
    let from_parquet = std::iter::from_fn(|| file.next_batch().unwrap()).collect();
    let from_arrow = [None, Some(CompressionType::ZSTD)]
        .map(|method| read_stream(&as_stream(&sample(), method)).unwrap());
    for batches in from_arrow.into_iter().chain([from_parquet]) {
        let decoded = decode_batches(TABLE, &Options::new(Format::Arrow), &batches).unwrap();
        assert_eq!(
            decoded.lines(),
            [
                "1|a|1970-01-01T00:00:00.000001Z|[1, NULL]|NaN|7",
                "2|b|1970-01-01T00:00:00.000002Z|NULL|0.5|7"
            ]
        );
        let starts = [
            "line 3, column n, value '18446744073709551615': out of range",
            "line 4, column list",
            "line 5, column at",
        ];
        assert!(
            decoded.bad_rows.len() == 3
                && decoded.bad_rows.iter().zip(starts).all(|(row, start)| row.starts_with(start)),
            "{decoded:?}"
        );

        let columns = Some("n, word, list, tag = concat(word, n)".into());
        let options =
            Options { columns, filter: Some("n != 2".into()), ..Options::new(Format::Arrow) };
        let decoded =
            decode_batches("(n INT, tag VARCHAR(2) NOT NULL, list JSON)", &options, &batches)
                .unwrap();
        assert_eq!(decoded.lines(), ["1|a1|[1,null]", "4|a4|[1099511627776]", "5|b5|[]"]);
    }
}

#[test]
fn a_corrupt_stream_is_an_error_wherever_the_damage_is() {
    let body = as_stream(&sample(), Some(CompressionType::LZ4_FRAME));
    let outcomes = (0..body.len()).map(|at| {
        let mut damaged = body.clone();
        damaged[at] ^= 0xa5;
        read_stream(&damaged)
            .and_then(|batches| decode_batches(TABLE, &Options::new(Format::Arrow), &batches))
    });
    assert!(outcomes.filter(Result::is_err).count() > body.len() / 4);
}

#[test]
fn a_small_batch_that_stands_for_much_text_is_taken_in_small_steps() {
    let long = "x".repeat(1 << 20);
    let words = DictionaryArray::new(
        Int32Array::from(vec![0; 10_000]),
        Arc::new(StringArray::from(vec![long])),
    );
    let batches = read_stream(&as_stream(
        &RecordBatch::try_from_iter([("s", Arc::new(words) as _)]).unwrap(),
        None,
    ))
    .unwrap();
    let mut decoder = Decoder::new(&table("(s STRING)"), &Options::new(Format::Arrow)).unwrap();
    decoder.start(NOW);
    assert_eq!(decoder.decode_batch(&batches[0], 0).unwrap(), 1);
}

#[test]
fn only_a_stream_that_needs_no_change_is_adopted() {
    let instants = TimestampMicrosecondArray::from(vec![5, 6]).with_timezone("Asia/Tokyo");
    let columns: [(_, ArrayRef); 3] = [
        ("S", Arc::new(StringArray::from(vec![Some("ab"), None]))),
        ("at", Arc::new(instants)),
        ("n", Arc::new(Int32Array::from(vec![1, 2]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let (stream, options) = (Bytes::from(as_stream(&batch, None)), Options::new(Format::Arrow));
    let adopt = |definition: &str, stream: &Bytes| {
        Decoder::new(&table(definition), &options).unwrap().adopt(stream)
    };

    let definition = "(n INT NOT NULL, absent DATE, s VARCHAR(2), at TIMESTAMP)";
    let (rows, count) = adopt(definition, &stream).unwrap();
    let applied = Columns::new(&table(definition).columns).adopted_batch(&rows).unwrap();
    let decoded = decode_batches(definition, &options, &read_stream(&stream).unwrap()).unwrap();
    assert_eq!((count, rows_of(&applied)), (2, decoded.rows));
    for name in ["n", "s", "at"] {
        let values = applied[name].to_data().buffers()[0].as_ptr();
        assert!(stream.as_ptr_range().contains(&values), "{name} was copied");
    }

    for needs_work in [
        "(n BIGINT, s STRING, at TIMESTAMP)",
        "(n INT, s STRING NOT NULL, at TIMESTAMP)",
        "(n INT, s VARCHAR(1), at TIMESTAMP)",
        "(n INT, s JSON, at TIMESTAMP)",
        "(n INT, s STRING)",
        "(n INT, s STRING, at TIMESTAMP, d INT DEFAULT '7')",
    ] {
        assert!(adopt(needs_work, &stream).is_none(), "{needs_work}");
    }
    assert!(adopt(definition, &stream.slice(..stream.len() - 20)).is_none());
}

#[test]
fn a_declined_body_leaves_the_rows_of_those_before_it() {
    let options = Options::new(Format::Json(JsonOptions::default()));
    for declined in [r#"{"n":3} {"n":"x"}"#, r#"{"n":3,"other":1}"#, r#"{"n":3} {"n""#] {
        let mut decoder = Decoder::new(&table("(n INT)"), &options).unwrap();
        decoder.start(NOW);
        let bodies = [r#"{"n":1}"#, "", r#"{"n":2} {}"#, declined];
        let counts = bodies.map(|body| decoder.decode_another(body.as_bytes()));
        assert_eq!(counts, [Some(1), Some(0), Some(2), None]);
        let batch = decoder.columns().take_batch().unwrap();
        assert_eq!(
            batch.columns(),
            [Arc::new(Int32Array::from(vec![Some(1), Some(2), None])) as ArrayRef]
        );
    }
}

#[test]
fn a_few_bytes_that_stand_for_too_many_values_are_refused_before_they_are_unpacked() {
    let read = |column: ArrayRef| {
        read_stream(&as_stream(&RecordBatch::try_from_iter([("a", column)]).unwrap(), None))
            .map(drop)
    };
    let run = |rows: i64, values: &dyn Array| -> ArrayRef {
        Arc::new(RunArray::<Int64Type>::try_new(&vec![rows].into(), values).unwrap())
    };
    let long_text = StringArray::from(vec!["x".repeat(100_000)]);
    let long_list =
        ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1); 50_000])]);
    let item = Arc::new(arrow_schema::Field::new("item", arrow_schema::DataType::Int32, true));
    let (starts, sizes) = (vec![0; 50_000].into(), vec![50_000; 50_000].into());
    let views = ListViewArray::new(item, starts, sizes, long_list.values().clone(), None);
    let dictionary = DictionaryArray::new(Int8Array::from(vec![0; 50_000]), Arc::new(long_list));
    let bombs = [
        run(100_000_000_000, &Int32Array::from(vec![1])),
        run(100_000, &long_text),
        Arc::new(views),
        Arc::new(dictionary),
    ];
    for bomb in bombs {
        assert!(read(bomb).unwrap_err().to_string().contains("too many values"));
    }
    read(run(1_000_000, &StringArray::from(vec!["constant"]))).unwrap();
}
