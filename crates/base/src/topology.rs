//! Nodes, switches, the links between them, and the routes over those links.
//!
//! This module knows no simulator and no protocol. A [`Cabling`] lists what is joined to what. A [`Network`] is made
//! from it, numbers every port and link, and holds the routing table of every switch.

mod cabling;
mod ids;
mod link_class;
mod link_list;
mod network;
mod routing;
#[cfg(test)]
mod tests;

pub use cabling::Cabling;
pub use ids::{LinkClassId, LinkId, NodeId, PortId, SwitchId, Vertex};
pub use link_class::{LinkClass, Medium};
pub use link_list::{MAX_NODE_PORTS, MAX_SWITCHES, parse_links, parse_nodes};
pub use network::{Hop, Link, Network};
pub use routing::{Bundle, Ingress, RoutingTable};
