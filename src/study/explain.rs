//! Follows one load, store or atomic to its target and back, in a real run at the `wire` fidelity.

mod steps;

use std::num::NonZeroUsize;
use std::ops::Range;

use flitwise_base::config::{Diagnostic, Role};
use flitwise_base::topology::keys as pod_keys;
use flitwise_base::transaction::{EndpointId, Engine, Op, Operator};
use flitwise_base::units::{Bytes, Picos, Time};
use flitwise_protocol::hardware::link;
use flitwise_simulator::pod::fault::keys as fault;
use flitwise_simulator::pod::{FaultKind, PodConfig};
use flitwise_workload::keys::{ADDRESS, OP, OPERATOR, SIZE};
use serde::Serialize;

pub use self::steps::Step;
use self::steps::StepList;
use super::experiment::Experiment;
use super::{Figures, Options};
use crate::program::{ProgramEnvironment, ProgramRun, probe};
use crate::scenario::{Error, FIDELITY, FabricScenario, Fidelity, Scenario};

/// The keys of `[workload]` that describe the access to follow.
static ACCESS_KEYS: [&str; 4] = [OP.name(), OPERATOR.name(), SIZE.name(), ADDRESS.name()];

/// The prefixes of keys that would disturb a single access on an idle pod.
const IGNORED_PREFIXES: [&str; 3] = ["fault.", "vendor.", "management.virtual_pods"];

/// The highest address that an access may have.
const MAX_ADDRESS: Bytes = Bytes(1 << 36);

/// The path of one access through the fabric, step by step. It prints as text.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    format: u32,
    pub(crate) fabric: String,
    pub(crate) access: String,
    pub(crate) latency_ns: f64,
    pub(crate) steps: Vec<Step>,
    warnings: Vec<String>,
    problems: Vec<String>,
}

impl Explanation {
    /// Returns what the user should know, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Returns the reasons why the run cannot be trusted. A good run has none.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

/// Follows one access from accelerator 0 to the last node that it can reach, on the fabric that the scenario names.
///
/// The access is a load of 64 B unless `workload.op`, `operator`, `size` or `address` say otherwise.
///
/// ```
/// let load = flitwise::explain(&Default::default())?;
/// assert!(load.to_string().contains("codeword"));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn explain(scenario: &Scenario) -> Result<Explanation, Error> {
    Ok(follow(scenario, None)?.explanation)
}

/// Follows an access as [`explain`] does, but corrupts the request on its first link beyond what the FEC can correct,
/// so that it must be retransmitted.
///
/// ```
/// let plain = flitwise::explain(&Default::default())?;
/// let replayed = flitwise::explain_replay(&Default::default())?;
/// assert!(replayed.to_json()["latency_ns"].as_f64() > plain.to_json()["latency_ns"].as_f64());
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn explain_replay(scenario: &Scenario) -> Result<Explanation, Error> {
    // A run without errors finds out where and when the request must be corrupted.
    let clean = follow(scenario, None)?;
    match clean.departure {
        Some(departure) => Ok(follow(scenario, Some(departure))?.explanation),
        None => Ok(clean.explanation),
    }
}

/// Where and when a request leaves accelerator 0.
struct Departure {
    port: usize,
    /// The interval in which its packets start on the line.
    times: Range<Time>,
}

struct FollowedAccess {
    explanation: Explanation,
    /// The request's departure, or `None` if it never left.
    departure: Option<Departure>,
}

/// The access that the user asks about.
#[derive(Clone, Copy)]
struct Access {
    op: Op,
    operator: Operator,
    address: u64,
    size: Bytes,
}

impl Access {
    fn from_keys(scenario: &FabricScenario) -> Self {
        let op = scenario.given(&OP).unwrap_or(Op::Read);
        Self {
            op,
            operator: scenario.given(&OPERATOR).unwrap_or_default(),
            address: scenario.given(&ADDRESS).unwrap_or_default().0,
            size: scenario.given(&SIZE).unwrap_or(Bytes(if is_atomic(op) { 8 } else { 64 })),
        }
    }

