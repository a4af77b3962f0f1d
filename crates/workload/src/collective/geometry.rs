//! The links among the members of a group, in a form that is equal for any two groups that are linked alike.

use std::collections::BTreeMap;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{BitRate, Picos};

/// The links that join a set of members to one another.
///
/// [`Geometry::of_network`] describes all the nodes of a pod, and [`Geometry::of_group`] cuts a group out of that.
/// Nothing in it is stored for each pair of members, apart from the links that join a pair directly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Geometry {
    pub(super) members: Vec<Member>,
    pub(super) planes: Vec<Plane>,
}

/// Parallel links between two devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Links {
    pub count: u32,
    /// The rate of the slowest link. Traffic is spread evenly, so that link sets the pace of all.
    pub rate: BitRate,
    /// The time to cross the longest link, with half of the delay of any switch at its ends.
    pub latency: Picos,
}

/// The links of one member.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Member {
    /// The member's links to switches, in the order of their planes.
    pub attachments: Vec<Attachment>,
    /// The members to which this one is linked without a switch, in ascending order.
    pub neighbours: Vec<(u32, Links)>,
    /// The number from which the one link to each peer follows, if all traffic to a peer keeps to one link.
    pub pinning_id: Option<u32>,
}

/// A member's links to one switch in each copy of a plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Attachment {
    pub plane: u32,
    /// The index of the switch among the plane's leaves.
    pub leaf: u32,
    pub links: Links,
}

/// A switch, together with all the switches that are joined to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Plane {
    /// The number of the pod's planes that are wired like this one.
    pub copies: u32,
    /// The number of the pod's nodes that are linked to the plane.
    pub nodes: u32,
    pub leaves: Vec<Leaf>,
}

/// A switch to which members are linked. A *trunk* is a link between two switches.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Leaf {
    /// The number of the pod's nodes on this leaf, all of which share its trunks.
    pub nodes: u32,
    /// The trunks to all the spines together.
    pub uplinks: Option<Links>,
    /// The spines that those trunks lead to, in ascending order.
    pub spines: Vec<u32>,
    /// The leaves to which this one is joined without a spine, in ascending order.
    pub neighbours: Vec<(u32, Links)>,
}

impl Links {
    /// Returns the rate of all the links together, in bytes per picosecond.
    pub(super) fn total_rate(self) -> f64 {
        f64::from(self.count) * self.rate.bytes_per_pico()
    }

    /// Returns these links and the `other` ones as one set.
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            rate: self.rate.min(other.rate),
            latency: self.latency.max(other.latency),
        }
    }
}

/// Returns the links to one neighbour, from a list that is in the order of the neighbours, and their place in it.
pub(super) fn links_to(neighbours: &[(u32, Links)], neighbour: u32) -> Option<(usize, Links)> {
    let index = neighbours.binary_search_by_key(&neighbour, |&(far, _)| far).ok()?;
    Some((index, neighbours[index].1))
}

/// Gives consecutive numbers to things in the order in which they are first met.
#[derive(Default)]
struct Numbering(BTreeMap<u32, u32>);

impl Numbering {
    fn number(&mut self, old: u32) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(old).or_insert(next)
    }

    /// Keeps the neighbours that have been met, and gives them their new numbers.
    fn renumber(&self, neighbours: &[(u32, Links)]) -> Vec<(u32, Links)> {
        let renumber = |&(old, links): &(u32, Links)| Some((*self.0.get(&old)?, links));
        let mut kept: Vec<(u32, Links)> = neighbours.iter().filter_map(renumber).collect();
        kept.sort_unstable();
        kept
    }

    /// Lists the old numbers in the order of the new ones.
    fn old_numbers(&self) -> Vec<u32> {
        let mut old_numbers = vec![0; self.0.len()];
        for (&old, &new) in &self.0 {
            old_numbers[new as usize] = old;
        }
        old_numbers
    }
}

impl Geometry {
    pub fn member_count(&self) -> u32 {
        self.members.len() as u32
    }

