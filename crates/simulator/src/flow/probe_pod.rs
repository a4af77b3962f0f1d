//! The small pod in which a probe runs at `flit`: a few accelerators with one stack each.

use std::sync::Arc;

use super::costs::OperationClass;
use crate::pod::{DynFabric, Outcome, Placement, Plan, Wiring};
use crate::simulation::Simulation;
use flitwise_base::topology::{Cabling, LinkClass, LinkClassId, Network, NodeId, SwitchId};
use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Groups, Idle, Issue, Issued, Operation, Reduction,
};
use flitwise_base::units::Time;
use flitwise_protocol::Hardware;

/// The phases of a probe. A stream of operations first runs until it is steady, and is then measured.
pub const WARM_UP: usize = 0;
pub const MEASURED: usize = 1;
const PHASES: usize = 2;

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

pub struct ProbePod<'a> {
    fabric: &'a DynFabric,
    /// The real pod's plan, reduced to one stack. Each probe replaces its wiring and its workloads.
    pub plan: Plan,
}

impl<'a> ProbePod<'a> {
    pub fn new(fabric: &'a DynFabric, plan: &Plan) -> Self {
        let mut plan = Plan {
            phases: PHASES,
            signal_delay: None,
            threads: 1,
            timeout: None,
            followed: None,
            halt: Arc::default(),
            ..plan.clone()
        };
        // Where a port is several links, a probe has one of them, with its share of the port's resources.
        let links_per_port = std::mem::replace(&mut plan.capabilities.links_per_port, 1);
        let hardware = &mut plan.hardware;
        hardware.outstanding = hardware.outstanding.div_ceil(links_per_port as u32);
        hardware.outstanding_bytes.0 /= links_per_port as u64;
        if let Some(reducers) = &mut hardware.reducers {
            reducers.table.0 /= links_per_port as u64;
        }
        hardware.die_delays = vec![hardware.die_delays.iter().copied().max().unwrap_or_default()];
        Self { fabric, plan }
    }

    /// Runs one probe. `counts` has the number of operations that each sender issues in each phase.
    pub fn run(&self, class: OperationClass, senders: &[Sender], counts: [u64; PHASES], ber: f64) -> Outcome {
        let ids = senders.iter().flat_map(|sender| sender.targets.iter().copied().chain([sender.id]));
        let nodes = ids.fold(1, EndpointId::max) + 1;
        let groups = class.to_switch.then(|| Arc::new(GroupOfOne) as Arc<dyn Groups>);
        let plan = Plan {
            wiring: Arc::new(wiring(nodes, class.hops, self.plan.capabilities.ports_per_stack)),
            workloads: vec![Placement {
                addresses: 0..u64::MAX,
                first_phase: 0,
                synchronisation: PHASES as u8,
                groups,
            }],
            hardware: Hardware { ber, ..self.plan.hardware.clone() },
            ..self.plan.clone()
        };
        let driver = |id| -> Box<dyn Driver> {
            match senders.iter().find(|sender| sender.id == id) {
                Some(sender) => Box::new(ProbeDriver::new(class, sender, counts)),
                None => Box::new(Idle),
            }
        };
        Simulation::new(self.fabric, &plan, vec![(0..nodes).map(driver).collect()]).finish(&mut |_| {})
    }
}

/// Wires node 0 to the others through `hops` switches, with so many links between the switches that they are no limit.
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
        let issue = if self.class.is_concurrent { Issue::Concurrent } else { Issue::OneByOne };
        DriverCapabilities { issue, ..DriverCapabilities::default() }
    }

    fn next_due(&self) -> Time {
        let all_targets_are_busy = self.class.is_concurrent && self.taken - self.issued == self.targets.len() as u64;
        if self.exhausted() || all_targets_are_busy { Time::NEVER } else { Time::ZERO }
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

    fn exhausted(&self) -> bool {
        self.taken == self.counts[WARM_UP] + self.counts[MEASURED]
    }

    fn on_issued(&mut self, _now: Time, _label: u32, _how: Issued) {
        self.issued += 1;
    }
}
