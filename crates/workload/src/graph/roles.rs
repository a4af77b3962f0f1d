//! Whom each rank of a graph talks to, and which ranks play the same part.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flitwise_base::transaction::{EndpointId, Role};

use super::planned::{PlannedCalls, PlannedGraph, PlannedGroup};
use super::sequence::number_by_value;
use crate::collective::Peer;

/// Everything about one of a rank's communicators that decides what the rank issues in it, and how it reads what it
/// receives. Only the identities of the peers are left out.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct CommunicatorSignature {
    calls: *const PlannedCalls,
    base_address: u64,
    /// The rank's place among the members, unless all places are alike.
    member: Option<usize>,
}

/// The members that one member of a group addresses in any of the group's calls.
struct Reach {
    /// The distance from the member to each of its peers, counted forwards in the order of the members.
    distances: Vec<usize>,
    /// Whether the member also reaches the whole group through the switch.
    multicasts: bool,
}

/// One member of a group, with what it addresses.
struct Membership<'a> {
    rank: EndpointId,
    communicator: u32,
    signature: CommunicatorSignature,
    members: &'a [EndpointId],
    member: usize,
    reach: &'a Reach,
}

impl Membership<'_> {
    fn member_at(&self, distance: usize) -> EndpointId {
        self.members[(self.member + distance) % self.members.len()]
    }

    /// Lists the ranks that the member addresses one by one.
    fn targets(&self) -> impl Iterator<Item = EndpointId> {
        self.reach.distances.iter().map(|&distance| self.member_at(distance))
    }

    /// Lists the ranks that the member reaches by multicast.
    fn multicast_targets(&self) -> impl Iterator<Item = EndpointId> {
        let count = if self.reach.multicasts { self.members.len() } else { 0 };
        (0..count).map(|distance| self.member_at(distance))
    }
}

fn find_reach(group: &PlannedGroup, member: usize) -> Reach {
    let members = group.orders[0].len();
    // In an all-to-all of uneven sizes, each member is the root of a scatter.
    if group.orders.len() > 1 {
        let multicasts = group.calls.distinct_parts().any(|part| part.plan.source.is_in_network());
        return Reach { distances: (1..members).collect(), multicasts };
    }
    let mut distances = BTreeSet::new();
    let mut multicasts = false;
    for part in group.calls.distinct_parts() {
        part.plan.for_each_step(member as u32, |step| {
            for peer in step.peers() {
                match peer {
                    Peer::Member(peer) => {
                        distances.insert((peer as usize + members - member) % members);
                    }
                    Peer::Group => multicasts = true,
                }
            }
        });
    }
    Reach { distances: distances.into_iter().collect(), multicasts }
}

impl PlannedGraph {
    /// Calls `visit` for each member of each group that has plans.
    fn for_each_membership(&self, mut visit: impl FnMut(Membership)) {
        let mut reaches = BTreeMap::new();
        for (group, planned) in self.graph.groups.iter().zip(&self.groups) {
            let Some(members) = planned.orders.first() else { continue };
            let is_symmetric = planned.calls.distinct_parts().all(|part| part.plan.is_symmetric());
            let communicators = BTreeMap::from_iter(group.memberships());
            for (member, &rank) in members.iter().enumerate() {
                let signature = CommunicatorSignature {
                    calls: Arc::as_ptr(&planned.calls),
                    base_address: planned.base_address,
                    member: (!is_symmetric).then_some(member),
                };
                let key = (signature.calls, signature.member);
                let reach = reaches.entry(key).or_insert_with(|| find_reach(planned, member));
                visit(Membership {
                    rank,
                    communicator: communicators[&rank.into()],
                    signature,
                    members,
                    member,
                    reach,
                });
            }
        }
    }

    /// Returns, for each rank, the ranks that it sends to or reads from, in ascending order.
    pub fn targets(&self) -> Vec<Vec<EndpointId>> {
        let mut all_targets = vec![Vec::new(); self.graph.ranks.len()];
        self.for_each_membership(|membership| all_targets[usize::from(membership.rank)].extend(membership.targets()));
        for targets in &mut all_targets {
            targets.sort_unstable();
            targets.dedup();
        }
        all_targets
    }

    /// Returns the role of each rank. Its peers are listed communicator by communicator.
    pub fn roles(&self) -> Vec<Role> {
        let ranks = &self.graph.ranks;
        let mut signatures = Vec::from_iter(ranks.iter().map(|rank| vec![None; rank.groups.len()]));
        let mut peers = Vec::from_iter(ranks.iter().map(|rank| vec![Vec::new(); rank.groups.len()]));
        self.for_each_membership(|membership| {
            let rank = usize::from(membership.rank);
            let communicator = membership.communicator as usize;
            peers[rank][communicator] = membership.targets().chain(membership.multicast_targets()).collect();
            signatures[rank][communicator] = Some(membership.signature);
        });
        let programs = ranks.iter().map(|rank| Arc::as_ptr(&rank.program));
        let numbers = number_by_value(programs.zip(signatures));
        let role =
            |(number, peers): (u32, Vec<Vec<EndpointId>>)| Role { signature: number.into(), peers: peers.concat() };
        numbers.into_iter().zip(peers).map(role).collect()
    }
}
