//! The costs of the expert kernels, the formats of tokens, and routing that is limited to groups of experts.

use serde_json::Value;

use crate::{assert_near, at, refusal, run};

/// A layer whose tokens take a negligible time on the links. Every token goes to all four ranks.
const SMALL_LAYER: &str = "workload.kind=moe workload.experts=4 workload.top_k=4 workload.tokens=10 \
                           workload.hidden=100 workload.dispatch_format=plain";
/// The same four ranks at each fidelity, and as a cluster.
const FOUR_RANKS: [&str; 3] =
    ["pod.accelerators=4 fidelity=flit", "pod.accelerators=4 fidelity=flow", "pod.accelerators=2 cluster.pods=2"];

fn times_of(result: &Value) -> [f64; 2] {
    [0, 1].map(|phase| at(result, &format!("phases.{phase}.end_ns")) - at(result, &format!("phases.{phase}.start_ns")))
}

/// Returns the nanoseconds of the dispatch and of the combine of the kind `moe`.
pub fn phase_times(settings: &str) -> [f64; 2] {
    times_of(&run(&format!("workload.kind=moe {settings}")))
}

#[test]
fn each_cost_of_the_kernels_takes_its_time_in_its_phase() {
    // A rank has 10 tokens of 100 B for 4 experts each, and its own expert is sent 40. A result has 200 B.
    let cases = [
        ("software.expert_launch=1ms", [1e6, 1e6]),
        ("software.expert_peer_step=1ms", [3e6, 3e6]),
        ("software.dispatch_latency=1ms software.combine_latency=2ms", [1e6, 2e6]),
        ("software.expert_copy_rate=1MB/s", [4e6, 8e6]),
        ("software.expert_copy_rate=1MB/s software.expert_copy_tokens=5", [2e6, 4e6]),
        ("software.low_latency_rate=1MB/s", [4e6, 8e6]),
        ("software.low_latency_rate=1MB/s software.low_latency_tokens=5", [2e6, 4e6]),
        ("software.low_latency_rate=1MB/s software.dispatch_latency=5ms software.expert_launch=1ms", [6e6, 9e6]),
    ];
    for ranks in FOUR_RANKS {
        for (costs, [dispatch, combine]) in cases {
            let result = run(&format!("{SMALL_LAYER} {ranks} {costs}"));
            let times = times_of(&result);
            assert_near(times[0], dispatch, 0.01);
            assert_near(times[1], combine, 0.01);
            assert_near(times[0] + times[1], at(&result, "completion_ns"), 1e-9);
            assert_eq!(result["bottleneck"]["kind"], "software", "{ranks} {costs}");
        }
    }
}

#[test]
fn the_cores_work_while_the_links_move_the_tokens() {
    let layer = "pod.accelerators=4 workload.tokens=64 software.expert_launch=1us";
    let [alone, _] = phase_times(layer);
    let [with_work, _] = phase_times(&format!("{layer} software.dispatch_latency={}ns", (alone / 2.0).round()));
    assert_eq!(with_work, alone);
}

#[test]
fn a_token_has_its_scale_factors_if_its_format_or_a_profile_says_so() {
    for (settings, bytes) in [
        ("", 7168.0),
        ("workload.dispatch_format=fp8", 7392.0),
        ("workload.dispatch_format=fp4", 4032.0),
        ("software.profile=nccl-h100", 7392.0),
        ("software.profile=nccl-h100 workload.dispatch_format=plain", 7168.0),
        ("software.profile=nccl-h100 workload.dispatch_element=2B", 14_336.0),
    ] {
        let result = run(&format!("workload.kind=moe pod.accelerators=2 workload.tokens=2 {settings}"));
        assert_eq!(at(&result, "phases.0.payload_bytes") / at(&result, "phases.0.operations.completed"), bytes);
    }
    let contradiction = refusal("workload.kind=moe workload.dispatch_format=fp8 workload.dispatch_element=2B");
    assert!(contradiction.contains("an element of FP8 has 1 B"), "{contradiction}");
}

