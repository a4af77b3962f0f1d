//! Folding and reuse at `flow`, against runs that simulate every accelerator and every call.

use std::path::Path;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use crate::chakra::{collective, compute, file, message, trace};
use crate::{FABRICS, at, run, run_file, scratch_file};

const TOLERANCE: f64 = 0.01;
/// Chakra's numbers for three of its collectives.
const ALL_REDUCE: u64 = 0;
const ALL_GATHER: u64 = 2;
const ALL_TO_ALL: u64 = 6;

/// A small transformer, whose collectives take about as long as its kernels.
const TRANSFORMER: &str = "workload.kind=transformer workload.hidden=1024 workload.heads=8 workload.feed_forward=4096 \
                           workload.vocabulary=1024 workload.sequence=2048";

struct Dice(Xoshiro256PlusPlus);

impl Dice {
    fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.next_u64() as usize % choices.len()]
    }

    /// Returns the settings of a random pod of 16 accelerators.
    fn pod(&mut self) -> String {
        let fabric = self.pick(&FABRICS);
        let switched = ["pod.ports=1", "pod.ports=4", "pod.links=0-14~to~s0,15~to~s0~cable=3m"];
        let two_tiers =
            ["pod.topology=two-tier pod.leaf_size=4 pod.uplinks=2", "pod.topology=two-tier pod.leaf_size=8"];
        // UALink allows no links between switches.
        let has_two_tiers = !fabric.starts_with("ualink") && self.pick(&[false, true]);
        let topology = if has_two_tiers { self.pick(&two_tiers) } else { self.pick(&switched) };
        let launch = self.pick(&["0us", "5us"]);
        format!("pod.fabric={fabric} pod.accelerators=16 {topology} software.launch={launch}")
    }

    fn algorithm(&mut self) -> String {
        format!("workload.algorithm={}", self.pick(&["auto", "ring", "direct", "tree"]))
    }
}

/// Runs a scenario at `flow` with and without folding, asserts that the results agree, and returns the folded one.
fn compare(settings: &str, file: Option<&Path>) -> Value {
    let [folded, plain] = [true, false].map(|folding| {
        let settings = format!("{settings} fidelity=flow folding={folding}");
        file.map_or_else(|| run(&settings), |file| run_file(file, &settings).expect(&settings))
    });
    assert_eq!([&folded["problems"], &plain["problems"]], [&Value::Array(Vec::new()); 2], "{settings}");
    assert!(plain["folding"].is_null());

    let assert_within = |path: &str, allowed: f64| {
        let [value, expected] = [&folded, &plain].map(|result| at(result, path));
        assert!((value - expected).abs() <= allowed, "{path} is {value} and not {expected}: {settings} {file:?}");
    };
    for path in ["payload_bytes", "operations.completed"] {
        assert_within(path, 0.0);
    }
    let mut times = Vec::from(["completion_ns", "sender_completion_ns.min"].map(String::from));
    for index in 0..plain["collectives"].as_array().unwrap().len() {
        assert_within(&format!("collectives.{index}.count"), 0.0);
        times.push(format!("collectives.{index}.time_ns.mean"));
    }
    for path in times {
        assert_within(&path, TOLERANCE * at(&plain, &path));
    }
    for part in plain["breakdown_ns"].as_object().into_iter().flat_map(|parts| parts.keys()) {
        assert_within(&format!("breakdown_ns.{part}"), TOLERANCE * at(&plain, "completion_ns"));
    }
    folded
}

fn simulated(result: &Value) -> f64 {
    at(result, "folding.simulated_accelerators")
}

fn reused_share(result: &Value) -> f64 {
    at(result, "folding.reused_share")
}

/// Compares the runs of some seeds, and asserts that folding and reuse each took place in at least a third of them.
fn compare_seeds(seeds: u64, compare_one: impl Fn(u64, &mut Dice) -> Value) {
    let results = Vec::from_iter((0..seeds).map(|seed| compare_one(seed, &mut Dice::new(seed))));
    let folded = results.iter().filter(|result| simulated(result) < 16.0).count();
    let reusing = results.iter().filter(|result| reused_share(result) > 0.2).count();
    assert!(3 * folded.min(reusing) >= results.len(), "{folded} of {seeds} runs folded, and {reusing} reused calls");
}

