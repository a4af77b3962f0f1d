//! What a node does, and how nodes and calls are named.

use std::sync::Arc;

use flitwise_base::units::Picos;
use flitwise_cluster::Rank;

use super::sequence::Sequence;
use crate::collective_kind::Collective;

/// What one node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// A kernel on the device, which runs one kernel at a time.
    Compute(Picos),
    /// An operator on the host, which runs one operator at a time.
    Host(Picos),
    /// A delay that occupies neither the device nor the host.
    Delay(Picos),
    /// The rank's part in a call of one of its groups. A *communicator* is the number by which a rank knows a group.
    Call { communicator: u32 },
}

impl Task {
    /// A node that takes no time. It joins dependencies, or holds the place of a call that is yet to be matched.
    pub const EMPTY: Self = Self::Delay(Picos(0));

    pub fn is_compute(self) -> bool {
        matches!(self, Self::Compute(_) | Self::Host(_))
    }

    /// Returns the time that the task takes once it runs, unless that depends on the fabric.
    pub fn time(self) -> Option<Picos> {
        match self {
            Self::Compute(time) | Self::Host(time) | Self::Delay(time) => Some(time),
            Self::Call { .. } => None,
        }
    }
}

/// A collective, or a send together with its receive. The size is as nccl-tests counts it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallSpec {
    pub collective: Collective,
    pub size: u64,
}

/// The calls of one group. The place of a call in this list is its *position*.
pub type CallList = Sequence<CallSpec>;

/// Names a node of any rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeRef {
    pub rank: Rank,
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
