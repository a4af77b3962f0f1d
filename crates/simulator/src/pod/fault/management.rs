//! `[management]`, and the pod controller's work: virtual pods, the check of the wiring, and routing tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::Address;
use crate::pod::DynFabric;
use crate::pod::wiring::{Chip, Place, PortAddress, Wiring, endpoint_id};
use flitwise_base::support::Invalid;
use flitwise_base::topology::{NodeId, SwitchId, parse_nodes};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::End;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The nodes of each, such as "0-3 8".
    pub virtual_pods: Option<Vec<String>>,
    /// Whether it restores what has failed, and how long it takes to.
    pub recovery: Option<bool>,
    pub recovery_delay: Option<Picos>,
}

impl Settings {
    pub fn recovery_delay(&mut self) -> Result<Option<Picos>, Invalid> {
        self.recovery_delay =
            self.recovery.get_or_insert(true).then(|| self.recovery_delay.unwrap_or(Picos::from_micros(1000)));
        let range = Picos::from_micros(10)..=Picos::LONGEST;
        self.recovery_delay.map(|delay| Invalid::unless_within("management.recovery_delay", delay, range)).transpose()
    }
}

/// By node, the number of its virtual pod, if it is in one. Empty where the pod is not divided.
#[derive(Clone, Default)]
pub struct VirtualPods(Vec<Option<u16>>);

impl VirtualPods {
    pub fn new(settings: &Settings, wiring: &Wiring) -> Result<Self, Invalid> {
        let key = "management.virtual_pods";
        let Some(lists) = settings.virtual_pods.as_ref().filter(|lists| !lists.is_empty()) else {
            return Ok(Self::default());
        };
        let mut pods = vec![None; wiring.nodes().into()];
        for (number, list) in (0..).zip(lists) {
            for id in parse_nodes(key, list, wiring.nodes())? {
                if pods[usize::from(id)].replace(number).is_some() {
                    return Err(Invalid::new(key, format!("accelerator {id} is in two virtual pods"), "put it in one"));
                }
            }
        }
        for id in 0..wiring.nodes() {
            let far_ends = wiring.far_ends(id).iter().map(|far| wiring.identity(far.jack()));
            let mut peers = far_ends.filter(|far| far.end == End::Accelerator).map(|far| far.id);
            if let Some(peer) = peers.find(|&peer| pods[usize::from(peer)] != pods[usize::from(id)]) {
                let cause =
                    format!("only a switch can keep accelerators {id} and {peer} apart, and they are linked directly");
                return Err(Invalid::new(key, cause, "put them in one virtual pod, or choose a switched pod"));
            }
        }
        Ok(Self(pods))
    }

