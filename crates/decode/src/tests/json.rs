use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn array_options() -> Options {
    Options::new(Format::Json(JsonOptions { strip_outer_array: true, ..JsonOptions::default() }))
}

#[test]
fn keys_match_in_any_order_and_case_and_missing_ones_take_defaults() {
    let table = table("(id INT, name STRING DEFAULT 'nobody', a_rather_long_column_name DOUBLE)");
    let body = r#"{"id":1,"name":"a","a_rather_long_column_name":1e2}
        { "a_rather_long_column_name" : "2.5" , "NAME" : null , "\u0069d" : 2 }
        {"id":3,"id":4}{"name":{"x": [1, "a b"]}} {"name":12.50}"#;
    let lines = decode(&table, &json_options(), body).unwrap().lines();
    assert_eq!(
        lines,
        [
            "1|a|100.0",
            "2|NULL|2.5",
            "3|nobody|NULL",
            r#"NULL|{"x":[1,"a b"]}|NULL"#,
            "NULL|12.50|NULL"
        ]
    );
}

#[test]
fn bad_records_are_named_by_line_and_leave_no_trace() {
    let table = table("(a INT NOT NULL, b STRING) PROPERTIES ('unknown_fields' = 'refuse')");
    let body = "[{\"b\":\"x\",\"a\":1},\n{\"b\":\"y\",\"a\":[2]},\n{},\n7,\n{\"a\":1,\"A\":2},\n{\"a\":5}]";
    let decoded = decode(&table, &array_options(), body).unwrap();
    assert_eq!(decoded.lines(), ["1|x", "5|NULL"]);
    let expected = [
        "line 2, column a, value '[2]': not a number (INT)",
        "line 3, column a: missing, but NOT NULL without a DEFAULT (INT)",
        "line 4: the record is not a JSON object",
        "line 5, column a, value '2': two keys that differ in letter case name it (INT)",
    ];
    assert_eq!(decoded.bad_rows, expected);
}

#[test]
fn an_unknown_key_is_dropped_only_on_request() {
    let body = r#"{"a":1,"b":{"c":2}}"#;
    let refusing = table("(a INT) PROPERTIES ('unknown_fields' = 'refuse')");
    assert!(decode(&refusing, &json_options(), body).unwrap().bad_rows[0].contains("column b"));
    let selecting = Options { columns: Some("a".into()), ..json_options() };
    assert_eq!(decode(&refusing, &selecting, body).unwrap().lines(), ["1"]);
    let ignoring = table("(a INT) PROPERTIES ('unknown_fields' = 'ignore')");
    let many_keys: String = (0..3000).map(|key| format!("{{\"k{key}\":0,\"a\":{key}}}")).collect();
    assert_eq!(decode(&ignoring, &json_options(), many_keys).unwrap().lines()[2999], "2999");
}

#[test]
fn broken_structure_fails_the_body_with_its_line() {
    let too_deep = format!("{{\"a\":{}", "[".repeat(100_000));
    let cases = [
        ("{\"a\":1}\n{\"a\":2", "line 2: invalid JSON: the body ends in the middle"),
        (
            "[{\"a\":1}]",
            "line 1: invalid JSON: the records are in an array; send strip_outer_array: true",
        ),
        ("{\"a\":1},\n", "line 1: invalid JSON: expected an object"),
        ("{\n'a':1}", "line 2: invalid JSON: expected a key in double quotes"),
        ("{\"a\":NaN}", "line 1: invalid JSON: expected a value"),
        ("{\"a\":\"\\ud800x\"}", "line 1: invalid JSON: expected a valid escape"),
        (&too_deep, "line 1: invalid JSON: the record nests more than 64 levels deep"),
    ];
    for (body, start) in cases {
        let message = decode(&table("(a STRING)"), &json_options(), body).unwrap_err();
        assert!(message.starts_with(start), "{message}");
    }
    for body in ["[{\"a\":1}", "[{\"a\":1},", "[{\"a\":1},]", "[{\"a\":1}{\"a\":1}]"] {
        assert!(decode(&table("(a STRING)"), &array_options(), body).is_err(), "{body}");
    }
}

