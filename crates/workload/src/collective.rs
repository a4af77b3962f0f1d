//! Collectives: what each means, the schedules that carry them out, and one member's part in one.

mod call;
mod costs;
mod direct;
mod nccl;
mod plan;
mod planner;
mod proof;
mod ring;
mod schedule;
mod transfers;
mod tree;
mod values;

use std::ops::Range;

pub use call::{Call, Site, Surroundings, Timer};
pub use plan::Plan;
pub use planner::{Network, Planner};
pub use proof::{Flaw, prove};
pub use schedule::{Buffers, Copy, Layout, Peer, Receive, Schedule, Send, Step};
use serde::{Deserialize, Serialize};
pub use transfers::Transfers;

/// Those with a root have it at member 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// From the first of two members to the second.
    #[serde(skip_deserializing)]
    Send,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Algorithm {
    Auto,
    Ring,
    Tree,
    /// The faster of the next two.
    Direct,
    OneShot,
    TwoShot,
    InNetwork,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        ["auto", "ring", "tree", "direct", "one-shot", "two-shot", "in-network"][self as usize]
    }
}

impl Collective {
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::AllToAll => "all-to-all",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::SendRecv => "send-recv",
            Self::Barrier => "barrier",
            Self::Send => "send",
        }
    }

    pub fn with_article(self) -> String {
        format!("{} {}", if self.name().starts_with('a') { "an" } else { "a" }, self.name())
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    /// Libraries make these of sends and receives.
    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::AllToAll | Self::Gather | Self::Scatter | Self::SendRecv | Self::Send)
    }

    /// Whether its size is cut into a share for each member.
    pub fn has_shares(self) -> bool {
        matches!(
            self,
            Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Gather | Self::Scatter | Self::Barrier
        )
    }

    /// Bus bandwidth over algorithm bandwidth, as nccl-tests has it.
    pub fn bus_factor(self, members: usize) -> f64 {
        let others = (members - 1) as f64 / members as f64;
        match self {
            Self::AllReduce => 2.0 * others,
            _ if self.has_shares() => others,
            _ => 1.0,
        }
    }

    /// A member's blocks of input and of output, when the whole is `blocks`.
    pub fn lengths(self, members: u32, blocks: u32) -> (u32, u32) {
        match self {
            Self::AllGather | Self::Gather | Self::Barrier => (blocks / members, blocks),
            Self::ReduceScatter | Self::Scatter => (blocks, blocks / members),
            _ => (blocks, blocks),
        }
    }

    /// What defines it: a block of `member`'s output is the reduction of one block of input over some members.
    pub fn sources(self, members: u32, blocks: u32, member: u32, block: u32) -> Option<(Range<u32>, u32)> {
        let (share, only) = ((blocks / members).max(1), |member: u32| member..member + 1);
        match self {
            Self::Reduce | Self::Gather if member != 0 => None,
            Self::Send if member == 0 => None,
            Self::AllReduce | Self::Reduce => Some((0..members, block)),
            Self::ReduceScatter => Some((0..members, member * share + block)),
            Self::AllGather | Self::Gather | Self::Barrier => Some((only(block / share), block % share)),
            Self::AllToAll => Some((only(block / share), member * share + block % share)),
            Self::Scatter => Some((only(0), member * share + block)),
            Self::Broadcast | Self::Send => Some((only(0), block)),
            Self::SendRecv => Some((only((member + members - 1) % members), block)),
        }
    }
}
