//! Turns the keys of `[pod]` into the links that each topology stands for.

use super::cabling::Cabling;
use super::ids::{NodeId, SwitchId};
use super::inventory::{Inventory, SwitchChip};
use super::keys::{
    ACCELERATORS, LEAF_SIZE, LINK_CABLE, LINK_MEDIUM, LINK_MODULE_LATENCY, LINK_RATE, LINKS, MAX_NODE_PORTS,
    MEMORY_NODES, PORTS, PRESET, SPINES, TOPOLOGY, Topology, UPLINK_CABLE, UPLINK_MEDIUM, UPLINK_MODULE_LATENCY,
    UPLINK_RATE, UPLINK_TABLE, UPLINKS,
};
use super::link_class::{LinkClass, Medium};
use super::link_list::{MAX_SWITCHES, parse_links};
use super::tiers::Tiers;
use crate::config::{Diagnostic, KeyRef, Resolver};
use crate::transaction::{EndpointId, MAX_ACCELERATORS};
use crate::units::{BitRate, Millimetres, Picos};

/// The size of a pod if nothing else gives one.
pub const DEFAULT_ACCELERATORS: u32 = 8;
const DEFAULT_LEAF_SIZE: usize = 32;

impl Topology {
    /// Returns the topology that a scenario has, without recording any key.
    pub fn peek(resolver: &Resolver) -> Self {
        let default = if resolver.is_given(&LINKS) { Self::Custom } else { Self::Switched };
        resolver.peek(&TOPOLOGY).unwrap_or(default)
    }
}

/// The nodes and links of a pod, as the scenario describes them.
pub struct Shape {
    pub topology: Topology,
    pub accelerators: EndpointId,
    /// The number of accelerators and memory nodes together.
    pub nodes: EndpointId,
    pub links: Cabling,
    pub inventory: Inventory,
}

impl Shape {
    /// Reads the keys of this module, but for `pod.fabric`. `workload_nodes` is the number of nodes that the workload
    /// names, if it does.
    pub fn configure(resolver: &mut Resolver, workload_nodes: Option<u32>) -> Result<Self, Diagnostic> {
        let tiers = Tiers::configure(resolver)?;
        resolver.get_optional(&PRESET)?;
        let topology = resolver.get_or(&TOPOLOGY, Topology::peek(resolver))?;
        let listed = match topology {
            Topology::Custom => Some(read_listed_links(resolver, &tiers)?),
            _ => None,
        };
        let chip = SwitchChip::configure(resolver, chip_port_rate(listed.as_ref(), &tiers))?;

        let memory_nodes = resolver.get(&MEMORY_NODES)?;
        let accelerators = read_accelerators(resolver, workload_nodes, memory_nodes)?;
        let nodes = accelerators + memory_nodes;
        let mut links = match listed {
            Some(listed) => custom(resolver, listed, nodes)?,
            None if topology == Topology::Direct => direct(resolver, tiers.access, nodes)?,
            None if topology == Topology::TwoTier => two_tier(resolver, &tiers, nodes, chip.given_radix())?,
            None => switched(resolver, tiers.access, nodes)?,
        };
        links.renumber_classes();
        if topology == Topology::Custom {
            forget_overridden_keys(resolver);
        }
        if !links.has_trunks() {
            for &key in UPLINK_TABLE.keys {
                resolver.forget(key);
            }
        }

        let inventory = Inventory::of(&links, topology, chip)?;
        chip.report_oversized_switch(&links, topology, resolver);
        Ok(Self { topology, accelerators: accelerators as EndpointId, nodes: nodes as EndpointId, links, inventory })
    }

    /// Returns the number of accelerators that a scenario has, without recording any key or checking the number.
    pub fn peek_accelerators(resolver: &Resolver, workload_nodes: Option<u32>) -> Result<u32, Diagnostic> {
        let named_nodes = match resolver.peek(&LINKS) {
            Some(entries) if Topology::peek(resolver) == Topology::Custom => {
                Some(parse_links(&entries, &Tiers::configure(&mut resolver.clone())?)?.node_count())
            }
            _ => workload_nodes,
        };
        let memory_nodes = resolver.peek(&MEMORY_NODES).unwrap_or(0);
        let default = named_nodes.map_or(DEFAULT_ACCELERATORS, |nodes| nodes.saturating_sub(memory_nodes));
        Ok(resolver.peek(&ACCELERATORS).unwrap_or(default))
    }
}

