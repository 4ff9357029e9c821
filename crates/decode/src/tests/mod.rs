//! The decoders through their public face, with rows compared as text.

mod csv;
mod expressions;
mod json;
mod keyed;
mod runs;
mod typed;
mod values;

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use millrace_schema::{Statement, TableSpec};

use crate::*;

/// 2024-07-01 12:00:00 UTC.
const NOW: i64 = 1_719_835_200_000_000;

type Row = Vec<Option<String>>;

#[derive(Debug, PartialEq)]
struct Decoded {
    rows: Vec<Row>,
    bad_rows: Vec<String>,
}

impl Decoded {
    /// Each row as `a|b|NULL`.
    fn lines(&self) -> Vec<String> {
        let line = |row: &Row| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        self.rows.iter().map(line).collect()
    }
}

/// `definition` is what follows the name in `CREATE TABLE`.
fn table(definition: &str) -> TableSpec {
    let statement = millrace_schema::parse(&format!("CREATE TABLE d.t {definition}"), None);
    let Statement::CreateTable { spec, .. } = statement.unwrap().remove(0) else { unreachable!() };
    spec
}

fn rows_of(batch: &RecordBatch) -> Vec<Row> {
    let options = FormatOptions::new().with_null("NULL");
    let cell = |column: &arrow_array::ArrayRef, row| {
        column
            .is_valid(row)
            .then(|| ArrayFormatter::try_new(column, &options).unwrap().value(row).to_string())
    };
    (0..batch.num_rows())
        .map(|row| batch.columns().iter().map(|column| cell(column, row)).collect())
        .collect()
}

/// Decodes a body that arrives `piece_size` bytes at a time, and takes its rows by way of blocks.
fn decode_in_pieces(
    table: &TableSpec,
    options: &Options,
    body: &[u8],
    piece_size: usize,
) -> Result<Decoded, String> {
    let mut decoder = Decoder::new(table, options).map_err(|error| error.to_string())?;
    decoder.start(NOW);
    let (mut blocks, mut bad_rows) = (Vec::new(), Vec::new());
    let (mut start, mut end) = (0, piece_size.min(body.len()));
    loop {
        let taken = decoder
            .decode(&body[start..end], end == body.len())
            .map_err(|error| error.to_string())?;
        start += taken;
        bad_rows.extend(decoder.take_bad_rows().iter().map(BadRow::to_string));
        for (column, id) in decoder.added_columns().iter_mut().zip(5000..) {
            column.id.0 = id;
        }
        blocks.push(decoder.take_block());
        if start == body.len() && taken == 0 {
            let mut applied =
                Columns::new(&[&logged_columns(table)[..], decoder.added_columns()].concat());
            blocks.iter().for_each(|block| applied.append_block(block).unwrap());
            return Ok(Decoded { rows: rows_of(&applied.take_batch().unwrap()), bad_rows });
        }
        assert!(taken > 0 || end < body.len(), "the last piece must be taken or refused");
        end = if taken == 0 { body.len().min(end + piece_size) } else { end };
    }
}

/// Also checks that it makes no difference where the body is split.
fn decode(table: &TableSpec, options: &Options, body: impl AsRef<[u8]>) -> Result<Decoded, String> {
    let whole = decode_in_pieces(table, options, body.as_ref(), usize::MAX / 2);
    for piece_size in [1, 7, 100] {
        let split = decode_in_pieces(table, options, body.as_ref(), piece_size);
        // A message may quote less of the text that follows a fault.
        let outline = |outcome: &Result<Decoded, String>| {
            outcome
                .as_ref()
                .map_err(|error| error.split(", found").next().map(str::to_owned))
                .map(|decoded| format!("{decoded:?}"))
        };
        assert_eq!(outline(&split), outline(&whole), "in pieces of {piece_size}");
    }
    whole
}

fn json_options() -> Options {
    Options::new(Format::Json(JsonOptions::default()))
}

fn csv_options(adjust: impl FnOnce(&mut CsvOptions)) -> Options {
    let mut csv = CsvOptions { column_separator: Some(b",".into()), ..CsvOptions::default() };
    adjust(&mut csv);
    Options::new(Format::Csv(csv))
}