    /// Checks that the fabric carries the access as one transaction.
    fn check(self, pod: &PodConfig) -> Result<(), Diagnostic> {
        let Self { op, address, size, .. } = self;
        ADDRESS.check_within(Bytes(address), Bytes(0)..=MAX_ADDRESS)?;
        if is_atomic(op) && ![1, 2, 4, 8].contains(&size.0) {
            let cause = format!("`explain` has no atomic of {size}");
            return Err(SIZE.error(cause, "choose 1B, 2B, 4B or 8B"));
        }
        if is_atomic(op) && !address.is_multiple_of(size.0) {
            let remedy = format!("choose a multiple of {size}");
            return Err(ADDRESS.error("an atomic must be aligned", remedy));
        }
        if matches!(op, Op::Message | Op::WriteImmediate) {
            let cause = "`explain` follows a load, a store or an atomic";
            return Err(OP.error(cause, "choose \"read\", \"write\" or \"atomic\""));
        }
        let max_size =
            pod.main().capabilities.segmentation[Engine::Cores as usize].first(address, size.0.clamp(1, 4096));
        if max_size != size.0 {
            let cause =
                format!("`explain` follows one transaction, and {size} at this address is not one on this fabric");
            return Err(SIZE.error(cause, format!("choose from 1B to {}", Bytes(max_size))));
        }
        Ok(())
    }

    fn describe(self) -> String {
        let Self { op, operator, size, .. } = self;
        match op {
            Op::Read => format!("a load of {size}"),
            Op::Write => format!("a store of {size}"),
            Op::Atomic => format!("an atomic {} of {size}", operator.name()),
            _ => format!("an atomic {} of {size} without return", operator.name()),
        }
    }
}

fn is_atomic(op: Op) -> bool {
    matches!(op, Op::Atomic | Op::AtomicNoReturn)
}

/// Simulates the access. If `corrupted` is given, a burst of errors hits the request as it departs.
fn follow(scenario: &Scenario, corrupted: Option<Departure>) -> Result<FollowedAccess, Error> {
    let given = scenario.for_fabric(None)?;
    let mut experiment = Experiment::for_program(idle_pod(scenario, corrupted.as_ref())?)?;
    if !experiment.pod.main().fabric.can_explain() {
        let cause = format!("{} does not describe its packets, so `explain` cannot follow one", given.protocol.title);
        return Err(given.locate(pod_keys::FABRIC.error(cause, "choose another fabric")));
    }
    let access = Access::from_keys(&given);
    access.check(&experiment.pod).map_err(|error| given.locate(error))?;
    let (pod, reaches) = experiment.surroundings();
    let Some(target @ 1..) = reaches[0].iter().rposition(|&is_reachable| is_reachable) else {
        let error = pod_keys::LINKS.error("accelerator 0 has no route to any other", "link it to one");
        return Err(given.locate(error));
    };
    let target = target as EndpointId;

    let mut ignored = ignored_keys(scenario, &given, access);
    // With a cache, a load would fetch whole lines.
    if pod.cache.is_some()
        && let Some(key) = given.protocol.key_with_role(|role| matches!(role, Role::LoadCache))
    {
        ignored.push(key.name());
    }
    let pod = ProgramEnvironment { posts: false, cache: None, ..pod };
    let Access { op, operator, address, size } = access;
    let (launch, drivers) =
        ProgramRun::new(pod, reaches, |pe| probe(pe, (op, operator), target, address..address + size.0));
    experiment.run_options.journey_from = Some(corrupted.as_ref().map_or(Time::ZERO, |departure| departure.times.end));
    let _memory = experiment.reserve_memory(&Options::default())?;
    let mut outcome = experiment.simulate(Some(drivers), &Options::default().threads(NonZeroUsize::MIN));
    if corrupted.is_some()
        && outcome.phases.iter().any(|phase| phase.failed() > 0)
        && let Some(key) = given.protocol.key_with_role(|role| matches!(role, Role::LinkRetry))
    {
        let cause = format!("without it {} retransmits nothing, and the access times out", given.protocol.title);
        return Err(given.locate(key.declaration().error(cause, "turn it on to see a replay")));
    }
    let journey = outcome.journey.take();
    let end = outcome.end;
    let departure = journey.as_ref().and_then(|journey| journey.hops.first()).map(|hop| Departure {
        port: hop.port / experiment.pod.main().capabilities.links_per_port,
        times: hop.starts..hop.last_starts + Picos(1),
    });

    let Figures { fabric, mut warnings, mut problems, .. } = Figures::new(&experiment, outcome);
    if !ignored.is_empty() {
        let keys = ignored.join("`, `");
        warnings.push(format!("`explain` follows one access on an idle pod without errors, and ignores `{keys}`"));
    }
    if experiment.pod.main().capabilities.posting.is_some() && !op.returns_data() {
        let warning = "this write asks for an acknowledgement; a program's writes are posted instead, and its next \
                       fence sends a flush";
        warnings.push(warning.into());
    }

    let translation = launch.results().into_iter().next().and_then(|(_, pointer)| launch.translation(0, pointer.ok()?));
    let cipher_key = given.protocol.key_with_role(|role| matches!(role, Role::CipherDelay));
    let mut steps = StepList::new(corrupted.map(|departure| departure.times.start), cipher_key);
    if let Some(journey) = journey
        && let Some(translation) = translation
    {
        steps.add_round_trip(journey, &experiment.pod, translation, pod.addressing);
    }
    if steps.now != end && problems.is_empty() {
        let total = steps.now.since_start();
        problems.push(format!("the steps add up to {total}, and the access took {}", end.since_start()));
    }
    let explanation = Explanation {
        format: 1,
        fabric,
        access: format!("{} from accelerator 0 to accelerator {target}", access.describe()),
        latency_ns: end.since_start().as_nanos(),
        steps: steps.steps,
        warnings,
        problems,
    };
    Ok(FollowedAccess { explanation, departure })
}

