//! Small pods for the tests of the planner.

use flitwise_base::topology::{Cabling, LinkClass, Network, NodeId, SwitchId};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{BitRate, Picos};

use super::{Geometry, Group, Links, Transport};

/// Every link carries one byte in each picosecond, so a rate is also a number of links.
const LINK: Links = Links { count: 1, rate: BitRate(8_000_000_000_000), latency: Picos(100) };
const MAX_RINGS: u32 = 254;

pub fn switched_pod(nodes: u32) -> Cabling {
    let mut cabling = Cabling::default();
    for node in 0..nodes {
        cabling.join(NodeId(node), SwitchId(0), 1, LinkClass::default());
    }
    cabling
}

pub fn direct_pod(nodes: u32) -> Cabling {
    let mut cabling = Cabling::default();
    for node in 0..nodes {
        for peer in 0..node {
            cabling.join(NodeId(node), NodeId(peer), 1, LinkClass::default());
        }
    }
    cabling
}

/// Makes a pod in which each leaf has one link to the only spine. `leaf_of` gives the leaf of each node.
pub fn two_tier_pod(nodes: u32, leaves: u32, leaf_of: impl Fn(u32) -> u32) -> Cabling {
    let mut cabling = Cabling::default();
    for node in 0..nodes {
        cabling.join(NodeId(node), SwitchId(leaf_of(node)), 1, LinkClass::default());
    }
    for leaf in 0..leaves {
        cabling.join(SwitchId(leaf), SwitchId(leaves), 1, LinkClass::default());
    }
    cabling
}

pub fn geometry_of(cabling: &Cabling, members: impl IntoIterator<Item = u32>) -> Geometry {
    let network = Network::new(cabling, 0).unwrap();
    let members: Vec<EndpointId> = members.into_iter().map(|member| member as EndpointId).collect();
    Geometry::of_network(&network, &|_| Some(LINK), false, Transport::IDEAL.trunk_choice).of_group(&members)
}

pub fn group_of(cabling: &Cabling, members: impl IntoIterator<Item = u32>) -> Group {
    Group::new(geometry_of(cabling, members), Transport::IDEAL, MAX_RINGS)
}
