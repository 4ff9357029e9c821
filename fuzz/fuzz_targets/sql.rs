//! DDL. A table that is accepted or altered must print as DDL that makes the same table.
#![no_main]

use millrace_core::{DatabaseId, TableId};
use millrace_schema::{Statement, Table, TableSpec, parse};

fn check_prints_back(spec: &TableSpec) {
    let _ = millrace_decode::check_defaults(spec);
    let printed = spec.to_string();
    let again = parse(&printed, None).expect("printed DDL parses");
    assert!(
        matches!(&again[..], [Statement::CreateTable { spec, .. }] if spec.to_string() == printed)
    );
}

libfuzzer_sys::fuzz_target!(|sql: &str| {
    let spec = millrace_fuzz::table_with("PRIMARY KEY(b) PARTITION BY date_trunc('day', c)", "add");
    let mut table = Table::new(TableId::NONE, DatabaseId(Default::default()), spec);
    for statement in parse(sql, Some("d")).unwrap_or_default() {
        match statement {
            Statement::CreateTable { spec, .. } => table.spec = spec,
            Statement::AlterTable { alterations, .. } => {
                table = table.altered(&alterations, "2024-01-01").unwrap_or(table)
            }
            _ => continue,
        }
        check_prints_back(&table.spec);
    }
});
