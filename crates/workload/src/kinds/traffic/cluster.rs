//! Synthetic traffic on a cluster. Its pattern spans all the ranks, but memory nodes serve only their own pod.

use flitwise_base::config::Diagnostic;
use flitwise_base::support::{Rng, mix};
use flitwise_base::units::Bytes;
use flitwise_cluster::{Cause, PatternId, Rank, Split, Stage, Traffic, normal_deviate};

use super::in_pod::{OpenLoop, PodTraffic};
use super::stream::{Fence, Fencing, OperationStream, Pattern, Targets};
use crate::cluster::{ClusterLinks, ClusterModel, ClusterWorkload, Job, Messages, Work, WorkInTurn};
use crate::platform::WorkloadNodes;
use crate::software::Framing;
use crate::workload::{MAX_SENT_BYTES, WorkloadInfo};

/// The target of each operation of uniform traffic is drawn, up to this many operations. With more, the number that
/// each rank receives is drawn.
const MAX_DRAWN_TARGETS: u64 = 1 << 22;
/// Where each rank sends to more of its successors than this, and not to all, a sample of them stands for the others.
const MAX_DISTANCES: u32 = 256;
/// The cost of an operation in a pod is measured with traffic that keeps a sender's ports busy for this many seconds.
const PROBE_SECONDS: f64 = 0.01;
/// The wait at a fence in a pod is measured over this many fences.
const PROBE_FENCES: u64 = 64;

pub struct ClusterTraffic {
    /// The same traffic within one pod.
    pub in_pod: PodTraffic,
}

/// The way that the bytes of a pattern take.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    ToTargets,
    ToSenders,
}

impl OperationStream {
    fn stays_in_pods(&self) -> bool {
        self.targets == Targets::Memory || self.pattern == Pattern::Pair && self.context.accelerators > 1
    }

    fn senders(&self) -> u32 {
        match self.pattern {
            Pattern::Pair if self.targets == Targets::Memory => self.context.pods,
            Pattern::Pair => 1,
            Pattern::Incast if self.targets == Targets::Accelerators => self.context.ranks() - 1,
            _ => self.context.ranks(),
        }
    }

    /// Returns the pattern in which every operation is one byte.
    fn pattern(&self, direction: Direction, links: &mut ClusterLinks) -> Result<PatternId, Diagnostic> {
        let ends = |sender: Rank, target: Rank| {
            if direction == Direction::ToTargets { [sender, target] } else { [target, sender] }
        };
        let ranks = self.context.ranks();
        let count = self.count as f64;
        let mut add = |sender, target, operations| {
            let [from, to] = ends(sender, target);
            links.add_transfer(from, to, operations);
        };
        match self.pattern {
            _ if self.targets == Targets::Memory => {
                for sender in 0..self.context.accelerators {
                    let operations = count / self.targets_of(sender).count() as f64;
                    for [from, to] in self.targets_of(sender).map(|target| ends(sender.into(), target.into())) {
                        (0..self.context.pods).for_each(|pod| links.add_within_pod(pod, from, to, operations));
                    }
                }
            }
            Pattern::Pair => add(0, 1, count),
            Pattern::Permutation => (0..ranks).for_each(|sender| add(sender, (sender + ranks / 2) % ranks, count)),
            Pattern::Incast => (1..ranks).for_each(|sender| add(sender, 0, count)),
            Pattern::Uniform if u64::from(ranks).saturating_mul(self.count) <= MAX_DRAWN_TARGETS => {
                for sender in 0..ranks {
                    let mut rng = Rng::new(self.context.seed, &[Rng::WORKLOAD, sender.into()]);
                    for _ in 0..self.count {
                        add(sender, (sender + 1 + rng.below(u64::from(ranks - 1)) as u32) % ranks, 1.0);
                    }
                }
            }
            Pattern::Uniform => self.add_uniform(direction, links),
            Pattern::AllToAll => self.add_all_to_all(direction, links),
        }
        links.finish_pattern()
    }

    fn add_uniform(&self, direction: Direction, links: &mut ClusterLinks) {
        let ranks = Vec::from_iter(0..self.context.ranks());
        let for_each_pair = self.count as f64 / (ranks.len() - 1) as f64;
        for in_pod in links.network.by_pod(&ranks) {
            links.add_pod_exchange(in_pod, for_each_pair);
        }
        // The number of operations to one target has nearly a normal distribution, whose variance is its mean.
        let deviate = |target: usize| normal_deviate(mix(self.context.seed) ^ target as u64);
        let mut popularity = Vec::from_iter(
            (0..ranks.len()).map(|target| (1.0 + deviate(target) / (self.count as f64).sqrt()).max(0.0)),
        );
        let mean = popularity.iter().sum::<f64>() / ranks.len() as f64;
        popularity.iter_mut().for_each(|weight| *weight /= mean);
        match direction {
            Direction::ToTargets => links.add_network_exchange(&ranks, |_| for_each_pair, |target| popularity[target]),
            Direction::ToSenders => links.add_network_exchange(&ranks, |target| popularity[target], |_| for_each_pair),
        }
    }