fn random_transformer(dice: &mut Dice) -> Value {
    let pod = dice.pod();
    let algorithm = dice.algorithm();
    let mode = dice.pick(&["training", "training", "prefill", "decode"]);
    let tensor = dice.pick(&[2, 4]);
    let stages = dice.pick(&[1, 2, 4]);
    let layers = dice.pick(&[8, 11]);
    let batch = dice.pick(&[1, 3]) * 16 / (tensor * stages);
    let experts = dice.pick(&[1, 1, 6, 8]);
    let tflops = dice.pick(&[30, 300]);
    let settings = format!(
        "{TRANSFORMER} {pod} {algorithm} workload.mode={mode} workload.tensor_parallel={tensor} \
         workload.pipeline_parallel={stages} workload.layers={layers} workload.batch={batch} \
         workload.experts={experts} workload.tflops={tflops}"
    );
    compare(&settings, None)
}

fn random_collective(dice: &mut Dice) -> Value {
    let pod = dice.pod();
    let (collective, algorithm) = dice.pick(&[
        ("all-reduce", "ring"),
        ("all-reduce", "tree"),
        ("all-reduce", "direct workload.op=read"),
        ("all-reduce", "auto"),
        ("all-gather", "tree"),
        ("reduce-scatter", "ring"),
        ("all-to-all", "direct"),
        ("broadcast", "ring"),
        ("send-recv", "auto"),
    ]);
    let size = dice.pick(&["4KiB", "1MiB", "16MiB"]);
    let settings = format!(
        "{pod} workload.collective={collective} workload.algorithm={algorithm} workload.size={size} workload.count=6"
    );
    compare(&settings, None)
}

/// Makes a SimAI workload whose rows are of two kinds, with gradients that are reduced in the background.
fn random_simai_workload(seed: u64, dice: &mut Dice) -> Value {
    let rows = [(); 2].map(|()| {
        let nanos = dice.pick(&[2_000, 200_000]);
        let collective = dice.pick(&["ALLREDUCE", "ALLGATHER", "ALLTOALL"]);
        let size = dice.pick(&[1 << 16, 1 << 22]);
        let gradient = dice.pick(&["NONE 0", "NONE 0", "ALLREDUCE 1048576"]);
        format!("row -1 {nanos} {collective} {size} {nanos} {collective} {size} {nanos} {gradient} 100\n")
    });
    let tensor = dice.pick(&[2, 4, 8]);
    let text =
        format!("HYBRID_TRANSFORMER model_parallel_NPU_group: {tensor} all_gpus: 16\n8\n{}", rows.concat().repeat(4));
    let path = scratch_file(&format!("folding/{seed}.txt"), text);
    compare(&format!("{} {} workload.count=2", dice.pod(), dice.algorithm()), Some(&path))
}

/// The layers of a Chakra trace of 16 ranks. Each layer is compute and then a collective in a group of four neighbours.
#[derive(Clone, Copy)]
struct Layers {
    collective: u64,
    size: u64,
    micros: u64,
    /// A rank whose compute takes longer, and whose all-to-alls are larger.
    odd_rank: Option<u64>,
    /// Whether each rank sends to the next group after the third layer, and receives from the previous one at the end.
    has_messages: bool,
}

impl Layers {
    const COUNT: u64 = 10;

    fn compare(self, name: &str, settings: &str) -> Value {
        let groups = Vec::from_iter(
            (0..4).map(|group| format!("\"{}\": {:?}", group + 1, [0, 1, 2, 3].map(|member| 4 * group + member))),
        );
        let groups = scratch_file(&format!("folding/{name}.json"), format!("{{{}}}", groups.join(", ")));
        let folder = trace(&format!("folding-{name}"), &Vec::from_iter((0..16).map(|rank| self.file_of(rank))));
        let groups = groups.to_str().unwrap().replace(' ', "~");
        compare(&format!("{settings} workload.groups={groups}"), Some(&folder))
    }

