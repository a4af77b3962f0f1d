//! What a workload and the `flow` fidelity tell each other, so that work which repeats is simulated only once.

use super::EndpointId;

/// The part that one accelerator plays in a workload.
///
/// Two accelerators with the same signature issue the same operations in answer to the same events, except that where
/// one addresses its k-th peer, the other addresses its own k-th peer. The k-th peers of both must read such an
/// operation alike if their own signatures are equal.
#[derive(Clone, Debug, Default)]
pub struct Role {
    pub signature: u64,
    /// Every accelerator that this one sends to, reads from or reaches by multicast. One may be listed several times.
    pub peers: Vec<EndpointId>,
}

/// A division of the nodes into sets whose members do the same things at the same times.
///
/// Only the *representative* of each set is simulated. Its operations still name their real targets, and so take the
/// real routes, but each is delivered to the driver of its target's representative. A multicast is delivered once for
/// each member of its group. Sets that exchange traffic have the same size, so a representative receives exactly what
/// it would in the whole pod.
#[derive(Clone, Debug)]
pub struct Folding {
    representatives: Vec<EndpointId>,
    /// The size of the set that each node represents, which is zero for a node that is not simulated.
    weights: Vec<u32>,
}

impl Folding {
    /// Makes the folding in which each node has the given representative. A representative must be its own.
    pub fn new(representatives: Vec<EndpointId>) -> Self {
        let mut weights = vec![0; representatives.len()];
        for &representative in &representatives {
            debug_assert_eq!(representatives[usize::from(representative)], representative);
            weights[usize::from(representative)] += 1;
        }
        Self { representatives, weights }
    }

    /// Returns the folding in which every node is simulated.
    pub fn none(nodes: EndpointId) -> Self {
        Self::new((0..nodes).collect())
    }

    #[inline]
    pub fn representative(&self, node: EndpointId) -> EndpointId {
        self.representatives[usize::from(node)]
    }

    /// Returns the number of nodes that `node` is simulated for, itself included. It is zero if it is not simulated.
    #[inline]
    pub fn weight(&self, node: EndpointId) -> u32 {
        self.weights[usize::from(node)]
    }

    /// Lists the nodes that are simulated.
    pub fn simulated(&self) -> impl Iterator<Item = EndpointId> {
        (0..self.weights.len() as EndpointId).filter(|&node| self.weight(node) > 0)
    }
}

/// What the links of a pod mean for the reuse of a collective's result.
pub trait GroupLinks {
    /// Says whether the traffic among `members` can meet that of other accelerators, on a link between switches.
    fn crosses_trunk(&self, members: &[EndpointId]) -> bool;
}
