//! One collective that needs a plan, and the built-in schedules that can carry it out.

use std::sync::Arc;

use flitwise_base::transaction::Reduction;

use super::direct::Direct;
use super::estimate::PodEstimate;
use super::ring::Ring;
use super::schedule::Schedule;
use super::tree::{Bruck, Tree};
use crate::collective_kind::{Algorithm, Collective};
use crate::software::Software;

/// A collective to be planned, with all that a library knows about it and about the pod.
#[derive(Clone, Copy)]
pub struct PlanRequest<'a> {
    pub collective: Collective,
    pub members: u32,
    /// The size as nccl-tests counts it, which is that of the whole buffer.
    pub size: u64,
    pub reduction: Reduction,
    /// Whether direct algorithms read instead of writing.
    pub pulls: bool,
    /// Whether every member has a route to every other. Otherwise only neighbours in the members' order may have one.
    pub is_fully_connected: bool,
    pub network: PodEstimate,
    pub software: &'a Software,
}

fn shared(schedule: impl Schedule + 'static) -> Arc<dyn Schedule> {
    Arc::new(schedule)
}

impl PlanRequest<'_> {
    /// Returns `None` if the collective has no such algorithm on this pod. `Auto` and `Direct` stand for a choice
    /// among algorithms, so they have no schedule.
    pub fn schedule(&self, algorithm: Algorithm) -> Option<Arc<dyn Schedule>> {
        let Self { collective, members, .. } = *self;
        let pulls = self.pulls && collective != Collective::Send;
        match algorithm {
            Algorithm::Auto | Algorithm::Direct => None,
            Algorithm::Ring if collective.is_pairwise() => Some(shared(Direct::one_shot(collective, members, false))),
            Algorithm::Ring => match Ring::new(collective, members, self.ring_strides()) {
                Some(ring) => Some(shared(ring)),
                None => Tree::new(collective, members, 1).map(shared),
            },
            Algorithm::Tree => match Tree::new(collective, members, 2) {
                Some(tree) => Some(shared(tree)),
                None => Bruck::new(collective, members).map(shared),
            },
            Algorithm::OneShot => Some(shared(Direct::one_shot(collective, members, pulls))),
            Algorithm::TwoShot => Direct::two_shot(collective, members, pulls).map(shared),
            Algorithm::InNetwork if self.network.in_network => Direct::in_network(collective, members).map(shared),
            Algorithm::InNetwork => None,
        }
    }

    /// Returns the strides of enough rings to use all the ports, as far as there are rings that visit every member.
    fn ring_strides(&self) -> Vec<u32> {
        let members = self.members;
        let is_coprime = |stride: &u32| {
            (2..=*stride).all(|factor| !(stride.is_multiple_of(factor) && members.is_multiple_of(factor)))
        };
        let has_routes = |&stride: &u32| self.is_fully_connected || stride == 1 || stride + 1 == members;
        let rings = if self.is_fully_connected { self.network.rate.0.div_ceil(self.network.pair_rate.0) } else { 2 };
        (1..members).filter(has_routes).filter(is_coprime).take(rings as usize).collect()
    }
}

#[cfg(test)]
mod tests {
    use flitwise_base::units::{BitRate, Picos};

    use super::*;
    use crate::collective::proof::prove;

    #[test]
    fn every_schedule_ends_with_the_right_result_for_2_to_19_members() {
        use Algorithm::{InNetwork, OneShot, TwoShot};
        use Collective::*;
        let network = PodEstimate {
            rate: BitRate::gbps(800),
            pair_rate: BitRate::gbps(300),
            latency: Picos(0),
            has_paths: false,
            in_network: true,
        };
        let software = &Software::default();
        let reduction = Reduction::default();
        let collectives = [AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast, Reduce, Gather, Scatter, SendRecv];
        let mut proved = 0;
        for members in 2..=19 {
            for collective in collectives {
                for (pulls, is_fully_connected) in [(false, false), (true, true)] {
                    let size = 0;
                    let request = PlanRequest {
                        collective,
                        members,
                        size,
                        reduction,
                        pulls,
                        is_fully_connected,
                        network,
                        software,
                    };
                    for algorithm in [Algorithm::Ring, Algorithm::Tree, OneShot, TwoShot, InNetwork] {
                        let Some(schedule) = request.schedule(algorithm) else { continue };
                        assert_eq!(prove(&*schedule), Ok(()), "{collective:?}, {algorithm:?}, {members}, {pulls}");
                        proved += 1;
                    }
                }
            }
        }
        // The five algorithms have 7, 5, 9, 1 and 5 of the collectives.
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