    pub fn is_divided(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn of(&self, id: EndpointId) -> Option<u16> {
        self.0.get(usize::from(id)).copied().flatten()
    }

    pub fn members(&self, number: u16) -> Vec<EndpointId> {
        (0..self.0.len() as EndpointId).filter(|&id| self.of(id) == Some(number)).collect()
    }

    pub fn permits(&self, from: EndpointId, to: EndpointId) -> bool {
        !self.is_divided() || self.of(from).is_some() && self.of(from) == self.of(to)
    }
}

/// Brings up the links of two accelerators' ports with their far ends swapped. Gives those whose messages name another
/// partner than the plan does, each with what management says of it.
pub fn check_swapped(jacks: &[PortAddress], fabric: &DynFabric, wiring: &Wiring) -> Vec<(PortAddress, String)> {
    let check = |(&jack, &other): (&PortAddress, &PortAddress)| {
        let [own, planned, actual] = [jack, wiring.far(jack), wiring.far(other)].map(|jack| wiring.identity(jack));
        let heard = fabric.discover([own, actual]).map(|[heard, _]| heard).filter(|&heard| heard != planned)?;
        Some((jack, format!("{own} hears {heard}, where the plan has {planned}; management leaves that link out")))
    };
    jacks.iter().zip(jacks.iter().rev()).filter_map(check).collect()
}

/// The switches of a pod, each with its routing table.
type Chips = BTreeMap<SwitchId, Arc<Chip>>;

/// One change of the routing tables. All the switches make it at the same time.
pub struct Rerouting {
    pub at: Time,
    before: Chips,
    after: Chips,
}

/// The changes of the routing tables: one at the start if there are deny bits, and one whenever management closes
/// trunks. It opens none again, since traffic that moved back could pass what is on its way.
pub fn reroutings(wiring: &Wiring, pods: &VirtualPods, closures: &[(Time, [PortAddress; 2])]) -> Vec<Rerouting> {
    let times: BTreeSet<Time> =
        closures.iter().map(|&(at, _)| at).chain(pods.is_divided().then_some(Time::ZERO)).collect();
    let mut chips = wiring.chips.clone();
    let mut reroutings = Vec::new();
    for now in times {
        let before = chips.clone();
        let closed = closures.iter().filter(|&&(at, _)| at <= now).flat_map(|(_, ends)| ends.map(|end| end.address));
        let closed: BTreeSet<Address> = closed.collect();
        // The first round mends the spines, so that in the second the leaves can see which still lead on.
        for _ in 0..if closed.is_empty() { 0 } else { 2 } {
            chips =
                chips.iter().map(|(&name, chip)| (name, Arc::new(avoiding(chip, &closed, &chips, wiring)))).collect();
        }
        reroutings.push(Rerouting { at: now, before, after: chips.clone() });
    }
    reroutings
}

impl Rerouting {
    /// The new table of each switch port, with the deny bits of the accelerator that it faces.
    pub fn tables(&self, wiring: &Wiring, pods: &VirtualPods) -> Vec<(Address, Arc<Chip>)> {
        let mut tables = Vec::new();
        let mut denying = BTreeMap::new();
        for (address, place) in (0..).zip(&wiring.places) {
            let Place::SwitchPort(port) = place else { continue };
            let (chip, far) = (&self.after[&port.chip.name], wiring.identity(port.far_end.jack()));
            let deny = || {
                Arc::new(Chip {
                    table: chip.table.denying(|to| !pods.permits(far.id, endpoint_id(to))),
                    ..Chip::clone(chip)
                })
            };
            let own = match far.end {
                End::Accelerator if pods.is_divided() => {
                    denying.entry((chip.name, pods.of(far.id))).or_insert_with(deny)
                }
                _ => chip,
            };
            tables.push((address, Arc::clone(own)));
        }
        tables
    }

    /// Whether it changes the path to `target` from an accelerator's port, on a fabric that routes by destination alone.
    pub fn moves(&self, wiring: &Wiring, from: PortAddress, target: EndpointId) -> bool {
        let mut arrival = wiring.far(from);
        while let Place::SwitchPort(port) = &wiring.places[arrival.address as usize] {
            let egress = |chips: &Chips| chips[&port.chip.name].table.route(port.ingress, target, || None);
            let Some(old) = egress(&self.before) else { return false };
            if egress(&self.after) != Some(old) {
                return true;
            }
            arrival = wiring.far(PortAddress { address: port.chip.addresses[usize::from(old)], port: 0 });
        }
        false
    }
}

fn avoiding(chip: &Chip, closed: &BTreeSet<Address>, chips: &Chips, wiring: &Wiring) -> Chip {
    let leads = |port: u16, to: NodeId| {
        let address = chip.addresses[usize::from(port)];
        let Place::SwitchPort(far) = &wiring.places[wiring.far(PortAddress { address, port: 0 }).address as usize]
        else {
            return true;
        };
        let onward = chips[&far.chip.name].table.route(far.ingress, to, || None);
        !closed.contains(&address)
            && onward.is_some_and(|port| !closed.contains(&far.chip.addresses[usize::from(port)]))
    };
    Chip { table: chip.table.avoiding(leads), ..chip.clone() }
}
