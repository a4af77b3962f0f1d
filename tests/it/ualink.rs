//! UALink 200G and 128G, against their specifications and closed forms.

use crate::{assert_near, at, run};

/// The module `figures` checks the same two workloads through a switch.
#[test]
fn a_million_writes_or_reads_each_way_reach_93_percent_on_a_direct_link() {
    for op in ["write", "read"] {
        let result = run(&format!("pod.accelerators=2 pod.topology=direct workload.op={op} workload.count=1000000"));
        let percent = at(&result, "goodput_gbps") / 8.0;
        assert!((93.0..=93.5).contains(&percent), "{op}: {percent}");
    }
}

const LONE_READS: &str = "pod.accelerators=2 workload.pattern=pair workload.op=read workload.size=64B \
                          workload.outstanding=1 workload.count=2000";

#[test]
fn an_unloaded_read_takes_the_sum_of_its_parts_and_waits_only_for_flit_boundaries() {
    // Each direction has the switch, one link's PHY and flit time, and two cables. Memory adds 100 ns.
    let parts = 2.0 * (250.0 + 25.6 + 80.0 + 6.4 + 2.0 * 13.8) + 100.0;
    let result = run(LONE_READS);
    assert!(at(&result, "latency_ns.min") >= parts);
    assert!(at(&result, "latency_ns.p50") < parts + 4.0 * 6.4);
    assert!(at(&result, "latency_ns.max") < 1000.0);
}

#[test]
fn each_port_mode_has_its_rate_and_its_fec_delay() {
    let modes = [
        (100, 100, 1),
        (200, 100, 2),
        (400, 100, 2),
        (200, 200, 4),
        (200, 200, 2),
        (200, 200, 1),
        (400, 200, 4),
        (400, 200, 2),
        (800, 200, 4),
    ];
    for (rate, lane_rate, interleave) in modes {
        let mode = format!(
            "pod.topology=direct link.rate={rate}Gb/s ualink.lane_rate={lane_rate}Gb/s ualink.interleave={interleave}"
        );
        let crossing = f64::from(interleave + 1) * 5120.0 / f64::from(rate) + 80.0 + 13.8;
        assert_near(at(&run(&format!("{LONE_READS} {mode} workload.count=1")), "delivery_ns.min"), crossing, 1e-9);
        assert_near(
            at(&run(&format!("pod.accelerators=2 {mode} workload.count=50000")), "goodput_gbps"),
            0.932 * f64::from(rate),
            0.004,
        );
    }
}

/// Returns the highest goodput of an 800G port that sends `control_sectors` for every 64 sectors of data. The last two
/// factors are the overheads of the DL and of the alignment markers.
fn bound(control_sectors: f64) -> f64 {
    800.0 * 64.0 / (64.0 + control_sectors) * 628.0 / 640.0 * 1023.0 / 1024.0
}

#[test]
fn compression_and_the_form_of_responses_cost_the_size_of_their_fields() {
    let cases = [
        ("ualink.address_cache=false", 4.0 + 1.0),
        ("workload.stride=1MiB", 4.0 + 1.0),
        ("ualink.compress_responses=false", 2.0 + 2.0),
        ("ualink.address_cache=false ualink.compress_responses=false", 4.0 + 2.0),
        ("workload.op=read ualink.read_response=single-beat", 2.0 + 4.0),
    ];
    for (settings, sectors) in cases {
        let goodput = at(&run(&format!("pod.accelerators=2 workload.count=100000 {settings}")), "goodput_gbps");
        assert!(goodput < bound(sectors), "{settings}: {goodput}");
        assert!(goodput > bound(sectors + 2.3), "{settings}: {goodput}");
    }
    let counters = run("pod.accelerators=2 workload.pattern=pair workload.count=10000");
    // The writes touch three cache windows of 1 MiB, and each window is loaded once on each of two links.
    assert_eq!(at(&counters, "counters.uncompressed_requests"), 6.0);
}

/// Three uncompressed requests, three compressed responses and one field of credits fill two control half-flits
/// exactly. With their data that makes 12 flits of payload in 13, which is 90.5% of the port.
#[test]
fn uncompressed_writes_each_way_fill_their_control_half_flits() {
    for settings in ["ualink.address_cache=false", "workload.stride=1MiB pod.topology=direct"] {
        let goodput = at(&run(&format!("pod.accelerators=2 workload.count=1000000 {settings}")), "goodput_gbps");
        assert!(goodput > bound(16.0 / 3.0), "{settings}: {goodput}");
        assert!(goodput < bound(5.0), "{settings}: {goodput}");
    }
}

