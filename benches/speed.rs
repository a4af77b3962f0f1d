//! Simulation speed and memory, against ns-3. `docs/performance.md` gives the method.
//!
//!     cargo bench
//!
//! Identical runs differ widely on a shared machine, so the programs take turns and each ratio is the
//! median of the ratios within a round.

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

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
                samples.push(run_flitwise(fabric, accelerators, count)?);
            }
        }
        rounds.push((ns3, samples));
    }

    let median = |figure: &dyn Fn(f64, &[Sample]) -> f64| {
        let mut figures: Vec<f64> = rounds.iter().map(|(ns3, samples)| figure(*ns3, samples)).collect();
        figures.sort_by(f64::total_cmp);
        figures[ROUNDS / 2]
    };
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

fn build_baseline() -> Result<String> {
    let program = format!("{}/ns3-star", env!("CARGO_TARGET_TMPDIR"));
    let status = Command::new("g++")
        .args(["-O2", "-std=c++17", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/ns3-star.cc"), "-o", &program])
        .args(["-lns3-core", "-lns3-network", "-lns3-internet", "-lns3-point-to-point"])
        .status();
    match status {
        Ok(status) if status.success() => Ok(program),
        _ => Err("cannot build the baseline: install g++ and ns-3 (on Debian, libns3-dev)".into()),
    }
}

/// Packets a second, by its own clock, which leaves out its set-up.
fn run_baseline(program: &str) -> Result<f64> {
    let output = String::from_utf8(Command::new(program).args(["--n=64", "--packets=256000"]).output()?.stdout)?;
    Ok(output.split_once("pkt_per_s=").ok_or("the baseline printed no rate")?.1.trim().parse()?)
}

/// Times the whole command, set-up included.
fn run_flitwise(fabric: &str, accelerators: u32, count: u32) -> Result<Sample> {
    let settings = format!(
        "fidelity=flit pod.fabric={fabric} pod.accelerators={accelerators} \
         workload.pattern=permutation workload.op=write workload.size=256B workload.count={count}"
    );
    let start = Instant::now();
    let mut child = Command::new(env!("CARGO_BIN_EXE_flitwise"))
        .args(["run", "--threads", "1"])
        .args(settings.split(' ').flat_map(|setting| ["--set", setting]))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let mut peak_mib = f64::NAN;
    let status = loop {
        peak_mib = peak_memory(child.id()).unwrap_or(peak_mib);
        match child.try_wait()? {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    if !status.success() {
        return Err(format!("{settings}: {status}").into());
    }
    Ok(Sample { per_second: f64::from(accelerators * count) / start.elapsed().as_secs_f64(), peak_mib })
}

/// The high-water mark of resident memory in MiB, on Linux.
fn peak_memory(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}
