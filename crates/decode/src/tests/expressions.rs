use super::*;

/// The result of an expression over the fields `n`, `s`, `t`, `empty` and `missing`, or its fault.
fn evaluate(expression: &str) -> String {
    let columns = Some(format!("n, s, t, empty, missing, v = {expression}"));
    let options =
        Options { columns, timezone: Some("Europe/Paris".into()), ..csv_options(as_it_is) };
    match decode(
        &table("(v STRING)"),
        &options,
        "9007199254740993,Héllo wörld,2024-01-31 13:04:05,,\\N",
    ) {
        Ok(decoded) => decoded.lines().into_iter().chain(decoded.bad_rows).next().unwrap(),
        Err(refusal) => refusal,
    }
}

fn assert_all(cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        assert_eq!(evaluate(expression), *expected, "{expression}");
    }
}

#[test]
fn arithmetic_is_exact_where_it_can_be() {
    assert_all(&[
        ("n+2", "9007199254740995"),
        ("1 + 2*-3 - -1", "-4"),
        ("0.1 + 0.2", "0.3"),
        ("1999 / 100", "19.99"),
        ("1 / 3", "0.3333333333333333"),
        ("-7 DIV 2", "-3"),
        ("n%10", "3"),
        ("1 / 0", "NULL"),
        ("1e2 * 1.5", "150"),
        ("round(2.675e0, 2)", "2.68"),
        ("round(-1250, -2)", "-1300"),
        (
            "concat(floor(-1.5), ceil(1.01), truncate(-1.99, 1), abs(-4), pow(2, 10))",
            "-22-1.941024",
        ),
        ("empty + 1", "NULL"),
        ("CAST('-1.9' AS INT)", "-1"),
        ("cast(1 / 3 as decimal(5,2))", "0.33"),
        ("greatest(1, '10', 9)", "10"),
    ]);
}

#[test]
fn logic_has_three_values_and_spares_what_it_does_not_need() {
    assert_all(&[
        ("missing = 1", "NULL"),
        ("missing = 1 OR n > 9007199254740992", "1"),
        ("NOT missing IS NULL AND s * 2 > 0", "0"),
        ("missing <=> NULL", "1"),
        ("2 NOT IN (1, missing)", "NULL"),
        ("t BETWEEN date('2024-01-31') AND '2024-02-01'", "1"),
        ("s LIKE 'H_llo%ld' AND s NOT LIKE '%x%' AND 1 <> 2", "1"),
        ("if(s = 'x', s + 1, 'spared')", "spared"),
        ("CASE WHEN missing THEN 'a' WHEN 2 THEN 'b' ELSE 'c' END", "b"),
        ("case n when 1 then 'one' end", "NULL"),
        ("coalesce(missing, nullif(empty, ''), ifnull(missing, 'last'))", "last"),
    ]);
}

