//! The tables that compare whole jobs with published runs. Each quotes its figures, and the manual gives their sources.

use std::fmt::Write;

use super::median;
use crate::figures::publish;
use crate::{at, run};

/// The rows of a table, and the errors of those that no efficiency was fitted to.
#[derive(Default)]
struct Table {
    rows: String,
    held_out: Vec<f64>,
}

impl Table {
    /// Adds a run whose step was measured as so many of a `unit` of nanoseconds.
    fn add(&mut self, name: &str, settings: &str, measured: f64, unit: f64, is_fitted: bool) {
        let ours = at(&run(settings), "job.step_ns") / unit;
        let error = self.count(measured, ours, is_fitted);
        let role = if is_fitted { "fitted" } else { "held out" };
        _ = writeln!(self.rows, "| {name} | {role} | {measured:.2} | {ours:.2} | {:+.0}% |", 100.0 * error);
    }

    fn count(&mut self, measured: f64, ours: f64, is_fitted: bool) -> f64 {
        let error = ours / measured - 1.0;
        self.held_out.extend((!is_fitted).then_some(error));
        error
    }

    fn publish(mut self, name: &str, heading: &str, max_median: f64) {
        let median = median(&mut self.held_out);
        assert!(median <= max_median, "{name}: {median}\n{}", self.rows);
        let empty_cells = " |".repeat(heading.split('|').count() - 2);
        _ = writeln!(self.rows, "| **Median, held out** |{empty_cells} **{:.1}%** |", 100.0 * median);
        publish(name, heading, &self.rows);
    }
}

/// Returns the keys of so many GPUs. A job uses at most 64 of a rack's 72.
fn system(gpu: &str, gpus: u32) -> String {
    let (preset, pod_size) = if gpu == "GB200" { ("gb200-nvl72".into(), 64) } else { (format!("dgx-{gpu}"), 8) };
    format!("pod.preset={preset} pod.accelerators={} cluster.pods={}", gpus.min(pod_size), gpus.div_ceil(pod_size))
}

/// Writes `key=value` for keys of `[workload]`.
fn workload(settings: &str) -> String {
    Vec::from_iter(settings.split_whitespace().map(|setting| format!("workload.{setting}"))).join(" ")
}

