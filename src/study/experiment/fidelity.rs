//! Chooses the fidelity of a run, and checks that it can model the scenario.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_protocol::hardware::link;

use super::flow_limits::{FlowCandidate, obstacle_to_flow};
use super::workloads::WorkloadInstance;
use crate::scenario::{FIDELITY, Fidelity};

/// With more payload than this, `auto` chooses `flow`.
pub const MAX_PAYLOAD_AT_FLIT: u64 = 5_000_000_000;

/// Returns the fidelity of the run, which is never `auto`.
pub fn choose(resolver: &mut Resolver, candidate: FlowCandidate) -> Result<Fidelity, Diagnostic> {
    let workloads = candidate.workloads;
    let has_program = workloads.iter().any(WorkloadInstance::is_program);
    let payload = workloads.iter().filter_map(|workload| workload.info.delivered()).fold(0, u64::saturating_add);
    let is_large = payload > MAX_PAYLOAD_AT_FLIT && !has_program;
    let remedy = "choose \"flit\" or \"wire\"";
    let given = resolver.get(&FIDELITY)?;
    let may_be_flow = given == Fidelity::Flow || given == Fidelity::Auto && is_large;
    let obstacle = if may_be_flow { obstacle_to_flow(candidate) } else { None };
    let fidelity = match (given, obstacle) {
        (Fidelity::Auto, None) if is_large => Fidelity::Flow,
        (Fidelity::Auto, Some(obstacle)) if is_large => {
            resolver.warn(format!("`flow` cannot model {obstacle}, so this large run is at `flit`"));
            Fidelity::Flit
        }
        (Fidelity::Auto, _) => Fidelity::Flit,
        (Fidelity::Flow, _) if has_program => {
            let cause = "`flow` has no transactions, so it can run no program and follow no access";
            return Err(FIDELITY.error(cause, remedy));
        }
        (Fidelity::Flow, Some(obstacle)) => {
            return Err(FIDELITY.error(format!("`flow` cannot model {obstacle}"), remedy));
        }
        (given, _) => given,
    };
    if fidelity == Fidelity::Flow && resolver.peek(&link::BER).is_some_and(|ber| ber > 0.0) {
        resolver.warn(
            "`flow` sees link errors only as the mean rate of its short probes; for replays and tails, use `flit`",
        );
    }
    resolver.record(&FIDELITY, fidelity);
    Ok(fidelity)
}
