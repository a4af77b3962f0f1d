//! Fuzzes the readers of nccl-tests logs and of CSVs of times.
#![no_main]

use flitwise::{Options, Scenario, Stop};
use flitwise_fuzz::{file, show};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The study is stopped from the start, so nothing is simulated.
    let stop = Stop::default();
    stop.request();
    show(flitwise::validate(&[file("txt", bytes)], &[], &Scenario::default(), &Options::default().stopped_by(&stop)));
});
