//! The keys of `[software]` that describe the kernels which dispatch tokens to experts and combine their results.

use flitwise_base::config::{Diagnostic, Resolver, keys};
use flitwise_base::units::{BitRate, Picos};

use super::{RATES, TIMES};

keys! {
    /// These keys say what the *expert kernels* add to the fabric's own times. Those are the kernels, such as DeepEP's
    /// and TensorRT-LLM's, that dispatch tokens to experts and combine the results, in `moe` and in a `transformer`.
    /// They pay none of the other costs in `[software]`.
    pub static TABLE = "software";

    /// The time before a dispatch or a combine sends anything.
    pub EXPERT_LAUNCH: Picos = "expert_launch" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The time that a dispatch or a combine adds to its launch for each rank that it exchanges counts and flags with.
    pub EXPERT_PEER_STEP: Picos = "expert_peer_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The time that a thread block takes to dispatch one token. Thread blocks work side by side and while the links
    /// move the data, so this is the least time from the launch until a rank raises its flags.
    pub DISPATCH_LATENCY: Picos = "dispatch_latency" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The same time in a combine, whose thread block adds up all the results of its token.
    pub COMBINE_LATENCY: Picos = "combine_latency" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The rate at which a rank's cores work through its tokens in a low-latency kernel, while the links move the data.
    /// A token's bytes count once for each expert that it chooses, whether or not they are sent.
    pub LOW_LATENCY_RATE: BitRate = "low_latency_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The most tokens of a rank that `software.low_latency_rate` applies to. Larger batches have kernels that are made
    /// for throughput, whose cores are taken to need no longer than for this many tokens.
    pub LOW_LATENCY_TOKENS: u32 = "low_latency_tokens" {
        derived: "no limit",
        range: 1..=1 << 24,
        basis: Assumed,
        scope: Scenario,
    }

    /// The rate at which a rank copies its experts' tokens out of its receive buffer after a dispatch, and their
    /// results into its send buffer before a combine. The links are idle meanwhile.
    pub EXPERT_COPY_RATE: BitRate = "expert_copy_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The most tokens of each rank whose copies leave the links idle. A larger batch is sent in parts, and the copies
    /// of its other tokens overlap the transfers.
    pub EXPERT_COPY_TOKENS: u32 = "expert_copy_tokens" {
        derived: "no limit",
        range: 1..=1 << 24,
        basis: Assumed,
        scope: Scenario,
    }
}

/// The values of those keys. A time that is not set is zero, and a rate that is not set is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExpertCosts {
    pub launch: Option<Picos>,
    pub peer_step: Option<Picos>,
    pub dispatch_latency: Option<Picos>,
    pub combine_latency: Option<Picos>,
    pub low_latency_rate: Option<BitRate>,
    pub low_latency_tokens: Option<u32>,
    pub copy_rate: Option<BitRate>,
    pub copy_tokens: Option<u32>,
}

impl ExpertCosts {
    pub(super) fn resolve(resolver: &mut Resolver) -> Result<Self, Diagnostic> {
        let mut costs = Self {
            launch: resolver.get_optional(&EXPERT_LAUNCH)?,
            peer_step: resolver.get_optional(&EXPERT_PEER_STEP)?,
            dispatch_latency: resolver.get_optional(&DISPATCH_LATENCY)?,
            combine_latency: resolver.get_optional(&COMBINE_LATENCY)?,
            low_latency_rate: resolver.get_optional(&LOW_LATENCY_RATE)?,
            copy_rate: resolver.get_optional(&EXPERT_COPY_RATE)?,
            ..Self::default()
        };
        if costs.low_latency_rate.is_some() {
            costs.low_latency_tokens = resolver.get_optional(&LOW_LATENCY_TOKENS)?;
        }
        if costs.copy_rate.is_some() {
            costs.copy_tokens = resolver.get_optional(&EXPERT_COPY_TOKENS)?;
        }
        Ok(costs)
    }

    /// Returns whether the times add up to more than `time`, or any rate is limited.
    pub fn cost_more_than(&self, time: Picos) -> bool {
        let times = [self.launch, self.peer_step, self.dispatch_latency, self.combine_latency];
        let total: u64 = times.iter().flatten().map(|time| time.0).sum();
        total > time.0 || self.low_latency_rate.is_some() || self.copy_rate.is_some()
    }

    /// Returns whether none of the keys is set, so that an exchange takes only the fabric's own time.
    pub fn are_unset(&self) -> bool {
        *self == Self::default()
    }
}
