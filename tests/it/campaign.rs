//! Random scenarios with faults that are aimed at their traffic. `FLITWISE_CAMPAIGN=0..10000` chooses the seeds.
//!
//! A seed rests on three runs, each of which must pass every check. The first has no fault, and shows which links are
//! busy and for how long. The second has one fault there, and shows when the pod reacts. The third adds up to three
//! faults around those moments. To save time, a few seeds in a row share the first two runs.

mod aiming;
mod scenarios;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use aiming::{Fault, Traffic};
use flitwise::{Options, Run, Scenario};
use scenarios::{Base, Draw};
use serde_json::Value;

use crate::{at, scenario};

const USUAL_SEEDS: &str = "0..2400";
/// So many seeds in a row have the same scenario and first fault, and differ in their later faults.
const SEEDS_PER_OPENING: u64 = 8;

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

/// A scenario, with the `key=value` pairs that make it.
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

    /// Gives the run and its JSON. An error has the settings, and what went wrong.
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

fn counter(result: &Value, name: &str) -> u64 {
    result["counters"][name].as_u64().unwrap_or(0)
}

/// Says whether the faults that `after` has, and `before` lacks, met traffic: they changed how much was destroyed, sent
/// again or failed.
fn met_traffic(before: &Value, after: &Value) -> bool {
    before["failures"] != after["failures"]
        || DAMAGE_COUNTERS.iter().any(|name| counter(before, name) != counter(after, name))
}

/// A scenario with its first fault, and what its runs without and with that fault showed.
struct Opening {
    base: Base,
    traffic: Traffic,
    fault: Fault,
    case: Case,
    result: Value,
    met_traffic: bool,
}

impl Opening {
    fn draw(number: u64) -> Result<Self, String> {
        let draw = &mut Draw::new(number);
        let base = Base::draw(number, draw);
        let mut case = Case::new(&base.settings);
        let (run, without_faults) = case.run()?;
        let traffic = Traffic::of(&run, &without_faults);

        let fault = traffic.first_fault(&base, draw);
        case.add_fault(1, &fault.keys);
        let (_, result) = case.run()?;
        let met_traffic = met_traffic(&without_faults, &result);
        Ok(Self { base, traffic, fault, case, result, met_traffic })
    }

    /// Adds the later faults of a seed, and runs the scenario with them all.
    fn try_seed(&self, seed: u64) -> Result<Trial, String> {
        // The seed is inverted so that these draws are not those of an opening.
        let draw = &mut Draw::new(!seed);
        let mut case = self.case.clone();
        let mut faults = vec![self.fault.clone()];
        for _ in 0..draw.pick(&[1, 1, 2, 3]) {
            let fault = self.traffic.later_fault(&self.base, &faults, &self.result, draw);
            case.add_fault(faults.len() + 1, &fault.keys);
            faults.push(fault);
        }
        let (_, result) = case.run()?;

        let hit_twice = self.met_traffic && met_traffic(&self.result, &result);
        let events = self.result["faults"][0]["events"].as_array().unwrap();
        let last_reaction_ns = events.iter().map(|event| at(event, "last_ns") as u64).max().unwrap_or(0);
        let overlaps = faults[1..].iter().any(|fault| fault.at_ns <= last_reaction_ns);
        let coverage = Coverage {
            seeds: 1,
            hit: self.met_traffic.into(),
            hit_twice: hit_twice.into(),
            overlapped: (hit_twice && overlaps).into(),
            hit_after_recovery: (hit_twice && !overlaps).into(),
            with_failures: (at(&result, "operations.failed") > 0.0).into(),
            with_late_responses: (counter(&result, "late_responses") > 0).into(),
        };
        Ok(Trial { fabric: self.base.fabric, topology: self.base.topology, settings: case.settings, coverage })
    }
}

/// The settings of an opening's scenario, with the later faults of its first seed.
pub fn settings(number: u64) -> String {
    let trial = Opening::draw(number).and_then(|opening| opening.try_seed(number * SEEDS_PER_OPENING));
    trial.unwrap_or_else(|problem| panic!("{problem}")).settings
}

/// Shares the seeds among the processors. It prints each seed that fails, and leaves it out of the result.
fn try_seeds(seeds: &Range<u64>) -> Vec<Trial> {
    let numbers = Mutex::new(seeds.start / SEEDS_PER_OPENING..seeds.end.div_ceil(SEEDS_PER_OPENING));
    let next_number = || numbers.lock().unwrap().next();
    let work = || {
        let mut trials = Vec::new();
        while let Some(number) = next_number() {
            let opening = Opening::draw(number);
            let first = number * SEEDS_PER_OPENING;
            for seed in (first..first + SEEDS_PER_OPENING).filter(|seed| seeds.contains(seed)) {
                match opening.as_ref().map_err(String::clone).and_then(|opening| opening.try_seed(seed)) {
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

#[test]
fn no_fault_makes_a_fabric_hang_or_lose_duplicate_or_corrupt_in_silence() {
    let seeds = std::env::var("FLITWISE_CAMPAIGN").unwrap_or(USUAL_SEEDS.into());
    let (first, end) = seeds.split_once("..").expect("write FLITWISE_CAMPAIGN=FIRST..END");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let trials = try_seeds(&seeds);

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
    if total.seeds >= 2000 {
        // UALink has no second tier.
        assert_eq!(by_pod.len(), 6 * 4 - 2);
        for (pod, coverage) in &by_pod {
            assert!(coverage.overlapped > coverage.seeds / 8, "{pod:?}");
        }
        assert!(total.hit > total.seeds * 3 / 4 && total.overlapped > total.seeds * 2 / 5);
        assert!(total.hit_after_recovery > total.seeds / 50 && total.with_late_responses > total.seeds / 100);
        assert!((total.seeds / 5..total.seeds * 9 / 10).contains(&total.with_failures));
    }
}

/// This keeps `met_traffic` honest: merely having a fault changes how a link is simulated.
#[test]
fn a_fault_that_comes_after_the_traffic_does_not_count_as_having_met_it() {
    for seed in 0..60 {
        let base = Base::draw(seed, &mut Draw::new(seed));
        let mut case = Case::new(&base.settings);
        let (_, before) = case.run().unwrap();
        case.add_fault(1, "kind=link-down accelerator=0 at=1s");
        let (_, after) = case.run().unwrap();
        assert!(!met_traffic(&before, &after), "{}", base.settings);
    }
}
