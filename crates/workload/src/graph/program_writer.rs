//! Writes a program node by node.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::nodes::{CallSpec, Edge, Task};
use super::program::{Draft, Program};
use super::sequence::SequenceBuilder;

/// Writes the program of one rank, or of several like ones.
///
/// [`add`](Self::add) and [`add_call`](Self::add_call) add nodes. The writer's user names each communicator with a
/// label of its own choice, such as "the tensor-parallel group". [`finish`](Self::finish) returns those labels, and the
/// user then tells the graph which group each of them stands for on each rank.
pub struct ProgramWriter<Label> {
    draft: Draft,
    /// The label of each communicator. Communicators are numbered in the order in which they are first used.
    labels: Vec<Label>,
    communicators: BTreeMap<Label, u32>,
    calls: Vec<SequenceBuilder<CallSpec>>,
}

impl<Label: Copy + Ord> ProgramWriter<Label> {
    pub fn new() -> Self {
        Self { draft: Draft::default(), labels: Vec::new(), communicators: BTreeMap::new(), calls: Vec::new() }
    }

    /// Adds a node that waits for the nodes in `after`, and returns its number.
    pub fn add(&mut self, task: Task, after: impl IntoIterator<Item = u32>) -> u32 {
        let Draft { tasks, positions, edges, .. } = &mut self.draft;
        let node = tasks.len() as u32;
        tasks.push(task);
        positions.push(0);
        edges.extend(after.into_iter().map(|predecessor| Edge { predecessor, successor: node }));
        node
    }

    /// Adds a node that waits for `after` and is the next call of a communicator. Returns the node's number.
    pub fn add_call(&mut self, label: Label, call: CallSpec, after: Option<u32>) -> u32 {
        let node = self.add(Task::EMPTY, after);
        self.join_call(node, label, call);
        node
    }

    /// Makes a node that has already been added the next call of a communicator.
    ///
    /// Only in an all-to-all may the size differ between the members. A collective with one member, or with no bytes,
    /// moves nothing.
    pub fn join_call(&mut self, node: u32, label: Label, call: CallSpec) {
        let communicator = *self.communicators.entry(label).or_insert_with(|| {
            self.labels.push(label);
            self.calls.push(SequenceBuilder::new());
            self.labels.len() as u32 - 1
        });
        let calls = &mut self.calls[communicator as usize];
        self.draft.tasks[node as usize] = Task::Call { communicator };
        self.draft.positions[node as usize] = calls.len();
        calls.push(&call);
    }

    /// Makes `successor` wait for `predecessor`.
    pub fn add_edge(&mut self, predecessor: u32, successor: u32) {
        self.draft.edges.push(Edge { predecessor, successor });
    }

    /// Makes `successor` wait for `predecessor`, although the source of the graph does not say that it must.
    pub fn add_guessed_edge(&mut self, predecessor: u32, successor: u32) {
        self.draft.guessed_edges.push(Edge { predecessor, successor });
    }

    /// Makes a processor prefer the ready node with the lowest of these IDs. Otherwise it prefers the first one added.
    pub fn prioritise_by(&mut self, ids: &[u64]) {
        if ids.is_sorted() {
            return;
        }
        let mut nodes = Vec::from_iter(0..ids.len());
        nodes.sort_by_key(|&node| ids[node]);
        self.draft.priorities = vec![0; ids.len()];
        for (priority, node) in (0..).zip(nodes) {
            self.draft.priorities[node] = priority;
        }
    }

    /// Returns the program, and the label of each of its communicators.
    pub fn finish(mut self) -> (Program, Vec<Label>) {
        self.draft.calls = self.calls.into_iter().map(|calls| Arc::new(calls.finish())).collect();
        (self.draft.finish(), self.labels)
    }
}
