//! The list of what is joined to what, from which a network is made.

use std::collections::BTreeMap;

use super::ids::{LinkClassId, NodeId, SwitchId, Vertex};
use super::link_class::LinkClass;
use crate::units::BitRate;

/// The class of each of the parallel links between two neighbours.
type ParallelLinks = Vec<LinkClassId>;

/// The links of a network, by the node or switch at each end.
///
/// Ports are numbered in the order of their neighbours, and then in the order in which parallel links were added.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cabling {
    neighbours: BTreeMap<Vertex, BTreeMap<Vertex, ParallelLinks>>,
    classes: Vec<LinkClass>,
}

impl Cabling {
    /// Starts a cabling with no links, in which these classes have their identifiers whether or not they are used.
    pub fn with_classes(classes: &[LinkClass]) -> Self {
        Self { neighbours: BTreeMap::new(), classes: classes.to_vec() }
    }

    /// Lists the classes of link, in the order of their identifiers.
    pub fn classes(&self) -> &[LinkClass] {
        &self.classes
    }

    /// Adds `count` parallel links of one class.
    pub fn join(&mut self, one: impl Into<Vertex>, other: impl Into<Vertex>, count: usize, class: LinkClass) {
        let one = one.into();
        let other = other.into();
        let class = intern(&mut self.classes, class);
        for (near, far) in [(one, other), (other, one)] {
            let links = self.neighbours.entry(near).or_default().entry(far).or_default();
            links.extend(std::iter::repeat_n(class, count));
        }
    }

    /// Numbers the classes in the order of the ports that have them, and forgets those that no link has any more.
    pub fn renumber_classes(&mut self) {
        let old_classes = std::mem::take(&mut self.classes);
        for class in self.neighbours.values_mut().flat_map(BTreeMap::values_mut).flatten() {
            *class = intern(&mut self.classes, old_classes[class.index()]);
        }
    }

    /// Says whether any two switches are joined.
    pub fn has_trunks(&self) -> bool {
        self.switches().any(|switch| self.neighbours(switch).any(|(far, _)| far.switch().is_some()))
    }

    /// Returns the sum of the rates of the ports of a node or a switch.
    pub fn total_rate(&self, vertex: impl Into<Vertex>) -> BitRate {
        let classes = self.neighbours(vertex).flat_map(|(_, links)| links);
        BitRate(classes.map(|class| self.classes[class.index()].rate.0).sum())
    }

    /// Lists every node and switch that has been joined to anything.
    pub fn vertices(&self) -> impl Iterator<Item = Vertex> {
        self.neighbours.keys().copied()
    }

    pub fn switches(&self) -> impl Iterator<Item = SwitchId> {
        self.neighbours.range(Vertex::Switch(SwitchId(0))..).filter_map(|(vertex, _)| vertex.switch())
    }

    /// Lists the neighbours of a vertex, each with the classes of the parallel links that lead to it.
    pub fn neighbours(&self, vertex: impl Into<Vertex>) -> impl Iterator<Item = (Vertex, &[LinkClassId])> {
        let neighbours = self.neighbours.get(&vertex.into()).into_iter().flatten();
        neighbours.map(|(&far, links)| (far, links.as_slice()))
    }

    pub fn are_joined(&self, one: impl Into<Vertex>, other: impl Into<Vertex>) -> bool {
        self.neighbours.get(&one.into()).is_some_and(|neighbours| neighbours.contains_key(&other.into()))
    }

    pub fn port_count(&self, vertex: impl Into<Vertex>) -> usize {
        self.neighbours(vertex).map(|(_, links)| links.len()).sum()
    }

    /// Returns one more than the highest number of any node.
    pub fn node_count(&self) -> u32 {
        self.vertices().filter_map(Vertex::node).max().map_or(0, |highest| highest.0 + 1)
    }

    /// Says whether any node is linked to a switch. A switch with no node is a spine.
    pub fn is_leaf(&self, switch: SwitchId) -> bool {
        matches!(self.neighbours(switch).next(), Some((Vertex::Node(_), _)))
    }

    /// Keeps the first `count` nodes, and the switches that can still carry their traffic.
    pub fn truncate(&mut self, count: u32) {
        for node in count..self.node_count() {
            self.remove(NodeId(node).into());
        }
        let is_useless = |&switch: &SwitchId| !self.is_leaf(switch) && self.neighbours(switch).count() <= 1;
        let useless: Vec<SwitchId> = self.switches().filter(is_useless).collect();
        for switch in useless {
            self.remove(switch.into());
        }
    }

    fn remove(&mut self, vertex: Vertex) {
        for far in self.neighbours.remove(&vertex).unwrap_or_default().keys() {
            if let Some(neighbours) = self.neighbours.get_mut(far) {
                neighbours.remove(&vertex);
            }
        }
    }

    /// Puts several links in the place of each, for a fabric that builds one port from several of its own links.
    /// `factor` gives their number for each class. A class keeps the rate of the whole port.
    #[must_use]
    pub fn multiplied(mut self, factor: impl Fn(LinkClassId) -> usize) -> Self {
        for links in self.neighbours.values_mut().flat_map(BTreeMap::values_mut) {
            *links = links.iter().flat_map(|&class| std::iter::repeat_n(class, factor(class))).collect();
        }
        self
    }
}

/// Returns the identifier of a class, which is added to `classes` unless an equal one is there.
fn intern(classes: &mut Vec<LinkClass>, class: LinkClass) -> LinkClassId {
    let index = classes.iter().position(|known| *known == class).unwrap_or(classes.len());
    if index == classes.len() {
        classes.push(class);
    }
    LinkClassId(index as u16)
}
