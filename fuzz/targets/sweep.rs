//! Fuzzes a sweep's folder. The first byte chooses the file that the rest of the input replaces.
#![no_main]

use std::fs;

use flitwise::Sweep;
use flitwise_fuzz::{file, show};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let folder = file("txt", b"").with_extension("sweep");
    let mut files = [
        ("sweep.json", &include_bytes!("../../tests/format-1/sweep/sweep.json")[..]),
        ("points/0.json", include_bytes!("../../tests/format-1/sweep/points/0.json")),
    ];
    files[usize::from(choice % 2)].1 = bytes;
    fs::create_dir_all(folder.join("points")).expect("the temporary folder can be written");
    for (name, bytes) in files {
        fs::write(folder.join(name), bytes).expect("the temporary folder can be written");
    }
    show(
        Sweep::open(&folder).map(|sweep| sweep.merge().map_or(String::new(), |all| format!("{all}{}", all.to_json()))),
    );
});
