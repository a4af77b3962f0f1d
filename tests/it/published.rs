//! htsim's own sample matrices. They are not ours to ship, so these tests run only on request:
//!
//!     HTSIM_MATRICES=<folder> cargo test -- --ignored

use serde_json::Value;

use crate::{FABRICS, at, run_file};

fn sample(name: &str, fabric: &str) -> Result<Value, String> {
    let folder = std::env::var_os("HTSIM_MATRICES").expect("HTSIM_MATRICES names the folder of samples");
    run_file(&std::path::Path::new(&folder).join(name), &format!("pod.fabric={fabric}"))
}

#[test]
#[ignore = "needs htsim's sample matrices"]
fn every_sample_delivers_its_bytes_on_every_fabric() {
    let samples = [
        ("one.cm", 16, 1, 2_000_000),
        ("incast.cm", 16, 15, 30_000_000),
        ("incast_1024_100K.cm", 1024, 1023, 102_300_000),
        ("outcast_incast.cm", 128, 21, 42_000_000),
        ("perm_1024n_1024c_0u_2000000b.cm", 1024, 1024, 2_048_000_000),
        ("alltoall_serial_16n.cm", 16, 240, 480_000_000),
        ("test_cr_1f10m10p.cm", 2, 10, 408_600),
        ("gen_random_incast_8192n_8c_16us_1Ms.cm", 9, 8, 8_388_608),
    ];
    for (name, accelerators, flows, bytes) in samples {
        for result in FABRICS.map(|fabric| sample(name, fabric).unwrap()) {
            let figures =
                ["scenario.pod.accelerators", "operations.completed", "payload_bytes"].map(|path| at(&result, path));
            assert_eq!(figures, [accelerators, flows, bytes].map(|figure: u32| f64::from(figure)), "{name}");
            assert_eq!(result["problems"], serde_json::json!([]), "{name}");
        }
    }
}

#[test]
#[ignore = "needs htsim's sample matrices"]
fn the_malformed_sample_is_refused() {
    let message = sample("a2a.cm", "ualink").unwrap_err();
    assert!(
        message.contains("a2a.cm:2:1") && message.contains("declares 3600 connections, but the file has 240"),
        "{message}"
    );
}
