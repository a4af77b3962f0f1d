//! Classes of ranks that do the same things at the same times, and the classes of groups that follow from them.

use std::sync::Arc;

use flitwise_base::transaction::EndpointId;

use super::builder::{Graph, Rank};
use super::sequence::number_by_value;

/// The search for equivalent ranks gives up after this many rounds, and takes each rank to be unlike all others. So
/// many are needed only where one odd rank sets apart the others along a chain of small groups.
const MAX_REFINEMENT_ROUNDS: usize = 64;

/// A division of a graph into classes. One rank stands for each class of ranks, and one call stands for the calls at
/// one position in all the groups of a class.
pub struct Classes {
    pub ranks: Vec<RankClass>,
    pub groups: Vec<GroupClass>,
    /// The class of each rank.
    pub class_of_rank: Vec<u32>,
}

pub struct RankClass {
    pub representative: EndpointId,
    /// The number of ranks in the class.
    pub weight: u32,
    /// The place of each of the rank's communicators in a class of groups.
    pub places: Vec<Place>,
}

/// Names one of the members of a class of groups.
#[derive(Clone, Copy)]
pub struct Place {
    pub group_class: u32,
    pub member: u32,
}

pub struct GroupClass {
    /// One of the groups of the class.
    pub example: u32,
    /// The number of groups in the class.
    pub weight: u32,
    /// The distinct members of those groups. Members that are alike appear only once.
    pub members: Vec<Member>,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub rank_class: u32,
    pub communicator: u32,
    /// Whether the member is the sender of the group's messages.
    pub is_sender: bool,
}

impl Classes {
    /// Makes the classes in which each rank is represented as `representative` says. Ranks with one representative
    /// must have the same program.
    pub fn new(graph: &Graph, representative: impl Fn(EndpointId) -> EndpointId) -> Self {
        let representatives = Vec::from_iter((0..graph.ranks.len() as EndpointId).map(representative));
        let class_of_rank = number_by_value(&representatives);
        let mut ranks: Vec<RankClass> = Vec::new();
        // The communicators of all the classes are numbered in one sequence. This holds the first of each class.
        let mut first_communicators = Vec::new();
        let mut communicators = 0;
        for (&representative, &class) in representatives.iter().zip(&class_of_rank) {
            if class as usize == ranks.len() {
                ranks.push(RankClass { representative, weight: 0, places: Vec::new() });
                first_communicators.push(communicators);
                communicators += graph.ranks[usize::from(representative)].groups.len();
            }
            ranks[class as usize].weight += 1;
        }
        let number_of = |(rank, communicator): (EndpointId, u32)| {
            first_communicators[class_of_rank[usize::from(rank)] as usize] + communicator as usize
        };

        // Two communicators belong to one class of groups if any group has them both.
        let mut sets = DisjointSets::new(communicators);
        for group in &graph.groups {
            let Some(first) = group.memberships().next() else { continue };
            for membership in group.memberships() {
                sets.merge(number_of(first), number_of(membership));
            }
        }
        let group_classes = number_by_value((0..communicators).map(|communicator| sets.find(communicator)));

        let mut groups: Vec<GroupClass> = Vec::new();
        for (rank_class, RankClass { representative, places, .. }) in (0..).zip(&mut ranks) {
            for (communicator, &example) in (0..).zip(&graph.ranks[usize::from(*representative)].groups) {
                let group_class = group_classes[number_of((*representative, communicator))];
                if group_class as usize == groups.len() {
                    groups.push(GroupClass { example, weight: 0, members: Vec::new() });
                }
                let is_sender = graph.groups[example as usize].is_sender(*representative);
                let members = &mut groups[group_class as usize].members;
                places.push(Place { group_class, member: members.len() as u32 });
                members.push(Member { rank_class, communicator, is_sender });
            }
        }
        for membership in graph.groups.iter().filter_map(|group| group.memberships().next()) {
            groups[group_classes[number_of(membership)] as usize].weight += 1;
        }
        Self { ranks, groups, class_of_rank }
    }

    /// Finds the ranks that are alike as long as every call takes the same time, whatever the fabric.
    ///
    /// This is colour refinement. Ranks start with the colour of their program. A group then takes a colour from those
    /// of its members, and a rank from those of its groups, until no class splits any further.
    pub fn of_like_ranks(graph: &Graph) -> Self {
        let mut colours = number_by_value(graph.ranks.iter().map(|rank| Arc::as_ptr(&rank.program)));
        for _ in 0..MAX_REFINEMENT_ROUNDS {
            let refined = refine(graph, &colours);
            if refined == colours {
                let first_with_colour = |colour| colours.iter().position(|&other| other == colour).unwrap_or(0);
                return Self::new(graph, |rank| first_with_colour(colours[usize::from(rank)]) as EndpointId);
            }
            colours = refined;
        }
        Self::new(graph, |rank| rank)
    }

    #[inline]
    pub fn place(&self, rank_class: u32, communicator: u32) -> Place {
        self.ranks[rank_class as usize].places[communicator as usize]
    }

    /// Lists the ranks of each class.
    pub fn ranks_by_class(&self) -> Vec<Vec<EndpointId>> {
        let mut ranks = vec![Vec::new(); self.ranks.len()];
        for (rank, &class) in (0..).zip(&self.class_of_rank) {
            ranks[class as usize].push(rank);
        }
        ranks
    }
}

/// Carries out one round of colour refinement, and returns the new colour of each rank.
fn refine(graph: &Graph, colours: &[u32]) -> Vec<u32> {
    let group_colours = number_by_value(graph.groups.iter().map(|group| {
        let coloured = |(rank, communicator)| (colours[usize::from(rank)], communicator, group.is_sender(rank));
        let mut members = Vec::from_iter(group.memberships().map(coloured));
        members.sort_unstable();
        members
    }));
    number_by_value((0..).zip(&graph.ranks).zip(colours).map(|((rank, Rank { groups, .. }), colour)| {
        let coloured = |&group: &u32| (group_colours[group as usize], graph.groups[group as usize].is_sender(rank));
        (colour, Vec::from_iter(groups.iter().map(coloured)))
    }))
}

/// A union-find structure over the numbers below a limit.
struct DisjointSets {
    parents: Vec<usize>,
}

impl DisjointSets {
    fn new(limit: usize) -> Self {
        Self { parents: (0..limit).collect() }
    }

    /// Returns the number that stands for the set that `number` is in.
    fn find(&mut self, mut number: usize) -> usize {
        while self.parents[number] != number {
            self.parents[number] = self.parents[self.parents[number]];
            number = self.parents[number];
        }
        number
    }

    fn merge(&mut self, first: usize, second: usize) {
        let root = self.find(first);
        let other_root = self.find(second);
        self.parents[other_root] = root;
    }
}
