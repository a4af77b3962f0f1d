//! Times one collective over a range of sizes.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::text;
use flitwise_base::units::Bytes;
use flitwise_workload::keys::{COLLECTIVE, SIZE};
use flitwise_workload::{COLLECTIVE_KIND, Collective, CollectiveFigures, kind_of};
use serde::Serialize;
use serde_json::Value;

use super::Options;
use super::collective_timer::CollectiveTimer;
use super::common_fidelity::CommonFidelity;
use super::experiment::{Experiment, MAX_PAYLOAD_AT_FLIT};
use super::figures::pod_heading;
use crate::scenario::{Error, FIDELITY, Fidelity, Scenario};

/// A collective's time at each size. It prints in the format of nccl-tests.
#[derive(Clone, Debug, Serialize)]
pub struct SizeSweep {
    format: u32,
    pub(crate) partial: bool,
    pub(crate) fabric: String,
    fidelity: Fidelity,
    pub(crate) points: Vec<CollectiveFigures>,
    /// The assumptions behind the times. Unlike a warning, an assumption asks nothing of the user.
    pub(crate) assumptions: Vec<String>,
    warnings: Vec<String>,
    problems: Vec<String>,
    /// The scenario as it ran for the largest size.
    pub(crate) scenario: Value,
    /// The line that describes the pod.
    #[serde(skip)]
    pub(crate) pod: String,
    /// The name of the pod's preset, or else of its fabric.
    #[serde(skip)]
    pub(crate) system: String,
    #[serde(skip)]
    pub(crate) ranks: u32,
    #[serde(skip)]
    pub(crate) pods: u32,
    /// The record of the keys that the collective uses.
    #[serde(skip)]
    pub(crate) workload: Resolver,
    /// The sizes whose simulation had a problem, such as a wrong result.
    #[serde(skip)]
    pub(crate) failed_sizes: Vec<u64>,
}

impl SizeSweep {
    /// Returns whether real values were moved and each rank checked its result, which only `wire` does.
    pub(crate) fn checks_values(&self) -> bool {
        self.fidelity == Fidelity::Wire && self.workload.recorded(&COLLECTIVE) != Some(Collective::Barrier)
    }

