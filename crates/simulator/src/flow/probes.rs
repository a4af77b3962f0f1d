//! Measures what a class of operations costs, by short runs at `flit`.

use flitwise_base::transaction::{EndpointId, Engine, Op};
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::{Capabilities, Counter, LoadBalancing};

use super::costs::{CableCosts, Cost, Delays, OperationClass, PathCosts, PathKinds, Place, UsageSample};
use super::links::KindId;
use super::probe_pod::{MEASURED, ProbePod, Shape, WARM_UP};
use crate::pod::{Distribution, Outcome, PortConfig};

/// The largest class of operations. A longer operation costs as much for each byte.
const MAX_CLASS_SIZE: u64 = 16 << 10;
/// The largest size that can have a class of its own. Larger ones are rounded to a power of two.
const MAX_EXACT_SIZE: u64 = 2048;
/// The number of peers with which a probe of several starts.
pub const FEW_PEERS: EndpointId = 3;
/// The length of a probe's two phases, in windows of outstanding transactions.
const WARM_UP_WINDOWS: u64 = 2;
const MEASURED_WINDOWS: u64 = 4;
/// A probe counts its windows as no smaller than this many transactions, over all its senders.
const MIN_WINDOW_TRANSACTIONS: u64 = 512;
/// A probe that has met some errors, but too few to show their mean cost, runs again for this many times as long.
const MIN_REPLAYS: u64 = 30;
const NOISY_STRETCH: u64 = 6;
/// The delays on a noisy link are the mean of this many operations.
const NOISY_LONE_OPERATIONS: u64 = 64;
/// Two costs differ if one is more than this many times the other. Less is within the noise of a probe.
const MIN_DIFFERENCE: f32 = 1.03;
/// Peers have filled a link if each gets less than this share of what it would get alone.
const MAX_SHARE_ON_FULL_LINK: f32 = 0.87;
/// A source may lack tags if they last for fewer than this many round trips.
const MIN_AMPLE_ROUND_TRIPS: f64 = 1.5;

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

    /// Returns what the operations of `class` cost from end to end. `link_cost` is the most that any link of their
    /// path charges a pair.
    pub fn path_costs(&mut self, class: OperationClass, link_cost: f32) -> PathCosts {
        let class = OperationClass { peers: 0, ..class };
        let with_real_tags = self.saturate(class, Shape::Pair);
        let with_enough_tags = self.with_enough_tags(class);
        let pair = self.saturate(with_enough_tags, Shape::Pair);
        let window = self.window(class) as f64;
        let tag_time = if with_real_tags.cost > MIN_DIFFERENCE * pair.cost {
            Picos((window * f64::from(with_real_tags.cost)) as u64)
        } else {
            self.round_trip(class)
        };

        let between_accelerators = self.on_cable(class, class.path.links[0]);
        let one_way = self.saturate(between_accelerators, Shape::Pair);
        let ring = self.saturate(between_accelerators, Shape::Ring(self.ring_size(between_accelerators)));
        let response_wait = match class.op {
            Op::Read => Picos(0),
            _ => ring.response_time.max(one_way.response_time) - one_way.response_time,
        };
        PathCosts {
            pair: pair.cost,
            limits_pair: pair.cost > MIN_DIFFERENCE * link_cost,
            window,
            tag_time,
            transaction: self.transaction_size(class),
            response_wait,
            sample: ring.sample,
        }
    }

    /// Returns the costs of a flag. Flags are few, so it is enough to know the time that one takes on the wire.
    pub fn flag_costs(&mut self, class: OperationClass) -> PathCosts {
        let class = OperationClass { peers: 0, ..class };
        let on_cable = OperationClass { to_switch: false, path: self.first_cable(class), ..class };
        let sample = self.saturate(on_cable, Shape::Pair).sample;
        PathCosts {
            pair: self.time_on_wire(on_cable, &sample),
            window: self.window(class) as f64,
            tag_time: self.lone_operation(class).completed,
            transaction: self.transaction_size(class),
            ..PathCosts::default()
        }
    }

    /// Returns what operations like those of `class` cost a cable of some kind, whatever the rest of their path.
    pub fn cable_costs(&mut self, class: OperationClass, kind: KindId, place: Place) -> CableCosts {
        let real_tags = OperationClass { to_switch: false, peers: 0, path: self.cable(class, kind), ..class };
        let enough_tags = self.with_enough_tags(real_tags);
        if place == Place::Trunk {
            return self.trunk_costs(class, kind);
        }
        // In a ring of three, no response or acknowledgement can share a packet with data.
        let pair = self.saturate(enough_tags, Shape::Pair).cost;
        let ring_size = self.ring_size(enough_tags);
        let ring = self.saturate(enough_tags, Shape::Ring(ring_size));
        let reverse = (f32::from(ring_size) * ring.cost - pair).max(0.0);
        let on_wire = self.time_on_wire(enough_tags, &ring.sample);

        let mut shared = pair;
        let mut shared_reverse = reverse;
        let few = self.few_peers(enough_tags);
        if few > 1 {
            let fan_out = self.saturate(enough_tags, Shape::FanOut(few)).cost;
            let fan_in = self.saturate(enough_tags, Shape::FanIn(few)).cost;
            let among_all = self.saturate(enough_tags, Shape::AllToAll(few)).cost;
            shared_reverse = (among_all * f32::from(few + 1) - fan_out.max(fan_in)).max(reverse / 2.0);
            shared = match place {
                Place::Source => self.fill(enough_tags, class.peers.max(few), Shape::FanOut).cost,
                _ => self.fan_in_cost(real_tags, enough_tags, on_wire),
            };
        }
        // If several peers get more through a cable than one does, it is not the cable that limits the one.
        let alone = pair.min(shared);
        let payload_on_wire = on_wire.min(alone);
        CableCosts {
            payload: Cost { alone, shared, on_wire: payload_on_wire },
            reverse: Cost { alone: reverse, shared: shared_reverse, on_wire: (on_wire - payload_on_wire).min(reverse) },
        }
    }

    /// Returns the cost at a target that has several sources. Sources with few tags pack less into each packet, so
    /// they keep their real tags if there are enough of them to fill the link.
    fn fan_in_cost(&mut self, real_tags: OperationClass, enough_tags: OperationClass, on_wire: f32) -> f32 {
        let few = self.few_peers(real_tags);
        let mut lowest = f32::INFINITY;
        for class in [real_tags, enough_tags] {
            let SharedCost { cost, is_full } = self.fill(class, few, Shape::FanIn);
            if is_full {
                return cost;
            }
            lowest = lowest.min(cost);
        }
        lowest.min(on_wire)
    }

    /// Measures several pairs that share one trunk, in one direction and in both.
    fn trunk_costs(&mut self, class: OperationClass, kind: KindId) -> CableCosts {
        let path = PathKinds { switches: 2, links: [KindId::default(), kind, KindId::default(), KindId::default()] };
        let class = self.with_enough_tags(OperationClass { to_switch: false, peers: 0, path, ..class });
        let pairs = self.few_peers(class).min(self.nodes() / 2).max(1);
        let alone = self.saturate(class, Shape::Pair).cost;
        let one_way = self.saturate(class, Shape::Trunk { pairs, both_ways: false });
        let both_ways = self.saturate(class, Shape::Trunk { pairs, both_ways: true });

        let impairment = self.pod.kind(kind).impairment;
        let narrowing = impairment.width_divisor.unwrap_or(1) as f32;
        let on_trunk = OperationClass { path: PathKinds::uniform(1, kind), ..class };
        let on_wire = narrowing * self.time_on_wire(on_trunk, &both_ways.sample);
        let is_full = alone < MAX_SHARE_ON_FULL_LINK * f32::from(pairs) * one_way.cost;
        let payload = if is_full { one_way.cost } else { one_way.cost.min(on_wire) };
        let reverse = if is_full { (2.0 * both_ways.cost - one_way.cost).max(0.0) } else { 0.0 };
        CableCosts {
            payload: Cost { alone: payload.min(alone), shared: payload, on_wire: on_wire.min(payload) },
            reverse: Cost { alone: reverse, shared: reverse, on_wire: reverse },
        }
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

    /// Measures the delays of a lone operation, without the time of its bytes at `cost`.
    pub fn delays(&mut self, class: OperationClass, cost: f32) -> Delays {
        let size = class.size.min(self.window(class)).max(self.transaction_size(class));
        let class = OperationClass { size, peers: 0, ..class };
        let lone = self.lone_operation(class);
        let time_of_bytes = Picos((cost / self.links_used(class) * size as f32) as u64).min(lone.completed);
        let completed = lone.completed - time_of_bytes;
        let memory_latency = self.pod.real.main().hardware.endpoint_latency;
        let served = if class.to_switch {
            // What has reached a reducer has half of its round trip still to go.
            completed / 2 + memory_latency / 2
        } else {
            Picos((lone.served + memory_latency).0.saturating_sub(time_of_bytes.0))
        };
        Delays { served: served.min(completed), completed }
    }

    /// Returns the times that a lone operation takes to reach its target and to complete.
    fn lone_operation(&mut self, class: OperationClass) -> Delays {
        if let Some(&(_, delays)) = self.lone_operations.iter().find(|(known, _)| *known == class) {
            return delays;
        }
        let count = if self.is_noisy(class) { NOISY_LONE_OPERATIONS } else { 1 };
        let outcome = self.run(class, Shape::Lone, [count, 0]);
        let phase = &outcome.phases[WARM_UP];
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

    /// Returns the shortest path on which a probe has cables of one kind, as the class has them or not on a switch.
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
        let rate = self.port(class.path.links[0]).capabilities.coding.rate;
        rate.time_to_send(Bytes(sample.usage.total())).0 as f32 / sample.payload.max(1) as f32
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
        let counts = [WARM_UP_WINDOWS, MEASURED_WINDOWS].map(|windows| (windows * window).div_ceil(class.size));
        // Operations that are issued side by side end together, so a phase has whole sets of them.
        let set = if class.is_concurrent { targets.iter().map(Vec::len).max().unwrap_or(1) as u64 } else { 1 };
        let mut counts = counts.map(|count| count.next_multiple_of(set));
        let mut outcome = self.run(class, shape, counts);
        if outcome.was_resent() && outcome.counters.get(Counter::Replays) < MIN_REPLAYS {
            counts[MEASURED] *= NOISY_STRETCH;
            outcome = self.run(class, shape, counts);
        }
        let Outcome { phases, usage, .. } = outcome;

        let time = phases[MEASURED].end.0.saturating_sub(phases[WARM_UP].end.0).max(1);
        let payload = counts.map(|count| count * class.size * senders);
        let delivery = mean(&phases[MEASURED].delivery);
        let state = SteadyState {
            cost: time as f32 / payload[MEASURED] as f32 * self.links_used(class),
            response_time: mean(&phases[MEASURED].latency).max(delivery) - delivery,
            sample: UsageSample { usage, payload: payload[WARM_UP] + payload[MEASURED] },
        };
        self.steady_states.push(((class, shape), state));
        state
    }

    fn run(&mut self, class: OperationClass, shape: Shape, counts: [u64; 2]) -> Outcome {
        let outcome = self.pod.run(class, shape, counts);
        self.check(&outcome);
        outcome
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
