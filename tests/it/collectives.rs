//! Collectives, in-network compute and software, against closed forms and real values.

use flitwise::Options;
use serde_json::Value;

use crate::{FABRICS, assert_near, at, refusal, run, run_unchecked, scenario, scratch_file};

/// Each collective, with the algorithms that it has.
const ALGORITHMS: [(&str, &str); 10] = [
    ("all-reduce", "ring tree one-shot two-shot in-network"),
    ("all-gather", "ring tree direct in-network"),
    ("reduce-scatter", "ring tree direct in-network"),
    ("all-to-all", "ring direct"),
    ("broadcast", "ring tree direct in-network"),
    ("reduce", "ring tree direct in-network"),
    ("gather", "direct"),
    ("scatter", "direct"),
    ("send-recv", "ring direct"),
    ("barrier", "ring tree direct in-network"),
];

fn time(result: &Value) -> f64 {
    at(result, "collectives.0.time_ns.mean")
}

#[test]
fn every_algorithm_gives_correct_values_on_every_fabric_and_wire_and_flit_agree() {
    let mut turn = 0;
    for (collective, algorithm) in
        ALGORITHMS.iter().flat_map(|(name, list)| list.split(' ').map(move |one| (*name, one)))
    {
        for fabric in FABRICS {
            turn += 1;
            let ranks = [2, 3, 5, 8][turn % 4];
            let (data_type, width) = [("fp32", 4), ("bf16", 2), ("fp16", 2), ("int8", 1), ("int64", 8)][turn % 5];
            let settings = format!(
                "pod.fabric={fabric} pod.accelerators={ranks} pod.ports={} workload.collective={collective} \
                 workload.algorithm={algorithm} \
                 workload.size=28800 workload.data_type={data_type} workload.op={} workload.engine={} workload.count=2 \
                 software.framing={} software.chunk=1KiB software.simple_rate=20GB/s switch.in_network=true",
                1 + turn / 7 % 3,
                ["write", "read"][turn / 2 % 2],
                ["cores", "cores", "copy"][turn / 5 % 3],
                ["simple", "ll", "ll128"][turn / 6 % 3],
            );
            let wire = run(&format!("{settings} fidelity=wire"));
            let flit = run(&format!("{settings} fidelity=flit"));
            assert_eq!(wire["completion_ns"], flit["completion_ns"], "{settings}");
            assert_eq!(wire["wire_bytes"], flit["wire_bytes"], "{settings}");
            let outputs = match collective {
                "barrier" => 0,
                "reduce-scatter" | "reduce" | "gather" | "scatter" => 1,
                _ => ranks,
            };
            if collective == "barrier" {
                assert!(wire["counters"]["checked_elements"].is_null(), "{settings}");
            } else {
                assert_eq!(wire["counters"]["checked_elements"], 2 * outputs * 28800 / width, "{settings}");
            }
        }
    }
}

#[test]
fn in_network_min_max_and_add_of_an_odd_size_are_correct_despite_replays_and_on_three_threads() {
    for (fabric, operator) in FABRICS.into_iter().zip(["min", "max", "add"].into_iter().cycle()) {
        let ber = match fabric {
            "ualink-128g" => 3e-5,
            "ethlink" => 6e-4,
            _ => 1.2e-3,
        };
        let settings = format!(
            "pod.fabric={fabric} pod.accelerators=5 fidelity=wire link.ber={ber} switch.in_network=true \
             workload.algorithm=in-network \
             workload.size=100001 workload.data_type=int32 workload.operator={operator}"
        );
        let result = run(&settings);
        assert!(at(&result, "counters.replays") > 0.0, "{fabric}");
        assert!(at(&result, "counters.checked_elements") > 125_000.0, "{fabric}");
        assert_eq!(result, run_unchecked(&settings, 3));
    }
}

