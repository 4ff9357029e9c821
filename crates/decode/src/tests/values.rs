use proptest::prelude::*;

use super::*;

/// The value as stored, or the cause of its refusal.
fn convert(column_type: &str, text: &str, strict: bool, timezone: Option<&str>) -> String {
    let options = Options {
        strict,
        timezone: timezone.map(String::from),
        ..csv_options(|csv| csv.column_separator = Some(b"|".into()))
    };
    let decoded =
        decode(&table(&format!("(v {column_type}, x INT)")), &options, format!("{text}|")).unwrap();
    match (decoded.rows.first(), decoded.bad_rows.first()) {
        (Some(row), None) => row[0].clone().unwrap_or("NULL".into()),
        (None, Some(bad_row)) => format!("refused: {}", bad_row.rsplit_once("': ").unwrap().1),
        _ => panic!("{decoded:?}"),
    }
}

#[test]
fn values_that_fit_are_stored_in_either_mode() {
    let cases = [
        ("TINYINT", "-128", "-128"),
        ("SMALLINT", " +007 ", "7"),
        ("INT", "12.000", "12"),
        ("INT", "1.2e1", "12"),
        ("INT", "", "NULL"),
        ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
        ("BIGINT", "9223372036854775807", "9223372036854775807"),
        ("LARGEINT", &"9".repeat(38), &"9".repeat(38)),
        ("DECIMAL(5,2)", "-.5", "-0.50"),
        ("DECIMAL(5,2)", "999.990", "999.99"),
        ("DECIMAL(5,2)", "0e999999999999", "0.00"),
        ("DOUBLE", "5e-324", "5e-324"),
        ("FLOAT", "0.1", "0.1"),
        ("BOOLEAN", "TRUE", "true"),
        ("BOOLEAN", "0", "false"),
        ("VARCHAR(3)", "é ", "é "),
        ("STRING", "", ""),
        ("STRING", "\\N", "NULL"),
        ("DATE", "2024/2/29", "2024-02-29"),
        ("DATE", "69-01-02", "2069-01-02"),
        ("DATE", "31.01.2024", "2024-01-31"),
        ("DATE", "3-Sept-2024", "2024-09-03"),
        ("DATETIME", "January 31, 2024 12:05 am", "2024-01-31T00:05:00"),
        ("DATETIME", "2024-01-01 01:00:00 PM", "2024-01-01T13:00:00"),
        ("DATE", "20240229", "2024-02-29"),
        ("DATE", "1969-12-31 00:00:00", "1969-12-31"),
        ("DATETIME", "0000-01-01", "0000-01-01T00:00:00"),
        ("DATETIME", "9999-12-31 23:59:59.999999000", "9999-12-31T23:59:59.999999"),
        ("DATETIME", "2010/01/01 00:05", "2010-01-01T00:05:00"),
        ("DATETIME", "20240229235958", "2024-02-29T23:59:58"),
        ("DATETIME", "2024-01-01T00:30:00.5+01:00", "2023-12-31T23:30:00.500"),
        ("TIMESTAMP", "2024-01-01 00:00:00 -0230", "2024-01-01T02:30:00Z"),
    ];
    for (column_type, text, stored) in cases {
        for strict in [true, false] {
            assert_eq!(convert(column_type, text, strict, None), stored, "{column_type} {text:?}");
        }
    }
}

#[test]
fn a_value_that_would_change_is_refused_unless_the_load_is_lenient() {
    let cases = [
        ("TINYINT", "128", "out of range", "NULL"),
        ("BIGINT", "9223372036854775808", "out of range", "NULL"),
        ("BIGINT", "1e99999999999", "out of range", "NULL"),
        ("INT", "-1.9", "not a whole number", "-1"),
        ("INT", "null", "not a number", "NULL"),
        ("INT", "-", "not a number", "NULL"),
        ("INT", "1,000", "not a number", "NULL"),
        ("DECIMAL(5,2)", "-1.005", "too many digits after the point", "-1.01"),
        ("DECIMAL(5,2)", "0.0009", "too many digits after the point", "0.00"),
        ("DECIMAL(5,2)", "1000", "out of range", "NULL"),
        ("DOUBLE", "1e999", "out of range", "NULL"),
        ("DOUBLE", "NaN", "not a number", "NULL"),
        ("FLOAT", "1e39", "out of range", "NULL"),
        ("FLOAT", "1e-50", "too close to zero", "0.0"),
        ("BOOLEAN", "2", "not true, false, 1 or 0", "true"),
        ("VARCHAR(3)", "éé", "longer than the column allows", "NULL"),
        ("VARCHAR(3)", "    ", "longer than the column allows", "NULL"),
        ("DATE", "2023-02-29", "not a valid date", "NULL"),
        ("DATE", "01/02/2024", "the day or the month may come first", "NULL"),
        ("DATE", "01-02-2024", "the day or the month may come first", "NULL"),
        ("DATE", "1969-12-31 10:00:00", "it has a time of day", "1969-12-31"),
        ("DATETIME", "2024-01-01 24:00:00", "not a valid date", "NULL"),
        ("DATETIME", "2024-01-01 13:00:00 PM", "not a valid date", "NULL"),
        ("DATETIME", "1704067200", "not a valid date", "NULL"),
        (
            "DATETIME",
            "2024-01-01 00:00:00.0000019",
            "more than 6 digits",
            "2024-01-01T00:00:00.000001",
        ),
        ("DATETIME", "9999-12-31 23:00:00-02", "out of range", "NULL"),
    ];
    for (column_type, text, cause, lenient) in cases {
        let refusal = convert(column_type, text, true, None);
        assert!(
            refusal.starts_with(&format!("refused: {cause}")),
            "{column_type} {text:?}: {refusal}"
        );
        assert_eq!(convert(column_type, text, false, None), lenient, "{column_type} {text:?}");
    }
}

#[test]
fn times_follow_the_zone_of_the_load() {
    let paris = |column_type, text| convert(column_type, text, true, Some("Europe/Paris"));
    assert_eq!(paris("DATETIME", "2024-07-01 12:00:00"), "2024-07-01T12:00:00");
    assert_eq!(paris("DATETIME", "2024-07-01T12:00:00Z"), "2024-07-01T14:00:00");
    assert_eq!(paris("TIMESTAMP", "2024-01-01 12:00:00"), "2024-01-01T11:00:00Z");
    assert!(paris("TIMESTAMP", "2024-10-27 02:30:00").contains("needs an offset"));
    assert_eq!(
        convert("TIMESTAMP", "2024-01-01 08:00:00", true, Some("+08:00")),
        "2024-01-01T00:00:00Z"
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn numbers_read_back_as_they_print(integer: i64, float in proptest::num::f64::NORMAL) {
        prop_assert_eq!(convert("BIGINT", &integer.to_string(), true, None), integer.to_string());
        prop_assert_eq!(convert("DOUBLE", &format!("{float:e}"), true, None).parse::<f64>().unwrap(), float);
    }

    #[test]
    fn times_read_back_as_arrow_prints_them(micros in -62_167_219_200_000_000_i64..253_402_300_800_000_000) {
        let time = arrow_array::temporal_conversions::timestamp_us_to_datetime(micros).unwrap();
        prop_assert_eq!(convert("DATETIME", &time.to_string(), true, None), format!("{time:?}"));
    }
}
