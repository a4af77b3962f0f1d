//! The dimensions of a mixture-of-experts layer, and where its tokens go.
//!
//! A *destination* is what a token is sent to at most once: a rank, or an expert. Each rank holds consecutive
//! destinations.

use flitwise_base::config::{Choice, choices};
use flitwise_base::support::Rng;
use flitwise_base::transaction::Engine;
use flitwise_base::units::Bytes;
use flitwise_cluster::Rank;

use super::gate::Gate;
use crate::keys::OncePer;
use crate::platform::WorkloadNodes;
use crate::software::ExpertCosts;
use crate::token_exchange::{Direction, ExpertGroup, ExpertKernel, KernelTimes, Routing};
use crate::workload::WorkloadInfo;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendAs {
    /// Each token is an operation of its own, and is sent as soon as it is routed.
    Stores,
    /// The tokens for one destination are gathered, and go as one copy.
    Copies,
}

choices!(SendAs { Stores = "stores", Copies = "copies" });

/// The dimensions of a layer, and the way in which its tokens are routed and sent.
#[derive(Clone, Copy)]
pub struct LayerConfig {
    pub context: WorkloadNodes,
    /// The number of tokens on each rank.
    pub tokens: u32,
    pub routing: Routing,
    /// The first `hot_experts` are each `hot_factor` times as likely to be chosen as any other expert.
    pub hot_experts: u32,
    pub hot_factor: f64,
    pub send_as: SendAs,
    pub once_per: OncePer,
    pub engine: Engine,
    /// The size of one token on its way to an expert.
    pub dispatch_bytes: u64,
    /// The size of one result on its way back.
    pub combine_bytes: u64,
    pub costs: ExpertCosts,
}

impl LayerConfig {
    pub fn destinations(&self) -> u32 {
        if self.once_per == OncePer::Expert { self.routing.experts } else { self.context.ranks() }
    }

    pub fn rank_of(&self, destination: u32) -> Rank {
        if self.once_per == OncePer::Expert {
            destination * self.context.ranks() / self.routing.experts
        } else {
            destination
        }
    }

    pub fn routing_rng(&self, rank: Rank) -> Rng {
        Rng::new(self.context.seed, &[Rng::WORKLOAD, rank.into()])
    }

    pub fn token_bytes(&self, direction: Direction) -> u64 {
        if direction == Direction::Dispatch { self.dispatch_bytes } else { self.combine_bytes }
    }

    pub fn group(&self) -> ExpertGroup {
        ExpertGroup { ranks: self.context.ranks(), pods: self.context.pods }
    }

    pub fn kernel(&self, direction: Direction) -> ExpertKernel {
        let Self { routing, once_per, tokens, costs, .. } = *self;
        ExpertKernel { direction, routing, once_per, tokens, costs }
    }

    /// Returns the times of the software of a rank whose experts are sent so many tokens, its own included.
    pub fn times(&self, direction: Direction, expert_tokens: u64) -> KernelTimes {
        let token_bytes = self.token_bytes(direction) as f64;
        let own_bytes = f64::from(self.tokens) * token_bytes;
        self.kernel(direction).times(self.group(), own_bytes, expert_tokens as f64 * token_bytes)
    }

    /// Routes a rank's next token, and replaces `destinations` with those that it has on other ranks. Returns the
    /// number of those that it has on its own rank.
    pub fn route_token(&self, rank: Rank, rng: &mut Rng, destinations: &mut Vec<u32>) -> u64 {
        let Routing { experts, top_k, .. } = self.routing;
        let mut gate = Gate::new(self.routing, self.hot_experts, self.hot_factor);
        destinations.clear();
        for _ in 0..top_k {
            let expert = gate.draw(rng);
            let destination =
                if self.once_per == OncePer::Expert { expert } else { expert * self.context.ranks() / experts };
            if !destinations.contains(&destination) {
                destinations.push(destination);
            }
        }
        let all = destinations.len();
        destinations.retain(|&destination| self.rank_of(destination) != rank);
        (all - destinations.len()) as u64
    }

    /// Describes the layer, as far as that does not depend on the choices of its tokens.
    pub fn info(&self) -> WorkloadInfo {
        WorkloadInfo {
            description: self.describe(),
            operation_size: Bytes(self.dispatch_bytes.min(self.combine_bytes)),
            engines: vec![self.engine],
            phases: &["dispatch", "combine"],
            has_consecutive_phases: !self.costs.are_unset(),
            has_expert_kernels: true,
            ..WorkloadInfo::default()
        }
    }

    fn describe(&self) -> String {
        let LayerConfig { context, tokens, routing, hot_experts, send_as, .. } = *self;
        let Routing { experts, top_k, groups, chosen_groups } = routing;
        let mut line = format!("MoE dispatch and combine: {tokens} tokens a rank, top-{top_k} of {experts} experts");
        if hot_experts > 0 {
            line += &format!(" ({hot_experts} hot)");
        }
        if chosen_groups < groups {
            line += &format!(" in {chosen_groups} of {groups} groups");
        }
        let ranks = context.ranks();
        if !experts.is_multiple_of(ranks) {
            let min_experts = experts / ranks;
            line += &format!(" with {min_experts} or {} on a rank", min_experts + 1);
        }
        format!("{line}, as {}", send_as.name())
    }
}