/// The expected bytes come from the table of NVIDIA/nccl issue 1083, and from the formulas of nccl-tests.
#[test]
fn each_algorithm_moves_the_bytes_that_its_formula_says() {
    let n = 8.0;
    let size = 65536.0;
    let cases = [
        ("all-reduce", "ring", 2.0 * (n - 1.0) / n, 2.0 * (n - 1.0) / n),
        ("all-reduce", "two-shot", 2.0 * (n - 1.0) / n, 2.0 * (n - 1.0) / n),
        ("all-reduce", "tree", 2.0 * (n - 1.0) / n, 2.0 * (n - 1.0) / n),
        ("all-reduce", "one-shot", n - 1.0, n - 1.0),
        ("all-reduce", "in-network", 1.0 + 1.0 / n, 1.0 + 1.0 / n),
        ("all-gather", "tree", (n - 1.0) / n, (n - 1.0) / n),
        ("all-gather", "in-network", 1.0 / n, 1.0),
        ("reduce-scatter", "in-network", 1.0, 1.0 / n),
        ("all-to-all", "direct", (n - 1.0) / n, (n - 1.0) / n),
        ("send-recv", "ring", 1.0, 1.0),
    ];
    for ((collective, algorithm, sent, received), fidelity) in
        cases.into_iter().flat_map(|case| [(case, "flit"), (case, "flow")])
    {
        let result = run(&format!(
            "fidelity={fidelity} workload.collective={collective} workload.algorithm={algorithm} workload.size=64KiB"
        ));
        assert_eq!(at(&result, "payload_bytes"), n * received * size, "{collective} {algorithm}");
        assert_near(at(&result, "wire_bytes.payload"), n * sent * size, 0.002);
    }
}

#[test]
fn ll_and_ll128_put_their_flags_on_the_wire_and_need_no_fence() {
    let ring = |framing, size| {
        run(&format!("pod.ports=2 workload.algorithm=ring workload.size={size} software.framing={framing}"))
    };
    let ll = ring("ll", "3840KiB");
    let ll128 = ring("ll128", "3840KiB");
    let simple = ring("simple", "3840KiB");
    let busy = |result: &Value| at(result, "wire_bytes.payload") + at(result, "wire_bytes.transaction");
    assert!(ll["payload_bytes"] == simple["payload_bytes"]);
    assert!(ll["wire_bytes"]["payload"] == simple["wire_bytes"]["payload"]);
    assert_near(busy(&ll) / busy(&simple), 2.0, 0.025);
    assert_near(busy(&ll128) / busy(&simple), 128.0 / 120.0, 0.025);
    // Over two ports a fence is a round trip, so each hop takes three times as long.
    assert_near(time(&ring("simple", "32B")) / time(&ring("ll", "32B")), 2.8, 0.1);
    assert_near(time(&ring("auto", "32B")), time(&ring("ll", "32B")), 0.02);
}

#[test]
fn each_cost_of_software_adds_what_it_says() {
    let gather = |more: &str| {
        time(&run(&format!("workload.collective=all-gather workload.algorithm=ring workload.size=32B {more}")))
    };
    let bare = gather("");
    assert_near(gather("software.launch=5us") - bare, 5000.0, 0.01);
    for framing in ["simple", "ll", "ll128"] {
        let framed = format!("software.framing={framing}");
        assert_near(gather(&format!("{framed} software.{framing}_step=2us")) - gather(&framed), 8.0 * 2000.0, 0.01);
        // Eight blocks of 1 MiB pass through four channels of 1 GB/s each.
        let slow =
            format!("{framed} workload.size=8MiB fidelity=flow software.channels=4 software.{framing}_rate=1GB/s");
        assert_near(gather(&slow), 8.0 * 1048576.0 / 4.0, 0.01);
    }
    let exchange =
        |more: &str| time(&run(&format!("workload.collective=all-to-all workload.size=8MiB fidelity=flow {more}")));
    assert_near(exchange("software.send_rate=2GB/s"), 8.0 * 1048576.0 / 2.0, 0.01);
    assert_near(exchange("workload.algorithm=direct software.peer_rate=1GB/s"), 1048576.0, 0.01);
    assert_near(
        exchange("workload.algorithm=direct software.peer_step=1us") - exchange("workload.algorithm=direct"),
        6000.0,
        0.01,
    );
    let switch =
        |more: &str| time(&run(&format!("workload.algorithm=in-network workload.size=8MiB fidelity=flow {more}")));
    assert_near(switch("software.in_network_rate=1GB/s software.chunk=256KiB"), 9.0 * 1048576.0, 0.02);
    assert_near(switch("software.in_network_step=1ms software.chunk=8MiB") - switch("software.chunk=8MiB"), 4e6, 0.01);
}

