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

pub use self::cabling::Cabling;
pub use self::ids::{LinkClassId, LinkId, NodeId, PortId, SwitchId, Vertex};
pub use self::inventory::Inventory;
pub use self::keys::{MAX_NODE_PORTS, Topology};
pub use self::link_class::{LinkClass, Medium};
pub use self::link_list::{MAX_SWITCHES, parse_links, parse_nodes};
pub use self::network::{Hop, Link, Network};
pub use self::routing::{Bundle, Ingress, RoutingTable};
pub use self::shape::{DEFAULT_ACCELERATORS, Shape};
pub use self::tiers::Tiers;
