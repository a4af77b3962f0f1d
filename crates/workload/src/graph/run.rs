//! What the drivers of one run share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::analysis::Analysis;
use super::classes::Classes;
use super::nodes::Task;
use super::planned::{PlannedCalls, PlannedGraph};
use super::program::Program;
use super::reuse::Reuse;

/// The most activities that a timeline shows.
pub const MAX_ACTIVITIES: usize = 20_000;

pub struct GraphRun {
    pub layout: RunLayout,
    state: Mutex<RunState>,
}

/// A graph, and the classes of which a run simulates one rank each. Unless the run is folded, each rank is a class.
pub struct RunLayout {
    pub planned: Arc<PlannedGraph>,
    pub classes: Classes,
}

pub struct RunState {
    pub analysis: Analysis,
    /// This is present if calls may be replayed.
    pub reuse: Option<Reuse>,
}

impl GraphRun {
    pub fn new(layout: RunLayout, reuse: Option<Reuse>) -> Self {
        let state = RunState { analysis: Analysis::new(&layout), reuse };
        Self { layout, state: Mutex::new(state) }
    }

    #[inline]
    pub fn state(&self) -> MutexGuard<'_, RunState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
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
