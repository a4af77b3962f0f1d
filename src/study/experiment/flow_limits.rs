//! Finds what keeps a scenario from running at `flow`.

use flitwise_base::config::Choice;
use flitwise_simulator::pod::{Setup, management};

use super::irregularities::Irregularities;
use super::workloads::WorkloadInstance;

/// A scenario on one fabric, with everything configured that does not depend on the fidelity.
#[derive(Clone, Copy)]
pub struct FlowCandidate<'a> {
    /// The pod, the plan of faults and the layout of the workloads. The time-out of the faults may not be set yet.
    pub setup: Setup<'a>,
    pub irregularities: &'a Irregularities,
    pub workloads: &'a [WorkloadInstance],
}

/// Names the first thing in the scenario that `flow` cannot model. The words complete "`flow` cannot model ...".
pub fn obstacle_to_flow(candidate: FlowCandidate) -> Option<String> {
    let FlowCandidate { setup, irregularities, workloads } = candidate;
    if workloads.iter().any(WorkloadInstance::is_program) {
        return Some("a program".into());
    }
    let faults = setup.faults.plan.faults.iter().map(|scheduled| &scheduled.fault);
    if let Some((number, fault)) = (1..).zip(faults).find(|(_, fault)| !fault.is_lasting()) {
        return Some(format!(
            "fault {number}, {}, which does not just degrade the pod for the whole run",
            fault.kind.name()
        ));
    }
    if irregularities.virtual_pods.is_divided() {
        return Some(format!("`{}`", management::VIRTUAL_PODS.name()));
    }
    if let Some(vendor) = irregularities.vendors.first() {
        return Some(format!("`vendor.{}`", vendor.name));
    }
    irregularities.refusing_key.map(|key| format!("`{key}`"))
}
