//! What a run of a pod comes to, at any fidelity.

use crate::pod::{Captured, Integrity, Journal, Journey, LinkLoad, Phase, Plan, Reading, Recording, Series};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::anatomy::Stages;
use flitwise_protocol::{Counters, Usage};

#[derive(Default)]
pub struct Outcome {
    /// The last completion or, in a stalled run, when it was given up.
    pub end: Time,
    pub phases: Vec<Phase>,
    /// The last completion of each accelerator that issued operations.
    pub sender_ends: Vec<Time>,
    /// How many of them each workload had, and when it ended.
    pub workloads: Vec<(usize, Time)>,
    /// The links of those accelerators.
    pub sender_links: usize,
    /// Of any transaction that was answered.
    pub fastest_round_trip: Option<Picos>,
    /// What left the accelerators' ports before `end`.
    pub usage: Usage,
    pub integrity: Integrity,
    pub counters: Counters,
    pub stalled: bool,
    /// It has not stalled of itself, but was told to stop.
    pub halted: bool,
    /// Every operation has ended, but some failed, and the workload cannot go on without them.
    pub aborted: bool,
    pub journal: Journal,
    /// Payload by when its issuer learnt that it was done, in a run with faults.
    pub deliveries: Series,
    pub gauged: Gauged,
    /// What the fabric waits for, and any rule that was broken.
    pub findings: Vec<String>,
    /// What each accelerator's drivers wait for.
    pub waits: Vec<(EndpointId, String)>,
    /// What the fabric makes of the run.
    pub warnings: Vec<String>,
    pub efficiencies: Vec<(&'static str, f64)>,
    /// If the plan is tapped.
    pub journey: Option<(Journey, Stages)>,
    pub captured: Vec<Captured>,
}

impl Outcome {
    /// On any link, or from end to end.
    pub fn was_resent(&self) -> bool {
        ["replays", "resent_pdus", "reissued_transactions"].iter().any(|name| self.counters.get(name) > 0)
    }
}

/// What the components have measured of themselves.
#[derive(Clone, Debug, Default)]
pub struct Gauged {
    /// Empty at `flow`, which has `links` instead.
    pub ports: Vec<Reading>,
    pub links: Option<LinkLoad>,
    /// By node: what others have drawn from its memory.
    pub memory_bytes: Vec<u64>,
    pub recording: Recording,
}

/// The fields of an `Outcome` that say who ended when.
pub struct Ends {
    pub workloads: Vec<(usize, Time)>,
    pub sender_ends: Vec<Time>,
    pub sender_links: usize,
}

impl Ends {
    /// `ends` has, by node and then by workload, when it ended and whether it sent anything.
    pub fn of(plan: &Plan, ends: &[Vec<(Time, bool)>]) -> Self {
        let workloads = (0..plan.workloads.len()).map(|index| latest(ends.iter().map(|ends| ends[index]))).collect();
        let senders = ends.iter().map(|ends| latest(ends.iter().copied()));
        let senders = (0..).zip(senders).filter_map(|(id, (sends, end))| (sends > 0).then_some((id, end)));
        let (senders, sender_ends): (Vec<EndpointId>, Vec<Time>) = senders.unzip();
        Self {
            workloads,
            sender_ends,
            sender_links: senders.into_iter().map(|id| plan.wiring.far_ends(id).len()).sum(),
        }
    }
}

/// Of some ends, each with whether anything was sent: how many sent, and the last.
fn latest(ends: impl Iterator<Item = (Time, bool)>) -> (usize, Time) {
    ends.fold((0, Time::ZERO), |(senders, last), (end, sends)| (senders + usize::from(sends), last.max(end)))
}
