//! SimAI's files with several stages, against the closed form of a pipeline's bubble.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use super::{outcome, warnings};
use crate::{assert_near, at};

/// The nanoseconds of one layer's forward pass, and of both parts of its backward pass.
const FORWARD: f64 = 10e6;
const BACKWARD: f64 = 20e6;
/// The nanoseconds of the rows that stand before and after those of the micro-batches.
const OTHER_ROWS: f64 = 3e6;

/// Returns a file in which each of so many micro-batches has so many layers.
fn file(keys: &str, micro_batches: u64, layers: u64) -> String {
    let mut rows = vec!["grad_param_compute -1 0 NONE 0 2000000 NONE 0 0 NONE 0 0".to_owned()];
    for layer in (0..micro_batches).flat_map(|_| 0..layers) {
        rows.push(format!("layer{layer} -1 10000000 NONE 0 12000000 NONE 0 8000000 NONE 0 0"));
    }
    rows.push("optimizer -1 1000000 NONE 0 0 NONE 0 0 NONE 0 0".into());
    let header = format!("HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 1 ga: {micro_batches} {keys}");
    format!("{header}\n{}\n{}", rows.len(), rows.join("\n"))
}

fn run(name: &str, text: &str, settings: &str) -> Value {
    outcome(name, text, settings).unwrap_or_else(|error| panic!("{}\n{error}", text.lines().next().unwrap()))
}

#[test]
fn the_bubble_is_that_of_the_interleaved_schedule() {
    for (stages, chunks, micro_batches) in [(2, 1, 1), (4, 1, 2), (4, 1, 7), (2, 2, 4), (4, 2, 8), (3, 4, 6), (4, 4, 9)]
    {
        let text = file(&format!("pp: {stages} vpp: {chunks} all_gpus: {} pp_comm: 256", 2 * stages), micro_batches, 4);
        let result = run("bubble.txt", &text, "");
        let turns = micro_batches as f64 + f64::from(stages - 1) / f64::from(chunks);
        assert_near(at(&result, "completion_ns"), turns * 4.0 * (FORWARD + BACKWARD) + OTHER_ROWS, 0.0002);
        let messages = 2 * 2 * (stages * chunks - 1);
        assert_eq!(at(&result, "payload_bytes"), 256.0 * f64::from(messages) * micro_batches as f64);
        assert_eq!(warnings(&result), "");
    }
}

#[test]
fn a_message_between_pods_takes_the_time_of_its_nic() {
    let text = file("pp: 2 all_gpus: 4 pp_comm 500000000.0", 1, 1);
    let compute = 2.0 * (FORWARD + BACKWARD) + OTHER_ROWS;
    let result = run("messages.txt", &text, "pod.accelerators=2 cluster.pods=2");
    assert_near(at(&result, "completion_ns") - compute, 2.0 * 500e6 / 50.0, 0.02);
    let placement = "workload.placement=['pipeline','tensor','data']";
    let within_pods = run("messages.txt", &text, &format!("pod.accelerators=2 cluster.pods=2 {placement}"));
    assert_eq!(at(&within_pods, "cluster.network_bytes"), 0.0);
}

#[test]
fn inference_sends_only_forward() {
    let rows = "layer -1 10000000 NONE 0 0 NONE 0 0 NONE 0 0\n".repeat(3);
    let keys = "model_parallel_NPU_group: 1 pp: 4 all_gpus: 4 mode: 1 ga: 3 pp_comm: 256";
    let result = run("served.txt", &format!("HYBRID_TRANSFORMER_FWD_IN_BCKWD {keys}\n3\n{rows}"), "");
    assert_near(at(&result, "completion_ns"), (3.0 + 3.0) * FORWARD, 0.001);
    assert_eq!(at(&result, "payload_bytes"), 256.0 * 3.0 * 3.0);
}

#[test]
fn any_header_runs_without_deadlock_and_within_the_bounds_of_a_pipeline() {
    let mut random = SplitMix64::seed_from_u64(20);
    for _ in 0..60 {
        let [stages, chunks, micro_batches, layers] = [5, 4, 17, 5].map(|limit| 1 + random.next_u64() % limit);
        let stages = stages + 1;
        let keys = format!("pp: {stages} vpp: {chunks} all_gpus: {stages} pp_comm: 64");
        let result = run("random-pipeline.txt", &file(&keys, micro_batches, layers), "workload.count=2");
        let turns = (at(&result, "completion_ns") / 2.0 - OTHER_ROWS) / (layers as f64 * (FORWARD + BACKWARD));
        let fewest = micro_batches.max(stages) as f64;
        let most = (micro_batches * stages) as f64;
        assert!(0.9 * fewest <= turns && turns <= 1.1 * most, "{keys} ga: {micro_batches}: {turns}");
    }
}

#[test]
fn what_the_header_leaves_open_draws_a_warning() {
    let warning = |text: &str| warnings(&run("open-pipeline.txt", text, ""));
    assert!(warning(&file("pp: 2 all_gpus: 2", 2, 2)).contains("the messages between stages are empty"));
    assert!(warning(&file("pp: 2 all_gpus: 2 vpp: 9 pp_comm: 64", 2, 2)).contains("`vpp: 9` is taken as 2"));
    let unrepeated = file("pp: 2 all_gpus: 2 pp_comm: 64 ga: 2", 1, 4);
    assert!(warning(&unrepeated).contains("divided evenly into 2 micro-batches"));
    let row = "layer -1 1 ALLTOALL_EP 4096 0 NONE 0 0 NONE 0 0";
    let wide = format!("HYBRID_TRANSFORMER model_parallel_NPU_group: 2 pp: 2 ep: 4 all_gpus: 4 mode: 1\n1\n{row}");
    assert!(warning(&wide).contains("its expert groups span the stages"));
}
