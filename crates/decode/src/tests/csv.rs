use proptest::prelude::*;

use super::*;

fn pairs(options: &Options, body: impl AsRef<[u8]>) -> Result<Decoded, String> {
    decode(&table("(a STRING, b STRING)"), options, body)
}

#[test]
fn by_default_only_tabs_and_line_feeds_are_special() {
    let options = Options::new(Format::Csv(CsvOptions::default()));
    let decoded = pairs(&options, "\u{feff}\"x,\t y\\t\n\n\\N\t\né\tlast").unwrap();
    assert_eq!(decoded.lines(), ["\"x,| y\\t", "NULL|", "é|last"]);
}

#[test]
fn delimiters_may_be_long_and_start_alike() {
    let options = csv_options(|csv| {
        (csv.column_separator, csv.row_delimiter) = (Some(b"||".into()), Some(b"|\n".into()))
    });
    assert_eq!(
        pairs(&options, "a|b||c\nd|\n||x|").unwrap().rows,
        [[Some("a|b".into()), Some("c\nd".into())], [Some("".into()), Some("x|".into())]]
    );
}

#[test]
fn a_quoted_line_feed_counts_as_a_line_whatever_ends_a_record() {
    let options =
        csv_options(|csv| (csv.enclose, csv.row_delimiter) = (Some(b'"'), Some("|".into())));
    assert!(pairs(&options, "1,a|2,\"x\ny\"|bad|").unwrap().bad_rows[0].starts_with("line 4"));
}

#[test]
fn quotes_escapes_and_spaces_follow_their_headers() {
    let options = csv_options(|csv| {
        (csv.enclose, csv.escape, csv.trim_space, csv.skip_header) =
            (Some(b'"'), Some(b'\\'), true, 1)
    });
    let body =
        "\"a\nheader\",b\n \" x,\"\"y\\\" \" , a\\,b\\\\c\\d \n\\N,\"\\N\"\n5\" disk,\"\"\nshort";
    let decoded = pairs(&options, body).unwrap();
    assert_eq!(decoded.lines(), [" x,\"y\" |a,b\\c\\d", "NULL|\\N", "5\" disk|"]);
    assert_eq!(decoded.bad_rows, ["line 6: expected 2 fields, found 1 (column_separator is ',')"]);
    assert_eq!(
        pairs(&options, "h\na,b\n\"c,d\n").unwrap_err(),
        "line 3: a quoted field is never closed"
    );
    assert_eq!(
        pairs(&options, "h\n\"a\"b,c\n").unwrap_err(),
        "line 2: text follows a closing quote"
    );
}

#[test]
fn a_bad_row_leaves_no_trace_in_its_neighbours() {
    let body = b"x,1\ny,oops\n\\N,3\n\xe9,4\nz,5,6\nw,\n";
    let decoded =
        decode(&table("(a STRING NOT NULL, b INT)"), &csv_options(as_it_is), body).unwrap();
    assert_eq!(decoded.lines(), ["x|1", "w|NULL"]);
    let expected = [
        "line 2, column b, value 'oops': not a number (INT)",
        "line 3, column a: NULL in a NOT NULL column (STRING)",
        "line 4, column a, value '\u{fffd}': not valid UTF-8 (STRING)",
        "line 5: expected 2 fields, found 3 (column_separator is ',')",
    ];
    assert_eq!(decoded.bad_rows, expected);
}

#[test]
fn windows_files_load_or_say_what_to_send() {
    assert!(
        pairs(&csv_options(as_it_is), "a,b\r\n").unwrap_err().contains("row_delimiter: \\x0D0A")
    );
    for (delimiter, row) in [("\r\n", "a|b"), ("\n", "a|b\r")] {
        let options = csv_options(|csv| csv.row_delimiter = Some(delimiter.into()));
        assert_eq!(pairs(&options, "a,b\r\n").unwrap().lines(), [row]);
    }
    assert!(pairs(&csv_options(as_it_is), b"\xff\xfea\0,\0b\0").unwrap_err().contains("UTF-16"));
}

