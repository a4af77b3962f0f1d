//! Fuzzes the readers of hex text and of captures. The first byte chooses the layer and the flags.
#![no_main]

use flitwise::verify::Stream;
use flitwise_fuzz::{layer, show};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let setup = flitwise_fuzz::setup(choice).readmemh(choice >= 128);
    let Ok(mut stream) = Stream::new(bytes, "input", Some(layer(choice)), &setup) else { return };
    loop {
        match stream.decode() {
            Ok(Some(seen)) => drop((seen.to_json_line(), seen.to_string())),
            end => break show(end.map(|_| "")),
        }
    }
    if let Some(summary) = stream.summary() {
        drop(summary.to_json());
        drop(summary.to_string());
    }
});
