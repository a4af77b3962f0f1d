//! The figures of a run on the model of a cluster: how its time and its bytes divide between the pods and the network.

use flitwise_base::config::Choice;
use flitwise_base::units::Time;
use flitwise_cluster::keys::Routing;
use flitwise_cluster::{Cause, Split};
use flitwise_simulator::pod::{FlowMethod, Outcome, Phase, WorkloadEnd};
use flitwise_workload::cluster::{ClusterOutcome, JobOutcome, PhaseTotals};
use serde::Serialize;

use super::bottleneck::{Bottleneck, BottleneckKind, percent};
use super::faults::FaultFigures;
use crate::study::experiment::Cluster;

#[derive(Clone, Debug, Serialize)]
pub struct ClusterFigures {
    pub pods: u32,
    /// The payload that accelerators sent over the links of their pods. A byte counts each time that it is sent.
    pub pod_bytes: u64,
    /// The payload that NICs sent.
    pub network_bytes: u64,
    /// What the mean rank's communication waited for, in the workload that ended last.
    pub communication_ns: CommunicationTimes,
    /// The share of the run for which the busiest link of each kind was in use.
    pub utilisation: Utilisation,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct CommunicationTimes {
    pub software: f64,
    pub pod_links: f64,
    pub pod_latency: f64,
    pub nics: f64,
    pub uplinks: f64,
    pub network_latency: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Utilisation {
    pub pod_links: f64,
    pub nics: f64,
    pub uplinks: f64,
}

impl CommunicationTimes {
    /// The name of each of the [`parts`](Self::parts) in a report.
    pub const NAMES: [&str; 6] =
        ["software", "the pod's links", "the pod's latency", "NICs", "uplinks", "the network's latency"];

    pub fn parts(self) -> [f64; 6] {
        [self.software, self.pod_links, self.pod_latency, self.nics, self.uplinks, self.network_latency]
    }
}

/// Returns the outcome of a cluster in the terms of a pod's, as far as it has them.
pub fn as_outcome(cluster: &ClusterOutcome) -> Outcome {
    let phase = |&PhaseTotals { start, end, operations, payload }: &PhaseTotals| Phase {
        issued: operations,
        completed: operations,
        payload,
        start,
        end,
        ..Phase::default()
    };
    Outcome {
        end: cluster.end,
        phases: cluster.jobs.iter().flat_map(|job| &job.phases).map(phase).collect(),
        workloads: cluster.jobs.iter().map(|job| WorkloadEnd { at: job.end, senders: job.senders as usize }).collect(),
        stalled: cluster.is_halted,
        halted: cluster.is_halted,
        warnings: cluster.warnings.clone(),
        flow_method: Some(FlowMethod::Cluster),
        ..Outcome::default()
    }
}

pub fn fault_figures(cluster: &Cluster) -> impl Iterator<Item = FaultFigures> {
    cluster.faults.iter().map(|fault| FaultFigures {
        kind: fault.kind,
        place: fault.part.to_string(),
        at_ns: 0.0,
        time_to_detect_ns: None,
        time_to_recover_ns: None,
        events: Vec::new(),
    })
}

/// Returns what a job's communication waited for. Where a rank has several transfers at once, they share that time.
fn communication(job: &JobOutcome) -> Split {
    let communicating = match job.report.breakdown {
        Some(breakdown) => 1e3 * (breakdown.exposed_communication + breakdown.overlap),
        None => job.end.0 as f64,
    };
    job.spent.scaled_to(job.spent.total().min(communicating))
}

fn last_job(outcome: &ClusterOutcome) -> &JobOutcome {
    outcome.jobs.iter().max_by_key(|job| job.end).expect("a run has a workload")
}

impl ClusterFigures {
    pub fn of(cluster: &Cluster, outcome: &ClusterOutcome) -> Self {
        let spent = communication(last_job(outcome));
        let nanos = |cause| spent[cause].round() / 1e3;
        let share = |cause| (outcome.busiest_links[cause] / outcome.end.max(Time(1)).0 as f64).min(1.0);
        Self {
            pods: cluster.network.pods,
            pod_bytes: outcome.jobs.iter().map(|job| job.pod_bytes).sum::<f64>().round() as u64,
            network_bytes: outcome.jobs.iter().map(|job| job.network_bytes).sum::<f64>().round() as u64,
            communication_ns: CommunicationTimes {
                software: nanos(Cause::Software),
                pod_links: nanos(Cause::PodLinks),
                pod_latency: nanos(Cause::PodLatency),
                nics: nanos(Cause::Nics),
                uplinks: nanos(Cause::Uplinks),
                network_latency: nanos(Cause::NetworkLatency),
            },
            utilisation: Utilisation {
                pod_links: share(Cause::PodLinks),
                nics: share(Cause::Nics),
                uplinks: share(Cause::Uplinks),
            },
        }
    }
}

/// Names what the communication of the last workload waited for the longest.
pub fn bottleneck(cluster: &Cluster, outcome: &ClusterOutcome) -> Option<Bottleneck> {
    let spent = communication(last_job(outcome));
    let cause = Some(spent.largest()).filter(|_| spent.total() > 0.0)?;
    let network = &cluster.network;
    let (kind, subject, advice) = match cause {
        Cause::Software => {
            (BottleneckKind::Software, "software", "lower costs in `[software]`, or fewer and larger collectives")
        }
        Cause::PodLinks => {
            (BottleneckKind::Link, "the links within the pods", "more `pod.ports`, or a higher `link.rate`")
        }
        Cause::PodLatency => (
            BottleneckKind::Latency,
            "the latency within the pods",
            "a lower `switch.latency` or `endpoint.latency`, or fewer steps",
        ),
        Cause::Nics => {
            (BottleneckKind::Nic, "the NICs", "larger pods, more `cluster.nics`, or a higher `cluster.nic_rate`")
        }
        Cause::Uplinks if network.routing == Routing::Ecmp => (
            BottleneckKind::Uplink,
            "the uplinks of the network",
            "`cluster.routing = \"spray\"`, more `cluster.queue_pairs`, or less oversubscription",
        ),
        Cause::Uplinks => {
            (BottleneckKind::Uplink, "the uplinks of the network", "less oversubscription, or larger pods")
        }
        Cause::NetworkLatency => (
            BottleneckKind::Latency,
            "the latency of the network",
            "larger pods, fewer steps between them, or a lower `cluster.nic_latency` or `cluster.switch_latency`",
        ),
        Cause::Arrivals => {
            let detail = "the cluster keeps up with the operations as they arrive".into();
            return Some(Bottleneck { kind: BottleneckKind::OfferedLoad, detail, advice: None });
        }
    };
    let mut detail =
        format!("communication waits for {subject} for {} of its time", percent(spent[cause] / spent.total()));
    let mut advice = advice.to_owned();
    if let (Cause::Nics | Cause::Uplinks, [fault, ..]) = (cause, &cluster.faults[..]) {
        detail += &format!(", and the network has {} on {}", fault.kind.name(), fault.part);
        advice = format!("{advice}, unless a run without the faults shows that they are the cause");
    }
    Some(Bottleneck { kind, detail, advice: Some(advice) })
}
