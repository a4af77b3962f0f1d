//! Small pods and scripted drivers, for the tests of this crate.

use std::collections::VecDeque;
use std::fmt::Write;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use flitwise_base::config::Resolver;
use flitwise_base::topology::{Network, Shape, keys};
use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Engine, MemoryRole, Op, Operation, Signal, Status,
};
use flitwise_base::units::{BitRate, Picos, Time};
use flitwise_protocol::{Hardware, PodInfo, ethlink};
use flitwise_simulator::fabrics::{PROTOCOLS, Protocol};
use flitwise_simulator::pod::management::VirtualPods;
use flitwise_simulator::pod::{
    Drivers, DynFabric, FaultConfig, FaultPlan, Outcome, Placement, PodConfig, PodModel, PortConfig, RunOptions, Setup,
    Wiring, WorkloadLayout,
};
use flitwise_simulator::simulation::Simulation;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FabricName {
    Ualink,
    Ualink128,
    NvLink,
    Sue,
    EthX,
    EthLink,
}

impl FabricName {
    pub const ALL: [Self; 6] = [Self::Ualink, Self::Ualink128, Self::NvLink, Self::Sue, Self::EthX, Self::EthLink];

    fn protocol(self) -> &'static Protocol {
        let name = match self {
            Self::Ualink => "ualink",
            Self::Ualink128 => "ualink-128g",
            Self::NvLink => "nvlink",
            Self::Sue => "sue",
            Self::EthX => "eth-x",
            Self::EthLink => "ethlink",
        };
        PROTOCOLS.iter().find(|protocol| protocol.name == name).unwrap()
    }

    /// Builds the fabric with its default settings, except that EthLink has stacks of up to two ports.
    fn build(self, hardware: &Hardware) -> DynFabric {
        let mut resolver = Resolver::default().with(&ethlink::keys::PORTS_PER_STACK, hardware.pod.ports.min(2));
        self.protocol().configure(&mut resolver, hardware).unwrap()
    }
}

/// The bytes of address that each workload of a test has.
const WORKLOAD_SPAN: u64 = 1 << 28;

/// A pod of one tier of switches with 400 Gb/s links, ready to run.
pub struct TestPod {
    pub model: PodModel,
    pub pod: PodConfig,
    pub faults: FaultConfig,
    pub workloads: WorkloadLayout,
    pub options: RunOptions,
}

impl TestPod {
    /// Makes a pod at `flit`, with clean links and one workload.
    pub fn new(name: FabricName, nodes: EndpointId, ports: usize) -> Self {
        Self::with_hardware(name, nodes, ports, |_| {})
    }

    /// Makes a pod whose hardware `adjust` has changed before the fabric is built.
    pub fn with_hardware(name: FabricName, nodes: EndpointId, ports: usize, adjust: impl Fn(&mut Hardware)) -> Self {
        let mut resolver = Resolver::default().with(&keys::ACCELERATORS, nodes.into()).with(&keys::PORTS, ports);
        let shape = Shape::configure(&mut resolver, None).unwrap();
        let wiring = Wiring::new(Arc::new(Network::new(&shape.links, 0).unwrap()));

        let default = Hardware::default();
        let pod = PodInfo { nodes, ports, interchangeable_ports: ports, ..default.pod };
        let mut hardware = Hardware { pod, rate: BitRate::gbps(400), ..default };
        hardware.budget.port_rate = hardware.rate;
        hardware.budget.slowest_rate = hardware.rate;
        adjust(&mut hardware);
        let fabric = name.build(&hardware);
        assert_eq!(fabric.capabilities.links_per_port, 1, "the wiring has one link for each port");
        let capabilities = fabric.capabilities.with_load_balancing(hardware.load_balancing);
        let port = PortConfig { fabric: Rc::new(fabric), hardware, capabilities };
        let pod = Self {
            model: name.protocol().model,
            pod: PodConfig::new(Arc::new(wiring), 0, vec![port], Vec::new()),
            faults: FaultConfig::default(),
            workloads: WorkloadLayout { placements: Vec::new(), phases: 0, doorbell: 1 << 29, signal_delay: None },
            options: RunOptions::default(),
        };
        pod.with_another_workload()
    }

