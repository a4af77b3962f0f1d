//! The result of a run, at any fidelity.

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Counter, Counters, Usage};
use serde::Serialize;

use crate::pod::checker::Integrity;
use crate::pod::fault::journal::Journal;
use crate::pod::observe::capture::LinkCapture;
use crate::pod::observe::series::Series;
use crate::pod::observe::statistics::Phase;
use crate::pod::observe::tap::Journey;
use crate::pod::observe::telemetry::PodTelemetry;

/// Everything that a run has measured. What a fidelity cannot know is left at its default.
#[derive(Default)]
pub struct Outcome {
    /// The time of the last completion or, if the run stalled, the time at which it was given up.
    pub end: Time,
    /// The statistics of every phase of every workload.
    pub phases: Vec<Phase>,
    /// The nodes that issued any operation with a payload.
    pub senders: Vec<EndpointId>,
    /// The time of the last completion at each accelerator that issued operations.
    pub sender_ends: Vec<Time>,
    /// How each workload ended.
    pub workloads: Vec<WorkloadEnd>,
    /// The number of links of the accelerators that issued operations.
    pub sender_links: usize,
    /// The shortest round trip of any transaction that was answered.
    pub fastest_round_trip: Option<Picos>,
    /// The bytes that left the accelerators' ports before `end`.
    pub usage: Usage,
    /// What the checker found.
    pub integrity: Integrity,
    pub counters: Counters,
    /// Whether the run stopped before its workloads had finished.
    pub stalled: bool,
    /// Whether a run that counts as stalled was in fact told to stop.
    pub halted: bool,
    /// Whether every operation has ended, but some failed, and a workload cannot go on without them.
    pub aborted: bool,
    /// The events that faults caused.
    pub journal: Journal,
    /// The payload, by the time at which its source learnt that it had been delivered. Only a run with faults has it.
    pub deliveries: Series,
    pub telemetry: PodTelemetry,
    /// Descriptions of what the fabric still waits for, and of any rule that was broken.
    pub findings: Vec<String>,
    /// Descriptions of what each accelerator's drivers still wait for.
    pub waits: Vec<(EndpointId, String)>,
    /// The fabric's own warnings about the run.
    pub warnings: Vec<String>,
    /// The fabric's own measures of efficiency, by name.
    pub efficiencies: Vec<(&'static str, f64)>,
    /// How a run at `flow` was worked out.
    pub flow_method: Option<FlowMethod>,
    /// The path of the run's only transaction, if the options asked for it.
    pub journey: Option<Journey>,
    /// The packets of the links that the options asked to capture.
    pub captured: Vec<LinkCapture>,
}

impl Outcome {
    /// Returns whether anything was retransmitted, on a link or from end to end.
    pub fn was_resent(&self) -> bool {
        let retransmissions = [Counter::Replays, Counter::ResentPdus, Counter::ReissuedTransactions];
        retransmissions.into_iter().any(|counter| self.counters.get(counter) > 0)
    }
}

/// The ways in which a run at `flow` can be worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FlowMethod {
    /// Steady traffic that is no longer than its probe, which therefore runs all of it.
    Probe,
    /// Steady traffic at fair rates, which a probe has corrected.
    Rates,
    Chunks,
    Fluid,
    /// Whole collectives and patterns of traffic share the links of a cluster.
    Cluster,
}

/// How one workload ended on the whole pod.
#[derive(Clone, Copy, Debug)]
pub struct WorkloadEnd {
    pub at: Time,
    /// The number of accelerators that issued operations for the workload.
    pub senders: usize,
}

/// How one workload ended on one node.
#[derive(Clone, Copy)]
pub struct StreamEnd {
    pub at: Time,
    /// Whether the workload issued any operation with a payload on that node.
    pub has_sent: bool,
}

/// The fields of an [`Outcome`] that say who ended when.
pub struct Ends {
    pub workloads: Vec<WorkloadEnd>,
    pub senders: Vec<EndpointId>,
    pub sender_ends: Vec<Time>,
    pub sender_links: usize,
}

impl Ends {
    pub fn new(workloads: usize) -> Self {
        Self {
            workloads: vec![WorkloadEnd { at: Time::ZERO, senders: 0 }; workloads],
            senders: Vec::new(),
            sender_ends: Vec::new(),
            sender_links: 0,
        }
    }

    /// Adds a node, given the number of its links and how each workload ended on it.
    pub fn add_node(&mut self, id: EndpointId, links: usize, streams: impl Iterator<Item = StreamEnd>) {
        let mut node = StreamEnd { at: Time::ZERO, has_sent: false };
        for (workload, stream) in self.workloads.iter_mut().zip(streams) {
            workload.senders += usize::from(stream.has_sent);
            workload.at = workload.at.max(stream.at);
            node.at = node.at.max(stream.at);
            node.has_sent |= stream.has_sent;
        }
        if node.has_sent {
            self.senders.push(id);
            self.sender_ends.push(node.at);
            self.sender_links += links;
        }
    }

    /// Returns when the last workload ended.
    pub fn last(&self) -> Time {
        self.workloads.iter().map(|workload| workload.at).max().unwrap_or_default()
    }
}
