//! Measures what a class of operations costs, by short runs at `flit`.

use flitwise_base::transaction::{EndpointId, Engine, IMMEDIATE_BYTES, Op, Operator};
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::{Capabilities, Counter, LoadBalancing};

use super::costs::{CableCosts, Cost, Delays, OperationClass, PairLimit, PathCosts, PathKinds, Place, UsageSample};
use super::links::KindId;
use super::probe_pod::{ProbePod, Shape};
use crate::pod::{Distribution, Outcome, PortConfig};

/// The largest class of operations. A longer operation costs as much for each byte.
const MAX_CLASS_SIZE: u64 = 16 << 10;
/// The largest size that can have a class of its own. Larger ones are rounded to a power of two.
const MAX_EXACT_SIZE: u64 = 2048;
/// The number of peers with which a probe of several starts.
pub const FEW_PEERS: EndpointId = 3;
/// A longer relay than this goes at the same rate.
const RELAY_NODES: EndpointId = 4;
/// A probe of a relay is this many times as long as others.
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
/// A link that sends this many times its payload again is close to giving up, so a longer run would have failures.
const MAX_RETRANSMISSIONS: u64 = 8;
/// The delays on a noisy link are the mean of this many operations.
const NOISY_LONE_OPERATIONS: u64 = 64;
/// Two costs differ if one is more than this many times the other. Less is within the noise of a probe.
const MIN_DIFFERENCE: f32 = 1.03;
/// Peers have filled a link if each gets less than this share of what it would get alone.
const MAX_SHARE_ON_FULL_LINK: f32 = 0.87;
/// A source may lack tags if they last for fewer than this many round trips.
const MIN_AMPLE_ROUND_TRIPS: f64 = 1.5;
/// Tags are what limits a source if they last for fewer than this many round trips at its rate.
const MAX_TAG_ROUND_TRIPS: f64 = 1.4;
/// A cost shows a further limit if it is this many times what the known limits give.
const MIN_FURTHER_LIMIT: f32 = 1.12;
/// A burst is measured with this share of what a pair moves in a round trip, so that it is sure to fit in its window.
const BURST_SHARE: f64 = 0.93;
/// A limit on a pair blocks its port if operations of this many of its windows, to several targets, cost at least this
/// share of what they do to one.
const BLOCKING_WINDOWS: u64 = 4;
const MIN_BLOCKED_COST: f32 = 0.65;
/// Costs do not add up if traffic the other way makes a link this many times as fast, or if several targets make a
/// source this many times as slow.
const MIN_TWO_WAY_GAIN: f32 = 1.15;
const MIN_FAN_OUT_LOSS: f32 = 1.3;

