//! The fidelity that `auto` chooses for a run, and for all the runs of a study.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use flitwise::{Options, Sweep};
use serde_json::Value;

use crate::scenario;

const RING: &str = "workload.collective=all-gather workload.algorithm=ring";

fn chosen(settings: &str) -> Value {
    flitwise::describe(&scenario(settings)).unwrap().to_json()["scenario"]["fidelity"].clone()
}

/// Starts a sweep of one key in an empty folder.
fn sweep(name: &str, settings: &str, key: &str, values: &[&str]) -> (Sweep, PathBuf) {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("auto").join(name);
    _ = std::fs::remove_dir_all(&folder);
    let vary = [(key.into(), values.iter().map(|&value| value.into()).collect())];
    (Sweep::create(&scenario(settings), &vary, &folder).unwrap(), folder)
}

fn fidelities(sweep: &Sweep) -> Vec<Value> {
    let results = sweep.merge().unwrap().to_json();
    results["rows"].as_array().unwrap().iter().map(|row| row["fidelity"].clone()).collect()
}

#[test]
fn a_large_scenario_about_latency_stays_at_flit() {
    let bulk = "mix.bulk.size=1GiB mix.bulk.count=4";
    let about_latency = [
        "workload.load=0.5 workload.count=10000000".into(),
        "workload.outstanding=4 workload.count=10000000".into(),
        "workload.kind=fence workload.count=10000000".into(),
        format!("{bulk} mix.probe.op=read mix.probe.size=64B mix.probe.count=1000"),
    ];
    for settings in about_latency {
        assert_eq!(chosen(&settings), "flit", "{settings}");
    }
    let about_throughput = [
        "workload.size=1GiB workload.count=4".into(),
        "workload.size=1GiB workload.count=4 workload.outstanding=1".into(),
        format!("{bulk} mix.more.size=1GiB mix.more.count=4"),
    ];
    for settings in about_throughput {
        assert_eq!(chosen(&settings), "flow", "{settings}");
    }
}

#[test]
fn a_large_point_takes_every_shard_of_a_sweep_to_flow() {
    let (_, folder) = sweep("shards", RING, "workload.size", &["32MiB", "1GiB"]);
    for shard in 0..2 {
        Sweep::open(&folder).unwrap().run_shard(shard, NonZeroUsize::new(2).unwrap(), &Options::default()).unwrap();
    }
    assert_eq!(fidelities(&Sweep::open(&folder).unwrap()), ["flow"; 2]);
}

#[test]
fn a_point_about_latency_keeps_a_whole_sweep_at_flit() {
    let settings = "pod.accelerators=2 workload.size=16KiB workload.count=1000000";
    assert_eq!(chosen(&format!("{settings} workload.outstanding=1000")), "flow");
    let (sweep, _) = sweep("latency", settings, "workload.outstanding", &["1000", "1"]);
    sweep.run(&Options::default()).unwrap();
    assert_eq!(fidelities(&sweep), ["flit"; 2]);
}

#[test]
fn a_sweep_that_has_stored_no_fidelity_goes_on_at_that_of_its_points() {
    let (sweep, folder) = sweep("earlier", RING, "workload.size", &["1GiB", "32MiB"]);
    sweep.run_shard(0, NonZeroUsize::new(2).unwrap(), &Options::default()).unwrap();
    let path = folder.join("sweep.json");
    let mut manifest: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    manifest.as_object_mut().unwrap().remove("auto").unwrap();
    std::fs::write(&path, manifest.to_string()).unwrap();

    let resumed = Sweep::open(&folder).unwrap();
    resumed.run(&Options::default()).unwrap();
    assert_eq!(fidelities(&resumed), ["flow"; 2]);
}

#[test]
fn the_fidelity_of_a_comparison_does_not_depend_on_the_order_of_its_fabrics() {
    // An in-network all-reduce delivers 9 times its size, and any other delivers 14 times its size.
    let settings = "workload.kind=collective workload.size=400MiB";
    assert_eq!(chosen(settings), "flit");
    let runs = flitwise::compare(&scenario(settings), &["ualink", "sue"], &Options::default()).unwrap().to_json();
    assert_eq!([&runs["runs"][0]["fidelity"], &runs["runs"][1]["fidelity"]], ["flow"; 2]);
}

#[test]
fn one_fabric_that_flow_cannot_model_keeps_a_comparison_at_flit() {
    let bulk = "workload.size=1GiB workload.count=4";
    let at_flow = |settings: &str| flitwise::compares_at_flow(&scenario(settings), &["ualink", "sue"]).unwrap();
    assert!(at_flow(bulk));
    assert!(!at_flow(&format!("{bulk} sue.partitions=0,0,0,0,1,1,1,1")));
}
