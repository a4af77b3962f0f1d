//! The model of NCCL, against NCCL's source, closed forms and published runs.

use serde_json::Value;

use crate::{FABRICS, assert_near, at, run};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// Selects NCCL's rules with no costs, so that a test can set one cost alone.
const RULES: &str = "pod.fabric=nvlink pod.ports=18 software.library=nccl-2.29 software.channels=32 fidelity=flow";

fn collective(settings: &str) -> Value {
    run(&format!("workload.kind=collective {settings}"))["collectives"][0].clone()
}

fn time_ns(settings: &str) -> f64 {
    at(&collective(settings), "time_ns.mean")
}

/// The channels were worked out by hand from `addP2pToPlan` and `scheduleP2pTasksToPlan` in NCCL's `src/enqueue.cc`.
#[test]
fn a_send_gets_the_channels_that_nccl_gives_it() {
    let cases = [
        (8, 64 * KIB, 1),
        (8, 128 * KIB, 2),
        (8, MIB, 4),
        (8, 64 * MIB, 4),
        (8, 65 * MIB, 8),
        (8, 256 * MIB, 16),
        (8, 4 * GIB, 32),
        (2, 64 * MIB, 16),
        (3, 64 * MIB, 8),
        (40, 16 * MIB, 1),
        (40, 64 * MIB, 4),
    ];
    for (ranks, size, channels) in cases {
        let send = format!("pod.accelerators={ranks} workload.collective=send-recv workload.size={size}");
        let on_one_channel = size as f64 / 0.1;
        assert_near(
            time_ns(&format!("{RULES} {send} software.send_rate=0.1GB/s")),
            on_one_channel / channels as f64,
            0.01,
        );
    }
}

#[test]
fn an_all_to_all_is_a_send_to_each_rank_and_the_sends_share_the_channels() {
    // The last two columns are the channels of one send, and the sends on the busiest of the 32 channels.
    for (ranks, share, channels, sharers) in
        [(8, 64 * KIB, 1, 1), (8, MIB, 4, 1), (8, 128 * MIB, 8, 2), (40, MIB, 1, 2)]
    {
        let exchange =
            format!("pod.accelerators={ranks} workload.collective=all-to-all workload.size={}", ranks * share);
        let expected = (share / channels * sharers) as f64 / 0.1;
        assert_near(time_ns(&format!("{RULES} {exchange} software.send_rate=0.1GB/s")), expected, 0.01);
    }
}

#[test]
fn a_send_uses_ll_up_to_16_kib_for_each_channel() {
    let cases = [
        ("nccl-2.29", 16 * KIB, "ll"),
        ("nccl-2.29", 16 * KIB + 4, "simple"),
        // The older version counts all 32 channels, whether or not the send gets them.
        ("nccl-2.27", 512 * KIB, "ll"),
        ("nccl-2.27", 512 * KIB + 4, "simple"),
    ];
    for (library, size, framing) in cases {
        let send = format!("{RULES} software.library={library} workload.collective=send-recv workload.size={size}");
        assert_eq!(collective(&send)["framing"], framing, "{library} {size}");
    }
}

#[test]
fn each_cost_of_nccls_kernels_adds_what_it_says() {
    let added =
        |work: &str, cost: &str| time_ns(&format!("{RULES} {work} {cost}")) - time_ns(&format!("{RULES} {work}"));
    let send = "workload.collective=send-recv workload.size=64MiB";
    assert_near(added(send, "software.send_launch=5us"), 5000.0, 0.01);
    // The receiver has one chunk of 512 KiB left to copy.
    assert_near(added(send, "software.copy_rate=1GB/s"), 524_288.0, 0.01);
    assert_near(
        added("workload.collective=send-recv workload.size=16KiB", "software.send_ll_rate=0.1GB/s"),
        163_840.0,
        0.01,
    );
    let exchange = "workload.collective=all-to-all workload.size=8MiB";
    assert_near(added(exchange, "software.self_send_rate=1GB/s"), MIB as f64, 0.01);
    assert_near(time_ns(&format!("{RULES} {exchange} software.peer_rate=1GB/s")), 7.0 * MIB as f64, 0.01);
    // Each of three stages is one round on 16 channels. Its 8 chunks cost a step each, and its load-reduces read 8
    // inputs.
    let nvls = "workload.algorithm=in-network workload.size=2MiB";
    assert_near(added(nvls, "software.in_network_step=1ms"), 3.0 * 8.0 * 1e6, 0.01);
    assert_near(added(nvls, "software.fan_in_rate=1GB/s"), 3.0 * 8.0 * 2.0 * MIB as f64 / 16.0, 0.01);
}

#[test]
fn a_chain_forwards_the_lines_of_ll_as_they_come() {
    // One channel takes 8 passes of 4 KiB, and the last of them goes through 7 more ranks.
    for name in ["broadcast", "reduce"] {
        let chain = format!("{RULES} software.ll_rate=0.01GB/s workload.collective={name} workload.size=32KiB");
        assert_near(time_ns(&chain), (8.0 + 7.0) * 4096.0 / 0.01, 0.01);
    }
}

