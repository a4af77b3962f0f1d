//! The order that a fabric guarantees, and how load balancing over several ports weakens it.

use flitwise_base::config::choices;

/// Which of one source's requests to one target arrive in the order in which they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub reach: Reach,
    /// Whether reads and writes may pass one another. An atomic counts as a write.
    pub reads_apart: bool,
    /// Whether each engine's requests may pass those of the other engines.
    pub engines_apart: bool,
}

/// The addresses among which requests stay in order, from the weakest guarantee to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Any request may pass any other.
    None,
    /// Requests to one line stay in order. [`Segmentation::line`](crate::Segmentation::line) is its size.
    Line,
    /// Requests to all addresses stay in order.
    All,
}

/// How an accelerator chooses among the ports that lead to a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadBalancing {
    /// All traffic to one target keeps to one port.
    Destination,
    /// Each line of addresses keeps to one port.
    Block,
    /// Transactions take the ports in turn.
    Transaction,
}

choices!(LoadBalancing { Destination = "destination", Block = "block", Transaction = "transaction" });

impl Order {
    /// All requests stay in order, and so do all responses of one kind.
    pub const STRICT: Self = Self { reach: Reach::All, reads_apart: false, engines_apart: false };
    pub const SAME_LINE: Self = Self { reach: Reach::Line, ..Self::STRICT };
    pub const NONE: Self = Self { reach: Reach::None, ..Self::STRICT };

    /// Returns the order that remains when traffic is balanced over `paths` paths, each of which keeps this order.
    #[inline]
    #[must_use]
    pub fn over(self, paths: usize, load_balancing: LoadBalancing) -> Self {
        let kept = match load_balancing {
            LoadBalancing::Block if paths > 1 => Reach::Line,
            LoadBalancing::Transaction if paths > 1 => Reach::None,
            _ => Reach::All,
        };
        Self { reach: self.reach.min(kept), ..self }
    }
}
