//! Measures what a class of operations costs, by short runs at `flit`.

mod anomalies;
mod cables;
mod paths;

use flitwise_base::transaction::{EndpointId, Engine, Op};
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::{Capabilities, Counter, LoadBalancing};

pub use self::anomalies::{Anomaly, ErrorEffect};
use super::costs::{Delays, OperationClass, PathKinds, UsageSample};
use super::links::KindId;
use super::probe_pod::{ProbePod, Shape};
use crate::pod::{Distribution, Outcome, PortConfig};

/// The largest class of operations. A longer operation costs as much for each byte.
const MAX_CLASS_SIZE: u64 = 16 << 10;
/// The largest size that can have a class of its own. Larger ones are rounded to a power of two.
const MAX_EXACT_SIZE: u64 = 2048;
/// The number of peers with which a probe of several starts.
pub const FEW_PEERS: EndpointId = 3;
/// A probe of `Shape::Relay` is this many times as long as one of another shape.
const RELAY_STRETCH: u64 = 6;
/// A probe's rate is measured over some windows of outstanding transactions, after it has warmed up and before it ends.
/// The measurement starts and ends in the middle of a window, since a source that lacks tags sends each as a burst.
const WARM_UP_HALF_WINDOWS: u64 = 3;
const MEASURED_WINDOWS: u64 = 3;
const CLOSING_HALF_WINDOWS: u64 = 3;
/// A probe counts its windows as no smaller than this many transactions, over all its senders.
const MIN_WINDOW_TRANSACTIONS: u64 = 512;
/// A probe that has met some errors, but too few to show their mean cost, runs again for this many times as long.
const MIN_REPLAYS: u64 = 30;
const NOISY_STRETCH: u64 = 6;
/// The delays on a noisy link are the mean of this many operations.
const NOISY_LONE_OPERATIONS: u64 = 64;
/// Peers have filled a link if each gets less than this share of what it would get alone.
const MAX_SHARE_ON_FULL_LINK: f32 = 0.87;
/// A source may lack tags if they last for fewer than this many round trips.
const MIN_AMPLE_ROUND_TRIPS: f64 = 1.5;
/// A cost shows a further limit if it is this many times what the known limits give.
const MIN_FURTHER_LIMIT: f32 = 1.12;

/// Runs probes, and remembers their results.
pub struct Probes<'a> {
    pub pod: ProbePod<'a>,
    steady_states: Vec<((OperationClass, Shape), SteadyState)>,
    lone_operations: Vec<(OperationClass, Delays)>,
    /// The reasons why a probe cannot be trusted. While there are any, no run can go on.
    pub findings: Vec<String>,
}

/// What a probe found once its senders had reached a steady rate.
#[derive(Clone, Copy)]
struct SteadyState {
    /// The picoseconds for each byte that all senders together move, times the links that one sender uses.
    cost: f32,
    /// The mean time from an operation's delivery to its completion.
    response_time: Picos,
    sample: UsageSample,
}

/// The cost of a link that several peers share.
struct SharedCost {
    cost: f32,
    /// Whether the peers were enough to fill the link. Otherwise it could take more.
    is_full: bool,
}

impl<'a> Probes<'a> {
    pub fn new(pod: ProbePod<'a>) -> Self {
        Self { pod, steady_states: Vec::new(), lone_operations: Vec::new(), findings: Vec::new() }
    }

    fn capabilities(&self) -> &Capabilities {
        &self.pod.real.main().capabilities
    }

    fn port(&self, kind: KindId) -> &PortConfig {
        self.pod.real.of_class(self.pod.kind(kind).class)
    }

    /// Returns the size of the class for an operation of `size` bytes that is spread over `links`. Synthetic traffic
    /// has few sizes, so it can ask for its small ones to be `exact`.
    pub fn class_size(&self, engine: Engine, size: u64, links: usize, exact: bool) -> u64 {
        let stacks = links.div_ceil(self.capabilities().ports_per_stack) as u64;
        let line = self.capabilities().segmentation[engine as usize].line;
        let per_stack = if stacks == 1 { size } else { size.min(size.div_ceil(stacks).next_multiple_of(line)) };
        if exact && per_stack <= MAX_EXACT_SIZE {
            return per_stack.max(1);
        }
        let nearest_power_of_two = 1 << (per_stack + per_stack / 2).max(1).ilog2();
        MAX_CLASS_SIZE.min(nearest_power_of_two)
    }

