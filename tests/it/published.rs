//! Against other people's files, which are not ours to ship. These tests run only on request, on a folder
//! with htsim's sample matrices in `workloads/htsim` and NVLink measurements in `nvlink-p2p-measured.csv`:
//!
//!     FLITWISE_DATA=<folder> cargo test -- --ignored

use std::path::PathBuf;

use serde_json::Value;

use crate::{FABRICS, at, run, run_file};

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FLITWISE_DATA").expect("FLITWISE_DATA names the folder")).join(name)
}

fn sample(name: &str, fabric: &str) -> Result<Value, String> {
    run_file(&data("workloads/htsim").join(name), &format!("pod.fabric={fabric}"))
}

/// Rows are `system,tool,test,value,unit,source`. With `--nocapture` it prints the comparison.
#[test]
#[ignore = "needs the measurements"]
fn the_presets_match_measured_rates_and_latencies() {
    let rows = std::fs::read_to_string(data("nvlink-p2p-measured.csv")).unwrap();
    assert!(rows.lines().count() > 20);
    for row in rows.lines().skip(1) {
        let [system, tool, test, measured, ..] = row.split(',').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let preset = if system == "GB200" { "gb200-nvl72".into() } else { format!("dgx-{system}") };
        let (pod, both_ways) = (format!("pod.preset={preset} pod.accelerators=2"), test.starts_with("bidirectional"));
        let (simulated, tolerance) = if test == "latency_sm" {
            let load =
                "workload.pattern=pair workload.op=read workload.size=8B workload.outstanding=1 workload.count=100";
            (at(&run(&format!("{pod} {load}")), "latency_ns.mean"), 0.10)
        } else {
            let result = run(&format!(
                "{pod} workload.pattern={} workload.op={} workload.engine={} workload.size=256MiB workload.count=1",
                if both_ways { "permutation" } else { "pair" },
                if test.contains("read") { "read" } else { "write" },
                if test.ends_with("_sm") { "cores" } else { "copy" },
            ));
            (at(&result, "goodput_gbps") / 8.0, if tool == "nvbandwidth" && !both_ways { 0.05 } else { 0.08 })
        };
        let error = simulated / measured.parse::<f64>().unwrap() - 1.0;
        println!("{system} {tool} {test}: {measured} measured, {simulated:.1} simulated, {:+.1}%", 100.0 * error);
        assert!(error.abs() <= tolerance, "{row}: {simulated}");
    }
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
