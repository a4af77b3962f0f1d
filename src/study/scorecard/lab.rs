//! Runs the trials that a scorecard asks for, each once.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::exchange::{self, Style};
use super::{Row, SAMPLES, Unit};
use crate::scenario::{Error, Protocol, Scenario, title};
use crate::study::comparison::{EqualHardware, Factor, transaction_size};
use crate::study::experiment::{Experiment, Sources};
use crate::study::figures::{Latency, Operations, Parts};
use crate::study::{Figures, Options, Setting, parallel};
use flitwise_base::units::Time;
use flitwise_simulator::pod::Followed;

pub struct Entrant {
    pub name: String,
    pub protocol: &'static Protocol,
    pub parts: Parts,
    pub settings: Vec<Setting>,
    pub scenario: Value,
    /// Whether its switches compute.
    pub in_network: bool,
    pub assumptions: Vec<String>,
    /// The keys that each kind of hardware sets.
    keys: BTreeMap<Hardware, EqualHardware>,
}

/// What a trial runs on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hardware {
    AsConfigured,
    Equal,
    /// Only one factor is made equal.
    EqualIn(Factor),
}

impl Hardware {
    fn all() -> impl Iterator<Item = Self> {
        [Self::AsConfigured, Self::Equal].into_iter().chain(Factor::ALL.map(Self::EqualIn))
    }

    fn factors(&self) -> &[Factor] {
        match self {
            Self::AsConfigured => &[],
            Self::Equal => &Factor::ALL,
            Self::EqualIn(factor) => std::slice::from_ref(factor),
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Trial {
    /// As `key=value`, parted by spaces.
    keys: String,
    kind: Kind,
    fabric: usize,
    hardware: Hardware,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Plain,
    /// It also finds the share of operations that a later one has passed.
    Reordering,
    /// A program, which finds how long so many bytes take.
    Exchange(Style, u64),
}

pub struct Lab {
    scenario: Scenario,
    pub entrants: Vec<Entrant>,
    pub pod: String,
    pub accelerators: u64,
    /// Of all the ports of an accelerator.
    pub bytes_per_ns: f64,
    pub assumptions: Vec<String>,
    pub warnings: Vec<String>,
    pub fewest_samples: Cell<u64>,
    wanted: RefCell<BTreeSet<Trial>>,
    /// Each with what its kind finds.
    done: BTreeMap<Trial, Result<(Figures, Option<f64>), Error>>,
    was_stopped: bool,
}

/// One fabric's place in the lab.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub lab: &'a Lab,
    fabric: usize,
    hardware: Hardware,
}

impl Lab {
    pub fn new(given: &Scenario, fabrics: &[&str]) -> Result<Self, Error> {
        let own = ["workload.", "mix.", "fault.", "fidelity"];
        let ignored =
            own.iter().filter(|start| given.has(start)).map(|start| format!("`{}`", start.trim_end_matches('.')));
        let ignored = Vec::from_iter(ignored).join(", ");
        let mut warnings = Vec::from_iter(
            (!ignored.is_empty())
                .then(|| format!("the trials bring their own {ignored}, so the scenario's are ignored")),
        );
        let scenario = own.iter().fold(given.clone(), |scenario, start| scenario.without(start));
        // With one port there would be no paths to spread over.
        let has_ports = scenario.has("pod.preset") || scenario.has("pod.links") || scenario.has("pod.topology");
        let scenario = if has_ports { scenario } else { scenario.or(&[("pod.ports", "4")]) };

        // A collective has a use for the keys of software and of in-network compute.
        let rows = scenario.or(&[("workload.collective", "all-reduce"), ("workload.size", "4KiB")]).on_each(fabrics)?;
        let sources = Sources::open(&rows[0], false)?;
        let (mut entrants, mut first, mut refusal) = (Vec::new(), None, None);
        let mut keys = vec![BTreeMap::new(); rows.len()];
        for hardware in Hardware::all() {
            for (all, own) in keys.iter_mut().zip(EqualHardware::of(&rows, &sources, hardware.factors())) {
                all.insert(hardware, own);
            }
        }
        let mut assumptions = Vec::new();
        for (keys, row) in keys.into_iter().zip(rows) {
            let (name, protocol) = (row.name.clone(), row.protocol);
            match Experiment::with(row, &sources, false) {
                Err(error) => {
                    warnings.push(format!("{} is left out: {}", title(&name), error.summary()));
                    refusal.get_or_insert(error);
                }
                Ok(ready) => {
                    warnings.extend(ready.warnings.iter().map(|warning| format!("{}: {warning}", title(&name))));
                    assumptions.extend(ready.assumptions.iter().map(|line| format!("{}: {line}", title(&name))));
                    let (mut scenario, mut settings) = (ready.used(), Setting::all(&ready));
                    settings.retain(|setting| !own.iter().any(|start| setting.key.starts_with(start)));
                    scenario
                        .as_object_mut()
                        .into_iter()
                        .for_each(|tables| tables.retain(|table, _| table != "workload" && table != "fidelity"));
                    let (parts, in_network) = (Parts::of(&ready), ready.settings.switch.in_network == Some(true));
                    entrants.push(Entrant {
                        name,
                        protocol,
                        parts,
                        settings,
                        scenario,
                        in_network,
                        assumptions: ready.assumptions.clone(),
                        keys,
                    });
                    first.get_or_insert(ready);
                }
            }
        }
        let Some(Experiment { scenario: layered, shape, settings, plan, .. }) = first else {
            return Err(refusal.expect("there is a fabric, and it was refused"));
        };
        let ports = plan.wiring.far_ends(0).len() / plan.capabilities.links_per_port;
        let preset = layered.describe_preset().map_or(String::new(), |preset| format!(" of {preset}"));
        let software = settings.software.profile.map_or(String::new(), |profile| format!("; software {profile}"));
        Ok(Self {
            scenario,
            entrants,
            pod: format!(
                "{} accelerators{preset}, each with {ports} x {}{software}",
                shape.accelerators, settings.link.rate
            ),
            accelerators: shape.accelerators.into(),
            bytes_per_ns: ports as f64 * settings.link.rate.0 as f64 / 8e9,
            assumptions,
            warnings,
            fewest_samples: Cell::new(u64::MAX),
            wanted: RefCell::default(),
            done: BTreeMap::new(),
            was_stopped: false,
        })
    }

    /// Whether the user's scenario has the key.
    pub fn has(&self, key: &str) -> bool {
        self.scenario.has(key)
    }

    /// Each sender's part of the samples.
    pub fn samples(&self) -> u64 {
        SAMPLES.div_ceil(self.accelerators)
    }

    /// How many operations of `size` a sender's ports carry in a time.
    pub fn count(&self, size: u64, nanos: f64) -> u64 {
        (self.bytes_per_ns * nanos / size as f64).ceil() as u64
    }

    pub fn seats(&self, hardware: Hardware) -> impl Iterator<Item = Seat<'_>> {
        (0..self.entrants.len()).map(move |fabric| self.seat(fabric, hardware))
    }

    /// A fabric that has the hardware already shares its trials with those as configured.
    pub fn seat(&self, fabric: usize, hardware: Hardware) -> Seat<'_> {
        let hardware = if self.entrants[fabric].keys[&hardware].is_empty() { Hardware::AsConfigured } else { hardware };
        Seat { lab: self, fabric, hardware }
    }