    /// Adds the whole rounds over all the peers, and then the last operations, which go to each rank's nearest
    /// successors.
    fn add_all_to_all(&self, direction: Direction, links: &mut ClusterLinks) {
        let ranks = self.context.ranks();
        let rounds = self.count / u64::from(ranks - 1);
        if rounds > 0 {
            links.add_exchange(&Vec::from_iter(0..ranks), rounds as f64);
        }
        let last_distance = (self.count % u64::from(ranks - 1)) as u32;
        // A sample must meet all the rails, so its step has no factor in common with the size of a pod.
        let pod_size = u32::from(self.context.accelerators);
        let is_coprime =
            |step: &u32| (2..=pod_size).all(|factor| !step.is_multiple_of(factor) || !pod_size.is_multiple_of(factor));
        let step = (last_distance.div_ceil(MAX_DISTANCES).max(1)..).find(is_coprime).unwrap_or(1);
        for first in (1..=last_distance).step_by(step as usize) {
            let distances = step.min(last_distance + 1 - first);
            let distance = first + distances / 2;
            let distance = if direction == Direction::ToTargets { distance } else { ranks - distance };
            for from in 0..ranks {
                match step {
                    1 => links.add_transfer(from, (from + distance) % ranks, 1.0),
                    _ => links.add_many_transfers(from, (from + distance) % ranks, distances),
                }
            }
        }
    }
}

impl ClusterTraffic {
    fn data_direction(&self) -> Direction {
        if self.in_pod.stream.op.sends_data() { Direction::ToTargets } else { Direction::ToSenders }
    }

    /// Simulates some traffic within one pod, and returns its picoseconds, or `None` if it lacks a route.
    fn simulate(
        model: &mut ClusterModel,
        stream: OperationStream,
        open_loop: Option<OpenLoop>,
    ) -> Result<Option<f64>, Diagnostic> {
        let context = WorkloadNodes { pods: 1, ..stream.context };
        let key = format!("{stream:?} {open_loop:?}");
        model.pod.time(key, &PodTraffic { title: "", stream: OperationStream { context, ..stream }, open_loop })
    }

    /// Returns how many times as long these operations hold a pod's links as they would without any overhead.
    fn cost_in_pod(&self, model: &mut ClusterModel) -> Result<f64, Diagnostic> {
        let stream = self.in_pod.stream;
        let bytes = PROBE_SECONDS * model.pod.platform.port_rates[0].0 as f64 / 8.0;
        let count = (bytes as u64 / stream.size.0).clamp(1, MAX_SENT_BYTES / stream.stride.max(stream.size.0));
        for pattern in [stream.pattern, Pattern::Pair] {
            let context = WorkloadNodes { pods: 1, ..stream.context };
            let probe = OperationStream { context, pattern, count, max_outstanding: None, fencing: None, ..stream };
            if let Some(time) = Self::simulate(model, probe, None)? {
                let pattern = probe.pattern(self.data_direction(), &mut model.links)?;
                return Ok(time / (model.links.pattern(pattern).peaks[Cause::PodLinks] * stream.size.0 as f64));
            }
        }
        Ok(model.pod.hop(stream.engine, Framing::Simple)?.cost)
    }

    fn stage(&self, model: &mut ClusterModel) -> Result<Stage, Diagnostic> {
        let PodTraffic { stream, open_loop, .. } = &self.in_pod;
        let network = model.links.network;
        let size = stream.op.payload(stream.size.0);
        let data = stream.pattern(self.data_direction(), &mut model.links)?;
        let pod_cost = if model.links.pattern(data).pod_hops > 0 { self.cost_in_pod(model)? } else { 0.0 };
        let network_cost = network.wire_bytes(size) as f64 / size as f64;
        let mut traffic = vec![Traffic { pattern: data, units: size as f64, pod_cost, network_cost, is_payload: true }];
        let arrivals = Split::of(
            Cause::Arrivals,
            open_loop.as_ref().map_or(0, |open_loop| open_loop.offer(stream).duration.0) as f64,
        );

        if stream.stays_in_pods()
            && let Some(time) = Self::simulate(model, *stream, open_loop.clone())?
        {
            let link_time = traffic[0].time(model.links.patterns()).total();
            traffic[0].pod_cost *= (time / link_time).min(1.0);
            let rest = if open_loop.is_some() { Cause::Arrivals } else { Cause::PodLatency };
            let pace = Split::of(Cause::PodLinks, link_time.min(time)) + Split::of(rest, (time - link_time).max(0.0));
            return Ok(Stage { delay: Split::default(), pace, traffic });
        }

        // The request of a read, or the response to an atomic, is a packet in the other direction.
        if stream.op.returns_data() && model.links.pattern(data).switches > 0 {
            let has_data = stream.op.sends_data();
            let pattern =
                stream.pattern(if has_data { Direction::ToSenders } else { Direction::ToTargets }, &mut model.links)?;
            let units = network.wire_bytes(if has_data { size } else { 0 }) as f64;
            traffic.push(Traffic { pattern, units, pod_cost: 0.0, network_cost: 1.0, is_payload: false });
        }

        let round_trip = model.latency(data, Messages { engine: stream.engine, framing: Framing::Ll, size })? * 2.0;
        let count = stream.count as f64;
        let mut stage = Stage { delay: round_trip, pace: arrivals, traffic };
        match stream.fencing {
            Some(Fencing { fence: Fence::Order, batch }) if model.links.pattern(data).switches > 0 => {
                stage.pace = stage.pace.or_longer(self.time_in_order_fences(model, data, batch)?);
            }
            Some(Fencing { batch, .. }) => stage.delay = round_trip * (count / batch as f64).ceil(),
            None => {}
        }
        if let Some(outstanding) = stream.max_outstanding {
            // A sender issues so many operations at a time, and then waits for a round trip of the mean length.
            let in_turns = self.mean_round_trip(model, data, round_trip)? * (count / outstanding as f64).ceil();
            stage.pace = stage.pace.or_longer(in_turns.scaled_to((in_turns.total() - round_trip.total()).max(0.0)));
        }
        Ok(stage)
    }

