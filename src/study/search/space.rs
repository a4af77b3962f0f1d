//! The layouts of one job on one system, with the means to assess and to run any of them.

use flitwise_base::config::{Diagnostic, Value};
use flitwise_base::topology::Topology;
use flitwise_cluster::keys::PODS;
use flitwise_workload::job_keys::TIME_CALLS_ONCE;
use flitwise_workload::{MODEL, Mode};
use serde::Serialize;
use serde_json::Map;

use super::job::Job;
use super::layout::{BATCH, Layout, MICRO_BATCH, PLACEMENT, POD_SHARE};
use super::shapes::{Allocation, shapes};
use super::size::SystemSize;
use crate::scenario::{Error, FIDELITY, FabricScenario};
use crate::study::experiment::{Assessor, Experiment, Sources};
use crate::study::{Options, Run};

/// The name by which a result knows the values that a search has chosen.
pub const STUDY: &str = "the search";

/// A valid layout that fits in memory, with the closed-form estimate of its step.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub layout: Layout,
    pub estimate_ns: f64,
    pub tokens: f64,
}

/// A layout that does not fit in memory.
#[derive(Clone, Debug, Serialize)]
pub struct Misfit {
    pub description: String,
    pub memory_bytes: u64,
    pub reason: String,
    #[serde(skip)]
    pub estimate_per_token_ns: f64,
}

/// What has become of the layouts that were assessed.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// The number of valid layouts, and those among them that do not fit in memory.
    pub valid: usize,
    pub misfits: Vec<Misfit>,
    /// Why the first layout that is not valid was refused.
    pub first_refusal: Option<Diagnostic>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.valid += other.valid;
        self.misfits.extend(other.misfits);
        self.first_refusal = self.first_refusal.take().or(other.first_refusal);
    }

    /// Returns the misfit that needs least memory, among those whose estimate for a token is below `max_ns`.
    pub fn smallest_misfit(&self, max_ns: f64) -> Option<&Misfit> {
        let quick = self.misfits.iter().filter(|misfit| misfit.estimate_per_token_ns < max_ns);
        quick.min_by_key(|misfit| misfit.memory_bytes)
    }
}

/// Why a layout is no candidate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rejection {
    Invalid,
    TooLarge,
}

pub struct Space<'a> {
    pub job: &'a Job,
    pub size: SystemSize,
    /// The batch of every layout. In decode it is `None`, unless the user has given one.
    pub batch: Option<u64>,
    /// The limit of the time for each output token, in decode.
    pub max_tpot_ns: Option<f64>,
    scenario: &'a FabricScenario,
    allocations: Vec<(Allocation, Assessor<'a>)>,
}

impl<'a> Space<'a> {
    pub fn new(
        scenario: &'a FabricScenario,
        sources: &'a Sources,
        job: &'a Job,
        size: SystemSize,
        batch: Option<u64>,
        max_tpot_ns: f64,
    ) -> Result<Self, Error> {
        let assessor_for = |pod_share: u32| {
            let mut sized = scenario.clone();
            sized.choose(PODS.name(), size.pods.into(), STUDY);
            sized.choose(POD_SHARE, pod_share.into(), STUDY);
            let allocation = Allocation { pods: size.pods.into(), pod_share: pod_share.into() };
            Assessor::new(&sized, sources).map(|assessor| (allocation, assessor))
        };
        let mut allocations = vec![assessor_for(size.pod_share())?];
        // Groups are mostly powers of two, and may do better in a part of each pod. The other topologies would be wired
        // anew for fewer accelerators, and so be another system.
        let power_of_two = 1 << size.pod_share().ilog2();
        let keeps_wiring = matches!(Topology::peek(&scenario.resolver()), Topology::Switched | Topology::Custom);
        if size.pods > 1 && power_of_two < size.pod_share() && keeps_wiring {
            allocations.extend(assessor_for(power_of_two).ok());
        }
        let max_tpot_ns = (job.mode == Mode::Decode).then_some(max_tpot_ns);
        Ok(Self { job, size, batch, max_tpot_ns, scenario, allocations })
    }

    /// Says whether the search chooses a batch for each layout.
    pub fn has_free_batch(&self) -> bool {
        self.batch.is_none() && !self.job.is_given(MICRO_BATCH)
    }

