//! The error of `flow` against `flit` on random scenarios. `docs/reference/validation.md` gives the method.
//!
//!     cargo bench --bench accuracy                  # 1000 scenarios, from seed 50000 on
//!     cargo bench --bench accuracy -- 200 70000     # 200 scenarios, from seed 70000 on

mod common;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use self::common::accuracy::{Trial, trial};
use self::common::scenarios::random_scenario;
use self::common::{Result, is_benchmarking, median};

const SCENARIOS: u64 = 1000;
const FIRST_SEED: u64 = 50_000;
const MAX_TRANSACTIONS: u64 = 1_500_000;
/// One scenario in so many may be this many times as large, so that it has transfers which are many windows long.
const LARGE_EVERY: u64 = 20;
const LARGE_FACTOR: u64 = 8;
/// A noisy link is simulated even while it is idle, so a few scenarios would take hours at `flit`. They are left out.
const PATIENCE: Duration = Duration::from_secs(60);

const CLOSE: f64 = 0.10;
const FAR: f64 = 0.25;

fn main() -> Result<()> {
    if !is_benchmarking() {
        return Ok(());
    }
    let numbers = Vec::from_iter(std::env::args().filter_map(|argument| argument.parse::<u64>().ok()));
    let count = numbers.first().copied().unwrap_or(SCENARIOS);
    let trials = run_trials(numbers.get(1).copied().unwrap_or(FIRST_SEED), count as usize);

    let mut groups = BTreeMap::<String, Vec<Option<f64>>>::new();
    for (scenario, trial) in &trials {
        let mut names = vec!["All".to_owned(), format!("Workload: {}", kind_of(scenario))];
        let error = match trial {
            Trial::Answered { error, method } => {
                names.push(format!("Method: {method}"));
                Some(*error)
            }
            Trial::Refused(_) => None,
        };
        for name in names {
            groups.entry(name).or_default().push(error);
        }
    }

    println!("| Scenarios | Number | Refused | Within 10% | Beyond 25% | Median error | Worst error |");
    println!("|---|---|---|---|---|---|---|");
    for (name, trials) in groups {
        let errors = Vec::from_iter(trials.iter().flatten().copied());
        let Some(worst) = errors.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())) else { continue };
        let close = errors.iter().filter(|error| error.abs() <= CLOSE).count();
        println!(
            "| {name} | {} | {} | {:.1}% | {} | {:.1}% | {:+.0}% |",
            trials.len(),
            trials.len() - errors.len(),
            100.0 * close as f64 / errors.len() as f64,
            errors.iter().filter(|error| error.abs() > FAR).count(),
            100.0 * median(errors.iter().map(|error| error.abs())),
            100.0 * worst
        );
    }
    Ok(())
}

/// Runs the first `count` valid scenarios from a seed on, with one on each core. Prints those that are refused or
/// not close.
fn run_trials(first_seed: u64, count: usize) -> Vec<(String, Trial)> {
    let seeds = Mutex::new(first_seed..);
    let trials = Mutex::new(BTreeMap::new());
    let work = || {
        while trials.lock().expect("no thread panics").len() < count {
            let seed = seeds.lock().expect("no thread panics").next().expect("there is always another seed");
            let factor = if seed.is_multiple_of(LARGE_EVERY) { LARGE_FACTOR } else { 1 };
            let scenario = random_scenario(seed, factor * MAX_TRANSACTIONS);
            if let Some(trial) = trial(&scenario, PATIENCE) {
                match &trial {
                    Trial::Answered { error, .. } if error.abs() > CLOSE => {
                        println!("{:+.0}%: {scenario}", 100.0 * error)
                    }
                    Trial::Answered { .. } => {}
                    Trial::Refused(reason) => println!("refused, {reason}: {scenario}"),
                }
                trials.lock().expect("no thread panics").insert(seed, (scenario, trial));
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, |cores| cores.get()) {
            scope.spawn(work);
        }
    });
    trials.into_inner().expect("no thread panics").into_values().take(count).collect()
}

fn kind_of(scenario: &str) -> &'static str {
    let kinds = [("mix.", "mix"), ("collective=", "collective"), ("=moe", "moe"), ("=transformer", "transformer")];
    kinds.into_iter().find(|(text, _)| scenario.contains(text)).map_or("traffic", |(_, kind)| kind)
}
