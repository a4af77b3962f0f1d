//! The small pod in which a probe runs at `flit`: a few accelerators with one stack each.

use std::ops::Range;
use std::sync::Arc;

use flitwise_base::topology::{Cabling, Network, NodeId, PortId, SwitchId, Vertex};
use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Groups, Idle, IssueMode, Issued, MemoryRole, Op, Operation, Reduction,
    Signal, Status,
};
use flitwise_base::units::{BitRate, Bytes, Picos, Time};

use super::costs::OperationClass;
use super::links::{KindId, LinkKind};
use crate::pod::fault::{Impairment, default_timeout};
use crate::pod::{
    FaultConfig, FaultPlan, Outcome, Placement, PodConfig, PodModel, PortConfig, RunOptions, Setup, Wiring,
    WorkloadLayout,
};
use crate::simulation::Simulation;

/// A probe reads its progress this many times in a round trip.
const READINGS_PER_ROUND_TRIP: u64 = 64;

/// What a source may have outstanding in a probe of a link alone. It covers a round trip of 2.6 µs at 1600 Gb/s.
const MAX_TAGS: u32 = 2048;
/// The memory of a probe's targets is so fast that it limits nothing. `flow` charges for memory apart from links.
const UNLIMITED_MEMORY: BitRate = BitRate::gbps(1_000_000);
/// The smallest reduction buffer in a probe of `Shape::Group`, which is too large to limit any member.
const AMPLE_REDUCTION_BUFFER: Bytes = Bytes(1 << 20);
/// The number of operations that an accelerator of `Shape::Relay` must have received before it passes them on. They
/// stand for one slice of a collective.
const OPERATIONS_PER_SLICE: u64 = 8;
/// An accelerator takes a while to change its clock, so a probe of a slow one starts this late.
pub const CLOCK_SETTLING: Picos = Picos::from_micros(30);

/// Who sends to whom in a probe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Accelerator 0 sends to 1, or to its switch if the operations are for that.
    Pair,
    /// The same, but each operation waits until the one before has completed.
    Lone,
    /// Each of so many accelerators sends to the next.
    Ring(EndpointId),
    /// Accelerator 0 sends to 1, and each of so many accelerators but the last passes on to the next what it has
    /// received. Their memory is as slow as the real pod's.
    Relay(EndpointId),
    /// Accelerator 0 sends to so many others in turn.
    FanOut(EndpointId),
    /// So many accelerators send to accelerator 0.
    FanIn(EndpointId),
    /// Each accelerator sends to so many others in turn.
    AllToAll(EndpointId),
    /// Each of the `members` sends to its switch, for a multicast group that holds them all. With `is_mixed`, every
    /// second operation is a read.
    Group { members: EndpointId, is_mixed: bool },
    /// So many accelerators on one switch each send to one on another, over the trunks of a single stack.
    Trunk { pairs: EndpointId, both_ways: bool },
}

impl Shape {
    /// Lists the targets of each node.
    pub fn targets(self, class: OperationClass) -> Vec<Vec<EndpointId>> {
        let only_if = |is_sender: bool, target| if is_sender { vec![target] } else { Vec::new() };
        let all_after = |id, peers| Vec::from_iter((1..=peers).map(|ahead| (id + ahead) % (peers + 1)));
        match self {
            Self::Pair | Self::Lone => vec![vec![EndpointId::from(!class.to_switch)], Vec::new()],
            Self::Ring(nodes) => (0..nodes).map(|id| vec![(id + 1) % nodes]).collect(),
            Self::Relay(nodes) => (0..nodes).map(|id| only_if(id + 1 < nodes, id + 1)).collect(),
            Self::FanOut(peers) => (0..=peers).map(|id| all_after(0, if id == 0 { peers } else { 0 })).collect(),
            Self::FanIn(peers) => (0..=peers).map(|id| only_if(id > 0, 0)).collect(),
            Self::AllToAll(peers) => (0..=peers).map(|id| all_after(id, peers)).collect(),
            Self::Group { members, .. } => (0..members).map(|id| vec![id]).collect(),
            Self::Trunk { pairs, both_ways } => {
                (0..2 * pairs).map(|id| only_if(id < pairs || both_ways, (id + pairs) % (2 * pairs))).collect()
            }
        }
    }
}

/// Builds small pods with the links and the fabric of a real one, and runs probes on them.
pub struct ProbePod<'a> {
    pub model: PodModel,
    pub real: &'a PodConfig,
    kinds: Vec<LinkKind>,
    doorbell: u64,
}

/// The cables of a probe's pod, before it is wired.
struct Cables {
    cabling: Cabling,
    /// A port of each impaired link.
    impairments: Vec<(PortId, Impairment)>,
}

impl<'a> ProbePod<'a> {
    pub fn new(model: PodModel, real: &'a PodConfig, kinds: Vec<LinkKind>, doorbell: u64) -> Self {
        Self { model, real, kinds, doorbell }
    }

    pub fn kind(&self, kind: KindId) -> LinkKind {
        self.kinds[kind.index()]
    }

