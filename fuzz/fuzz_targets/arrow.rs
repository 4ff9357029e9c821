//! Arrow IPC streams: our framing, and what is done with any arrays that they hold.
#![no_main]

use millrace_decode::{ArrowStream, Columns, DecodeError, Decoder, Format, Options};

fn load(body: &[u8]) -> Result<(), DecodeError> {
    let (table, mut body) = (millrace_fuzz::table("ignore"), body.to_vec().into());
    let mut decoder = Decoder::new(&table, &Options::new(Format::Arrow))?;
    decoder.start(0);
    if let Some((rows, count)) = decoder.adopt(&body) {
        let batch = Columns::new(&table.columns).adopted_batch(&rows);
        assert_eq!(batch.expect("what was adopted can be applied").num_rows(), count);
    }
    let mut stream = ArrowStream::default();
    while let Some(message) = ArrowStream::split_message(&mut body)? {
        if let Some(batch) = stream.read(message)?.filter(|batch| batch.rows() > 0) {
            decoder.convert_batch(&batch, 0)?;
            decoder.decode_batch(&batch, 0)?;
            decoder.columns().take_batch().expect("decoded rows are valid Arrow");
        }
    }
    Ok(())
}

// The library's own panics are caught and refuse the body, so only those that escape count.
libfuzzer_sys::fuzz_target!(init: std::panic::set_hook(Box::new(|_| {})), |body: &[u8]| drop(load(body)));