#[test]
fn slices_fill_a_pipeline() {
    // A chain of 7 links carries k slices in (k + 6) / k times the time that one link needs for the whole buffer.
    let chain = |chunk| {
        time(&run(&format!(
            "fidelity=flow workload.collective=broadcast workload.algorithm=ring workload.size=1GiB \
             software.chunk={chunk}"
        )))
    };
    assert_near(chain("1GiB") / chain("64MiB"), 7.0 / (22.0 / 16.0), 0.06);
}

#[test]
fn auto_is_within_ten_percent_of_the_best_algorithm_at_1_kib_and_256_mib() {
    for (pod, size) in ["", "pod.accelerators=24 pod.ports=4", "pod.topology=direct"]
        .into_iter()
        .flat_map(|pod| ["1KiB", "256MiB"].map(|size| (pod, size)))
    {
        let with = |algorithm| {
            time(&run(&format!(
                "{pod} pod.fabric=sue fidelity=flow workload.size={size} workload.algorithm={algorithm}"
            )))
        };
        let best = ["ring", "tree", "one-shot", "two-shot"].map(with).into_iter().fold(f64::MAX, f64::min);
        assert!(with("auto") < 1.1 * best, "{pod} {size}");
    }
    assert_eq!(
        run("workload.size=1KiB software.algorithms=tree workload.kind=collective")["collectives"][0]["algorithm"],
        "tree"
    );
}

#[test]
fn a_ring_is_found_where_not_every_pair_is_linked() {
    let result = run("pod.preset=dgx-1-v100 workload.kind=collective workload.size=48KiB fidelity=wire");
    assert_eq!(result["collectives"][0]["algorithm"], "ring");
    assert_eq!(at(&result, "counters.checked_elements"), 8.0 * 12288.0);
    let all_to_all = "pod.preset=dgx-1-v100 workload.collective=all-to-all";
    assert!(refusal(&format!("{all_to_all} fidelity=flit")).contains("no route"));
    assert_eq!(run(all_to_all)["flow_method"], "cluster");
}

#[test]
fn the_reduction_table_and_the_switchs_latency_bound_a_load_reduce() {
    let scatter = |more: &str| {
        run(&format!(
            "link.rate=400G pod.fabric=nvlink endpoint.store_size=128B workload.collective=reduce-scatter \
             workload.algorithm=in-network {more}"
        ))
    };
    let ample = scatter("workload.size=256KiB");
    let small = scatter("workload.size=256KiB switch.reduction_buffer=256B");
    assert_eq!(at(&ample, "counters.load_reduces"), 2048.0);
    assert_eq!(at(&ample, "counters.reduction_waits"), 0.0);
    assert!(at(&small, "counters.reduction_waits") > 2000.0);
    // By Little's law, 32 KiB through 256 B take 128 round trips from the switch to the members.
    assert!((128.0 * 500.0..128.0 * 900.0).contains(&time(&small)), "{}", time(&small));
    assert_near(time(&scatter("workload.size=256KiB switch.reduction_buffer=256B fidelity=flow")), time(&small), 0.05);
    // The critical path has two one-way flags and a round trip.
    assert_near(
        time(&scatter("workload.size=32B switch.reduction_latency=1200ns")) - time(&scatter("workload.size=32B")),
        2000.0,
        0.01,
    );
}

