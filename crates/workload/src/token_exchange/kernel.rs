//! The kernel that carries out one dispatch or one combine, and the time that its software takes.

use flitwise_base::units::Picos;

use super::routing::Routing;
use crate::keys::OncePer;
use crate::software::{ExpertCosts, picos, picos_per_byte};

/// The two exchanges of a mixture-of-experts layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// Tokens go to their experts.
    Dispatch = 0,
    /// The results come back.
    Combine = 1,
}

impl Direction {
    /// Returns the name that a result gives as the `algorithm`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dispatch => "dispatch",
            Self::Combine => "combine",
        }
    }
}

/// All that decides how an exchange is carried out, apart from its ranks and the size of its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExpertKernel {
    pub direction: Direction,
    pub routing: Routing,
    pub once_per: OncePer,
    /// The usual number of tokens of a rank, which some of the costs apply to only in part.
    pub tokens: u32,
    pub costs: ExpertCosts,
}

/// The ranks that exchange tokens.
#[derive(Clone, Copy, Debug)]
pub struct ExpertGroup {
    pub ranks: u32,
    pub pods: u32,
}

/// The times of one rank's software in one exchange.
#[derive(Clone, Copy, Debug)]
pub struct KernelTimes {
    /// The time before the rank sends anything.
    pub before: Picos,
    /// The time from then until the rank can raise its flags, however fast the links are.
    pub work: Picos,
    /// The time from the last flag that the rank receives until its end.
    pub after: Picos,
}

impl ExpertKernel {
    /// Returns the mean number of copies of a token that reach a group's ranks, the sender's own included.
    pub fn copies(&self, ranks: u32) -> f64 {
        match self.once_per {
            OncePer::Expert => self.routing.top_k.into(),
            OncePer::Rank | OncePer::Pod => self.routing.mean_destinations(ranks.into()),
        }
    }

    /// Returns the number of ranks in other pods that a rank exchanges flags with.
    pub fn remote_peers(&self, ExpertGroup { ranks, pods }: ExpertGroup) -> u32 {
        if self.once_per == OncePer::Pod { pods - 1 } else { ranks - ranks.div_ceil(pods) }
    }

    /// Returns the times of a rank whose own tokens have `own_bytes` together, and whose experts are sent
    /// `expert_bytes` by all the ranks, itself included.
    pub fn times(&self, group: ExpertGroup, own_bytes: f64, expert_bytes: f64) -> KernelTimes {
        let costs = &self.costs;
        let peers = group.ranks.div_ceil(group.pods) - 1 + self.remote_peers(group);
        let launch = Picos((picos(costs.launch) + f64::from(peers) * picos(costs.peer_step)) as u64);
        let copy =
            Picos((expert_bytes * self.share_within(costs.copy_tokens) * picos_per_byte(costs.copy_rate)) as u64);

        let limited_bytes = own_bytes * self.share_within(costs.low_latency_tokens);
        let at_rate = limited_bytes * f64::from(self.routing.top_k) * picos_per_byte(costs.low_latency_rate);
        let work = |latency| Picos(at_rate.max(picos(latency)) as u64);
        match self.direction {
            Direction::Dispatch => KernelTimes { before: launch, work: work(costs.dispatch_latency), after: copy },
            Direction::Combine => {
                KernelTimes { before: launch + copy, work: work(costs.combine_latency), after: Picos(0) }
            }
        }
    }

    /// Returns the share of a rank's tokens that are within a limit on their number.
    fn share_within(&self, max_tokens: Option<u32>) -> f64 {
        max_tokens.map_or(1.0, |max_tokens| (f64::from(max_tokens) / f64::from(self.tokens)).min(1.0))
    }

    /// Returns the times of every rank in an exchange that is an all-to-all of `size` bytes.
    pub fn times_of_call(&self, group: ExpertGroup, size: u64) -> KernelTimes {
        self.times(group, size as f64 / self.copies(group.ranks), size as f64)
    }
}
