//! The faults of a network. They hold for the whole run, and each narrows some links or takes them down.

use std::fmt;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::mix;

use crate::network::{Network, Nic, Rank};

/// After this many hashes that pick dead paths, a flow takes the first path that works.
const MAX_HASHES: usize = 16;

/// A part of the network that can have a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkPart {
    /// A NIC, with its link to its leaf.
    Nic(Nic),
    Leaf(u32),
    /// A spine. In a network of three tiers, the spines count through a block first.
    Spine(u32),
    /// The link from a leaf to the spine that has the number `port` in the leaf's block.
    LeafUplink {
        leaf: u32,
        port: u32,
    },
    /// A link from a spine to the core.
    SpineUplink {
        spine: u32,
        port: u32,
    },
}

impl fmt::Display for NetworkPart {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nic(nic) => write!(f, "NIC {nic}"),
            Self::Leaf(leaf) => write!(f, "leaf {leaf}"),
            Self::Spine(spine) => write!(f, "spine {spine}"),
            Self::LeafUplink { leaf, port } => write!(f, "uplink {port} of leaf {leaf}"),
            Self::SpineUplink { spine, port } => write!(f, "uplink {port} of spine {spine}"),
        }
    }
}

/// Refuses a part whose `number` is not below the `count` of such things.
fn check_exists(part: NetworkPart, number: u32, count: u32, things: &str) -> Result<(), Diagnostic> {
    match count {
        _ if number < count => Ok(()),
        0 => Err(Diagnostic::new(format!("there is no {part}: this network has no {things}"), "name another part")),
        _ => Err(Diagnostic::new(format!("there is no {part}"), format!("the {things} are 0 to {}", count - 1))),
    }
}

impl Network {
    /// Leaves the links of a part with this share of their rate, which is zero to take them down. The diagnostic has no
    /// location.
    pub fn narrow(&mut self, part: NetworkPart, width: f64) -> Result<(), Diagnostic> {
        let spines_in_block = self.tiers.first().map_or(0, |tier| tier.uplinks);
        let spines = spines_in_block * self.leaves().div_ceil(self.block_size);
        let spine_uplinks = self.tiers.get(1).map_or(0, |tier| tier.uplinks / spines_in_block);
        match part {
            NetworkPart::Nic(nic) => {
                check_exists(part, nic, self.nics(), "NICs")?;
                self.narrow_nic(nic, width);
            }
            NetworkPart::Leaf(leaf) => {
                check_exists(part, leaf, self.leaves(), "leaves")?;
                for nic in Vec::from_iter((0..self.nics()).filter(|&nic| self.leaf_of(nic) == leaf)) {
                    self.narrow_nic(nic, width);
                }
            }
            NetworkPart::LeafUplink { leaf, port } => {
                check_exists(part, leaf, self.leaves(), "leaves")?;
                check_exists(part, port, spines_in_block, "uplinks of a leaf")?;
                self.tiers[0].narrow(leaf, port, width);
            }
            NetworkPart::Spine(spine) => {
                check_exists(part, spine, spines, "spines")?;
                let block = spine / spines_in_block;
                let port = spine % spines_in_block;
                for leaf in block * self.block_size..self.leaves().min((block + 1) * self.block_size) {
                    self.tiers[0].narrow(leaf, port, width);
                }
                for uplink in 0..spine_uplinks {
                    self.tiers[1].narrow(block, port * spine_uplinks + uplink, width);
                }
            }
            NetworkPart::SpineUplink { spine, port } => {
                check_exists(part, spine, spines, "spines")?;
                check_exists(part, port, spine_uplinks, "uplinks of a spine")?;
                self.tiers[1].narrow(spine / spines_in_block, spine % spines_in_block * spine_uplinks + port, width);
            }
        }
        Ok(())
    }

    fn narrow_nic(&mut self, nic: Nic, width: f64) {
        self.nic_widths.insert(nic, self.nic_width(nic).min(width));
    }

    /// Refuses faults that leave some pods with no path between them. The diagnostic has no location.
    pub fn check_connected(&self) -> Result<(), Diagnostic> {
        let cut_off = |cause| Err(Diagnostic::new(cause, "take fewer parts down, since every pod needs a path to all"));
        for pod in self.nic_widths.keys().map(|nic| nic / self.pod_nics) {
            if (pod * self.pod_nics..(pod + 1) * self.pod_nics).all(|nic| self.nic_width(nic) == 0.0) {
                return cut_off(format!("the faults leave pod {pod} with no NIC that works"));
            }
        }
        // Two leaves are joined if they are both sound, so only pairs with a dead uplink on the way need a search.
        let mut leaves = self.tiers.first().map_or(Vec::new(), |tier| tier.domains_with_dead_uplinks());
        for block in self.tiers.get(1).map_or(Vec::new(), |tier| tier.domains_with_dead_uplinks()) {
            leaves.push(block * self.block_size);
        }
        for &from in &leaves {
            let first_of_each_block = (0..self.leaves()).step_by(self.block_size as usize);
            let neighbour = (from + 1) % self.leaves();
            for to in leaves.iter().copied().chain(first_of_each_block).chain([neighbour]).filter(|&to| to != from) {
                if self.path([from, to].map(|leaf| [leaf, leaf / self.block_size]), 0).is_none() {
                    return cut_off(format!("the faults leave no path between leaves {from} and {to}"));
                }
            }
        }
        Ok(())
    }

    /// Returns a value that two ranks share if the faults are alike on their ways into the network.
    pub fn health_of(&self, rank: Rank) -> [u64; 2] {
        let mut health = [0, 0];
        for nic in self.own_nics(rank).filter(|_| self.pods > 1) {
            health[0] += (1024.0 * (1.0 - self.nic_width(nic))) as u64;
            let mut tiers = self.tiers.iter().zip(self.domains_of(nic));
            health[1] += u64::from(tiers.any(|(tier, domain)| tier.is_faulty(domain)));
        }
        health
    }

    /// Returns the uplink that a hash picks in each tier between two different leaves, or `None` if no path works. Each
    /// end is given by its domains. An uplink has the same number at both ends, since it leads to the same switch.
    #[inline]
    pub(crate) fn path(&self, [from, to]: [[u32; 2]; 2], hash: u64) -> Option<[u32; 2]> {
        let spines = self.tiers[0].uplinks;
        let spine_uplinks = if from[1] == to[1] { 1 } else { self.tiers[1].uplinks / spines };
        let paths = u64::from(spines) * u64::from(spine_uplinks);
        let working_path = |number: u64| {
            let uplinks = [number as u32 / spine_uplinks, number as u32];
            let works = |tier: usize| {
                from[tier] == to[tier]
                    || [from, to].iter().all(|end| self.tiers[tier].width(end[tier], uplinks[tier]) > 0.0)
            };
            (works(0) && works(1)).then_some(uplinks)
        };
        // The flows of a dead path are hashed again, so that they spread over the others.
        let rehashed = std::iter::successors(Some(hash), |&hash| Some(mix(hash ^ 1)));
        rehashed.take(MAX_HASHES).map(|hash| hash % paths).chain(0..paths).find_map(working_path)
    }
}
