//! Runs the trials that a scorecard asks for, and runs each only once.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::support::text::list;
use flitwise_base::topology::NodeId;
use flitwise_base::units::{BitRate, Time};
use flitwise_cluster::keys::PODS;
use flitwise_protocol::hardware::switch;
use flitwise_simulator::fabrics::Protocol;
use flitwise_simulator::pod::TracedOperation;
use serde_json::Value;

use super::exchange::{ExchangeStyle, exchange};
use super::table::{Row, SAMPLES, Unit};
use crate::scenario::{Error, FabricScenario, Scenario, title};
use crate::study::comparison::{EqualHardware, Factor, LINK_DELAYS_STAY, transaction_size};
use crate::study::experiment::{Experiment, Sources};
use crate::study::figures::{HardwareFigures, Latency, Operations, describe_link_classes};
use crate::study::{Figures, Options, Setting, parallel};

/// The prefixes of the keys that each trial sets for itself.
const TRIAL_KEYS: [&str; 4] = ["workload.", "mix.", "fault.", "fidelity"];

/// One of the fabrics that a scorecard compares.
pub struct Candidate {
    pub name: String,
    pub protocol: Protocol,
    pub parts: HardwareFigures,
    pub settings: Vec<Setting>,
    pub scenario: Value,
    /// Whether its switches do in-network compute.
    pub in_network: bool,
    pub assumptions: Vec<String>,
    /// The keys that must be overridden to give this fabric each kind of hardware.
    overrides: BTreeMap<Hardware, EqualHardware>,
}

impl Candidate {
    fn new(experiment: &Experiment, overrides: BTreeMap<Hardware, EqualHardware>) -> Self {
        let mut settings = experiment.settings();
        settings.retain(|setting| !TRIAL_KEYS.iter().any(|prefix| setting.key.starts_with(prefix)));
        let mut scenario = experiment.resolved_scenario();
        if let Some(tables) = scenario.as_object_mut() {
            tables.retain(|table, _| table != "workload" && table != "fidelity");
        }
        Self {
            name: experiment.scenario.name.clone(),
            protocol: experiment.scenario.protocol,
            parts: HardwareFigures::of(experiment),
            settings,
            scenario,
            in_network: experiment.value(&switch::IN_NETWORK) == Some(true),
            assumptions: experiment.assumptions.clone(),
            overrides,
        }
    }
}

/// The hardware on which a trial runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hardware {
    AsConfigured,
    /// Every factor of the hardware is made equal for all fabrics.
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

/// One simulation on one fabric.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Trial {
    /// The trial's own settings, each written `key=value`, with spaces between them.
    keys: String,
    kind: TrialKind,
    /// The fabric's index among the candidates.
    fabric: usize,
    hardware: Hardware,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TrialKind {
    Plain,
    /// The trial also measures the share of operations that a later operation overtook.
    Reordering,
    /// The trial is a program that measures how many nanoseconds an exchange of this many bytes takes.
    Exchange(ExchangeStyle, u64),
}

pub struct TrialResult {
    pub figures: Figures,
    /// The value that the trial's [`TrialKind`] measures, if it measures one.
    pub measurement: Option<f64>,
}

/// Runs trials on demand, and keeps their results.
///
/// Ask for results through a [`FabricHandle`]. A trial that has not run yet gives `None`, and is noted as wanted. Call
/// [`run_wanted`](Self::run_wanted) to run all of those together, and then ask again.
pub struct TrialRunner {
    /// The user's scenario, without the keys that the trials set.
    scenario: Scenario,
    pub candidates: Vec<Candidate>,
    /// A line that describes the pod.
    pub pod: String,
    pub accelerators: u64,
    /// The total rate of one accelerator's ports.
    pub bytes_per_ns: f64,
    pub assumptions: Vec<String>,
    pub warnings: Vec<String>,
    /// The smallest number of operations over which any tail latency has been taken.
    pub min_tail_samples: Cell<u64>,
    wanted: RefCell<BTreeSet<Trial>>,
    done: BTreeMap<Trial, Result<TrialResult, Error>>,
    was_stopped: bool,
}

/// Gives access to the trials of one fabric on one kind of hardware.
#[derive(Clone, Copy)]
pub struct FabricHandle<'a> {
    pub runner: &'a TrialRunner,
    fabric: usize,
    hardware: Hardware,
}

