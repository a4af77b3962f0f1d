//! One mixture-of-experts layer: every rank dispatches its tokens to the ranks that hold their experts,
//! and each rank, once every other has flagged that it has sent them all, sends the results back to be combined.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Context, Settings, Workload, WorkloadInfo, bulk_engine};
use flitwise_base::support::{Invalid, Rng};
use flitwise_base::transaction::{Driver, DriverCapabilities, EndpointId, Engine, Op, Operation, Role, Signal};
use flitwise_base::units::{Bytes, Time};

const DISPATCH: u8 = 0;
const COMBINE: u8 = 1;
const FENCE: u8 = 2;
const FLAG: u8 = 3;

const FLAG_BYTES: u64 = 8;
/// Flags lie a page apart, so that they do not all take one port.
const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    Uniform,
    /// The first `hot_experts` are `hot_factor` times as likely to be chosen as the others.
    Hot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SendAs {
    /// Each token is an operation of its own, sent as it is routed.
    Stores,
    /// The tokens for one rank or expert are gathered and go as one copy.
    Copies,
}

/// Whether a token that chooses several experts of one rank goes there once, or once for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Granularity {
    Rank,
    Expert,
}

pub struct Moe(Arc<Layer>);

/// A *bin* is what a token is sent to once: a rank or an expert. Each rank holds a run of bins.
struct Layer {
    context: Context,
    tokens: u32,
    experts: u32,
    top_k: u32,
    hot_experts: u32,
    hot_factor: f64,
    send_as: SendAs,
    engine: Engine,
    once_per: Granularity,
    bins: u32,
    /// Of one token, by phase.
    sizes: [u64; 2],
    /// Tokens that cross the fabric, by source rank and then bin.
    counts: Vec<u32>,
}

/// Each is drawn before the run starts.
const MAX_CHOICES: u64 = 1 << 28;

impl Moe {
    /// The defaults are a decode step of DeepSeek-V3.
    pub fn new(
        given: &Settings,
        used: &mut Settings,
        context: Context,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Invalid> {
        let number = |key, used: &mut Option<u32>, given: Option<u32>, default, most| {
            Invalid::unless_within(key, *used.insert(given.unwrap_or(default)), 1..=most)
        };
        let tokens = number("workload.tokens", &mut used.tokens, given.tokens, 128, 1 << 16)?;
        let hidden = number("workload.hidden", &mut used.hidden, given.hidden, 7168, 1 << 18)?;
        let experts = number("workload.experts", &mut used.experts, given.experts, 256, 1 << 12)?;
        let top_k = number("workload.top_k", &mut used.top_k, given.top_k, experts.min(8), experts.min(64))?;
        let ranks = u32::from(context.accelerators);
        if u64::from(ranks * tokens) * u64::from(top_k) > MAX_CHOICES {
            let cause = format!("{ranks} ranks would choose an expert more than {MAX_CHOICES} times");
            return Err(Invalid::new("workload.tokens", cause, "choose fewer tokens, or a smaller `workload.top_k`"));
        }
        let size = |key, used: &mut Option<Bytes>, given: Option<Bytes>, default| {
            let element =
                Invalid::unless_within(key, *used.insert(given.unwrap_or(Bytes(default))), Bytes(1)..=Bytes(8));
            element.map(|element| element.0 * u64::from(hidden))
        };
        let sizes = [
            size("workload.dispatch_element", &mut used.dispatch_element, given.dispatch_element, 1)?,
            size("workload.combine_element", &mut used.combine_element, given.combine_element, 2)?,
        ];
        let (mut hot_experts, mut hot_factor) = (0, 1.0);
        if *used.routing.insert(given.routing.unwrap_or(Routing::Uniform)) == Routing::Hot {
            hot_experts = number("workload.hot_experts", &mut used.hot_experts, given.hot_experts, 1, experts)?;
            let factor = *used.hot_factor.insert(given.hot_factor.unwrap_or(8.0));
            hot_factor = Invalid::unless_within("workload.hot_factor", factor, 1.0..=1e6)?;
        }
        let send_as = *used.send_as.insert(given.send_as.unwrap_or(SendAs::Stores));
        let once_per = *used.once_per.insert(given.once_per.unwrap_or(Granularity::Rank));
        let bins = if once_per == Granularity::Rank { context.accelerators.into() } else { experts };
        let engine = bulk_engine(given, used, if send_as == SendAs::Stores { Engine::Cores } else { Engine::Copy })?;
        if context.memory_nodes > 0 {
            warnings.push("the memory nodes take no part in this workload".into());
        }

        let mut counts = vec![0; usize::from(context.accelerators) * bins as usize];
        let layer = Layer {
            context,
            tokens,
            experts,
            top_k,
            hot_experts,
            hot_factor,
            send_as,
            engine,
            once_per,
            bins,
            sizes,
            counts: Vec::new(),
        };
        for (rank, counts) in (0..).zip(counts.chunks_mut(bins as usize)) {
            let mut router = layer.router(rank);
            (0..tokens).flat_map(|_| layer.route(rank, &mut router)).for_each(|bin| counts[bin as usize] += 1);
        }
        Ok(Self(Arc::new(Layer { counts, ..layer })))
    }
}

impl Layer {
    fn ranks(&self) -> u32 {
        self.context.accelerators.into()
    }

