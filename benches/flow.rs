//! The speed and memory of `flow`, and of reading a large trace. `docs/reference/performance.md` gives the method.
//!
//!     cargo bench --bench flow    # needs g++ and ns-3 (on Debian, libns3-dev)

mod common;

use std::fs::File;
use std::io::{BufWriter, Write};

use prost::encoding::{bytes, uint64};

use self::common::{Baseline, Cost, FLITWISE, Result, is_benchmarking, time_command, time_run};

const POD: &str = "fidelity=flow pod.accelerators=1024";
const LLAMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/llama3-405b.toml");

/// The states of a cluster's network in which each collective is timed, with their settings.
const CLUSTER_CONDITIONS: [(&str, &str); 5] = [
    ("without faults", ""),
    ("with one slow NIC", "fault.kind=reduced-width fault.nic=13"),
    ("with one dead uplink", "fault.kind=link-down fault.leaf=3 fault.port=1"),
    ("with ECMP", "cluster.routing=ecmp"),
    ("with ECMP and one dead uplink", "cluster.routing=ecmp fault.kind=link-down fault.leaf=3 fault.port=1"),
];

/// The numbers of the fields of a node in a Chakra trace, and the type of a compute node.
const ID_FIELD: u32 = 1;
const NAME_FIELD: u32 = 2;
const TYPE_FIELD: u32 = 3;
const DEPENDENCY_FIELD: u32 = 5;
const DURATION_FIELD: u32 = 7;
const COMPUTE_NODE: u64 = 4;

fn main() -> Result<()> {
    if !is_benchmarking() {
        return Ok(());
    }
    let baseline = Baseline::measure()?;
    let measure = |job: &str, time: &dyn Fn() -> Result<Cost>| baseline.report(job, time);

    let ring = format!("{POD} workload.algorithm=ring workload.size=64MiB");
    let all_to_all = format!("{POD} workload.collective=all-to-all workload.size=1GiB");
    let runs = [
        ("a ring all-reduce of 64 MiB on 1024", ring.clone()),
        ("the same, ten times", format!("{ring} workload.count=10")),
        ("a SimAI workload of 120 layers on 1024", format!("workload.path={}", write_layers(120)?)),
        ("the same, with 1200 layers", format!("workload.path={}", write_layers(1200)?)),
        ("an all-to-all of 1 GiB on 1024 with 4 ports", format!("{all_to_all} pod.ports=4")),
        (
            "the same through two tiers of SUE, with 1 port",
            format!("{all_to_all} pod.fabric=sue pod.topology=two-tier"),
        ),
        ("1024 experts on 1024 with 4 ports", format!("{POD} pod.ports=4 workload.kind=moe workload.experts=1024")),
        (
            "uniform traffic on 1024 with 4 ports",
            format!("{POD} pod.ports=4 workload.pattern=uniform workload.count=1000000000"),
        ),
        ("a trace of 2 ranks with 300 MB each", format!("pod.accelerators=2 workload.path={}", write_trace()?)),
    ];
    for (job, settings) in runs {
        measure(job, &|| time_run(&settings))?;
    }

    for (accelerators, pods) in [("16,384", 2048), ("131,072", 16_384)] {
        for collective in ["all-reduce", "all-to-all"] {
            let job =
                format!("pod.preset=dgx-h100 cluster.pods={pods} workload.collective={collective} workload.size=8GiB");
            for (condition, settings) in CLUSTER_CONDITIONS {
                let name = format!("an {collective} of 8 GiB on a cluster of {accelerators}, {condition}");
                measure(&name, &|| time_run(format!("{job} {settings}").trim_end()))?;
            }
        }
    }

    let link_down = ["--set", "fault.kind=link-down", "--set", "fault.accelerator=0"];
    let commands: [(&str, &str, &[&str]); 4] = [
        ("a step of Llama 3 405B", "run", &[]),
        ("the same, with ten times the batch", "run", &["--set", "workload.batch=2560"]),
        ("the same step with one link down", "run", &link_down),
        ("the same step on all six fabrics", "compare", &[]),
    ];
    for (job, command, more) in commands {
        measure(job, &|| time_command(FLITWISE, &[&[command, LLAMA, "--threads", "1"], more].concat()))?;
    }
    Ok(())
}

/// Writes a SimAI workload whose layers each compute for 3 ms, and then all-reduce 96 MiB in groups of 8. Returns its
/// path.
fn write_layers(layers: usize) -> Result<String> {
    let path = format!("{}/layers-{layers}.txt", env!("CARGO_TARGET_TMPDIR"));
    let header = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 8 ep: 1 pp: 8 vpp: 1 ga: 1 all_gpus: 1024 \
                  checkpoints: 0 checkpoint_initiates: 0";
    let layer = "block -1 3000000 ALLREDUCE 100663296 0 NONE 0 0 NONE 0 100\n";
    std::fs::write(&path, format!("{header}\n{layers}\n{}", layer.repeat(layers)))?;
    Ok(path)
}

/// Writes a chain of compute nodes for each of two ranks, with 1 kB of text in each node, as captured traces have.
/// Returns the prefix of the files.
fn write_trace() -> Result<String> {
    let prefix = format!("{}/large", env!("CARGO_TARGET_TMPDIR"));
    let name = vec![b'x'; 1000];
    for rank in 0..2 {
        let mut file = BufWriter::new(File::create(format!("{prefix}.{rank}.et"))?);
        for id in 1..=300_000u64 {
            let mut node = Vec::new();
            uint64::encode(ID_FIELD, &id, &mut node);
            uint64::encode(TYPE_FIELD, &COMPUTE_NODE, &mut node);
            uint64::encode(DURATION_FIELD, &1, &mut node);
            if id > 1 {
                uint64::encode(DEPENDENCY_FIELD, &(id - 1), &mut node);
            }
            bytes::encode(NAME_FIELD, &name, &mut node);

            let mut length = Vec::new();
            prost::encode_length_delimiter(node.len(), &mut length)?;
            file.write_all(&length)?;
            file.write_all(&node)?;
        }
        file.flush()?;
    }
    Ok(prefix)
}
