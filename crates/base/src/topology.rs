//! Nodes, switches, the links between them, and the routes over those links.
//!
//! This module knows no simulator and no protocol. [`Shape::configure`] reads the keys of a scenario, and gives a
//! [`Cabling`], which lists what is joined to what. A [`Network`] is made from that. It numbers every port and link,
//! and holds the routing table of every switch.

mod cabling;
mod ids;
mod inventory;
pub mod keys;
mod link_class;
mod link_list;
mod network;
mod routing;
mod shape;
#[cfg(test)]
mod tests;
mod tiers;

pub use cabling::Cabling;
pub use ids::{LinkClassId, LinkId, NodeId, PortId, SwitchId, Vertex};
pub use inventory::Inventory;
pub use keys::{MAX_NODE_PORTS, Topology};
pub use link_class::{LinkClass, Medium};
pub use link_list::{MAX_SWITCHES, parse_links, parse_nodes};
pub use network::{Hop, Link, Network};
pub use routing::{Bundle, Ingress, RoutingTable};
pub use shape::Shape;
pub use tiers::Tiers;
