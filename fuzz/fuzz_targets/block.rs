//! The form of rows in the log.
#![no_main]

libfuzzer_sys::fuzz_target!(|block: &[u8]| {
    let mut columns = millrace_decode::Columns::new(&millrace_fuzz::table("extra").columns);
    millrace_decode::WriteMode::decode(millrace_decode::encoded_mode(block));
    if columns.append_block(block).is_ok() {
        let _ = columns.take_batch();
    }
});
