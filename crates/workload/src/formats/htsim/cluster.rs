//! A connection matrix on a cluster, in which each flow shares the links on its path with the others.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::Engine;
use flitwise_base::units::{Picos, Time};
use flitwise_cluster::keys::Routing;
use flitwise_cluster::{Split, Stage};

use super::matrix::{self, Flow, Matrix};
use crate::cluster::{ClusterModel, ClusterWorkload, Job, Messages, Start, Work};
use crate::keys::PATH;
use crate::report::WorkloadReport;
use crate::software::Framing;
use crate::workload::WorkloadInfo;

pub struct ClusterFlows {
    pub matrix: Matrix,
    pub signal_delay: Picos,
    pub engine: Engine,
}

/// What one flow waits for, and what waits for it.
struct PendingFlow {
    work: Work,
    /// The acknowledgement's way back, which takes time and uses no link.
    acknowledgement: Work,
    /// The number of events that must come before its start, and the time of the latest that has come.
    awaited: u32,
    due: Time,
    /// The next message of its connection.
    successor: Option<usize>,
}

struct FlowsJob<'a> {
    workload: &'a ClusterFlows,
    flows: Vec<PendingFlow>,
    /// The flows that wait for each trigger, by the number of activations that starts them.
    waiting: BTreeMap<(u32, u32), Vec<usize>>,
    activations: BTreeMap<u32, u32>,
    starts: Vec<Start>,
    finished: usize,
}

impl ClusterWorkload for ClusterFlows {
    fn info(&self) -> WorkloadInfo {
        self.matrix.info(self.engine)
    }

    fn job<'a>(&'a self, model: &mut ClusterModel) -> Result<Box<dyn Job + 'a>, Diagnostic> {
        let mut job = FlowsJob {
            workload: self,
            flows: Vec::new(),
            waiting: BTreeMap::new(),
            activations: BTreeMap::new(),
            starts: Vec::new(),
            finished: 0,
        };
        let mut patterns = HashMap::new();
        let mut latest_messages = HashMap::new();
        for (index, (flow, activation)) in self.matrix.flows.iter().zip(self.matrix.activations()).enumerate() {
            let Flow { source, target, size, .. } = *flow;
            // A flow that names no connection has one of its own, which matters only to a hash.
            let connection = match model.links.network.routing {
                Routing::Spray => 0,
                Routing::Ecmp => flow.connection.map_or(index as u64, |connection| !u64::from(connection)),
            };
            let pattern = match patterns.entry((source, target, connection)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    model.links.add_on_connection(source, target, connection, 1.0);
                    *new.insert(model.links.finish_pattern()?)
                }
            };
            let messages = Messages { engine: self.engine, framing: Framing::Simple, size };
            let delay = model.latency(pattern, Messages { framing: Framing::Ll, ..messages })?;
            let stage =
                Stage { delay, pace: Split::default(), traffic: vec![model.traffic(pattern, size as f64, messages)?] };

            let previous =
                flow.connection.and_then(|connection| latest_messages.insert((source, target, connection), index));
            if let Some(previous) = previous {
                job.flows[previous].successor = Some(index);
            }
            if let Some(activation) = activation {
                job.waiting.entry((activation.trigger, activation.count)).or_default().push(index);
            }
            let way_back = Stage { delay, ..Stage::default() };
            job.flows.push(PendingFlow {
                work: Work { stages: [stage].into(), ranks: 1, phase: 0, operations: 1, payload: size },
                acknowledgement: Work { stages: [way_back].into(), ranks: 1, phase: 0, operations: 0, payload: 0 },
                awaited: 1 + u32::from(previous.is_some()),
                due: Time::ZERO,
                successor: None,
            });
            if let matrix::Start::At(time) = flow.start {
                job.release(index, time);
            }
        }
        Ok(Box::new(job))
    }
}

impl FlowsJob<'_> {
    /// Notes that one of the events that a flow waits for comes at the time `at`.
    fn release(&mut self, index: usize, at: Time) {
        let flow = &mut self.flows[index];
        flow.awaited -= 1;
        flow.due = flow.due.max(at);
        if flow.awaited == 0 {
            self.starts.push(Start { work: flow.work.clone(), label: 2 * index as u64, at: flow.due });
        }
    }

    fn activate(&mut self, trigger: u32, at: Time) {
        let count = self.activations.entry(trigger).or_default();
        *count += 1;
        for index in self.waiting.remove(&(trigger, *count)).unwrap_or_default() {
            self.release(index, at + self.workload.signal_delay);
        }
    }
}

impl Job for FlowsJob<'_> {
    fn senders(&self) -> u32 {
        BTreeSet::from_iter(self.workload.matrix.flows.iter().map(|flow| flow.source)).len() as u32
    }

    fn poll(&mut self, _now: Time) -> Vec<Start> {
        std::mem::take(&mut self.starts)
    }

    /// An even label is that of a flow's data, and the next odd one is that of its acknowledgement.
    fn on_finished(&mut self, now: Time, label: u64) {
        let index = label as usize / 2;
        let Flow { recv_done_trigger, send_done_trigger, .. } = self.workload.matrix.flows[index];
        if label % 2 == 1 {
            self.finished += 1;
            if let Some(trigger) = send_done_trigger {
                self.activate(trigger, now);
            }
            return;
        }
        self.starts.push(Start { work: self.flows[index].acknowledgement.clone(), label: label + 1, at: now });
        if let Some(trigger) = recv_done_trigger {
            self.activate(trigger, now);
        }
        if let Some(successor) = self.flows[index].successor {
            self.release(successor, now);
        }
    }

    fn share_done(&self) -> f64 {
        self.finished as f64 / self.flows.len() as f64
    }

    fn report(&mut self) -> Result<WorkloadReport, Diagnostic> {
        let Some(stuck) = self.flows.iter().position(|flow| flow.awaited > 0) else {
            return Ok(WorkloadReport::default());
        };
        let Flow { source, target, .. } = self.workload.matrix.flows[stuck];
        let cause = format!("the flow {source}->{target} never starts, since what it waits for never happens");
        Err(PATH.error(cause, "check that no flows wait for one another's triggers in a circle"))
    }
}
