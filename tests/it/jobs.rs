//! Whole jobs: their figures, their memory, serving, and measured kernels.

use flitwise_base::support::Rng;
use serde_json::{Value, json};

use crate::{assert_near, at, refusal, run, run_text, scenario};

const LLAMA_70B: &str = "pod.preset=dgx-h100 workload.model=llama3-70b";
const LLAMA_70B_PARAMETERS: f64 = 70_553_706_496.0;
const DEEPSEEK: &str = "pod.preset=dgx-h100 cluster.pods=4 workload.model=deepseek-v3 workload.precision=fp8 \
                        workload.layers=7 workload.sequence=2048";

fn sum_of(result: &Value, field: &str) -> f64 {
    result["job"][field].as_object().unwrap().values().map(|part| part.as_f64().unwrap()).sum()
}

#[test]
fn the_figures_of_a_step_follow_from_its_time() {
    let result = run(&format!("{LLAMA_70B} cluster.pods=8 workload.pipeline_parallel=4 workload.batch=16"));
    let seconds = at(&result, "job.step_ns") / 1e9;
    assert_near(seconds * 1e9, at(&result, "completion_ns"), 1e-9);
    let tokens_per_s = 16.0 * 8192.0 / seconds / 64.0;
    assert_near(at(&result, "job.tokens_per_s_per_accelerator"), tokens_per_s, 1e-9);
    // The embedding is looked up, and a token attends to half of its sequence.
    let of_token = 6.0 * (LLAMA_70B_PARAMETERS - 128_256.0 * 8192.0) + 6.0 * 80.0 * 8192.0 * 8192.0;
    assert_near(at(&result, "job.tflops_per_accelerator"), tokens_per_s * of_token / 1e12, 1e-6);
    assert_near(at(&result, "job.mfu"), tokens_per_s * of_token / 989e12, 1e-6);
}

#[test]
fn a_job_without_communication_is_all_compute() {
    let result = run("workload.model=llama3-8b workload.mode=decode workload.tensor_parallel=1");
    assert_near(at(&result, "job.step_split_ns.compute"), at(&result, "job.step_ns"), 1e-9);
}

#[test]
fn a_part_of_the_split_is_what_the_step_gains_without_it() {
    let job = format!("{LLAMA_70B} cluster.pods=16 workload.layers=8 workload.batch=16 software.profile=none");
    let slow = run(&format!("{job} cluster.nic_rate=20Gb/s"));
    let fast = run(&format!("{job} cluster.nic_rate=6400Gb/s"));
    let gain = at(&slow, "job.step_ns") - at(&fast, "job.step_ns");
    assert!(gain > 0.3 * at(&slow, "job.step_ns"));
    assert_near(at(&slow, "job.step_split_ns.data") - at(&fast, "job.step_split_ns.data"), gain, 0.01);
    assert_eq!(at(&slow, "job.step_split_ns.pipeline"), 0.0);
}

/// The bytes are those of ZeRO's three stages, in arXiv 1910.02054.
#[test]
fn sharding_divides_the_state_of_training() {
    let memory = |sharding: &str| {
        let result = run(&format!(
            "{LLAMA_70B} cluster.pods=4 workload.tensor_parallel=1 workload.sequence=16 workload.gradient_type=bf16 \
             accelerator.memory=2TiB workload.sharding={sharding}"
        ));
        assert_eq!(sum_of(&result, "memory"), at(&result, "job.memory_bytes") + at(&result, "job.memory.capacity"));
        ["weights", "gradients", "optimizer"].map(|part| at(&result, &format!("job.memory.{part}")))
    };
    // Full sharding also holds two gathered parts, and the gradients of one. The largest part is the embedding.
    let part = 128_256.0 * 8192.0 / LLAMA_70B_PARAMETERS;
    for (sharding, bytes) in [
        ("none", [2.0, 2.0, 12.0]),
        ("optimizer", [2.0, 2.0, 12.0 / 32.0]),
        ("full", [2.0 / 32.0 + 4.0 * part, 2.0 / 32.0 + 2.0 * part, 12.0 / 32.0]),
    ] {
        for (found, of_parameter) in memory(sharding).into_iter().zip(bytes) {
            assert_near(found, of_parameter * LLAMA_70B_PARAMETERS, 0.001);
        }
    }
}

#[test]
fn the_first_stage_keeps_a_micro_batch_for_each_stage() {
    let activations = |stages: u32| {
        let result = run(&format!(
            "{LLAMA_70B} cluster.pods={stages} workload.pipeline_parallel={stages} workload.layers={} workload.batch=16 \
             workload.vocabulary=8 workload.recompute=full",
            2 * stages
        ));
        at(&result, "job.memory.activations")
    };
    let inputs_of_stage = 2.0 * 8192.0 * 8192.0 * 2.0 / 8.0;
    assert_eq!(activations(8) - activations(4), 4.0 * inputs_of_stage);
}