#[test]
fn strings_count_characters() {
    assert_all(&[
        ("substr(s, 2, 4)", "éllo"),
        ("upper(substring(s, -5))", "WÖRLD"),
        (
            "concat_ws('-', left(s, 2), missing, right(s, 1), length(s), char_length(s))",
            "Hé-d-13-11",
        ),
        ("concat(s, missing)", "NULL"),
        ("split_part(replace(t, ' ', '-'), '-', -2)", "31"),
        ("lpad(instr(s, 'w'), 3, '0')", "007"),
        ("trim('  a b ')", "a b"),
        (r#"get_json_string('{"a":[0,{"b":"x"}]}', '$.a[1].b')"#, "x"),
    ]);
}

#[test]
fn times_are_in_the_zone_of_the_load() {
    assert_all(&[
        ("now()", "2024-07-01 14:00:00"),
        ("from_unixtime(0)", "1970-01-01 01:00:00"),
        ("from_unixtime(86400.5, '%Y/%c/%e %H:%i:%s.%f')", "1970/1/2 01:00:00.500000"),
        ("from_unixtime(0, 'yyyy-MM-dd')", "1970-01-01"),
        ("unix_timestamp(t)", "1706702645"),
        ("concat(year(t), month(t), day(t), hour(t), dayofweek(t))", "2024131134"),
        ("date_add(t, INTERVAL 1 MONTH)", "2024-02-29 13:04:05"),
        ("to_date(t) - interval 31 day", "2023-12-31"),
        ("date_trunc('week', t)", "2024-01-29 00:00:00"),
        ("datediff(t, '2023-12-31 23:59:59')", "31"),
        ("str_to_date('31/01/24 1:04 PM', '%d/%m/%y %l:%i %p')", "2024-01-31 13:04:00"),
        ("convert_tz(t, 'UTC', 'Asia/Tokyo')", "2024-01-31 22:04:05"),
    ]);
    // Paris had 02:30 twice that night.
    let options = Options {
        columns: Some("x, v = from_unixtime(x)".into()),
        timezone: Some("Europe/Paris".into()),
        ..csv_options(as_it_is)
    };
    assert_eq!(
        decode(&table("(v TIMESTAMP)"), &options, "1729992600").unwrap().lines(),
        ["2024-10-27T01:30:00Z"]
    );
}

#[test]
fn faults_are_named_and_limits_hold() {
    let cases = [
        ("s + 1".to_owned(), "line 1, column v, value 'Héllo wörld': not a number"),
        ("n * n * n".into(), "the result is out of range"),
        ("CAST(300 AS TINYINT)".into(), "out of range"),
        ("lpad(s, 99999999, 'x')".into(), "more bytes than a row may"),
        ("to_bitmap(n)".into(), "the function to_bitmap is not supported"),
        ("upper(s, s)".into(), "upper does not take 2 arguments"),
        ("nobody".into(), "there is no field nobody"),
        ("1 +".into(), "expected a value"),
        ("(".repeat(100_000), "at most 128 levels"),
        ("1+".repeat(10_000) + "1", "at most 128 levels"),
        (format!("coalesce({}1)", "lpad(s, 16000000, 'x'), ".repeat(9)), "too much text"),
    ];
    for (expression, cause) in cases {
        let fault = evaluate(&expression);
        assert!(fault.contains(cause), "{expression:.40}: {fault:.200}");
    }
}

#[test]
fn where_sees_the_columns_as_they_are_stored_and_spares_the_rows_it_leaves_out() {
    let table = table("(id INT NOT NULL, price INT, kind STRING DEFAULT 'plain')");
    let options = Options {
        columns: Some("id, price, price = price * 2".into()),
        filter: Some("price > 9 AND kind = 'plain'".into()),
        ..csv_options(as_it_is)
    };
    let decoded = decode(&table, &options, "1,5\n\\N,4\n\\N,6\nx,7\n5,y\n6,50\n7,\\N").unwrap();
    assert_eq!(decoded.lines(), ["1|10|plain", "6|100|plain"]);
    let bad_rows = [
        "line 3, column id: NULL in a NOT NULL column (INT)",
        "line 4, column id, value 'x': not a number (INT)",
        "line 5, value 'y': not a number (in the where header)",
    ];
    assert_eq!(decoded.bad_rows, bad_rows);
}

#[test]
fn a_list_of_literals_gives_what_its_comparisons_would() {
    for value in ["n", "n * 1.0", "-2", "1e0", "true", "s", "empty", "missing", "date(t)"] {
        for list in [["9007199254740993", "-2", "1"], ["'Héllo wörld'", "'2024-01-31'", "'1'"]] {
            let spelled_out = list.map(|member| format!("{value} = {member}")).join(" OR ");
            let [searched, compared] = [format!("{value} IN ({})", list.join(", ")), spelled_out]
                .map(|expression| evaluate(&expression).split(',').next().map(str::to_owned));
            assert_eq!(searched, compared, "{value} in {list:?}");
        }
    }
}