/// Property tests replay the same cases in every run.
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[test]
fn unmentioned_columns_take_their_defaults() {
    let table = table(
        "(a INT, b INT NOT NULL DEFAULT '7', c DATETIME DEFAULT CURRENT_TIMESTAMP, d TIMESTAMP DEFAULT NOW(), e STRING)",
    );
    let options = Options {
        columns: Some("scratch, `A`".into()),
        timezone: Some("Asia/Tokyo".into()),
        ..csv_options(as_it_is)
    };
    assert_eq!(
        decode(&table, &options, "x,1").unwrap().lines(),
        ["1|7|2024-07-01T21:00:00|2024-07-01T12:00:00Z|NULL"]
    );
}

fn as_it_is(_: &mut CsvOptions) {}

#[test]
fn each_row_gets_a_uuid_of_its_own() {
    let rows =
        decode_in_pieces(&table("(id STRING DEFAULT (uuid()))"), &json_options(), b"{}{}", 9)
            .unwrap()
            .lines();
    assert!(rows[0] != rows[1] && rows.iter().all(|id| uuid::Uuid::parse_str(id).is_ok()));
}

#[test]
fn options_that_cannot_work_are_refused_before_the_body() {
    let spec = table("(a INT, b INT NOT NULL)");
    for (columns, cause) in [
        ("a", "it lacks b"),
        ("b,B", "B is named twice"),
        ("x,y", "names no column"),
        ("b,__op", "primary key"),
    ] {
        let options = Options { columns: Some(columns.into()), ..json_options() };
        assert!(decode(&spec, &options, "").unwrap_err().contains(cause), "{columns}");
    }
    let options = Options { timezone: Some("Mars/Olympus".into()), ..json_options() };
    assert!(decode(&spec, &options, "").unwrap_err().starts_with("header timezone"));
    for definition in
        ["(a INT DEFAULT 'x')", "(a INT DEFAULT NOW())", "(a CHAR(9) DEFAULT (uuid()))"]
    {
        assert!(check_defaults(&table(definition)).is_err(), "{definition}");
    }
}

#[test]
fn a_block_outlives_changes_to_the_columns() {
    let mut old = Decoder::new(&table("(a INT, b STRING, c INT)"), &csv_options(as_it_is)).unwrap();
    old.start(NOW);
    old.decode(b"1,x,3\n", true).unwrap();
    let mut new = table("(a INT, b STRING, c INT, d STRING)");
    new.columns.remove(1);
    new.columns.swap(0, 1);
    let mut columns = Columns::new(&new.columns);
    let block = old.take_block();
    columns.append_block(&block).unwrap();
    assert_eq!(
        rows_of(&columns.take_batch().unwrap()),
        [[Some("3".into()), Some("1".into()), None]]
    );
    assert!(columns.append_block(&block[..block.len() - 1]).is_err());
}

#[test]
fn a_damaged_block_is_an_error_or_rows_but_no_panic() {
    let table = table("(a INT, b STRING)");
    let mut decoder = Decoder::new(&table, &csv_options(as_it_is)).unwrap();
    decoder.start(NOW);
    decoder.decode(b"1,x\n,\n3,yz\n", true).unwrap();
    let block = decoder.take_block();
    let is_refused = |&at: &usize| {
        let (mut damaged, mut columns) = (block.to_vec(), Columns::new(&table.columns));
        damaged[at] ^= 0x40;
        columns.append_block(&damaged).is_err() || columns.take_batch().is_err()
    };
    assert!((0..block.len()).filter(is_refused).count() >= 3 * size_of::<i32>());
}

#[test]
fn one_call_does_bounded_work_and_a_record_has_a_limit() {
    let columns: Vec<_> = (0..1000).map(|index| format!("c{index} BIGINT")).collect();
    let mut decoder =
        Decoder::new(&table(&format!("({})", columns.join(","))), &json_options()).unwrap();
    decoder.start(NOW);
    assert!(decoder.decode("{}".repeat(100_000).as_bytes(), true).unwrap() > 0);
    assert!(decoder.columns().byte_size() < 1 << 20);
    let endless = format!("{{\"c0\":\"{}", "x".repeat(ROW_SIZE_MAX));
    assert!(
        decoder
            .decode(endless.as_bytes(), false)
            .unwrap_err()
            .to_string()
            .ends_with("longer than 16 MiB")
    );
}
