//! `[pod]`, and the links that each topology stands for.

use serde::{Deserialize, Serialize};

use crate::pod::inventory::{Chip, Inventory};
use flitwise_base::support::Invalid;
use flitwise_base::topology::{
    Cabling, LinkClass, LinkClassId, MAX_NODE_PORTS, MAX_SWITCHES, NodeId, SwitchId, parse_links,
};
use flitwise_base::transaction::{EndpointId, MAX_ACCELERATORS};

const DEFAULT_ACCELERATORS: u32 = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub preset: Option<String>,
    pub fabric: Option<String>,
    pub accelerators: Option<u32>,
    /// Numbered after the accelerators. They answer requests and issue none.
    pub memory_nodes: u32,
    pub ports: Option<usize>,
    pub topology: Option<Topology>,
    pub links: Option<Vec<String>>,
    /// Nodes on each leaf switch.
    pub leaf_size: Option<usize>,
    /// From each leaf to the spines of its plane.
    pub uplinks: Option<usize>,
    /// In each plane.
    pub spines: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topology {
    /// Port p of every node goes to switch plane p.
    Switched,
    /// Every pair is joined by the same number of links.
    Direct,
    /// Each plane is leaves and spines.
    TwoTier,
    /// `pod.links`.
    Custom,
}

pub struct Shape {
    pub topology: Topology,
    pub accelerators: EndpointId,
    pub nodes: EndpointId,
    pub links: Cabling,
    pub inventory: Inventory,
    /// What a run must say if a switch has more ports than a chip.
    pub oversized: Option<String>,
}

impl Settings {
    /// Fills in the defaults. `wanted` is the number of nodes that the workload names, if it does.
    pub fn resolve(&mut self, wanted: Option<u32>, chip: Chip) -> Result<Shape, Invalid> {
        let topology = self.topology_or_default();
        self.topology = Some(topology);
        self.links.take_if(|_| topology != Topology::Custom);
        if topology != Topology::TwoTier {
            (self.leaf_size, self.uplinks, self.spines) = (None, None, None);
        }
        let listed = self.links.as_deref().map(|entries| parse_links(entries, LinkClass::default())).transpose()?;
        if topology == Topology::Custom && listed.as_ref().is_none_or(|links| links.node_count() < 2) {
            let remedy = "list the links, as in links = [\"0-7 to s0 x4\"]";
            return Err(Invalid::new("pod.links", "a custom topology needs links to two accelerators or more", remedy));
        }

        let memory = Invalid::unless_within("pod.memory_nodes", self.memory_nodes, 0..=MAX_ACCELERATORS - 1)?;
        let (accelerators, range) =
            (self.accelerators(wanted)?, if memory == 0 { 2 } else { 1 }..=MAX_ACCELERATORS - memory);
        let beside = if memory > 0 { ", beside the memory nodes" } else { "" };
        let checked = Invalid::unless_within("pod.accelerators", accelerators, range);
        self.accelerators = Some(checked.map_err(|own| Invalid { remedy: own.remedy + beside, ..own })?);
        let nodes = (accelerators + memory) as EndpointId;
        let links = match listed {
            Some(links) => self.custom(links, nodes)?,
            None if topology == Topology::Direct => self.direct(nodes)?,
            None if topology == Topology::TwoTier => self.two_tier(nodes, chip.given_radix())?,
            None => self.switched(nodes)?,
        };
        let inventory = Inventory::of(&links, topology, chip)?;
        let oversized = chip.describe_oversized(&links, topology);
        Ok(Shape { topology, accelerators: accelerators as EndpointId, nodes, links, inventory, oversized })
    }

    pub fn topology_or_default(&self) -> Topology {
        self.topology.unwrap_or(if self.links.is_some() { Topology::Custom } else { Topology::Switched })
    }

    /// As set, or else as many as the links or the workload name.
    pub fn accelerators(&self, wanted: Option<u32>) -> Result<u32, Invalid> {
        let links = self.links.as_deref().filter(|_| self.topology.is_none_or(|topology| topology == Topology::Custom));
        let named = links
            .map(|entries| parse_links(entries, LinkClass::default()))
            .transpose()?
            .map(|links| links.node_count())
            .or(wanted);
        let usual = named.map_or(DEFAULT_ACCELERATORS, |nodes| nodes.saturating_sub(self.memory_nodes));
        Ok(self.accelerators.unwrap_or(usual))
    }

    fn ports(&mut self, usual: usize) -> Result<usize, Invalid> {
        Invalid::unless_within("pod.ports", *self.ports.get_or_insert(usual), 1..=MAX_NODE_PORTS)
    }

    fn switched(&mut self, nodes: EndpointId) -> Result<Cabling, Invalid> {
        let mut links = Cabling::new(LinkClass::default());
        for plane in 0..self.ports(1)? as u32 {
            (0..nodes).for_each(|id| links.join(NodeId::from(id), SwitchId(plane), 1, LinkClassId::default()));
        }
        Ok(links)
    }

