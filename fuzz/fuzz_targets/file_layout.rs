//! How `millrace load` finds a file's header and separator.
#![no_main]

#[path = "../../crates/cli/src/load/layout.rs"]
#[allow(dead_code)]
mod layout;

libfuzzer_sys::fuzz_target!(|sample: &[u8]| {
    for columns in [None, Some(&["a".to_owned(), "b".to_owned()][..])] {
        if let Ok(Some(dialect)) = layout::Dialect::detect(sample, None, columns) {
            assert!(
                dialect.header_offset < sample.len()
                    && dialect.lines_above <= dialect.header_offset
            );
        }
    }
});
