//! The kind `moe`: one mixture-of-experts layer with expert parallelism.
//!
//! Every rank dispatches its tokens to the ranks that hold their experts, and then raises a flag at each of the others.
//! Once a rank has all the others' flags, it sends its results back to be combined.

mod cluster;
mod driver;
mod gate;
mod layer;
mod routing;

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver, choices, keys};
use flitwise_base::transaction::{Driver, EndpointId, Engine};
use flitwise_base::units::Bytes;

use self::cluster::ClusterMoe;
use self::driver::MoeDriver;
use self::gate::MAX_TOP_K;
use self::layer::Layer;
use self::routing::{LayerConfig, SendAs};
use crate::keys::{self, DISPATCH_ELEMENT, EXPERTS, HIDDEN, ONCE_PER, OncePer, TOP_K, bulk_engine};
use crate::kind::{Built, WorkloadKind};
use crate::platform::{Platform, WorkloadNodes};
use crate::token_exchange::{Direction, Routing, token_bytes, usual_once_per};
use crate::workload::{Workload, WorkloadInfo};

pub const KIND: WorkloadKind = WorkloadKind {
    name: "moe",
    description: "The accelerators run the dispatch and the combine of one mixture-of-experts layer. The defaults are \
                  those of a decode step of DeepSeek-V3.",
    tables: &[&keys::EXPERTS_TABLE, &TABLE],
    implied_by: &[],
    open: |_, _| Ok(Box::new(build)),
};

