//! Short runs at `flit`, on a few accelerators with one stack each, that say what a kind of operation costs.

use std::sync::Arc;

use crate::pod::{DynFabric, Outcome, Placement, Plan, Wiring};
use flitwise_base::topology::{Cabling, LinkClass, LinkClassId, Network, NodeId, SwitchId};
use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Engine, Groups, Idle, Issue, Issued, Op, Operation, Operator, Reduction,
};
use flitwise_base::units::{Bytes, Picos, Time};
use flitwise_protocol::{Hardware, LoadBalancing, Usage};

/// Longer operations cost as much for each byte.
const LONGEST: u64 = 64 << 10;
/// Operations that take turns, as those of a collective do with several peers.
const PEERS: EndpointId = 3;
/// The length of a stream, in windows of transactions in flight: until it is steady, and then while it is timed.
const WINDOWS: [u64; 2] = [2, 4];

/// Operations that cost alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Class {
    pub op: Op,
    pub operator: Operator,
    pub engine: Engine,
    /// What one stack gets of each.
    pub size: u64,
    pub hops: u8,
    pub concurrent: bool,
    pub to_switch: bool,
}

/// The picoseconds for which a byte holds one link.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    /// Between two accelerators. With a small window, that is what limits it.
    pub pair: f32,
    /// The share of that time for which the link is in use.
    pub busy: f32,
    /// At a source with several targets, and at a target with several sources.
    pub fan_out: f32,
    pub fan_in: f32,
    /// In the other direction: between two, and among several.
    pub back: [f32; 2],
    /// Of a flow whatever its links, where that is no less than they charge.
    pub cap: Option<f32>,
    /// How much longer a response takes from a target that is sending.
    pub response_wait: Picos,
    /// What the ports of a saturated pair send, and for how much payload.
    pub usage: (Usage, u64),
}

/// From when the last byte of an operation has left its source.
#[derive(Clone, Copy, Default)]
pub struct Delays {
    pub served: Picos,
    pub completed: Picos,
}

pub struct Probes<'a> {
    fabric: &'a DynFabric,
    plan: Plan,
    costs: Vec<(Class, Costs)>,
    delays: Vec<((Class, bool), Delays)>,
    /// Why a probe cannot be trusted.
    pub findings: Vec<String>,
}

impl<'a> Probes<'a> {
    pub fn new(fabric: &'a DynFabric, plan: &Plan) -> Self {
        let mut plan = Plan {
            phases: 2,
            signal_delay: None,
            threads: 1,
            timeout: None,
            followed: None,
            halt: Arc::default(),
            ..plan.clone()
        };
        let (hardware, links_per_port) =
            (&mut plan.hardware, std::mem::replace(&mut plan.capabilities.links_per_port, 1));
        hardware.outstanding = hardware.outstanding.div_ceil(links_per_port as u32);
        hardware.outstanding_bytes.0 /= links_per_port as u64;
        hardware.reducers.iter_mut().for_each(|reducers| reducers.table.0 /= links_per_port as u64);
        hardware.die_delays = vec![hardware.die_delays.iter().copied().max().unwrap_or_default()];
        Self { fabric, plan, costs: Vec::new(), delays: Vec::new(), findings: Vec::new() }
    }

    /// The size of the class for an operation of `size` bytes over `links`. Synthetic traffic has few sizes, so
    /// its small ones can be exact.
    pub fn size(&self, engine: Engine, size: u64, links: usize, exact: bool) -> u64 {
        let stacks = links.div_ceil(self.plan.capabilities.ports_per_stack) as u64;
        let line = self.plan.capabilities.segmentation[engine as usize].line;
        match if stacks == 1 { size } else { size.min(size.div_ceil(stacks).next_multiple_of(line)) } {
            share @ ..=2048 if exact => share,
            share => (1 << (share + share / 2).ilog2()).min(LONGEST),
        }
    }

    pub fn costs(&mut self, class: Class) -> Costs {
        if let Some(&(_, costs)) = self.costs.iter().find(|(known, _)| *known == class) {
            return costs;
        }
        let costs = if class.to_switch {
            let cap = Some(self.stream(class, &[(0, &[0])]).0);
            Costs { cap, ..self.costs(Class { to_switch: false, ..class }) }
        } else {
            self.measure(class)
        };
        self.costs.push((class, costs));
        costs
    }