    /// Adds peers to a probe, from `peers` on, until they fill the link that they share or the pod has no more.
    fn fill(&mut self, class: OperationClass, mut peers: EndpointId, shape: fn(EndpointId) -> Shape) -> SharedCost {
        let alone = self.saturate(class, Shape::Pair).cost;
        let max_peers = self.nodes() - 1;
        loop {
            peers = peers.min(max_peers);
            let cost = self.saturate(class, shape(peers)).cost;
            let is_full = alone < MAX_SHARE_ON_FULL_LINK * f32::from(peers) * cost;
            if is_full || peers == max_peers {
                return SharedCost { cost, is_full };
            }
            peers *= 4;
        }
    }

    /// Returns the times that a lone operation takes to reach its target and to complete.
    fn lone_operation(&mut self, class: OperationClass) -> Delays {
        if let Some(&(_, delays)) = self.lone_operations.iter().find(|(known, _)| *known == class) {
            return delays;
        }
        let count = if self.is_noisy(class) { NOISY_LONE_OPERATIONS } else { 1 };
        let (outcome, _) = self.pod.run(class, Shape::Lone, count, &[]);
        self.check(&outcome);
        let phase = &outcome.phases[0];
        let delays = Delays { served: mean(&phase.delivery), completed: mean(&phase.latency) };
        self.lone_operations.push((class, delays));
        delays
    }

    /// Returns the round trip of one transaction.
    fn round_trip(&mut self, class: OperationClass) -> Picos {
        // The message of a write with immediate is a second transaction.
        let op = if class.op == Op::WriteImmediate { Op::Write } else { class.op };
        self.lone_operation(OperationClass { op, size: self.transaction_size(class), ..class }).completed
    }

    /// Returns the class with more tags, if its real ones may limit a pair.
    fn with_enough_tags(&mut self, class: OperationClass) -> OperationClass {
        let window = self.window(class);
        let pair = self.saturate(class, Shape::Pair);
        let round_trip = self.round_trip(class).0 as f64;
        if window as f64 * f64::from(pair.cost) >= MIN_AMPLE_ROUND_TRIPS * round_trip {
            return class;
        }
        let in_round_trip = self.port(class.path.links[0]).capabilities.coding.rate.bytes_in(Picos(round_trip as u64));
        let tag_factor = (2 * in_round_trip.0).div_ceil(window).clamp(2, u32::MAX.into()) as u32;
        let with_more = OperationClass { tag_factor, ..class };
        if self.window(with_more) > window { with_more } else { class }
    }

    /// Says whether any link of a class's path has bit errors.
    fn is_noisy(&self, class: OperationClass) -> bool {
        let has_errors =
            |&kind: &KindId| self.port(kind).hardware.ber > 0.0 || self.pod.kind(kind).impairment.ber.is_some();
        class.path.kinds().iter().any(has_errors)
    }

    /// Returns the class that measures one cable of a kind.
    fn on_cable(&mut self, class: OperationClass, kind: KindId) -> OperationClass {
        self.with_enough_tags(OperationClass { to_switch: false, path: self.cable(class, kind), ..class })
    }

    /// Returns a path of cables of one kind. It crosses one switch if the class's path crosses any, and otherwise none.
    fn cable(&self, class: OperationClass, kind: KindId) -> PathKinds {
        PathKinds::uniform(class.path.switches.min(1), kind)
    }

    fn first_cable(&self, class: OperationClass) -> PathKinds {
        self.cable(class, class.path.links[0])
    }

    fn nodes(&self) -> EndpointId {
        self.pod.real.wiring.nodes()
    }

    /// Returns the number of peers that show what it costs to have several. They load the ports of a stack evenly.
    fn few_peers(&self, class: OperationClass) -> EndpointId {
        if class.path.switches == 0 || self.is_pinned(class) {
            return 1;
        }
        FEW_PEERS.next_multiple_of(self.capabilities().ports_per_stack as EndpointId).min(self.nodes() - 1)
    }

    fn ring_size(&self, class: OperationClass) -> EndpointId {
        if self.few_peers(class) > 1 { 3 } else { 2 }
    }

    /// Returns the bytes that one link can have outstanding.
    fn window(&self, class: OperationClass) -> u64 {
        let hardware = ProbePod::port(self.port(class.path.links[0]).clone(), class).hardware;
        let transaction = self.transaction_size(class);
        let transactions = class.size.div_ceil(transaction);
        let by_count = u64::from(hardware.outstanding) * class.size / transactions;
        // The last transaction may overdraw the limit in bytes.
        hardware.outstanding_bytes.0.max(1).next_multiple_of(transaction).min(by_count)
    }