    fn rank_of(&self, bin: u32) -> EndpointId {
        (bin * self.ranks() / self.bins) as EndpointId
    }

    fn bins_of(&self, rank: EndpointId) -> Range<u32> {
        let first = |rank: u32| (rank * self.bins).div_ceil(self.ranks());
        first(rank.into())..first(u32::from(rank) + 1)
    }

    /// Where a rank's buffers for the tokens that it gets end, and those for its own results start.
    fn combine_buffers(&self) -> u64 {
        let buffers = u64::from(self.ranks()) * u64::from(self.bins.div_ceil(self.ranks()));
        (buffers * u64::from(self.tokens) * self.sizes[usize::from(DISPATCH)]).next_multiple_of(PAGE)
    }

    /// The flag that `source` raises at the end of a phase. They lie after all the buffers.
    fn flag(&self, phase: u8, source: EndpointId) -> u64 {
        let results = u64::from(self.bins) * u64::from(self.tokens) * self.sizes[usize::from(COMBINE)];
        let number = u64::from(phase) * u64::from(self.ranks()) + u64::from(source);
        (self.combine_buffers() + results).next_multiple_of(PAGE) + number * PAGE
    }

    fn count(&self, source: EndpointId, bin: u32) -> u32 {
        self.counts[usize::from(source) * self.bins as usize + bin as usize]
    }

    fn router(&self, rank: EndpointId) -> Rng {
        Rng::new(self.context.seed, &[Rng::WORKLOAD, rank.into()])
    }

    /// The bins, on other ranks, of a rank's next token. Experts are drawn by weight, without replacement.
    fn route(&self, rank: EndpointId, rng: &mut Rng) -> Vec<u32> {
        let (mut experts, mut bins) = (Vec::new(), Vec::new());
        let (mut hot_left, mut cold_left) = (self.hot_experts, self.experts - self.hot_experts);
        for _ in 0..self.top_k {
            let hot_weight = f64::from(hot_left) * self.hot_factor;
            let (left, range) = match rng.unit() * (hot_weight + f64::from(cold_left)) <= hot_weight {
                true => (&mut hot_left, 0..self.hot_experts),
                false => (&mut cold_left, self.hot_experts..self.experts),
            };
            *left -= 1;
            let draws = std::iter::repeat_with(|| range.start + rng.below(range.len() as u64) as u32);
            let expert = draws.into_iter().find(|expert| !experts.contains(expert)).unwrap_or_default();
            experts.push(expert);
            let bin = if self.once_per == Granularity::Rank { expert * self.ranks() / self.experts } else { expert };
            if self.rank_of(bin) != rank && !bins.contains(&bin) {
                bins.push(bin);
            }
        }
        bins
    }

