//! The number of pods and accelerators that a system has for a job.

use flitwise_base::config::Diagnostic;
use flitwise_base::topology::Shape;
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_base::transaction::MAX_ACCELERATORS;
use flitwise_cluster::MAX_RANKS;
use flitwise_cluster::keys::PODS;
use serde::Serialize;

use crate::scenario::{Error, FabricScenario};
use crate::study::experiment::{Sources, default_pod_size, read_pods};

/// An even spread may take this many more pods than the accelerators would fill. Every pod is paid for, so more would
/// decide a comparison of cost.
const MAX_EXTRA_PODS_PERCENT: u32 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SystemSize {
    /// The accelerators that the job may use, in all the pods together.
    pub accelerators: u32,
    pub pods: u32,
    /// The accelerators that each pod has. The job may use only some of them, if its accelerators do not fill whole
    /// pods.
    pub pod_size: u32,
}

impl SystemSize {
    /// Returns the size that a run of the scenario would have.
    pub fn of(scenario: &FabricScenario, sources: &Sources) -> Result<Self, Error> {
        Self::read(scenario, |pods| sources.nodes(pods))
    }

    /// Returns the size that the scenario would have if its workload had no say in it.
    pub fn of_hardware(scenario: &FabricScenario) -> Result<Self, Error> {
        Self::read(scenario, |_| None)
    }

    /// `workload_nodes` gives the number of nodes that the workloads ask of so many pods.
    fn read(scenario: &FabricScenario, workload_nodes: impl Fn(u32) -> Option<u32>) -> Result<Self, Error> {
        let locate = |error| scenario.locate(error);
        let resolver = &mut scenario.resolver();
        let pods = read_pods(resolver).map_err(locate)?;
        let default_size = default_pod_size(resolver, pods, workload_nodes(pods)).map_err(locate)?;
        let pod_size = Shape::peek_accelerators(resolver, default_size).map_err(locate)?;
        let pod_size = ACCELERATORS.check_within(pod_size, 1..=MAX_ACCELERATORS).map_err(locate)?;
        Ok(Self { accelerators: pods * pod_size, pods, pod_size })
    }

    /// Spreads so many `accelerators` evenly over as few pods of `pod_size` as possible. If they are fewer than one pod
    /// has, the pod is built with only that many.
    pub fn holding(accelerators: u32, pod_size: u32) -> Result<Self, Diagnostic> {
        Self::check_spread(accelerators, &[pod_size])?;
        Ok(Self::spread(accelerators, pod_size).expect("the spread has been checked"))
    }

    /// Refuses a number of `accelerators` unless pods of each of the `pod_sizes` can hold them evenly, without many
    /// more pods than they would fill.
    pub fn check_spread(accelerators: u32, pod_sizes: &[u32]) -> Result<(), Diagnostic> {
        if !(2..=MAX_RANKS).contains(&accelerators) {
            let cause = format!("the accelerators of a system cannot number {accelerators}");
            return Err(Diagnostic::new(cause, format!("choose from 2 to {MAX_RANKS}")));
        }
        let unsuited = |count: u32| pod_sizes.iter().copied().filter(|&size| Self::spread(count, size).is_none()).max();
        let Some(pod_size) = unsuited(accelerators) else { return Ok(()) };
        let needed = accelerators.div_ceil(pod_size);
        let suits_all = |count: &u32| unsuited(*count).is_none();
        let fewer = (1..needed).rev().map(|pods| pods * pod_size).find(suits_all);
        let more = (needed..=MAX_RANKS / pod_size).map(|pods| pods * pod_size).find(suits_all);
        let cause = format!(
            "{accelerators} accelerators need {needed} pods of {pod_size}, but cannot be spread evenly over about so \
             many"
        );
        let remedy = match Vec::from_iter(fewer.into_iter().chain(more).map(|count| count.to_string())).join(" or ") {
            counts if counts.is_empty() => "choose a number that fills whole pods, with `--accelerators`".into(),
            counts => format!("choose {counts} accelerators, with `--accelerators`"),
        };
        Err(Diagnostic::new(cause, remedy))
    }

    fn spread(accelerators: u32, pod_size: u32) -> Option<Self> {
        if accelerators <= pod_size {
            return Some(Self { accelerators, pods: 1, pod_size: accelerators });
        }
        let needed = accelerators.div_ceil(pod_size);
        let max = needed + needed * MAX_EXTRA_PODS_PERCENT / 100;
        let pods = (needed..=max).find(|&pods| accelerators.is_multiple_of(pods))?;
        Some(Self { accelerators, pods, pod_size })
    }

    /// Returns the number of accelerators that the job may use in each pod.
    pub fn pod_share(&self) -> u32 {
        self.accelerators / self.pods
    }

    /// Returns the number of accelerators that the system has, with those that the job may not use.
    pub fn installed(&self) -> u32 {
        self.pods * self.pod_size
    }

    /// Returns the keys that give a scenario these pods, with only the accelerators that the job may use.
    pub fn settings(&self) -> [(&'static str, u32); 2] {
        [(PODS.name(), self.pods), (ACCELERATORS.name(), self.pod_share())]
    }
}
