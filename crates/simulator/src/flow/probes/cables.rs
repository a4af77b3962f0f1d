//! Measures what operations cost one cable, in each place that it can have on their path.

use flitwise_base::transaction::{EndpointId, Op};
use flitwise_base::units::Bytes;

use super::{FEW_PEERS, MAX_SHARE_ON_FULL_LINK, MIN_FURTHER_LIMIT, Probes, SharedCost};
use crate::flow::costs::{CableCosts, Cost, OperationClass, PathKinds, Place};
use crate::flow::links::KindId;
use crate::flow::probe_pod::Shape;

/// The most accelerators in the chain of `Shape::Relay`. A longer chain goes at the same rate.
const RELAY_NODES: EndpointId = 4;
/// The length in windows of the probe in `exchange_cost`. It is long because packets get smaller little by little.
const EXCHANGE_WINDOWS: u64 = 16;

impl Probes<'_> {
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

    /// Returns what a `slow` cable costs in a ring of accelerators that have `fast` cables, if that is more than its
    /// `usual` costs explain.
    ///
    /// The accelerator that sends into the slow cable has time to spare, so it packs few transactions into each packet.
    /// That accelerator's many small packets can then fill the slow cable.
    pub fn exchange_cost(&mut self, class: OperationClass, [fast, slow]: [KindId; 2], usual: f32) -> Option<f32> {
        let path = PathKinds::over(&[slow, fast]);
        let class = OperationClass { peers: 0, path, ..class };
        let round_trip = self.round_trip(class).0 as f32;
        let bytes = EXCHANGE_WINDOWS * self.window(class) * self.links_used(class) as u64;
        let count = bytes.div_ceil(class.size);
        let (outcome, _) = self.pod.run(class, Shape::Ring(self.ring_size(class)), count, &[]);
        self.check(&outcome);
        let cost = (outcome.end.0 as f32 - round_trip) * self.links_used(class) / (count * class.size) as f32;
        let inwards = PathKinds::over(&[fast, slow]);
        let [outwards, inwards] =
            [path, inwards].map(|path| self.saturate(OperationClass { path, ..class }, Shape::Pair).cost);
        (cost > MIN_FURTHER_LIMIT * usual.max(outwards).max(inwards)).then_some(cost)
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
        let path = PathKinds::over(&[KindId::default(), kind, KindId::default()]);
        let class = self.with_enough_tags(OperationClass { to_switch: false, peers: 0, path, ..class });
        let pairs = self.few_peers(class).min(self.nodes() / 2).max(1);
        let alone = self.saturate(class, Shape::Pair).cost;
        let one_way = self.saturate(class, Shape::Trunk { pairs, both_ways: false });
        let both_ways = self.saturate(class, Shape::Trunk { pairs, both_ways: true });

        let on_trunk = OperationClass { path: PathKinds::uniform(1, kind), ..class };
        let on_wire = self.time_on_wire(on_trunk, &both_ways.sample);
        let is_full = alone < MAX_SHARE_ON_FULL_LINK * f32::from(pairs) * one_way.cost;
        let payload = if is_full { one_way.cost } else { one_way.cost.min(on_wire) };
        let reverse = if is_full { (2.0 * both_ways.cost - one_way.cost).max(0.0) } else { 0.0 };
        CableCosts {
            payload: Cost { alone: payload.min(alone), ..Cost::fixed(payload, on_wire.min(payload)) },
            reverse: Cost::fixed(reverse, reverse),
        }
    }
}