#[test]
fn an_in_network_all_reduce_takes_longer_with_size_and_has_no_jump() {
    let times = |pod: &str, sizes: &[u32]| {
        let settings = format!("{pod} switch.in_network=true workload.algorithm=in-network fidelity=flit");
        Vec::from_iter(sizes.iter().map(|size| time(&run(&format!("{settings} workload.size={size}KiB")))))
    };
    // Each size adds one request for each member, and up to 12 fit in one flit. A port sends 18 KiB in 184 ns.
    let around_a_full_flit = times("pod.accelerators=72 pod.ports=1", &[198, 216, 234, 252]);
    for pair in around_a_full_flit.windows(2) {
        assert!((184.0..2.0 * 184.0).contains(&(pair[1] - pair[0])), "{around_a_full_flit:?}");
    }
    // The number of slices grows through these sizes.
    let sizes = [48, 64, 88, 112, 152, 200, 256, 336, 440, 568];
    for fabric in ["ualink", "nvlink", "sue"] {
        let times = times(&format!("pod.fabric={fabric}"), &sizes);
        for (time, size) in times.windows(2).zip(sizes.windows(2)) {
            let in_proportion = time[0] * f64::from(size[1]) / f64::from(size[0]);
            assert!(time[0] < time[1], "{fabric}: {times:?}");
            assert!(time[1] < in_proportion, "{fabric}: {times:?}");
        }
    }
}

#[test]
fn in_network_compute_is_listed_as_an_assumption_or_refused() {
    let assumes = |settings: &str, words| {
        run(&format!("{settings} workload.algorithm=in-network workload.size=1KiB"))["assumptions"]
            .to_string()
            .contains(words)
    };
    assert!(assumes("pod.fabric=ualink", "behaviour of UALink 2.0"));
    assert!(assumes("pod.fabric=eth-x switch.in_network=true", "is assumed"));
    let cases = [
        ("pod.fabric=sue", "no in-network compute"),
        ("pod.preset=dgx-a100", "no in-network compute"),
        ("switch.in_network=false", "is false"),
        ("pod.topology=two-tier", "through one switch"),
        ("workload.collective=all-to-all", "does not support all-to-all"),
        ("pod.fabric=sue pod.ports=2 sue.ports_per_instance=2 switch.in_network=true", "a stack of 2 ports"),
        ("fidelity=wire workload.size=1GiB", "more than 4 GiB"),
        ("fidelity=wire workload.operator=xor", "cannot reduce with xor"),
        ("software.channels=0", "out of range"),
    ];
    for (settings, cause) in cases {
        assert!(refusal(&format!("workload.algorithm=in-network {settings}")).contains(cause), "{settings}");
    }
}

#[test]
fn a_software_profile_applies_to_every_fabric_and_may_be_a_file() {
    let both = flitwise::compare(
        &scenario("pod.preset=dgx-h100 workload.kind=collective workload.size=1KiB"),
        &[],
        &Options::default(),
    );
    let runs = both.unwrap().to_json()["runs"].as_array().unwrap().clone();
    assert!(
        runs.iter().all(|one| one["scenario"]["software"] == runs[0]["scenario"]["software"] && time(one) > 10_000.0)
    );
    let with = |profile: &str| {
        let mut scenario =
            scenario("pod.preset=dgx-h100 workload.kind=collective workload.size=1KiB workload.algorithm=one-shot");
        scenario.set("software.profile", profile).unwrap();
        time(&flitwise::run(&scenario, &Options::default()).unwrap().to_json())
    };
    let path = scratch_file("mine.toml", "[software]\nlaunch = \"1ms\"");
    assert_near(with(path.to_str().unwrap()) - with("none"), 1e6, 1e-4);
}

#[test]
fn a_collective_in_a_mix_keeps_its_values_and_its_own_figures() {
    let result = run("fidelity=wire mix.noise.count=500 mix.sum.algorithm=in-network mix.sum.size=16KiB \
         mix.swap.algorithm=direct mix.swap.op=read mix.swap.size=8KiB");
    assert_eq!(at(&result, "counters.checked_elements"), 8.0 * (4096.0 + 2048.0));
    assert_eq!(result["workloads"][1]["collectives"][0]["algorithm"], "in-network");
}
