//! Chooses an algorithm, a framing and a number of slices for each collective, as a library does: by an estimate.
//! No result is taken from it.

use std::sync::Arc;

use super::costs::Costs;
use super::direct::Direct;
use super::nccl;
use super::plan::Slicing;
use super::ring::Ring;
use super::tree::{Doubling, Tree};
use super::{Algorithm, Collective, Layout, Peer, Plan, Schedule, Step};
use crate::software::{Framing, Software};
use flitwise_base::transaction::Reduction;
use flitwise_base::units::{BitRate, Picos};

/// With more slices for each member that data passes through, a pipeline gains little.
pub(super) const MAX_SLICES: u64 = 32;
/// Where software does not say how large a slice is, one keeps the ports busy for at least this long.
const MIN_SLICE_TIME: Picos = Picos::from_nanos(1300);
/// The bytes of a block that a slice has at least, so that its flag is a small part of it.
const MIN_SLICE_BYTES: u64 = 1024;
/// A plan that is this much better than a simpler one is preferred to it.
const GAIN: f64 = 0.99;
/// What an estimate takes for the share of payload on any fabric.
const EFFICIENCY: f64 = 0.85;

/// What a library knows of its pod. All but the last is the same on every fabric.
#[derive(Clone, Copy)]
pub struct Network {
    /// Of all the ports of an accelerator, and of those that lead to one peer.
    pub rate: BitRate,
    pub pair_rate: BitRate,
    /// One way, into memory.
    pub latency: Picos,
    /// Whether data takes several paths, so that a fence costs a round trip.
    pub has_paths: bool,
    pub in_network: bool,
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub network: Network,
    pub software: &'a Software,
    pub reduction: Reduction,
    /// Direct algorithms read, instead of writing.
    pub pulls: bool,
    /// Every member has a route to every other. Otherwise only neighbours in their order may have.
    pub is_linked: bool,
}

