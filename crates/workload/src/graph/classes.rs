//! Classes of ranks that do the same things at the same times, and the classes of groups that follow from them.

use std::sync::Arc;

use flitwise_cluster::Rank;

use super::builder::{Graph, Group, RankProgram};
use super::sequence::number_by_value;

/// The search for equivalent ranks gives up after this many rounds, and takes each rank to be unlike all others. So
/// many are needed only where one odd rank sets apart the others along a chain of small groups.
const MAX_REFINEMENT_ROUNDS: usize = 64;

/// A division of a graph into classes. One rank stands for each class of ranks, and one call stands for the calls at
/// one position in all the groups of a class.
#[derive(Clone)]
pub struct Classes {
    pub ranks: Vec<RankClass>,
    pub groups: Vec<GroupClass>,
    /// The class of each rank.
    pub class_of_rank: Vec<u32>,
}

#[derive(Clone)]
pub struct RankClass {
    pub representative: Rank,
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

#[derive(Clone)]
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
    pub fn new(graph: &Graph, representative: impl Fn(Rank) -> Rank) -> Self {
        let representatives = Vec::from_iter((0..graph.ranks.len() as Rank).map(representative));
        let class_of_rank = number_by_value(&representatives);
        let mut ranks: Vec<RankClass> = Vec::new();
        // The communicators of all the classes are numbered in one sequence. This holds the first of each class.
        let mut first_communicators = Vec::new();
        let mut communicators = 0;
        for (&representative, &class) in representatives.iter().zip(&class_of_rank) {
            if class as usize == ranks.len() {
                ranks.push(RankClass { representative, weight: 0, places: Vec::new() });
                first_communicators.push(communicators);
                communicators += graph.ranks[representative as usize].groups.len();
            }
            ranks[class as usize].weight += 1;
        }
        let number_of = |(rank, communicator): (Rank, u32)| {
            first_communicators[class_of_rank[rank as usize] as usize] + communicator as usize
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
            for (communicator, &example) in (0..).zip(&graph.ranks[*representative as usize].groups) {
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
    pub fn of_like_ranks(graph: &Graph) -> Self {
        Self::of_like_places(graph, &vec![0; graph.ranks.len()], &vec![0; graph.groups.len()])
    }

    /// Finds the ranks that are alike, given a number for each rank and for each group. Ranks or groups whose numbers
    /// differ are unlike.
    ///
    /// This is colour refinement. Ranks start with the colour of their program. A group then takes a colour from those
    /// of its members, and a rank from those of its groups, until no class splits any further.
    pub fn of_like_places(graph: &Graph, rank_places: &[u32], group_places: &[u32]) -> Self {
        let programs = graph.ranks.iter().map(|rank| Arc::as_ptr(&rank.program));
        let mut colours = number_by_value(programs.zip(rank_places));
        for _ in 0..MAX_REFINEMENT_ROUNDS {
            let refined = refine(graph, &colours, group_places);
            if refined == colours {
                // Colours are numbered in the order of their first ranks.
                let mut first_ranks = Vec::new();
                for (rank, &colour) in (0..).zip(&colours) {
                    if colour as usize == first_ranks.len() {
                        first_ranks.push(rank);
                    }
                }
                return Self::new(graph, |rank| first_ranks[colours[rank as usize] as usize]);
            }
            colours = refined;
        }
        Self::new(graph, |rank| rank)
    }

    /// Returns the class of a group, unless none of its members has a call in it.
    pub(super) fn of_group(&self, group: &Group) -> Option<u32> {
        let (rank, communicator) = group.memberships().next()?;
        Some(self.place(self.class_of_rank[rank as usize], communicator).group_class)
    }

    #[inline]
    pub fn place(&self, rank_class: u32, communicator: u32) -> Place {
        self.ranks[rank_class as usize].places[communicator as usize]
    }

    /// Lists the ranks of each class.
    pub fn ranks_by_class(&self) -> Vec<Vec<Rank>> {
        let mut ranks = vec![Vec::new(); self.ranks.len()];
        for (rank, &class) in (0..).zip(&self.class_of_rank) {
            ranks[class as usize].push(rank);
        }
        ranks
    }
}

/// Carries out one round of colour refinement, and returns the new colour of each rank.
fn refine(graph: &Graph, colours: &[u32], group_places: &[u32]) -> Vec<u32> {
    let group_colours = number_by_value(graph.groups.iter().zip(group_places).map(|(group, place)| {
        let coloured = |(rank, communicator)| (colours[rank as usize], communicator, group.is_sender(rank));
        let mut members = Vec::from_iter(group.memberships().map(coloured));
        members.sort_unstable();
        (place, members)
    }));
    number_by_value((0..).zip(&graph.ranks).zip(colours).map(|((rank, RankProgram { groups, .. }), colour)| {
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
