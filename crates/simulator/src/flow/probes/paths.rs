//! Measures what operations cost from end to end: their delays, and the windows that limit them.

use flitwise_base::transaction::Op;
use flitwise_base::units::Picos;

use super::{MIN_FURTHER_LIMIT, Probes, SharedCost};
use crate::flow::costs::{Delays, OperationClass, PairLimit, PathCosts, PathKinds};
use crate::flow::probe_pod::Shape;

/// Two costs differ if one is more than this many times the other. Less is within the noise of a probe.
const MIN_DIFFERENCE: f32 = 1.03;
/// Tags are what limits a source if they last for fewer than this many round trips at its rate.
const MAX_TAG_ROUND_TRIPS: f64 = 1.4;
/// A burst is measured with this share of what a pair moves in a round trip, so that it is sure to fit in its window.
const BURST_SHARE: f64 = 0.93;
/// A limit on a pair blocks its port if operations of this many of its windows, to several targets, cost at least this
/// share of what they do to one.
const BLOCKING_WINDOWS: u64 = 4;
const MIN_BLOCKED_COST: f32 = 0.65;

impl Probes<'_> {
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
}
