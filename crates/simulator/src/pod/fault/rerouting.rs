//! The routing tables that the fabric manager gives the switches, to keep virtual pods apart and to avoid failed
//! trunks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flitwise_base::topology::{NodeId, SwitchId};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;
use flitwise_protocol::DeviceKind;

use super::management::VirtualPods;
use crate::engine::Address;
use crate::pod::wiring::{ComponentWiring, PortAddress, SwitchWiring, Wiring, endpoint_id};

/// The switches of a pod, each with its routing table.
type Chips = BTreeMap<SwitchId, Arc<SwitchWiring>>;

/// The fabric manager takes a link between two switches out of use.
///
/// It never puts the link back, because traffic that moved back could pass what is still on the other path.
pub(super) struct TrunkClosure {
    pub at: Time,
    pub ends: [PortAddress; 2],
}

/// One change of the routing tables. All the switches make it at the same time.
pub struct Rerouting {
    pub at: Time,
    before: Chips,
    after: Chips,
}

impl Rerouting {
    /// Lists the changes of a run: one at the start if there are virtual pods, and one whenever trunks are closed.
    pub(super) fn all(wiring: &Wiring, pods: &VirtualPods, closures: &[TrunkClosure]) -> Vec<Self> {
        let mut times: BTreeSet<Time> = closures.iter().map(|closure| closure.at).collect();
        if pods.is_divided() {
            times.insert(Time::ZERO);
        }
        let mut chips = wiring.switches.clone();
        let mut reroutings = Vec::new();
        for now in times {
            let before = chips.clone();
            let closed_so_far = closures.iter().filter(|closure| closure.at <= now);
            let closed: BTreeSet<Address> =
                closed_so_far.flat_map(|closure| closure.ends).map(|end| end.address).collect();
            if !closed.is_empty() {
                // The first round repairs the spines, so that in the second the leaves can see which still lead on.
                chips = avoid_closed_trunks(&chips, &closed, wiring);
                chips = avoid_closed_trunks(&chips, &closed, wiring);
            }
            reroutings.push(Self { at: now, before, after: chips.clone() });
        }
        reroutings
    }

    /// Returns the new table of each switch port. A port that faces an accelerator denies the other virtual pods.
    pub(super) fn tables(&self, wiring: &Wiring, pods: &VirtualPods) -> Vec<(Address, Arc<SwitchWiring>)> {
        let mut tables = Vec::new();
        // The ports of one switch that face one virtual pod share a table.
        let mut restricted = BTreeMap::new();
        for (address, place) in (0..).zip(&wiring.components) {
            let ComponentWiring::SwitchPort(port) = place else { continue };
            let mut chip = &self.after[&port.switch.name];
            let far = wiring.identity(port.far_end.port_address());
            if far.end == DeviceKind::Accelerator && pods.is_divided() {
                let restrict = || {
                    let table = chip.table.denying(|to| !pods.permits(far.id, endpoint_id(to)));
                    Arc::new(SwitchWiring { table, ..SwitchWiring::clone(chip) })
                };
                chip = restricted.entry((chip.name, pods.of(far.id))).or_insert_with(restrict);
            }
            tables.push((address, Arc::clone(chip)));
        }
        tables
    }

    /// Says whether this change moves the path from an accelerator's port to `target`, on a fabric that routes by the
    /// destination alone.
    pub fn moves(&self, wiring: &Wiring, from: PortAddress, target: EndpointId) -> bool {
        let mut arrival = wiring.far(from);
        while let ComponentWiring::SwitchPort(port) = &wiring.components[arrival.address as usize] {
            let egress = |chips: &Chips| chips[&port.switch.name].table.route(port.ingress, target, || None);
            let Some(old_egress) = egress(&self.before) else { return false };
            if egress(&self.after) != Some(old_egress) {
                return true;
            }
            arrival = wiring.far(wiring.port_address(port.switch.name.port(old_egress)));
        }
        false
    }
}

/// Gives each switch a table that avoids the closed trunks, and the neighbours whose own way on is closed.
fn avoid_closed_trunks(chips: &Chips, closed: &BTreeSet<Address>, wiring: &Wiring) -> Chips {
    let leads = |chip: &SwitchWiring, port: u16, to: NodeId| {
        let near = wiring.port_address(chip.name.port(port));
        let ComponentWiring::SwitchPort(far) = &wiring.components[wiring.far(near).address as usize] else {
            return true;
        };
        let onward = chips[&far.switch.name].table.route(far.ingress, to, || None);
        let is_open = |address: Address| !closed.contains(&address);
        is_open(near.address) && onward.is_some_and(|port| is_open(far.switch.addresses[usize::from(port)]))
    };
    let repair = |chip: &SwitchWiring| SwitchWiring {
        table: chip.table.avoiding(|port, to| leads(chip, port, to)),
        ..chip.clone()
    };
    chips.iter().map(|(&name, chip)| (name, Arc::new(repair(chip)))).collect()
}