    /// Returns the geometry of some of the members, which are numbered in the order of the list. It leaves out the
    /// links that cannot carry their traffic, and numbers planes and leaves in the order in which the members meet
    /// them.
    #[must_use]
    pub fn of_group(&self, group: &[EndpointId]) -> Self {
        let old_members = || group.iter().map(|&member| &self.members[usize::from(member)]);
        let mut members_on_plane: BTreeMap<u32, u32> = BTreeMap::new();
        for attachment in old_members().flat_map(|member| &member.attachments) {
            *members_on_plane.entry(attachment.plane).or_default() += 1;
        }
        let mut member_numbers = Numbering::default();
        if old_members().any(|member| !member.neighbours.is_empty()) {
            member_numbers.0.extend(group.iter().map(|&member| u32::from(member)).zip(0..));
        }

        let mut plane_numbers = Numbering::default();
        let mut leaf_numbers: BTreeMap<u32, Numbering> = BTreeMap::new();
        let mut members = Vec::new();
        for member in old_members() {
            let mut attachments = Vec::new();
            for old in member.attachments.iter().filter(|old| members_on_plane[&old.plane] > 1) {
                let plane = plane_numbers.number(old.plane);
                let leaf = leaf_numbers.entry(old.plane).or_default().number(old.leaf);
                attachments.push(Attachment { plane, leaf, links: old.links });
            }
            attachments.sort_unstable();
            let neighbours = member_numbers.renumber(&member.neighbours);
            members.push(Member { attachments, neighbours, pinning_id: member.pinning_id });
        }
        let cut_down = |old: u32| self.planes[old as usize].with_only(&leaf_numbers[&old]);
        Self { members, planes: plane_numbers.old_numbers().into_iter().map(cut_down).collect() }
    }

    /// Returns whether every pair has the same route, which takes all the links of both its members and no trunk.
    pub(crate) fn is_flat(&self) -> bool {
        let first = &self.members[0];
        if self.is_pinned() || first.attachments.is_empty() {
            return false;
        }
        self.members.iter().all(|member| member.neighbours.is_empty() && member.attachments == first.attachments)
    }

    pub(super) fn has_direct_links(&self) -> bool {
        self.members.iter().any(|member| !member.neighbours.is_empty())
    }

    /// Returns whether a pair can keep to its nearest ports, because some ports reach more nodes than others.
    pub(super) fn has_nearer_ports(&self) -> bool {
        let Some(first) = self.planes.first() else { return false };
        let reaches_differ = self.has_direct_links() || self.planes.iter().any(|plane| plane.nodes != first.nodes);
        reaches_differ && !self.is_pinned()
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.members[0].pinning_id.is_some()
    }

    /// Returns the rate of all the links of the slowest member, in bytes per picosecond.
    pub(crate) fn member_rate(&self) -> f64 {
        self.members.iter().map(|member| self.rate_of(member)).fold(f64::INFINITY, f64::min)
    }

    fn rate_of(&self, Member { attachments, neighbours, .. }: &Member) -> f64 {
        let copies = |attachment: &Attachment| f64::from(self.planes[attachment.plane as usize].copies);
        let to_switches: f64 = attachments.iter().map(|each| copies(each) * each.links.total_rate()).sum();
        let to_neighbours: f64 = neighbours.iter().map(|(_, links)| links.total_rate()).sum();
        to_switches + to_neighbours
    }

    /// Divides the members into sets that are linked to the same switches, in the order of each set's first member.
    pub(super) fn members_by_leaf(&self) -> Vec<Vec<u32>> {
        let mut indices = BTreeMap::new();
        let mut sets: Vec<Vec<u32>> = Vec::new();
        for (number, member) in (0..).zip(&self.members) {
            let leaves: Vec<[u32; 2]> = member.attachments.iter().map(|each| [each.plane, each.leaf]).collect();
            let index = *indices.entry(leaves).or_insert(sets.len());
            if index == sets.len() {
                sets.push(Vec::new());
            }
            sets[index].push(number);
        }
        sets
    }
}

impl Plane {
    /// Returns the plane with only the numbered leaves. A single leaf has no use for its trunks.
    fn with_only(&self, leaf_numbers: &Numbering) -> Self {
        let renumber = |old: u32| {
            let leaf = &self.leaves[old as usize];
            Leaf { neighbours: leaf_numbers.renumber(&leaf.neighbours), spines: leaf.spines.clone(), ..*leaf }
        };
        let leaves = match leaf_numbers.old_numbers() {
            kept if kept.len() == 1 => vec![Leaf::default()],
            kept => kept.into_iter().map(renumber).collect(),
        };
        Self { leaves, ..*self }
    }
}
