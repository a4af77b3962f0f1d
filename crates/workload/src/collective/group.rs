//! All that the planner knows of the groups that have one geometry. It is worked out when it is first needed.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use super::congestion::Congestion;
use super::geometry::Geometry;
use super::plan::{PlanChoice, ScheduleSource};
use super::ring_choice::Rings;
use super::routes::{Route, Routes};
use super::schedule::ScheduleShape;
use super::transport::Transport;
use crate::collective_kind::Collective;

/// The routes and the rings of a group, and the congestion of its schedules.
///
/// All the collectives that are planned for one `Group` must belong to one workload, whose keys then fix the schedule
/// of each algorithm.
pub struct Group {
    pub(super) routes: Routes,
    /// The routes of traffic that keeps to each pair's nearest ports, if those can differ from the others.
    nearest_routes: Option<Routes>,
    /// Whether every pair has the same route, so that one member's steps tell the load on every link.
    pub(super) is_flat: bool,
    /// Whether every member has a route to every other.
    pub(super) is_fully_connected: bool,
    /// The rate of all the links of the slowest member, in bytes per picosecond.
    pub(super) member_rate: f64,
    /// The slowest route from a member to the next. There is none if no member reaches the next.
    pub(super) neighbour_route: Option<Route>,
    max_rings: u32,
    rings: OnceCell<Rings>,
    congestions: RefCell<Vec<KnownCongestion>>,
}

struct KnownCongestion {
    collective: Collective,
    source: ScheduleSource,
    congestion: Option<Rc<Congestion>>,
}

impl Group {
    pub fn new(geometry: Geometry, transport: Transport, max_rings: u32) -> Self {
        let is_flat = geometry.is_flat();
        let member_rate = geometry.member_rate();
        let nearest_routes = geometry.has_nearer_ports().then(|| Routes::new(geometry.clone(), transport, true));
        let routes = Routes::new(geometry, transport, false);
        let route_to_next = |member: u32| {
            let mut route = Route::default();
            routes.find(member - 1, member, &mut route).then_some(route)
        };
        let members = routes.geometry.member_count();
        let examined_members = if is_flat { members.min(2) } else { members };
        Self {
            is_flat,
            is_fully_connected: is_flat || routes.is_fully_connected(),
            member_rate,
            neighbour_route: (1..examined_members).filter_map(route_to_next).min_by(|a, b| a.rate.total_cmp(&b.rate)),
            max_rings,
            rings: OnceCell::new(),
            congestions: RefCell::default(),
            routes,
            nearest_routes,
        }
    }

    pub fn member_count(&self) -> u32 {
        self.routes.geometry.member_count()
    }

    /// If some member has no route to the next, lists the members in an order in which each has one, as far as there is
    /// such an order. Member 0 stays first.
    pub fn order_with_routes(&self) -> Option<Vec<u32>> {
        let members = self.member_count();
        let reaches_next = |member: u32| self.routes.reaches(member, (member + 1) % members);
        if self.is_fully_connected || (0..members).all(reaches_next) || !self.rings().have_routes() {
            return None;
        }
        let ring = &self.rings().set.orders[0];
        Some(std::iter::successors(Some(0), |&member| Some(ring.next(member))).take(members as usize).collect())
    }

    /// Returns the rate at which a member can exchange data with the switches' reducers, in bytes per picosecond.
    /// Pinned traffic to the group takes the link that leads to the member itself, so some planes may get none of it.
    pub(super) fn in_network_rate(&self) -> f64 {
        let Some(route) = self.neighbour_route.as_ref().filter(|_| self.routes.geometry.is_pinned()) else {
            return self.member_rate;
        };
        let links = ((self.member_rate / route.rate).round() as u32).max(1);
        let ids = self.routes.geometry.members.iter().filter_map(|member| member.pinning_id);
        let used_links: BTreeSet<u32> = ids.map(|id| 2 * id % links).collect();
        used_links.len() as f64 * route.rate
    }

    /// Returns the rate at which each member can send round the group's rings, in bytes per picosecond, if they have
    /// routes.
    pub fn ring_rate(&self) -> Option<f64> {
        self.rings().have_routes().then(|| self.rings().link_rate)
    }

    pub(super) fn rings(&self) -> &Rings {
        self.rings.get_or_init(|| {
            let rings = Rings::choose(&self.routes, self.max_rings);
            let nearest = self.nearest_routes.as_ref().map(|routes| Rings::choose(routes, self.max_rings));
            // A hop that keeps to its nearest ports never waits in the queues of slower links, so that wins a tie.
            nearest.filter(|nearest| !rings.are_better_than(nearest)).unwrap_or(rings)
        })
    }

