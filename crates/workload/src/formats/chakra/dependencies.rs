//! The dependencies that one rank's file records.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flitwise_base::config::Diagnostic;
use flitwise_base::units::Picos;

/// The message about a cycle names this many of its nodes.
const MAX_NAMED_NODES: usize = 12;

/// A list for each node, stored one after another.
#[derive(Default)]
pub struct NodeLists<T> {
    items: Vec<T>,
    /// The index in `items` at which each node's list ends.
    ends: Vec<u32>,
}

impl<T> NodeLists<T> {
    /// Adds the list of the next node.
    pub fn push(&mut self, list: impl IntoIterator<Item = T>) {
        self.items.extend(list);
        self.ends.push(self.items.len() as u32);
    }

    pub fn of(&self, node: u32) -> &[T] {
        let start = node.checked_sub(1).map_or(0, |previous| self.ends[previous as usize]);
        &self.items[start as usize..self.ends[node as usize] as usize]
    }

    /// Returns the number of items in all the lists.
    pub fn total(&self) -> usize {
        self.items.len()
    }
}

/// Sorts the nodes so that each comes after its `predecessors`, or names a cycle by the nodes' `ids`.
///
/// Among the nodes that could come next, the one with the smallest `key` is taken. `key` is given the node, and the
/// earliest time at which it could start if each node lasted for its `duration`.
pub fn sort<K: Ord>(
    predecessors: &NodeLists<u32>,
    ids: &[u64],
    duration: impl Fn(u32) -> Picos,
    key: impl Fn(u32, Picos) -> K,
) -> Result<Vec<u32>, Diagnostic> {
    let mut edges = Vec::with_capacity(predecessors.total());
    let mut unsorted_predecessors = Vec::with_capacity(ids.len());
    let mut ready = BinaryHeap::new();
    for node in 0..ids.len() as u32 {
        edges.extend(predecessors.of(node).iter().map(|&predecessor| (predecessor, node)));
        unsorted_predecessors.push(predecessors.of(node).len());
        if predecessors.of(node).is_empty() {
            ready.push(Reverse((key(node, Picos(0)), node)));
        }
    }
    edges.sort_unstable();

    let mut starts = vec![Picos(0); ids.len()];
    let mut order = Vec::with_capacity(ids.len());
    while let Some(Reverse((_, node))) = ready.pop() {
        order.push(node);
        let end = starts[node as usize] + duration(node);
        let first = edges.partition_point(|edge| edge.0 < node);
        for &(_, successor) in edges[first..].iter().take_while(|edge| edge.0 == node) {
            let index = successor as usize;
            starts[index] = starts[index].max(end);
            unsorted_predecessors[index] -= 1;
            if unsorted_predecessors[index] == 0 {
                ready.push(Reverse((key(successor, starts[index]), successor)));
            }
        }
    }
    match unsorted_predecessors.iter().position(|&count| count > 0) {
        None => Ok(order),
        Some(stuck) => Err(cycle(predecessors, ids, stuck as u32, |node| unsorted_predecessors[node as usize] > 0)),
    }
}

/// Describes a cycle. A node that is stuck waits for another such node, so a long enough walk ends on one.
fn cycle(predecessors: &NodeLists<u32>, ids: &[u64], stuck: u32, is_stuck: impl Fn(u32) -> bool) -> Diagnostic {
    let stuck_predecessor =
        |node: u32| predecessors.of(node).iter().copied().find(|&predecessor| is_stuck(predecessor)).unwrap_or(node);
    let mut first = stuck;
    for _ in ids {
        first = stuck_predecessor(first);
    }
    let mut names = Vec::new();
    let mut node = first;
    loop {
        node = stuck_predecessor(node);
        names.push(format!("node {}", ids[node as usize]));
        if node == first {
            break;
        }
        if names.len() == MAX_NAMED_NODES {
            names.push("...".into());
            break;
        }
    }
    let others = names.join(", which waits for ");
    let cause = format!("its dependencies form a cycle: node {} waits for {others}", ids[first as usize]);
    Diagnostic::new(cause, "remove one of those dependencies")
}
