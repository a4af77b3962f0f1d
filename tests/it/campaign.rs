//! Random scenarios with faults that are aimed at their traffic. `FLITWISE_CAMPAIGN=0..10000` chooses the seeds.
//!
//! Each seed runs three times, and every run must pass every check. The first has no fault, and shows which links are
//! busy and for how long. The second has one fault there, and shows when the pod reacts. The third adds up to three
//! faults around those moments.

mod aiming;
mod scenarios;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use aiming::{Fault, Traffic};
use flitwise::{Options, Run};
use scenarios::{Base, Draw};
use serde_json::Value;

use crate::{at, scenario};

const USUAL_SEEDS: &str = "0..900";

/// The counters of transactions, or of their flits and frames, that a fault has destroyed or has had sent again.
const DAMAGE_COUNTERS: [&str; 8] = [
    "replayed_flits",
    "replayed_frames",
    "flushed_frames",
    "link_down_drops",
    "switch_drops",
    "resent_pdus",
    "reissued_transactions",
    "response_timeouts",
];

/// What the runs of one seed showed.
struct Trial {
    fabric: &'static str,
    topology: &'static str,
    /// The settings of the last run, which has all the faults.
    settings: String,
    coverage: Coverage,
}

/// Counts the seeds in which each thing happened.
#[derive(Debug, Default)]
struct Coverage {
    seeds: usize,
    /// The first fault met traffic.
    hit: usize,
    /// The later faults met traffic too.
    hit_twice: usize,
    /// Both met traffic, and a later fault began before the pod's last reaction to the first.
    overlapped: usize,
    /// Both met traffic, and a later fault began after that.
    hit_after_recovery: usize,
    with_failures: usize,
    with_late_responses: usize,
}

impl Coverage {
    fn add(&mut self, other: &Self) {
        self.seeds += other.seeds;
        self.hit += other.hit;
        self.hit_twice += other.hit_twice;
        self.overlapped += other.overlapped;
        self.hit_after_recovery += other.hit_after_recovery;
        self.with_failures += other.with_failures;
        self.with_late_responses += other.with_late_responses;
    }
}

/// Runs a scenario and gives its JSON too. An error has the settings, and what went wrong.
fn checked_run(settings: &str) -> Result<(Run, Value), String> {
    let explain = |problem: String| format!("{settings}\n{problem}");
    let options = || Options::default().threads(NonZeroUsize::MIN);
    let run = std::panic::catch_unwind(|| flitwise::run(&scenario(settings), &options()));
    let run = run.map_err(|_| explain("it panicked".into()))?.map_err(|refusal| explain(refusal.to_string()))?;
    if !run.problems().is_empty() {
        return Err(explain(run.problems().join("\n")));
    }
    let result = run.to_json();
    if at(&result, "operations.issued") != at(&result, "operations.completed") + at(&result, "operations.failed") {
        return Err(explain("an operation neither completed nor failed".into()));
    }
    Ok((run, result))
}

fn counter(result: &Value, name: &str) -> u64 {
    result["counters"][name].as_u64().unwrap_or(0)
}

/// Says whether the faults that `after` has, and `before` lacks, met traffic: they changed how much was destroyed, sent
/// again or failed.
fn met_traffic(before: &Value, after: &Value) -> bool {
    before["failures"] != after["failures"]
        || DAMAGE_COUNTERS.iter().any(|name| counter(before, name) != counter(after, name))
}

fn with_faults(base: &Base, faults: &[Fault]) -> String {
    let mut settings = base.settings.clone();
    for (number, fault) in (1..).zip(faults) {
        for key in fault.keys.split_whitespace() {
            settings += &format!(" fault.{number}.{key}");
        }
    }
    settings
}