#[test]
fn a_token_goes_only_to_the_pods_of_its_groups() {
    let layer = "workload.kind=moe pod.accelerators=2 cluster.pods=8 workload.tokens=1024 workload.hidden=64 \
                 workload.dispatch_format=plain workload.combine_element=1B";
    let pods_of_a_token = |settings: &str| {
        let crossings =
            at(&run(&format!("{layer} {settings}")), "cluster.network_bytes") / (2.0 * 16.0 * 1024.0 * 64.0);
        // One of the eight pods is the token's own.
        crossings * 8.0 / 7.0
    };
    let missed: f64 = (0..8).map(|drawn| f64::from(224 - drawn) / f64::from(256 - drawn)).product();
    assert_near(pods_of_a_token("workload.once_per=pod"), 8.0 * (1.0 - missed), 0.01);
    assert_near(pods_of_a_token("workload.once_per=pod workload.expert_groups=8 workload.chosen_groups=2"), 2.0, 0.01);
    // With a profile, so many tokens go once to each of at most four pods.
    assert_near(pods_of_a_token("software.profile=nccl-h100"), 4.0, 0.01);

    assert!(refusal("workload.kind=moe workload.expert_groups=7").contains("do not divide into 7 equal groups"));
    let too_few = refusal("workload.kind=moe workload.expert_groups=128 workload.chosen_groups=3");
    assert!(too_few.contains("workload.chosen_groups"), "{too_few}");
}

#[test]
fn a_profile_can_be_taken_away_and_one_without_expert_kernels_is_pointed_out() {
    let layer = "workload.kind=moe workload.tokens=1 pod.preset=dgx-h100";
    let bare = run(&format!("{layer} software.profile=none"));
    assert_eq!(bare["warnings"], Value::Array(Vec::new()));
    assert!(at(&run(layer), "completion_ns") > at(&bare, "completion_ns") + 2.0 * 17_900.0);

    let for_collectives = run(&format!("{layer} software.profile=none software.simple_step=1us"));
    assert!(for_collectives["warnings"].to_string().contains("software.expert_launch"));
}

/// One decode step of a small model that has the experts of `moe`, in which no exchange overlaps another.
const DECODE: &str = "workload.model=deepseek-v3 workload.mode=decode workload.layers=4 workload.sequence=16 \
                      workload.precision=bf16 workload.tensor_parallel=1 workload.overlap=[] workload.expert_skew=0";

/// Returns the mean nanoseconds of the calls that have one algorithm.
fn time_of_calls(result: &Value, algorithm: &str) -> f64 {
    let calls = result["collectives"].as_array().unwrap().iter().find(|calls| calls["algorithm"] == algorithm);
    at(calls.unwrap_or_else(|| panic!("{}", result["collectives"])), "time_ns.mean")
}

/// Tokens have the same size in both directions here, so only their kernels set a dispatch apart from a combine.
#[test]
fn a_transformers_exchanges_take_as_long_as_those_of_moe() {
    let rack = "pod.preset=gb200-nvl72 pod.accelerators=8";
    for (system, ranks, tokens, how_timed) in [
        (rack, 8, 2, "fidelity=flit workload.time_calls_once=false"),
        (rack, 8, 2, "workload.time_calls_once=true"),
        (rack, 8, 1024, "fidelity=flow workload.time_calls_once=false"),
        ("pod.preset=dgx-h800", 8, 1024, "workload.time_calls_once=true"),
        ("pod.preset=dgx-h800 cluster.pods=2 workload.once_per=expert", 16, 1024, ""),
        ("pod.preset=dgx-h800 cluster.pods=2", 16, 1024, ""),
        ("pod.preset=dgx-h800 cluster.pods=8", 64, 1024, ""),
    ] {
        let layer = format!("workload.tokens={tokens} workload.dispatch_element=2B workload.expert_groups=8");
        let [dispatch, combine] = phase_times(&format!("{system} {layer} fidelity=flow"));
        let layout = format!("workload.expert_parallel={ranks} workload.micro_batch={tokens}");
        let step = run(&format!("{system} {DECODE} {layout} {how_timed}"));
        assert_near(time_of_calls(&step, "dispatch"), dispatch, 0.04);
        assert_near(time_of_calls(&step, "combine"), combine, 0.04);
    }
}

#[test]
fn with_an_algorithm_a_transformers_exchanges_are_the_librarys_and_send_a_token_once_for_each_expert() {
    let settings = format!(
        "pod.preset=dgx-h800 cluster.pods=2 {DECODE} workload.expert_parallel=16 workload.micro_batch=1024 \
         workload.algorithm=direct"
    );
    let step = run(&settings);
    assert_eq!(step["collectives"][0]["algorithm"], "pxn");
    assert_eq!(at(&step, "collectives.0.size_bytes"), 1024.0 * 8.0 * 14_336.0);
    assert!(refusal(&format!("{settings} workload.once_per=pod")).contains("only the expert kernels pass tokens on"));
}