#[test]
#[ignore = "slow: a table of long runs"]
fn training_steps_are_near_the_published_ones() {
    const DENSE_FP8: &str = "precision=fp8";
    const EP_32: &str = "precision=fp8 sequence=4096 expert_parallel=32";
    const EP_64: &str = "precision=fp8 sequence=4096 expert_parallel=64";
    const DUAL_PIPE: &str = "precision=fp8 sequence=4096 expert_parallel=64 schedule=dualpipe";
    const GPT_IN_2021: &str = "sequence=2048 recompute=full overlap=[]";
    // Meta gives TFLOP/s for each GPU, and a token of Llama 3 405B takes 2.523 TFLOP.
    let meta = |gpus: f64, tflops: f64| 2048.0 * 8192.0 * 2.523 / gpus / tflops;
    let rows = [
        ("NeMo", "llama3-8b", "H100", 8, [1, 1, 2, 1], 128, "", 12.78, true),
        ("NeMo", "llama3-8b", "H100", 128, [1, 1, 2, 1], 2048, "", 13.16, false),
        ("NeMo", "llama3-70b", "H100", 64, [4, 4, 2, 5], 128, "", 14.61, true),
        ("NeMo", "llama3-70b", "H100", 2048, [4, 4, 2, 5], 4096, "", 14.84, false),
        ("NeMo", "llama3-405b", "H100", 576, [8, 9, 2, 7], 252, "", 17.50, true),
        ("NeMo", "llama3-405b", "H100", 2304, [8, 9, 2, 7], 1008, "", 17.70, false),
        ("NeMo, 7 layers", "llama3-405b", "H100", 32, [8, 1, 2, 1], 126, "layers=7", 9.00, false),
        ("NeMo", "gpt3-175b", "H100", 128, [4, 8, 1, 12], 256, "sequence=2048", 8.309, true),
        ("NeMo", "gpt3-175b", "H100", 2048, [4, 8, 1, 12], 4096, "sequence=2048", 8.49, false),
        ("Bridge, FP8", "llama3-70b", "H100", 64, [4, 8, 1, 5], 256, DENSE_FP8, 20.1, true),
        ("Bridge, FP8", "llama3-405b", "H100", 1024, [8, 8, 2, 8], 1536, DENSE_FP8, 37.7, true),
        ("Bridge, FP8", "llama3-70b", "GB200", 64, [2, 4, 1, 5], 256, DENSE_FP8, 8.56, true),
        ("Bridge, FP8", "llama3-405b", "GB200", 256, [4, 16, 1, 4], 1536, DENSE_FP8, 58.3, true),
        ("Bridge, FP8, EP 64", "deepseek-v3", "GB200", 256, [1, 4, 1, 4], 4096, EP_64, 15.4, true),
        ("Bridge, FP8, EP 32", "deepseek-v3", "B200", 256, [1, 8, 1, 2], 4096, EP_32, 19.7, false),
        ("Megatron-LM, 2021", "gpt3-175b", "A100", 1024, [8, 16, 1, 1], 1536, GPT_IN_2021, 32.0, true),
        ("Meta", "llama3-405b", "H100", 8192, [8, 16, 1, 8], 2048, "", meta(8192.0, 430.0), false),
        ("Meta", "llama3-405b", "H100", 16_384, [8, 16, 1, 8], 2048, "", meta(16_384.0, 400.0), false),
        ("DeepSeek, FP8, EP 64", "deepseek-v3", "H800", 2048, [1, 16, 1, 1], 15_360, DUAL_PIPE, 19.93, false),
    ];
    let mut table = Table::default();
    for (source, model, gpu, gpus, [tensor, stages, context, chunks], batch, more, seconds, is_fitted) in rows {
        let job = workload(&format!(
            "model={model} batch={batch} tensor_parallel={tensor} pipeline_parallel={stages} \
             context_parallel={context} virtual_stages={chunks} {more}"
        ));
        let name = format!("`{model}` | {gpus} {gpu} | {tensor}, {stages}, {context}, {chunks} | {source}");
        table.add(&name, &format!("{} {job}", system(gpu, gpus)), seconds, 1e9, is_fitted);
    }
    table.publish("training", "Model | GPUs | TP, PP, CP, VP | Run | Role | Step, s | Ours | Error", 0.10);
}

#[test]
#[ignore = "slow: a table of long runs"]
fn deepseek_with_wide_expert_parallelism_is_near_the_published_runs() {
    const EVEN: &str = "precision=fp8 expert_skew=0";
    const ALONE: &str = "precision=fp8 overlap=[]";
    const FP4: &str = "precision=fp4 overlap=[]";
    let decode = [
        ("DeepSeek's service", "H800", 144, 88, 4989, "precision=fp8 expert_parallel=144", 47.5, false),
        ("DeepSeek's profile", "H800", 128, 128, 4096, EVEN, 55.0, true),
        ("SGLang", "H100", 72, 256, 2000, "precision=fp8 expert_parallel=72", 92.0, true),
        ("SGLang, no overlap", "H100", 72, 256, 2000, "precision=fp8 expert_parallel=72 overlap=[]", 115.0, true),
        ("SGLang, FP4", "GB200", 48, 1408, 2000, FP4, 105.0, false),
        ("InferenceMAX", "GB200", 32, 30, 1400, ALONE, 17.90, true),
        ("InferenceMAX", "GB200", 32, 59, 1400, ALONE, 20.90, true),
        ("InferenceMAX", "GB200", 32, 115, 1400, ALONE, 26.64, true),
        ("InferenceMAX", "GB200", 32, 164, 1400, ALONE, 32.28, true),
        ("InferenceMAX", "GB200", 32, 14, 7800, ALONE, 16.95, true),
        ("InferenceMAX", "GB200", 32, 26, 7800, ALONE, 18.53, true),
        ("InferenceMAX, FP4", "GB200", 32, 15, 1400, FP4, 14.68, false),
        ("InferenceMAX, FP4", "GB200", 32, 59, 1400, FP4, 16.98, false),
        ("InferenceMAX, FP4", "GB200", 32, 114, 1400, FP4, 21.67, false),
    ];
    let prefill = [
        ("DeepSeek's profile", "H800", 32, 4, 4096, EVEN, 2090.0, true),
        ("SGLang, even routing", "H100", 32, 4, 4096, EVEN, 2210.0, true),
        ("SGLang", "H100", 32, 4, 4096, "precision=fp8", 2610.0, true),
        ("SGLang", "H100", 32, 8, 2048, "precision=fp8", 2400.0, false),
        ("SGLang", "H100", 32, 16, 1024, "precision=fp8", 2270.0, false),
    ];
    for (mode, rows) in [("decode", &decode[..]), ("prefill", &prefill[..])] {
        let mut table = Table::default();
        for &(source, gpu, gpus, batch, context, more, milliseconds, is_fitted) in rows {
            let job = workload(&format!("model=deepseek-v3 mode={mode} micro_batch={batch} sequence={context} {more}"));
            let name = format!("{source} | {gpus} {gpu} | {batch} x {context}");
            table.add(&name, &format!("{} {job}", system(gpu, gpus)), milliseconds, 1e6, is_fitted);
        }
        table.publish(mode, "Run | GPUs | Sequences of a GPU | Role | Step, ms | Ours | Error", 0.15);
    }
}

