//! Random scenarios with faults that are aimed at their traffic. `cargo test` runs a sample of the seeds, and an
//! ignored test runs the rest. `FLITWISE_CAMPAIGN=0..10000` replaces the sample with other seeds.
//!
//! Each seed needs three runs, and none of them may report a problem. The first has no fault, and shows which links are
//! busy and for how long. The second has one fault on a busy link, and shows when the pod reacts. The third adds up to
//! three faults around those moments. To save time, consecutive seeds share the first two runs.

mod aiming;
mod scenarios;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use aiming::{Fault, Traffic};
use flitwise::{Options, Run, Scenario};
use scenarios::{Base, Draw};
use serde_json::Value;

use crate::{at, scenario};

const SAMPLE_SEEDS: Range<u64> = 0..640;
const REMAINING_SEEDS: Range<u64> = SAMPLE_SEEDS.end..2400;
/// The number of consecutive seeds that share a scenario and a first fault, and differ only in their later faults.
const SEEDS_PER_SCENARIO: u64 = 8;

/// The counters of transactions, flits and frames that a fault has destroyed or caused to be retransmitted.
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

/// The outcome of one seed.
struct Trial {
    fabric: &'static str,
    topology: &'static str,
    /// The settings of the last run, which has all the faults.
    settings: String,
    coverage: Coverage,
    /// The counters of the last run.
    counters: Value,
}

/// Counts the seeds that reached each situation, to show that the campaign exercises recovery.
#[derive(Debug, Default)]
struct Coverage {
    seeds: usize,
    /// The first fault affected traffic.
    hit: usize,
    /// The later faults affected traffic too.
    hit_twice: usize,
    /// Both affected traffic, and a later fault began before the pod's last reaction to the first fault.
    overlapped: usize,
    /// Both affected traffic, and every later fault began after the pod's last reaction to the first fault.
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

/// A scenario, and the `key=value` pairs that reproduce it.
#[derive(Clone)]
struct Case {
    scenario: Scenario,
    settings: String,
}

impl Case {
    fn new(settings: &str) -> Self {
        Self { scenario: scenario(settings), settings: settings.into() }
    }

    fn add_fault(&mut self, number: usize, keys: &str) {
        for (key, value) in keys.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
            let key = format!("fault.{number}.{key}");
            self.scenario.set(&key, value).unwrap();
            self.settings += &format!(" {key}={value}");
        }
    }

    /// Runs the scenario, and returns the run and its JSON. An error holds the settings and what went wrong.
    fn run(&self) -> Result<(Run, Value), String> {
        let explain = |problem: String| format!("{}\n{problem}", self.settings);
        let options = || Options::default().threads(NonZeroUsize::MIN);
        let run = catch_unwind(AssertUnwindSafe(|| flitwise::run(&self.scenario, &options())));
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
}

/// Reads a counter that only some fabrics have. The campaign checks that each of `DAMAGE_COUNTERS` exists.
fn counter_or_zero(result: &Value, name: &str) -> u64 {
    result["counters"][name].as_u64().unwrap_or(0)
}

/// Returns whether the additional faults of the run `after` affected traffic, which means that they changed how much
/// was destroyed, retransmitted or failed.
fn affected_traffic(before: &Value, after: &Value) -> bool {
    before["failures"] != after["failures"]
        || DAMAGE_COUNTERS.iter().any(|name| counter_or_zero(before, name) != counter_or_zero(after, name))
}

/// A scenario with its first fault, and the outcome of its runs without and with that fault.
struct SingleFaultRun {
    base: Base,
    traffic: Traffic,
    fault: Fault,
    case: Case,
    result: Value,
    affected_traffic: bool,
}

impl SingleFaultRun {
    fn draw(number: u64) -> Result<Self, String> {
        let draw = &mut Draw::new(number);
        let base = Base::draw(number, draw);
        let mut case = Case::new(&base.settings);
        let (run, without_faults) = case.run()?;
        let traffic = Traffic::of(&run, &without_faults);

        let fault = traffic.first_fault(&base, draw);
        case.add_fault(1, &fault.keys);
        let (_, result) = case.run()?;
        let affected_traffic = affected_traffic(&without_faults, &result);
        Ok(Self { base, traffic, fault, case, result, affected_traffic })
    }

