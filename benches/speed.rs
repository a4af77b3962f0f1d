//! Simulation speed and memory, against ns-3. `docs/performance.md` gives the method.
//!
//!     cargo bench --bench speed
//!
//! Identical runs differ widely on a shared machine, so the programs take turns and each ratio is the
//! median of the ratios within a round.

mod common;

use common::{Cost, Result, build_baseline, median, run_baseline, run_flitwise};

const ROUNDS: usize = 7;
const FABRICS: [&str; 6] = ["ualink", "ualink-128g", "nvlink", "sue", "eth-x", "ethlink"];
/// Accelerators, and writes from each.
const PODS: [(u32, u32); 2] = [(64, 60_000), (1024, 5_000)];

#[derive(Clone, Copy)]
struct Sample {
    per_second: f64,
    peak_mib: f64,
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let baseline = build_baseline()?;
    let mut rounds = Vec::new();
    for round in 1..=ROUNDS {
        eprintln!("round {round} of {ROUNDS}");
        let ns3 = run_baseline(&baseline)?;
        let mut samples = Vec::new();
        for (accelerators, count) in PODS {
            for fabric in FABRICS {
                samples.push(permutation(fabric, accelerators, count)?);
            }
        }
        rounds.push((ns3, samples));
    }

    let median =
        |figure: &dyn Fn(f64, &[Sample]) -> f64| median(rounds.iter().map(|(ns3, samples)| figure(*ns3, samples)));
    println!("ns-3, 64 hosts: {:.0} packets/s", median(&|ns3, _| ns3));
    for (small, fabric) in FABRICS.into_iter().enumerate() {
        let large = small + FABRICS.len();
        println!(
            "{fabric}, 64 accelerators: {:.0} writes/s, {:.1} times ns-3 (target: 30 or more)",
            median(&|_, samples| samples[small].per_second),
            median(&|ns3, samples| samples[small].per_second / ns3),
        );
        println!(
            "{fabric}, 1024 accelerators: {:.2} times the cost (target: 2.5 or less), {:.0} MiB (target: under 1024)",
            median(&|_, samples| samples[small].per_second / samples[large].per_second),
            median(&|_, samples| samples[large].peak_mib),
        );
    }
    Ok(())
}

fn permutation(fabric: &str, accelerators: u32, count: u32) -> Result<Sample> {
    let settings = format!(
        "fidelity=flit pod.fabric={fabric} pod.accelerators={accelerators} \
         workload.pattern=permutation workload.op=write workload.size=256B workload.count={count}"
    );
    let Cost { seconds, peak_mib } = run_flitwise(None, &settings)?;
    Ok(Sample { per_second: f64::from(accelerators * count) / seconds, peak_mib })
}