/// Returns the rate at which a chip's capacity is counted in ports. That is `link.rate`, unless no listed link has it.
fn chip_port_rate(listed: Option<&Cabling>, tiers: &Tiers) -> BitRate {
    let rates: Vec<BitRate> = listed.iter().flat_map(|cabling| cabling.classes()).map(|class| class.rate).collect();
    if rates.contains(&tiers.access.rate) {
        return tiers.access.rate;
    }
    rates.into_iter().min().unwrap_or(tiers.access.rate)
}

/// Takes out of the record each key of `[link]` and `[uplink]` that no listed link follows, because every entry has a
/// value of its own. The user is then told if such a key is set.
fn forget_overridden_keys(resolver: &mut Resolver) {
    let entries = resolver.peek(&LINKS).unwrap_or_default();
    if !entries.iter().any(|entry| entry.contains('=')) {
        return;
    }
    let cabling_with = |mut resolver: Resolver| parse_links(&entries, &Tiers::configure(&mut resolver)?);
    let original = resolver.clone();
    let cabling = cabling_with(original.clone());
    let mut forget_unless_changing = |key: KeyRef, changed: [Resolver; 2]| {
        if changed.into_iter().all(|changed| cabling_with(changed) == cabling) {
            resolver.forget(key);
        }
    };
    // A key that any link follows gives different cablings for two different values.
    for key in [&LINK_RATE, &UPLINK_RATE] {
        forget_unless_changing(key, [1, 2].map(|gbps| original.clone().with(key, BitRate::gbps(gbps))));
    }
    for key in [&LINK_CABLE, &UPLINK_CABLE] {
        forget_unless_changing(key, [1, 2].map(|length| original.clone().with(key, Millimetres(length))));
    }
    for key in [&LINK_MEDIUM, &UPLINK_MEDIUM] {
        forget_unless_changing(key, [Medium::Copper, Medium::Optical].map(|medium| original.clone().with(key, medium)));
    }
    for key in [&LINK_MODULE_LATENCY, &UPLINK_MODULE_LATENCY] {
        forget_unless_changing(key, [1, 2].map(|picos| original.clone().with(key, Picos(picos))));
    }
}

fn read_listed_links(resolver: &mut Resolver, tiers: &Tiers) -> Result<Cabling, Diagnostic> {
    let cabling = parse_links(&resolver.get_optional(&LINKS)?.unwrap_or_default(), tiers)?;
    if cabling.node_count() < 2 {
        let remedy = "list the links, as in links = [\"0-7 to s0 x4\"]";
        return Err(LINKS.error("a custom topology needs links to two accelerators or more", remedy));
    }
    Ok(cabling)
}

fn read_accelerators(
    resolver: &mut Resolver,
    workload_nodes: Option<u32>,
    memory_nodes: u32,
) -> Result<u32, Diagnostic> {
    let default = Shape::peek_accelerators(resolver, workload_nodes)?;
    if memory_nodes == 0 {
        return resolver.get_within(&ACCELERATORS, default, 2..=MAX_ACCELERATORS);
    }
    resolver.get_within(&ACCELERATORS, default, 1..=MAX_ACCELERATORS - memory_nodes).map_err(|mut error| {
        error.remedy += ", beside the memory nodes";
        error
    })
}

fn switched(resolver: &mut Resolver, link: LinkClass, nodes: u32) -> Result<Cabling, Diagnostic> {
    let mut cabling = Cabling::default();
    for plane in 0..resolver.get_or(&PORTS, 1)? as u32 {
        for node in 0..nodes {
            cabling.join(NodeId(node), SwitchId(plane), 1, link);
        }
    }
    Ok(cabling)
}

fn direct(resolver: &mut Resolver, link: LinkClass, nodes: u32) -> Result<Cabling, Diagnostic> {
    let peers = nodes as usize - 1;
    if peers > MAX_NODE_PORTS {
        let cause = format!("direct links among {nodes} accelerators need more than {MAX_NODE_PORTS} ports on each");
        return Err(TOPOLOGY.error(cause, "choose \"switched\", or fewer accelerators"));
    }
    let ports = resolver.get_or(&PORTS, peers)?;
    if !ports.is_multiple_of(peers) {
        let cause = format!("{ports} cannot be shared equally among direct links to {peers} peers");
        return Err(PORTS.error(cause, format!("choose a multiple of {peers}")));
    }
    let mut cabling = Cabling::default();
    for node in 0..nodes {
        for peer in 0..node {
            cabling.join(NodeId(node), NodeId(peer), ports / peers, link);
        }
    }
    Ok(cabling)
}

