//! What the targets that decode a body share.

use millrace_decode::{Columns, Decoder, Options, logged_columns};
use millrace_schema::{Statement, TableSpec};

/// A table with every kind of column.
pub fn table(unknown_fields: &str) -> TableSpec {
    table_with("", unknown_fields)
}

/// The same, with a clause such as a key.
pub fn table_with(clause: &str, unknown_fields: &str) -> TableSpec {
    let sql = format!(
        "CREATE TABLE d.t (a STRING, b INT, c DATETIME, d DECIMAL(9,2), e DOUBLE, f JSON, \
         g ARRAY<STRUCT<a DATE, b MAP<INT,BOOLEAN>>>, h VARBINARY, i TIMESTAMP) {clause} \
         PROPERTIES ('unknown_fields' = '{unknown_fields}')"
    );
    let Ok(Some(Statement::CreateTable { spec, .. })) =
        millrace_schema::parse(&sql, None).map(|mut all| all.pop())
    else {
        unreachable!("the statement is valid");
    };
    spec
}

/// The rows as a block and the lines of the bad rows, or `None` if the body is refused.
fn decode(
    table: &TableSpec,
    options: &Options,
    body: &[u8],
    piece_size: usize,
) -> Option<(Vec<u8>, Vec<u64>)> {
    let mut decoder = Decoder::new(table, options).ok()?;
    decoder.start(0);
    let (mut start, mut end, mut bad_lines) = (0, piece_size.min(body.len()), Vec::new());
    while start < body.len() {
        let taken = decoder.decode(&body[start..end], end == body.len()).ok()?;
        assert!(taken > 0 || end < body.len(), "the last piece must be taken or refused");
        bad_lines.extend(decoder.take_bad_rows().iter().map(|row| row.line));
        start += taken;
        end = if taken == 0 { body.len().min(end + piece_size) } else { end };
    }
    decoder.decode(&[], true).ok()?;
    for (column, id) in decoder.added_columns().iter_mut().zip(100..) {
        column.id.0 = id;
    }
    let block = decoder.take_block();
    let mut applied = Columns::new(&[&logged_columns(table)[..], decoder.added_columns()].concat());
    applied.append_block(&block).expect("a block reads back");
    applied.take_batch().expect("decoded rows are valid Arrow");
    Some((block.into(), bad_lines))
}

/// Decodes a body whole, and checks its rows.
pub fn decode_whole(table: &TableSpec, options: &Options, body: &[u8]) {
    decode(table, options, body, body.len());
}

/// Also checks that it makes no difference where the body is split.
pub fn decode_whole_and_split(table: &TableSpec, options: &Options, body: &[u8]) {
    assert_eq!(decode(table, options, body, body.len()), decode(table, options, body, 7));
}