#[test]
fn nvls_works_through_the_whole_size_on_its_own_channels_whatever_the_ranks() {
    for (architecture, channels) in [("hopper", 16.0), ("blackwell", 24.0)] {
        for ranks in [3, 8] {
            let all_reduce = format!(
                "{RULES} software.architecture={architecture} software.in_network_rate=1GB/s pod.accelerators={ranks} \
                 workload.algorithm=in-network workload.size=16GiB"
            );
            assert_near(time_ns(&all_reduce), (16 * GIB) as f64 / channels, 0.01);
        }
    }
}

#[test]
fn at_most_32_ranks_reduce_in_nvls_and_all_get_the_result() {
    // Each rank that reduces has one element, and so makes one load-reduce.
    let result = run(
        "pod.fabric=nvlink pod.accelerators=40 software.library=nccl-2.29 fidelity=wire workload.algorithm=in-network \
         workload.size=128B",
    );
    assert_eq!(at(&result, "counters.load_reduces"), 32.0);
    assert_eq!(at(&result, "counters.checked_elements"), 40.0 * 32.0);
}

#[test]
fn the_algorithm_and_the_protocol_are_those_that_nccl_is_seen_to_pick() {
    let cases = [
        // These two choices are reported in issue 309 of NVIDIA/nccl-tests.
        ("dgx-h100", 8, "all-reduce", MIB, "ring ll"),
        ("dgx-h100", 8, "all-reduce", 2 * MIB, "in-network simple"),
        // These four are reported in Stas Bekman's ml-engineering.
        ("dgx-h200", 4, "all-reduce", 8 * GIB, "ring simple"),
        ("dgx-h200", 5, "all-reduce", 8 * GIB, "in-network simple"),
        ("dgx-b200", 5, "all-reduce", 8 * GIB, "ring simple"),
        ("dgx-b200", 6, "all-reduce", 8 * GIB, "in-network simple"),
        // In NCCL's source, NVLS serves these two collectives on up to 32 ranks.
        ("gb200-nvl72", 32, "all-gather", 32 * KIB, "in-network simple"),
        ("gb200-nvl72", 32, "reduce-scatter", 32 * KIB, "in-network simple"),
        ("gb200-nvl72", 33, "all-gather", 33 * KIB, "ring ll"),
    ];
    for (preset, ranks, name, size, expected) in cases {
        let settings = format!(
            "pod.preset={preset} pod.accelerators={ranks} fidelity=flow workload.collective={name} workload.size={size}"
        );
        let figures = collective(&settings);
        let chosen = ["algorithm", "framing"].map(|field| figures[field].as_str().unwrap()).join(" ");
        assert_eq!(chosen, expected, "{settings}");
    }
}

#[test]
fn the_presets_give_published_times() {
    // These times are from xxrjun/nccl-tests-cluster. At first they hardly grow, since the channels double with the
    // size.
    for (size, micros) in [("64MiB", 820.17), ("128MiB", 825.74), ("4GiB", 11_746.6)] {
        let send = format!("pod.preset=dgx-h100 fidelity=flow workload.collective=send-recv workload.size={size}");
        assert_near(time_ns(&send), micros * 1e3, 0.03);
    }
    // This bandwidth is from CoreWeave's nccl-tests.
    let all_reduce = collective("pod.preset=gb200-nvl72 fidelity=flow workload.size=8GiB");
    assert_near(at(&all_reduce, "busbw_gbytes_per_s"), 835.0, 0.03);
}

#[test]
fn the_two_blackwell_profiles_differ_only_in_nccls_version() {
    let software = |profile: &str| {
        let result = run(&format!("software.profile={profile} workload.kind=collective workload.size=1KiB"));
        let mut software = result["scenario"]["software"].clone();
        software["profile"].take();
        (software["library"].take(), software)
    };
    let b200 = software("nccl-b200");
    let gb200 = software("nccl-gb200");
    assert_eq!([b200.0, gb200.0], ["nccl-2.27", "nccl-2.29"]);
    assert_eq!(b200.1, gb200.1);
}

#[test]
fn every_collective_with_data_gives_correct_values_under_every_profile() {
    let collectives = [
        "all-reduce",
        "all-gather",
        "reduce-scatter",
        "all-to-all",
        "broadcast",
        "reduce",
        "gather",
        "scatter",
        "send-recv",
    ];
    let profiles = ["nccl-a100", "nccl-h100", "nccl-b200", "nccl-gb200"];
    for (turn, name) in collectives.iter().cycle().take(36).enumerate() {
        let fabric = FABRICS[turn / 2 % 6];
        let profile = profiles[turn % 4];
        let ranks = [2, 3, 5, 6, 8][turn % 5];
        let size = [480, 28_800, 480_000][turn / 9 % 3];
        let settings = format!(
            "pod.fabric={fabric} pod.accelerators={ranks} software.profile={profile} fidelity=wire \
             workload.collective={name} workload.size={size}"
        );
        let outputs = if ["reduce-scatter", "reduce", "gather", "scatter"].contains(name) { 1 } else { ranks };
        assert_eq!(at(&run(&settings), "counters.checked_elements"), f64::from(outputs * size / 4), "{settings}");
    }
}