    pub fn setup(&self) -> Setup<'_> {
        Setup { pod: &self.pod, faults: &self.faults, workloads: &self.workloads, options: &self.options }
    }

    /// Adds a workload of one phase.
    pub fn with_another_workload(mut self) -> Self {
        let start = self.workloads.placements.len() as u64 * WORKLOAD_SPAN;
        let first_phase = self.workloads.phases as u8;
        let addresses = start..start + WORKLOAD_SPAN;
        self.workloads.placements.push(Placement {
            addresses,
            first_phase,
            first_sync_phase: 1,
            ..Placement::default()
        });
        self.workloads.phases += 1;
        self
    }

    /// Makes a pod of four accelerators with two ports each, in which the faults happen and are recovered from.
    pub fn with_faults(name: FabricName, mut faults: Vec<Resolver>) -> Self {
        let mut pod = Self::with_hardware(name, 4, 2, |hardware| {
            hardware.pod.faults = true;
            hardware.pod.recovery_delay = Some(Picos::from_micros(5));
        });
        let plan = FaultPlan::new(&mut faults, VirtualPods::default(), &pod.pod).unwrap();
        pod.faults = FaultConfig { plan: Arc::new(plan), timeout: Some(Picos::from_micros(20)) };
        pod
    }

    /// Runs one workload to its end.
    pub fn run(&self, drivers: Vec<Box<dyn Driver>>) -> Outcome {
        Simulation::new(self.model, self.setup(), vec![drivers]).finish(&mut |_| {})
    }

    /// Returns one workload in which every node sends `count` operations, of several kinds and sizes, to its peers.
    pub fn mixed_traffic(&self, count: u64) -> Drivers {
        let nodes = self.pod.wiring.nodes();
        let driver = |node: EndpointId| {
            let nth = |index: u64| {
                let target = (node + 1 + index as EndpointId % (nodes - 1)) % nodes;
                let op = if index % 4 == 3 { Op::Read } else { Op::Write };
                operation(op, target, index * 4096, [64, 256, 2048, 192, 1024][index as usize % 5])
            };
            Script::new((0..count).map(nth)).boxed()
        };
        vec![(0..nodes).map(driver).collect()]
    }
}

/// Makes an operation of the cores or, if it is larger than 256 B, of the copy engine.
pub fn operation(op: Op, target: EndpointId, address: u64, size: u64) -> Operation {
    let engine = if size > 256 { Engine::Copy } else { Engine::Cores };
    Operation::new(op, engine, target, address, size)
}

/// What has happened to a [`Script`].
#[derive(Default)]
pub struct ScriptLog {
    /// The accesses of other nodes to the script's memory, in order.
    pub served: Vec<(Op, Range<u64>)>,
    /// The label and the time of each completion.
    pub completed: Vec<(u32, Time)>,
    /// The label of each operation that has completed with an error.
    pub failed: Vec<u32>,
}

/// A driver that issues a list of operations in order, each at its `due` time or as soon as it can.
pub struct Script {
    operations: VecDeque<Operation>,
    pub capabilities: DriverCapabilities,
    pub log: Arc<Mutex<ScriptLog>>,
}

impl Script {
    pub fn new(operations: impl IntoIterator<Item = Operation>) -> Self {
        let capabilities = DriverCapabilities { role: MemoryRole::Watcher, ..DriverCapabilities::default() };
        Self { operations: operations.into_iter().collect(), capabilities, log: Arc::default() }
    }

    pub fn boxed(self) -> Box<dyn Driver> {
        Box::new(self)
    }
}

impl Driver for Script {
    fn capabilities(&self) -> DriverCapabilities {
        self.capabilities
    }

    fn next_deadline(&self) -> Time {
        self.operations.front().map_or(Time::NEVER, |operation| operation.due.unwrap_or(Time::ZERO))
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        self.operations.pop_front()
    }

    fn is_exhausted(&self) -> bool {
        self.operations.is_empty()
    }

    fn on_completed(&mut self, now: Time, label: u32, status: Status, _signals: &mut Vec<Signal>) {
        let mut log = self.log.lock().unwrap();
        log.completed.push((label, now));
        if status != Status::Okay {
            log.failed.push(label);
        }
    }

    fn on_served(&mut self, _now: Time, op: Op, bytes: Range<u64>, _signals: &mut Vec<Signal>) {
        self.log.lock().unwrap().served.push((op, bytes));
    }
}

/// Writes out what an outcome says of the workloads: their times, statistics and failures, and the checker's verdict.
pub fn workload_results(outcome: &Outcome) -> String {
    let Outcome { end, sender_ends, workloads, fastest_round_trip, usage, integrity, stalled, aborted, .. } = outcome;
    let mut text = format!("{end:?} {sender_ends:?} {workloads:?} {fastest_round_trip:?}\n");
    writeln!(
        text,
        "{usage:?} {integrity:?} {stalled} {aborted} {:?} {:?}",
        outcome.findings, outcome.deliveries.values
    )
    .unwrap();
    for phase in &outcome.phases {
        let counts = [phase.issued, phase.completed, phase.failed(), phase.transactions, phase.payload];
        let times =
            [&phase.latency, &phase.delivery, &phase.source_wait, &phase.in_fabric].map(|times| times.summary());
        let parts = phase.splits.mean_of_slowest(1);
        writeln!(text, "{counts:?} {:?} {:?} {times:?} {parts:?}", phase.start, phase.end).unwrap();
    }
    for (key, entry) in &outcome.journal.entries {
        writeln!(text, "{key:?} {} {:?} {:?}", entry.count, entry.first, entry.last).unwrap();
    }
    text
}

/// Writes out `workload_results`, and every counter of the fabric and of its ports.
pub fn all_results(outcome: &Outcome) -> String {
    let ports: Vec<_> = outcome.telemetry.ports.iter().map(|port| (&port.port_counters, port.queues)).collect();
    let telemetry = (ports, &outcome.telemetry.links, &outcome.telemetry.memory_bytes);
    format!("{}{:?}\n{telemetry:?}", workload_results(outcome), outcome.counters)
}