#[test]
#[ignore = "slow: a table of long runs"]
fn decode_in_one_server_is_near_the_published_runs() {
    let rows = [
        ("llama3-70b", "H100", "vLLM", 4, 1024, [11.78, 12.11, 13.19, 16.49, 19.51]),
        ("llama3-70b", "H100", "vLLM", 8, 1024, [9.11, 9.36, 11.39, 12.64, 15.45]),
        ("llama3-70b", "H100", "vLLM", 4, 8192, [13.27, 15.77, 21.06, 32.82, 53.49]),
        ("llama3-70b", "H100", "vLLM", 8, 8192, [10.22, 11.59, 15.85, 21.61, 34.48]),
        ("llama3-70b", "H200", "vLLM", 4, 1024, [9.85, 10.14, 10.94, 14.38, 16.07]),
        ("llama3-70b", "H200", "vLLM", 8, 1024, [7.93, 8.52, 9.71, 11.01, 12.73]),
        ("llama3-70b", "H200", "vLLM", 4, 8192, [11.27, 13.19, 17.44, 28.62, 46.11]),
        ("llama3-70b", "H200", "vLLM", 8, 8192, [8.76, 10.08, 13.36, 18.64, 29.17]),
        ("llama3-70b", "H200", "TensorRT-LLM", 4, 1024, [7.98, 8.24, 8.93, 10.63, 13.66]),
        ("llama3-70b", "H200", "TensorRT-LLM", 8, 1024, [6.26, 6.72, 7.69, 9.30, 13.51]),
        ("llama3-70b", "H200", "TensorRT-LLM", 4, 8192, [9.30, 10.98, 14.83, 22.14, 37.03]),
        ("llama3-70b", "H200", "TensorRT-LLM", 8, 8192, [7.15, 8.43, 11.26, 16.67, 27.98]),
        ("deepseek-v3", "H200", "SGLang", 8, 1024, [10.29, 12.47, 16.63, 23.31, 32.99]),
    ];
    let mut table = Table::default();
    for (model, gpu, engine, gpus, max_prompt, times) in rows {
        _ = write!(table.rows, "| `{model}`, {engine} | {gpus} {gpu} | {max_prompt} |");
        for (requests, measured) in [4, 8, 16, 32, 64].into_iter().zip(times) {
            // A prompt and an output each have 80 to 100% of their greatest length.
            let job = workload(&format!(
                "model={model} mode=decode precision=fp8 tensor_parallel={gpus} micro_batch={requests} \
                 serving=colocated prompt={} output=922 {}",
                max_prompt * 9 / 10,
                if engine == "SGLang" { "expert_parallel=1" } else { "" }
            ));
            let ours = at(&run(&format!("{} {job}", system(gpu, gpus))), "job.step_ns") / 1e6;
            let is_fitted = [(1024, 4), (1024, 64), (8192, 16)].contains(&(max_prompt, requests));
            let error = table.count(measured, ours, is_fitted);
            _ = write!(table.rows, " {measured:.1}, {:+.0}%{} |", 100.0 * error, if is_fitted { "*" } else { "" });
        }
        table.rows.push('\n');
    }
    table.publish("one server", "Model | GPUs | Prompt | 4 requests | 8 | 16 | 32 | 64", 0.15);
}
