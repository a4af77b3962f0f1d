//! The transformer workload, against the standard closed forms.

use serde_json::Value;

use crate::{assert_near, at, run};

const SMALL: &str = "workload.kind=transformer fidelity=flow workload.layers=8 workload.hidden=1024 workload.heads=8 \
                     workload.feed_forward=4096 workload.vocabulary=4 workload.sequence=512 \
                     workload.algorithm=ring";
/// The parameters of one layer's attention.
const ATTENTION_PARAMETERS: f64 = 4.0 * 1024.0 * 1024.0;
/// The parameters of one layer's feed-forward network.
const FEED_FORWARD_PARAMETERS: f64 = 3.0 * 1024.0 * 4096.0;
/// All the weights but those of the norms.
const WEIGHTS: f64 = 8.0 * (ATTENTION_PARAMETERS + FEED_FORWARD_PARAMETERS) + 2.0 * 4.0 * 1024.0;
/// The activations of one sequence.
const ACTIVATION_BYTES: f64 = 512.0 * 1024.0 * 2.0;

/// Adds up the bytes of all calls of `collective` in groups of `ranks`.
fn bytes(result: &Value, collective: &str, ranks: u32) -> f64 {
    let calls = result["collectives"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|call| call["collective"] == collective && call["ranks"] == ranks);
    calls.map(|call| at(call, "count") * at(call, "size_bytes")).sum()
}

#[test]
fn a_training_step_has_the_flops_and_the_bubble_of_megatron() {
    let result = run(&format!(
        "{SMALL} workload.tensor_parallel=1 workload.pipeline_parallel=4 workload.data_parallel=1 \
         workload.batch=12 workload.tflops=0.1"
    ));
    // Training takes six operations for each parameter and token. Attention adds six for each pair of tokens and
    // each hidden element.
    let operations = 12.0 * 512.0 * 8.0 * 6.0 * (ATTENTION_PARAMETERS + FEED_FORWARD_PARAMETERS + 512.0 * 1024.0);
    let compute = at(&result, "breakdown_ns.compute");
    assert_near(compute, operations / 4.0 / 0.1e3, 0.001);
    assert_near(at(&result, "breakdown_ns.waiting") / compute, 3.0 / 12.0, 0.001);
    assert_eq!(bytes(&result, "send", 2), 2.0 * 3.0 * 12.0 * 512.0 * 1024.0 * 2.0);
}

#[test]
fn tensor_and_data_groups_move_activations_and_gradients() {
    let job = format!("{SMALL} workload.tensor_parallel=4 workload.data_parallel=2 workload.batch=6");
    let result = run(&job);
    // Six micro-batches pass two blocks of each layer. A backward pass gathers a block's input again.
    let blocks = 6.0 * 8.0 * 2.0 * ACTIVATION_BYTES;
    assert_eq!([bytes(&result, "all-gather", 4), bytes(&result, "reduce-scatter", 4)], [3.0 * blocks, 2.0 * blocks]);
    assert_eq!([bytes(&result, "all-gather", 2), bytes(&result, "reduce-scatter", 2)], [2.0 * WEIGHTS, 4.0 * WEIGHTS]);
    assert!(at(&result, "breakdown_ns.overlap") > 0.0);

    assert_eq!(bytes(&run(&format!("{job} workload.gradient_type=bf16")), "reduce-scatter", 2), 2.0 * WEIGHTS);
    assert_eq!(bytes(&run(&format!("{job} workload.sharding=none")), "all-reduce", 2), 4.0 * WEIGHTS);
    assert_eq!(bytes(&run(&format!("{job} workload.recompute=full")), "all-gather", 4), 4.0 * blocks);
    // FSDP gathers the weights twice and scatters the gradients once, for each of a replica's three micro-batches.
    let sharded = run(&format!("{job} workload.sharding=full"));
    assert_eq!(bytes(&sharded, "all-gather", 2), 3.0 * 2.0 * 2.0 * WEIGHTS);
    assert_eq!(bytes(&sharded, "reduce-scatter", 2), 3.0 * 2.0 * WEIGHTS);
}

