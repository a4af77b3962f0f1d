//! The nodes of one rank and the dependencies between them, in a form that like ranks can share.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use super::nodes::{CallList, Edge, Task};
use super::sequence::{Sequence, SequenceBuilder};

/// What one rank does. A program names no rank: a call is the one at some position of one of the rank's communicators.
///
/// Dependencies are stored as distances between nodes, so the nodes of a layer that repeats are stored only once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Program {
    tasks: Sequence<Task>,
    /// The position of each node's call among the calls of its communicator.
    positions: Vec<u32>,
    dependencies: Sequence<Dependencies>,
    /// The order in which a processor prefers the nodes, lowest first. It is empty if that is the order of the nodes.
    priorities: Vec<u32>,
    /// The calls of each communicator, as this rank lists them.
    pub(super) calls: Vec<Arc<CallList>>,
}

/// The edges of one node. The other end of an edge is given by its distance from this node.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Dependencies {
    predecessors: PredecessorSummary,
    successors: Vec<i32>,
    guessed_successors: Vec<i32>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct PredecessorSummary {
    count: u32,
    guessed_count: u32,
    /// The distance back to the nearest earlier node that is a predecessor and not a guessed one, or zero.
    nearest: u32,
}

/// A program in the form in which it can be changed.
#[derive(Default)]
pub(super) struct Draft {
    pub tasks: Vec<Task>,
    pub positions: Vec<u32>,
    pub edges: Vec<Edge>,
    /// Further edges, which a reader has guessed. A run obeys them, and also reports its time without them.
    pub guessed_edges: Vec<Edge>,
    pub priorities: Vec<u32>,
    pub calls: Vec<Arc<CallList>>,
}

impl Draft {
    pub fn finish(self) -> Program {
        let Self { tasks, mut positions, mut edges, mut guessed_edges, priorities, calls } = self;
        let tasks = Sequence::from_iter(tasks);
        positions.shrink_to_fit();
        for edges in [&mut edges, &mut guessed_edges] {
            edges.sort_unstable();
            edges.dedup();
        }

        let mut summaries = vec![PredecessorSummary::default(); positions.len()];
        for &Edge { predecessor, successor } in &edges {
            let summary = &mut summaries[successor as usize];
            summary.count += 1;
            if predecessor < successor {
                summary.nearest = successor - predecessor;
            }
        }
        for edge in &guessed_edges {
            summaries[edge.successor as usize].guessed_count += 1;
        }

        let mut dependencies = SequenceBuilder::new();
        let mut of_node = Dependencies::default();
        let mut edges = edges.as_slice();
        let mut guessed_edges = guessed_edges.as_slice();
        for (node, summary) in (0..).zip(summaries) {
            of_node.predecessors = summary;
            take_successors(&mut edges, node, &mut of_node.successors);
            take_successors(&mut guessed_edges, node, &mut of_node.guessed_successors);
            dependencies.push(&of_node);
        }
        Program { tasks, positions, dependencies: dependencies.finish(), priorities, calls }
    }
}

/// Removes the edges of `node` from the front of a sorted list, and replaces `distances` with their lengths.
fn take_successors(edges: &mut &[Edge], node: u32, distances: &mut Vec<i32>) {
    distances.clear();
    while let [edge, rest @ ..] = edges
        && edge.predecessor == node
    {
        distances.push(edge.successor as i32 - node as i32);
        *edges = rest;
    }
}

impl Program {
    pub(super) fn node_count(&self) -> u32 {
        self.tasks.len()
    }

    #[inline]
    pub(super) fn task(&self, node: u32) -> Task {
        *self.tasks.get(node)
    }

    /// Returns the position of a node's call among the calls of its communicator.
    #[inline]
    pub(super) fn position(&self, node: u32) -> u32 {
        self.positions[node as usize]
    }

    /// Finds the node of a call. This searches the whole program, so it is meant for messages to the user.
    pub(super) fn node_of_call(&self, communicator: u32, position: u32) -> u32 {
        let is_the_call =
            |&node: &u32| self.task(node) == Task::Call { communicator } && self.position(node) == position;
        (0..self.node_count()).find(is_the_call).unwrap_or(0)
    }

