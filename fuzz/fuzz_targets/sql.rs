//! DDL. A table that is accepted must print as DDL that makes the same table.
#![no_main]

use millrace_schema::{Statement, parse};

libfuzzer_sys::fuzz_target!(|sql: &str| {
    for statement in parse(sql, Some("d")).unwrap_or_default() {
        if let Statement::CreateTable { spec, .. } = statement {
            let _ = millrace_decode::check_defaults(&spec);
            let again = parse(&spec.to_string(), None).expect("printed DDL parses");
            assert_eq!(
                again,
                [Statement::CreateTable { spec, if_not_exists: false, notes: Vec::new() }]
            );
        }
    }
});