#[test]
fn by_default_unknown_keys_are_kept_in_a_column_that_is_added_for_them() {
    let body = r#"{"a":1} {"x":[1, 2],"a":2,"A":3,"\"":null} {"a":"bad","y":1} {"_extra":{"z":0}} {"_extra":null}"#;
    let expected = ["1|NULL", r#"2|{"x":[1,2],"A":3,"\"":null}"#, r#"NULL|{"z":0}"#, "NULL|NULL"];
    for definition in ["(a INT)", "(a INT, _extra JSON)"] {
        assert_eq!(decode(&table(definition), &json_options(), body).unwrap().lines(), expected);
    }
    let filtered = Options { filter: Some("a = 2".into()), ..json_options() };
    assert_eq!(decode(&table("(a INT)"), &filtered, body).unwrap().lines(), [expected[1]]);
}

#[test]
fn the_add_policy_makes_typed_columns_up_to_its_limit_and_loses_nothing() {
    let table = table("(a INT) PROPERTIES ('unknown_fields' = 'add')");
    let body =
        r#"{"n":null} {"n":1,"f":0.5,"s":"x","b":true,"j":[1]} {"N":2,"n":3,"f":"high","":0}"#;
    let expected = [
        "NULL|NULL|NULL|NULL|NULL|NULL|NULL",
        "NULL|1|0.5|x|true|[1]|NULL",
        r#"NULL|2|NULL|NULL|NULL|NULL|{"n":3,"f":"high","":0}"#,
    ];
    assert_eq!(decode(&table, &json_options(), body).unwrap().lines(), expected);

    let many: String = (0..300).map(|key| format!("{{\"k{key}\":{key}}}")).collect();
    let rows = decode(&table, &json_options(), many).unwrap().rows;
    assert_eq!(rows[299].len(), 2 + AUTO_ADDED_COLUMNS_MAX);
    assert_eq!(rows[299].last().unwrap().as_deref(), Some(r#"{"k299":299}"#));
}

fn with_paths(root: Option<&str>, paths: Option<&str>) -> Options {
    let (root, paths) = (root.map(String::from), paths.map(String::from));
    Options::new(Format::Json(JsonOptions {
        strip_outer_array: true,
        root,
        paths,
        ..JsonOptions::default()
    }))
}

#[test]
fn paths_pick_values_by_position() {
    let table = table("(a INT, b STRING, c INT DEFAULT '9', whole JSON)");
    let options = with_paths(None, Some(r#"["$.o.n[1]", "$.o.\"x.y\"", "missing", "$"]"#));
    let body = r#"{"o":{"x.y":"dot","n":[0, 1],"n":[5,5]}} {"o":7}"#;
    let expected = [r#"1|dot|9|{"o":{"x.y":"dot","n":[0,1],"n":[5,5]}}"#, r#"NULL|NULL|9|{"o":7}"#];
    assert_eq!(decode(&table, &options, body).unwrap().lines(), expected);
    for paths in ["$.a", r#"["$.a[*]"]"#, r#"["a","b","c","d","e"]"#] {
        assert!(
            decode(&table, &with_paths(None, Some(paths)), "")
                .unwrap_err()
                .starts_with("header jsonpaths")
        );
    }
}

#[test]
fn a_root_leads_to_the_records_of_each_document() {
    let body = "[{\"n\":2,\"r\":{\"d\":[{\"a\":1},{\"a\":2}],\"z\":[]}},\n{\"r\":{}},\n{\"r\":{\"d\":{\"a\":3}}}]";
    let decoded = decode(&table("(a INT)"), &with_paths(Some("$.r.d"), None), body).unwrap();
    assert_eq!(decoded.lines(), ["1", "2", "3"]);
    assert_eq!(decoded.bad_rows, ["line 2: the document that ends here has nothing at json_root"]);
}

#[test]
fn a_broken_line_can_be_a_bad_row() {
    let options = Options::new(Format::Json(JsonOptions {
        survives_broken_lines: true,
        ..JsonOptions::default()
    }));
    let body =
        "{\"a\":1}\n{\"a\":2\n{\"a\":3}\nplain text\n{ oops\n  {\"a\":4}\n}\n{\"a\":5}\n{\"a\"";
    let decoded = decode_in_pieces(&table("(a INT)"), &options, body.as_bytes(), 3).unwrap();
    assert_eq!(decoded.lines(), ["1", "3", "5"]);
    assert_eq!(
        decoded.bad_rows.iter().map(|row| &row[..6]).collect::<Vec<_>>(),
        ["line 2", "line 4", "line 5", "line 9"]
    );
}

#[test]
fn nested_values_are_checked_all_the_way_down() {
    let table = table("(v ARRAY<STRUCT<n TINYINT, m MAP<INT,DATE>>> DEFAULT '[]', j JSON)");
    let body = r#"{"v":[{"M":{"1":"2024-01-02"},"n":1},null,{}],"j":"text"} {"j":[1, {}]}
        {"v":[{"n":300}]} {"v":[{"x":1}]} {"v":[{"m":{"1":null,"01":null}}]} {"v":{}} {"v":null,"j":null}"#;
    let decoded = decode(&table, &json_options(), body).unwrap();
    assert_eq!(
        decoded.lines(),
        [
            r#"[{n: 1, m: {1: 2024-01-02}}, NULL, {n: NULL, m: NULL}]|"text""#,
            "[]|[1,{}]",
            "NULL|NULL"
        ]
    );
    let causes = ["out of range", "no field of the struct", "a key twice", "not an array"];
    assert!(
        decoded.bad_rows.len() == 4
            && decoded.bad_rows.iter().zip(causes).all(|(row, cause)| row.contains(cause))
    );
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        proptest::num::f64::NORMAL.prop_map(Value::from),
        "(?s).{0,40}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 20, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(".{0,5}", inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn as_cell(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), String::from))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_serde_json_writes_reads_back(records in prop::collection::vec((any_value(), any::<i64>()), 0..8), is_pretty: bool) {
        let array: Value = records.iter().map(|(a, b)| json!({ "a": a, "b": b })).collect();
        let body = if is_pretty { format!("{array:#}") } else { array.to_string() };
        let expected: Vec<Row> = records.iter().map(|(a, b)| vec![as_cell(a), Some(b.to_string())]).collect();
        prop_assert_eq!(decode(&table("(a STRING, b BIGINT)"), &array_options(), body).unwrap().rows, expected);
    }

    #[test]
    fn damaged_text_is_accepted_exactly_when_serde_json_accepts_it(
        value in any_value(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(b"\"\\{}[],:0-.u \n\x00\xff".as_slice())), 1..3),
    ) {
        let mut body = json!({ "a": value }).to_string().into_bytes();
        for (at, byte) in edits {
            *at.get_mut(&mut body[1..]) = byte;
        }
        let theirs: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(&body).into_iter().collect();
        // A float too large for serde_json is fine as text.
        prop_assume!(!theirs.as_ref().is_err_and(|error| error.to_string().starts_with("number out of range")));
        let ours = decode(&table("(a STRING)"), &json_options(), &body);
        prop_assert_eq!(ours.is_ok(), theirs.is_ok_and(|values| values.iter().all(Value::is_object)));
    }
}