keys! {
    /// These keys belong to the kind `moe`.
    static TABLE = "workload";

    /// The number of tokens on each rank.
    TOKENS: u32 = "tokens" {
        default: 128,
        range: 1..=1 << 16,
        limits: "all the ranks together may choose an expert at most 2^28 times",
        basis: Chosen,
        scope: Scenario,
    }

    /// The form of a token on its way to an expert. `plain` is its elements alone, each of
    /// `workload.dispatch_element`. `fp8` has 8 bits for each element and a byte of scale factors for 32 elements.
    /// `fp4` has 4 bits for each and a byte for 16.
    DISPATCH_FORMAT: TokenFormat = "dispatch_format" {
        derived: "`fp8` if `workload.dispatch_element` is 1 B and `[software]` has the costs of expert kernels; \
                  otherwise `plain`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The size of one element of a result on its way back from an expert. The default is BF16.
    COMBINE_ELEMENT: Bytes = "combine_element" {
        default: Bytes(2),
        range: Bytes(1)..=Bytes(8),
        basis: Chosen,
        scope: Scenario,
    }

    /// How tokens choose their experts. With `uniform`, all experts are equally likely. With `hot`, the first few are
    /// more likely than the rest.
    ROUTING: Popularity = "routing" {
        default: Popularity::Uniform,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of experts, counted from the first, that are hot when the routing is `hot`.
    HOT_EXPERTS: u32 = "hot_experts" {
        default: 1,
        range: 1..=1 << 12,
        limits: "at most `workload.experts`",
        basis: Chosen,
        scope: Scenario,
    }

    /// How many times as likely a hot expert is to be chosen as another expert, when the routing is `hot`.
    HOT_FACTOR: f64 = "hot_factor" {
        default: 8.0,
        range: 1.0..=1e6,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of equal groups of consecutive experts, of which a token may use only `workload.chosen_groups`.
    EXPERT_GROUPS: u32 = "expert_groups" {
        derived: "one for each pod, if `workload.once_per` is `pod`, `[software]` has the costs of expert kernels and \
                  the experts divide into such groups; otherwise 1",
        range: 1..=1 << 12,
        limits: "it divides `workload.experts`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The most groups that the experts of one token lie in. The token takes the groups of its best experts.
    CHOSEN_GROUPS: u32 = "chosen_groups" {
        derived: "4, as in DeepSeek-V3, or as many as hold `workload.top_k` experts; at most all the groups",
        range: 1..=1 << 12,
        limits: "at most `workload.expert_groups`, and together they hold `workload.top_k` experts",
        basis: Chosen,
        scope: Scenario,
    }

    /// How tokens are sent. With `stores`, each token is an operation, and is sent as soon as it is routed. With
    /// `copies`, there is one operation for each rank or expert, and they go one after another.
    SEND_AS: SendAs = "send_as" {
        default: SendAs::Stores,
        basis: Chosen,
        scope: Scenario,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TokenFormat {
    Plain,
    Fp8,
    Fp4,
}

choices!(TokenFormat { Plain = "plain", Fp8 = "fp8", Fp4 = "fp4" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Popularity {
    Uniform,
    Hot,
}

choices!(Popularity { Uniform = "uniform", Hot = "hot" });

/// The most choices of an expert over all ranks. Each is drawn before the run starts.
const MAX_CHOICES: u64 = 1 << 28;
/// DeepSeek-V3 sends a token to at most this many nodes.
const USUAL_CHOSEN_GROUPS: u32 = 4;

/// Reads the limit on the groups of a token, of which there are `usual_groups` by default if the experts allow that.
fn read_routing(resolver: &mut Resolver, experts: u32, top_k: u32, usual_groups: u32) -> Result<Routing, Diagnostic> {
    let groups =
        resolver.get_or(&EXPERT_GROUPS, if experts.is_multiple_of(usual_groups) { usual_groups } else { 1 })?;
    if !experts.is_multiple_of(groups) {
        let cause = format!("{experts} experts do not divide into {groups} equal groups");
        return Err(EXPERT_GROUPS.error(cause, format!("choose a divisor of `{}`", resolver.name(&EXPERTS))));
    }
    if groups == 1 {
        return Ok(Routing { experts, top_k, groups, chosen_groups: 1 });
    }
    let min_groups = top_k.div_ceil(experts / groups);
    let default = USUAL_CHOSEN_GROUPS.clamp(min_groups, groups);
    let chosen_groups = resolver.get_within(&CHOSEN_GROUPS, default, min_groups..=groups)?;
    if !resolver.is_given(&EXPERT_GROUPS) && chosen_groups < groups {
        resolver.assume(format!(
            "a token's experts lie in at most {chosen_groups} pods, as in DeepSeek-V3; `{} = 1` lifts that limit",
            resolver.name(&EXPERT_GROUPS)
        ));
    }
    Ok(Routing { experts, top_k, groups, chosen_groups })
}

/// Reads the size of a token on its way to an expert. Real kernels send the scale factors of FP8 with it.
fn read_dispatch_bytes(resolver: &mut Resolver, hidden: u32, has_kernels: bool) -> Result<u64, Diagnostic> {
    let element = resolver.peek(&DISPATCH_ELEMENT).unwrap_or(Bytes(1));
    let default = if has_kernels && element == Bytes(1) { TokenFormat::Fp8 } else { TokenFormat::Plain };
    let format = resolver.get_or(&DISPATCH_FORMAT, default)?;
    if format == TokenFormat::Fp4 {
        return Ok(token_bytes(hidden, 4));
    }
    let element = resolver.get_or(&DISPATCH_ELEMENT, element)?;
    if format == TokenFormat::Plain {
        return Ok(element.0 * u64::from(hidden));
    }
    if element != Bytes(1) {
        let cause = format!("an element of FP8 has 1 B, and `{}` is {element}", resolver.name(&DISPATCH_ELEMENT));
        return Err(DISPATCH_FORMAT.error(cause, "remove one of the two"));
    }
    Ok(token_bytes(hidden, 8))
}

fn build(resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
    let tokens = resolver.get(&TOKENS)?;
    let hidden = resolver.get_or(&HIDDEN, 7168)?;
    let experts = resolver.get_or(&EXPERTS, 256)?;
    let top_k = resolver.get_within(&TOP_K, experts.min(8), 1..=experts.min(MAX_TOP_K))?;
    let ranks = context.ranks();
    if u64::from(ranks) * u64::from(tokens) * u64::from(top_k) > MAX_CHOICES {
        let cause = format!("{ranks} ranks would choose an expert more than {MAX_CHOICES} times");
        return Err(TOKENS.error(cause, format!("choose fewer tokens, or a smaller `{}`", resolver.name(&TOP_K))));
    }
    let has_hot_experts = resolver.get(&ROUTING)? == Popularity::Hot;
    let send_as = resolver.get(&SEND_AS)?;
    let costs = platform.software.experts;
    let has_kernels = !costs.are_unset();
    let usual = if has_kernels { usual_once_per(context.pods, tokens.into()) } else { OncePer::Rank };
    let once_per = resolver.get_or(&ONCE_PER, usual)?;
    let usual_groups = if has_kernels && once_per == OncePer::Pod { context.pods } else { 1 };
    let config = LayerConfig {
        context,
        tokens,
        routing: read_routing(resolver, experts, top_k, usual_groups)?,
        dispatch_bytes: read_dispatch_bytes(resolver, hidden, has_kernels)?,
        combine_bytes: resolver.get(&COMBINE_ELEMENT)?.0 * u64::from(hidden),
        costs,
        hot_experts: if has_hot_experts { resolver.get_within(&HOT_EXPERTS, 1, 1..=experts)? } else { 0 },
        hot_factor: resolver.get_if(has_hot_experts, &HOT_FACTOR)?.unwrap_or(1.0),
        send_as,
        once_per,
        engine: bulk_engine(resolver, if send_as == SendAs::Stores { Engine::Cores } else { Engine::Copy })?,
    };
    platform.software.warn_of_free_expert_kernels(resolver);
    if context.memory_nodes > 0 {
        resolver.warn("the memory nodes take no part in this workload");
    }
    if context.pods > 1 && experts < ranks {
        resolver.warn(format!(
            "all {ranks} ranks send their tokens to the {experts} that have an expert; a `transformer` has a copy \
             of the experts for each `workload.expert_parallel` ranks"
        ));
    }
    Ok(match platform.network {
        Some(_) => Built::Cluster(Box::new(ClusterMoe { config })),
        None => Built::Pod(Box::new(Moe { layer: Arc::new(Layer::new(config)) })),
    })
}

struct Moe {
    layer: Arc<Layer>,
}

impl Workload for Moe {
    fn info(&self) -> WorkloadInfo {
        let LayerConfig { dispatch_bytes, combine_bytes, .. } = self.layer.config;
        WorkloadInfo {
            transfer_size: Some(Bytes(self.layer.tokens_per_write() * combine_bytes)),
            peers: self.layer.config.context.accelerators - 1,
            payload: Some(Bytes(self.layer.total_tokens() * (dispatch_bytes + combine_bytes))),
            extent: self.layer.flag_region(Direction::Combine).end,
            synchronisation: &["fence", "flag"],
            ..self.layer.config.info()
        }
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let ranks = 0..self.layer.config.context.accelerators;
        ranks.map(|rank| Box::new(MoeDriver::new(&self.layer, rank)) as _).collect()
    }

    fn talks(&self, _from: EndpointId, to: EndpointId) -> bool {
        to < self.layer.config.context.accelerators
    }
}
