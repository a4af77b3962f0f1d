//! Where a transformer's experts are, and how tokens reach them.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::units::Bytes;

use super::architecture::Experts;
use super::expert_load::{ExpertLoad, KnownImbalances};
use super::keys::{EXPERT_PARALLEL, EXPERT_SKEW, SPARE_EXPERTS};
use super::layout::{Layout, check_divides};
use super::work::Work;
use crate::accelerator::Precision;
use crate::job::Mode;
use crate::keys::DISPATCH_ELEMENT;
use crate::platform::Platform;
use crate::token_exchange::{Routing, TokenExchange, token_bytes};

/// The largest ratio of the busiest rank's tokens to the mean rank's that a default layout accepts, where arithmetic
/// limits the experts.
const MAX_IMBALANCE: f64 = 1.25;
/// The skew of DeepSeek-R1's routing. A model with fewer experts than `MIN_SKEWED_EXPERTS` is taken to have none.
pub const DEFAULT_SKEW: f64 = 1.1;
const MIN_SKEWED_EXPERTS: u32 = 64;
/// Serving systems balance their experts only over more ranks than this.
const MAX_UNBALANCED_RANKS: u32 = 8;
/// DeepSeek's service has one spare copy for so many experts.
const EXPERTS_PER_SPARE: u32 = 8;

/// The experts of a layer on their ranks.
#[derive(Clone)]
pub struct ExpertLayout {
    pub dimensions: Experts,
    pub load: ExpertLoad,
    /// The number of ranks of a tensor-parallel group that split each expert.
    pub split: u32,
    /// How tokens travel. This is `None` if one tensor-parallel group has all the experts, and so all the tokens too.
    pub exchange: Option<Exchange>,
    /// The tokens of the busiest rank divided by those of the mean rank.
    pub imbalance: f64,
}

#[derive(Clone)]
pub struct Exchange {
    pub kernels: TokenExchange,
    /// The bytes of a token on its way to an expert, and those of anything that goes back.
    pub dispatched_bytes: u64,
    pub combined_bytes: u64,
}

impl ExpertLayout {
    pub fn resolve(
        resolver: &mut Resolver,
        dimensions: Experts,
        hidden: u32,
        work: &Work,
        layout: &Layout,
        platform: &Platform,
        imbalances: &KnownImbalances,
    ) -> Result<Self, Diagnostic> {
        let Experts { routed, top_k, groups, chosen_groups, .. } = dimensions;
        let is_serving = work.mode != Mode::Training;
        let even = ExpertLoad { experts: routed, top_k, ranks: 1, spares: 0, skew: 0.0 };
        let ranks = resolve_ranks(resolver, even, layout.stage_ranks(), work.mode)?;
        let is_in_tensor_group = ranks == 1 || is_serving && layout.tensor.is_multiple_of(ranks);

        let mut load = ExpertLoad { ranks, ..even };
        if ranks > 1 || is_serving {
            let is_skewed = is_serving && routed >= MIN_SKEWED_EXPERTS;
            load.skew = resolver.get_or(&EXPERT_SKEW, if is_skewed { DEFAULT_SKEW } else { 0.0 })?;
        }
        if ranks > 1 && is_serving {
            let is_balanced = load.skew > 0.0 && ranks > MAX_UNBALANCED_RANKS;
            let copies = (routed + routed / EXPERTS_PER_SPARE).next_multiple_of(ranks);
            load.spares = resolver.get_or(&SPARE_EXPERTS, if is_balanced { copies - routed } else { 0 })?;
        }

        let tokens_per_rank = work.micro_batch_tokens(layout) / f64::from(layout.tensor);
        let mut exchange = None;
        if !is_in_tensor_group {
            let routing = Routing { experts: routed, top_k, groups, chosen_groups };
            let in_pod = layout.placement.count_in_first_pod(0..ranks, platform.port_rates.len() as u32);
            let activation_bits = 8 * work.element_bytes as u32;
            exchange = Some(Exchange {
                kernels: TokenExchange::resolve(resolver, platform, routing, ranks, in_pod, tokens_per_rank)?,
                dispatched_bytes: token_bytes(hidden, resolve_dispatched_bits(resolver, work)?),
                combined_bytes: token_bytes(hidden, activation_bits),
            });
        }
        let split = if is_in_tensor_group { layout.tensor / ranks } else { 1 };
        Ok(Self {
            dimensions,
            load,
            split,
            exchange,
            imbalance: load.imbalance(tokens_per_rank * f64::from(split), imbalances),
        })
    }

