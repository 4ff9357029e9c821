//! Expressions, parsed and evaluated. The same text is also tried as a JSON path.
#![no_main]

use millrace_decode::{Format, JsonOptions, Options};

const BODY: &[u8] = br#"{"a":"h\u00e9","b":-7,"c":"9999-12-31 23:59:59","d":0.5,"e":1e300,"g":[{}],"i":"0000-01-01"} {}"#;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let table = millrace_fuzz::table("extra");
    let plain = Options {
        timezone: Some("Asia/Tokyo".into()),
        ..Options::new(Format::Json(JsonOptions::default()))
    };
    let rooted = Format::Json(JsonOptions { root: Some(text.into()), ..JsonOptions::default() });
    for options in [
        Options { columns: Some(format!("a = {text}")), ..plain.clone() },
        Options { filter: Some(text.into()), ..plain.clone() },
        Options { format: rooted, ..plain },
    ] {
        millrace_fuzz::decode_whole(&table, &options, BODY);
    }
});
