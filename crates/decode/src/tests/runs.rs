//! A body that arrives byte by byte has no runs, so [`decode`] holds them equal to the parsers.

use proptest::prelude::*;

use super::*;

/// Each column with usual values, and then with rare ones.
const COLUMNS: [(&str, &str, &[&str]); 8] = [
    ("id BIGINT NOT NULL", "[1-9][0-9]{0,17}", &["-0", "-12", "1e2", "1.5", "007", "", "1x"]),
    ("small INT", "-?[1-9][0-9]{0,8}", &["2147483648", "-2147483648", "", " 1", "true"]),
    ("ratio DOUBLE", "-?[1-9][0-9]{0,4}(\\.[0-9]{1,5})?", &["1.", ".5", "1.2.3", "1e999", "-0.0"]),
    ("at DATETIME", "2024-02-2[89][ T]23:59:5[89]", &["2023-02-29 00:00:00", "2024/1/2", ""]),
    ("code VARCHAR(3) NOT NULL", "[a-c]{0,3}", &["long", "é", "éé", "NA"]),
    (
        "a_rather_long_name STRING",
        "[a-z ]{0,40}",
        &["a,b", "a\"b", "a\nb", "a\rb", "語", "\\", "}"],
    ),
    ("flag BOOLEAN DEFAULT 'true'", "[01]", &["2", "", "false"]),
    ("list ARRAY<INT>", "\\[[1-9]?\\]", &["[1,2]", "[", "[\"x\"]"]),
];

/// `None` is NULL.
fn records() -> impl Strategy<Value = Vec<Vec<Option<String>>>> {
    let value = |(_, usual, rare): (_, &'static str, &'static [&'static str])| {
        let rare = prop::sample::select(rare).prop_map(String::from);
        prop::option::weighted(0.99, prop_oneof![80 => usual, 1 => rare])
    };
    prop::collection::vec(Vec::from(COLUMNS.map(value)), 0..60)
}

fn tables() -> impl Strategy<Value = TableSpec> {
    let columns = COLUMNS.map(|(column, ..)| column).join(", ");
    prop::sample::select(&["", "PRIMARY KEY (id)"])
        .prop_map(move |key| table(&format!("({columns}) {key}")))
}

/// A byte that takes the place of another.
fn damage() -> impl Strategy<Value = Option<(prop::sample::Index, u8)>> {
    let byte = prop::sample::select(b"\",:{}[]\\\n\r 0.-e\x01".as_slice());
    prop::option::weighted(0.7, (any::<prop::sample::Index>(), prop_oneof![byte, Just(0xff)]))
}

fn damaged(body: String, damage: Option<(prop::sample::Index, u8)>) -> Vec<u8> {
    let mut body = body.into_bytes();
    if let Some((at, byte)) = damage.filter(|_| !body.is_empty()) {
        *at.get_mut(&mut body) = byte;
    }
    body
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 96, ..seeded() })]

    #[test]
    fn runs_of_json_give_what_single_records_give(
        (table, records, damage) in (tables(), records(), damage()),
        (strict, is_array, is_spaced) in any::<(bool, bool, bool)>(),
        (member_count, longer_record) in (5..=COLUMNS.len(), 0..30_usize),
    ) {
        let space = if is_spaced { " " } else { "" };
        let member = |((column, ..), value): (&(&str, _, _), &Option<String>)| {
            let bare = value.clone().filter(|text| serde_json::from_str::<serde_json::Value>(text).is_ok());
            let value = bare.unwrap_or_else(|| serde_json::json!(value).to_string());
            format!("\"{}\":{space}{value}", column.split(' ').next().unwrap())
        };
        let objects = Vec::from_iter(records.iter().enumerate().map(|(index, record)| {
            let member_count = member_count + usize::from(index == longer_record);
            let members = Vec::from_iter(COLUMNS.iter().zip(record).take(member_count).map(member));
            format!("{{{}{space}}}", members.join(&format!(",{space}")))
        }));
        let body = if is_array { format!("[{}]", objects.join(",\n")) } else { objects.join("\n") };
        let json = JsonOptions { strip_outer_array: is_array, survives_broken_lines: true, ..Default::default() };
        let options = Options { strict, ..Options::new(Format::Json(json)) };
        let body = damaged(body, damage);
        let causes = |piece_size| {
            let mut decoded = decode_in_pieces(&table, &options, &body, piece_size).ok()?;
            // A message may quote less of the text that follows a fault.
            decoded.bad_rows.iter_mut().for_each(|row| row.truncate(row.find(", found").unwrap_or(row.len())));
            Some(decoded)
        };
        prop_assert_eq!(causes(body.len()), causes(1));
    }

    #[test]
    fn runs_of_csv_give_what_single_records_give(
        (table, records, damage) in (tables(), records(), damage()),
        (strict, has_names, quotes_all) in any::<(bool, bool, bool)>(),
        line_end in prop::sample::select(&["\n", "\n", "|", "\r"]),
        null in prop::sample::select(&["\\N", "NA", ""]),
    ) {
        let field = |value: &Option<String>| match value {
            Some(text) if quotes_all || text.contains([',', '"', '\n', '\r']) => format!("\"{}\"", text.replace('"', "\"\"")),
            _ => value.as_deref().unwrap_or(null).to_owned(),
        };
        let names = has_names.then(|| COLUMNS.map(|(column, ..)| column.split(' ').next().unwrap()).join(","));
        let lines = records.iter().map(|record| Vec::from_iter(record.iter().map(field)).join(","));
        let body = Vec::from_iter(names.into_iter().chain(lines)).join(if has_names { "\r\n" } else { line_end });
        let options = Options { strict, ..csv_options(|csv| {
            (csv.has_names, csv.enclose) = (has_names, Some(b'"'));
            csv.row_delimiter = (!has_names && line_end != "\n").then(|| line_end.into());
            csv.null_value = (null != "\\N").then(|| null.into());
        }) };
        let outcome = decode(&table, &options, damaged(body, damage));
        prop_assert!(outcome.is_ok() || damage.is_some(), "{outcome:?}");
    }

    #[test]
    fn a_short_number_is_the_nearest_double(text in "-?[0-9./:]{1,9}") {
        let expected = text.parse::<f64>().ok().map(f64::to_bits);
        prop_assert_eq!(value::number::double(text.as_bytes()).ok().map(f64::to_bits), expected);
    }
}