/// Each plane numbers its leaves and then its spines. By default a leaf has as many links up as down.
fn two_tier(resolver: &mut Resolver, tiers: &Tiers, nodes: u32, radix: Option<usize>) -> Result<Cabling, Diagnostic> {
    let nodes = nodes as usize;
    let planes = resolver.get_or(&PORTS, 1)?;
    let default_leaf_size = radix.map_or(DEFAULT_LEAF_SIZE, |radix| radix / 2).min(nodes.div_ceil(2));
    let leaf_size = resolver.get_within(&LEAF_SIZE, default_leaf_size, 1..=nodes - 1)?;
    let uplinks = resolver.get_within(&UPLINKS, leaf_size, 1..=2 * leaf_size)?;
    let leaves = nodes.div_ceil(leaf_size);

    let radix = radix.unwrap_or(leaf_size + uplinks);
    let fits = |spines: &usize| uplinks.is_multiple_of(*spines) && leaves * uplinks / spines <= radix;
    let spines = resolver.get_or(&SPINES, (1..uplinks).find(fits).unwrap_or(uplinks))?;
    if spines == 0 || !uplinks.is_multiple_of(spines) {
        let cause = format!("a leaf's {uplinks} uplinks cannot be shared equally among {spines} spines");
        return Err(SPINES.error(cause, format!("choose a divisor of {uplinks}")));
    }
    let switches_in_plane = leaves + spines;
    if planes * switches_in_plane > MAX_SWITCHES as usize {
        let cause = format!("{planes} planes of {switches_in_plane} switches are more than {MAX_SWITCHES}");
        return Err(LEAF_SIZE.error(cause, "choose larger leaves, or fewer ports"));
    }

    let mut cabling = Cabling::default();
    for plane in 0..planes {
        let switch = |index: usize| SwitchId((plane * switches_in_plane + index) as u32);
        for node in 0..nodes {
            cabling.join(NodeId(node as u32), switch(node / leaf_size), 1, tiers.access);
        }
        for leaf in 0..leaves {
            for spine in leaves..switches_in_plane {
                cabling.join(switch(leaf), switch(spine), uplinks / spines, tiers.uplink);
            }
        }
    }
    Ok(cabling)
}

/// Only a preset may be cut down to its first nodes. In a user's own list, a link to no node is a mistake.
fn custom(resolver: &mut Resolver, mut cabling: Cabling, nodes: u32) -> Result<Cabling, Diagnostic> {
    let listed_nodes = cabling.node_count();
    match resolver.peek(&PRESET) {
        Some(preset) if nodes > listed_nodes => {
            let cause = format!("the pod has {nodes} nodes, and the links of {preset} join {listed_nodes}");
            let remedy = format!("choose {listed_nodes} or fewer, another preset, or your own `pod.links`");
            return Err(ACCELERATORS.error(cause, remedy));
        }
        None if nodes != listed_nodes => {
            let cause = format!("the pod has {nodes} nodes, and `pod.links` joins {listed_nodes}");
            return Err(ACCELERATORS.error(cause, "make them agree: without the key, the links set the size"));
        }
        _ => {}
    }
    let listed_ports = cabling.port_count(NodeId(0));
    let is_cut_down = nodes < listed_nodes;
    if is_cut_down {
        cabling.truncate(nodes);
    }

    let ports: Vec<usize> = (0..nodes).map(|node| cabling.port_count(NodeId(node))).collect();
    if let Some(node) = ports.iter().position(|&count| count == 0) {
        return Err(LINKS.error(format!("accelerator {node} has no link"), "give it one"));
    }
    let common_ports = ports.iter().all(|&count| count == ports[0]).then_some(ports[0]);
    if let Some(given) = resolver.peek(&PORTS) {
        // A preset's own `pod.ports` describes the system before it was cut down.
        let agrees = Some(given) == common_ports || is_cut_down && given == listed_ports;
        if !agrees {
            let cause = format!("`pod.links` sets the ports, and does not give every accelerator {given}");
            return Err(PORTS.error(cause, "remove the key, or set `pod.topology = \"switched\"`"));
        }
    }
    if let Some(count) = common_ports {
        resolver.record(&PORTS, count);
    }
    Ok(cabling)
}
