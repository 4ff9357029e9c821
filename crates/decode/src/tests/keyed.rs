use millrace_schema::ColumnId;

use super::*;

const KEYED: &str = "(id INT, n INT NOT NULL, note STRING DEFAULT 'x', at DATE) PRIMARY KEY(id)";

fn with_columns(columns: &str, options: Options) -> Options {
    Options { columns: Some(columns.into()), ..options }
}

#[test]
fn only_a_delete_may_lack_a_required_value() {
    let body = r#"{"id": 1, "n": 1} {"id": 2, "__op": 1} {"id": 3, "__op": "upsert"}
        {"id": 4, "n": 4, "__op": 2} {"__op": "delete"} {"id": 6, "__DORIS_DELETE_SIGN__": 1}"#;
    for filter in [None, Some("true".to_owned())] {
        let options = Options { strict: false, filter, ..json_options() };
        let decoded = decode(&table(KEYED), &options, body).unwrap();
        assert_eq!(decoded.lines(), ["1|1|x|NULL|NULL", "2|NULL|x|NULL|1", "6|NULL|x|NULL|1"]);
        let columns = decoded.bad_rows.iter().map(|row| row.split([' ', ':', ',']).nth(4).unwrap());
        assert_eq!(columns.collect::<Vec<_>>(), ["n", "__op", "id"]);
    }
}

#[test]
fn the_operation_is_a_field_a_constant_or_a_condition() {
    let csv = || csv_options(|_| {});
    let delete_if = Options { delete_if: Some("n > 1".into()), ..csv() };
    for (options, body, ops) in [
        (with_columns("id, n, __op", csv()), "1,1,0\n2,2,1", ["0", "1"]),
        (with_columns("id, __op = 'delete'", csv()), "1\n2", ["delete", "delete"]),
        (with_columns("id, n", delete_if), "1,1\n2,2", ["0", "1"]),
        (Options { has_op_field: true, ..csv() }, "1,1,a,,0\n2,2,b,,1", ["0", "1"]),
    ] {
        let rows = decode(&table(KEYED), &options, body).unwrap().rows;
        assert_eq!(rows.iter().map(|row| row[4].as_deref().unwrap()).collect::<Vec<_>>(), ops);
    }
    let named = csv_options(|csv| csv.has_names = true);
    assert!(decode(&table(KEYED), &named, "id,n,op\n1,1,1").unwrap_err().contains("no column"));
}

#[test]
fn a_partial_update_has_the_columns_that_the_request_or_the_body_names() {
    let partial =
        |options| Options { is_partial: true, merge_condition: Some("AT".into()), ..options };
    for (options, body) in [
        (with_columns("at, id, x, n = x + 1", json_options()), r#"{"id": 1, "x": 1}"#),
        (csv_options(|csv| csv.has_names = true), "id,at,n\n1,,1"),
    ] {
        let mut decoder = Decoder::new(&table(KEYED), &partial(options)).unwrap();
        decoder.start(NOW);
        decoder.decode(body.as_bytes(), true).unwrap();
        let expected = WriteMode {
            updated: Some([0, 1, 3].map(ColumnId).into()),
            condition: Some(ColumnId(3)),
        };
        assert_eq!(WriteMode::decode(encoded_mode(&decoder.take_block())), expected);
    }
    let by_paths = JsonOptions { paths: Some(r#"["$.id"]"#.into()), ..JsonOptions::default() };
    for (options, cause) in [
        (json_options(), "must name its columns"),
        (with_columns("id, n, at", Options::new(Format::Json(by_paths))), "1 paths for 3 fields"),
        (with_columns("id, at", json_options()), "it lacks n, which is NOT NULL"),
        (with_columns("n, at", json_options()), "it lacks id, which is in the key"),
        (with_columns("id, n", json_options()), "it lacks at, which is the merge_condition"),
        (csv_options(|csv| csv.has_names = true), "no column n, which is NOT NULL"),
    ] {
        let message = decode(&table(KEYED), &partial(options), "id,at\n").unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}
