//! The speed and memory of `flow`, and of reading a large trace. `docs/reference/performance.md` gives the method.
//!
//!     cargo bench --bench flow

mod common;

use std::fs::File;
use std::io::{BufWriter, Write};

use prost::encoding::{bytes, uint64};

use self::common::{Cost, FLITWISE, Result, is_benchmarking, median, time_command, time_run};

const ROUNDS: usize = 3;
const POD: &str = "fidelity=flow pod.accelerators=1024";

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
    for fabric in ["ualink", "nvlink"] {
        let ring = format!("{POD} pod.fabric={fabric} workload.algorithm=ring workload.size=64MiB");
        let costs = (0..ROUNDS).map(|_| time_run(&ring)).collect::<Result<Vec<Cost>>>()?;
        let seconds = median(costs.iter().map(|cost| cost.seconds));
        print_cost(&format!("a ring all-reduce of 64 MiB on 1024, {fabric}"), Cost { seconds, ..costs[0] });
    }

    let all_to_all = format!("{POD} pod.ports=4 workload.collective=all-to-all workload.size=1GiB");
    print_cost("an all-to-all of 1 GiB on 1024", time_run(&all_to_all)?);

    let llama = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/llama3-405b.toml");
    print_cost("a step of Llama 3 405B", time_command(FLITWISE, &["run", llama, "--set", "fidelity=flow"])?);

    let trace = format!("pod.accelerators=2 workload.path={}", write_trace()?);
    print_cost("a trace of 2 ranks with 300 MB each", time_run(&trace)?);
    Ok(())
}

fn print_cost(job: &str, cost: Cost) {
    println!("{job}: {:.1} s, {:.0} MiB", cost.seconds, cost.peak_mib);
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