/// Returns the scenario at `wire`, without workloads, faults or bit errors, apart from a burst on a `corrupted`
/// request.
fn idle_pod(scenario: &Scenario, corrupted: Option<&Departure>) -> Result<FabricScenario, Error> {
    let mut idle = scenario.without("workload.").without("mix.");
    for prefix in IGNORED_PREFIXES {
        idle = idle.without(prefix);
    }
    let mut idle = idle.for_fabric(None)?;
    if let Some(Departure { port, times }) = corrupted {
        idle.force_in_fault(1, &fault::KIND, FaultKind::ErrorBurst);
        idle.force_in_fault(1, &fault::ACCELERATOR, 0);
        idle.force_in_fault(1, &fault::PORT, *port as u16);
        idle.force_in_fault(1, &fault::AT, times.start.since_start());
        idle.force_in_fault(1, &fault::UNTIL, times.end.since_start());
        idle.force_in_fault(1, &fault::BER, 0.1);
    }
    idle.force(&FIDELITY, Fidelity::Wire);
    idle.force(&link::BER, 0.0);
    Ok(idle)
}

/// Lists the user's keys that have no effect on the explanation.
fn ignored_keys<'a>(scenario: &Scenario, given: &'a FabricScenario, access: Access) -> Vec<&'a str> {
    let is_ignored = |key: &&str| key.starts_with("mix.") || key.starts_with("workload.") && !ACCESS_KEYS.contains(key);
    let mut ignored: Vec<&str> = given.user_keys().filter(is_ignored).collect();
    if given.given(&link::BER).is_some_and(|ber| ber != 0.0) {
        ignored.push(link::BER.name());
    }
    for prefix in IGNORED_PREFIXES {
        if scenario.has(prefix) {
            ignored.push(prefix.trim_end_matches('.'));
        }
    }
    if matches!(given.given(&FIDELITY), Some(Fidelity::Flit | Fidelity::Flow)) {
        ignored.push(FIDELITY.name());
    }
    if given.is_set(OPERATOR.name()) && !is_atomic(access.op) {
        ignored.push(OPERATOR.name());
    }
    ignored
}
