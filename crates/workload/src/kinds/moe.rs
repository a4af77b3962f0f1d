//! The kind `moe`: one mixture-of-experts layer with expert parallelism.
//!
//! Every rank dispatches its tokens to the ranks that hold their experts, and then raises a flag at each of the others.
//! Once a rank has all the others' flags, it sends its results back to be combined.

mod cluster;
mod layer;
mod routing;

use std::ops::Range;
use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver, choices, keys};
use flitwise_base::transaction::{Driver, DriverCapabilities, EndpointId, Engine, MemoryRole, Op, Operation, Signal};
use flitwise_base::units::{Bytes, Time};

use self::cluster::ClusterMoe;
use self::layer::{Layer, Operations};
use self::routing::{Exchange, LayerConfig, MAX_TOP_K, OncePer, SendAs};
use crate::keys::{self, DISPATCH_ELEMENT, EXPERTS, HIDDEN, TOP_K, bulk_engine};
use crate::kind::{Built, WorkloadKind};
use crate::platform::{Platform, WorkloadNodes};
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

    /// The size of one element of a result on its way back from an expert. The default is BF16.
    COMBINE_ELEMENT: Bytes = "combine_element" {
        default: Bytes(2),
        range: Bytes(1)..=Bytes(8),
        basis: Chosen,
        scope: Scenario,
    }

    /// How tokens choose their experts. With `uniform`, all experts are equally likely. With `hot`, the first few are
    /// more likely than the rest.
    ROUTING: Routing = "routing" {
        default: Routing::Uniform,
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

    /// How tokens are sent. With `stores`, each token is an operation, and is sent as soon as it is routed. With
    /// `copies`, there is one operation for each rank or expert, and they go one after another.
    SEND_AS: SendAs = "send_as" {
        default: SendAs::Stores,
        basis: Chosen,
        scope: Scenario,
    }

    /// Whether a token that chooses several experts of one rank goes there once (`rank`), or once for each of those
    /// experts (`expert`). With `pod` it goes once to each rank, and crosses the network of a cluster only once for
    /// each pod: the rank that has its source's place in that pod passes it on, and adds up the results on their way
    /// back.
    ONCE_PER: OncePer = "once_per" {
        default: OncePer::Rank,
        basis: Chosen,
        scope: Scenario,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Routing {
    Uniform,
    Hot,
}

choices!(Routing { Uniform = "uniform", Hot = "hot" });

/// The most choices of an expert over all ranks. Each is drawn before the run starts.
const MAX_CHOICES: u64 = 1 << 28;

fn build(resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
    let tokens = resolver.get(&TOKENS)?;
    let hidden = u64::from(resolver.get_or(&HIDDEN, 7168)?);
    let experts = resolver.get_or(&EXPERTS, 256)?;
    let top_k = resolver.get_within(&TOP_K, experts.min(8), 1..=experts.min(MAX_TOP_K))?;
    let ranks = context.ranks();
    if u64::from(ranks) * u64::from(tokens) * u64::from(top_k) > MAX_CHOICES {
        let cause = format!("{ranks} ranks would choose an expert more than {MAX_CHOICES} times");
        return Err(TOKENS.error(cause, format!("choose fewer tokens, or a smaller `{}`", resolver.name(&TOP_K))));
    }
    let has_hot_experts = resolver.get(&ROUTING)? == Routing::Hot;
    let send_as = resolver.get(&SEND_AS)?;
    let config = LayerConfig {
        context,
        tokens,
        experts,
        top_k,
        dispatch_bytes: resolver.get_or(&DISPATCH_ELEMENT, Bytes(1))?.0 * hidden,
        combine_bytes: resolver.get(&COMBINE_ELEMENT)?.0 * hidden,
        hot_experts: if has_hot_experts { resolver.get_within(&HOT_EXPERTS, 1, 1..=experts)? } else { 0 },
        hot_factor: resolver.get_if(has_hot_experts, &HOT_FACTOR)?.unwrap_or(1.0),
        send_as,
        once_per: resolver.get(&ONCE_PER)?,
        engine: bulk_engine(resolver, if send_as == SendAs::Stores { Engine::Cores } else { Engine::Copy })?,
    };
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
            extent: self.layer.flag_region(Exchange::Combine).end,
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

/// The driver of one rank. It holds back the combine until every other rank has flagged the end of its dispatch.
struct MoeDriver {
    next_operation: Option<Operation>,
    later_operations: Operations,
    /// The addresses of the flags that end the other ranks' dispatches.
    dispatch_flags: Range<u64>,
    /// The number of those flags that have not been raised yet.
    awaited_flags: EndpointId,
    combine_start: Time,
}

impl MoeDriver {
    fn new(layer: &Arc<Layer>, rank: EndpointId) -> Self {
        let mut operations =
            layer.operations(Exchange::Dispatch, rank).chain(layer.operations(Exchange::Combine, rank));
        let awaited_flags = layer.config.context.accelerators - 1;
        Self {
            next_operation: operations.next(),
            later_operations: Box::new(operations),
            dispatch_flags: layer.flag_region(Exchange::Dispatch),
            awaited_flags,
            combine_start: if awaited_flags == 0 { Time::ZERO } else { Time::NEVER },
        }
    }
}

impl Driver for MoeDriver {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities { fences: true, role: MemoryRole::Watcher, ..DriverCapabilities::default() }
    }

    fn next_deadline(&self) -> Time {
        match self.next_operation {
            Some(operation) if operation.phase == Exchange::Combine as u8 => self.combine_start,
            Some(_) => Time::ZERO,
            None => Time::NEVER,
        }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let due = self.next_deadline();
        let operation = self.next_operation?;
        self.next_operation = self.later_operations.next();
        // The latency of a token counts from the start of its exchange. That of a fence or a flag counts from its
        // issue.
        let carries_tokens = operation.phase <= Exchange::Combine as u8;
        Some(Operation { due: carries_tokens.then_some(due), ..operation })
    }

    fn is_exhausted(&self) -> bool {
        self.next_operation.is_none()
    }

    fn on_served(&mut self, now: Time, _op: Op, addresses: Range<u64>, _signals: &mut Vec<Signal>) {
        if self.dispatch_flags.contains(&addresses.start) {
            self.awaited_flags = self.awaited_flags.saturating_sub(1);
            if self.awaited_flags == 0 {
                self.combine_start = now;
            }
        }
    }

    fn waits_for(&self) -> Option<String> {
        (self.awaited_flags > 0).then(|| format!("the flags of {} ranks before it can combine", self.awaited_flags))
    }
}