    /// Returns the congestion of a built-in schedule, or `None` if one of its messages has no route.
    pub(super) fn congestion(&self, choice: &PlanChoice, thread_blocks: usize) -> Option<Rc<Congestion>> {
        let ScheduleShape { collective, uses_nearest_ports, .. } = choice.schedule.shape();
        let source = choice.source;
        let mut congestions = self.congestions.borrow_mut();
        if let Some(known) = congestions.iter().find(|known| known.collective == collective && known.source == source) {
            return known.congestion.clone();
        }
        let routes = self.nearest_routes.as_ref().filter(|_| uses_nearest_ports).unwrap_or(&self.routes);
        let congestion = Congestion::of(&*choice.schedule, routes, thread_blocks as u32).map(Rc::new);
        congestions.push(KnownCongestion { collective, source, congestion: congestion.clone() });
        congestion
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use flitwise_base::topology::{Cabling, LinkClass, NodeId};

    use super::*;
    use crate::collective::ring_order::RingOrder;
    use crate::collective::testing::{direct_pod, geometry_of, group_of, two_tier_pod};

    /// Counts the rings that go from each member to each other one.
    fn rings_on_each_hop(group: &Group) -> BTreeMap<[u32; 2], usize> {
        let mut counts = BTreeMap::new();
        for order in &group.rings().set.orders {
            for member in 0..group.member_count() {
                *counts.entry([member, order.next(member)]).or_default() += 1;
            }
        }
        counts
    }

    fn has_only_strides(group: &Group) -> bool {
        group.rings().set.orders.iter().all(|order| matches!(order, RingOrder::Stride { .. }))
    }

    #[test]
    fn rings_load_every_link_of_a_full_mesh_equally() {
        for members in 3..=13 {
            let group = group_of(&direct_pod(members), 0..members);
            let counts = rings_on_each_hop(&group);
            assert_eq!(counts.len() as u32, members * (members - 1), "{members}");
            // Only for 4 and 6 members is there no set of rings that takes each link once (Tillson, 1980).
            let expected = if matches!(members, 4 | 6) { 2 } else { 1 };
            assert!(counts.values().all(|&count| count == expected), "{members}");
            assert_eq!(has_only_strides(&group), matches!(members, 3 | 5 | 7 | 11 | 13), "{members}");
        }
    }

    #[test]
    fn rings_leave_at_most_one_link_of_each_member_idle_in_a_large_full_mesh() {
        for members in [16, 45, 64, 128] {
            let group = group_of(&direct_pod(members), 0..members);
            let links_in_use = if members % 2 == 1 { members - 1 } else { members - 2 };
            assert!(rings_on_each_hop(&group).len() as u32 >= members * links_in_use, "{members}");
            assert!(group.rings().link_rate >= f64::from(links_in_use), "{members}");
        }
    }

    #[test]
    fn rings_use_every_link_of_a_torus() {
        for side in [3, 4, 6, 8] {
            let mut torus = Cabling::default();
            for node in 0..side * side {
                let to_the_right = node / side * side + (node + 1) % side;
                let below = (node + side) % (side * side);
                torus.join(NodeId(node), NodeId(to_the_right), 1, LinkClass::default());
                torus.join(NodeId(node), NodeId(below), 1, LinkClass::default());
            }
            assert_eq!(group_of(&torus, 0..side * side).rings().link_rate, 4.0, "{side}");
        }
    }

    #[test]
    fn a_ring_leaves_each_leaf_once_whatever_the_numbers_of_its_members() {
        let blocked = group_of(&two_tier_pod(24, 4, |node| node / 6), 0..24);
        assert_eq!(blocked.rings().set.orders.len(), 1);
        assert!(has_only_strides(&blocked));

        let leaf_of = |node| node % 4;
        let interleaved = group_of(&two_tier_pod(24, 4, leaf_of), 0..24);
        let hops = rings_on_each_hop(&interleaved).into_keys();
        assert_eq!(hops.filter(|&[from, to]| leaf_of(from) != leaf_of(to)).count(), 4);
    }

    #[test]
    fn groups_that_are_linked_alike_have_the_same_geometry() {
        let pod = two_tier_pod(32, 4, |node| node / 8);
        assert_eq!(geometry_of(&pod, 0..4), geometry_of(&pod, 20..24));
        assert_eq!(geometry_of(&pod, [0, 4, 8, 12]), geometry_of(&pod, [25, 29, 17, 21]));
        assert_ne!(geometry_of(&pod, [0, 4, 8, 12]), geometry_of(&pod, [0, 8, 4, 12]));
        assert_ne!(geometry_of(&pod, 0..4), geometry_of(&pod, 6..10));
        assert!(group_of(&pod, 8..16).is_flat && !group_of(&pod, 6..10).is_flat);
    }
}
