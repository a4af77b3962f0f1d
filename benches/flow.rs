//! The speed and memory of `flow`, and of reading a large trace. `docs/performance.md` gives the method.
//!
//!     cargo bench --bench flow

mod common;

use std::fs::File;
use std::io::{BufWriter, Write};

use common::{Result, build_baseline, median, run_baseline, run_flitwise};
use prost::encoding::{bytes, uint64};

const ROUNDS: usize = 3;
const BASELINE_PACKETS: f64 = 512_000.0;
const POD: &str = "fidelity=flow pod.accelerators=1024";

fn main() -> Result<()> {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let (baseline, ring) =
        (build_baseline()?, "workload.collective=all-reduce workload.algorithm=ring workload.size=64MiB");
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let ns3 = BASELINE_PACKETS / run_baseline(&baseline)?;
        let seconds = |fabric| Ok(run_flitwise(None, &format!("{POD} {ring} pod.fabric={fabric}"))?.seconds);
        rounds.push((ns3, ["ualink", "nvlink"].map(seconds).into_iter().collect::<Result<Vec<f64>>>()?));
    }
    println!("ns-3, 512,000 packets on 64 hosts: {:.1} s", median(rounds.iter().map(|round| round.0)));
    for (index, fabric) in ["ualink", "nvlink"].into_iter().enumerate() {
        println!(
            "{fabric}, ring all-reduce of 64 MiB on 1024: {:.2} s, {:.3} of ns-3 (target: under 0.1)",
            median(rounds.iter().map(|(_, seconds)| seconds[index])),
            median(rounds.iter().map(|(ns3, seconds)| seconds[index] / ns3)),
        );
    }

    let exchange = format!("{POD} pod.ports=4 workload.collective=all-to-all workload.size=1GiB");
    let step = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/llama3-405b.toml");
    let trace = format!("pod.accelerators=2 workload.path={}", write_trace()?);
    for (name, scenario, settings) in [
        ("all-to-all of 1 GiB on 1024 (target: about a minute, under 2048 MiB)", None, &*exchange),
        ("a step of Llama 3 405B (target: the same)", Some(step), "fidelity=flow"),
        ("a trace of 2 ranks with 300 MB each", None, &trace),
    ] {
        let cost = run_flitwise(scenario, settings)?;
        println!("{name}: {:.1} s, {:.0} MiB", cost.seconds, cost.peak_mib);
    }
    Ok(())
}

/// Chains of compute nodes with 1 kB of text each, as captures have. Gives its prefix.
fn write_trace() -> Result<String> {
    let (prefix, text) = (format!("{}/large", env!("CARGO_TARGET_TMPDIR")), vec![b'x'; 1000]);
    for rank in 0..2 {
        let mut file = BufWriter::new(File::create(format!("{prefix}.{rank}.et"))?);
        for id in 1..=300_000u64 {
            let (mut node, mut length) = (Vec::new(), Vec::new());
            let fields = [(1, id), (3, 4), (7, 1), (5, id - 1)];
            fields
                .iter()
                .filter(|(_, value)| *value > 0)
                .for_each(|(field, value)| uint64::encode(*field, value, &mut node));
            bytes::encode(2, &text, &mut node);
            prost::encode_length_delimiter(node.len(), &mut length)?;
            file.write_all(&[length, node].concat())?;
        }
        file.flush()?;
    }
    Ok(prefix)
}
