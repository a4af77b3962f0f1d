//! The small pod in which a probe runs at `flit`: a few accelerators with one stack each.

use std::sync::Arc;

use flitwise_base::topology::{Cabling, LinkClassId, Network, NodeId, SwitchId};
use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Groups, Idle, IssueMode, Issued, Operation, Reduction,
};
use flitwise_base::units::{Bytes, Time};

use super::costs::{OperationClass, Path};
use crate::pod::{
    FaultConfig, Outcome, Placement, PodConfig, PodModel, PortConfig, RunOptions, Setup, Wiring, WorkloadLayout,
};
use crate::simulation::Simulation;

/// The phases of a probe. A stream of operations first runs until it is steady, and is then measured.
pub const WARM_UP: usize = 0;
pub const MEASURED: usize = 1;
const PHASES: usize = 2;

/// What a source may have outstanding in a probe of a link alone. It covers a round trip of 2.6 µs at 1600 Gb/s.
const MAX_TAGS: u32 = 2048;
const BYTES_PER_TAG: u64 = 256;

/// An accelerator that issues operations in a probe, to each of its targets in turn.
pub struct Sender {
    pub id: EndpointId,
    pub targets: Vec<EndpointId>,
}

impl Sender {
    pub fn to_one(id: EndpointId, target: EndpointId) -> Self {
        Self { id, targets: vec![target] }
    }
}

/// Builds small pods with the links and the fabric of a real one, and runs probes on them.
pub struct ProbePod<'a> {
    model: PodModel,
    pub real: &'a PodConfig,
    doorbell: u64,
}

impl<'a> ProbePod<'a> {
    pub fn new(model: PodModel, real: &'a PodConfig, doorbell: u64) -> Self {
        Self { model, real, doorbell }
    }

    /// Returns the configuration of one class of link in a probe of `class`.
    pub fn port(&self, link: LinkClassId, class: OperationClass) -> PortConfig {
        let mut port = self.real.of_class(link).clone();
        let hardware = &mut port.hardware;
        if class.has_all_tags {
            hardware.outstanding = port.capabilities.tags_per_port().min(MAX_TAGS).max(hardware.outstanding);
            hardware.outstanding_bytes = Bytes(BYTES_PER_TAG * u64::from(hardware.outstanding));
        }
        // Where a port is several links, a probe has one of them, with its share of the port's resources.
        let links_per_port = std::mem::replace(&mut port.capabilities.links_per_port, 1);
        hardware.outstanding = hardware.outstanding.div_ceil(links_per_port as u32);
        hardware.outstanding_bytes.0 /= links_per_port as u64;
        if let Some(reducers) = &mut hardware.reducers {
            reducers.buffer.0 /= links_per_port as u64;
        }
        hardware.die_delays = vec![hardware.die_delays.iter().copied().max().unwrap_or_default()];
        port
    }

    /// Runs one probe. `counts` has the number of operations that each sender issues in each phase.
    pub fn run(&self, class: OperationClass, senders: &[Sender], counts: [u64; PHASES], ber: f64) -> Outcome {
        let ids = senders.iter().flat_map(|sender| sender.targets.iter().copied().chain([sender.id]));
        let nodes = ids.fold(1, EndpointId::max) + 1;
        let groups = class.to_switch.then(|| Arc::new(GroupOfOne) as Arc<dyn Groups>);
        let placement = Placement { addresses: 0..u64::MAX, first_phase: 0, first_sync_phase: PHASES as u8, groups };
        let setup = Setup {
            pod: &self.small_pod(nodes, class, ber),
            faults: &FaultConfig::default(),
            workloads: &WorkloadLayout {
                placements: vec![placement],
                phases: PHASES,
                doorbell: self.doorbell,
                signal_delay: None,
            },
            options: &RunOptions::default(),
        };
        let driver = |id| -> Box<dyn Driver> {
            match senders.iter().find(|sender| sender.id == id) {
                Some(sender) => Box::new(ProbeDriver::new(class, sender, counts)),
                None => Box::new(Idle),
            }
        };
        Simulation::new(self.model, setup, vec![(0..nodes).map(driver).collect()]).finish(&mut |_| {})
    }

