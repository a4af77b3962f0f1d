//! Fuzzes Chakra traces. The input is the trace of both ranks, and after a line of dashes their groups file.
#![no_main]

use flitwise_fuzz::{describe, file, with_files};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let cut = bytes.windows(5).position(|window| window == b"\n---\n");
    let (trace, groups) = cut.map_or((bytes, None), |at| (&bytes[..at], Some(&bytes[at + 5..])));
    let prefix = ["0.et", "1.et"].map(|ending| file(ending, trace))[0].with_extension("").with_extension("");
    let mut files = vec![("workload.path", prefix)];
    if let Some(groups) = groups {
        files.push(("workload.groups", file("json", groups)));
    }
    describe(with_files(&files));
});
