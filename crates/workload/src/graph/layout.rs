//! The part of a run that does not change while it goes: its graph, and which ranks it simulates.

use std::sync::Arc;

use flitwise_cluster::Rank;

use super::classes::Classes;
use super::dry_run::ClassNode;
use super::nodes::Task;
use super::planned::{PlannedCalls, PlannedGraph};
use super::program::Program;

/// The most activities that a timeline shows.
const MAX_ACTIVITIES: usize = 20_000;
/// The timeline of a cluster shows fewer ranks, rather than fewer activities of each than this.
const MIN_ACTIVITIES_OF_RANK: usize = 200;

/// A graph, and the classes of which a run simulates one rank each. Unless the run is folded, each rank is a class.
pub struct RunLayout {
    pub planned: Arc<PlannedGraph>,
    pub classes: Classes,
    /// Whether the run is on a cluster, whose timeline shows only one rank of each class.
    pub is_cluster: bool,
}

impl RunLayout {
    #[inline]
    pub fn program(&self, rank_class: u32) -> &Arc<Program> {
        let rank = self.classes.ranks[rank_class as usize].representative;
        &self.planned.graph.ranks[rank as usize].program
    }

    #[inline]
    pub fn calls(&self, group_class: u32) -> &PlannedCalls {
        &self.planned.groups[self.classes.groups[group_class as usize].example as usize].calls
    }

    pub fn has_guesses(&self) -> bool {
        (0..self.classes.ranks.len() as u32).any(|class| self.program(class).has_guesses())
    }

    /// Lists the nodes of a class of ranks that a timeline can show, which are its compute and its calls.
    pub fn activities(&self, rank_class: u32) -> impl Iterator<Item = u32> {
        let program = self.program(rank_class);
        (0..program.node_count()).filter(|&node| !matches!(program.task(node), Task::Delay(_)))
    }

    /// Lists the activities that the timeline shows, each with its rank.
    pub fn timeline(&self) -> impl Iterator<Item = (Rank, ClassNode)> {
        let is_shown = |&(rank, &class): &(Rank, &u32)| {
            !self.is_cluster || self.classes.ranks[class as usize].representative == rank
        };
        let classes = self.classes.ranks.len();
        let of_each_rank =
            if self.is_cluster { (MAX_ACTIVITIES / classes).max(MIN_ACTIVITIES_OF_RANK) } else { MAX_ACTIVITIES };
        let ranks = (0..).zip(&self.classes.class_of_rank).filter(is_shown);
        let activities = ranks.flat_map(move |(rank, &rank_class)| {
            self.activities(rank_class).take(of_each_rank).map(move |node| (rank, ClassNode { rank_class, node }))
        });
        activities.take(MAX_ACTIVITIES)
    }

    /// Returns, for each class of ranks, the number of its first nodes among which the timeline's activities lie.
    pub fn nodes_in_timeline(&self) -> Vec<usize> {
        let mut nodes = vec![0; self.classes.ranks.len()];
        for (_, ClassNode { rank_class, node }) in self.timeline() {
            nodes[rank_class as usize] = nodes[rank_class as usize].max(node as usize + 1);
        }
        nodes
    }
}
