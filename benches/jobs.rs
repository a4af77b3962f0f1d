//! The speed of whole jobs, of a search and of a comparison of systems. `docs/reference/performance.md` gives the
//! method.
//!
//!     cargo bench --bench jobs    # needs g++ and ns-3 (on Debian, libns3-dev)

mod common;

use self::common::{Baseline, FLITWISE, Result, is_benchmarking, time_command};

/// Each job with its command, and with its settings.
const JOBS: [(&str, &str, &str); 6] = [
    (
        "a step of Llama 3 405B on 16,384 H100",
        "run",
        "pod.preset=dgx-h100 cluster.pods=2048 workload.model=llama3-405b workload.batch=2048 \
         workload.tensor_parallel=8 workload.pipeline_parallel=16",
    ),
    ("a search for its layout on 1024", "search", "pod.preset=dgx-h100 cluster.pods=128 workload.model=llama3-405b"),
    (
        "four systems for DeepSeek-V3's decode",
        "compare --systems dgx-h100,dgx-b200,gb200-nvl72,helios",
        "workload.model=deepseek-v3 workload.mode=decode",
    ),
    ("two systems for training Llama 3 70B", "compare --systems dgx-h100,gb200-nvl72", "workload.model=llama3-70b"),
    ("two systems for training DeepSeek-V3", "compare --systems dgx-h100,gb200-nvl72", "workload.model=deepseek-v3"),
    (
        "the least pod for DeepSeek-V3's decode",
        "search --least pod.accelerators",
        "pod.preset=gb200-nvl72 cluster.pods=2 workload.model=deepseek-v3 workload.mode=decode",
    ),
];

fn main() -> Result<()> {
    if !is_benchmarking() {
        return Ok(());
    }
    let baseline = Baseline::measure()?;
    for (job, command, settings) in JOBS {
        let mut arguments = Vec::from_iter(command.split_whitespace().chain(["--threads", "1"]));
        arguments.extend(settings.split_whitespace().flat_map(|setting| ["--set", setting]));
        baseline.report(job, &|| time_command(FLITWISE, &arguments))?;
    }
    Ok(())
}
