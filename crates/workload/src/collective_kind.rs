//! The collectives and the algorithms that a scenario can name, and the result that defines each collective.

use std::ops::Range;

use flitwise_base::config::{Choice, choices};
use serde::{Deserialize, Serialize};

/// A collective operation. A collective that has a root has it at member 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Collective {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    /// Every member sends to the next.
    SendRecv,
    Barrier,
    /// The first of two members sends to the second. Only traces and models use this; a scenario cannot name it.
    Send,
}

choices!(Collective {
    AllReduce = "all-reduce",
    AllGather = "all-gather",
    ReduceScatter = "reduce-scatter",
    AllToAll = "all-to-all",
    Broadcast = "broadcast",
    Reduce = "reduce",
    Gather = "gather",
    Scatter = "scatter",
    SendRecv = "send-recv",
    Barrier = "barrier";
    Send = "send"
});

/// A way to carry out a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Algorithm {
    /// The planner chooses among the other algorithms.
    Auto,
    Ring,
    Tree,
    /// The planner chooses the faster of `OneShot` and `TwoShot`.
    Direct,
    /// Every block goes straight to the members that need it.
    OneShot,
    /// An all-reduce runs as a direct reduce-scatter and then a direct all-gather.
    TwoShot,
    /// The switch reduces and multicasts.
    InNetwork,
    /// The other algorithms run in turn within the pods and between them.
    Hierarchical,
}

choices!(Algorithm {
    Auto = "auto",
    Ring = "ring",
    Tree = "tree",
    Direct = "direct",
    OneShot = "one-shot",
    TwoShot = "two-shot",
    InNetwork = "in-network",
    Hierarchical = "hierarchical",
});

impl Algorithm {
    pub fn name(self) -> &'static str {
        Choice::name(self)
    }
}

/// The input from which one block of a collective's output is made.
pub(crate) struct BlockSources {
    /// The members whose input is reduced. There is only one if the collective just moves data.
    pub members: Range<u32>,
    /// The block of input that each of those members contributes.
    pub block: u32,
}

impl Collective {
    pub fn name(self) -> &'static str {
        Choice::name(self)
    }

    /// Returns the name after "a" or "an", for use in a message.
    pub fn with_article(self) -> String {
        let article = match self {
            Self::AllReduce | Self::AllGather | Self::AllToAll => "an",
            _ => "a",
        };
        format!("{article} {}", self.name())
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    /// Returns whether libraries build this collective from sends and receives.
    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::AllToAll | Self::Gather | Self::Scatter | Self::SendRecv | Self::Send)
    }

    /// Returns whether each member sends to at most one peer.
    pub(crate) fn is_pairwise(self) -> bool {
        matches!(self, Self::SendRecv | Self::Send)
    }

    /// Returns whether the collective's size is divided into one share for each member.
    pub fn has_shares(self) -> bool {
        matches!(
            self,
            Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Gather | Self::Scatter | Self::Barrier
        )
    }

    /// Returns the ratio of bus bandwidth to algorithm bandwidth, as nccl-tests defines them.
    pub fn bus_factor(self, members: usize) -> f64 {
        let remote_share = (members - 1) as f64 / members as f64;
        match self {
            Self::AllReduce => 2.0 * remote_share,
            _ if self.has_shares() => remote_share,
            _ => 1.0,
        }
    }

    /// Returns the length of one member's input, when the whole buffer is divided into `blocks`.
    pub(crate) fn input_blocks(self, members: u32, blocks: u32) -> u32 {
        match self {
            Self::AllGather | Self::Gather | Self::Barrier => blocks / members,
            _ => blocks,
        }
    }

    /// Returns the length of one member's output, when the whole buffer is divided into `blocks`.
    pub(crate) fn output_blocks(self, members: u32, blocks: u32) -> u32 {
        match self {
            Self::ReduceScatter | Self::Scatter => blocks / members,
            _ => blocks,
        }
    }

    /// Defines the collective: returns the input from which `block` of `member`'s output is made, or `None` if that
    /// member gets no result.
    pub(crate) fn sources(self, members: u32, blocks: u32, member: u32, block: u32) -> Option<BlockSources> {
        let share = (blocks / members).max(1);
        let reduced = |block: u32| Some(BlockSources { members: 0..members, block });
        let copied = |member: u32, block: u32| Some(BlockSources { members: member..member + 1, block });
        match self {
            Self::Reduce | Self::Gather if member != 0 => None,
            Self::Send if member == 0 => None,
            Self::AllReduce | Self::Reduce => reduced(block),
            Self::ReduceScatter => reduced(member * share + block),
            Self::AllGather | Self::Gather | Self::Barrier => copied(block / share, block % share),
            Self::AllToAll => copied(block / share, member * share + block % share),
            Self::Scatter => copied(0, member * share + block),
            Self::Broadcast | Self::Send => copied(0, block),
            Self::SendRecv => copied((member + members - 1) % members, block),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_names_each_collective_and_algorithm_as_a_scenario_does() {
        for &collective in Collective::ALL.iter().chain(&[Collective::Send]) {
            assert_eq!(serde_json::to_value(collective).unwrap(), collective.name());
        }
        for &algorithm in Algorithm::ALL {
            assert_eq!(serde_json::to_value(algorithm).unwrap(), algorithm.name());
        }
    }
}
