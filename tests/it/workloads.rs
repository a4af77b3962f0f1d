//! Synthetic traffic, the MoE workload, and connection matrices.

use serde_json::Value;

use crate::{FABRICS, assert_near, at, run, run_file, scratch_file};

#[test]
fn each_pattern_has_its_senders() {
    for (pattern, senders) in
        [("pair", 1.0), ("permutation", 5.0), ("uniform", 5.0), ("incast", 4.0), ("all-to-all", 5.0)]
    {
        let result = run(&format!(
            "pod.accelerators=5 workload.pattern={pattern} workload.count=100 workload.size=1000B workload.address=200"
        ));
        assert_eq!(at(&result, "operations.completed"), 100.0 * senders);
        assert_near(at(&result, "goodput_gbps"), 8.0 * 100_000.0 / at(&result, "completion_ns"), 1e-12);
    }
}

#[test]
fn operations_are_segmented_at_256_byte_boundaries_and_balanced_over_all_ports() {
    for fabric in FABRICS {
        let pair = format!("pod.fabric={fabric} link.rate=400G pod.accelerators=2 workload.pattern=pair");
        assert_eq!(
            at(
                &run(&format!("{pair} workload.count=1 workload.address=255 workload.size=258B workload.engine=cores")),
                "counters.transactions"
            ),
            3.0
        );
        let goodput = |more: &str| at(&run(&format!("{pair} workload.count=100000 {more}")), "goodput_gbps");
        let one_port = goodput("");
        assert_near(goodput("pod.ports=4"), 4.0 * one_port, 0.015);
        assert_near(goodput("pod.ports=4 workload.stride=1KiB"), 4.0 * one_port, 0.04);
        assert_near(goodput("pod.ports=4 workload.stride=0"), one_port, 0.005);
    }
}

#[test]
fn an_open_loop_offers_its_load_and_counts_the_wait_at_the_source() {
    let light = run("pod.accelerators=2 pod.ports=2 workload.load=0.25 workload.count=100000");
    assert_near(at(&light, "goodput_gbps"), 400.0, 0.01);
    // With one operation outstanding, the source is an M/D/1 queue. With service time S, its mean wait is
    // ρS / 2(1 - ρ).
    let queue =
        run("pod.fabric=sue pod.accelerators=2 workload.pattern=pair workload.outstanding=1 workload.load=0.0012 \
         workload.count=100000");
    let service = at(&queue, "latency_ns.min");
    let utilisation = service / (2.56 / 0.0012);
    assert_near(at(&queue, "latency_ns.mean") - service, utilisation * service / (2.0 * (1.0 - utilisation)), 0.04);
    assert_near(
        at(&queue, "departure_ns.mean") + at(&queue, "fabric_latency_ns.mean"),
        at(&queue, "latency_ns.mean"),
        1e-5,
    );
}

const MOE: &str = "workload.kind=moe pod.accelerators=16 workload.tokens=512 workload.hidden=256";

#[test]
fn moe_sends_what_its_routing_implies() {
    // A token skips a rank if none of its 8 experts is among that rank's 16 of 256.
    let skipped: f64 = (0..8).map(|drawn| f64::from(240 - drawn) / f64::from(256 - drawn)).product();
    for (once_per, copies_of_a_token, buffers) in
        [("rank", 15.0 * (1.0 - skipped), 15.0), ("expert", 8.0 * 15.0 / 16.0, 240.0)]
    {
        let stores = run(&format!("{MOE} workload.once_per={once_per}"));
        let tokens = at(&stores, "phases.0.operations.completed");
        assert_near(tokens, 16.0 * 512.0 * copies_of_a_token, 0.01);
        assert_eq!(
            [at(&stores, "phases.0.payload_bytes"), at(&stores, "phases.1.payload_bytes")],
            [256.0 * tokens, 512.0 * tokens]
        );

        let copies = run(&format!("{MOE} workload.once_per={once_per} workload.send_as=copies"));
        assert_eq!(copies["payload_bytes"], stores["payload_bytes"]);
        assert_eq!(at(&copies, "operations.completed"), 2.0 * 16.0 * buffers);
    }
}

#[test]
fn a_rank_combines_once_it_has_every_flag_which_waits_for_what_the_fabric_could_reorder() {
    // Only rank 0 has an expert, so the flag after its last token starts the whole combine.
    let result = run("workload.kind=moe pod.accelerators=4 workload.experts=1 workload.top_k=1 workload.tokens=20");
    assert_eq!(at(&result, "phases.1.operations.completed"), 60.0);
    // On one strict path the flags follow the tokens at once, within a flit time or two.
    let gap = at(&result, "phases.1.start_ns") - at(&result, "phases.0.delivery_ns.max") - 100.0;
    assert!((0.0..13.0).contains(&gap), "{gap}");
    assert!(at(&result, "phases.2.latency_ns.max") == 0.0, "{gap}");
    assert_eq!(at(&result, "phases.3.operations.completed"), 4.0 * 3.0 + 3.0);
    assert_eq!(result["phases"][3]["end_ns"], result["completion_ns"]);

    // Over four ports the flags leave when the last token is answered. They take 400 ns to arrive and 100 ns to be
    // written.
    let result =
        run("workload.kind=moe pod.accelerators=4 pod.ports=4 workload.experts=1 workload.top_k=1 workload.tokens=20");
    assert_near(at(&result, "phases.1.start_ns") - at(&result, "phases.0.end_ns"), 500.0, 0.03);
    assert_eq!(at(&result, "payload_bytes"), 60.0 * 7168.0 * 3.0);
    assert_eq!(result["payload_bytes"], result["wire_bytes"]["payload"]);
}