    /// Returns what the user should know, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Returns the reasons why some size has no result, or has one that cannot be trusted.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

/// Reads a size as a scenario writes it, and returns its bytes. The error is a message for the user.
///
/// ```
/// assert_eq!(flitwise::parse_size("4KiB"), Ok(4096));
/// assert!(flitwise::parse_size("4 parsecs").is_err());
/// ```
pub fn parse_size(text: &str) -> Result<u64, String> {
    text.parse().map(|Bytes(bytes)| bytes)
}

/// Times the scenario's collective at each of `sizes`, which are bytes as nccl-tests counts them. All the sizes run
/// at the same fidelity.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.collective = 'all-gather'")?;
/// let times = flitwise::sweep_sizes(&scenario, &[1 << 10, 1 << 16], &Default::default())?;
/// println!("{} GB/s", times.to_json()["points"][1]["busbw_gbytes_per_s"]);
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn sweep_sizes(scenario: &Scenario, sizes: &[u64], options: &Options) -> Result<SizeSweep, Error> {
    let mut fabric_scenario = scenario.or(&[("workload.kind", "collective")]).for_fabric(None)?;
    let given = fabric_scenario.resolver();
    let kind = kind_of(&fabric_scenario.registry.kinds, &given).map_err(|error| fabric_scenario.locate(error))?;
    let has_mix = fabric_scenario.workloads(false).iter().any(|workload| workload.name.is_some());
    if has_mix || kind.name != COLLECTIVE_KIND.name {
        let cause = "a sweep of sizes times one collective, and the scenario has another workload";
        return Err(Diagnostic::new(cause, "remove `workload.kind` and any [mix], or use `flitwise run`").into());
    }
    let is_auto = given.peek(&FIDELITY).unwrap_or_default() == Fidelity::Auto;
    let is_barrier = given.peek(&COLLECTIVE) == Some(Collective::Barrier);
    let largest = sizes.iter().copied().max().unwrap_or(1);
    let sizes = if is_barrier { &[1] } else { sizes };
    if !is_barrier {
        fabric_scenario.force(&SIZE, Bytes(largest));
    }
    let mut experiment = Experiment::new(fabric_scenario.clone())?;

    // `auto` has chosen a fidelity for the largest size alone, but the sweep simulates all the sizes.
    let total_size: f64 = sizes.iter().map(|&size| size as f64).sum();
    let total_payload = experiment.workloads[0].info.delivered().unwrap_or(0) as f64 * total_size / largest as f64;
    if experiment.auto.as_ref().is_some_and(|auto| !auto.is_large) && total_payload > MAX_PAYLOAD_AT_FLIT as f64 {
        experiment = Experiment::new(fabric_scenario.preferring(Some(Fidelity::Flow)))?;
    }
    // `flow` refuses some things only in short runs, so it must take the smallest size too.
    let smallest = sizes.iter().copied().min().unwrap_or(largest);
    if experiment.fidelity == Fidelity::Flow && smallest < largest {
        let mut of_smallest = fabric_scenario.preferring(Some(Fidelity::Flow));
        of_smallest.force(&SIZE, Bytes(smallest));
        if let Some(objection) = Experiment::new(of_smallest)?.auto.and_then(|auto| auto.objection) {
            experiment = Experiment::new(fabric_scenario.preferring(Some(Fidelity::Flit)))?;
            experiment.warnings.extend(CommonFidelity::flit(Some(objection)).warning("sweep"));
        }
    }
    let _memory = experiment.reserve_memory(options)?;
    experiment.apply_options(options);

    let mut timer = CollectiveTimer::new(&experiment);
    if given.is_given(&SIZE) {
        timer.warnings.insert("`workload.size` is ignored: the sweep gives the sizes".into());
    }
    if is_barrier {
        timer.warnings.insert("a barrier has no size, so it is timed once".into());
    }
    let mut points = Vec::new();
    let mut failed_sizes = Vec::new();
    let mut share_done = 0.0;
    for &size in sizes {
        let earlier_problems = timer.problems.len();
        let keys = given.clone().with(&SIZE, Bytes(size));
        // At `flit` the work grows with the size, and at `flow` it hardly does.
        let share =
            if experiment.fidelity == Fidelity::Flow { 1.0 / sizes.len() as f64 } else { size as f64 / total_size };
        let options = options.part(share_done, share);
        if let Some(point) = timer.time(keys, &experiment.collectives.software, &options)? {
            points.push(point);
        }
        if timer.problems.len() > earlier_problems && !options.stop.is_requested() {
            failed_sizes.push(size);
        }
        share_done += share;
        options.report_progress(&experiment.stage, 1.0);
    }
    let mut assumptions = Vec::from_iter(timer.assumptions);
    if is_auto
        && !is_barrier
        && let Some(assumption) = coarse_sizes(&experiment, sizes)
    {
        assumptions.push(assumption);
    }
    Ok(SizeSweep {
        format: 1,
        partial: options.stop.is_requested(),
        fabric: experiment.scenario.name.clone(),
        fidelity: experiment.fidelity,
        points,
        assumptions,
        warnings: timer.warnings.into_iter().collect(),
        problems: timer.problems,
        scenario: experiment.resolved_scenario(),
        pod: pod_heading(&experiment),
        system: experiment.system(),
        ranks: experiment.ranks(),
        pods: experiment.cluster.as_ref().map_or(1, |cluster| cluster.network.pods),
        workload: experiment.workloads[0].record.clone(),
        failed_sizes,
    })
}

/// Says which sizes are too small for `flow` to time closely, if `auto` has put the sweep there.
fn coarse_sizes(experiment: &Experiment, sizes: &[u64]) -> Option<String> {
    let ports = experiment.pod.wiring.far_ends(0).len() as u64;
    let min_size = ports << 20;
    // A software profile has been fitted at `flow`, and its costs outweigh what `flow` misses.
    let is_coarse = experiment.fidelity == Fidelity::Flow
        && experiment.cluster.is_none()
        && experiment.collectives.software.profile.is_none()
        && sizes.iter().any(|&size| size < min_size);
    is_coarse.then(|| {
        format!(
            "because of the large sizes, the whole sweep runs at `flow`, which can be less close below {}; to time the \
             small sizes closely, sweep them apart",
            text::size(min_size)
        )
    })
}