    fn measure(&mut self, class: Class) -> Costs {
        let (pair, prompt, _) = self.stream(class, &[(0, &[1])]);
        let peers =
            if class.hops == 0 || self.is_pinned(class) { 1 } else { PEERS.min(self.plan.hardware.pod.nodes - 1) };
        // In a ring of three, no response or acknowledgement can ride with data.
        let ring: &[(EndpointId, &[EndpointId])] =
            if peers < 2 { &[(0, &[1]), (1, &[0])] } else { &[(0, &[1]), (1, &[2]), (2, &[0])] };
        let (each, late, usage) = self.stream(class, ring);
        let back = (ring.len() as f32 * each - pair).max(0.0);
        let response_wait = if class.op == Op::Read { Picos(0) } else { late.max(prompt) - prompt };
        let sending = self.plan.capabilities.coding.rate.time_to_send(Bytes(usage.0.total())).0 as f32;
        let busy = (sending / usage.1.max(1) as f32 / each / ring.len() as f32).min(1.0);
        let alone = Costs { busy, response_wait, pair, fan_out: pair, fan_in: pair, back: [back; 2], cap: None, usage };
        if peers < 2 {
            return alone;
        }
        let others = |id: EndpointId| (1..=peers).map(|ahead| (id + ahead) % (peers + 1)).collect::<Vec<EndpointId>>();
        let all: Vec<Vec<EndpointId>> = (0..=peers).map(others).collect();
        let fan_out = self.stream(class, &[(0, &all[0])]).0;
        let fan_in = self.stream(class, &Vec::from_iter((1..=peers).map(|id| (id, &[0][..])))).0;
        // If the sources' windows are the limit even so, the link can take as much as its bytes allow.
        let on_wire = self.plan.capabilities.coding.rate.time_to_send(Bytes(usage.0.total())).0 as f32 / usage.1 as f32;
        let fan_in = if fan_in * f32::from(peers) < 1.1 * pair { fan_in.min(on_wire) } else { fan_in };
        let among_all = self.stream(class, &Vec::from_iter((0..).zip(all.iter().map(Vec::as_slice)))).0;
        let crowded_back = (among_all * f32::from(peers + 1) - fan_out.max(fan_in)).max(back / 2.0);
        let cap = (fan_out.min(fan_in) < 0.98 * pair).then_some(pair);
        Costs { fan_out, fan_in, back: [back, crowded_back], cap, ..alone }
    }

    /// A `fluid` operation has had the time of its bytes already.
    pub fn delays(&mut self, class: Class, fluid: bool) -> Delays {
        if let Some(&(_, delays)) = self.delays.iter().find(|(known, _)| *known == (class, fluid)) {
            return delays;
        }
        let Costs { pair, back, cap, .. } = if fluid { self.costs(class) } else { Costs::default() };
        let cost = pair.max(cap.unwrap_or(0.0) - back[0]) / self.links_used(class);
        let target = [EndpointId::from(!class.to_switch)];
        let Outcome { phases, .. } = self.run(class, &[(0, &target)], [1, 0], 0.0);
        let [delivery, latency] =
            [&phases[0].delivery, &phases[0].latency].map(|times| times.summary().unwrap_or_default()[0]);
        let rest = |time: Picos| Picos(time.0.saturating_sub((cost * class.size as f32) as u64));
        // What a reducer is sent has half of its round trip still to go.
        let delivery = if class.to_switch { (latency + Picos(latency.0 - rest(latency).0)) / 2 } else { delivery };
        let memory = self.plan.hardware.endpoint_latency / if class.to_switch { 2 } else { 1 };
        let delays = Delays { served: rest(delivery + memory).min(rest(latency)), completed: rest(latency) };
        self.delays.push(((class, fluid), delays));
        delays
    }

    fn block(&self, class: Class) -> u64 {
        self.plan.capabilities.segmentation[class.engine as usize].block.min(class.size)
    }

    /// The bytes that one link can have in flight.
    pub fn window(&self, class: Class) -> u64 {
        let hardware = &self.plan.hardware;
        hardware.outstanding_bytes.0.min(u64::from(hardware.outstanding) * self.block(class))
    }

    fn is_pinned(&self, class: Class) -> bool {
        self.plan.capabilities.ports_per_stack > 1
            && self.plan.capabilities.segmentation[class.engine as usize].spreading == LoadBalancing::Destination
    }

    fn links_used(&self, class: Class) -> f32 {
        if self.is_pinned(class) { 1.0 } else { self.plan.capabilities.ports_per_stack as f32 }
    }

