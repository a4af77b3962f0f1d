//! Fuzzes SimAI's text, htsim's matrices and MSCCL's XML, which the reader tells apart by their content.
#![no_main]

use flitwise_fuzz::{describe, file, with_files};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    describe(with_files(&[("workload.path", file("txt", bytes))]));
});