    /// Returns a port's configuration as it is in a probe of `class`.
    pub fn port(mut port: PortConfig, class: OperationClass) -> PortConfig {
        let hardware = &mut port.hardware;
        if class.tag_factor > 1 {
            let max_tags = port.capabilities.tags_per_port().min(MAX_TAGS).max(hardware.outstanding);
            hardware.outstanding = hardware.outstanding.saturating_mul(class.tag_factor).min(max_tags);
            hardware.outstanding_bytes.0 = hardware.outstanding_bytes.0.saturating_mul(class.tag_factor.into());
        }
        // Where a port is several links, a probe has one of them, with its share of the port's resources.
        let links_per_port = std::mem::replace(&mut port.capabilities.links_per_port, 1);
        hardware.outstanding = hardware.outstanding.div_ceil(links_per_port as u32);
        hardware.outstanding_bytes.0 /= links_per_port as u64;
        if let Some(reducers) = &mut hardware.reducers {
            reducers.buffer.0 /= links_per_port as u64;
        }
        hardware.die_delays = vec![hardware.die_delays.iter().copied().max().unwrap_or_default()];
        hardware.memory_bandwidth = UNLIMITED_MEMORY;
        port
    }

    /// Returns one stack's share of an accelerator's memory bandwidth.
    pub fn memory_bandwidth_of_stack(&self) -> BitRate {
        let main = self.real.main();
        let stacks = self.real.wiring.far_ends(0).len().div_ceil(main.capabilities.ports_per_stack);
        BitRate((main.hardware.memory_bandwidth.0 / stacks as u64).max(1))
    }

    /// Runs one probe, in which each sender issues `count` operations. Also returns the time in picoseconds at which
    /// all of them together had delivered each of the `marks`, which are bytes in ascending order.
    pub fn run(&self, class: OperationClass, shape: Shape, count: u64, marks: &[u64]) -> (Outcome, Vec<f64>) {
        let targets = shape.targets(class);
        let Cables { cabling, impairments } = self.cables(class, shape, targets.len() as u32);
        let network = Network::new(&cabling, 0).expect("the pod of a probe is regular");
        let mut ports = Vec::from_iter(self.real.classes().iter().map(|port| Self::port(port.clone(), class)));
        let is_relay = matches!(shape, Shape::Relay(_));
        if is_relay {
            for port in &mut ports {
                port.hardware.memory_bandwidth = self.memory_bandwidth_of_stack();
            }
        }
        // A reduction buffer limits each source by itself, whereas a group is probed for what its members share.
        if let Shape::Group { .. } = shape {
            for reducers in ports.iter_mut().filter_map(|port| port.hardware.reducers.as_mut()) {
                reducers.buffer = reducers.buffer.max(AMPLE_REDUCTION_BUFFER);
            }
        }
        let pod = PodConfig::new(Arc::new(Wiring::new(Arc::new(network))), self.real.seed, ports, Vec::new());

        let members = if let Shape::Group { members, .. } = shape { members } else { 1 };
        let groups = class.to_switch.then(|| Arc::new(OneGroup((0..members).collect())) as Arc<dyn Groups>);
        let placement = Placement { addresses: 0..u64::MAX, first_sync_phase: 1, groups, ..Placement::default() };
        let setup = Setup {
            pod: &pod,
            faults: &probe_faults(&pod, Arc::new(FaultPlan::impairing(&pod, &impairments))),
            workloads: &WorkloadLayout {
                placements: vec![placement],
                phases: 1,
                doorbell: self.doorbell,
                signal_delay: None,
            },
            options: &RunOptions::default(),
        };
        let has_slow_clock = impairments.iter().any(|(_, impairment)| impairment.clock.is_some());
        let start = if has_slow_clock { Time::ZERO + CLOCK_SETTLING } else { Time::ZERO };
        let driver = |(node, targets): (usize, Vec<EndpointId>)| -> Box<dyn Driver> {
            if targets.is_empty() {
                return Box::new(Idle);
            }
            let received = (is_relay && node > 0).then_some(0);
            Box::new(ProbeDriver { class, targets, count, start, shape, received, taken: 0, issued: 0 })
        };
        let drivers = targets.into_iter().enumerate().map(driver).collect();
        let mut simulation = Simulation::new(self.model, setup, vec![drivers]);
        let times = time_marks(&mut simulation, marks, self.real.main().hardware.round_trip / READINGS_PER_ROUND_TRIP);
        (simulation.finish(&mut |_| {}), times)
    }