    #[inline]
    pub(super) fn priority(&self, node: u32) -> u32 {
        self.priorities.get(node as usize).copied().unwrap_or(node)
    }

    pub(super) fn has_compute(&self) -> bool {
        self.tasks.distinct().iter().any(|task| task.is_compute())
    }

    pub(super) fn has_guesses(&self) -> bool {
        self.dependencies.distinct().iter().any(|dependencies| !dependencies.guessed_successors.is_empty())
    }

    /// Lists the nodes that wait for `node`.
    #[inline]
    pub(super) fn successors(&self, node: u32, with_guesses: bool) -> impl Iterator<Item = u32> {
        let Dependencies { successors, guessed_successors, .. } = self.dependencies.get(node);
        let guessed_successors: &[i32] = if with_guesses { guessed_successors } else { &[] };
        successors.iter().chain(guessed_successors).map(move |&distance| node.wrapping_add_signed(distance))
    }

    pub(super) fn guessed_successors(&self, node: u32) -> impl Iterator<Item = u32> {
        self.dependencies.get(node).guessed_successors.iter().map(move |&distance| node.wrapping_add_signed(distance))
    }

    #[inline]
    pub(super) fn predecessor_count(&self, node: u32, with_guesses: bool) -> u32 {
        let PredecessorSummary { count, guessed_count, .. } = self.dependencies.get(node).predecessors;
        if with_guesses { count + guessed_count } else { count }
    }

    /// Lists the nodes that wait for nothing.
    pub(super) fn first_nodes(&self, with_guesses: bool) -> impl Iterator<Item = u32> {
        (0..self.node_count()).filter(move |&node| self.predecessor_count(node, with_guesses) == 0)
    }

    /// Lists one chain of the nodes that must finish before `node` starts: its nearest predecessor, the nearest
    /// predecessor of that, and so on.
    #[inline]
    pub(super) fn chain_before(&self, mut node: u32) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let distance = self.dependencies.get(node).predecessors.nearest;
            node -= distance;
            (distance > 0).then_some(node)
        })
    }

    /// Returns whether an edge, or the chain before `later`, shows that `later` waits for `earlier`.
    pub(super) fn is_known_to_wait(&self, later: u32, earlier: u32) -> bool {
        self.successors(earlier, false).any(|successor| successor == later)
            || self.chain_before(later).find(|&node| node <= earlier) == Some(earlier)
    }

    pub(super) fn to_draft(&self) -> Draft {
        let mut edges = Vec::new();
        let mut guessed_edges = Vec::new();
        for predecessor in 0..self.node_count() {
            let edge_to = |successor| Edge { predecessor, successor };
            edges.extend(self.successors(predecessor, false).map(edge_to));
            guessed_edges.extend(self.guessed_successors(predecessor).map(edge_to));
        }
        Draft {
            tasks: self.tasks.iter().copied().collect(),
            positions: self.positions.clone(),
            edges,
            guessed_edges,
            priorities: self.priorities.clone(),
            calls: self.calls.clone(),
        }
    }
}

/// Counts down the things that nodes wait for. It holds only the nodes for which some, but not all, have happened.
#[derive(Default)]
pub(super) struct Countdown {
    remaining: BTreeMap<u32, u32>,
}

impl Countdown {
    /// Notes that one of the `total` things that `node` waits for has happened, and returns whether it was the last.
    #[inline]
    pub fn count(&mut self, node: u32, total: u32) -> bool {
        if total == 1 {
            return true;
        }
        match self.remaining.entry(node) {
            Entry::Vacant(entry) => {
                entry.insert(total - 1);
                false
            }
            Entry::Occupied(entry) if *entry.get() == 1 => {
                entry.remove();
                true
            }
            Entry::Occupied(entry) => {
                *entry.into_mut() -= 1;
                false
            }
        }
    }
}