    fn file_of(self, rank: u64) -> Vec<u8> {
        let scale = if self.odd_rank == Some(rank) { 2 } else { 1 };
        let size = if self.collective == ALL_TO_ALL { scale * self.size } else { self.size };
        let group = (rank / 4 + 1).to_string();
        // The nodes of a layer have the IDs from ten times its number on.
        let mut nodes = vec![compute(2, &[], 1)];
        for first in (1..=Self::COUNT).map(|layer| 10 * layer) {
            nodes.push(compute(first, &[first - 8], scale * self.micros));
            nodes.push(collective(first + 2, &[first], self.collective, size, &group));
            if self.has_messages && first == 30 {
                nodes.push(message(first + 3, &[first], true, (rank + 4) % 16, 4 * self.size));
            }
        }
        if self.has_messages {
            nodes.push(message(1000, &[10 * Self::COUNT + 2], false, (rank + 12) % 16, 4 * self.size));
        }
        file(&nodes)
    }
}

fn random_chakra_trace(seed: u64, dice: &mut Dice) -> Value {
    let layers = Layers {
        collective: dice.pick(&[ALL_REDUCE, ALL_GATHER, ALL_TO_ALL]),
        size: dice.pick(&[1 << 14, 1 << 21]),
        micros: dice.pick(&[3, 100]),
        odd_rank: dice.pick(&[None, None, Some(5)]),
        has_messages: dice.pick(&[false, true]),
    };
    layers.compare(&seed.to_string(), &format!("{} {}", dice.pod(), dice.algorithm()))
}

/// Returns the number of random scenarios of each kind. `FLITWISE_FOLDING` asks for more than the usual few.
fn seeds() -> u64 {
    std::env::var("FLITWISE_FOLDING").map_or(6, |seeds| seeds.parse().unwrap())
}

#[test]
fn random_transformers_fold_to_within_one_percent() {
    compare_seeds(seeds(), |_, dice| random_transformer(dice));
}

#[test]
fn random_repeated_collectives_fold_to_within_one_percent() {
    compare_seeds(seeds(), |_, dice| random_collective(dice));
}

#[test]
fn random_simai_workloads_fold_to_within_one_percent() {
    compare_seeds(seeds(), random_simai_workload);
}

#[test]
fn random_chakra_traces_fold_to_within_one_percent() {
    compare_seeds(seeds(), random_chakra_trace);
}

#[test]
fn a_symmetric_collective_is_simulated_on_one_accelerator_and_only_three_times() {
    for algorithm in ["ring", "direct", "in-network switch.in_network=true"] {
        let result = compare(&format!("workload.algorithm={algorithm} workload.size=8MiB workload.count=10"), None);
        assert_eq!([simulated(&result), reused_share(&result)], [1.0, 0.7], "{algorithm}");
    }
}

#[test]
fn a_pipeline_is_simulated_on_one_rank_of_each_stage() {
    let layout = "workload.tensor_parallel=2 workload.pipeline_parallel=4 workload.data_parallel=2";
    let result =
        compare(&format!("{TRANSFORMER} {layout} workload.layers=16 workload.tflops=30 workload.batch=16"), None);
    assert_eq!(simulated(&result), 4.0);
    assert!(reused_share(&result) > 0.3, "{}", result["folding"]);
}

#[test]
fn one_slow_link_or_one_odd_rank_unfolds_only_its_own_group() {
    let like = Layers { collective: ALL_TO_ALL, size: 1 << 21, micros: 100, odd_rank: None, has_messages: false };
    assert_eq!(simulated(&like.compare("like", "")), 1.0);
    let slow_link = like.compare("slow-link", "pod.links=0-4~to~s0,5~to~s0~rate=400G,6-15~to~s0");
    let odd_rank = Layers { odd_rank: Some(5), ..like }.compare("odd-rank", "");
    for result in [slow_link, odd_rank] {
        // One rank stands for the twelve of the other groups, and seven of their ten calls are reused.
        assert_eq!(simulated(&result), 4.0 + 1.0);
        assert!(reused_share(&result) > 0.45, "{}", result["folding"]);
    }
}

#[test]
fn a_call_that_a_message_meets_is_simulated() {
    let quiet = Layers { collective: ALL_REDUCE, size: 1 << 21, micros: 100, odd_rank: None, has_messages: false };
    let result = Layers { has_messages: true, ..quiet }.compare("messages", "workload.algorithm=ring");
    assert!(at(&result, "collectives.0.time_ns.max") > 1.2 * at(&result, "collectives.0.time_ns.min"));
    assert!(reused_share(&result) > 0.4, "{}", result["folding"]);
}
