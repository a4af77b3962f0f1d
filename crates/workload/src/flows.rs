//! Flows that start at a time or on a trigger. Each is one write.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;
use std::sync::Arc;

use super::htsim::{Flow, Matrix, Start, Trigger};
use super::{ADDRESS_SPACE, Context, Reading, Settings, Workload, WorkloadInfo, bulk_engine};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Engine, Issue, Issued, Op, Operation, Role, Signal, Status,
};
use flitwise_base::units::{Bytes, Picos, Time};

pub struct Flows {
    matrix: Matrix,
    pairs: BTreeSet<(EndpointId, EndpointId)>,
    name: String,
    nodes: u16,
    signal_delay: Picos,
    engine: Engine,
}

impl Flows {
    pub fn new(
        matrix: Matrix,
        name: String,
        given: &Settings,
        used: &mut Settings,
        context: Context,
    ) -> Result<Self, Invalid> {
        used.start_unit = Some(matrix.start_unit);
        used.size = matrix.endless_size;
        let signal_delay = *used.signal_delay.insert(given.signal_delay.unwrap_or(Picos::from_nanos(100)));
        Invalid::unless_within(
            "workload.signal_delay",
            signal_delay,
            Picos::from_nanos(1)..=Picos::from_micros(1_000_000),
        )?;

        let highest = matrix.flows.iter().map(|flow| flow.source.max(flow.target)).max().unwrap_or(0);
        let nodes = context.accelerators + context.memory_nodes;
        if highest >= nodes.into() {
            let cause = format!("the matrix uses node {highest}, and the pod has {nodes}");
            return Err(Invalid::new("pod.accelerators", cause, "remove the key, and the pod takes the matrix's size"));
        }
        if let Some(flow) = matrix.flows.iter().find(|flow| flow.source >= context.accelerators.into()) {
            let cause = format!("node {} sends in the matrix, and a memory node cannot", flow.source);
            return Err(Invalid::new("pod.memory_nodes", cause, "choose fewer: they are the highest-numbered nodes"));
        }
        if matrix.flows.iter().map(|flow| u128::from(flow.size + 255)).sum::<u128>() > ADDRESS_SPACE.into() {
            return Err(Invalid::new("workload.path", "the flows add up to more than 64 PiB", "use smaller flows"));
        }
        let pairs = matrix.flows.iter().map(|flow| (flow.source as EndpointId, flow.target as EndpointId)).collect();
        Ok(Self { matrix, pairs, name, nodes, signal_delay, engine: bulk_engine(given, used, Engine::Copy)? })
    }
}

impl Workload for Flows {
    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let Matrix { flows, triggers, .. } = &self.matrix;
        let mut listeners = BTreeMap::<u32, BTreeSet<EndpointId>>::new();
        for flow in flows {
            if let Start::On(trigger) = flow.start {
                listeners.entry(trigger).or_default().insert(flow.source as EndpointId);
            }
        }
        let listeners = Arc::new(listeners);
        let mut hosts: Vec<Host> = (0..self.nodes)
            .map(|_| Host { listeners: Arc::clone(&listeners), engine: self.engine, ..Host::default() })
            .collect();
        let (mut free_address, mut waiting, mut last_message) =
            (vec![0; hosts.len()], BTreeMap::new(), BTreeMap::new());

        for &flow in flows {
            let address = free_address[flow.target as usize];
            free_address[flow.target as usize] += flow.size.next_multiple_of(256);
            if let Some(trigger) = flow.recv_done {
                hosts[flow.target as usize]
                    .inbound
                    .insert(address, Inbound { size: flow.size, awaited: flow.size, trigger });
            }
            let host = &mut hosts[flow.source as usize];
            let label = host.outbound.len() as u32;
            let previous = flow.connection.and_then(|id| last_message.insert((flow.source, flow.target, id), label));
            if let Some(previous) = previous {
                host.outbound[previous as usize].successor = Some(label);
            }
            host.outbound.push(Outbound { flow, address, due: Time::NEVER, held: previous.is_some(), successor: None });
            match flow.start {
                Start::At(time) => host.start(label, time),
                Start::On(id) => {
                    let place = waiting.entry(id).and_modify(|count| *count += 1).or_insert(1);
                    let activation = match triggers[&id] {
                        Trigger::Oneshot => 1,
                        Trigger::Multishot => *place,
                        Trigger::Barrier(count) => count,
                    };
                    host.triggered.entry((id, activation)).or_default().push(label);
                }
            }
        }
        hosts.into_iter().map(|host| Box::new(host) as Box<dyn Driver>).collect()
    }

    fn info(&self) -> WorkloadInfo {
        let (Matrix { flows, triggers, .. }, mut filled) = (&self.matrix, vec![0; self.nodes.into()]);
        flows.iter().for_each(|flow| filled[flow.target as usize] += flow.size.next_multiple_of(256));
        let payload: u64 = flows.iter().map(|flow| flow.size).sum();
        let (ranks, nodes, size_convention) =
            (self.matrix.nodes, flows.len() as u64, "that of one flow, in bytes".into());
        let mut reading = Reading { format: "htsim", ranks, nodes, size_convention, ..Reading::default() };
        flows.iter().for_each(|flow| reading.count("flow", flow.size));
        WorkloadInfo {
            reading: Some(reading),
            description: format!("htsim matrix {}: {} flows, {} triggers", self.name, flows.len(), triggers.len()),
            payload: Some(Bytes(payload)),
            operation_size: Bytes(payload / flows.len() as u64),
            extent: filled.into_iter().max().unwrap_or(0),
            engines: vec![self.engine],
            signal_delay: Some(self.signal_delay).filter(|_| !triggers.is_empty()),
            ..WorkloadInfo::default()
        }
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        self.pairs.contains(&(from, to))
    }
}

