//! The part of a run that does not change while it goes: its graph, and which ranks it simulates.

use std::sync::Arc;

use super::classes::Classes;
use super::nodes::Task;
use super::planned::{PlannedCalls, PlannedGraph};
use super::program::Program;

/// The most activities that a timeline shows.
pub const MAX_ACTIVITIES: usize = 20_000;

/// A graph, and the classes of which a run simulates one rank each. Unless the run is folded, each rank is a class.
pub struct RunLayout {
    pub planned: Arc<PlannedGraph>,
    pub classes: Classes,
}

impl RunLayout {
    #[inline]
    pub fn program(&self, rank_class: u32) -> &Arc<Program> {
        let rank = self.classes.ranks[rank_class as usize].representative;
        &self.planned.graph.ranks[usize::from(rank)].program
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

    /// Returns, for each class of ranks, the number of its first nodes among which the timeline's activities lie.
    pub fn nodes_in_timeline(&self) -> Vec<usize> {
        let mut nodes = vec![0; self.classes.ranks.len()];
        let class_of_rank = self.classes.class_of_rank.iter();
        let activities = class_of_rank.flat_map(|&class| self.activities(class).map(move |node| (class, node)));
        for (class, node) in activities.take(MAX_ACTIVITIES) {
            nodes[class as usize] = nodes[class as usize].max(node as usize + 1);
        }
        nodes
    }
}
