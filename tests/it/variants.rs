//! Fabrics that a scenario defines, with `[variant.NAME]`.

use flitwise::{Options, Scenario};
use serde_json::Value;

use crate::{assert_near, at, run, run_text};

fn compare(text: &str, fabrics: &[&str]) -> Vec<Value> {
    let comparison = flitwise::compare(&Scenario::parse(text).unwrap(), fabrics, &Options::default()).unwrap();
    comparison.to_json()["runs"].as_array().unwrap().clone()
}

#[test]
fn a_variant_is_a_fabric_like_any_other_and_changes_no_other() {
    let text = "workload.count = 50\nlink.cable = '5m'\n\
                [variant.Zed]\nbase = 'SUE'\nsue.header = 'ipv6'\nlink.cable = '1m'\n\
                [variant.alpha]\nbase = 'eth_x'\n[variant.alpha.pod]\nports = 2";
    let runs = compare(text, &[]);
    let names: Vec<_> = runs.iter().map(|run| run["fabric"].as_str().unwrap()).collect();
    assert_eq!(names, ["ualink", "ualink-128g", "nvlink", "sue", "eth-x", "ethlink", "Zed", "alpha"]);
    assert_eq!(runs[3], run("workload.count=50 link.cable=5m pod.fabric=sue"));
    assert_eq!(
        runs[6]["latency_ns"],
        run("workload.count=50 link.cable=1m pod.fabric=sue sue.header=ipv6")["latency_ns"]
    );
    assert_eq!(compare(text, &["zed"]), [runs[6].clone()]);
    assert_eq!(run_text(&toml::to_string(&runs[7]["scenario"]).unwrap()), runs[7]);
}

#[test]
fn a_variants_header_and_command_sizes_change_the_bytes_at_wire_and_at_flit() {
    // Each case has a base, a change to it, and the bytes that the change adds to one request and its response.
    let cases = [
        ("sue", "sue.command_size=12B", -4.0),
        ("sue", "sue.header_size=20B", 12.0),
        ("sue", "sue.response_size=6B workload.op=read", -10.0),
        ("ethlink", "ethlink.command_size=9B", -7.0),
        ("ethlink", "ethlink.response_size=30B workload.op=read", 14.0),
        ("ethlink", "ethlink.header_size=17B", 2.0),
        ("eth-x", "eth-x.header_size=26B", 20.0),
    ];
    for ((base, change, more), fidelity) in cases.into_iter().flat_map(|case| [(case, "wire"), (case, "flit")]) {
        let (change, workload) = change.split_once(' ').unwrap_or((change, ""));
        let common =
            format!("fidelity={fidelity} pod.accelerators=2 workload.pattern=pair workload.count=1 {workload}");
        let bytes = |fabric: &str| at(&run(&format!("{common} {fabric}")), "counters.pdu_wire_bytes");
        let variant = format!("variant.mine.base={base} variant.mine.{change} pod.fabric=mine");
        // A write's response is padded to the minimum frame size, which hides a longer header.
        let hidden = if change.contains("header") { more / 2.0 } else { 0.0 };
        assert_eq!(bytes(&variant) - bytes(&format!("pod.fabric={base}")), more - hidden, "{change}");
    }
}

#[test]
fn a_packing_wait_trades_latency_for_fewer_frames() {
    for fabric in ["sue", "eth-x", "ethlink"] {
        let run_with_wait = |wait: u32| {
            run(&format!(
                "pod.fabric={fabric} pod.accelerators=2 workload.pattern=pair workload.size=128B \
                 workload.load=0.0128 ethernet.packing_wait={wait}ns"
            ))
        };
        // There is one write every 100 ns, so a frame that waits that long carries two.
        let at_once = run_with_wait(0);
        let waiting = run_with_wait(100);
        assert_near(at(&waiting, "delivery_ns.p99") - at(&at_once, "delivery_ns.p99"), 100.0, 0.06);
        assert!(at(&waiting, "counters.pdus") < 0.51 * at(&at_once, "counters.pdus"), "{fabric}");
    }
}

#[test]
fn a_variant_keeps_the_size_of_the_pod() {
    let text = "workload.count = 1\npod.links = ['0-3 to s0']\n\
                variant.flat = { base = 'sue', pod.topology = 'switched' }\n\
                variant.large = { base = 'sue', pod.links = ['0-15 to s0'] }";
    let runs = compare(text, &["flat", "large"]);
    assert_eq!(at(&runs[0], "scenario.pod.accelerators"), 4.0);
    assert!(runs[1]["error"].as_str().unwrap().contains("the pod has 4 nodes"));
}
