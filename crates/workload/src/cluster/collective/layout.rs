//! Who sends how much to whom in each algorithm.

use flitwise_cluster::{Nic, Rank};

use super::double_tree::{self, TREES};
use crate::cluster::links::ClusterLinks;

/// NCCL searches for at most this many channels, each of which has one NIC in each pod.
pub const MAX_NCCL_NICS: usize = 32;

/// What the layouts depend on in the library of collectives.
#[derive(Clone, Copy)]
pub struct Library {
    pub is_nccl: bool,
    /// The most rings that run side by side within a pod.
    pub max_rings: u32,
    /// Whether a ring across pods is limited to the rate of a ring within one pod. Its links would allow a little more,
    /// since one hop in each pod takes a NIC instead. But on a switch, NCCL's kernel sets that rate, and not the links.
    pub keeps_pod_rate: bool,
}

/// The traffic of one group. The doc of each says what one unit is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    /// Every member sends a byte to the next. The rings enter and leave each pod by all its NICs.
    Ring,
    /// The same, but the last member sends nothing to the first.
    Chain,
    /// Half a byte goes up and down each of two trees. It follows the tree between the pods, and a chain within each.
    Trees,
    /// The same between the pods, while nothing is sent within them.
    TreesBetweenPods,
    /// Every member sends a byte within its pod, on any path.
    WithinPods,
    /// Every member sends a byte straight to every other.
    AllPairs,
    /// The same, but a byte that must cross the network is first sent to the member on its target's rail.
    AllPairsOnRails,
    /// The first member sends a byte to every other.
    FromRoot,
    /// Every other member sends a byte to the first.
    ToRoot,
    /// Every member sends a byte to the one that is so many places after it.
    Shift(u32),
}

impl Layout {
    /// Adds one unit of the traffic of one group.
    pub fn add(self, members: &[Rank], library: Library, links: &mut ClusterLinks) {
        let pods = links.network.by_pod(members);
        match self {
            Self::Ring | Self::Chain => {
                add_chains(&pods, 1.0, library, links);
                let nics = nics_of(&pods, library, links);
                let hops = if self == Self::Ring && pods.len() > 1 { pods.len() } else { pods.len() - 1 };
                // NCCL doubles its channels, so each NIC has two connections.
                let first = first_connection(&pods);
                let connections = first..first + if library.is_nccl { 2 } else { 1 };
                for pod in 0..hops {
                    links.add_between_pods(&nics[pod], &nics[(pod + 1) % pods.len()], connections.clone(), 1.0);
                }
            }
            Self::Trees => {
                add_chains(&pods, 2.0, library, links);
                add_trees(&pods, library, links);
            }
            Self::TreesBetweenPods => add_trees(&pods, library, links),
            Self::WithinPods => {
                for in_pod in pods {
                    links.add_pod_rings(in_pod, library.max_rings, 1.0, in_pod.len() as f64);
                }
            }
            Self::AllPairs => links.add_exchange(members, 1.0),
            Self::AllPairsOnRails if pods.len() > 1 => links.add_exchange_on_rails(members),
            Self::AllPairsOnRails => links.add_exchange(members, 1.0),
            Self::FromRoot => members[1..].iter().for_each(|&member| links.add_transfer(members[0], member, 1.0)),
            Self::ToRoot => members[1..].iter().for_each(|&member| links.add_transfer(member, members[0], 1.0)),
            Self::Shift(distance) => {
                for (&from, &to) in members.iter().zip(members.iter().cycle().skip(distance as usize)) {
                    links.add_transfer(from, to, 1.0);
                }
            }
        }
    }
}

/// Returns the first of two numbers of connections that no other group has, even if it shares the NICs.
fn first_connection(pods: &[&[Rank]]) -> u64 {
    2 * u64::from(pods[0][0])
}

/// Lists the NICs that the rings or the trees use in each pod.
fn nics_of(pods: &[&[Rank]], library: Library, links: &ClusterLinks) -> Vec<Vec<Nic>> {
    let max_nics = if library.is_nccl { MAX_NCCL_NICS } else { usize::MAX };
    let nics = |in_pod: &&[Rank]| links.network.nics_of(in_pod).into_iter().take(max_nics).collect();
    if pods.len() > 1 { pods.iter().map(nics).collect() } else { Vec::new() }
}

/// Adds bytes that pass through all the members of each pod. The chains end at different members, so each member leaves
/// out an equal share.
fn add_chains(pods: &[&[Rank]], bytes: f64, library: Library, links: &mut ClusterLinks) {
    for in_pod in pods {
        let sent_bytes = bytes * (in_pod.len() - 1) as f64;
        let link_bytes = if library.keeps_pod_rate { bytes } else { sent_bytes / in_pod.len() as f64 };
        links.add_pod_rings(in_pod, library.max_rings, link_bytes, sent_bytes);
    }
}

/// Adds half a byte on every edge of each tree, in both directions.
fn add_trees(pods: &[&[Rank]], library: Library, links: &mut ClusterLinks) {
    let nics = nics_of(pods, library, links);
    let count = pods.len() as u32;
    for tree in 0..TREES {
        for child in 0..count {
            let Some(parent) = double_tree::parent(tree, child, count) else { continue };
            for [from, to] in [[child, parent], [parent, child]].map(|ends| ends.map(|pod| &nics[pod as usize])) {
                let connection = first_connection(pods) + u64::from(tree);
                links.add_between_pods(from, to, connection..connection + 1, 1.0 / f64::from(TREES));
            }
        }
    }
}