#[test]
fn few_credits_limit_goodput_as_littles_law_says() {
    // A credit is spent, crosses the link and comes back: 125.8 ns each way, and the next flit boundary.
    let direct = "pod.accelerators=2 pod.topology=direct workload.pattern=pair workload.count=5000";
    let round_trip = 2.0 * 128.0;
    assert_near(at(&run(&format!("{direct} endpoint.buffer=1KiB")), "goodput_gbps"), 8.0 * 512.0 / round_trip, 0.03);
    assert_near(
        at(&run(&format!("{direct} ualink.command_credits=1")), "goodput_gbps"),
        8.0 * 256.0 / round_trip,
        0.03,
    );
    assert_near(
        at(&run(&format!("{direct} ualink.replay_buffer=4")), "goodput_gbps"),
        4.0 * 8.0 * 605.0 / round_trip,
        0.03,
    );
    // UPLI credits come back once a flit time.
    assert_near(
        at(&run(&format!("{direct} ualink.upli_credits=4 workload.count=50000")), "goodput_gbps"),
        8.0 * 256.0 / 6.4,
        0.01,
    );
    // Through a switch the loop also crosses the core twice.
    let switched = run(&format!("{direct} pod.topology=switched switch.buffer=2KiB"));
    assert_near(at(&switched, "goodput_gbps"), 8.0 * 1024.0 / (round_trip + 2.0 * 138.0), 0.04);
}

#[test]
fn shared_data_buffers_lend_idle_response_credits_to_requests() {
    let goodput = |shared| {
        let settings = format!(
            "pod.accelerators=2 workload.pattern=pair switch.buffer=4KiB workload.count=5000 \
             ualink.shared_data_buffers={shared}"
        );
        at(&run(&settings), "goodput_gbps")
    };
    // Requests can use 48 of the 64 credits instead of 32.
    assert_near(goodput(true) / goodput(false), 1.5, 0.02);
}

#[test]
fn spreading_requests_over_vcs_adds_no_tail_latency() {
    let p99 = |ordering| at(&run(&format!("pod.accelerators=2 ualink.ordering={ordering}")), "latency_ns.p99");
    assert_near(p99("non-strict"), p99("strict"), 0.02);
}

#[test]
fn only_non_strict_order_lets_one_vc_pass_another_that_lacks_credits() {
    let goodput = |ordering| {
        let credits = "ualink.credit_accounts=vc ualink.virtual_channels=4 switch.buffer=2KiB";
        at(
            &run(&format!("pod.accelerators=2 workload.pattern=pair {credits} ualink.ordering={ordering}")),
            "goodput_gbps",
        )
    };
    assert!(goodput("non-strict") > 1.5 * goodput("strict"));
}

#[test]
fn each_128g_port_carries_236_bytes_in_256_less_its_skp_and_line_code() {
    let lane_rates = [
        (2.5, 0.8),
        (5.0, 0.8),
        (8.0, 128.0 / 130.0),
        (32.0, 128.0 / 130.0),
        (64.0, 1.0),
        (104.0, 1.0),
        (112.0, 1.0),
        (120.0, 1.0),
        (128.0, 1.0),
    ];
    for ((transfers, line_code), lanes) in
        lane_rates.into_iter().flat_map(|rate| [2.0, 4.0, 8.0].map(|lanes| (rate, lanes)))
    {
        let gbps = transfers * lanes;
        let result = run(&format!(
            "pod.fabric=ualink-128g link.rate={gbps}G ualink-128g.lanes={lanes} pod.accelerators=2 \
             pod.topology=direct workload.count=30000"
        ));
        // The TL's best is 20 flits of data in 21.
        assert_near(at(&result, "goodput_gbps"), gbps * line_code * 236.0 / 256.0 * 0.9967 * 20.0 / 21.0, 0.007);
        assert_near(at(&result, "wire_bytes.total"), 2.0 * gbps / 8.0 * at(&result, "completion_ns"), 1e-6);
        assert_eq!(result["warnings"], serde_json::json!([]));
    }
}

#[test]
fn at_128g_a_standard_rate_becomes_the_nearest_and_a_switch_is_labelled_as_assumed() {
    for (rate, port) in [(200, "x2 104 GT/s"), (400, "x4 104 GT/s"), (800, "x8 104 GT/s"), (1600, "x8 128 GT/s")] {
        let result = run(&format!("pod.fabric=ualink-128g link.rate={rate}G workload.count=1"));
        assert!(result["hardware"]["port"] == port);
        assert!(result["assumptions"].to_string().contains("describes a switch"));
        // Only at 1600G is the nearest rate more than 5% away.
        assert_eq!(result["warnings"].to_string().contains("nearest"), rate == 1600);
    }
    let goodput = |clocking| {
        at(
            &run(&format!(
                "pod.fabric=ualink-128g pod.accelerators=2 workload.count=100000 ualink-128g.clocking={clocking}"
            )),
            "goodput_gbps",
        )
    };
    assert_near(goodput("independent") / goodput("common"), (1.0 + 1.25 / 374.0) / (1.0 + 1.25 / 37.0), 0.001);
}