    pub fn shapes(&self) -> Vec<Layout> {
        let all = self.allocations.iter().flat_map(|(allocation, _)| shapes(self.job, *allocation, self.batch));
        all.map(|shape| self.batch.map_or(shape.clone(), |batch| shape.with(BATCH, batch))).collect()
    }

    /// Estimates a layout's step, and notes in `tally` what became of it.
    pub fn assess(&self, layout: &Layout, tally: &mut Tally) -> Result<Candidate, Rejection> {
        let uses = |(allocation, _): &&(Allocation, Assessor)| allocation.pod_share == layout.count(POD_SHARE);
        let (_, assessor) = self.allocations.iter().find(uses).unwrap_or(&self.allocations[0]);
        let assessment = assessor.assess(&layout.0).map_err(|refusal| {
            tally.first_refusal.get_or_insert(refusal);
            Rejection::Invalid
        })?;
        tally.valid += 1;
        let estimate_ns = assessment.step.as_nanos();
        let tokens = assessment.tokens as f64;
        let Some(reason) = assessment.shortfall else {
            return Ok(Candidate { layout: layout.clone(), estimate_ns, tokens });
        };
        tally.misfits.push(Misfit {
            description: self.describe(layout, assessment.description),
            memory_bytes: assessment.memory_bytes,
            reason,
            estimate_per_token_ns: estimate_ns / tokens,
        });
        Err(Rejection::TooLarge)
    }

    /// Adds what else sets a layout apart to the workload's own `description` of it.
    pub fn describe(&self, layout: &Layout, mut description: String) -> String {
        if self.job.mode != Mode::Decode && layout.count(MICRO_BATCH) > 1 {
            description += &format!(", micro-batch {}", layout.count(MICRO_BATCH));
        }
        if layout.0.contains_key(PLACEMENT) {
            description += ", stages as neighbours";
        }
        description
    }

    /// Returns the keys that a scenario must be given to run a layout, beyond those that it has.
    pub fn settings(&self, layout: &Layout) -> Map<String, Value> {
        let mut values = layout.0.clone();
        values.insert(PODS.name(), self.size.pods.into());
        // A layout of one pod would otherwise be simulated operation by operation, which is too slow for a search.
        let is_left_to_search = !self.job.is_given(TIME_CALLS_ONCE.name()) && !self.job.is_given(FIDELITY.name());
        if self.size.pods == 1 && is_left_to_search && !self.job.is_given(MODEL.name()) {
            values.insert(TIME_CALLS_ONCE.name(), true.into());
        }
        let is_given = |key: &str, value: &Value| self.job.is_given_as(key, value) && key.starts_with("workload.");
        let in_order = self.scenario.registry.keys().filter_map(|key| values.remove_entry(key.name()));
        in_order.filter(|(key, value)| !is_given(key, value)).map(|(key, value)| (key.to_owned(), value)).collect()
    }

    pub fn run(&self, layout: &Layout, options: &Options) -> Result<Run, Error> {
        self.experiment(layout)?.run(options)
    }

    pub fn experiment(&self, layout: &Layout) -> Result<Experiment, Error> {
        let mut scenario = self.scenario.clone();
        for (key, value) in self.settings(layout) {
            scenario.choose(&key, value, STUDY);
        }
        Experiment::new(scenario)
    }

    /// Explains why a search has found no candidate.
    pub fn refusal(&self, mut tally: Tally) -> Error {
        let accelerators = self.size.accelerators;
        if let Some(Misfit { description, reason, .. }) = tally.smallest_misfit(f64::INFINITY) {
            let cause = format!(
                "none of the {} layouts on {accelerators} accelerators fits in memory; the smallest is {description}, \
                 where {reason}",
                tally.valid
            );
            return Diagnostic::new(cause, "use more accelerators (`--accelerators`), or a smaller job").into();
        }
        // If the user's keys leave no shape at all, the workload can tell which of them is at fault.
        if tally.first_refusal.is_none() {
            _ = self.assess(&Layout::default(), &mut tally);
        }
        if let Some(refusal) = tally.first_refusal {
            return self.scenario.locate(refusal);
        }
        let cause = format!("no layout on {accelerators} accelerators has the parallelism and the batch that are set");
        Diagnostic::new(cause, "use more accelerators (`--accelerators`), or leave more keys to the search").into()
    }
}