fn try_seed(seed: u64) -> Result<Trial, String> {
    let draw = &mut Draw::new(seed);
    let base = Base::draw(seed, draw);
    let (run, without_faults) = checked_run(&base.settings)?;
    let traffic = Traffic::of(&run, &without_faults);

    let mut faults = vec![traffic.first_fault(&base, draw)];
    let (_, with_first) = checked_run(&with_faults(&base, &faults))?;

    for _ in 0..draw.pick(&[1, 1, 2, 3]) {
        faults.push(traffic.later_fault(&base, &faults, &with_first, draw));
    }
    let settings = with_faults(&base, &faults);
    let (_, with_all) = checked_run(&settings)?;

    let hit = met_traffic(&without_faults, &with_first);
    let hit_twice = hit && met_traffic(&with_first, &with_all);
    let events = with_first["faults"][0]["events"].as_array().unwrap();
    let last_reaction_ns = events.iter().map(|event| at(event, "last_ns") as u64).max().unwrap_or(0);
    let coverage = Coverage {
        seeds: 1,
        hit: hit.into(),
        hit_twice: hit_twice.into(),
        overlapped: (hit_twice && faults[1..].iter().any(|fault| fault.at_ns <= last_reaction_ns)).into(),
        hit_after_recovery: (hit_twice && faults[1..].iter().all(|fault| fault.at_ns > last_reaction_ns)).into(),
        with_failures: (at(&with_all, "operations.failed") > 0.0).into(),
        with_late_responses: (counter(&with_all, "late_responses") > 0).into(),
    };
    Ok(Trial { fabric: base.fabric, topology: base.topology, settings, coverage })
}

/// The settings of a seed's scenario with all its faults.
pub fn settings(seed: u64) -> String {
    try_seed(seed).unwrap_or_else(|problem| panic!("{problem}")).settings
}

/// Shares the seeds among the processors. It prints each seed that fails, and leaves it out of the result.
fn try_seeds(seeds: std::ops::Range<u64>) -> Vec<Trial> {
    let seeds = Mutex::new(seeds);
    let next_seed = || seeds.lock().unwrap().next();
    let work = || {
        let mut trials = Vec::new();
        while let Some(seed) = next_seed() {
            match try_seed(seed) {
                Ok(trial) => trials.push(trial),
                Err(problem) => println!("FLITWISE_CAMPAIGN={seed}..{}\n{problem}\n", seed + 1),
            }
        }
        trials
    };
    std::thread::scope(|scope| {
        let processors = std::thread::available_parallelism().unwrap().get();
        let workers = Vec::from_iter((0..processors).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}

#[test]
fn no_fault_makes_a_fabric_hang_or_lose_duplicate_or_corrupt_in_silence() {
    let seeds = std::env::var("FLITWISE_CAMPAIGN").unwrap_or(USUAL_SEEDS.into());
    let (first, end) = seeds.split_once("..").expect("write FLITWISE_CAMPAIGN=FIRST..END");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let trials = try_seeds(seeds.clone());

    let mut total = Coverage::default();
    let mut by_pod = BTreeMap::<_, Coverage>::new();
    for trial in &trials {
        total.add(&trial.coverage);
        by_pod.entry((trial.fabric, trial.topology)).or_default().add(&trial.coverage);
    }
    for ((fabric, topology), coverage) in &by_pod {
        println!("{fabric}, {topology}: {coverage:?}");
    }
    println!("in all: {total:?}");
    assert_eq!(total.seeds, seeds.count(), "the seeds above failed");

    // A few seeds, such as one that is run again, say nothing of the campaign's aim.
    if total.seeds >= 600 {
        // UALink has no second tier.
        assert_eq!(by_pod.len(), 6 * 4 - 2);
        for (pod, coverage) in &by_pod {
            assert!(coverage.hit > coverage.seeds / 2 && coverage.overlapped > coverage.seeds / 5, "{pod:?}");
        }
        assert!(total.hit_after_recovery > total.seeds / 50 && total.with_late_responses > total.seeds / 100);
        assert!((total.seeds / 5..total.seeds * 4 / 5).contains(&total.with_failures));
    }
}

/// This keeps `met_traffic` honest: merely having a fault changes how a link is simulated.
#[test]
fn a_fault_that_comes_after_the_traffic_does_not_count_as_having_met_it() {
    for seed in 0..60 {
        let base = Base::draw(seed, &mut Draw::new(seed));
        let (_, before) = checked_run(&base.settings).unwrap();
        let fault = "fault.kind=link-down fault.accelerator=0 fault.at=1s";
        let (_, after) = checked_run(&format!("{} {fault}", base.settings)).unwrap();
        assert!(!met_traffic(&before, &after), "{}", base.settings);
    }
}
