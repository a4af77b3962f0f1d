//! Scale Up Ethernet (SUE), against its specification's latency budget and closed forms.

use crate::{assert_near, at, run};

const PAIR: &str = "pod.fabric=sue pod.accelerators=2 workload.pattern=pair";
/// Each header, with the bytes that it adds to a frame.
const OVERHEADS: [(&str, u32); 7] =
    [("ipv4", 58), ("ipv6", 78), ("afh1", 30), ("afh2", 30), ("afh2-compressed", 24), ("lite", 10), ("esun", 34)];

#[test]
fn one_way_is_the_budget_plus_serialisation() {
    for (header, overhead) in OVERHEADS {
        // The preamble and the frame are sent at 100 B/ns.
        let serialisation = f64::from(8 + overhead + 16 + 256) / 100.0;
        let one_way = |more: &str| {
            at(
                &run(&format!("{PAIR} sue.header={header} endpoint.latency=0ns workload.count=1 {more}")),
                "delivery_ns.max",
            )
        };
        assert_near(one_way(""), 477.6 + serialisation, 1e-4);
        assert_near(one_way("switch.cut_through=false"), 477.6 + 2.0 * serialisation, 1e-4);
        assert_near(one_way("link.cable=10m"), 450.0 + 92.0 + serialisation, 1e-4);
        assert_near(one_way("link.fec=rs272"), 437.6 + serialisation, 1e-4);
        assert_near(one_way("pod.topology=direct sue.bridge_latency=20ns"), 133.8 + serialisation, 2e-4);
    }
}

#[test]
fn an_unloaded_read_takes_two_budgets_and_the_memory() {
    let result = run(&format!("{PAIR} workload.op=read workload.size=64B workload.outstanding=1 workload.count=100"));
    assert_near(at(&result, "latency_ns.mean"), 2.0 * 477.6 + 100.0 + 0.72 + 1.18, 0.002);
    assert!(at(&result, "latency_ns.max") < 2000.0);
}

#[test]
fn saturated_writes_come_within_two_and_a_half_points_of_the_formula() {
    for (header, overhead) in OVERHEADS {
        for (packing, size) in [(true, 256), (false, 256), (true, 64), (false, 128), (false, 64)] {
            let commands = if packing { if header == "lite" { 1024 } else { 4096 } } else { 16 + size } / (16 + size);
            let formula = 100.0 * f64::from(commands * size) / f64::from(overhead + commands * (16 + size) + 20);
            let count = 6_400_000 / size;
            let result = run(&format!(
                "{PAIR} sue.header={header} ethernet.packing={packing} workload.size={size} workload.count={count}"
            ));
            let percent = at(&result, "goodput_gbps") / 8.0;
            assert!(percent <= formula, "{header} {packing} {size}: {percent} against {formula}");
            assert!(percent >= formula - 2.5, "{header} {packing} {size}: {percent} against {formula}");
        }
    }
}

#[test]
fn packing_adds_no_wait_at_a_light_load() {
    let result = run(&format!("{PAIR} workload.load=0.001 workload.count=2000"));
    assert!(at(&result, "counters.pdus") > 3980.0);
    assert!(at(&result, "delivery_ns.p99") < 482.0);
}

#[test]
fn few_credits_or_a_small_window_limit_goodput_as_littles_law_says() {
    // One frame of 15 writes crosses the link, and its credits come back.
    let credits = run(&format!("{PAIR} pod.topology=direct endpoint.buffer=9KiB"));
    assert_near(at(&credits, "goodput_gbps"), 8.0 * 3840.0 / (2.0 * 113.8 + 41.4), 0.01);
    // With a small window the frame crosses the switch too, and its standalone ACK waits 100 ns.
    let window = run(&format!("{PAIR} sue.window=4KiB sue.ack_delay=100ns"));
    assert_near(at(&window, "goodput_gbps"), 8.0 * 3840.0 / (2.0 * 377.6 + 41.4 + 100.0), 0.01);
}

#[test]
fn strict_order_uses_one_port_of_an_instance_and_unordered_uses_all() {
    for ports in [2, 4] {
        let goodput = |ordering| {
            let instance =
                format!("link.rate=200Gb/s pod.ports={ports} sue.ports_per_instance={ports} sue.ordering={ordering}");
            at(&run(&format!("{PAIR} {instance} workload.count=40000")), "goodput_gbps")
        };
        assert_near(goodput("strict"), 0.915 * 200.0, 0.015);
        assert_near(goodput("unordered"), 0.915 * 200.0 * f64::from(ports), 0.015);
    }
}

#[test]
fn without_llr_go_back_n_recovers_and_lite_cannot() {
    let noisy = format!("{PAIR} link.ber=1.1e-3 ethernet.llr=false workload.count=100000");
    for flow_control in ["cbfc", "pfc"] {
        let result = run(&format!("{noisy} ethernet.flow_control={flow_control}"));
        assert_eq!(at(&result, "operations.completed"), 100_000.0);
        assert_eq!(at(&result, "counters.replays"), 0.0);
        assert!(at(&result, "counters.resent_pdus") > 100.0);
        assert!(at(&result, "wire_bytes.retransmitted") > 0.0);
    }
    assert!(at(&run(&format!("{noisy} sue.header=lite")), "failures.timeout") > 100.0);
}

#[test]
fn too_little_pfc_headroom_drops_frames_which_go_back_n_resends() {
    let incast =
        "pod.fabric=sue workload.pattern=incast workload.count=2000 ethernet.flow_control=pfc switch.buffer=128KiB";
    assert_eq!(at(&run(incast), "counters.buffer_drops"), 0.0);
    let short = run(&format!("{incast} ethernet.pfc_headroom=4KiB"));
    assert!(at(&short, "counters.buffer_drops") > 0.0);
    assert!(at(&short, "operations.completed") == 14_000.0);
}

#[test]
fn an_access_across_partitions_is_dropped_and_fails_with_a_status() {
    let result =
        run("pod.fabric=sue pod.accelerators=4 workload.pattern=all-to-all workload.count=30 sue.partitions=[7,7,9,9]");
    assert_eq!(at(&result, "operations.completed"), 40.0);
    assert_eq!(at(&result, "operations.failed"), 80.0);
    assert_eq!(at(&result, "counters.failed_connections"), 8.0);
    assert_eq!(at(&result, "counters.timeouts"), 56.0);
    assert_eq!(at(&result, "counters.partition_drops"), 8.0 * 8.0);
}

#[test]
fn a_connection_that_fails_with_responses_on_their_way_ends_each_operation_once() {
    let result = run("pod.fabric=sue pod.accelerators=32 workload.pattern=incast workload.count=2000 sue.timeout=1us");
    let [completed, failed] = ["completed", "failed"].map(|count| at(&result, &format!("operations.{count}")));
    assert!(completed > 0.0);
    assert!(failed > 0.0);
    assert!(completed + failed == 62_000.0);
    assert!(result["warnings"].to_string().contains("`sue.timeout`, 1us"));
}

#[test]
fn vc_weights_decide_whether_requests_or_responses_wait() {
    let wait = |weights| {
        let settings = format!(
            "pod.fabric=sue pod.accelerators=2 workload.op=read ethernet.packing=false sue.vc_weights={weights}"
        );
        at(&run(&settings), "departure_ns.mean")
    };
    assert!(wait("[1,8]") > 2.0 * wait("[8,1]"));
}