    fn small_pod(&self, nodes: EndpointId, class: OperationClass, ber: f64) -> PodConfig {
        let network = Network::new(&self.cabling(nodes, class.path), 0).expect("the pod of a probe is regular");
        let real_classes = self.real.wiring.network.classes();
        let mut ports = Vec::new();
        for link in network.classes() {
            let index = real_classes.iter().position(|real| real == link).expect("a probe has only the pod's links");
            let mut port = self.port(LinkClassId(index as u16), class);
            port.hardware.ber = ber;
            ports.push(port);
        }
        PodConfig::new(Arc::new(Wiring::new(Arc::new(network))), self.real.seed, ports, Vec::new())
    }

    /// Joins node 0 to the others by `path`, with so many links between the switches that flows do not share one.
    fn cabling(&self, nodes: EndpointId, path: Path) -> Cabling {
        let ports = self.real.main().capabilities.ports_per_stack;
        let class_of_link = |link: u32| self.real.wiring.network.classes()[path.links[link as usize].index()];
        let switches = u32::from(path.switches);
        let mut cabling = Cabling::default();
        for node in (0..nodes.into()).map(NodeId) {
            if switches == 0 {
                for other in (0..node.0).map(NodeId) {
                    cabling.join(node, other, ports, class_of_link(0));
                }
            } else if node.0 == 0 {
                cabling.join(node, SwitchId(0), ports, class_of_link(0));
            } else {
                cabling.join(node, SwitchId(switches - 1), ports, class_of_link(switches));
            }
        }
        for switch in 1..switches {
            cabling.join(SwitchId(switch - 1), SwitchId(switch), 4 * ports, class_of_link(switch));
        }
        cabling
    }
}

/// A multicast group whose only member is accelerator 0.
struct GroupOfOne;

impl Groups for GroupOfOne {
    fn at(&self, _source: EndpointId, _address: u64) -> (&[EndpointId], Reduction) {
        (&[0], Reduction::default())
    }
}

/// Issues operations of one class to each of its targets in turn, as fast as the accelerator takes them.
struct ProbeDriver {
    class: OperationClass,
    targets: Vec<EndpointId>,
    counts: [u64; PHASES],
    /// How many operations the accelerator has taken, and how many of those it has issued completely.
    taken: u64,
    issued: u64,
}

impl ProbeDriver {
    fn new(class: OperationClass, sender: &Sender, counts: [u64; PHASES]) -> Self {
        Self { class, targets: sender.targets.clone(), counts, taken: 0, issued: 0 }
    }
}

impl Driver for ProbeDriver {
    fn capabilities(&self) -> DriverCapabilities {
        let issue = if self.class.is_concurrent { IssueMode::Concurrent } else { IssueMode::OneByOne };
        DriverCapabilities { issue, ..DriverCapabilities::default() }
    }

    fn next_deadline(&self) -> Time {
        let all_targets_are_busy = self.class.is_concurrent && self.taken - self.issued == self.targets.len() as u64;
        if self.is_exhausted() || all_targets_are_busy { Time::NEVER } else { Time::ZERO }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let OperationClass { op, operator, engine, size, .. } = self.class;
        let targets = self.targets.len() as u64;
        let target = self.targets[(self.taken % targets) as usize];
        let address = self.taken / targets * size;
        let phase = if self.taken < self.counts[WARM_UP] { WARM_UP } else { MEASURED };
        self.taken += 1;
        Some(Operation { operator, phase: phase as u8, ..Operation::new(op, engine, target, address, size) })
    }

    fn is_exhausted(&self) -> bool {
        self.taken == self.counts[WARM_UP] + self.counts[MEASURED]
    }

    fn on_issued(&mut self, _now: Time, _label: u32, _how: Issued) {
        self.issued += 1;
    }
}