/// A behaviour of links that no cost for each byte can describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anomaly {
    /// A link that waits for acknowledgements gets them sooner while it carries traffic in the other direction too.
    FasterBothWays,
    /// A source's requests wait for those that it has sent to other targets.
    SlowerWithSeveralTargets,
}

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
    /// path charges a pair, and `source_cost` what the first link charges a source with several targets.
    pub fn path_costs(&mut self, class: OperationClass, link_cost: f32, source_cost: f32) -> PathCosts {
        let class = OperationClass { peers: 0, ..class };
        let mut costs = PathCosts {
            links: link_cost,
            pair_limit: None,
            window: self.window(class) as f64,
            tag_time: self.round_trip(class),
            transaction: self.transaction_size(class),
            ..PathCosts::default()
        };
        let pair_cost = self.saturate(class, Shape::Pair).cost;
        if pair_cost > MIN_DIFFERENCE * link_cost {
            self.find_windows(class, pair_cost, source_cost, &mut costs);
        }

        let between_accelerators = self.on_cable(class, class.path.links[0]);
        let one_way = self.saturate(between_accelerators, Shape::Pair);
        let ring = self.saturate(between_accelerators, Shape::Ring(self.ring_size(between_accelerators)));
        if class.op != Op::Read {
            costs.response_wait = ring.response_time.max(one_way.response_time) - one_way.response_time;
        }
        PathCosts { sample: ring.sample, ..costs }
    }

    /// Finds out what holds back a pair that gets less than its links allow. If more targets bring the source no more,
    /// it is the source's tags, or something in its stack that acts as they do. The rest is a limit for each pair.
    fn find_windows(&mut self, class: OperationClass, pair_cost: f32, source_cost: f32, costs: &mut PathCosts) {
        let round_trip = costs.tag_time.0 as f64;
        let tags_explain = |cost: f32| costs.window * f64::from(cost) < MAX_TAG_ROUND_TRIPS * round_trip;
        let few = self.few_peers(class);
        let limit_of_source = if tags_explain(pair_cost) {
            Some(pair_cost)
        } else if few > 1 && !class.to_switch {
            let SharedCost { cost, is_full } = self.fill(class, few, Shape::FanOut);
            Some(cost).filter(|_| is_full && cost > MIN_FURTHER_LIMIT * source_cost)
        } else {
            None
        };
        if let Some(cost) = limit_of_source {
            if !tags_explain(cost) {
                let transaction = costs.transaction as f64;
                costs.window = (round_trip / f64::from(cost) / transaction).round().max(1.0) * transaction;
            }
            costs.tag_time = Picos((costs.window * f64::from(cost)) as u64);
        }
        if limit_of_source.is_some_and(|cost| pair_cost < MIN_FURTHER_LIMIT * cost) {
            return;
        }

        // A pair that has a window sends that much at the rate of its links, before the limit shows.
        let links = f64::from(self.links_used(class));
        let in_round_trip = links * round_trip / f64::from(pair_cost);
        let size = ((BURST_SHARE * in_round_trip) as u64 / costs.transaction).max(1) * costs.transaction;
        let lone = self.lone_operation(OperationClass { size, ..class }).completed.0 as f64;
        let at_limit = round_trip + (size - costs.transaction) as f64 * f64::from(pair_cost) / links;

        // A source that sends several windows to each target in turn gains from having several only if they overlap.
        let in_turn = OperationClass { size: BLOCKING_WINDOWS * size, is_concurrent: false, ..class };
        let can_overlap = few > 1 && !class.to_switch && costs.window >= 2.0 * in_turn.size as f64 / links;
        let blocks_port = can_overlap && self.saturate(in_turn, Shape::FanOut(few)).cost > MIN_BLOCKED_COST * pair_cost;
        costs.pair_limit = Some(PairLimit { cost: pair_cost, burst: Picos((at_limit - lone) as u64), blocks_port });
    }

    /// Returns the costs of a flag. Flags are few, so it is enough to know the time that one takes on the wire.
    pub fn flag_costs(&mut self, class: OperationClass) -> PathCosts {
        let class = OperationClass { peers: 0, ..class };
        let on_cable = OperationClass { to_switch: false, path: self.first_cable(class), ..class };
        let sample = self.saturate(on_cable, Shape::Pair).sample;
        PathCosts {
            links: self.time_on_wire(on_cable, &sample),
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

        let mut payload = Cost::fixed(pair, 0.0);
        let mut shared_reverse = reverse;
        let few = self.few_peers(enough_tags);
        if few > 1 {
            let fan_out = self.saturate(enough_tags, Shape::FanOut(few)).cost;
            let both_ways = f32::from(few + 1) * self.saturate(enough_tags, Shape::AllToAll(few)).cost;
            let fan_in = self.saturate(enough_tags, Shape::FanIn(few)).cost.min(both_ways - reverse / 2.0);
            shared_reverse = (both_ways - fan_out.max(fan_in)).max(reverse / 2.0);
            if place == Place::Source {
                let SharedCost { cost, is_full } = self.fill(enough_tags, class.peers.max(few), Shape::FanOut);
                payload = Cost::fixed(if is_full { cost } else { cost.min(on_wire) }, 0.0);
            } else {
                payload.shared = self.fan_in_cost(real_tags, enough_tags, on_wire);
                payload.among_all = payload.shared.min(fan_in);
            }
        }
        // If several peers get more through a cable than one does, it is not the cable that limits the one.
        payload.alone = pair.min(payload.shared);
        payload.on_wire = on_wire.min(payload.alone);
        let reverse_on_wire = (on_wire - payload.on_wire).min(reverse);
        CableCosts { payload, reverse: Cost { alone: reverse, ..Cost::fixed(shared_reverse, reverse_on_wire) } }
    }

    /// Returns the costs of a cable between an accelerator and its reducer, given those that it has on a path between
    /// accelerators.
    pub fn reducer_cable_costs(
        &mut self,
        class: OperationClass,
        kind: KindId,
        place: Place,
        between_accelerators: CableCosts,
    ) -> CableCosts {
        // The cable has one peer, whatever it carries.
        let CableCosts { payload: Cost { alone, on_wire, .. }, reverse } = between_accelerators;
        let real_tags = OperationClass { peers: 0, path: self.cable(class, kind), ..class };
        let mut reverse_cost = reverse.alone;
        let measured = if place == Place::Target {
            // A reducer has tags and credits of its own for the requests to its accelerator. Loads and stores may share
            // them, although their payloads travel in opposite directions.
            let members = self.nodes().min(FEW_PEERS + 1);
            let mut group_cost = |op, is_mixed| {
                self.saturate(OperationClass { op, ..real_tags }, Shape::Group { members, is_mixed }).cost
            };
            let own = group_cost(class.op, false);
            let opposite = group_cost(if class.op == Op::Read { Op::Write } else { Op::Read }, false);
            let both = 2.0 * group_cost(Op::Write, true);
            let of_own_traffic = on_wire / f32::from(members);
            if both > MIN_FURTHER_LIMIT * (own.max(opposite) + reverse.alone + of_own_traffic) {
                reverse_cost = own.min(both - opposite);
            }
            own
        } else {
            let enough_tags = self.with_enough_tags(real_tags);
            self.saturate(enough_tags, Shape::Pair).cost.min(alone)
        };
        let differs = measured.max(alone) > MIN_FURTHER_LIMIT * measured.min(alone);
        let payload = if differs { measured } else { alone };
        CableCosts {
            payload: Cost::fixed(payload, on_wire.min(payload)),
            reverse: Cost::fixed(reverse_cost, reverse.on_wire),
        }
    }

    /// Returns the cost of a target's cable in a relay, if that is more than its `usual` costs and its memory explain.
    ///
    /// The first node of a relay and the last have links to spare, so they pack few transactions into each packet. Their
    /// many small packets can then fill the link into a node between them.
    pub fn relay_cost(&mut self, class: OperationClass, kind: KindId, usual: CableCosts) -> Option<f32> {
        let class = OperationClass { peers: 0, path: self.cable(class, kind), ..class };
        let nodes = self.nodes().min(RELAY_NODES);
        if self.few_peers(class) < 2 {
            return None;
        }
        let cost = f32::from(nodes - 1) * self.saturate(class, Shape::Relay(nodes)).cost;
        let in_ring = 3.0 * self.saturate(class, Shape::Ring(3)).cost;
        let of_memory =
            self.pod.memory_bandwidth_of_stack().time_to_send(Bytes(class.size)).0 as f32 / class.size as f32;
        let explained = in_ring.max(of_memory * self.links_used(class));
        (cost > MIN_FURTHER_LIMIT * explained).then_some(cost - usual.reverse.alone)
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
            payload: Cost { alone: payload.min(alone), ..Cost::fixed(payload, on_wire.min(payload)) },
            reverse: Cost::fixed(reverse, reverse),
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

    /// Measures the delays of a lone operation, without the time that `costs` give its bytes.
    pub fn delays(&mut self, class: OperationClass, costs: &PathCosts) -> Delays {
        let window = if costs.window > 0.0 { costs.window as u64 } else { class.size };
        let size = class.size.min(window).max(self.transaction_size(class));
        let class = OperationClass { size, peers: 0, ..class };
        let lone = self.lone_operation(class);
        let time_of_bytes = costs.time_of_bytes(size as f32 / self.links_used(class)).min(lone.completed);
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

    /// Returns how much longer a path takes to its last switch than one over the pod's shortest cable does.
    pub fn transit(&self, path: PathKinds) -> Picos {
        let Some(further_switches) = path.switches.checked_sub(1) else { return Picos(0) };
        let real = self.pod.real;
        let shortest = real.classes().iter().map(|port| port.hardware.propagation).min().unwrap_or_default();
        let cables = path.links[..path.switches.into()].iter().map(|&kind| self.port(kind).hardware.propagation.0);
        Picos(cables.sum()) - shortest + real.main().hardware.switch_latency * further_switches.into()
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
        let payload_of_operation = class.size + if class.op == Op::WriteImmediate { IMMEDIATE_BYTES } else { 0 };
        let marks = [first_mark, last_mark].map(|bytes| senders * bytes * payload_of_operation / class.size);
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

    /// Returns the class of long writes over cables of one kind.
    fn long_writes(&self, kind: KindId) -> OperationClass {
        OperationClass {
            op: Op::Write,
            operator: Operator::default(),
            engine: Engine::Cores,
            size: MAX_CLASS_SIZE,
            path: PathKinds::uniform(self.pod.real.wiring.hops().min(1), kind),
            tag_factor: 1,
            is_concurrent: true,
            to_switch: false,
            peers: 0,
        }
    }

    /// Finds out whether the costs of traffic on links of this kind fail to add up.
    pub fn find_anomaly(&mut self, kind: KindId) -> Option<Anomaly> {
        let class = self.with_enough_tags(self.long_writes(kind));
        let pair = self.saturate(class, Shape::Pair).cost;
        let ring_size = self.ring_size(class);
        if pair > MIN_TWO_WAY_GAIN * f32::from(ring_size) * self.saturate(class, Shape::Ring(ring_size)).cost {
            return Some(Anomaly::FasterBothWays);
        }
        let few = self.few_peers(class);
        let is_slower = few > 1 && self.saturate(class, Shape::FanOut(few)).cost > MIN_FAN_OUT_LOSS * pair;
        is_slower.then_some(Anomaly::SlowerWithSeveralTargets)
    }

    /// Says whether traffic gets through links of this kind without failures, whatever their bit errors.
    pub fn survives_errors(&mut self, kind: KindId) -> bool {
        let class = self.long_writes(kind);
        if !self.is_noisy(class) {
            return true;
        }
        let usage = self.saturate(class, Shape::Ring(self.ring_size(class))).sample.usage;
        self.findings.is_empty() && usage.retransmitted < MAX_RETRANSMISSIONS * usage.payload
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
