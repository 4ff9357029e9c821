//! MySQL's DDL, table maps and events, as three parts of one input.
#![no_main]

use millrace_binlog::fuzzing::{events, statements};

const SEPARATOR: u8 = b'|';

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(3, |&byte| byte == SEPARATOR);
    let [create, second, third] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let create = String::from_utf8_lossy(create);
    statements(&create, &String::from_utf8_lossy(second));
    events(&create, second, third);
});