    /// Returns the number of neighbouring ranks that together hold one copy of every expert.
    pub fn ranks_of_copy(&self) -> u32 {
        let ExpertLoad { experts, ranks, .. } = self.load;
        // A larger group has several copies. If those are not all whole, it is divided as finely as they allow.
        let common_divisor = (1..=experts).rfind(|&size| experts.is_multiple_of(size) && ranks.is_multiple_of(size));
        self.split * common_divisor.filter(|_| ranks > experts).unwrap_or(ranks)
    }

    pub fn describe(&self) -> String {
        let ExpertLoad { experts, ranks, spares, .. } = self.load;
        let copies = (experts + spares).max(ranks);
        let held = self.load.held();
        let on_rank = if copies.is_multiple_of(ranks) { held.to_string() } else { format!("{} or {held}", held - 1) };
        match copies - experts {
            _ if ranks == 1 => "expert 1".into(),
            0 => format!("expert {ranks} with {on_rank} on a rank"),
            1 => format!("expert {ranks} with {on_rank} on a rank and a spare copy"),
            spares => format!("expert {ranks} with {on_rank} on a rank and {spares} spare copies"),
        }
    }
}

/// Reads the size of an expert group. The default is the smallest that leaves its fullest rank the fewest experts.
/// Decode waits for the experts' weights and not for arithmetic, so there an imbalance of tokens does little harm.
fn resolve_ranks(resolver: &mut Resolver, even: ExpertLoad, stage_ranks: u32, mode: Mode) -> Result<u32, Diagnostic> {
    let experts = even.experts;
    let is_balanced =
        |ranks: u32| mode == Mode::Decode || ExpertLoad { ranks, ..even }.imbalance_of_even_routing() <= MAX_IMBALANCE;
    let sizes = (1..=stage_ranks).filter(|&ranks| stage_ranks.is_multiple_of(ranks) && is_balanced(ranks));
    let ranks = resolver.get_or(&EXPERT_PARALLEL, sizes.min_by_key(|&ranks| experts.div_ceil(ranks)).unwrap_or(1))?;
    check_divides(&EXPERT_PARALLEL, ranks, stage_ranks, "ranks of a stage")?;
    if ranks == 1 && stage_ranks > 1 && !resolver.is_given(&EXPERT_PARALLEL) {
        resolver.warn(format!(
            "{experts} experts spread too unevenly over {stage_ranks} ranks, so each replica holds them all; set `{}` \
             to spread them anyway",
            resolver.name(&EXPERT_PARALLEL)
        ));
    }
    Ok(ranks)
}

/// Reads the bits of an element on its way to an expert. The key takes whole bytes, so it cannot record FP4.
fn resolve_dispatched_bits(resolver: &mut Resolver, work: &Work) -> Result<u32, Diagnostic> {
    let element = match work.precision {
        Precision::Bf16 => resolver.get_or(&DISPATCH_ELEMENT, Bytes(work.element_bytes as u64))?,
        Precision::Fp4 if work.mode != Mode::Training && !resolver.is_given(&DISPATCH_ELEMENT) => return Ok(4),
        Precision::Fp8 | Precision::Fp4 => resolver.get_or(&DISPATCH_ELEMENT, Bytes(1))?,
    };
    Ok(8 * element.0 as u32)
}
