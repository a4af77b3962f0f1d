//! What the benchmarks share: the ns-3 baseline, and the timing of a whole command.

#![allow(dead_code, reason = "each benchmark uses only a part of this module")]

pub mod accuracy;
pub mod scenarios;

use std::error::Error;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The command that Cargo has built for this benchmark.
pub const FLITWISE: &str = env!("CARGO_BIN_EXE_flitwise");

/// How often a command's memory is read. Reading it more often would take time from a run that uses all cores.
const MEMORY_INTERVAL: Duration = Duration::from_millis(20);

/// What one run of a command took.
#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub peak_mib: f64,
}

/// Says whether `cargo bench` started this program. `cargo test --all-targets` starts it too, and wants no figures.
pub fn is_benchmarking() -> bool {
    std::env::args().any(|argument| argument == "--bench")
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The ns-3 program that our speed is compared with.
pub struct Ns3(String);

impl Ns3 {
    pub fn build() -> Result<Self> {
        let program = format!("{}/ns3-star", env!("CARGO_TARGET_TMPDIR"));
        let status = Command::new("g++")
            .args(["-O2", "-std=c++17", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/ns3-star.cc"), "-o", &program])
            .args(["-lns3-core", "-lns3-network", "-lns3-internet", "-lns3-point-to-point"])
            .status();
        match status {
            Ok(status) if status.success() => Ok(Self(program)),
            _ => Err("cannot build the baseline: install g++ and ns-3 (on Debian, libns3-dev)".into()),
        }
    }

    /// Runs the program, and returns the rate that it reports, which leaves out its set-up.
    pub fn packets_per_second(&self) -> Result<f64> {
        let output = Command::new(&self.0).args(["--n=64", "--packets=256000"]).output()?;
        let text = String::from_utf8(output.stdout)?;
        let (_, rate) = text.split_once("pkt_per_s=").ok_or("the baseline printed no rate")?;
        Ok(rate.trim().parse()?)
    }
}

/// The seconds that ns-3 takes for a fixed number of packets. The times of jobs are also given as multiples of this, B.
pub struct Baseline(f64);

impl Baseline {
    const PACKETS: f64 = 512_000.0;
    const ROUNDS: usize = 3;

    pub fn measure() -> Result<Self> {
        let seconds = Self::PACKETS / Ns3::build()?.packets_per_second()?;
        println!("ns-3 takes {seconds:.1} s for {} packets, which is B", Self::PACKETS);
        Ok(Self(seconds))
    }

    /// Times a job several times, and prints the medians of its time and its memory.
    pub fn report(&self, job: &str, time: &dyn Fn() -> Result<Cost>) -> Result<()> {
        let costs = (0..Self::ROUNDS).map(|_| time()).collect::<Result<Vec<Cost>>>()?;
        let seconds = median(costs.iter().map(|cost| cost.seconds));
        let peak_mib = median(costs.iter().map(|cost| cost.peak_mib));
        println!("{job}: {seconds:.2} s, {:.3} B, {peak_mib:.0} MiB", seconds / self.0);
        Ok(())
    }
}

/// Returns the arguments of `flitwise run` for some `key=value` pairs, which are separated by spaces.
pub fn run_arguments<'a>(threads: &'a str, settings: &'a str) -> Vec<&'a str> {
    let mut arguments = vec!["run", "--threads", threads];
    for setting in settings.split_whitespace() {
        arguments.extend(["--set", setting]);
    }
    arguments
}

/// Times `flitwise run` on one thread.
pub fn time_run(settings: &str) -> Result<Cost> {
    time_command(FLITWISE, &run_arguments("1", settings))
}

/// Times a whole command, with its set-up.
pub fn time_command(program: &str, arguments: &[&str]) -> Result<Cost> {
    let start = Instant::now();
    let mut child = Command::new(program).args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let process = child.id();
    let (is_running, has_ended) = mpsc::channel::<()>();
    let watcher = std::thread::spawn(move || {
        let mut peak_mib = f64::NAN;
        while has_ended.recv_timeout(MEMORY_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            peak_mib = peak_memory(process).unwrap_or(peak_mib);
        }
        peak_mib
    });
    let status = child.wait()?;
    let seconds = start.elapsed().as_secs_f64();
    drop(is_running);
    let peak_mib = watcher.join().map_err(|_| "cannot watch the memory")?;
    if !status.success() {
        return Err(format!("{}: {status}", arguments.join(" ")).into());
    }
    Ok(Cost { seconds, peak_mib })
}

/// Reads the high-water mark of a process's resident memory in MiB, on Linux.
fn peak_memory(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let (_, rest) = status.split_once("VmHWM:")?;
    let kib: f64 = rest.split_whitespace().next()?.parse().ok()?;
    Some(kib / 1024.0)
}
