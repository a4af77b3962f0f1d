//! Chooses the fidelity of a run, and checks that it can model the scenario.

use flitwise_base::config::{Choice, Diagnostic, Resolver};

use super::cluster::Cluster;
use super::flow_limits::{FlowCandidate, obstacle_to_flow};
use super::latency_question::latency_question;
use super::workloads::{WorkloadInstance, delivered_payload};
use crate::scenario::{FIDELITY, Fidelity};

/// With more payload than this, a run is large, and `auto` looks for a quicker way than to simulate every flit.
pub const MAX_PAYLOAD_AT_FLIT: u64 = 5_000_000_000;

/// The fidelity of a run, which is never `auto`, and how `auto` came to it if the user left the choice to `auto`.
pub struct FidelityChoice {
    pub fidelity: Fidelity,
    pub auto: Option<AutoChoice>,
}

/// What `auto` has found out about a scenario.
#[derive(Clone, Debug)]
pub struct AutoChoice {
    /// Whether the run has more payload than [`MAX_PAYLOAD_AT_FLIT`].
    pub is_large: bool,
    /// Why `flow` does not answer the scenario's question. A run that was never a candidate for `flow` may have such a
    /// reason and yet have `None` here.
    pub objection: Option<Objection>,
}

/// A reason for `auto` not to take `flow`.
#[derive(Clone, Debug)]
pub enum Objection {
    /// The scenario is about latencies. The words name the part of it that says so.
    Latencies(String),
    /// `flow` cannot model the part of the scenario that the words name.
    Obstacle(String),
}

impl Objection {
    /// Gives the reason as a clause.
    pub fn describe(&self) -> String {
        match self {
            Self::Latencies(cause) => format!("`flow` has no latencies, which {cause} asks for"),
            Self::Obstacle(obstacle) => format!("`flow` cannot model {obstacle}"),
        }
    }
}

/// Chooses the fidelity. `preferred` is the one that a study of several runs wants `auto` to take, whatever the size of
/// this run. Even then, `auto` takes `flow` only if it has no objection.
pub fn choose(
    resolver: &mut Resolver,
    candidate: FlowCandidate,
    preferred: Option<Fidelity>,
) -> Result<FidelityChoice, Diagnostic> {
    let given = resolver.get(&FIDELITY)?;
    if let Some(cluster) = candidate.cluster {
        if let Some(obstacle) = obstacle_to_flow(candidate) {
            let cause = format!("only `flow` can model {}, and it cannot model {obstacle}", cluster.reason);
            return Err(Diagnostic::new(cause, "remove one of the two"));
        }
        if let Some(cause) = latency_question(candidate.setup.pod, candidate.workloads) {
            resolver.warn(format!(
                "only `flow` can model {}, and {}",
                cluster.reason,
                Objection::Latencies(cause).describe()
            ));
        }
        resolver.record(&FIDELITY, Fidelity::Flow);
        // A study that has a cluster among its runs takes `flow` for them all, as it would for a large run.
        let auto = (given == Fidelity::Auto).then_some(AutoChoice { is_large: true, objection: None });
        return Ok(FidelityChoice { fidelity: Fidelity::Flow, auto });
    }
    let choice = match given {
        Fidelity::Auto => choose_for_auto(resolver, candidate, preferred),
        Fidelity::Flow => {
            check_flow(candidate)?;
            FidelityChoice { fidelity: Fidelity::Flow, auto: None }
        }
        given => FidelityChoice { fidelity: given, auto: None },
    };
    resolver.record(&FIDELITY, choice.fidelity);
    Ok(choice)
}

fn choose_for_auto(resolver: &mut Resolver, candidate: FlowCandidate, preferred: Option<Fidelity>) -> FidelityChoice {
    let workloads = candidate.workloads;
    let is_large =
        delivered_payload(workloads) > MAX_PAYLOAD_AT_FLIT && !workloads.iter().any(WorkloadInstance::is_program);
    let wants_flow = preferred.map_or(is_large, |fidelity| fidelity == Fidelity::Flow);
    let mut objection = latency_question(candidate.setup.pod, workloads).map(Objection::Latencies);
    if wants_flow
        && objection.is_none()
        && let Some(obstacle) = obstacle_to_flow(candidate)
    {
        resolver.warn(format!("`flow` cannot model {obstacle}, so this large run is at `flit`"));
        objection = Some(Objection::Obstacle(obstacle));
    }
    let fidelity = if wants_flow && objection.is_none() { Fidelity::Flow } else { Fidelity::Flit };
    FidelityChoice { fidelity, auto: Some(AutoChoice { is_large, objection }) }
}

/// Refuses a cluster in a run that needs single transactions.
pub fn check_cluster(resolver: &Resolver, cluster: &Cluster, has_program: bool) -> Result<(), Diagnostic> {
    let only_flow = format!("only `flow` can model {}", cluster.reason);
    if has_program {
        let cause = format!("{only_flow}, and it has no transactions, so it can run no program and follow no access");
        return Err(Diagnostic::new(cause, "simulate one pod alone"));
    }
    if let Some(fidelity @ (Fidelity::Flit | Fidelity::Wire)) = resolver.peek(&FIDELITY) {
        let cause = format!(
            "{only_flow}: `{}` simulates each packet of one pod's fabric, and has no NICs, network or forwarding",
            fidelity.name()
        );
        return Err(FIDELITY.error(cause, "choose \"flow\" or \"auto\", and no capture; or simulate one pod alone"));
    }
    Ok(())
}

/// Refuses a scenario that `flow` cannot model.
fn check_flow(candidate: FlowCandidate) -> Result<(), Diagnostic> {
    let remedy = "choose \"flit\" or \"wire\"";
    if candidate.workloads.iter().any(WorkloadInstance::is_program) {
        let cause = "`flow` has no transactions, so it can run no program and follow no access";
        return Err(FIDELITY.error(cause, remedy));
    }
    match obstacle_to_flow(candidate) {
        Some(obstacle) => Err(FIDELITY.error(Objection::Obstacle(obstacle).describe(), remedy)),
        None => Ok(()),
    }
}
