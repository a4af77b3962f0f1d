//! Builds the components that a plan describes.
//!
//! No component sees the [`Plan`]. This module gives each one a configuration that holds only what it uses.

mod captures;
mod configs;
mod links;

use std::collections::BTreeMap;
use std::vec;

pub use captures::gather_captures;
pub use configs::handles_faults;
pub use links::count_codewords;

use crate::engine::{Address, MAX_WINDOW, Scheduler};
use crate::pod::backend::Drivers;
use crate::pod::endpoint::accelerator::Accelerator;
use crate::pod::message::Inbox;
use crate::pod::node::Node;
use crate::pod::observe::statistics::Phase;
use crate::pod::plan::{Plan, Vendor};
use crate::pod::switch::port::SwitchPortNode;
use crate::pod::switch::reducer::Reducer;
use crate::pod::wiring::Place;
use flitwise_base::transaction::{Driver, EndpointId, Idle};
use flitwise_base::units::Picos;
use flitwise_protocol::{End, Fabric, Link};

/// Builds a pod's components and their scheduler. Accelerators and switch ports have the addresses that the wiring
/// gives them, and reducers follow.
pub fn build<F: Fabric>(fabric: &F, plan: &Plan, drivers: Drivers) -> Scheduler<Node<F>> {
    let mut drivers = DriverSupply::new(drivers);
    let reducer_ports = reducer_ports(plan);
    let vendor_plans = vendor_plans(plan);
    let mut components = Vec::new();

    for (address, place) in (0..).zip(&plan.wiring.places) {
        let mut links = links::of_component(plan, address);
        let inbox = Inbox::new(links.len());
        let vendor = vendor_of_link(plan, &links[0]);
        let fabric = vendor.map_or(fabric, |vendor| plan.vendors[vendor].fabric.as_fabric::<F>());
        let plan = vendor.map_or(plan, |vendor| &vendor_plans[vendor]);
        let node = match place {
            &Place::Node(id) => {
                let config = configs::endpoint(plan, id, &fabric.stages(plan.hardware.propagation));
                let mut stacks = Vec::new();
                while !links.is_empty() {
                    stacks.push(fabric.stack(id, links.drain(..config.ports_per_stack).collect()));
                }
                Node::Accelerator(Box::new(Accelerator::new(config, stacks, drivers.next_node())))
            }
            Place::SwitchPort(wiring) => {
                let reducer = reducer_ports.get(&address).map(|&id| plan.wiring.reducer(id, address));
                let parts = configs::switch_port(plan, address, wiring, reducer);
                Node::SwitchPort(Box::new(SwitchPortNode::new(fabric.switch_port(links.remove(0)), parts)))
            }
        };
        components.push((node, inbox));
    }

    for config in configs::reducers(plan, &reducer_ports) {
        components.push((Node::Reducer(Box::new(Reducer::new(fabric, config))), Inbox::new(0)));
    }

    let components_per_thread = components.len().div_ceil(plan.threads);
    let new_tally = || vec![Phase::default(); plan.phases];
    let mut scheduler = Scheduler::new(components, components_per_thread, window(plan), new_tally);
    scheduler.halt.clone_from(&plan.halt);
    scheduler
}

/// Hands out the drivers of a run, one node at a time.
struct DriverSupply {
    workloads: Vec<vec::IntoIter<Box<dyn Driver>>>,
}

impl DriverSupply {
    fn new(drivers: Drivers) -> Self {
        Self { workloads: drivers.into_iter().map(Vec::into_iter).collect() }
    }

    /// The next node's driver for each workload. A node beyond a workload's last driver gets one that does nothing.
    fn next_node(&mut self) -> Vec<Box<dyn Driver>> {
        self.workloads.iter_mut().map(|drivers| drivers.next().unwrap_or_else(|| Box::new(Idle))).collect()
    }
}

/// The address of each switch port that has a reducer, with the accelerator that the port faces.
fn reducer_ports(plan: &Plan) -> BTreeMap<Address, EndpointId> {
    let mut ports = BTreeMap::new();
    if plan.has_groups() {
        for id in 0..plan.wiring.nodes() {
            for far_end in plan.wiring.far_ends(id) {
                ports.insert(far_end.address, id);
            }
        }
    }
    ports
}

/// The plan as it applies to each vendor's accelerators, and to the switch ports that face them.
fn vendor_plans(plan: &Plan) -> Vec<Plan> {
    let plan_of = |vendor: &Vendor| Plan {
        hardware: vendor.hardware.clone(),
        capabilities: vendor.capabilities,
        timeout: vendor.timeout.or(plan.timeout),
        ..plan.clone()
    };
    plan.vendors.iter().map(|vendor| plan_of(vendor)).collect()
}

/// The index of the vendor whose settings apply to the sending end of `link`, unless the pod's own do.
fn vendor_of_link(plan: &Plan, link: &Link) -> Option<usize> {
    let accelerator = [link.own, link.partner].into_iter().find(|end| end.end == End::Accelerator)?;
    plan.vendors.iter().position(|vendor| vendor.members.contains(&accelerator.id))
}

/// The length of the engine's window, which must not exceed the delay of any message between two components.
fn window(plan: &Plan) -> Picos {
    let delays = [
        Some(plan.capabilities.link_delay),
        (plan.wiring.hops() > 0).then_some(plan.capabilities.core_delay),
        plan.signal_delay,
        plan.has_groups().then(|| plan.reducer_delay()),
    ];
    delays.into_iter().flatten().fold(MAX_WINDOW, Picos::min)
}