    fn direct(&mut self, nodes: EndpointId) -> Result<Cabling, Invalid> {
        let peers = usize::from(nodes) - 1;
        if peers > MAX_NODE_PORTS {
            let cause =
                format!("direct links among {nodes} accelerators need more than {MAX_NODE_PORTS} ports on each");
            return Err(Invalid::new("pod.topology", cause, "choose \"switched\", or fewer accelerators"));
        }
        let ports = self.ports(peers)?;
        if !ports.is_multiple_of(peers) {
            let cause = format!("{ports} cannot be shared equally among direct links to {peers} peers");
            return Err(Invalid::new("pod.ports", cause, format!("choose a multiple of {peers}")));
        }
        let mut links = Cabling::new(LinkClass::default());
        for a in 0..nodes {
            (0..a).for_each(|b| links.join(NodeId::from(a), NodeId::from(b), ports / peers, LinkClassId::default()));
        }
        Ok(links)
    }

    /// By default it does not block: a leaf has as many links up as down.
    fn two_tier(&mut self, nodes: EndpointId, radix: Option<usize>) -> Result<Cabling, Invalid> {
        let (planes, size) = (self.ports(1)?, usize::from(nodes));
        let usual = radix.map_or(32, |radix| radix / 2).min(size.div_ceil(2));
        let leaf_size = Invalid::unless_within("pod.leaf_size", *self.leaf_size.get_or_insert(usual), 1..=size - 1)?;
        let uplinks = Invalid::unless_within("pod.uplinks", *self.uplinks.get_or_insert(leaf_size), 1..=2 * leaf_size)?;
        let (leaves, radix) = (size.div_ceil(leaf_size), radix.unwrap_or(leaf_size + uplinks));
        let fits = |spines: &usize| uplinks.is_multiple_of(*spines) && leaves * uplinks / spines <= radix;
        let spines = *self.spines.get_or_insert((1..uplinks).find(fits).unwrap_or(uplinks));
        if spines == 0 || !uplinks.is_multiple_of(spines) {
            let cause = format!("a leaf's {uplinks} uplinks cannot be shared equally among {spines} spines");
            return Err(Invalid::new("pod.spines", cause, format!("choose a divisor of {uplinks}")));
        }
        let in_plane = leaves + spines;
        if planes * in_plane > MAX_SWITCHES as usize {
            let cause = format!("{planes} planes of {in_plane} switches are more than {MAX_SWITCHES}");
            return Err(Invalid::new("pod.leaf_size", cause, "choose larger leaves, or fewer ports"));
        }
        let mut links = Cabling::new(LinkClass::default());
        for plane in 0..planes {
            let switch = |index: usize| SwitchId((plane * in_plane + index) as u32);
            (0..nodes).for_each(|id| {
                links.join(NodeId::from(id), switch(usize::from(id) / leaf_size), 1, LinkClassId::default())
            });
            for leaf in 0..leaves {
                (leaves..in_plane).for_each(|spine| {
                    links.join(switch(leaf), switch(spine), uplinks / spines, LinkClassId::default())
                });
            }
        }
        Ok(links)
    }

    /// Only a preset may be cut down: in a user's own list, a link to nothing is a slip.
    fn custom(&mut self, mut links: Cabling, nodes: EndpointId) -> Result<Cabling, Invalid> {
        let listed = links.node_count();
        if let Some(preset) = &self.preset
            && u32::from(nodes) > listed
        {
            let cause = format!("the pod has {nodes} nodes, and the links of {preset} join {listed}");
            let remedy = format!("choose {listed} or fewer, another preset, or your own `pod.links`");
            return Err(Invalid::new("pod.accelerators", cause, remedy));
        }
        if u32::from(nodes) > listed || u32::from(nodes) < listed && self.preset.is_none() {
            let cause = format!("the pod has {nodes} nodes, and `pod.links` joins {listed}");
            return Err(Invalid::new(
                "pod.accelerators",
                cause,
                "make them agree: without the key, the links set the size",
            ));
        }
        let before_cutting = links.port_count(NodeId(0));
        if u32::from(nodes) < listed {
            links.truncate(nodes.into());
        }
        let ports: Vec<usize> = (0..nodes).map(|id| links.port_count(NodeId::from(id))).collect();
        if let Some(id) = ports.iter().position(|&ports| ports == 0) {
            return Err(Invalid::new("pod.links", format!("accelerator {id} has no link"), "give it one"));
        }
        let even = Some(ports[0]).filter(|first| ports.iter().all(|other| other == first));
        if let Some(wanted) = self
            .ports
            .filter(|&wanted| Some(wanted) != even && (u32::from(nodes) == listed || wanted != before_cutting))
        {
            let cause = format!("`pod.links` sets the ports, and does not give every accelerator {wanted}");
            return Err(Invalid::new("pod.ports", cause, "remove the key, or set `pod.topology = \"switched\"`"));
        }
        self.ports = even;
        Ok(links)
    }
}
