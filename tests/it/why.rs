//! The bottleneck that a run names, and the breakdown of its latency.

use flitwise::{Options, Stop};
use serde_json::Value;

use crate::{FABRICS, assert_near, at, run, scenario};

fn bottleneck(result: &Value) -> &str {
    result["bottleneck"]["kind"].as_str().unwrap()
}

/// Adds up the parts of one latency breakdown, which is `mean` or `slowest`.
fn parts(result: &Value, breakdown: &str) -> f64 {
    result["latency_split_ns"][breakdown].as_object().unwrap().values().map(|part| part.as_f64().unwrap()).sum()
}

/// A bottleneck is named correctly if more of that resource speeds the run up, and more of another resource does not.
#[test]
fn relieving_the_named_bottleneck_helps_and_relieving_another_does_not() {
    let faster_link = "pod.ports=2";
    let faster_memory = "endpoint.memory_bandwidth=100TB/s";
    let cases = [
        ("link", "workload.count=4000", faster_link, "endpoint.outstanding=2000"),
        ("hot-port", "workload.pattern=incast workload.count=1500", "workload.pattern=permutation", faster_memory),
        ("memory", "endpoint.memory_bandwidth=200Gb/s workload.count=2000", faster_memory, faster_link),
        ("credits", "switch.buffer=48KiB workload.count=3000", "switch.buffer=1MiB", "endpoint.outstanding=2000"),
        (
            "outstanding",
            "endpoint.outstanding=64 workload.count=2000",
            "endpoint.outstanding=256",
            "switch.buffer=8MiB",
        ),
        ("outstanding", "workload.outstanding=4 workload.count=200", "workload.outstanding=16", faster_link),
        (
            "software",
            "workload.collective=all-reduce workload.size=64KiB software.launch=50us",
            "software.launch=0",
            faster_link,
        ),
        (
            "latency",
            "workload.kind=fence workload.count=80",
            "switch.latency=120ns link.cable=0 endpoint.latency=0",
            faster_link,
        ),
        ("offered-load", "workload.load=0.3 workload.count=3000", "workload.load=0.5", "switch.latency=120ns"),
    ];
    for (fabric, (kind, settings, relief, other)) in
        FABRICS.into_iter().flat_map(|fabric| cases.map(|case| (fabric, case)))
    {
        let with = |more: &str| run(&format!("pod.fabric={fabric} pod.accelerators=4 {settings} {more}"));
        let result = with("");
        let context = format!("{fabric} {settings}");
        let gain = |more| at(&result, "completion_ns") / at(&with(more), "completion_ns");
        assert_eq!(bottleneck(&result), kind, "{context}");
        assert!(gain(relief) > 1.3, "{context}: {} and {}", gain(relief), gain(other));
        assert!(gain(other) < 1.1, "{context}: {} and {}", gain(relief), gain(other));
    }
}

#[test]
fn replays_windows_faults_and_compute_are_named() {
    for (kind, settings) in [
        ("replay", "link.ber=1.5e-3 workload.count=2000"),
        ("replay", "pod.fabric=eth-x link.ber=1.5e-3 workload.count=2000"),
        ("stack", "pod.fabric=sue sue.window=16KiB workload.count=2000"),
        ("stack", "ualink.replay_buffer=12 workload.count=4000"),
        ("replay", "pod.accelerators=2 pod.fabric=nvlink link.ber=1.4e-3"),
        ("stack", "pod.accelerators=2 pod.fabric=eth-x eth-x.ucie_rate=500Gb/s"),
        ("stack", "pod.accelerators=2 ualink.replay_buffer=32 workload.count=30000"),
        ("stack", "pod.accelerators=2 link.cable=500m workload.count=30000"),
        ("latency", "workload.collective=all-reduce workload.size=4KiB software.launch=1ns"),
        ("fault", "pod.accelerators=2 pod.ports=4 workload.count=30000 fault.kind=reduced-width fault.accelerator=0"),
        ("fault", "fault.kind=link-down fault.accelerator=0 fault.at=2us workload.count=2000"),
        ("compute", "workload.kind=transformer workload.mode=decode workload.layers=2 workload.tflops=1"),
    ] {
        assert_eq!(bottleneck(&run(settings)), kind, "{settings}");
    }
}

#[test]
fn flow_names_link_port_and_memory_bottlenecks_or_says_that_it_does_not_know() {
    for (kind, settings) in [
        ("link", ""),
        ("link", "workload.op=read pod.ports=2"),
        ("hot-port", "workload.pattern=incast"),
        ("hot-port", "pod.topology=direct pod.ports=7"),
        ("memory", "endpoint.memory_bandwidth=200Gb/s"),
        ("unknown", "endpoint.outstanding_bytes=16KiB"),
    ] {
        for fabric in ["ualink", "nvlink", "ethlink"] {
            let result =
                run(&format!("fidelity=flow pod.fabric={fabric} workload.size=1MiB workload.count=20 {settings}"));
            assert_eq!(bottleneck(&result), kind, "{fabric} {settings}");
            assert_eq!(result["latency_split_ns"], Value::Null, "{fabric} {settings}");
        }
    }
}