    /// The write of the tokens in `slots` of the buffer between `source` and `bin`, or of their results.
    fn write(&self, phase: u8, source: EndpointId, bin: u32, slots: Range<u32>) -> Operation {
        let size = self.sizes[usize::from(phase)];
        let (target, base, buffer) = if phase == DISPATCH {
            let rank = self.rank_of(bin);
            (rank, 0, u32::from(source) * self.bins.div_ceil(self.ranks()) + bin - self.bins_of(rank).start)
        } else {
            (source, self.combine_buffers(), bin)
        };
        let address = base + (u64::from(buffer) * u64::from(self.tokens) + u64::from(slots.start)) * size;
        Operation { phase, ..Operation::new(Op::Write, self.engine, target, address, size * slots.len() as u64) }
    }

    /// A phase's writes, then a fence, then a flag for each peer that waits for them. No rank knows how many tokens
    /// another will send it, so all wait for every dispatch. Only those that sent tokens wait for results.
    fn phase(self: &Arc<Self>, phase: u8, rank: EndpointId) -> impl Iterator<Item = Operation> + use<> {
        let writes = if phase == DISPATCH { Arc::clone(self).dispatch(rank) } else { Arc::clone(self).combine(rank) };
        let (layer, engine, address) = (Arc::clone(self), self.engine, self.flag(phase, rank));
        let waits =
            move |&peer: &EndpointId| phase == DISPATCH || layer.bins_of(rank).any(|bin| layer.count(peer, bin) > 0);
        let flag =
            move |peer| Operation { phase: FLAG, ..Operation::new(Op::Write, engine, peer, address, FLAG_BYTES) };
        let fence = Operation::fence(Op::Fence, engine, FENCE);
        writes.filter(|write| write.size > 0).chain([fence]).chain(self.peers(rank).filter(waits).map(flag))
    }

    /// The other ranks, from the next one round, so that not all start on the same peer.
    fn peers(&self, rank: EndpointId) -> impl Iterator<Item = EndpointId> + use<> {
        (rank + 1..self.context.accelerators).chain(0..rank)
    }

    fn dispatch(self: Arc<Self>, rank: EndpointId) -> Writes {
        if self.send_as == SendAs::Copies {
            let bins: Vec<u32> = self.peers(rank).flat_map(|peer| self.bins_of(peer)).collect();
            return Box::new(
                bins.into_iter().map(move |bin| self.write(DISPATCH, rank, bin, 0..self.count(rank, bin))),
            );
        }
        let (layer, mut router, mut filled) = (Arc::clone(&self), self.router(rank), vec![0; self.bins as usize]);
        Box::new((0..self.tokens).flat_map(move |_| layer.route(rank, &mut router)).map(move |bin| {
            let slot = filled[bin as usize];
            filled[bin as usize] += 1;
            self.write(DISPATCH, rank, bin, slot..slot + 1)
        }))
    }

    /// As stores, results go out a token for each source in turn.
    fn combine(self: Arc<Self>, rank: EndpointId) -> Writes {
        let buffers: Vec<(EndpointId, u32)> = self.inbound(rank).collect();
        if self.send_as == SendAs::Copies {
            let copy = move |(source, bin)| self.write(COMBINE, source, bin, 0..self.count(source, bin));
            return Box::new(buffers.into_iter().map(copy));
        }
        let (rounds, width) = (buffers.iter().map(|&(source, bin)| self.count(source, bin)).max(), buffers.len());
        let turns = (0..rounds.unwrap_or(0)).flat_map(move |slot| (0..width).map(move |index| (slot, index)));
        Box::new(turns.map(move |(slot, index)| {
            let (source, bin) = buffers[index];
            self.write(COMBINE, source, bin, slot..self.count(source, bin).min(slot + 1))
        }))
    }