    /// The time of each byte that the senders move between them, once it is steady, times the links of a stack.
    /// Also gives the time from delivery to completion, and what the ports sent for how much payload.
    fn stream(&mut self, class: Class, senders: &[(EndpointId, &[EndpointId])]) -> (f32, Picos, (Usage, u64)) {
        let (capabilities, ber) = (&self.plan.capabilities, self.plan.hardware.ber);
        let window = self.window(class).max(512 * self.block(class).min(256));
        // Errors are rare, and must be met often enough.
        let window = window * capabilities.ports_per_stack as u64 * if ber > 0.0 { 4 } else { 1 };
        let counts = WINDOWS.map(|windows| (windows * window).div_ceil(class.size).next_multiple_of(PEERS.into()));
        let Outcome { phases, usage, .. } = self.run(class, senders, counts, ber);
        let time = phases[1].end.0.saturating_sub(phases[0].end.0).max(1);
        let bytes = counts.map(|count| count * class.size * senders.len() as u64);
        let [latency, delivery] =
            [&phases[1].latency, &phases[1].delivery].map(|times| times.summary().unwrap_or_default()[1]);
        (
            time as f32 / bytes[1] as f32 * self.links_used(class),
            latency.max(delivery) - delivery,
            (usage, bytes[0] + bytes[1]),
        )
    }

    /// `counts` has each sender's operations in each of two phases.
    fn run(&mut self, class: Class, senders: &[(EndpointId, &[EndpointId])], counts: [u64; 2], ber: f64) -> Outcome {
        let nodes =
            senders.iter().flat_map(|(id, targets)| targets.iter().chain([id])).fold(1, |most, &id| id.max(most)) + 1;
        let groups = class.to_switch.then(|| Arc::new(Alone) as Arc<dyn Groups>);
        let plan = Plan {
            wiring: Arc::new(wiring(nodes, class.hops, self.plan.capabilities.ports_per_stack)),
            workloads: vec![Placement { addresses: 0..u64::MAX, first_phase: 0, synchronisation: 2, groups }],
            hardware: Hardware { ber, ..self.plan.hardware.clone() },
            ..self.plan.clone()
        };
        let driver = |id| match senders.iter().find(|(sender, _)| *sender == id) {
            Some((_, targets)) => {
                Box::new(Stream { class, targets: targets.to_vec(), counts, sent: 0, issued: 0 }) as _
            }
            None => Box::new(Idle) as Box<dyn Driver>,
        };
        let outcome = self.fabric.simulate(&plan, vec![(0..nodes).map(driver).collect()], &mut |_| {});
        if (outcome.stalled || outcome.phases.iter().any(|phase| phase.failed() > 0)) && self.findings.is_empty() {
            self.findings
                .push("a probe at `flit` stalled or had failures, so `flow` knows no rate for this pod".into());
        }
        outcome
    }
}

/// Node 0 is `hops` switches from the others, and the trunks between are no limit.
fn wiring(nodes: EndpointId, hops: u8, ports: usize) -> Wiring {
    let class = LinkClassId::default();
    let last_switch = u32::from(hops.saturating_sub(1));
    let mut cabling = Cabling::new(LinkClass::default());
    for node in (0..nodes.into()).map(NodeId) {
        if hops == 0 {
            for other in (0..node.0).map(NodeId) {
                cabling.join(node, other, ports, class);
            }
        } else {
            cabling.join(node, SwitchId(if node.0 == 0 { 0 } else { last_switch }), ports, class);
        }
    }
    for switch in 0..last_switch {
        cabling.join(SwitchId(switch), SwitchId(switch + 1), 4 * ports, class);
    }
    Wiring::new(Arc::new(Network::new(&cabling, 0).expect("the pod of a probe is regular")))
}

/// A group of accelerator 0 alone.
struct Alone;

impl Groups for Alone {
    fn at(&self, _source: EndpointId, _address: u64) -> (&[EndpointId], Reduction) {
        (&[0], Reduction::default())
    }
}

/// Operations of one class, to each target in turn.
struct Stream {
    class: Class,
    targets: Vec<EndpointId>,
    counts: [u64; 2],
    sent: u64,
    issued: u64,
}

impl Driver for Stream {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities {
            issue: if self.class.concurrent { Issue::Concurrent } else { Issue::OneByOne },
            ..DriverCapabilities::default()
        }
    }

    fn next_due(&self) -> Time {
        let is_full = self.class.concurrent && self.sent - self.issued == self.targets.len() as u64;
        if self.exhausted() || is_full { Time::NEVER } else { Time::ZERO }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let (Class { op, operator, engine, size, .. }, peers) = (self.class, self.targets.len() as u64);
        let (target, address) = (self.targets[(self.sent % peers) as usize], self.sent / peers * size);
        let phase = u8::from(self.sent >= self.counts[0]);
        self.sent += 1;
        Some(Operation { operator, phase, ..Operation::new(op, engine, target, address, size) })
    }

    fn exhausted(&self) -> bool {
        self.sent == self.counts[0] + self.counts[1]
    }

    fn on_issued(&mut self, _now: Time, _label: u32, _how: Issued) {
        self.issued += 1;
    }
}
