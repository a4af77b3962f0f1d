//! The nodes of one rank, and the dependencies between them.

use std::sync::Arc;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;

/// What one node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// A kernel on the device, which runs one kernel at a time.
    Compute(Picos),
    /// An operator on the host, which runs one operator at a time.
    Host(Picos),
    /// A delay that occupies neither the device nor the host.
    Delay(Picos),
    /// The rank's part in a call. `member` is the rank's place among the members of that call.
    Call { call: u32, member: u16 },
}

impl Task {
    /// A node that takes no time. It joins dependencies, or holds the place of a call that is yet to be matched.
    pub const EMPTY: Self = Self::Delay(Picos(0));

    pub fn is_compute(self) -> bool {
        matches!(self, Self::Compute(_) | Self::Host(_))
    }
}

/// Names a node of any rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeRef {
    pub rank: EndpointId,
    pub node: u32,
}

/// A dependency between two nodes of one rank: the successor starts only when the predecessor has finished.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub predecessor: u32,
    pub successor: u32,
}

/// The file that a rank's nodes come from.
pub struct Origin {
    pub file_name: String,
    /// The ID that each node has in that file.
    pub ids: Arc<[u64]>,
}

/// The nodes of one rank.
#[derive(Default)]
pub struct RankGraph {
    pub tasks: Vec<Task>,
    pub edges: Vec<Edge>,
    /// Further edges, which a reader has guessed. A run obeys them, and also reports its time without them.
    pub guessed_edges: Vec<Edge>,
    pub origin: Option<Origin>,
}

/// Lists the successors of `node` in a sorted list of edges.
fn successors_in(edges: &[Edge], node: u32) -> impl Iterator<Item = u32> {
    let first = edges.partition_point(|edge| edge.predecessor < node);
    edges[first..].iter().take_while(move |edge| edge.predecessor == node).map(|edge| edge.successor)
}

impl RankGraph {
    /// Sorts the edges, which must be done before successors are looked up.
    pub fn sort_edges(&mut self) {
        self.edges.sort_unstable();
        self.edges.dedup();
        self.guessed_edges.sort_unstable();
    }

    fn guessed_edges_if(&self, wanted: bool) -> &[Edge] {
        if wanted { &self.guessed_edges } else { &[] }
    }

    /// Lists the nodes that wait for `node`.
    pub fn successors(&self, node: u32, with_guesses: bool) -> impl Iterator<Item = u32> {
        successors_in(&self.edges, node).chain(successors_in(self.guessed_edges_if(with_guesses), node))
    }

    pub fn guessed_successors(&self, node: u32) -> impl Iterator<Item = u32> {
        successors_in(&self.guessed_edges, node)
    }

    /// Counts the nodes that each node waits for.
    pub fn predecessor_counts(&self, with_guesses: bool) -> Vec<u32> {
        let mut counts = vec![0; self.tasks.len()];
        for edge in self.edges.iter().chain(self.guessed_edges_if(with_guesses)) {
            counts[edge.successor as usize] += 1;
        }
        counts
    }
}