#[test]
fn a_context_parallel_ring_passes_the_keys_and_values_of_the_other_ranks() {
    let result = run(&format!("{SMALL} workload.tensor_parallel=1 workload.context_parallel=4 workload.batch=2"));
    let keys_and_values = 2.0 * ACTIVATION_BYTES;
    assert_eq!(bytes(&result, "send-recv", 4), 2.0 * 8.0 * (1.0 + 2.0) * 0.75 * keys_and_values);
    assert_eq!(bytes(&result, "reduce-scatter", 8), 4.0 * WEIGHTS);
}

/// The closed forms are those of DeepSeek's DualPipe, with B = 2F and W = F. Sequences of one token leave attention no
/// work, since it has no weights.
#[test]
fn each_schedule_has_its_published_bubble() {
    let bubble_in_forward_passes = |settings: &str| {
        let result = run(&format!(
            "{SMALL} workload.sequence=1 workload.tensor_parallel=1 workload.pipeline_parallel=4 \
             workload.data_parallel=1 workload.batch=12 workload.tflops=0.001 {settings}"
        ));
        let forward = at(&result, "job.step_split_ns.compute") / 12.0 / 3.0;
        (at(&result, "job.step_split_ns.bubble") / forward, bytes(&result, "send", 2) / (2.0 * 12.0 * 2048.0))
    };
    for (settings, bubble, messages) in [
        ("", 3.0 * 3.0, 3.0),
        ("workload.virtual_stages=2", 3.0 * 3.0 / 2.0, 7.0),
        ("workload.schedule=zero-bubble", 3.0 * (3.0 - 2.0), 3.0),
        ("workload.schedule=dualpipe", 3.0 + 2.0 - 3.0, 3.0),
    ] {
        let (found_bubble, found_messages) = bubble_in_forward_passes(settings);
        assert_near(found_bubble, bubble, 0.01);
        assert_eq!(found_messages, messages, "{settings}");
    }
}

#[test]
fn the_copies_of_an_expert_reduce_their_gradients_together() {
    let result = run(&format!("{SMALL} workload.tensor_parallel=1 workload.experts=4 workload.expert_parallel=8"));
    assert_eq!(bytes(&result, "reduce-scatter", 2), 4.0 * 8.0 * 4.0 * FEED_FORWARD_PARAMETERS);
}

#[test]
fn the_width_of_a_head_sets_the_weights_and_the_cache() {
    let result = run("workload.kind=transformer workload.mode=decode workload.layers=36 workload.hidden=2560 \
                      workload.feed_forward=9728 workload.vocabulary=151936 workload.sequence=32768 \
                      workload.micro_batch=32 workload.head_width=128 workload.tflops=700 fidelity=flow");
    assert_near(at(&result, "breakdown_ns.compute"), 6.070e6, 0.001);
}

#[test]
fn experts_exchange_each_token_once_for_each_choice() {
    let result = run(&format!(
        "{SMALL} workload.mode=prefill workload.tensor_parallel=2 workload.experts=16 workload.top_k=3 \
         workload.dispatch_element=1B"
    ));
    // A dispatched token has a byte of scale for each 32 elements.
    assert_eq!(bytes(&result, "all-to-all", 8), 8.0 * 256.0 * 3.0 * (1024.0 + 32.0 + 2048.0));
}