    /// The buffers that other ranks fill on this one.
    fn inbound(&self, rank: EndpointId) -> impl Iterator<Item = (EndpointId, u32)> {
        let buffers = self.peers(rank).flat_map(move |source| self.bins_of(rank).map(move |bin| (source, bin)));
        buffers.filter(|&(source, bin)| self.count(source, bin) > 0)
    }
}

/// May give empty writes, which are skipped.
type Writes = Box<dyn Iterator<Item = Operation> + Send>;

impl Workload for Moe {
    fn info(&self) -> WorkloadInfo {
        let Layer { context, tokens, experts, top_k, hot_experts, send_as, engine, sizes, .. } = *self.0;
        let hot = if hot_experts > 0 { format!(" ({hot_experts} hot)") } else { String::new() };
        let how = if send_as == SendAs::Stores { "stores" } else { "copies" };
        let ranks = u32::from(context.accelerators);
        let uneven = match experts / ranks {
            _ if experts.is_multiple_of(ranks) => String::new(),
            fewest => format!(" with {fewest} or {} on a rank", fewest + 1),
        };
        WorkloadInfo {
            description: format!(
                "MoE dispatch and combine: {tokens} tokens a rank, top-{top_k} of {experts} experts{hot}{uneven}, as {how}"
            ),
            payload: Some(Bytes(
                self.0.counts.iter().map(|&count| u64::from(count)).sum::<u64>() * (sizes[0] + sizes[1]),
            )),
            operation_size: Bytes(sizes[0].min(sizes[1])),
            extent: self.0.flag(COMBINE, context.accelerators),
            engines: vec![engine],
            phases: &["dispatch", "combine"],
            synchronisation: &["fence", "flag"],
            ..WorkloadInfo::default()
        }
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let (layer, ranks) = (&self.0, self.0.context.accelerators);
        let driver = |rank| {
            let mut rest: Writes = Box::new(layer.phase(DISPATCH, rank).chain(layer.phase(COMBINE, rank)));
            let (flags, awaited) = (layer.flag(DISPATCH, 0)..layer.flag(COMBINE, 0), ranks - 1);
            let combine_at = if awaited == 0 { Time::ZERO } else { Time::NEVER };
            Box::new(Rank { next: rest.next(), rest, flags, awaited, combine_at }) as Box<dyn Driver>
        };
        (0..ranks).map(driver).collect()
    }

    fn talks(&self, _from: EndpointId, to: EndpointId) -> bool {
        to < self.0.context.accelerators
    }
}

struct Rank {
    next: Option<Operation>,
    rest: Writes,
    /// The flags of the others' dispatches, and how many are yet to be raised.
    flags: Range<u64>,
    awaited: EndpointId,
    combine_at: Time,
}

impl Driver for Rank {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities { fences: true, role: Role::Watcher, ..DriverCapabilities::default() }
    }

    fn next_due(&self) -> Time {
        match self.next {
            Some(Operation { phase: COMBINE, .. }) => self.combine_at,
            Some(_) => Time::ZERO,
            None => Time::NEVER,
        }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let (due, operation) = (self.next_due(), std::mem::replace(&mut self.next, self.rest.next())?);
        Some(Operation { due: (operation.phase <= COMBINE).then_some(due), ..operation })
    }

    fn exhausted(&self) -> bool {
        self.next.is_none()
    }

    fn on_served(&mut self, now: Time, _op: Op, bytes: Range<u64>, _signals: &mut Vec<Signal>) {
        if self.flags.contains(&bytes.start) {
            self.awaited = self.awaited.saturating_sub(1);
            self.combine_at = if self.awaited == 0 { now } else { Time::NEVER };
        }
    }

    fn waits_for(&self) -> Option<String> {
        (self.awaited > 0).then(|| format!("the flags of {} ranks before it can combine", self.awaited))
    }
}