#[test]
fn a_hot_expert_makes_its_rank_the_bottleneck() {
    // Every token goes to rank 0, which takes 15 x 512 of them through one port.
    let hot = run(&format!("{MOE} workload.routing=hot workload.hot_factor=1e6"));
    assert_near(at(&hot, "phases.0.end_ns"), 15.0 * 512.0 * 256.0 / 95.0 + 900.0, 0.03);
    assert!(at(&hot, "completion_ns") > 2.0 * at(&run(MOE), "completion_ns"));
}

fn matrix(name: &str, text: &str, settings: &str) -> Value {
    run_file(&scratch_file(&format!("{name}.cm"), text), &format!("pod.fabric=sue {settings}")).unwrap()
}

#[test]
fn triggers_start_flows_after_the_signal_delay() {
    let alone = matrix("alone", "Nodes 4\nConnections 1\n0->1 start 0 size 256", "");
    let round_trip = at(&alone, "completion_ns");
    let served = at(&alone, "delivery_ns.max") + 100.0;
    let chain = |first: &str, second: &str| {
        format!(
            "Nodes 4\nConnections 2\nTriggers 1\n0->1 id 1 start 0 size 256 {first} 5\n\
             {second} id 2 trigger 5 size 256\ntrigger id 5 oneshot\n"
        )
    };
    let cases = [
        (chain("send_done_trigger", "2->3"), "", 2.0 * round_trip + 100.0),
        (chain("send_done_trigger", "2->3"), "workload.signal_delay=7ns", 2.0 * round_trip + 7.0),
        (chain("send_done_trigger", "0->3"), "", 2.0 * round_trip),
        (chain("recv_done_trigger", "2->3"), "", served + 100.0 + round_trip),
    ];
    for (text, settings, expected) in cases {
        assert_near(at(&matrix("chain", &text, settings), "completion_ns"), expected, 1e-3);
    }

    // Activations come at 0, 10 and 20 µs, and a round trip later.
    let staged = |trigger: &str| {
        let activations: String =
            (0..3).map(|index| format!("0->1 start {}000000 size 256 send_done_trigger 1\n", 10 * index)).collect();
        let text = format!(
            "Nodes 6\nConnections 5\nTriggers 1\n{activations}2->3 id 8 trigger 1 size 4000000\n\
             4->5 id 9 trigger 1 size 4000000\n{trigger}"
        );
        matrix("staged", &text, "")
    };
    for (trigger, last_start) in [
        ("trigger id 1 multishot", 10_000.0),
        ("trigger barrier count 3 id 1", 20_000.0),
        ("trigger id 1 barrier count 1", 0.0),
    ] {
        let result = staged(trigger);
        assert_near(
            at(&result, "completion_ns") - at(&result, "latency_ns.max"),
            last_start + round_trip + 100.0,
            0.01,
        );
    }
    let never = staged("trigger id 1 barrier count 4");
    assert_eq!(never["problems"][1], "each of accelerators 2, 4: waits for activation 4 of trigger 1, which has had 3");
}

#[test]
fn a_flow_that_fails_activates_no_trigger() {
    let text = "Nodes 3\nConnections 2\nTriggers 1\n0->1 start 0 size 9 send_done_trigger 1\n\
                0->2 id 2 trigger 1 size 9\ntrigger id 1 oneshot";
    let result = matrix("failing", text, "sue.partitions=[0,1,0]");
    assert_eq!(result["operations"], serde_json::json!({"issued": 1, "completed": 0, "failed": 1}));
    assert!(result["aborted"] == true);
    assert!(result["warnings"].to_string().contains("trigger 1"));
}

#[test]
fn flows_share_a_sender_but_messages_follow_one_another() {
    let two = |options: &str| {
        matrix(
            "two",
            &format!(
                "Nodes 2\nConnections 2\n0->1 {options} start 0 size 4000000\n0->1 {options} start 0 size 4000000"
            ),
            "",
        )
    };
    let spread = |result: Value| at(&result, "latency_ns.min") / at(&result, "latency_ns.max");
    assert!(spread(two("")) > 0.99);
    assert_near(spread(two("id 1 msg")), 0.5, 0.03);
}

#[test]
fn unsupported_parts_of_a_matrix_draw_warnings() {
    let text = "\u{feff}# a comment\r\nNodes 8192\r\nConnections 1\r\nFailures 1\r\n\r\n\
                5000->70 start 16 size 10 prio 3 \r\nfailure switch_type AGG switch_id 0 link_id 1";
    let result = matrix("odd", text, "");
    for warning in
        ["`failure` lines are ignored", "`prio` is ignored", "read as picoseconds", "the 2 in use are renumbered"]
    {
        assert!(result["warnings"].to_string().contains(warning), "{warning}");
    }
    assert_near(
        at(&matrix("odd", text, "workload.start_unit=us"), "completion_ns") - at(&result, "completion_ns"),
        16_000.0,
        1e-4,
    );
}
