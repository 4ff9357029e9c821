//! Arrow IPC streams: our framing, and what is done with any arrays that they hold.
#![no_main]

use millrace_decode::{ArrowStream, DecodeError, Decoder, Format, Options};

fn load(mut body: &[u8]) -> Result<(), DecodeError> {
    let mut decoder = Decoder::new(&millrace_fuzz::table("ignore"), &Options::new(Format::Arrow))?;
    decoder.start(0);
    let (mut stream, mut size) = (ArrowStream::default(), 0);
    while let Some(start) = body.get(..size) {
        size = ArrowStream::message_size(start)?;
        if size == start.len() {
            if let Some(batch) = stream.read(start.into())?.filter(|batch| batch.rows() > 0) {
                decoder.decode_batch(&batch, 0)?;
                decoder.columns().take_batch().expect("decoded rows are valid Arrow");
            }
            (body, size) = (&body[size..], 0);
        }
    }
    Ok(())
}

// The library's own panics are caught and refuse the body, so only those that escape count.
libfuzzer_sys::fuzz_target!(init: std::panic::set_hook(Box::new(|_| {})), |body: &[u8]| drop(load(body)));
