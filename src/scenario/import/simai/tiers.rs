//! Recognises the spines and the core of a topology file. The file does not mark them: a spine is a switch that is
//! linked to a leaf, and a core switch is any other that is linked to a spine.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::counted;

use super::graph::{Graph, Link, Node, Role};
use super::leaves::Leaves;
use crate::scenario::import::fat_tree::{Core, Uplinks};

/// What lies above the leaves.
#[derive(Default)]
pub struct UpperTiers {
    pub spines: Option<Uplinks>,
    pub core: Option<Core>,
    /// The number of separate sets of spines that the NICs of one GPU reach.
    pub planes: usize,
    /// The number of spines and core switches that traffic needs.
    pub switches: usize,
}

/// The uplinks of the switches of one tier.
struct TierLinks {
    /// The first uplink. All the others are like it.
    link: Link,
    /// The number of uplinks of each switch.
    count: usize,
    /// The distinct sets of switches above. Each switch of the tier is linked to all of one set, and to no other.
    sets: Vec<Vec<Node>>,
    /// The place in `sets` for each switch of the tier.
    set_of: BTreeMap<Node, usize>,
}

impl TierLinks {
    /// Collects the links from `switches` to all switches that are not `below`. `noun` says what the switches are.
    fn recognise(graph: &Graph, switches: &[Node], below: &[Node], noun: &str) -> Result<Self, Diagnostic> {
        let in_tier = BTreeSet::from_iter(switches);
        let below = BTreeSet::from_iter(below);
        let uplinks_of = |switch: Node| {
            let mut ports = graph.ports(switch, Role::Switch);
            ports.retain(|port| !below.contains(&port.peer));
            ports
        };
        let model = uplinks_of(switches[0]);
        let Some(first) = model.first() else {
            let cause = format!("{noun} {} has no uplink, so some GPUs cannot reach each other", switches[0]);
            return Err(graph.file.error(
                graph.line_of(switches[0]),
                cause,
                "link it to the switches of a higher tier",
            ));
        };
        graph.check_range(first.link)?;
        let mut tier = Self { link: *first.link, count: model.len(), sets: Vec::new(), set_of: BTreeMap::new() };

        // Each switch above belongs to the set of the first switch that is linked to it.
        let mut first_below = BTreeMap::new();
        for &switch in switches {
            let ports = uplinks_of(switch);
            if let Some(port) = ports.iter().find(|port| in_tier.contains(&port.peer)) {
                let cause = format!("switches {switch} and {} are linked, but each of them is a {noun}", port.peer);
                return Err(graph.irregular(port.link.line, cause));
            }
            if ports.len() != tier.count {
                let uplinks = counted(ports.len(), "uplink");
                let cause = format!("{noun} {switch} has {uplinks}, but {noun} {} has {}", switches[0], tier.count);
                let line = ports.first().map_or(graph.line_of(switch), |port| port.link.line);
                return Err(graph.irregular(line, cause));
            }
            let peers = Vec::from_iter(ports.iter().map(|port| port.peer));
            let sibling = peers.iter().find_map(|peer| first_below.get(peer)).copied();
            let set = sibling.map_or(tier.sets.len(), |sibling| tier.set_of[&sibling]);
            if sibling.is_none() {
                first_below.extend(peers.iter().map(|&peer| (peer, switch)));
                tier.sets.push(peers);
            }
            for (port, &expected) in ports.iter().zip(&tier.sets[set]) {
                graph.check_alike(port.link, &tier.link)?;
                if port.peer != expected {
                    let cause = format!(
                        "{noun} {switch} shares only some of its switches with {noun} {}",
                        first_below[&expected]
                    );
                    return Err(graph.irregular(port.link.line, cause));
                }
            }
            tier.set_of.insert(switch, set);
        }
        Ok(tier)
    }

    /// Lists the switches of some sets, each of them once.
    fn switches_in(&self, sets: impl IntoIterator<Item = usize>) -> Vec<Node> {
        let sets = BTreeSet::from_iter(sets);
        let switches = BTreeSet::from_iter(sets.into_iter().flat_map(|set| self.sets[set].iter().copied()));
        switches.into_iter().collect()
    }

    fn all_switches(&self) -> Vec<Node> {
        self.switches_in(0..self.sets.len())
    }

    fn gbps_of_a_switch(&self) -> f64 {
        self.count as f64 * self.link.gbps
    }
}

