//! Delimited text in every dialect, and the text of every type. Two bytes choose the options.
#![no_main]

use millrace_decode::{CsvOptions, DateOrder, Format, Options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [flags, choice, body @ ..] = input else { return };
    let flag = |bit: u8| flags >> bit & 1 == 1;
    let csv = CsvOptions {
        has_names: flag(0),
        column_separator: Some(if flag(1) { "||" } else { "|" }.into()),
        row_delimiter: flag(2).then(|| "\r\n".into()),
        trim_space: flag(3),
        enclose: flag(4).then_some(b'"'),
        escape: flag(5).then_some(b'\\'),
        decimal_comma: flag(6),
        ..CsvOptions::default()
    };
    let options = Options {
        columns: ('a'..='i').nth(usize::from(choice % 16)).map(String::from),
        strict: flag(7),
        timezone: (choice & 16 > 0).then(|| "Europe/Paris".into()),
        date_order: (choice & 32 > 0).then_some(DateOrder::DayFirst),
        ..Options::new(Format::Csv(csv))
    };
    millrace_fuzz::decode_whole_and_split(&millrace_fuzz::table("extra"), &options, body);
});