impl TrialRunner {
    /// Prepares the fabrics for trials. A fabric that rejects the scenario is left out with a warning, unless all do.
    pub fn new(given: &Scenario, fabrics: &[&str]) -> Result<Self, Error> {
        let mut warnings = Vec::new();
        let mut scenario = given.clone();
        let mut ignored = Vec::new();
        for prefix in TRIAL_KEYS {
            if given.has(prefix) {
                ignored.push(format!("`{}`", prefix.trim_end_matches('.')));
            }
            scenario = scenario.without(prefix);
        }
        if !ignored.is_empty() {
            warnings.push(format!("the trials bring their own {}, so the scenario's are ignored", ignored.join(", ")));
        }
        // With one port there would be no paths to balance the load over.
        let has_ports = scenario.has("pod.preset") || scenario.has("pod.links") || scenario.has("pod.topology");
        let scenario = if has_ports { scenario } else { scenario.or(&[("pod.ports", "4")]) };

        // The workload is a collective, so that the keys of software and of in-network compute are not dropped as
        // unused.
        let per_fabric =
            scenario.or(&[("workload.collective", "all-reduce"), ("workload.size", "4KiB")]).for_fabrics(fabrics)?;
        if per_fabric[0].given(&PODS).is_some_and(|pods| pods > 1) {
            let error =
                PODS.error("a scorecard is of one pod", "remove it, or use `compare` with a workload of your own");
            return Err(per_fabric[0].locate(error));
        }
        let sources = Sources::open(&per_fabric[0])?;
        let overrides = hardware_overrides(&per_fabric, &sources);
        let mut candidates = Vec::new();
        let mut assumptions = Vec::new();
        let mut first_experiment = None;
        let mut first_error = None;
        for (fabric_scenario, overrides) in per_fabric.into_iter().zip(overrides) {
            let fabric = title(&fabric_scenario.name).to_owned();
            match Experiment::with(fabric_scenario, &sources) {
                Ok(experiment) => {
                    warnings.extend(experiment.warnings.iter().map(|warning| format!("{fabric}: {warning}")));
                    assumptions.extend(experiment.assumptions.iter().map(|line| format!("{fabric}: {line}")));
                    candidates.push(Candidate::new(&experiment, overrides));
                    first_experiment.get_or_insert(experiment);
                }
                Err(error) => {
                    warnings.push(format!("{fabric} is left out: {}", error.summary()));
                    first_error.get_or_insert(error);
                }
            }
        }
        let Some(Experiment { scenario: fabric_scenario, shape, collectives, pod, .. }) = first_experiment else {
            return Err(first_error.expect("there is at least one fabric, and each was rejected"));
        };
        let ports = pod.wiring.far_ends(0).len() / pod.main().capabilities.links_per_port;
        let preset = fabric_scenario.describe_preset().map_or(String::new(), |preset| format!(" of {preset}"));
        let software = collectives.software.profile.map_or(String::new(), |profile| format!("; software {profile}"));
        // The trials are sized for the accelerators' ports. Where links differ, the slowest accelerator sets their
        // pace.
        let node_rate = |id: u16| shape.links.total_rate(NodeId::from(id));
        let mut rate = node_rate(0);
        let mut links = format!("each with {ports} x {}", pod.main().hardware.rate);
        if pod.classes().len() > 1 {
            rate = (0..shape.accelerators).map(node_rate).fold(rate, BitRate::min);
            links = format!("with {}", list(describe_link_classes(&shape.links)));
        }
        if candidates.iter().any(|candidate| candidate.parts.has_unequal_link_delays()) {
            warnings.push(LINK_DELAYS_STAY.into());
        }
        Ok(Self {
            scenario,
            candidates,
            pod: format!("{} accelerators{preset}, {links}{software}", shape.accelerators),
            accelerators: shape.accelerators.into(),
            bytes_per_ns: rate.0 as f64 / 8e9,
            assumptions,
            warnings,
            min_tail_samples: Cell::new(u64::MAX),
            wanted: RefCell::default(),
            done: BTreeMap::new(),
            was_stopped: false,
        })
    }

    /// Returns whether the user's scenario has the key.
    pub fn has(&self, key: &str) -> bool {
        self.scenario.has(key)
    }

