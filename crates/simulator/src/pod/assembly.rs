//! Builds the components of a run.
//!
//! No component sees the [`Setup`]. This module gives each one a configuration that holds only what it uses.

mod captures;
mod configs;
mod links;

use std::collections::BTreeMap;
use std::vec;

use flitwise_base::transaction::{Driver, EndpointId, Idle};
use flitwise_base::units::Picos;
use flitwise_protocol::Fabric;

pub use self::captures::gather_captures;
pub use self::links::count_codewords;
use crate::engine::{Address, MAX_WINDOW, Scheduler};
use crate::pod::backend::Drivers;
use crate::pod::endpoint::accelerator::Accelerator;
use crate::pod::message::Inbox;
use crate::pod::node::Node;
use crate::pod::observe::statistics::Phase;
use crate::pod::setup::Setup;
use crate::pod::switch::port::SwitchPortNode;
use crate::pod::switch::reducer::Reducer;
use crate::pod::wiring::{ComponentWiring, PortAddress};

/// Builds a pod's components and their scheduler. Accelerators and switch ports have the addresses that the wiring
/// gives them, and reducers follow.
pub fn build<F: Fabric>(setup: Setup, drivers: Drivers) -> Scheduler<Node<F>> {
    let Setup { pod, options, .. } = setup;
    let fabric_at = |address, port| pod.at_address(PortAddress { address, port }).fabric.as_fabric::<F>();
    let mut drivers = DriverSupply::new(drivers);
    let reducer_ports = reducer_ports(setup);
    let mut components = Vec::new();
    for (address, place) in (0..).zip(&pod.wiring.components) {
        let mut links = links::of_component(pod, &setup.faults.plan, address);
        let inbox = Inbox::new(links.len());
        let node = match place {
            &ComponentWiring::Node(id) => {
                let config = configs::endpoint(setup, id);
                let mut stacks = Vec::new();
                for first_port in (0..links.len() as u16).step_by(config.ports_per_stack) {
                    stacks.push(
                        fabric_at(address, first_port).stack(id, links.drain(..config.ports_per_stack).collect()),
                    );
                }
                Node::Accelerator(Box::new(Accelerator::new(config, stacks, drivers.next_node())))
            }
            ComponentWiring::SwitchPort(wiring) => {
                let reducer = reducer_ports.get(&address).map(|&id| pod.wiring.reducer(id, address));
                let parts = configs::switch_port(setup, address, wiring, reducer);
                let port = fabric_at(address, 0).switch_port(links.remove(0));
                Node::SwitchPort(Box::new(SwitchPortNode::new(port, parts)))
            }
        };
        components.push((node, inbox));
    }
    for config in configs::reducers(setup, &reducer_ports) {
        let reducer = Reducer::new(fabric_at(config.switch_port.to, 0), config);
        components.push((Node::Reducer(Box::new(reducer)), Inbox::new(0)));
    }

    let components_per_thread = components.len().div_ceil(options.threads);
    let new_tally = || vec![Phase::default(); setup.workloads.phases];
    let mut scheduler = Scheduler::new(components, components_per_thread, window(setup), new_tally);
    scheduler.halt.clone_from(&options.halt);
    if let Some(max_window) = options.max_window {
        scheduler.limit_window(max_window);
    }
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

/// Returns the address of each switch port that has a reducer, with the accelerator that the port faces.
fn reducer_ports(Setup { pod, workloads, .. }: Setup) -> BTreeMap<Address, EndpointId> {
    let mut ports = BTreeMap::new();
    if workloads.has_groups() {
        for id in 0..pod.wiring.nodes() {
            for far_end in pod.wiring.far_ends(id) {
                ports.insert(far_end.address, id);
            }
        }
    }
    ports
}

/// Returns the length of the engine's window, which must not exceed the delay of any message between two components.
fn window(Setup { pod, workloads, .. }: Setup) -> Picos {
    let mut delays = vec![workloads.signal_delay, workloads.has_groups().then(|| pod.reducer_delay())];
    for port in pod.classes() {
        delays.push(Some(port.capabilities.link_delay));
        delays.push((pod.wiring.hops() > 0).then_some(port.capabilities.core_delay));
    }
    delays.into_iter().flatten().fold(MAX_WINDOW, Picos::min)
}
