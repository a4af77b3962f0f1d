//! Chooses the number of accelerators that all the systems of a comparison have.

use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_cluster::keys::PODS;
use flitwise_workload::Mode;

use crate::scenario::{Error, Scenario};
use crate::study::experiment::Sources;
use crate::study::search::{Job, SearchTerms, System, SystemSize, least_common_multiple};

/// The fewest accelerators of a default system. That of serving has room for an expert-parallel group as wide as the
/// widest that are in use.
const MIN_TRAINING_ACCELERATORS: u64 = 1024;
const MIN_SERVING_ACCELERATORS: u64 = 128;
/// If it takes more accelerators than this to fill the pods of every system, only the largest pods are filled.
const MAX_COMMON_MULTIPLE: u64 = 16_384;

/// Where the number of accelerators came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeOrigin {
    Flag,
    /// The main scenario has a number of pods or of accelerators.
    Scenario,
    /// A system's file has a number of pods.
    System,
    /// The workload has a number of ranks.
    Workload,
    Default,
}

/// Returns the number from the first of the origins that has one.
pub fn common_accelerators(
    scenario: &Scenario,
    lineup: &[System],
    terms: SearchTerms,
) -> Result<(u32, SizeOrigin), Error> {
    let own_size = |scenario: &Scenario| {
        let on_fabric = scenario.for_fabric(None)?;
        Ok::<_, Error>(SystemSize::of(&on_fabric, &Sources::open(&on_fabric)?)?.accelerators)
    };
    if let Some(accelerators) = terms.accelerators {
        return Ok((accelerators.get(), SizeOrigin::Flag));
    }
    if scenario.has(PODS.name()) || scenario.has(ACCELERATORS.name()) {
        return Ok((own_size(scenario)?, SizeOrigin::Scenario));
    }
    if let Some(sized) = lineup.iter().find(|system| system.scenario.has(PODS.name())) {
        return Ok((own_size(&sized.scenario)?, SizeOrigin::System));
    }

    // A system may refuse the job, such as for its precision, and then keeps its place in the comparison.
    let mut needs = lineup.iter().map(job_and_ranks);
    let (job, ranks) = needs.find(Result::is_ok).unwrap_or_else(|| job_and_ranks(&lineup[0]))?;
    // A job's keys give only a lower bound for its ranks, unless they include the number of its replicas.
    if let Some(ranks) = ranks.filter(|_| job.as_ref().is_none_or(Job::has_given_replicas)) {
        return Ok((ranks, SizeOrigin::Workload));
    }
    let min = match job.map(|job| job.mode) {
        Some(Mode::Training) => MIN_TRAINING_ACCELERATORS,
        Some(Mode::Prefill | Mode::Decode) => MIN_SERVING_ACCELERATORS,
        None => 1,
    };
    let mut pod_sizes = Vec::new();
    for system in lineup {
        pod_sizes.push(u64::from(SystemSize::of_hardware(&system.scenario.for_fabric(None)?)?.pod_size).max(1));
    }
    let common_multiple = pod_sizes.iter().copied().fold(1, least_common_multiple);
    let largest = pod_sizes.iter().copied().max().unwrap_or(1);
    let unit = if common_multiple <= MAX_COMMON_MULTIPLE { common_multiple } else { largest };
    // A power of two of such units divides among the kinds of parallelism in the most ways.
    let units = min.max(ranks.unwrap_or(1).into()).div_ceil(unit).next_power_of_two();
    Ok((u32::try_from(units * unit).unwrap_or(u32::MAX), SizeOrigin::Default))
}

/// Refuses a number of accelerators that does not suit the pods of some system. That system could run the job, so it
/// must not lose its rank.
pub fn check_spread(accelerators: u32, lineup: &[System]) -> Result<(), Error> {
    let resized = lineup.iter().filter(|system| !system.scenario.has(PODS.name()));
    let pod_size =
        |system: &System| Some(SystemSize::of_hardware(&system.scenario.for_fabric(None).ok()?).ok()?.pod_size);
    Ok(SystemSize::check_spread(accelerators, &Vec::from_iter(resized.filter_map(pod_size)))?)
}

/// Returns a system's job if it has one, and the number of ranks that its workload asks for if it does.
fn job_and_ranks(system: &System) -> Result<(Option<Job>, Option<u32>), Error> {
    let on_fabric = system.scenario.for_fabric(None)?;
    let sources = Sources::open(&on_fabric)?;
    Ok((Job::of(&on_fabric, &sources)?, sources.nodes(1)))
}