/// Recognises the tiers above the leaves. `leaf_nanos` is the latency between two NICs of one leaf.
pub fn recognise(graph: &Graph, leaves: &Leaves, leaf_nanos: f64) -> Result<UpperTiers, Diagnostic> {
    if (1..graph.gpus).all(|gpu| leaves.of_gpu(gpu).eq(leaves.of_gpu(0))) {
        return Ok(UpperTiers::default());
    }
    let of_leaves = TierLinks::recognise(graph, &leaves.switches, &[], "leaf")?;
    let spines = of_leaves.all_switches();
    let nanos = leaf_nanos + 2.0 * of_leaves.link.nanos;
    let oversubscription = f64::from(leaves.size) * leaves.nic.gbps / of_leaves.gbps_of_a_switch();
    let blocks = Blocks::recognise(graph, leaves, &of_leaves)?;
    let mut upper = UpperTiers {
        spines: Some(Uplinks { gbps: of_leaves.link.gbps, oversubscription, nanos }),
        core: None,
        planes: BTreeSet::from_iter(&blocks.spine_sets[0]).len(),
        switches: spines.len(),
    };
    if blocks.spine_sets.len() == 1 {
        return Ok(upper);
    }

    let of_spines = TierLinks::recognise(graph, &spines, &leaves.switches, "spine")?;
    let spines_of = |sets: &[usize]| of_leaves.switches_in(sets.iter().copied());
    let core_of = |spines: &[Node]| {
        let mut sets = Vec::from_iter(spines.iter().map(|spine| of_spines.set_of[spine]));
        sets.sort_unstable();
        sets
    };
    let first_spines = spines_of(&blocks.spine_sets[0]);
    let first_core = core_of(&first_spines);
    for sets in &blocks.spine_sets {
        let spines = spines_of(sets);
        if core_of(&spines) != first_core {
            let cause = format!(
                "the blocks of spines {} and {} are not linked to the same core switches",
                spines[0], first_spines[0]
            );
            return Err(graph.irregular(graph.line_of(spines[0]), cause));
        }
    }
    let gbps_down = blocks.size as f64 * of_leaves.gbps_of_a_switch();
    let gbps_up = first_spines.len() as f64 * of_spines.gbps_of_a_switch();
    let nanos = nanos + 2.0 * of_spines.link.nanos;
    let uplinks = Uplinks { gbps: of_spines.link.gbps, oversubscription: gbps_down / gbps_up, nanos };
    upper.core = Some(Core { block_size: blocks.size as u32, uplinks });
    upper.switches += of_spines.all_switches().len();
    Ok(upper)
}

/// The groups of leaves whose GPUs reach each other without the core.
struct Blocks {
    /// The number of leaves in a full block.
    size: usize,
    /// The spines that the NICs of a GPU reach, by the block and then by the NIC. Each entry is a place in the `sets`
    /// of the leaves' [`TierLinks`].
    spine_sets: Vec<Vec<usize>>,
}

impl Blocks {
    /// Takes the size of a block from the first one, and checks that each block has consecutive leaves.
    fn recognise(graph: &Graph, leaves: &Leaves, of_leaves: &TierLinks) -> Result<Self, Diagnostic> {
        let set_of = |leaf: usize| of_leaves.set_of[&leaves.switches[leaf]];
        let sets_of = |gpu: Node| Vec::from_iter(leaves.of_gpu(gpu).map(set_of));
        let first_sets = sets_of(0);
        let size = (0..leaves.switches.len()).take_while(|&leaf| first_sets.contains(&set_of(leaf))).count();

        let mut spine_sets: Vec<Vec<usize>> = Vec::new();
        let mut block_of_set = BTreeMap::new();
        for gpu in 0..graph.gpus {
            let sets = sets_of(gpu);
            for leaf in leaves.of_gpu(gpu) {
                let block = leaf / size;
                if block == spine_sets.len() {
                    spine_sets.push(sets.clone());
                }
                if spine_sets[block] != sets || *block_of_set.entry(set_of(leaf)).or_insert(block) != block {
                    let switch = leaves.switches[leaf];
                    let cause = format!(
                        "leaf {switch} has the wrong spines for a network in which each {size} consecutive leaves \
                         share theirs, as the first do"
                    );
                    let uplink = graph.ports(switch, Role::Switch)[0].link;
                    return Err(graph.irregular(uplink.line, cause));
                }
            }
        }
        Ok(Self { size, spine_sets })
    }
}