#[test]
fn the_cache_has_the_published_bytes_for_each_token() {
    let decode = "workload.mode=decode workload.sequence=1000 workload.micro_batch=2 accelerator.memory=2TiB";
    // Eight ranks divide Llama's eight heads, but each has all of DeepSeek's compressed cache.
    for (model, bytes) in [("llama3-70b", 327_680.0 / 8.0), ("deepseek-v3", 70_272.0)] {
        let result = run(&format!("{decode} workload.model={model} workload.tensor_parallel=8"));
        assert_eq!(at(&result, "job.memory.kv_cache"), 2000.0 * bytes);
    }
}

#[test]
fn a_job_that_does_not_fit_is_refused_with_changes_that_make_it_fit() {
    for (job, needs_more_accelerators) in [
        (format!("{LLAMA_70B} workload.layers=8 workload.tensor_parallel=1 workload.micro_batch=8"), false),
        (format!("{LLAMA_70B} workload.mode=decode workload.micro_batch=512"), false),
        (LLAMA_70B.into(), true),
        ("workload.model=llama3-70b".into(), true),
        ("pod.preset=dgx-h100 workload.model=deepseek-v3 workload.mode=decode".into(), true),
    ] {
        let message = refusal(&job);
        assert!(message.contains("GiB for the weights") && message.contains("has 80.0 GiB"), "{message}");
        let quoted = message.split('`').filter(|text| text.contains(" = "));
        let mut changes = Vec::from_iter(quoted.map(|text| text.replace([' ', '"'], "")));
        let larger_memory = changes.pop().unwrap();
        assert_eq!(message.contains("it would fit on"), needs_more_accelerators, "{message}");
        if needs_more_accelerators {
            changes = vec![changes.join(" ")];
        }
        assert!(!changes.is_empty(), "{message}");
        for change in changes.iter().chain([&larger_memory]) {
            let described = flitwise::describe(&scenario(&format!("{job} {change}")));
            assert!(described.is_ok(), "{change} of {message}");
        }
    }
}

/// SGLang gains at 256 tokens on a GPU, and loses at 32, where each half reads the weights again.
#[test]
fn two_micro_batches_hide_the_exchanges_of_a_large_batch_only() {
    let step = |settings: &str| at(&run(&format!("{DEEPSEEK} workload.mode=decode {settings}")), "job.step_ns");
    for (batch, gains) in [(256, true), (16, false)] {
        let [apart, overlapped, chosen] = ["workload.overlap=[]", "workload.overlap=[\"expert\"]", ""]
            .map(|overlap| step(&format!("workload.micro_batch={batch} {overlap}")));
        assert_eq!(overlapped < apart, gains, "{overlapped} against {apart}");
        assert_eq!(chosen, overlapped.min(apart));
    }
}

#[test]
fn spare_experts_even_out_skewed_routing() {
    let step = |settings: &str| at(&run(&format!("{DEEPSEEK} workload.mode=prefill {settings}")), "job.step_ns");
    let [even, balanced, skewed] = ["workload.expert_skew=0", "", "workload.spare_experts=0"].map(step);
    assert!(even < balanced && 1.3 * balanced < skewed, "{even}, {balanced} and {skewed}");
}

#[test]
fn a_slow_network_holds_up_the_transfer_of_the_cache() {
    let result = run(&format!(
        "{LLAMA_70B} cluster.pods=2 cluster.nic_rate=1Gb/s workload.mode=decode workload.micro_batch=64 \
         workload.prompt=4000 workload.output=16"
    ));
    assert_eq!(at(&result, "job.cache_transfer.bytes_per_request"), 4000.0 * 327_680.0);
    // Four requests arrive at a replica in each step, and the NICs are busy all the time.
    let seconds = 4.0 * 4000.0 * 327_680.0 / 8.0 / (0.958 * 125e6);
    assert_near(at(&result, "job.step_ns") / 1e9, seconds, 0.02);
    assert!(at(&result, "job.step_split_ns.cache_transfer") > 0.99 * at(&result, "job.step_ns"));
}

#[test]
fn colocated_decode_pays_for_its_share_of_the_prompts() {
    let compute = |settings: &str| {
        let result = run(&format!("{LLAMA_70B} workload.sequence=4096 workload.vocabulary=8 {settings}"));
        at(&result, "job.step_split_ns.compute")
    };
    let decode = "workload.mode=decode workload.micro_batch=32";
    let colocated = compute(&format!("{decode} workload.serving=colocated workload.prompt=4096 workload.output=128"));
    // Prefill alone is a little quicker, since its ranks divide the norms among them.
    assert_near(colocated - compute(decode), 32.0 / 128.0 * compute("workload.mode=prefill"), 0.15);
}

