use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn array_options() -> Options {
    Options::new(Format::Json(JsonOptions { strip_outer_array: true }))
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
    let table = table("(a INT NOT NULL, b STRING)");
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
        ("[{\"a\":1}]", "line 1: invalid JSON: the body is an array; send strip_outer_array: true"),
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