    pub fn row(&self, label: impl Into<String>, unit: Unit, cell: impl Fn(Seat) -> Option<f64>) -> Row {
        Row { label: label.into(), x: None, unit, values: self.seats(Hardware::AsConfigured).map(cell).collect() }
    }

    /// Says whether there were any. `name` is for the observer.
    pub fn run_wanted(&mut self, name: &'static str, options: &Options) -> bool {
        let (wanted, Self { scenario, entrants, .. }) = (Vec::from_iter(self.wanted.take()), &*self);
        let work = |trial: &Trial, options: &Options| trial.run(scenario, &entrants[trial.fabric], options);
        let results = parallel::map(&wanted, options, |_| name, work);
        let goes_on = !results.is_empty();
        self.was_stopped = options.stop.is_requested();
        self.done.extend(wanted.into_iter().zip(results));
        goes_on
    }

    pub fn runs(&self) -> usize {
        self.done.values().flatten().count()
    }

    /// What was refused, and what went wrong.
    pub fn troubles(&self) -> (Vec<String>, Vec<String>) {
        let (mut refusals, mut problems) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
        for (Trial { keys, fabric, .. }, result) in &self.done {
            match result {
                Err(error) => _ = refusals.entry(error.summary()).or_default().insert(*fabric),
                Ok((run, _)) => problems
                    .extend(run.problems.first().map(|problem| format!("{} with {keys}: {problem}", run.title()))),
            }
        }
        problems.extend(self.was_stopped.then(|| "the scorecard was stopped, so it is partial".into()));
        let names = |fabrics: BTreeSet<usize>| {
            Vec::from_iter(fabrics.iter().map(|&own| title(&self.entrants[own].name))).join(", ")
        };
        (refusals.into_iter().map(|(why, fabrics)| format!("{}: {why}", names(fabrics))).collect(), problems)
    }
}