#[test]
fn decode_reads_its_weights_and_cache_and_all_reduces_twice_a_layer() {
    let result =
        run(&format!("{SMALL} workload.mode=decode workload.micro_batch=4 workload.roofline_bandwidth=100GB/s"));
    let elements = 8.0 * (ATTENTION_PARAMETERS + FEED_FORWARD_PARAMETERS + 4.0 * 512.0 * 2.0 * 1024.0);
    assert_near(at(&result, "breakdown_ns.compute"), 2.0 * elements / 8.0 / 100.0, 0.001);
    // One head of the cache cannot be split, so every rank reads all of it, and the weights that make it.
    let shared = run(&format!(
        "{SMALL} workload.mode=decode workload.micro_batch=4 workload.roofline_bandwidth=100GB/s workload.kv_heads=1"
    ));
    assert_eq!(shared["breakdown_ns"]["compute"], result["breakdown_ns"]["compute"]);
    assert_eq!(bytes(&result, "all-reduce", 8), 16.0 * 4.0 * 1024.0 * 2.0);
}

#[test]
fn parallelism_that_does_not_fit_is_refused() {
    for (settings, cause) in [
        ("workload.tensor_parallel=3", "does not divide the 8 heads"),
        ("workload.tensor_parallel=2 workload.batch=5", "not whole micro-batches"),
        ("workload.tensor_parallel=8 workload.pipeline_parallel=2 pod.accelerators=8", "16 ranks, and the pod has 8"),
        ("workload.experts=6 workload.expert_parallel=3", "does not divide the 8 ranks"),
        ("workload.pipeline_parallel=9", "out of range"),
        ("workload.pipeline_parallel=4 workload.virtual_stages=3", "out of range"),
        ("workload.context_parallel=3", "does not divide the 512 tokens"),
        ("workload.mode=decode workload.context_parallel=2", "does not divide a sequence"),
        ("workload.schedule=dualpipe", "1 is an odd number"),
        ("workload.schedule=dualpipe workload.pipeline_parallel=4 workload.batch=6", "at least 8 micro-batches"),
        ("workload.precision=fp4", "has no matrix products in fp4"),
        ("workload.overlap=[\"expert\"]", "sends no tokens to experts"),
    ] {
        let error = flitwise::describe(&crate::scenario(&format!("{SMALL} {settings}"))).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn experts_that_do_not_divide_among_the_ranks_are_placed_unevenly() {
    let decode = |ranks: u32| {
        run(&format!(
            "{SMALL} workload.mode=decode workload.tensor_parallel=1 workload.experts=32 workload.micro_batch=32 \
             workload.roofline_bandwidth=100GB/s pod.accelerators={ranks}"
        ))
    };
    let result = decode(9);
    assert_eq!(at(&result, "scenario.workload.expert_parallel"), 9.0);
    // Every rank waits for the fullest, which reads the weights of four experts.
    let others = ATTENTION_PARAMETERS + 32.0 * 1024.0 + 32.0 * 512.0 * 2.0 * 1024.0;
    let elements = 8.0 * (others + 4.0 * FEED_FORWARD_PARAMETERS);
    assert_near(at(&result, "breakdown_ns.compute"), 2.0 * elements / 100.0, 0.001);
    // The fullest of nine ranks holds four experts, as each of eight ranks does.
    assert_near(at(&result, "completion_ns"), at(&decode(8), "completion_ns"), 0.005);
    assert!(at(&decode(11), "completion_ns") < 0.9 * at(&result, "completion_ns"));
}

#[test]
fn ranks_beyond_the_number_of_experts_hold_spare_copies() {
    let with = |more: &str| {
        run(&format!("{SMALL} workload.tensor_parallel=1 workload.experts=8 workload.micro_batch=32 {more}"))
    };
    let [even, spare] = [8, 11].map(|ranks| {
        with(&format!("workload.mode=decode workload.roofline_bandwidth=100GB/s pod.accelerators={ranks}"))
    });
    assert_eq!(at(&spare, "scenario.workload.expert_parallel"), 11.0);
    assert_near(at(&spare, "completion_ns"), at(&even, "completion_ns"), 0.005);
    // Prefill is compute-bound, and on twelve ranks some experts would get 1.5 times the tokens of the mean rank.
    assert_eq!(at(&with("workload.mode=prefill pod.accelerators=12"), "scenario.workload.expert_parallel"), 4.0);
}