pub(super) type Named = (&'static str, Arc<dyn Schedule>);

fn share(schedule: Option<impl Schedule + 'static>) -> Option<Arc<dyn Schedule>> {
    schedule.map(|schedule| Arc::new(schedule) as _)
}

impl Planner<'_> {
    /// `None` if the collective has no such algorithm.
    pub fn plan(&self, collective: Collective, members: u32, size: u64, algorithm: Algorithm) -> Option<Plan> {
        use Algorithm::*;
        // Of two that are about as fast the first is taken, and it has fewer transfers.
        let all = [Direct, Ring, Tree, InNetwork];
        let algorithms = match algorithm {
            // A library that lists its algorithms still has sends and receives.
            Auto if collective.is_point_to_point() && self.software.algorithms.is_some() => &[Direct],
            Auto => self.software.algorithms.as_deref().unwrap_or(&all),
            _ => std::slice::from_ref(&algorithm),
        };
        if let Some(plan) = (nccl::Call { planner: self, collective, members, size }).plan(algorithms) {
            return Some(plan);
        }
        // Only an all-reduce moves fewer bytes for the switch's help, so a library's list keeps the others from it.
        let is_passed_over =
            algorithm == Auto && self.software.algorithms.is_some() && collective != Collective::AllReduce;
        let each =
            algorithms.iter().filter(|&&one| !(one == InNetwork && is_passed_over)).flat_map(
                |algorithm| match algorithm {
                    Direct => &[OneShot, TwoShot],
                    _ => std::slice::from_ref(algorithm),
                },
            );
        let schedules =
            each.filter_map(|&algorithm| Some((algorithm.name(), self.schedule(collective, members, algorithm)?)));
        self.best(
            schedules.flat_map(|named| self.framings(named.0, collective).map(move |framing| (named.clone(), framing))),
            size,
        )
    }

    /// For a schedule from a file, which names its framing.
    pub fn plan_given(&self, named: Named, framing: Framing, size: u64) -> Plan {
        self.best([(named, framing)].into_iter(), size).expect("there is a schedule")
    }

    pub(super) fn schedule(
        &self,
        collective: Collective,
        members: u32,
        algorithm: Algorithm,
    ) -> Option<Arc<dyn Schedule>> {
        let is_pairwise = matches!(collective, Collective::SendRecv | Collective::Send);
        match algorithm {
            Algorithm::Ring if is_pairwise => share(Direct::new(collective, members, false, false)),
            Algorithm::Ring => share(Ring::new(collective, members, self.strides(members)))
                .or_else(|| share(Tree::new(collective, members, 1))),
            Algorithm::Tree => {
                share(Tree::new(collective, members, 2)).or_else(|| share(Doubling::new(collective, members)))
            }
            Algorithm::InNetwork => share(Direct::in_network(collective, members).filter(|_| self.network.in_network)),
            _ => share(Direct::new(
                collective,
                members,
                algorithm == Algorithm::TwoShot,
                self.pulls && collective != Collective::Send,
            )),
        }
    }

    /// Enough rings to use all the ports, as far as there are rings that visit every member.
    fn strides(&self, members: u32) -> Vec<u32> {
        let is_whole = |stride: &u32| {
            (2..=*stride).all(|factor| !(stride.is_multiple_of(factor) && members.is_multiple_of(factor)))
        };
        let strides = (1..members).filter(|&stride| self.is_linked || stride == 1 || stride + 1 == members);
        let wanted = if self.is_linked { self.network.rate.0.div_ceil(self.network.pair_rate.0) } else { 2 };
        strides.filter(is_whole).take(wanted as usize).collect()
    }

    /// What is loaded has no flags among it, and NCCL's sends have no LL128.
    fn framings(&self, algorithm: &str, collective: Collective) -> impl Iterator<Item = Framing> + use<> {
        let is_direct = [Algorithm::OneShot, Algorithm::TwoShot].iter().any(|direct| direct.name() == algorithm);
        let wanted = match algorithm == Algorithm::InNetwork.name() || is_direct && self.pulls {
            true => Framing::Simple,
            false => self.software.framing.unwrap_or(Framing::Simple),
        };
        let is_usual =
            move |framing| wanted == Framing::Auto && !(framing == Framing::Ll128 && collective.is_point_to_point());
        [Framing::Simple, Framing::Ll128, Framing::Ll]
            .into_iter()
            .filter(move |&framing| framing == wanted || is_usual(framing))
    }

    fn best(&self, choices: impl Iterator<Item = (Named, Framing)>, size: u64) -> Option<Plan> {
        let (mut best, step) = (None::<(f64, Plan)>, &mut Step::default());
        for (named, framing) in choices {
            let in_network = named.0 == Algorithm::InNetwork.name();
            let costs = Costs::generic(&named.1.layout(), in_network, framing, self.software);
            for slicing in self.slicings(&named, size) {
                let plan = Plan::new(named.clone(), size, slicing, framing, self.reduction, costs);
                let time = self.estimate(&plan, step);
                if best.as_ref().is_none_or(|(least, _)| time < least * GAIN) {
                    best = Some((time, plan));
                }
            }
        }
        best.map(|(_, plan)| plan)
    }

    /// The ways of cutting a block into slices that the estimate chooses among.
    fn slicings(&self, (algorithm, schedule): &Named, size: u64) -> Vec<Slicing> {
        let layout @ Layout { collective, members, lanes, depth, longest, lanes_are_channels, .. } = schedule.layout();
        if collective.is_point_to_point() && !lanes_are_channels {
            return vec![Slicing::Count(1)];
        }
        let block = Plan::block(&layout, size, self.reduction);
        let in_network = *algorithm == Algorithm::InNetwork.name();
        // A member's share sets the whole group's links to work.
        let blocks_moved = u64::from(if in_network { layout.blocks.min(members) } else { longest });
        let moved = block * blocks_moved;
        let max_slices =
            (MAX_SLICES * u64::from(depth)).min(MAX_SLICES * MAX_SLICES).min(block / MIN_SLICE_BYTES).max(1);
        if let Some(chunk) = self.software.chunk {
            let channels = if lanes_are_channels { lanes } else { self.software.channels.unwrap_or(1) };
            let count = (moved * u64::from(lanes)).div_ceil(chunk.0 * u64::from(channels));
            return vec![Slicing::Count(count.clamp(1, max_slices))];
        }

        let min_moved = self.network.rate.bytes_in(MIN_SLICE_TIME).0.max(1);
        let steps_are_free =
            [self.software.in_network_step, self.software.peer_step].iter().flatten().all(|time| time.0 == 0);
        if in_network && collective == Collective::AllReduce && steps_are_free {
            // The loads of one slice overlap the multicast of the slice before, so the time is that of the whole and
            // of one slice more. It would fall wherever the slices became smaller, so they never do.
            let min_slice = (min_moved / 2 / blocks_moved).max(MIN_SLICE_BYTES);
            return vec![Slicing::Bytes(min_slice.max(block.div_ceil(MAX_SLICES)))];
        }
        let max_power = max_slices.min(moved / min_moved).max(1).ilog2();
        (0..=max_power).map(|power| Slicing::Count(1 << power)).collect()
    }

    /// In picoseconds: one slice's way through the schedule, and the pace at which the others follow.
    fn estimate(&self, plan: &Plan, step: &mut Step) -> f64 {
        let (Network { rate, pair_rate, latency, has_paths, .. }, layout) = (self.network, plan.layout);
        let (body, last) = plan.message(1, 0);
        let block_time = |rate: BitRate| (body + last) as f64 * 8e12 / EFFICIENCY / rate.0 as f64;
        let (on_ports, on_pair, group) = (block_time(rate), block_time(pair_rate), f64::from(layout.members));
        let hop = latency.0 as f64 * if has_paths && plan.framing == Framing::Simple { 3.0 } else { 1.0 };
        // Of the busiest member: its links each way, and for its slowest lane, the time of a slice and of software.
        let (mut out, mut back, mut way, mut busy, mut stages) = (0.0, 0.0, 0.0, 0.0, 1);
        for lane in 0..layout.lanes {
            let (mut lane_way, mut lane_busy, mut lane_stages) = (0.0, 0.0, 0);
            for number in 0..plan.schedule.length(layout.busiest, lane) {
                let Step { receives, loads, sends, .. } = step.load(&*plan.schedule, layout.busiest, lane, number);
                let sent = sends.iter().map(|send| f64::from(send.count)).sum::<f64>();
                let received = receives.iter().map(|receive| f64::from(receive.count)).sum::<f64>();
                let reduced =
                    loads.iter().filter(|load| load.peer == Peer::Group).count() as f64 * layout.blocks as f64;
                let multicast = if plan.in_network { sent * group.min(layout.blocks.into()) } else { 0.0 };
                let peers = sends.chunk_by(|a, b| a.peer == b.peer).count().max(loads.len()).max(1) as f64;
                let own = sent + loads.len() as f64;
                let on_links = (own * on_pair / peers).max(own.max(reduced).max(multicast) * on_ports);
                out += ((sent + reduced) * on_ports).max(sent * on_pair / peers / f64::from(layout.lanes));
                back += (received + loads.len() as f64) * on_ports;
                lane_stages += u32::from(own > 0.0 && !plan.in_network && layout.depth == 1);

                let (fixed, work) =
                    (plan.fixed_time(step, number, 0).0 as f64, plan.work_time(step, number, 0).0 as f64);
                let waits = if step.receives.is_empty() {
                    0.0
                } else if received > 0.0 {
                    hop
                } else {
                    latency.0 as f64
                };
                let round_trip = if step.loads.is_empty() { 0.0 } else { 2.0 * latency.0 as f64 };
                lane_way += waits + fixed + round_trip + work.max(on_links).max(plan.costs.peer_time(body).0 as f64);
                lane_busy += fixed + work;
            }
            (way, busy, stages) = (f64::max(way, lane_way), f64::max(busy, lane_busy), stages.max(lane_stages));
        }
        let (period, slices) = (f64::max(out, back).max(busy), plan.full_slices());
        (way * f64::from(layout.depth) + (slices - 1.0) * period / f64::from(stages)).max(slices * period + hop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collective::prove;

    #[test]
    fn every_schedule_ends_with_the_right_result_for_any_number_of_members() {
        use Collective::*;
        let (rate, software) = (BitRate::gbps(800), Software::default());
        let network =
            Network { rate, pair_rate: BitRate::gbps(300), latency: Picos(0), has_paths: false, in_network: true };
        let mut proved = 0;
        for (members, pulls) in (2..=19).flat_map(|members| [(members, false), (members, true)]) {
            let planner =
                Planner { network, software: &software, reduction: Reduction::default(), pulls, is_linked: pulls };
            for collective in
                [AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast, Reduce, Gather, Scatter, SendRecv]
            {
                for algorithm in
                    [Algorithm::Ring, Algorithm::Tree, Algorithm::OneShot, Algorithm::TwoShot, Algorithm::InNetwork]
                {
                    let Some(schedule) = planner.schedule(collective, members, algorithm) else { continue };
                    assert_eq!(prove(&*schedule), Ok(()), "{collective:?}, {algorithm:?}, {members}, {pulls}");
                    proved += 1;
                }
            }
        }
        assert_eq!(proved, 18 * 2 * (7 + 5 + 9 + 1 + 5));
    }

    #[test]
    fn an_in_network_all_reduce_is_right_when_only_some_members_reduce() {
        for (members, reducers) in [(3, 1), (5, 4), (33, 32), (72, 32)] {
            let schedule = Direct::in_network(Collective::AllReduce, members).unwrap().with_reducers(reducers);
            assert_eq!(prove(&schedule), Ok(()), "{reducers} of {members}");
        }
    }
}