    /// Returns the mean time of one operation of the slowest sender, given the round trip on the longest path.
    fn mean_round_trip(&self, model: &mut ClusterModel, data: PatternId, longest: Split) -> Result<Split, Diagnostic> {
        let stream = &self.in_pod.stream;
        let network = model.links.network;
        let remote_share = self.remote_share(model, data);
        if remote_share == 0.0 {
            return Ok(longest);
        }
        let wire_bytes = network.wire_bytes(stream.op.payload(stream.size.0)) as f64;
        let in_nics = Split::of(Cause::Nics, wire_bytes * network.byte_time() / f64::from(network.max_own_nics()));
        let mut mean = (longest + in_nics) * remote_share;
        if remote_share < 1.0 {
            let in_pod = 2.0 * model.pod.hop(stream.engine, Framing::Ll)?.latency;
            mean += Split::of(Cause::PodLatency, in_pod * (1.0 - remote_share));
        }
        Ok(mean)
    }

    /// Returns the time that the slowest sender waits in fences of the kind `order`. The network keeps the order of a
    /// connection, so a fence waits only if its batch has a write within the pod, and then as long as it does on one
    /// pod.
    fn time_in_order_fences(&self, model: &mut ClusterModel, data: PatternId, batch: u64) -> Result<Split, Diagnostic> {
        let stream = self.in_pod.stream;
        if stream.context.accelerators == 1 || model.links.pattern(data).pod_hops == 0 {
            return Ok(Split::default());
        }
        let remote_share = if stream.pattern == Pattern::Incast { 0.0 } else { self.remote_share(model, data) };
        let waiting_fences =
            (stream.count as f64 / batch as f64).ceil() * (1.0 - libm::pow(remote_share, batch as f64));

        let probe = OperationStream { count: stream.count.min(PROBE_FENCES.saturating_mul(batch)), ..stream };
        let with_fences = Self::simulate(model, probe, None)?;
        let without_fences = Self::simulate(model, OperationStream { fencing: None, ..probe }, None)?;
        let of_each = match with_fences.zip(without_fences) {
            Some((with, without)) => (with - without).max(0.0) / (probe.count as f64 / batch as f64).ceil(),
            None => 2.0 * model.pod.hop(stream.engine, Framing::Ll)?.latency,
        };
        Ok(Split::of(Cause::PodLatency, waiting_fences * of_each))
    }

    /// Returns the share of the slowest sender's operations that cross the network.
    fn remote_share(&self, model: &ClusterModel, data: PatternId) -> f64 {
        let stream = &self.in_pod.stream;
        let crossing = model.links.pattern(data).network_bytes / (f64::from(stream.senders()) * stream.count as f64);
        if crossing > 0.0 && stream.pattern == Pattern::Incast { 1.0 } else { crossing.min(1.0) }
    }
}

impl ClusterWorkload for ClusterTraffic {
    fn info(&self) -> WorkloadInfo {
        let stream = &self.in_pod.stream;
        let of_sender = stream.count * stream.op.payload(stream.size.0);
        let payload = Some(Bytes(of_sender.saturating_mul(stream.senders().into())));
        WorkloadInfo { payload, ..self.in_pod.description() }
    }

    fn job<'a>(&'a self, model: &mut ClusterModel) -> Result<Box<dyn Job + 'a>, Diagnostic> {
        let stream = &self.in_pod.stream;
        let work = Work {
            stages: [self.stage(model)?].into(),
            ranks: stream.senders(),
            phase: 0,
            operations: stream.count.saturating_mul(stream.senders().into()),
            payload: self.info().payload.unwrap_or_default().0,
        };
        Ok(Box::new(WorkInTurn::new(vec![work])))
    }
}
