//! NVLink, against published efficiencies and closed forms.

use crate::{assert_near, at, run};

/// Two accelerators on one generation 1 link, which carries 20 GB/s.
const PASCAL: &str = "pod.preset=dgx-1-p100 pod.accelerators=2 workload.pattern=pair";

#[test]
fn generation_1_carries_94_percent_at_256_bytes_and_80_at_64() {
    for (op, size, percent) in [("write", 256, 94.1), ("write", 64, 80.0), ("read", 256, 94.1), ("read", 64, 80.0)] {
        let result = run(&format!("{PASCAL} workload.op={op} workload.size={size} workload.count=200000"));
        assert!((at(&result, "goodput_gbps") / 1.6 - percent).abs() < 0.5, "{op} {size}");
    }
    let both_ways = run(&format!("{PASCAL} workload.pattern=permutation workload.count=200000"));
    assert!((at(&both_ways, "goodput_gbps") / 1.6 - 88.9).abs() < 0.5);
}

#[test]
fn a_64_byte_read_is_six_flits() {
    let bytes = |count| {
        let result = run(&format!("{PASCAL} workload.op=read workload.size=64B workload.count={count}"));
        ["payload", "transaction", "link"].map(|part| at(&result, &format!("wire_bytes.{part}"))).iter().sum::<f64>()
    };
    // The first read also sends an address extension.
    assert_eq!([bytes(1), bytes(101)], [7.0 * 16.0, 607.0 * 16.0]);
}

#[test]
fn each_generation_has_its_rate_and_its_packets_from_the_cores_and_from_a_copy_engine() {
    // The last column is the total flits of a write from the cores, a write from a copy engine, and the two reads.
    let generations = [
        (2, 200.0, [9.0, 17.0, 9.0, 17.0]),
        (3, 200.0, [10.0, 17.0, 9.0, 17.0]),
        (4, 200.0 * 16.0 / 17.0, [9.0, 17.0, 9.0, 17.0]),
        (5, 400.0, [10.0, 18.0, 9.0, 18.0]),
    ];
    for (generation, gbps, flits) in generations {
        let cases = [("write", "cores", 8.0), ("write", "copy", 16.0), ("read", "cores", 8.0), ("read", "copy", 16.0)];
        for ((op, engine, data), flits) in cases.into_iter().zip(flits) {
            let rate = if generation == 5 { 400 } else { 200 };
            let result = run(&format!(
                "pod.fabric=nvlink nvlink.generation={generation} link.rate={rate}G pod.accelerators=2 \
                 workload.pattern=pair \
                 endpoint.store_size=128B workload.op={op} workload.engine={engine} workload.size=16MiB \
                 workload.count=1"
            ));
            assert_near(at(&result, "goodput_gbps"), gbps * data / flits, 0.005);
        }
    }
}

#[test]
fn only_the_last_write_on_each_link_asks_for_a_response_or_a_flush_follows_it() {
    let counts = |settings: &str| {
        let result = run(&format!("pod.preset=dgx-h100 workload.pattern=pair workload.count=10 {settings}"));
        ["transactions", "posted_writes", "flushes"].map(|name| at(&result, &format!("counters.{name}")))
    };
    assert_eq!(counts("workload.size=64KiB"), [2560.0, 2560.0 - 180.0, 0.0]);
    assert_eq!(counts("workload.size=64KiB nvlink.confirm=flush"), [2560.0, 2560.0, 180.0]);
    assert_eq!(counts("workload.size=256B"), [20.0, 10.0, 0.0]);
    assert_eq!(counts("workload.op=atomic-no-return nvlink.confirm=flush"), [10.0; 3]);
}

#[test]
fn a_flush_is_answered_only_when_the_writes_before_it_are_done() {
    for latency in [0, 5000] {
        let [write, flush] = ["last-write", "flush"].map(|confirm| {
            let settings = format!("{PASCAL} workload.count=1 endpoint.latency={latency}ns nvlink.confirm={confirm}");
            at(&run(&settings), "latency_ns.max")
        });
        assert!(flush >= write, "{write} {flush}");
        assert!(flush <= write + 0.81, "{write} {flush}");
    }
}

#[test]
fn few_credits_limit_goodput_as_littles_law_says() {
    // The buffer holds one packet of 17 flits. The packet crosses the link, and its credits return with its response.
    let result = run(&format!("{PASCAL} endpoint.buffer=576B endpoint.latency=0"));
    assert_near(at(&result, "goodput_gbps"), 8.0 * 256.0 / (2.0 * 53.1 + 17.0 * 0.8), 0.01);
}

#[test]
fn a_port_is_a_bundle_of_links_where_no_link_is_fast_enough() {
    let result = run("pod.fabric=nvlink pod.accelerators=2 workload.pattern=pair workload.size=16MiB workload.count=2");
    assert!(result["hardware"]["port"].as_str().unwrap().starts_with("2 x"), "{}", result["hardware"]);
    assert_near(at(&result, "goodput_gbps"), 800.0 * 16.0 / 18.0, 0.005);
}

#[test]
fn without_its_fitted_and_assumed_overheads_a_write_from_any_peer_is_17_flits() {
    let ideal = "pod.fabric=nvlink link.rate=400G workload.pattern=incast workload.count=20000 pod.accelerators=4 \
                 nvlink.extended_writes=0";
    for (settings, flits) in [("nvlink.ids_in_header=true", 17.0), ("nvlink.ids_in_header=false", 18.0)] {
        let [flit, wire] = ["flit", "wire"].map(|fidelity| run(&format!("{ideal} {settings} fidelity={fidelity}")));
        assert_near(3.0 * at(&flit, "goodput_gbps"), 400.0 * 16.0 / flits, 0.01);
        assert_eq!(flit["latency_ns"], wire["latency_ns"]);
    }
}