/// Every host with a flow that waits on a trigger hears all its activations and counts them itself.
#[derive(Default)]
struct Host {
    engine: Engine,
    outbound: Vec<Outbound>,
    /// Flows that may be issued, by when.
    ready: BinaryHeap<Reverse<(Time, u32)>>,
    handed_out: usize,
    /// Flows by the trigger and the activation that starts them.
    triggered: BTreeMap<(u32, u32), Vec<u32>>,
    activations: BTreeMap<u32, u32>,
    listeners: Arc<BTreeMap<u32, BTreeSet<EndpointId>>>,
    /// By address, the flows whose arrival here activates a trigger.
    inbound: BTreeMap<u64, Inbound>,
}

struct Outbound {
    flow: Flow,
    address: u64,
    due: Time,
    /// An earlier message of its connection has yet to be issued.
    held: bool,
    successor: Option<u32>,
}

struct Inbound {
    size: u64,
    awaited: u64,
    trigger: u32,
}

impl Host {
    fn start(&mut self, label: u32, due: Time) {
        self.outbound[label as usize].due = due;
        self.release(label);
    }

    fn release(&mut self, label: u32) {
        let Outbound { due, held, .. } = self.outbound[label as usize];
        if due != Time::NEVER && !held {
            self.ready.push(Reverse((due, label)));
        }
    }

    fn activate(&self, trigger: u32, signals: &mut Vec<Signal>) {
        signals.extend(self.listeners.get(&trigger).into_iter().flatten().map(|&to| Signal { to, number: trigger }));
    }
}

impl Driver for Host {
    fn capabilities(&self) -> DriverCapabilities {
        let role = if self.inbound.is_empty() { Role::None } else { Role::Watcher };
        DriverCapabilities { issue: Issue::Concurrent, role, ..DriverCapabilities::default() }
    }

    fn next_due(&self) -> Time {
        self.ready.peek().map_or(Time::NEVER, |ready| ready.0.0)
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let Reverse((due, label)) = self.ready.pop()?;
        let Outbound { flow, address, .. } = self.outbound[label as usize];
        self.handed_out += 1;
        Some(Operation {
            due: Some(due),
            label,
            ..Operation::new(Op::Write, self.engine, flow.target as EndpointId, address, flow.size)
        })
    }

    fn exhausted(&self) -> bool {
        self.handed_out == self.outbound.len()
    }

    fn on_issued(&mut self, _now: Time, label: u32, _how: Issued) {
        if let Some(successor) = self.outbound[label as usize].successor {
            self.outbound[successor as usize].held = false;
            self.release(successor);
        }
    }

    fn on_completed(&mut self, _now: Time, label: u32, status: Status, signals: &mut Vec<Signal>) {
        if let Some(trigger) = self.outbound[label as usize].flow.send_done.filter(|_| status == Status::Okay) {
            self.activate(trigger, signals);
        }
    }

    fn on_served(&mut self, _now: Time, _op: Op, bytes: Range<u64>, signals: &mut Vec<Signal>) {
        let flow = self.inbound.range_mut(..=bytes.start).next_back();
        let Some((_, flow)) = flow.filter(|(start, flow)| bytes.start < **start + flow.size) else { return };
        flow.awaited = flow.awaited.saturating_sub(bytes.end - bytes.start);
        if let Inbound { awaited: 0, trigger, .. } = *flow {
            self.activate(trigger, signals);
        }
    }

    fn on_signal(&mut self, now: Time, trigger: u32) {
        let activation = *self.activations.entry(trigger).and_modify(|count| *count += 1).or_insert(1);
        for label in self.triggered.remove(&(trigger, activation)).unwrap_or_default() {
            self.start(label, now);
        }
    }

    fn waits_for(&self) -> Option<String> {
        let (&(trigger, activation), _) = self.triggered.first_key_value()?;
        let seen = self.activations.get(&trigger).unwrap_or(&0);
        Some(format!("activation {activation} of trigger {trigger}, which has had {seen}"))
    }
}