impl Trial {
    fn run(&self, scenario: &Scenario, entrant: &Entrant, options: &Options) -> Result<(Figures, Option<f64>), Error> {
        let (mut whole, mut own) = (scenario.clone(), Scenario::default());
        for (key, value) in
            [("fidelity", "flit")].into_iter().chain(self.keys.split(' ').filter_map(|pair| pair.split_once('=')))
        {
            whole.set(key, value).and_then(|()| own.set(key, value))?;
        }
        let mut layered = whole.layered(Some(&entrant.name))?;
        let transaction = || match self.kind {
            Kind::Exchange(_, size) => Some(size),
            _ => Experiment::new(layered.clone()).ok().as_ref().map(transaction_size),
        };
        entrant.keys[&self.hardware].for_workload(transaction).apply(&mut layered);
        layered.overlay(&own, "the scorecard");
        let (run, found) = if let Kind::Exchange(style, size) = self.kind {
            let execution = Experiment::for_program(layered)?.execute(options, |pe| exchange::play(pe, style, size));
            (execution.run().clone(), execution.results().map(|times| times.iter().copied().fold(0.0, f64::max)))
        } else {
            let mut experiment = Experiment::new(layered)?;
            experiment.plan.followed = (self.kind == Kind::Reordering).then_some(usize::MAX);
            let run = experiment.run(options);
            let reordered = run.0.record.as_ref().map(|record| reordered(&record.gauged.recording.operations));
            (run, reordered)
        };
        Ok((Figures { ports: Vec::new(), record: None, settings: Vec::new(), scenario: Value::Null, ..*run.0 }, found))
    }
}

/// The share that reached their targets after a later one from the same source.
fn reordered(operations: &[Followed]) -> f64 {
    let mut soonest = BTreeMap::new();
    let is_passed = |own: &&Followed| {
        let delivered = own.answer.map_or(Time::NEVER, |(stamp, _)| stamp.delivered);
        let later: &mut Time = soonest.entry((own.source, own.target)).or_insert(Time::NEVER);
        delivered > std::mem::replace(later, delivered.min(*later))
    };
    operations.iter().rev().filter(is_passed).count() as f64 / operations.len().max(1) as f64
}

impl<'a> Seat<'a> {
    pub fn entrant(self) -> &'a Entrant {
        &self.lab.entrants[self.fabric]
    }

    /// On equal hardware, all switches compute if any does.
    pub fn computes_in_network(self) -> bool {
        let is_equal = self.hardware.factors().contains(&Factor::InNetwork);
        self.entrant().in_network || is_equal && self.lab.entrants.iter().any(|own| own.in_network)
    }

    /// `None` if it has not run yet, was refused, or broke a check.
    pub fn trial(self, kind: Kind, keys: &str) -> Option<&'a (Figures, Option<f64>)> {
        let trial = Trial { keys: keys.into(), kind, fabric: self.fabric, hardware: self.hardware };
        let Some(result) = self.lab.done.get(&trial) else {
            self.lab.wanted.borrow_mut().insert(trial);
            return None;
        };
        result.as_ref().ok().filter(|(run, _)| run.problems.is_empty())
    }

    /// A run in which no operation failed.
    pub fn run(self, keys: &str) -> Option<&'a Figures> {
        Some(&self.trial(Kind::Plain, keys)?.0).filter(|run| run.whole.operations.failed == 0)
    }

    /// For a figure of the tail, whose samples the scorecard accounts for.
    pub fn tail(self, of: &Operations) -> Option<Latency> {
        self.lab.fewest_samples.update(|fewest| fewest.min(of.operations.completed));
        of.latency_ns
    }

    /// Of a sender, once the first operation is back.
    pub fn goodput(self, keys: &str) -> Option<f64> {
        let run = self.run(keys)?;
        Some(run.goodput_gbps * run.completion_ns / (run.completion_ns - run.whole.latency_ns?.min))
    }
}