    /// Returns how many operations each sender must issue for the pod to reach [`SAMPLES`].
    pub fn samples(&self) -> u64 {
        SAMPLES.div_ceil(self.accelerators)
    }

    /// Returns how many operations of `size` bytes a sender's ports can carry in `nanos`.
    pub fn count(&self, size: u64, nanos: f64) -> u64 {
        (self.bytes_per_ns * nanos / size as f64).ceil() as u64
    }

    pub fn handles(&self, hardware: Hardware) -> impl Iterator<Item = FabricHandle<'_>> {
        (0..self.candidates.len()).map(move |fabric| self.handle(fabric, hardware))
    }

    pub fn handle(&self, fabric: usize, hardware: Hardware) -> FabricHandle<'_> {
        // If the fabric has this hardware already, its trials as configured serve, and need not run again.
        let is_as_configured = self.candidates[fabric].overrides[&hardware].is_empty();
        let hardware = if is_as_configured { Hardware::AsConfigured } else { hardware };
        FabricHandle { runner: self, fabric, hardware }
    }

    /// Makes a row of a table, with the `cell` of each fabric as configured.
    pub fn row(&self, label: impl Into<String>, unit: Unit, cell: impl Fn(FabricHandle) -> Option<f64>) -> Row {
        Row { label: label.into(), x: None, unit, values: self.handles(Hardware::AsConfigured).map(cell).collect() }
    }

    /// Runs the wanted trials, and returns whether any ran. Progress reports call the work `stage`.
    pub fn run_wanted(&mut self, stage: &'static str, options: &Options) -> bool {
        let wanted = Vec::from_iter(self.wanted.take());
        let Self { scenario, candidates, .. } = &*self;
        let run = |trial: &Trial, options: &Options| trial.run(scenario, &candidates[trial.fabric], options);
        // The results of these trials decide which others are wanted.
        let results = parallel::map(&wanted, &options.unknown_part(), |_| stage, run);
        let any_ran = !results.is_empty();
        self.was_stopped = options.stop.is_requested();
        self.done.extend(wanted.into_iter().zip(results));
        any_ran
    }

    /// Returns how many trials have been simulated.
    pub fn runs(&self) -> usize {
        self.done.values().flatten().count()
    }

    /// Lists each error with which a trial was rejected, after the fabrics that had it.
    pub fn refusals(&self) -> Vec<String> {
        let mut fabrics_by_error = BTreeMap::<String, BTreeSet<usize>>::new();
        for (trial, result) in &self.done {
            if let Err(error) = result {
                fabrics_by_error.entry(error.summary()).or_default().insert(trial.fabric);
            }
        }
        let mut refusals = Vec::new();
        for (error, fabrics) in fabrics_by_error {
            let names = Vec::from_iter(fabrics.iter().map(|&fabric| title(&self.candidates[fabric].name)));
            refusals.push(format!("{}: {error}", names.join(", ")));
        }
        refusals
    }

    /// Lists the first problem of each trial that had any.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (trial, result) in &self.done {
            if let Ok(TrialResult { figures, .. }) = result
                && let Some(problem) = figures.problems.first()
            {
                problems.push(format!("{} with {}: {problem}", figures.title(), trial.keys));
            }
        }
        if self.was_stopped {
            problems.push("the scorecard was stopped, so it is partial".into());
        }
        problems
    }
}

/// Works out, for each fabric, the keys that give it each kind of hardware.
fn hardware_overrides(per_fabric: &[FabricScenario], sources: &Sources) -> Vec<BTreeMap<Hardware, EqualHardware>> {
    let mut overrides = vec![BTreeMap::new(); per_fabric.len()];
    for hardware in Hardware::all() {
        let equalised = EqualHardware::of(per_fabric, sources, hardware.factors());
        for (of_fabric, keys) in overrides.iter_mut().zip(equalised) {
            of_fabric.insert(hardware, keys);
        }
    }
    overrides
}

