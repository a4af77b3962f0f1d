//! One collective that needs a plan, and the built-in schedules that can carry it out.

use std::sync::Arc;

use flitwise_base::transaction::Reduction;

use super::direct::Direct;
use super::group::Group;
use super::ring::{Chain, Ring, RingSet};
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
    pub group: &'a Group,
    /// Whether the switches can reduce and multicast.
    pub in_network: bool,
    pub software: &'a Software,
}

fn shared(schedule: impl Schedule + 'static) -> Arc<dyn Schedule> {
    Arc::new(schedule)
}

impl PlanRequest<'_> {
    /// Returns `None` if the collective has no such algorithm on this pod. `Auto`, `Direct` and `Hierarchical` stand
    /// for a choice among algorithms, so they have no schedule.
    pub fn schedule(&self, algorithm: Algorithm) -> Option<Arc<dyn Schedule>> {
        let Self { collective, members, .. } = *self;
        let pulls = self.pulls && collective != Collective::Send;
        match algorithm {
            Algorithm::Auto | Algorithm::Direct | Algorithm::Hierarchical => None,
            Algorithm::Ring if collective.is_pairwise() => Some(shared(Direct::one_shot(collective, members, false))),
            Algorithm::Ring if collective.is_point_to_point() => self.ring_schedule(&RingSet::plain(members)),
            Algorithm::Ring => self.ring_schedule(&self.group.rings().set),
            Algorithm::Tree => match Tree::new(collective, members) {
                Some(tree) => Some(shared(tree)),
                None => Bruck::new(collective, members).map(shared),
            },
            Algorithm::OneShot => Some(shared(Direct::one_shot(collective, members, pulls))),
            Algorithm::TwoShot => Direct::two_shot(collective, members, pulls).map(shared),
            Algorithm::InNetwork if self.in_network => Direct::in_network(collective, members).map(shared),
            Algorithm::InNetwork => None,
        }
    }

    /// Returns the ring algorithm over these rings, if the collective has one.
    pub(super) fn ring_schedule(&self, rings: &RingSet) -> Option<Arc<dyn Schedule>> {
        match Ring::new(self.collective, self.members, rings) {
            Some(ring) => Some(shared(ring)),
            None => Chain::new(self.collective, self.members, rings).map(shared),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collective::proof::prove;
    use crate::collective::testing::{direct_pod, group_of, switched_pod};

    #[test]
    fn every_schedule_ends_with_the_right_result_for_2_to_19_members() {
        use Algorithm::{InNetwork, OneShot, TwoShot};
        use Collective::*;
        let software = &Software::default();
        let reduction = Reduction::default();
        let collectives = [AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast, Reduce, Gather, Scatter, SendRecv];
        let mut proved = 0;
        for members in 2..=19 {
            // The direct pods have several rings, which are strides for some sizes and are searched for for others.
            for (pulls, cabling) in [(false, direct_pod(members)), (true, switched_pod(members))] {
                let group = &group_of(&cabling, 0..members);
                for collective in collectives {
                    let request = PlanRequest {
                        collective,
                        members,
                        size: 0,
                        reduction,
                        pulls,
                        group,
                        in_network: true,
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
