//! Traces a sample of the operations through the pod, for a timeline.

use std::collections::BTreeMap;

use flitwise_base::support::mix;
use flitwise_base::transaction::{EndpointId, Op, Operation, Sideband, Status};
use flitwise_base::units::Time;
use flitwise_protocol::Identity;

/// The traced operations of a whole pod.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// The operations, ordered by source and then by issue.
    pub operations: Vec<TracedOperation>,
    pub visits: Vec<QueueVisit>,
}

/// One traced operation.
#[derive(Clone, Copy, Debug)]
pub struct TracedOperation {
    pub source: EndpointId,
    /// The number of the operation among all those of its source.
    pub number: u64,
    pub op: Op,
    pub target: EndpointId,
    pub size: u64,
    pub due: Time,
    pub completed: Time,
    pub status: Status,
    /// The sideband of the operation's last transaction, and when its response came back.
    pub response: Option<(Sideband, Time)>,
}

/// The stay of a traced transaction in the egress queue of a switch port.
#[derive(Clone, Copy, Debug)]
pub struct QueueVisit {
    pub sideband: Sideband,
    pub port: Identity,
    pub queued: Time,
    pub left: Time,
}

/// Samples the operations of one accelerator.
///
/// The sampler keeps one operation in `period`, and doubles the period whenever it is full. A hash chooses the
/// operations, so that no regular pattern of the workload can hide from the sample.
pub struct OperationSampler {
    source: EndpointId,
    max_operations: usize,
    period: u64,
    admitted: u64,
    /// The sampled operations that have not ended, keyed by the originator's index for each.
    open: BTreeMap<u32, TracedOperation>,
    finished: Vec<TracedOperation>,
}

impl OperationSampler {
    pub fn new(source: EndpointId, max_operations: usize) -> Self {
        Self { source, max_operations, period: 1, admitted: 0, open: BTreeMap::new(), finished: Vec::new() }
    }

    pub fn on_admitted(&mut self, index: u32, operation: &Operation) {
        let number = self.admitted;
        self.admitted += 1;
        if self.open.len() + self.finished.len() >= self.max_operations {
            self.period = self.period.saturating_mul(2);
            self.open.retain(|_, sampled| is_chosen(sampled.number, self.period));
            self.finished.retain(|sampled| is_chosen(sampled.number, self.period));
        }
        if is_chosen(number, self.period) {
            let sampled = TracedOperation {
                source: self.source,
                number,
                op: operation.op,
                target: operation.target,
                size: operation.size,
                due: Time::NEVER,
                completed: Time::NEVER,
                status: Status::Okay,
                response: None,
            };
            self.open.insert(index, sampled);
        }
    }

    pub fn is_sampled(&self, index: u32) -> bool {
        self.open.contains_key(&index)
    }

    /// Keeps the sideband of a response if its transaction is the traced one, which is the operation's last.
    pub fn on_response(&mut self, now: Time, index: u32, sideband: Sideband) {
        if let Some(sampled) = self.open.get_mut(&index)
            && sideband.delays.source().is_some()
        {
            sampled.response = Some((sideband, now));
        }
    }

    pub fn on_finished(&mut self, now: Time, index: u32, due: Time, status: Status) {
        if let Some(sampled) = self.open.remove(&index) {
            self.finished.push(TracedOperation { due: due.min(now), completed: now, status, ..sampled });
        }
    }

    /// Appends the sampled operations that have ended, in the order of their issue.
    pub fn report(&self, recording: &mut Recording) {
        let first = recording.operations.len();
        recording.operations.extend(&self.finished);
        recording.operations[first..].sort_by_key(|operation| operation.number);
    }
}

fn is_chosen(number: u64, period: u64) -> bool {
    mix(number).is_multiple_of(period)
}