#[test]
fn named_fields_match_columns_however_they_are_spelled() {
    let table = table("(id INT NOT NULL, unit_price DOUBLE, note STRING DEFAULT 'none')");
    let options = csv_options(|csv| {
        (csv.has_names, csv.skip_empty_rows, csv.decimal_comma) = (true, true, true);
        (csv.column_separator, csv.null_value) = (Some(b";".into()), Some(b"NA".into()));
    });
    let decoded = decode(
        &table,
        &options,
        "\n\"Unit Price\";ID ;\r\n1,5;1;\r;;\n\"NA\";2;\r\n1.500;3;\n2;4;x",
    )
    .unwrap();
    assert_eq!(decoded.lines(), ["1|1.5|none", "2|NULL|none"]);
    let bad_rows = [
        "line 6, column unit_price, value '1.500': not a number (DOUBLE)",
        "line 7, value 'x': field 3 has a value but no name",
    ];
    assert_eq!(decoded.bad_rows, bad_rows);
    for (header, cause) in
        [("id;size", "no column \"size\""), ("note", "no column id"), ("id;ID", "second time")]
    {
        assert!(decode(&table, &options, header).unwrap_err().contains(cause), "{header}");
    }
}

#[test]
fn structured_fields_are_json_with_starrocks_quoting() {
    let table = table("(a ARRAY<STRING>, m MAP<INT,BOOLEAN>, j JSON, b VARBINARY(2))");
    let options = Options::new(Format::Csv(CsvOptions::default()));
    let decoded = decode(
        &table,
        &options,
        "[\"x\"\"y\", null]\t{1:true}\t 12 \t0aFF\n\t\t\t\n[]\t{}\t{\t\n[]\t{}\t1\t0a0b0c",
    )
    .unwrap();
    assert_eq!(decoded.lines(), ["[x\"y, NULL]|{1: true}|12|0aff", "NULL|NULL|NULL|"]);
    assert!(
        decoded.bad_rows[0].contains("not valid JSON")
            && decoded.bad_rows[1].contains("longer than")
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_the_csv_crate_writes_reads_back(records in prop::collection::vec(["[a-c ,\"\n\ré語]{0,70}", "[x,\"]{0,3}"], 0..20)) {
        let mut writer = ::csv::Writer::from_writer(Vec::new());
        records.iter().for_each(|record| writer.write_record(record).unwrap());
        let decoded = pairs(&csv_options(|csv| csv.enclose = Some(b'"')), writer.into_inner().unwrap()).unwrap();
        let expected: Vec<Row> = records.into_iter().map(|record| record.map(Some).into()).collect();
        prop_assert_eq!(decoded, Decoded { rows: expected, bad_rows: Vec::new() });
    }

    #[test]
    fn any_text_reads_as_the_csv_crate_reads_it(body in "[ab,,\"\"\r\n é]{0,60}") {
        let options = Options { columns: Some("a, b".into()), ..csv_options(|csv| csv.has_names = true) };
        // The crate makes something of stray quotes, which are refused here.
        if let Ok(decoded) = pairs(&options, format!("a,b\n{body}")) {
            let mut reader = ::csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(body.as_bytes());
            let (good, bad): (Vec<_>, Vec<_>) = reader.records().map(Result::unwrap).partition(|record| record.len() == 2);
            let expected: Vec<Row> = good.iter().map(|record| record.iter().map(|field| Some(field.into())).collect()).collect();
            prop_assert_eq!((decoded.rows, decoded.bad_rows.len()), (expected, bad.len()));
        }
    }

    #[test]
    fn any_bytes_decode_alike_however_they_are_split(
        body in prop::collection::vec(prop::sample::select(b",,\n\n\r\"\\ N1\xc3\xa9".as_slice()), 0..150),
        (enclose, escape, trim_space, is_long) in any::<(bool, bool, bool, bool)>(),
    ) {
        let options = csv_options(|csv| {
            (csv.enclose, csv.escape, csv.trim_space) = (enclose.then_some(b'"'), escape.then_some(b'\\'), trim_space);
            csv.row_delimiter = Some(if is_long { "\r\n" } else { "\n" }.into());
        });
        // The comparison is inside.
        let named = Options { columns: Some("a, b".into()), ..csv_options(|csv| (csv.has_names, csv.trim_space) = (true, trim_space)) };
        let _ = pairs(&named, &body);
        let _ = pairs(&options, body);
    }
}
