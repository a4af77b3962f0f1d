//! One collective over a range of sizes.

use serde::Serialize;
use serde_json::Value;

use super::Options;
use super::bench::Bench;
use super::experiment::{Experiment, MAX_AT_FLIT};
use super::figures::heading;
use crate::scenario::{Error, Fidelity, Place, Scenario};
use flitwise_base::support::text;
use flitwise_base::units::Bytes;
use flitwise_workload::{self as workload, Collective, CollectiveFigures};

/// A collective's time at each size. It prints as nccl-tests prints.
#[derive(Clone, Debug, Serialize)]
pub struct SizeSweep {
    format: u32,
    pub(crate) partial: bool,
    pub(crate) fabric: String,
    fidelity: Fidelity,
    pub(crate) points: Vec<CollectiveFigures>,
    /// What the times take for granted, which is no fault of the user's input.
    pub(crate) assumptions: Vec<String>,
    warnings: Vec<String>,
    problems: Vec<String>,
    /// That of the largest size.
    pub(crate) scenario: Value,
    /// The line that describes the pod.
    #[serde(skip)]
    pub(crate) pod: String,
    /// The name of the pod's preset, or else of its fabric.
    #[serde(skip)]
    pub(crate) system: String,
    #[serde(skip)]
    pub(crate) ranks: u32,
    /// The settings of the collective, with their defaults filled in.
    #[serde(skip)]
    pub(crate) workload: workload::Settings,
    /// The sizes whose simulation had a problem, such as a wrong result.
    #[serde(skip)]
    pub(crate) failed_sizes: Vec<u64>,
}

impl SizeSweep {
    /// Whether real values were moved and each rank checked its result, which only `wire` does.
    pub(crate) fn checks_values(&self) -> bool {
        self.fidelity == Fidelity::Wire && self.workload.collective != Some(Collective::Barrier)
    }

    /// What the user should know, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Why some size has no result, or one that cannot be trusted.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

/// The bytes of a size, as a scenario writes it.
#[doc(hidden)] // For the command.
pub fn parse_size(text: &str) -> Result<u64, String> {
    text.parse().map(|Bytes(bytes)| bytes)
}

/// Times the scenario's collective at each of `sizes`, in bytes as nccl-tests counts them. All have one fidelity.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.collective = 'all-gather'")?;
/// let times = flitwise::sweep_sizes(&scenario, &[1 << 10, 1 << 16], &Default::default())?;
/// println!("{} GB/s", times.to_json()["points"][1]["busbw_gbytes_per_s"]);
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn sweep_sizes(scenario: &Scenario, sizes: &[u64], options: &Options) -> Result<SizeSweep, Error> {
    let mut layered = scenario.or(&[("workload.kind", "collective")]).layered(None)?;
    let workloads = layered.workloads(false);
    if !matches!(&workloads[..], [(None, only)] if only.kind() == workload::Kind::Collective) {
        let remedy = "remove `workload.kind` and any [mix], or use `flitwise run`";
        return Err(Error::new(
            "a sweep of sizes is of one collective, and the scenario has another workload",
            Place::Nowhere,
            remedy,
        ));
    }
    let (given, is_auto) = (layered.settings().workload, layered.settings().fidelity == Fidelity::Auto);
    let is_barrier = given.collective == Some(Collective::Barrier);
    let (sizes, largest) = (if is_barrier { &[1] } else { sizes }, sizes.iter().copied().max().unwrap_or(1));
    if !is_barrier {
        layered.force("workload.size", Bytes(largest).to_string().into());
    }
    let mut experiment = Experiment::new(layered)?;
    let all: f64 = sizes.iter().map(|&size| size as f64).sum();
    if is_auto
        && experiment.hazards.beyond_flow().is_none()
        && experiment.members[0].info.delivered().unwrap_or(0) as f64 * all / largest as f64 > MAX_AT_FLIT as f64
    {
        experiment.settings.fidelity = Fidelity::Flow;
    }
    experiment.adopt(options);

    let (mut bench, mut points, mut done) = (Bench::new(&experiment), Vec::new(), 0.0);
    bench.warnings.extend(given.size.map(|_| "`workload.size` is ignored: the sweep gives the sizes".into()));
    bench.warnings.extend(is_barrier.then(|| "a barrier has no size, so it is timed once".into()));
    let mut failed_sizes = Vec::new();
    for &size in sizes {
        let earlier_problems = bench.problems.len();
        let settings = workload::Settings { size: Some(Bytes(size)), ..given.clone() };
        points.extend(bench.time(&settings, &experiment.settings.software)?);
        if bench.problems.len() > earlier_problems && !options.stop.is_requested() {
            failed_sizes.push(size);
        }
        done += size as f64;
        options.tell(&experiment.stage, done / all);
    }
    let mut assumptions = Vec::from_iter(bench.assumptions);
    if is_auto && !is_barrier {
        assumptions.extend(coarse_sizes(&experiment, sizes));
    }
    Ok(SizeSweep {
        format: 1,
        partial: options.stop.is_requested(),
        fabric: experiment.scenario.name.clone(),
        fidelity: experiment.settings.fidelity,
        points,
        assumptions,
        warnings: bench.warnings.into_iter().collect(),
        problems: bench.problems,
        scenario: experiment.used(),
        pod: heading(&experiment).pop().unwrap_or_default(),
        system: experiment.system().into(),
        ranks: experiment.shape.accelerators.into(),
        workload: experiment.settings.workload.clone(),
        failed_sizes,
    })
}

/// Says which sizes are too small for `flow` to time closely, if `auto` has put the sweep there.
fn coarse_sizes(experiment: &Experiment, sizes: &[u64]) -> Option<String> {
    let ports = experiment.plan.wiring.far_ends(0).len() as u64;
    let min_size = ports << 20;
    // A profile has been fitted at `flow`, and its costs outweigh what that misses.
    let is_coarse = experiment.settings.fidelity == Fidelity::Flow
        && experiment.settings.software.profile.is_none()
        && sizes.iter().any(|&size| size < min_size);
    is_coarse.then(|| {
        format!(
            "the large sizes put all at `flow`, which can be 25% off below {}; for those, give a smaller largest size",
            text::size(min_size)
        )
    })
}