impl Trial {
    fn run(&self, scenario: &Scenario, candidate: &Candidate, options: &Options) -> Result<TrialResult, Error> {
        let mut combined = scenario.clone();
        let mut trial_keys = Scenario::default();
        let assignments = self.keys.split(' ').filter_map(|pair| pair.split_once('='));
        for (key, value) in [("fidelity", "flit")].into_iter().chain(assignments) {
            combined.set(key, value)?;
            trial_keys.set(key, value)?;
        }
        let mut fabric_scenario = combined.for_fabric(Some(&candidate.name))?;
        let transaction = || match self.kind {
            TrialKind::Exchange(_, size) => Some(size),
            _ => Experiment::new(fabric_scenario.clone()).ok().as_ref().map(transaction_size),
        };
        candidate.overrides[&self.hardware].for_workload(transaction).apply(&mut fabric_scenario);
        // The trial's keys win over those of a variant and of equal hardware.
        fabric_scenario.overlay(&trial_keys, "the scorecard");

        let run;
        let measurement;
        if let TrialKind::Exchange(style, size) = self.kind {
            let experiment = Experiment::for_program(fabric_scenario)?;
            let _memory = experiment.reserve_memory(options)?;
            let execution = experiment.execute(options, |pe| exchange(pe, style, size));
            run = execution.run().clone();
            measurement = execution.results().map(|times| times.iter().copied().fold(0.0, f64::max));
        } else {
            let mut experiment = Experiment::new(fabric_scenario)?;
            experiment.run_options.traced_operations = (self.kind == TrialKind::Reordering).then_some(usize::MAX);
            run = experiment.run(options)?;
            measurement = run.0.record.as_ref().map(|record| reordered_share(&record.telemetry.recording.operations));
        }
        // Many results are kept, so the large parts that no table reads are dropped.
        let figures =
            Figures { ports: Vec::new(), record: None, settings: Vec::new(), scenario: Value::Null, ..*run.0 };
        Ok(TrialResult { figures, measurement })
    }
}

/// Returns the share of operations that reached their target after a later operation from the same source.
fn reordered_share(operations: &[TracedOperation]) -> f64 {
    // This holds the earliest delivery among the later operations of each pair of source and target.
    let mut earliest_later = BTreeMap::new();
    let mut overtaken = 0usize;
    for operation in operations.iter().rev() {
        let delivered = operation.response.map_or(Time::NEVER, |(sideband, _)| sideband.delivered);
        let earliest = earliest_later.entry((operation.source, operation.target)).or_insert(Time::NEVER);
        if delivered > *earliest {
            overtaken += 1;
        } else {
            *earliest = delivered;
        }
    }
    overtaken as f64 / operations.len().max(1) as f64
}

impl<'a> FabricHandle<'a> {
    pub fn candidate(self) -> &'a Candidate {
        &self.runner.candidates[self.fabric]
    }

    /// Returns whether the fabric has in-network compute. On equal hardware, all fabrics have it if any does.
    pub fn computes_in_network(self) -> bool {
        let is_equalised = self.hardware.factors().contains(&Factor::InNetwork);
        self.candidate().in_network || is_equalised && self.runner.candidates.iter().any(|other| other.in_network)
    }

    /// Returns the result of a trial, or `None` if it has not run yet, was rejected or failed a check.
    pub fn trial(self, kind: TrialKind, keys: &str) -> Option<&'a TrialResult> {
        let trial = Trial { keys: keys.into(), kind, fabric: self.fabric, hardware: self.hardware };
        let Some(result) = self.runner.done.get(&trial) else {
            self.runner.wanted.borrow_mut().insert(trial);
            return None;
        };
        result.as_ref().ok().filter(|result| result.figures.problems.is_empty())
    }

    /// Returns the figures of a plain trial, provided that no operation in it failed.
    pub fn run(self, keys: &str) -> Option<&'a Figures> {
        let figures = &self.trial(TrialKind::Plain, keys)?.figures;
        (figures.totals.operations.failed == 0).then_some(figures)
    }

    /// Returns the latencies of `operations` for use as tail latencies, and notes how many samples they have.
    pub fn tail(self, operations: &Operations) -> Option<Latency> {
        self.runner.min_tail_samples.update(|min| min.min(operations.operations.completed));
        operations.latency_ns
    }

    /// Returns a sender's goodput in Gb/s, measured from the time at which the first operation completed.
    pub fn goodput(self, keys: &str) -> Option<f64> {
        let run = self.run(keys)?;
        Some(run.goodput_gbps * run.completion_ns / (run.completion_ns - run.totals.latency_ns?.min))
    }
}
