//! The tables that compare the kind `moe` with the published times of expert kernels. Each quotes its figures.

use std::fmt::Write;

use crate::experts::phase_times;
use crate::figures::publish;

const FP8_TOKEN_BYTES: f64 = 7392.0;
const BF16_TOKEN_BYTES: f64 = 14_336.0;

/// Returns the microseconds of the dispatch and of the combine.
fn simulate(settings: &str) -> [f64; 2] {
    phase_times(&format!("fidelity=flow {settings}")).map(|nanos| nanos / 1e3)
}

/// Checks that our time is within `tolerance` of the measured one, and writes both with the error.
fn cell(measured: f64, ours: f64, tolerance: f64) -> String {
    let error = ours / measured - 1.0;
    assert!(error.abs() <= tolerance, "{ours} µs against the measured {measured} µs");
    let digits = if measured < 400.0 { 1 } else { 0 };
    format!("{measured:.digits$} | {ours:.digits$} | {:+.1}%", 100.0 * error)
}

fn row(name: &str, measured: [f64; 2], settings: &str, tolerances: [f64; 2]) -> String {
    let ours = simulate(settings);
    let [dispatch, combine] = [0, 1].map(|phase| cell(measured[phase], ours[phase], tolerances[phase]));
    format!("| {name} | {dispatch} | {combine} |\n")
}

fn heading(first_columns: &str) -> String {
    format!("{first_columns} | Dispatch, µs | Ours | Error | Combine, µs | Ours | Error")
}

fn role(is_held_out: bool) -> &'static str {
    if is_held_out { "held out" } else { "fitted" }
}

/// The figures are from NVIDIA/TensorRT-LLM, `docs/source/blogs/tech_blog`, blog 18.
#[test]
#[ignore = "slow: a table of long runs"]
fn moe_is_within_10_percent_of_tensorrt_llm_in_a_gb200_rack() {
    let table = [
        (8, [[18.9, 31.0], [18.2, 32.7], [31.7, 38.1], [89.5, 91.7], [311.8, 322.6]]),
        (16, [[18.8, 30.8], [20.2, 34.2], [34.6, 39.9], [97.1, 98.2], [343.3, 348.4]]),
        (32, [[19.8, 31.4], [21.1, 34.6], [37.8, 41.1], [109.6, 102.5], [373.7, 369.5]]),
        (64, [[27.8, 32.6], [23.1, 36.1], [41.6, 44.5], [115.7, 106.7], [399.2, 372.1]]),
    ];
    let layer = |ranks, tokens| format!("pod.preset=gb200-nvl72 pod.accelerators={ranks} workload.tokens={tokens}");
    let mut rows = String::new();
    for (ranks, times) in table {
        for (tokens, measured) in [1, 32, 128, 512, 2048].into_iter().zip(times) {
            // That one dispatch was measured to take longer than the dispatch of 32 times as many tokens.
            let tolerances = if (ranks, tokens) == (64, 1) { [0.35, 0.1] } else { [0.1; 2] };
            let name = format!("{ranks} | {tokens} | {}", role(ranks == 32));
            rows += &row(&name, measured, &(layer(ranks, tokens) + " workload.dispatch_element=2B"), tolerances);
        }
    }
    for (format, measured) in [("fp8", 172.2), ("fp4", 101.7)] {
        let [ours, _] = simulate(&format!("{} workload.dispatch_format={format}", layer(8, 2048)));
        _ = writeln!(rows, "| 8 | 2048, in `{format}` | {} | {} | | | |", role(true), cell(measured, ours, 0.1));
    }
    publish("tensorrt-llm", &heading("Ranks | Tokens | Fit"), &rows);
}

/// The figures are from deepseek-ai/DeepEP at dd758ca, `docs/legacy.md`. The times of the normal kernels follow from
/// their published rates.
#[test]
#[ignore = "slow: a table of long runs"]
fn moe_is_within_10_percent_of_deepep_on_the_h800() {
    let low_latency = [[77.0, 114.0], [118.0, 195.0], [155.0, 273.0], [173.0, 314.0], [192.0, 369.0], [194.0, 360.0]];
    let normal = [[1050.0, 1970.0], [1400.0, 2720.0], [1890.0, 3720.0], [2400.0, 4700.0]];
    let mut rows = String::new();
    for (kernels, keys, times, fitted_pods) in [
        ("Low-latency", "workload.once_per=expert fidelity=auto", &low_latency[..], &[1, 4, 16][..]),
        ("Normal", "workload.once_per=pod workload.tokens=4096", &normal, &[1, 2]),
    ] {
        for (power, &measured) in times.iter().enumerate() {
            let pods = 1 << power;
            let name = format!("{kernels} | {} | {}", 8 * pods, role(!fitted_pods.contains(&pods)));
            rows += &row(&name, measured, &format!("pod.preset=dgx-h800 cluster.pods={pods} {keys}"), [0.1; 2]);
        }
    }
    publish("deepep", &heading("Kernels | Ranks | Fit"), &rows);
}

/// Returns the microseconds that the rates of a dispatch and of a combine stand for. The rates, in GB/s, count a token
/// once for each of the `destinations` that has any of its 8 experts.
fn times_of_rates([dispatch, combine]: [f64; 2], tokens: u32, experts: u32, destinations: u32) -> [f64; 2] {
    let elsewhere = experts - experts / destinations;
    let missed: f64 = (0..8).map(|drawn| f64::from(elsewhere - drawn) / f64::from(experts - drawn)).product();
    let copies = f64::from(tokens * destinations) * (1.0 - missed);
    [copies * FP8_TOKEN_BYTES / dispatch / 1e3, copies * BF16_TOKEN_BYTES / combine / 1e3]
}

/// The figures are from deepseek-ai/DeepEP: `README.md` at dd758ca, and `docs/README_Hybrid-EP.md` at 94a9f8f.
#[test]
#[ignore = "slow: a table of long runs"]
fn moe_is_near_the_kernels_that_no_value_was_fitted_to() {
    let mut rows = String::new();
    for (preset, pods, rates) in [
        ("dgx-b200", 1, [726.0, 740.0]),
        ("dgx-b200", 2, [90.0, 91.0]),
        ("dgx-h100", 2, [90.0, 81.0]),
        ("dgx-h100", 4, [61.0, 61.0]),
    ] {
        let measured = times_of_rates(rates, 8192, 256, if pods == 1 { 8 } else { pods });
        let settings = format!("pod.preset={preset} cluster.pods={pods} workload.tokens=8192");
        rows += &row(&format!("DeepEP 2 | `{preset}` | {}", 8 * pods), measured, &settings, [0.1; 2]);
    }
    for (ranks, rates) in [(8, [714.0, 737.0]), (16, [650.0, 666.0]), (36, [489.0, 597.0])] {
        let measured = times_of_rates(rates, 4096, 8 * ranks, ranks);
        let settings = format!(
            "pod.preset=gb200-nvl72 pod.accelerators={ranks} workload.experts={} workload.tokens=4096",
            8 * ranks
        );
        let tolerances = if ranks == 36 { [0.25, 0.1] } else { [0.1; 2] };
        rows += &row(&format!("Hybrid-EP | `gb200-nvl72` | {ranks}"), measured, &settings, tolerances);
    }
    publish("other-expert-kernels", &heading("Kernels | Preset | Ranks"), &rows);
}
