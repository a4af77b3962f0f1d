//! Finds links that behave in a way that `flow` cannot describe.

use flitwise_base::transaction::{Engine, Op, Operator};

use super::{MAX_CLASS_SIZE, Probes};
use crate::flow::costs::{OperationClass, PathKinds};
use crate::flow::links::KindId;
use crate::flow::probe_pod::Shape;

/// A link that sends this many times its payload again is close to giving up, so a longer run would have failures.
const MAX_RETRANSMISSIONS: u64 = 8;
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
    /// A port has no tags to spare, so each of its replays also stops the source from issuing to its other ports.
    ReplaysStallOtherPorts,
}

/// What bit errors do to traffic, from the least to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ErrorEffect {
    /// There are none, or the link corrects them.
    None,
    Replays,
    Failures,
}

impl Probes<'_> {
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
        let has_several_stacks = self.pod.real.wiring.far_ends(0).len() > self.capabilities().links_per_stack();
        if class.tag_factor > 1 && has_several_stacks && self.effect_of_errors(kind) == ErrorEffect::Replays {
            return Some(Anomaly::ReplaysStallOtherPorts);
        }
        let pair = self.saturate(class, Shape::Pair).cost;
        let ring_size = self.ring_size(class);
        if pair > MIN_TWO_WAY_GAIN * f32::from(ring_size) * self.saturate(class, Shape::Ring(ring_size)).cost {
            return Some(Anomaly::FasterBothWays);
        }
        let few = self.few_peers(class);
        let is_slower = few > 1 && self.saturate(class, Shape::FanOut(few)).cost > MIN_FAN_OUT_LOSS * pair;
        is_slower.then_some(Anomaly::SlowerWithSeveralTargets)
    }

    /// Finds out what the bit errors on links of this kind do to traffic.
    pub fn effect_of_errors(&mut self, kind: KindId) -> ErrorEffect {
        let class = self.long_writes(kind);
        if !self.is_noisy(class) {
            return ErrorEffect::None;
        }
        let usage = self.saturate(class, Shape::Ring(self.ring_size(class))).sample.usage;
        if !self.findings.is_empty() || usage.retransmitted >= MAX_RETRANSMISSIONS * usage.payload {
            ErrorEffect::Failures
        } else if usage.retransmitted > 0 {
            ErrorEffect::Replays
        } else {
            ErrorEffect::None
        }
    }
}
