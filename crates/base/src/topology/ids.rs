//! The identifiers of the parts of a network.

use std::fmt;

/// An accelerator or a memory node. Nodes are numbered from 0 without gaps.
///
/// The number is global. A protocol's header may hold fewer bits, which each fabric checks for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// A switch, by the number that the user gave it. The numbers may have gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SwitchId(pub u32);

/// A full-duplex link between two ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u32);

/// One of the kinds of link that a network has. The default is the kind of the first node's first link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkClassId(pub u16);

/// A node or a switch. All nodes sort before all switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Vertex {
    Node(NodeId),
    Switch(SwitchId),
}

/// One end of a link: a node or a switch, and the number of the port there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId {
    pub vertex: Vertex,
    pub number: u16,
}

impl NodeId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Returns the node's port with this number.
    pub fn port(self, number: u16) -> PortId {
        PortId { vertex: Vertex::Node(self), number }
    }
}

/// Within one pod, the number that headers carry is the node's own.
impl From<u16> for NodeId {
    #[inline]
    fn from(number: u16) -> Self {
        Self(number.into())
    }
}

impl SwitchId {
    /// Returns the switch's port with this number.
    pub fn port(self, number: u16) -> PortId {
        PortId { vertex: Vertex::Switch(self), number }
    }
}

impl LinkClassId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl Vertex {
    pub fn node(self) -> Option<NodeId> {
        match self {
            Self::Node(node) => Some(node),
            Self::Switch(_) => None,
        }
    }

    pub fn switch(self) -> Option<SwitchId> {
        match self {
            Self::Node(_) => None,
            Self::Switch(switch) => Some(switch),
        }
    }
}

impl From<NodeId> for Vertex {
    fn from(node: NodeId) -> Self {
        Self::Node(node)
    }
}

impl From<SwitchId> for Vertex {
    fn from(switch: SwitchId) -> Self {
        Self::Switch(switch)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "accelerator {}", self.0)
    }
}

impl fmt::Display for SwitchId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "s{}", self.0)
    }
}

impl fmt::Display for Vertex {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Node(node) => node.fmt(f),
            Self::Switch(switch) => switch.fmt(f),
        }
    }
}

impl fmt::Display for PortId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.vertex {
            Vertex::Node(node) => write!(f, "port {} of {node}", self.number),
            Vertex::Switch(switch) => write!(f, "port {} of switch {}", self.number, switch.0),
        }
    }
}
