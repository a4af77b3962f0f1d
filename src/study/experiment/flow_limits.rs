//! Finds what keeps a scenario from running at `flow`.

use flitwise_base::config::Choice;
use flitwise_base::transaction::{EndpointId, Op, Operation, SteadyTraffic};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::ContainmentMode;
use flitwise_simulator::flow::{Anomaly, ErrorEffect, FlowModel, is_steady, outgrows_its_probe};
use flitwise_simulator::pod::fault::longest_wait;
use flitwise_simulator::pod::{FaultKind, Placement, PodModel, Setup, management};

use super::cluster::Cluster;
use super::irregularities::Irregularities;
use super::latency_question::{bytes_in_round_trip, is_beside_bulk};
use super::workloads::WorkloadInstance;

/// A clock takes some microseconds to change, and is slower still meanwhile. That is negligible only if each
/// accelerator's data takes at least this long.
const MIN_TIME_WITH_SLOW_CLOCK: Picos = Picos::from_micros(50);
/// A replay can take some microseconds. Whether one happens is then much of a run whose data takes less than this.
const MIN_TIME_WITH_REPLAYS: Picos = Picos::from_micros(10);
/// An operation of up to this size costs much more if it straddles a boundary, and probes of links have none that do.
const MAX_SIZE_WITH_ALIGNMENT: u64 = 256;
/// Failover must be negligible, so the data must take this many times as long as the fabric can take to recover.
const MIN_RECOVERIES: u64 = 4;
/// The messages of writes with immediate all take one port. They are negligible beside this much data on each port.
const MIN_BYTES_WITH_IMMEDIATE: u64 = 1024;

/// A scenario on one fabric, with everything configured that does not depend on the fidelity.
#[derive(Clone, Copy)]
pub struct FlowCandidate<'a> {
    /// The pod, the plan of faults and the layout of the workloads. The time-out of the faults may not be set yet.
    pub setup: Setup<'a>,
    /// The simulator of the fabric, which runs any probes.
    pub model: PodModel,
    pub irregularities: &'a Irregularities,
    pub workloads: &'a [WorkloadInstance],
    pub cluster: Option<&'a Cluster>,
}

/// Names the first thing in the scenario that `flow` cannot model. The words complete "`flow` cannot model ...".
pub fn obstacle_to_flow(candidate: FlowCandidate) -> Option<String> {
    let FlowCandidate { setup, irregularities, workloads, .. } = candidate;
    if workloads.iter().any(WorkloadInstance::is_program) {
        return Some("a program".into());
    }
    let faults = setup.faults.plan.faults.iter().map(|scheduled| &scheduled.fault);
    if let Some((number, fault)) = (1..).zip(faults).find(|(_, fault)| !fault.is_lasting()) {
        let kind = fault.kind.name();
        return Some(if fault.times == (Time::ZERO..Time::NEVER) {
            format!("fault {number}, {kind}, which does more than degrade links")
        } else {
            format!("fault {number}, {kind}, which begins or ends during the run")
        });
    }
    if irregularities.virtual_pods.is_divided() {
        return Some(format!("`{}`", management::VIRTUAL_PODS.name()));
    }
    if let Some(vendor) = irregularities.vendors.first() {
        return Some(format!("`vendor.{}`", vendor.name));
    }
    if let Some(key) = irregularities.refusing_key {
        return Some(format!("`{key}`"));
    }
    if let Some(timeout) = irregularities.timeout
        && let wait = longest_wait(setup.pod, &setup.faults.plan)
        && timeout < wait
    {
        return Some(format!("an `endpoint.timeout` so short that congestion could reach it, which is below {wait}"));
    }
    if setup.pod.all().any(|port| port.capabilities.recovery.may_lose) {
        return Some("a transport's time-out or a PFC headroom so small that congestion could lose traffic".into());
    }
    if let Some(workload) = workload_that_waits_in_queues(candidate).filter(|_| candidate.cluster.is_none()) {
        return Some(format!("the short transfers of `{}`, which queue behind far larger workloads", workload.name()));
    }
    if is_steady(setup) && outgrows_its_probe(setup) {
        return Some("operations far smaller than a line to so many targets, which crowd some of the ports".into());
    }
    let mut flow = FlowModel::new(candidate.model, setup);
    obstacle_on_degraded_links(candidate, &mut flow).or_else(|| obstacle_to_transfers(setup, &mut flow))
}

