//! Fuzzes the import of ASTRA-sim's settings, and of the topology files of SimAI and htsim.
#![no_main]

use flitwise_fuzz::{file, show};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    show(flitwise::import(&[file("txt", bytes)]));
});