    /// Adds the later faults of a seed, and runs the scenario with them all.
    fn try_seed(&self, seed: u64) -> Result<Trial, String> {
        // The seed is inverted so that these draws differ from those that made the scenario.
        let draw = &mut Draw::new(!seed);
        let mut case = self.case.clone();
        let mut faults = vec![self.fault.clone()];
        for _ in 0..draw.pick(&[1, 1, 2, 3]) {
            let fault = self.traffic.later_fault(&self.base, &faults, &self.result, draw);
            case.add_fault(faults.len() + 1, &fault.keys);
            faults.push(fault);
        }
        let (_, result) = case.run()?;

        let hit_twice = self.affected_traffic && affected_traffic(&self.result, &result);
        let events = self.result["faults"][0]["events"].as_array().unwrap();
        let last_reaction_ns = events.iter().map(|event| at(event, "last_ns") as u64).max().unwrap_or(0);
        let overlaps = faults[1..].iter().any(|fault| fault.at_ns <= last_reaction_ns);
        let coverage = Coverage {
            seeds: 1,
            hit: self.affected_traffic.into(),
            hit_twice: hit_twice.into(),
            overlapped: (hit_twice && overlaps).into(),
            hit_after_recovery: (hit_twice && !overlaps).into(),
            with_failures: (at(&result, "operations.failed") > 0.0).into(),
            with_late_responses: (counter_or_zero(&result, "late_responses") > 0).into(),
        };
        Ok(Trial {
            fabric: self.base.fabric,
            topology: self.base.topology,
            settings: case.settings,
            coverage,
            counters: result["counters"].clone(),
        })
    }
}

/// Returns the settings of scenario `number`, with its first fault and the later faults of its first seed.
pub fn settings(number: u64) -> String {
    let trial =
        SingleFaultRun::draw(number).and_then(|single_fault| single_fault.try_seed(number * SEEDS_PER_SCENARIO));
    trial.unwrap_or_else(|problem| panic!("{problem}")).settings
}

/// Runs the seeds on all processors. A seed that fails is printed, and is left out of the returned trials.
fn try_seeds(seeds: &Range<u64>) -> Vec<Trial> {
    let numbers = Mutex::new(seeds.start / SEEDS_PER_SCENARIO..seeds.end.div_ceil(SEEDS_PER_SCENARIO));
    let next_number = || numbers.lock().unwrap().next();
    let work = || {
        let mut trials = Vec::new();
        while let Some(number) = next_number() {
            let single_fault = SingleFaultRun::draw(number);
            let first = number * SEEDS_PER_SCENARIO;
            for seed in (first..first + SEEDS_PER_SCENARIO).filter(|seed| seeds.contains(seed)) {
                match single_fault.as_ref().map_err(String::clone).and_then(|single_fault| single_fault.try_seed(seed))
                {
                    Ok(trial) => trials.push(trial),
                    Err(problem) => println!("FLITWISE_CAMPAIGN={seed}..{}\n{problem}\n", seed + 1),
                }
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

/// The coverage of a campaign, for each fabric and topology and in all.
#[derive(Default)]
struct Summary {
    total: Coverage,
    by_pod: BTreeMap<(&'static str, &'static str), Coverage>,
    /// The names of the counters that some run reported.
    counters: BTreeSet<String>,
}

impl Summary {
    /// Asserts that the seeds reached every kind of pod and every stage of recovery often enough.
    fn assert_coverage(&self) {
        let Self { total, by_pod, counters } = self;
        // There are six fabrics and four topologies, but the two UALink fabrics have no second tier.
        assert_eq!(by_pod.len(), 6 * 4 - 2);
        for name in DAMAGE_COUNTERS {
            assert!(counters.contains(name), "no run reports the counter {name}");
        }
        for (pod, coverage) in by_pod {
            assert!(coverage.overlapped > coverage.seeds / 8, "{pod:?}");
        }
        assert!(total.hit > total.seeds * 3 / 4);
        assert!(total.overlapped > total.seeds * 2 / 5);
        assert!(total.hit_after_recovery > total.seeds / 50);
        assert!(total.with_late_responses > total.seeds / 100);
        assert!((total.seeds / 5..total.seeds * 9 / 10).contains(&total.with_failures));
    }
}

/// Runs the seeds, prints their coverage, and asserts that none of them failed.
fn run_campaign(seeds: Range<u64>) -> Summary {
    let mut summary = Summary::default();
    for trial in try_seeds(&seeds) {
        summary.total.add(&trial.coverage);
        summary.by_pod.entry((trial.fabric, trial.topology)).or_default().add(&trial.coverage);
        summary.counters.extend(trial.counters.as_object().unwrap().keys().cloned());
    }
    for ((fabric, topology), coverage) in &summary.by_pod {
        println!("{fabric}, {topology}: {coverage:?}");
    }
    println!("in all: {:?}", summary.total);
    assert_eq!(summary.total.seeds, seeds.count(), "the seeds above failed");
    summary
}

#[test]
fn no_fault_makes_a_fabric_hang_or_silently_lose_duplicate_or_corrupt_data() {
    let Ok(seeds) = std::env::var("FLITWISE_CAMPAIGN") else {
        run_campaign(SAMPLE_SEEDS).assert_coverage();
        return;
    };
    let (first, end) = seeds.split_once("..").expect("write FLITWISE_CAMPAIGN=FIRST..END");
    let summary = run_campaign(first.parse().unwrap()..end.parse().unwrap());
    // Coverage means nothing for a few seeds, such as a single seed that is rerun to debug it.
    if summary.total.seeds >= 2000 {
        summary.assert_coverage();
    }
}

#[test]
#[ignore = "slow: the seeds beyond the sample"]
fn the_remaining_seeds_find_no_harmful_fault_either() {
    run_campaign(REMAINING_SEEDS).assert_coverage();
}

/// Merely configuring a fault changes how a link is simulated, and `affected_traffic` must not count that change.
#[test]
fn a_fault_that_comes_after_the_traffic_does_not_count_as_affecting_it() {
    for seed in 0..60 {
        let base = Base::draw(seed, &mut Draw::new(seed));
        let mut case = Case::new(&base.settings);
        let (_, before) = case.run().unwrap();
        case.add_fault(1, "kind=link-down accelerator=0 at=1s");
        let (_, after) = case.run().unwrap();
        assert!(!affected_traffic(&before, &after), "{}", base.settings);
    }
}