    fn transaction_size(&self, class: OperationClass) -> u64 {
        self.capabilities().segmentation[class.engine as usize].block.min(class.size)
    }

    /// Returns whether a pair of accelerators keeps to one of a stack's several ports.
    fn is_pinned(&self, class: OperationClass) -> bool {
        let capabilities = self.capabilities();
        capabilities.ports_per_stack > 1
            && capabilities.segmentation[class.engine as usize].load_balancing == LoadBalancing::Destination
    }

    fn links_used(&self, class: OperationClass) -> f32 {
        if self.is_pinned(class) { 1.0 } else { self.capabilities().ports_per_stack as f32 }
    }

    /// Returns the picoseconds for which the links of a sample transmitted, for each byte of its payload.
    fn time_on_wire(&self, class: OperationClass, sample: &UsageSample) -> f32 {
        let kind = class.path.links[0];
        let rate = self.port(kind).capabilities.coding.rate;
        let narrowing = self.pod.kind(kind).impairment.width_divisor.unwrap_or(1) as f32;
        narrowing * rate.time_to_send(Bytes(sample.usage.total())).0 as f32 / sample.payload.max(1) as f32
    }

    /// Lets the senders issue operations as fast as they can.
    fn saturate(&mut self, class: OperationClass, shape: Shape) -> SteadyState {
        if let Some(&(_, state)) = self.steady_states.iter().find(|(known, _)| *known == (class, shape)) {
            return state;
        }
        let targets = shape.targets(class);
        let senders = targets.iter().filter(|targets| !targets.is_empty()).count() as u64;
        let min_window = MIN_WINDOW_TRANSACTIONS.div_ceil(senders.div_ceil(4)) * self.transaction_size(class).min(256);
        let window = self.window(class);
        let window = min_window.next_multiple_of(window) * self.capabilities().ports_per_stack as u64;
        // A relay takes some windows to fill, and more to settle.
        let window = if matches!(shape, Shape::Relay(_)) { RELAY_STRETCH * window } else { window };
        let (mut state, replays) = self.measure(class, shape, senders, window, MEASURED_WINDOWS);
        if replays.is_some_and(|replays| replays < MIN_REPLAYS) {
            (state, _) = self.measure(class, shape, senders, window, NOISY_STRETCH * MEASURED_WINDOWS);
        }
        self.steady_states.push(((class, shape), state));
        state
    }

    /// Runs a probe that is measured for so many `windows` of each sender. Also returns the number of replays, if
    /// anything was sent again.
    fn measure(
        &mut self,
        class: OperationClass,
        shape: Shape,
        senders: u64,
        window: u64,
        windows: u64,
    ) -> (SteadyState, Option<u64>) {
        let first_mark = WARM_UP_HALF_WINDOWS * window / 2;
        let last_mark = first_mark + windows * window;
        let count = (last_mark + CLOSING_HALF_WINDOWS * window / 2).div_ceil(class.size);
        let marks = [first_mark, last_mark].map(|bytes| senders * bytes * class.op.payload(class.size) / class.size);
        let (outcome, times) = self.pod.run(class, shape, count, &marks);
        self.check(&outcome);

        let time = if let [first, last] = times[..] { (last - first).max(1.0) } else { 1.0 };
        let phase = &outcome.phases[0];
        let delivery = mean(&phase.delivery);
        let state = SteadyState {
            cost: time as f32 / (senders * windows * window) as f32 * self.links_used(class),
            response_time: mean(&phase.latency).max(delivery) - delivery,
            sample: UsageSample { usage: outcome.usage, payload: senders * count * class.size },
        };
        (state, outcome.was_resent().then(|| outcome.counters.get(Counter::Replays)))
    }

    /// Notes if the outcome of a probe cannot be trusted.
    pub fn check(&mut self, outcome: &Outcome) {
        let has_stalled = outcome.stalled && !outcome.halted;
        if (has_stalled || outcome.phases.iter().any(|phase| phase.failed() > 0)) && self.findings.is_empty() {
            let finding = "a probe at `flit` stalled or had failures, so `flow` knows no rate for this pod";
            self.findings.push(finding.into());
        }
    }
}

fn mean(times: &Distribution) -> Picos {
    times.summary().unwrap_or_default().mean
}
