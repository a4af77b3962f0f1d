//! Follows packets through a pod's switches, as its lasting faults have left their routing tables.
//!
//! A large run does this millions of times, so all that one hop needs is kept together.

use flitwise_base::topology::{Ingress, Network, PortId, RoutingTable};
use flitwise_base::transaction::EndpointId;

use super::links::Links;
use crate::pod::fault::LastingFaults;

/// A port that sends, and what is at the other end of its cable. Ports are named by their positions in the network.
#[derive(Clone, Copy)]
pub struct Hop {
    pub link: u32,
    pub far_port: u32,
    /// The number of the switch at the far end, and how a packet enters it.
    pub switch: Option<(u32, Ingress)>,
    pub is_down: bool,
}

struct Switch {
    table: RoutingTable,
    ports: Vec<u32>,
}

pub struct Walker {
    hops: Vec<Hop>,
    /// The switch with each number, if there is one.
    switches: Vec<Option<Switch>>,
}

impl Walker {
    pub fn new(network: &Network, links: &Links, faults: &LastingFaults) -> Self {
        let hop = |&port: &PortId| {
            let far = network.far(port);
            Hop {
                link: links.sending(network, port),
                far_port: network.position(far),
                switch: far.vertex.switch().map(|switch| (switch.0, network.ingress(switch, far.number))),
                is_down: faults.down.contains(&network.link_at(port)),
            }
        };
        let mut switches = Vec::new();
        for id in network.switches() {
            let table = faults.rerouted.get(&id).map_or(network.table(id), |switch| &switch.table);
            let ports = network.ports_of(id).map(|port| network.position(port)).collect();
            switches.resize_with(id.0 as usize, || None);
            switches.push(Some(Switch { table: table.clone(), ports }));
        }
        Self { hops: network.ports_in_locality_order().iter().map(hop).collect(), switches }
    }

    /// Lists the hops of a packet from a node's port to another node. `label` is what switches hash.
    #[inline]
    pub fn walk(&self, start: u32, to: EndpointId, label: Option<u32>) -> impl Iterator<Item = &Hop> {
        std::iter::successors(Some(&self.hops[start as usize]), move |hop| {
            let (switch, ingress) = hop.switch?;
            let Switch { table, ports } = self.switches[switch as usize].as_ref()?;
            let egress = table.route(ingress, to, || label)?;
            Some(&self.hops[ports[usize::from(egress)] as usize])
        })
    }

    /// Returns the port of `to` at which a packet arrives, if it does and all the links on its way are up.
    pub fn arrival(&self, start: u32, to: EndpointId) -> Option<u32> {
        let last = self.walk(start, to, None).find(|hop| hop.is_down || hop.switch.is_none())?;
        (!last.is_down).then_some(last.far_port)
    }
}