/// SUE's published budget is 100 ns for the bridge, 100 ns of PHY on each link, and 250 ns for a switch with one PHY.
#[test]
fn an_unloaded_load_is_split_as_the_budget_says() {
    let result = run("pod.fabric=sue workload.op=read workload.size=64B workload.outstanding=1 workload.count=9");
    let part = |name: &str| at(&result, &format!("latency_split_ns.mean.{name}"));
    assert_eq!(["stack", "link_and_fec", "switch_core", "replay"].map(part), [200.0, 4.0 * (100.0 + 13.8), 300.0, 0.0]);
    assert!((100.0..101.0).contains(&part("target")));
    assert!(part("source_wait") + part("serialisation") + part("switch_queue") < 4.0);
}

#[test]
fn each_delay_shows_in_its_own_part_and_the_parts_add_up() {
    let cases = [
        ("link.cable=13m", "link_and_fec", 4.0 * 46.0),
        ("switch.latency=350ns", "switch_core", 200.0),
        ("endpoint.latency=400ns", "target", 300.0),
        ("endpoint.die_delays=[\"50ns\"]", "stack", 200.0),
    ];
    for fabric in FABRICS {
        let with = |more: &str| {
            run(&format!("pod.fabric={fabric} workload.op=read workload.outstanding=1 workload.count=20 {more}"))
        };
        let base = with("");
        for (setting, part, more) in cases {
            let result = with(setting);
            let path = format!("latency_split_ns.mean.{part}");
            assert_near(at(&result, &path) - at(&base, &path), more, 0.03);
            assert_near(parts(&result, "mean"), at(&result, "latency_ns.mean"), 1e-5);
        }
    }
}

#[test]
fn an_incast_waits_in_the_switch_and_a_noisy_links_tail_is_replays() {
    for fabric in FABRICS {
        // A sender's 1024 tags cover 256 KiB, all of which fits in the switch's buffer.
        let incast =
            run(&format!("pod.fabric={fabric} workload.pattern=incast workload.count=3000 switch.buffer=8MiB"));
        assert!(at(&incast, "latency_split_ns.mean.switch_queue") > 0.8 * at(&incast, "latency_ns.mean"), "{fabric}");

        let ber = match fabric {
            "ualink-128g" => 2e-5,
            "ethlink" => 6e-4,
            _ => 1.1e-3,
        };
        let noisy = run(&format!(
            "pod.fabric={fabric} link.ber={ber} workload.load=0.05 workload.count=3000 pod.accelerators=4"
        ));
        let excess = parts(&noisy, "slowest") - at(&noisy, "latency_ns.p50");
        assert!(at(&noisy, "latency_split_ns.slowest.replay") > 0.5 * excess, "{fabric}");
        assert!(excess > 100.0, "{fabric}");
        assert!(
            (0.98 * at(&noisy, "latency_ns.p99")..=at(&noisy, "latency_ns.max")).contains(&parts(&noisy, "slowest"))
        );
    }
}

#[test]
fn a_run_that_is_stopped_says_that_it_is_partial() {
    for settings in ["fidelity=flit pod.accelerators=64", "fidelity=flow workload.pattern=uniform workload.size=1MiB"] {
        let stop = Stop::default();
        let observer = |_: &flitwise::Progress| stop.request();
        let options = Options::default().on_progress(&observer).stopped_by(&stop).threads(2.try_into().unwrap());
        let run = flitwise::run(&scenario(&format!("workload.count=10000000 {settings}")), &options).unwrap();
        assert!(matches!(run.problems(), [only] if only.contains("partial")), "{:?}", run.problems());
        assert_eq!(at(&run.to_json(), "integrity.lost"), 0.0);
    }
}

#[test]
fn replays_that_only_a_fault_causes_are_not_blamed_on_the_bit_error_rate() {
    let advice = |settings: &str| {
        let result = run(&format!("workload.count=2000 {settings}"));
        assert_eq!(bottleneck(&result), "replay");
        result["bottleneck"]["advice"].as_str().unwrap().to_owned()
    };
    assert!(advice("link.ber=1.5e-3").contains("link.ber"));
    let burst = "fault.kind=error-burst fault.accelerator=0 fault.at=0ns fault.until=1ms fault.ber=1.5e-3";
    assert!(!advice(&format!("pod.accelerators=2 {burst}")).contains("link.ber"));
}

#[test]
fn the_key_that_the_advice_names_is_the_one_that_helps_a_roofline() {
    let tflops = "workload.tflops=1400";
    let bandwidth = "workload.roofline_bandwidth=6700GB/s";
    for (mode, kind, relief, other) in
        [("decode", "memory-bandwidth", bandwidth, tflops), ("prefill", "compute", tflops, bandwidth)]
    {
        let with = |more: &str| {
            run(&format!(
                "workload.kind=transformer workload.mode={mode} workload.layers=2 workload.tensor_parallel=1 \
                 workload.tflops=700 {more}"
            ))
        };
        let result = with("");
        let gain = |more| at(&result, "completion_ns") / at(&with(more), "completion_ns");
        assert_eq!(bottleneck(&result), kind);
        assert!(result["bottleneck"]["advice"].as_str().unwrap().contains(relief.split('=').next().unwrap()));
        assert!(gain(relief) > 1.8, "{mode}: {} and {}", gain(relief), gain(other));
        assert!(gain(other) < 1.05, "{mode}: {} and {}", gain(relief), gain(other));
    }
}
