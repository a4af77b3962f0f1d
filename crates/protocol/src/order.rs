//! The order that a fabric promises, and how spreading over ports weakens it.

use serde::{Deserialize, Serialize};

/// Which of one source's requests to one target arrive in the order in which they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub reach: Reach,
    /// Reads and writes may pass one another. An atomic is a write.
    pub reads_apart: bool,
    /// Each engine's requests may pass those of the others.
    pub engines_apart: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    None,
    /// Those to one line.
    Line,
    All,
}

/// What keeps to one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoadBalancing {
    Destination,
    /// A line of addresses.
    Block,
    /// Nothing: the ports are taken in turn.
    Transaction,
}

impl Order {
    /// Responses of one kind keep that order too.
    pub const STRICT: Self = Self { reach: Reach::All, reads_apart: false, engines_apart: false };
    pub const SAME_LINE: Self = Self { reach: Reach::Line, ..Self::STRICT };
    pub const NONE: Self = Self { reach: Reach::None, ..Self::STRICT };

    /// What is left of it when traffic is spread over `paths` that each keep it.
    #[must_use]
    pub fn over(self, paths: usize, spreading: LoadBalancing) -> Self {
        let kept = match spreading {
            LoadBalancing::Block if paths > 1 => Reach::Line,
            LoadBalancing::Transaction if paths > 1 => Reach::None,
            _ => Reach::All,
        };
        Self { reach: self.reach.min(kept), ..self }
    }
}
