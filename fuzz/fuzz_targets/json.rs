//! JSON bodies, with roots, paths and each policy for unknown keys. A byte chooses the options.
#![no_main]

use millrace_decode::{Format, JsonOptions, Options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [flags, body @ ..] = input else { return };
    let flag = |bit: u8| flags >> bit & 1 == 1;
    let json = JsonOptions {
        strip_outer_array: flag(0),
        root: flag(1).then(|| "$.a[0]".into()),
        paths: flag(2).then(|| r#"["$", "$.b", "$.a[1].c"]"#.into()),
        survives_broken_lines: flag(3),
    };
    let options = Options {
        filter: flag(4).then(|| "b IS NULL".into()),
        strict: flag(5),
        ..Options::new(Format::Json(json))
    };
    let policy = ["extra", "add", "refuse", "ignore"][usize::from(flags >> 6)];
    for key in ["", "PRIMARY KEY(b)"] {
        millrace_fuzz::decode_whole_and_split(
            &millrace_fuzz::table_with(key, policy),
            &options,
            body,
        );
    }
});
