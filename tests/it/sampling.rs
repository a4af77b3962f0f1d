//! Long steady traffic, of which `auto` simulates only a sample.

use flitwise::{Options, Scenario, Stop};
use serde_json::Value;

use crate::{assert_near, at, run, run_unchecked, scenario, scratch_file};

const LOAD: &str = "pod.accelerators=4 workload.pattern=uniform workload.load=0.6";

/// Asserts that a sampled run has the figures of the same run simulated whole, and returns the sampled result.
fn assert_matches_whole_run(settings: &str, paths: &[&str]) -> Value {
    let sampled = run(settings);
    let whole = run(&format!("{settings} fidelity=flit"));
    assert!(at(&sampled, "sample.share") <= 0.25 && whole["sample"].is_null());
    assert_eq!([&sampled["operations"], &sampled["payload_bytes"]], [&whole["operations"], &whole["payload_bytes"]]);
    for path in ["completion_ns", "goodput_gbps", "wire_bytes.payload", "wire_bytes.total"] {
        assert_near(at(&sampled, path), at(&whole, path), 0.01);
    }
    for path in paths.iter().chain(&["wire_bytes.transaction"]) {
        assert_near(at(&sampled, path), at(&whole, path), 0.03);
    }
    sampled
}

/// Returns the name of the first stage that a run reports, and stops the run there.
fn first_stage(settings: &str) -> String {
    let stop = Stop::default();
    let first = std::cell::OnceCell::new();
    let observer = |progress: &flitwise::Progress| {
        first.get_or_init(|| progress.stage.to_owned());
        stop.request();
    };
    let result = flitwise::run(&scenario(settings), &Options::default().on_progress(&observer).stopped_by(&stop));
    assert_eq!(result.unwrap().to_json()["partial"], true);
    first.get().unwrap().clone()
}

#[test]
fn a_carried_load_has_the_figures_of_the_whole_run_and_no_others() {
    let latencies = ["latency_ns.min", "latency_ns.mean", "latency_ns.p50", "latency_ns.p99", "latency_ns.p999"];
    let result = assert_matches_whole_run(&format!("{LOAD} workload.count=1010000"), &latencies);
    assert_eq!(result["fidelity"], "flit");
    assert!(result["latency_ns"]["max"].is_null() && result["sender_completion_ns"].is_null());
    assert_eq!(result["counters"].to_string(), "{}");
    assert_eq!(at(&result, "sample.counters.transactions"), at(&result, "sample.operations"));
}

#[test]
fn the_sample_is_the_same_for_any_count_and_threads_and_runs_again_from_its_result() {
    let long = flitwise::run(&scenario(&format!("{LOAD} workload.count=1000000000")), &Options::default()).unwrap();
    assert!(long.to_string().contains("simulated, as a sample"));
    let long = long.to_json();
    // Each of 10^9 writes of 256 B takes 2.56 ns at the port's rate.
    assert_near(at(&long, "completion_ns"), 2.56e9 / 0.6, 0.001);

    let shorter = run_unchecked(&format!("{LOAD} workload.count=2000000"), 2);
    assert_eq!(long["latency_ns"], shorter["latency_ns"]);
    assert_eq!(long["sample"]["counters"], shorter["sample"]["counters"]);
    let stored = Scenario::load(scratch_file("sampled.json", shorter.to_string())).unwrap();
    assert_eq!(flitwise::run(&stored, &Options::default()).unwrap().to_json(), shorter);
}

#[test]
fn an_overload_has_its_time_and_no_latencies() {
    let settings = "pod.accelerators=4 workload.pattern=incast workload.load=0.6 workload.count=1400000";
    let result = assert_matches_whole_run(settings, &["load.carried"]);
    assert_eq!(result["load"]["settled"], false);
    assert!(result["latency_ns"].is_null() && result["latency_split_ns"].is_null());
}

#[test]
fn a_short_probe_is_simulated_whole_beside_a_sample_of_the_bulk() {
    let settings = "pod.accelerators=2 mix.probe.op=read mix.probe.load=0.02 mix.probe.count=500 mix.bulk.size=16KiB \
                    mix.bulk.count=34000";
    let paths = ["workloads.0.latency_ns.p99", "workloads.0.latency_ns.max", "workloads.1.completion_ns"];
    let result = assert_matches_whole_run(settings, &paths);
    assert!(result["latency_ns"].is_null());
}

#[test]
fn a_run_that_changes_later_or_asks_for_flit_is_not_sampled() {
    let long = format!("{LOAD} pod.ports=2 workload.count=100000000");
    let link_down = "fault.kind=link-down fault.accelerator=0";
    let is_sampled = |more: &str| first_stage(&format!("{long} {more}")).contains("sample");
    assert!(is_sampled("") && is_sampled(link_down));
    assert!(!is_sampled("fidelity=flit"));
    assert!(!is_sampled(&format!("{link_down} fault.at=10ms")));
}

#[test]
#[ignore = "slow: the tail of replays takes millions of operations to settle"]
fn a_sample_on_noisy_links_is_long_enough_to_have_losses() {
    let result = run(&format!("{LOAD} workload.count=1000000000 link.ber=1e-3"));
    assert!(at(&result, "sample.counters.uncorrectable_codewords") >= 50.0);
    assert!(at(&result, "latency_split_ns.slowest.replay") > 0.0);
}