    /// Joins the nodes by the links of the class's path. The first nodes are at its start, and the rest at its end.
    fn cables(&self, class: OperationClass, shape: Shape, nodes: u32) -> Cables {
        let classes = self.real.wiring.network.classes();
        let ports = self.real.main().capabilities.ports_per_stack;
        let switches = u32::from(class.path.switches);
        // Unless it is the trunks that are probed, there are enough of them to limit nothing.
        let (first_nodes, trunks) = match shape {
            Shape::Trunk { pairs, .. } => (pairs.into(), ports),
            _ => (1, 4 * ports),
        };
        let mut cabling = Cabling::with_classes(classes);
        let mut impaired = Vec::new();
        let mut join = |near: Vertex, far: Vertex, count, hop: u32| {
            let kind = self.kind(class.path.links[hop as usize]);
            cabling.join(near, far, count, classes[kind.class.index()]);
            if kind.impairment != Impairment::default() {
                impaired.push((near, far, kind.impairment));
            }
        };
        for node in (0..nodes).map(NodeId) {
            if switches == 0 {
                for other in (0..node.0).map(NodeId) {
                    join(node.into(), other.into(), ports, 0);
                }
            } else if node.0 < first_nodes {
                join(node.into(), SwitchId(0).into(), ports, 0);
            } else {
                join(node.into(), SwitchId(switches - 1).into(), ports, switches);
            }
        }
        for switch in 1..switches {
            join(SwitchId(switch - 1).into(), SwitchId(switch).into(), trunks, switch);
        }

        let mut impairments = Vec::new();
        for (vertex, far, impairment) in impaired {
            let mut number = 0;
            for (neighbour, links) in cabling.neighbours(vertex) {
                let numbers = number..number + links.len() as u16;
                number = numbers.end;
                if neighbour == far {
                    impairments.extend(numbers.map(|number| (PortId { vertex, number }, impairment)));
                }
            }
        }
        Cables { cabling, impairments }
    }
}

/// Runs a probe until it has delivered the last of the `marks`, and returns the time of each that it has reached.
fn time_marks(simulation: &mut Simulation, marks: &[u64], step: Picos) -> Vec<f64> {
    let mut times = Vec::new();
    let mut delivered = 0;
    while times.len() < marks.len()
        && let Some(next) = simulation.next_event()
    {
        simulation.run_until(next + step);
        let before = std::mem::replace(&mut delivered, simulation.payloads()[0]);
        for &mark in marks[times.len()..].iter().take_while(|&&mark| mark <= delivered) {
            times.push(next.0 as f64 + step.0 as f64 * (mark - before) as f64 / (delivered - before) as f64);
        }
    }
    times
}

/// Returns the faults of a probe. Accelerators act on faults only in a run that has a time-out.
pub fn probe_faults(pod: &PodConfig, plan: Arc<FaultPlan>) -> FaultConfig {
    let timeout = (!plan.faults.is_empty()).then(|| default_timeout(pod, &plan));
    FaultConfig { plan, timeout }
}

/// The members of a probe's only multicast group.
struct OneGroup(Vec<EndpointId>);

impl Groups for OneGroup {
    fn at(&self, _source: EndpointId, _address: u64) -> (&[EndpointId], Reduction) {
        (&self.0, Reduction::default())
    }
}

/// Issues operations of one class to each of its targets in turn, as fast as the accelerator takes them.
struct ProbeDriver {
    class: OperationClass,
    targets: Vec<EndpointId>,
    count: u64,
    start: Time,
    shape: Shape,
    /// The bytes that the accelerator has received, if it only passes those on.
    received: Option<u64>,
    /// How many operations the accelerator has taken, and how many of those it has issued completely. A lone operation
    /// counts as issued only once it has completed.
    taken: u64,
    issued: u64,
}

impl Driver for ProbeDriver {
    fn capabilities(&self) -> DriverCapabilities {
        let issue = if self.class.is_concurrent { IssueMode::Concurrent } else { IssueMode::OneByOne };
        let role = if self.received.is_some() { MemoryRole::Watcher } else { MemoryRole::None };
        DriverCapabilities { issue, role, ..DriverCapabilities::default() }
    }

    fn next_deadline(&self) -> Time {
        let takes_turns = self.class.is_concurrent || self.shape == Shape::Lone;
        let all_targets_are_busy = takes_turns && self.taken - self.issued == self.targets.len() as u64;
        let lacks_data = self.received.is_some_and(|bytes| {
            let in_slices = (self.taken + 1).next_multiple_of(OPERATIONS_PER_SLICE).min(self.count);
            bytes < in_slices * self.class.size
        });
        if self.is_exhausted() || all_targets_are_busy || lacks_data { Time::NEVER } else { self.start }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let OperationClass { op, operator, engine, size, .. } = self.class;
        let targets = self.targets.len() as u64;
        let target = self.targets[(self.taken % targets) as usize];
        let address = self.taken / targets * size;
        let is_mixed = matches!(self.shape, Shape::Group { is_mixed: true, .. });
        let op = if is_mixed && self.taken % 2 == 1 { Op::Read } else { op };
        self.taken += 1;
        Some(Operation { operator, ..Operation::new(op, engine, target, address, size) })
    }

    fn is_exhausted(&self) -> bool {
        self.taken == self.count
    }

    fn on_served(&mut self, _now: Time, _op: Op, bytes: Range<u64>, _signals: &mut Vec<Signal>) {
        self.received = self.received.map(|received| received + bytes.end - bytes.start);
    }

    fn on_issued(&mut self, _now: Time, _label: u32, _how: Issued) {
        self.issued += u64::from(self.shape != Shape::Lone);
    }

    fn on_completed(&mut self, _now: Time, _label: u32, _status: Status, _signals: &mut Vec<Signal>) {
        self.issued += u64::from(self.shape == Shape::Lone);
    }
}
