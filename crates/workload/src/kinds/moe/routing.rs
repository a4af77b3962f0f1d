//! The dimensions of a mixture-of-experts layer, and the experts that its tokens choose.
//!
//! A *destination* is what a token is sent to at most once: a rank, or an expert. Each rank holds consecutive
//! destinations.

use flitwise_base::config::{Choice, choices};
use flitwise_base::support::Rng;
use flitwise_base::transaction::Engine;
use flitwise_base::units::Bytes;
use flitwise_cluster::Rank;

use crate::platform::WorkloadNodes;
use crate::workload::WorkloadInfo;

pub const MAX_TOP_K: u32 = 64;

/// The two exchanges of a layer. The value of each is the phase that its writes are counted in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    /// Tokens go to their experts.
    Dispatch = 0,
    /// The results come back.
    Combine = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendAs {
    /// Each token is an operation of its own, and is sent as soon as it is routed.
    Stores,
    /// The tokens for one destination are gathered, and go as one copy.
    Copies,
}

choices!(SendAs { Stores = "stores", Copies = "copies" });

/// Whether a token that chooses several experts of one rank goes there once, or once for each expert. With `Pod` it
/// also crosses the network of a cluster only once for each pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OncePer {
    Rank,
    Expert,
    Pod,
}

choices!(OncePer { Rank = "rank", Expert = "expert", Pod = "pod" });

/// The dimensions of a layer, and the way in which its tokens are routed and sent.
#[derive(Clone, Copy)]
pub struct LayerConfig {
    pub context: WorkloadNodes,
    /// The number of tokens on each rank.
    pub tokens: u32,
    pub experts: u32,
    pub top_k: u32,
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
}

impl LayerConfig {
    pub fn destinations(&self) -> u32 {
        if self.once_per == OncePer::Expert { self.experts } else { self.context.ranks() }
    }

    pub fn rank_of(&self, destination: u32) -> Rank {
        if self.once_per == OncePer::Expert { destination * self.context.ranks() / self.experts } else { destination }
    }

    pub fn routing_rng(&self, rank: Rank) -> Rng {
        Rng::new(self.context.seed, &[Rng::WORKLOAD, rank.into()])
    }

    /// Routes a rank's next token, and replaces `destinations` with those that it has on other ranks. Experts are drawn
    /// by weight, without replacement.
    pub fn route_token(&self, rank: Rank, rng: &mut Rng, destinations: &mut Vec<u32>) {
        let Self { experts, top_k, hot_experts, hot_factor, once_per, .. } = *self;
        let mut chosen = [0; MAX_TOP_K as usize];
        let mut hot_left = hot_experts;
        let mut cold_left = experts - hot_experts;
        destinations.clear();
        for choice in 0..top_k as usize {
            let hot_weight = f64::from(hot_left) * hot_factor;
            let candidates = if rng.fraction() * (hot_weight + f64::from(cold_left)) <= hot_weight {
                hot_left -= 1;
                0..hot_experts
            } else {
                cold_left -= 1;
                hot_experts..experts
            };
            let expert = loop {
                let expert = candidates.start + rng.below(candidates.len() as u64) as u32;
                if !chosen[..choice].contains(&expert) {
                    break expert;
                }
            };
            chosen[choice] = expert;
            let destination =
                if once_per == OncePer::Expert { expert } else { expert * self.context.ranks() / experts };
            if self.rank_of(destination) != rank && !destinations.contains(&destination) {
                destinations.push(destination);
            }
        }
    }

    /// Describes the layer, as far as that does not depend on the choices of its tokens.
    pub fn info(&self) -> WorkloadInfo {
        WorkloadInfo {
            description: self.describe(),
            operation_size: Bytes(self.dispatch_bytes.min(self.combine_bytes)),
            engines: vec![self.engine],
            phases: &["dispatch", "combine"],
            ..WorkloadInfo::default()
        }
    }

    fn describe(&self) -> String {
        let LayerConfig { context, tokens, experts, top_k, hot_experts, send_as, .. } = *self;
        let mut line = format!("MoE dispatch and combine: {tokens} tokens a rank, top-{top_k} of {experts} experts");
        if hot_experts > 0 {
            line += &format!(" ({hot_experts} hot)");
        }
        let ranks = context.ranks();
        if !experts.is_multiple_of(ranks) {
            let min_experts = experts / ranks;
            line += &format!(" with {min_experts} or {} on a rank", min_experts + 1);
        }
        format!("{line}, as {}", send_as.name())
    }
}