/// Finds a small workload in a mix whose every step waits for a latency that the others decide.
fn workload_that_waits_in_queues(candidate: FlowCandidate<'_>) -> Option<&WorkloadInstance> {
    let FlowCandidate { setup, workloads, .. } = candidate;
    let waits = |&(workload, placement): &(&WorkloadInstance, &Placement)| {
        !workload.info.is_steady
            && placement.volume.transfer < bytes_in_round_trip(setup.pod)
            && is_beside_bulk(workload, workloads)
    };
    workloads.iter().zip(&setup.workloads.placements).find(waits).map(|(workload, _)| workload)
}

/// Finds what makes the time of a transfer depend on single transactions. A probe of steady traffic runs
/// those very transactions, so that does not matter to it.
fn obstacle_to_transfers(setup: Setup, flow: &mut FlowModel) -> Option<String> {
    if is_steady(setup) {
        return None;
    }
    let ports = setup.pod.wiring.far_ends(0).len() as u64;
    let mut traffic = setup.workloads.placements.iter().filter_map(|placement| placement.steady.as_deref());
    let is_short_with_immediate =
        |operation: Operation| operation.op == Op::WriteImmediate && operation.size < ports * MIN_BYTES_WITH_IMMEDIATE;
    if ports > 1 && traffic.clone().map(SteadyTraffic::operation).any(is_short_with_immediate) {
        return Some("short writes with immediate over several ports, in a run that is not all steady traffic".into());
    }
    let is_misaligned = |traffic: &dyn SteadyTraffic| {
        let size = traffic.operation().size;
        size <= MAX_SIZE_WITH_ALIGNMENT && !traffic.addresses(1)[0].is_multiple_of(size.next_power_of_two())
    };
    if traffic.any(is_misaligned) {
        return Some("small operations that are not aligned, in a run that is not all steady traffic".into());
    }
    let links = match flow.find_anomaly()? {
        Anomaly::FasterBothWays => "links that wait for acknowledgements, as with too small a replay buffer",
        Anomaly::SlowerWithSeveralTargets => {
            "ports whose requests wait for those to other targets, as with too few IDs"
        }
        Anomaly::ReplaysStallOtherPorts => "several ports that have both replays and too few tags to fill their links",
    };
    Some(format!("this workload on {links}"))
}

/// Finds lasting faults or bit errors that do more than slow the workloads down.
fn obstacle_on_degraded_links(candidate: FlowCandidate, flow: &mut FlowModel) -> Option<String> {
    let FlowCandidate { setup, irregularities, workloads, .. } = candidate;
    let hardware = &setup.pod.main().hardware;
    if setup.faults.plan.faults.is_empty() && hardware.ber == 0.0 {
        return None;
    }
    let nodes = setup.pod.wiring.nodes();
    // The pods of a cluster only lend it their mean rates.
    let payload = if candidate.cluster.is_some() { u64::MAX } else { setup.workloads.payload() };
    let is_shorter_than = |time| payload / u64::from(nodes) < hardware.budget.node_rate.bytes_in(time).0;
    if is_shorter_than(MIN_TIME_WITH_SLOW_CLOCK) && irregularities.has_fault(|kind| kind == FaultKind::SlowClock) {
        return Some("a slow clock in a run so short that the change of the clock is much of it".into());
    }

    if irregularities.has_fault(|kind| matches!(kind, FaultKind::LinkDown | FaultKind::DeadSwitch)) {
        // A source sees at once that its own link is down, but learns of one further away only by its time-outs.
        let capabilities = &setup.pod.main().capabilities;
        if capabilities.recovery.containment == ContainmentMode::Failover
            && setup.pod.wiring.hops() > 1
            && is_shorter_than(capabilities.stall_timeout * MIN_RECOVERIES)
        {
            return Some(
                "a run so short that failing over from a dead path through several switches is much of it".into(),
            );
        }
        let is_cut = |&(from, to): &(EndpointId, EndpointId)| {
            from != to && !flow.reaches(from, to) && workloads.iter().any(|workload| workload.talks(from, to))
        };
        if let Some((from, to)) = (0..nodes).flat_map(|from| (0..nodes).map(move |to| (from, to))).find(is_cut) {
            return Some(format!("faults that cut accelerator {from} off from its target {to}"));
        }
    }
    match flow.effect_of_errors() {
        ErrorEffect::Failures => Some("so many bit errors that links fail".into()),
        ErrorEffect::Replays if is_shorter_than(MIN_TIME_WITH_REPLAYS) && !is_steady(setup) => {
            Some("bit errors in a run so short that its time depends on which packets they hit".into())
        }
        ErrorEffect::Replays | ErrorEffect::None => None,
    }
}