#[test]
fn a_pipeline_in_decode_makes_a_token_in_one_pass_through_its_stages() {
    let step = |settings: &str| {
        let job = "workload.mode=decode workload.tensor_parallel=2 workload.data_parallel=1 workload.micro_batch=1";
        at(&run(&format!("{LLAMA_70B} workload.vocabulary=8 {job} {settings}")), "job.step_ns")
    };
    let whole_model = step("");
    assert_near(step("workload.pipeline_parallel=4 workload.batch=4"), whole_model, 0.02);
    assert_near(step("workload.pipeline_parallel=4 workload.batch=8"), 2.0 * whole_model, 0.02);
}

#[test]
fn a_measured_kernel_takes_the_place_of_the_estimate() {
    let mut job = scenario(&format!("{LLAMA_70B} workload.mode=prefill"));
    let estimated = flitwise::run(&job, &Default::default()).unwrap().to_json();
    let kernel = &estimated["job"]["kernels"][0];
    let times = json!([format!("{}: 5ms", kernel["name"].as_str().unwrap()), "matmul fp8 1x2x3x4: 1us"]);
    job.set("workload.kernel_times", &times.to_string()).unwrap();
    let measured = flitwise::run(&job, &Default::default()).unwrap().to_json();
    assert_eq!(measured["job"]["kernels"][0], json!({ "name": kernel["name"], "time_ns": 5e6, "measured": true }));
    assert!(measured["warnings"][0].as_str().unwrap().contains("no kernel \"matmul fp8 1x2x3x4\""));
    // This is the product for the logits, which runs once.
    let added = at(&measured, "job.step_ns") - at(&estimated, "job.step_ns");
    assert_near(added, 5e6 - at(kernel, "time_ns"), 1e-6);

    for entry in ["matmul bf16 1x2x3x4", "matmul bf16 2x3x4: 1us", "gemm bf16 1x2x3x4: 1us", "matmul bf16 1x2x3x4: 1"] {
        job.set("workload.kernel_times", &json!([entry]).to_string()).unwrap();
        assert!(flitwise::describe(&job).unwrap_err().to_string().contains(entry));
    }
}

#[test]
fn timing_each_call_once_agrees_with_simulating_the_traffic() {
    for job in [
        "workload.model=llama3-8b workload.tensor_parallel=2 workload.pipeline_parallel=2 workload.batch=8",
        "workload.model=mixtral-8x22b workload.mode=decode workload.tensor_parallel=1 workload.micro_batch=16",
    ] {
        let job = format!("{job} workload.layers=2 workload.sequence=2048 pod.ports=2 fidelity=flow");
        let [once, simulated] = [job.clone(), format!("{job} workload.time_calls_once=false")].map(|job| run(&job));
        assert!(once["wire_bytes"].is_null() && !simulated["wire_bytes"].is_null());
        assert_near(at(&once, "job.step_ns"), at(&simulated, "job.step_ns"), 0.02);
    }
}

fn random_job(rng: &mut Rng) -> String {
    let mut one_of = |choices: &str| {
        let choices = Vec::from_iter(choices.split('|'));
        choices[rng.below(choices.len() as u64) as usize].to_owned()
    };
    let layout = match one_of("training|training|training|prefill|decode").as_str() {
        "training" => format!(
            "{} workload.context_parallel={} workload.sharding={} workload.recompute={}",
            one_of(
                "workload.batch=12|workload.virtual_stages=2 workload.batch=4|workload.virtual_stages=2 \
                 workload.batch=28|workload.schedule=zero-bubble workload.batch=20|workload.schedule=dualpipe \
                 workload.batch=40"
            ),
            one_of("1|2"),
            one_of("none|optimizer|full"),
            one_of("none|selective|full"),
        ),
        mode => format!("workload.mode={mode} workload.serving={}", one_of("colocated|disaggregated")),
    };
    format!(
        "pod.accelerators=4 cluster.pods=4 workload.model={} workload.layers={} workload.sequence=1024 \
         workload.precision={} workload.tensor_parallel={} workload.pipeline_parallel=4 accelerator.memory=1TiB {layout} {}",
        one_of("llama3-8b|mixtral-8x22b|deepseek-v3"),
        one_of("6|7|9"),
        one_of("bf16|fp8"),
        one_of("1|2"),
        one_of("||workload.overlap=[]|workload.placement=[\"pipeline\",\"tensor\",\"data\"]"),
    )
}

#[test]
fn every_layout_runs_to_its_end_and_runs_again_from_its_result() {
    let mut rng = Rng::new(20, &[]);
    for _ in 0..30 {
        let job = random_job(&mut rng);
        let result = run(&job);
        assert_near(sum_of(&result, "step_split_ns"), at(&result, "job.step_ns"), 1e-9);
        assert!((0.0..1.0).contains(&at(&result, "job.mfu")), "{job}");
        assert_eq!(run_text(&toml::to_string(&result["scenario"]).unwrap())["job"], result["job"], "{job}");
    }
}
