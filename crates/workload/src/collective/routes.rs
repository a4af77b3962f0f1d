//! The route between two members of a group, as shares of the resources that it crosses.

use super::geometry::{Attachment, Geometry, Leaf, Links, links_to};
use super::transport::{Transport, TrunkChoice};

/// One direction of a set of links that carry the same traffic, such as a member's links to a switch.
#[derive(Clone, Copy)]
pub struct Resource {
    /// The rate of all the links together, in bytes per picosecond.
    pub rate: f64,
    /// The number of trunks of which a switch gives each pair just one. It is 1 if every pair uses all the links.
    pub choices: u32,
    /// The number of groups like this one that fit on the leaf, and so are taken to share its trunks.
    pub sharing_groups: f64,
}

/// The part of a pair's traffic that crosses one resource.
#[derive(Clone, Copy)]
pub struct Share {
    pub resource: usize,
    pub fraction: f64,
    /// Whether the resource is a set of the source's own links.
    pub is_first_hop: bool,
}

/// The way from one member to another.
#[derive(Clone, Default)]
pub struct Route {
    pub shares: Vec<Share>,
    /// The number of the source's links over which the traffic is spread.
    pub links: u32,
    /// The rate of the route if nothing else uses it, in bytes per picosecond.
    pub rate: f64,
    /// The one-way time of a write until it is in the target's memory, in picoseconds.
    pub latency: f64,
    /// The time from a transaction's issue until its response has come, in picoseconds.
    pub round_trip: f64,
    /// Whether a flag must wait until the data before it has been acknowledged.
    pub needs_fence: bool,
    legs: Vec<Leg>,
}

/// The part of a route that goes through one plane, or over the links that join the pair directly.
#[derive(Clone, Copy)]
struct Leg {
    links: u32,
    /// The rate of one link, in bytes per picosecond.
    link_rate: f64,
    latency: u64,
    /// The number of nodes on the leg's plane, or zero if it has no switch.
    reach: u32,
    /// The sets of links that the leg crosses, which are at most the source's, two sets of trunks and the target's.
    crossings: [Option<Lanes>; 4],
}

/// The consecutive resources of one direction of a set of links. Where traffic is pinned, each link that it can be
/// pinned to is a resource. Otherwise there is only one.
#[derive(Clone, Copy)]
struct Lanes {
    first: usize,
    count: u32,
}

/// The resources of both directions of a set of links.
#[derive(Clone, Copy)]
struct Duplex {
    outbound: Lanes,
    inbound: Lanes,
}

/// The resources of a member or of a leaf.
#[derive(Default)]
struct DeviceResources {
    /// The links of each attachment of a member, or the uplinks of a leaf.
    upward: Vec<Duplex>,
    /// The links to each neighbour, in the direction that leads there.
    to_neighbours: Vec<Lanes>,
}

/// Finds the routes among the members of one geometry.
pub struct Routes {
    pub geometry: Geometry,
    pub transport: Transport,
    /// Whether a pair keeps to the nearest of its ports, which are those that reach the fewest nodes.
    pub uses_nearest_ports: bool,
    pub resources: Vec<Resource>,
    members: Vec<DeviceResources>,
    /// The resources of each leaf of each plane.
    leaves: Vec<Vec<DeviceResources>>,
}

/// Numbers the resources of a geometry.
struct ResourceTable {
    resources: Vec<Resource>,
    is_pinned: bool,
}

impl ResourceTable {
    /// Adds one direction of a set of links, over which a member can spread its traffic `ways` ways.
    fn add(&mut self, resource: Resource, ways: u32) -> Lanes {
        let lanes = Lanes { first: self.resources.len(), count: if self.is_pinned { ways } else { 1 } };
        let lane = Resource { rate: resource.rate / f64::from(lanes.count), ..resource };
        self.resources.resize(lanes.first + lanes.count as usize, lane);
        lanes
    }

    fn add_duplex(&mut self, resource: Resource, ways: u32) -> Duplex {
        Duplex { outbound: self.add(resource, ways), inbound: self.add(resource, ways) }
    }

    fn add_members(&mut self, geometry: &Geometry) -> Vec<DeviceResources> {
        let own = |rate| Resource { rate, choices: 1, sharing_groups: 1.0 };
        let mut members = Vec::new();
        for member in &geometry.members {
            let mut device = DeviceResources::default();
            for &Attachment { plane, links, .. } in &member.attachments {
                let links = Links { count: links.count * geometry.planes[plane as usize].copies, ..links };
                device.upward.push(self.add_duplex(own(links.total_rate()), links.count));
            }
            for &(_, links) in &member.neighbours {
                device.to_neighbours.push(self.add(own(links.total_rate()), links.count));
            }
            members.push(device);
        }
        members
    }

    fn add_leaves(&mut self, geometry: &Geometry, trunk_choice: TrunkChoice) -> Vec<Vec<DeviceResources>> {
        let mut members_on: Vec<Vec<u32>> = geometry.planes.iter().map(|plane| vec![0; plane.leaves.len()]).collect();
        // Each of a member's parallel links to a leaf is a rail, which has trunks of its own.
        let mut rails = vec![1; geometry.planes.len()];
        for &Attachment { plane, leaf, links } in geometry.members.iter().flat_map(|member| &member.attachments) {
            members_on[plane as usize][leaf as usize] += 1;
            rails[plane as usize] = links.count.max(rails[plane as usize]);
        }

        let mut planes = Vec::new();
        for (index, plane) in geometry.planes.iter().enumerate() {
            let rails = rails[index];
            let ways = plane.copies * rails;
            // No more groups can share a trunk than fit on the plane, or on the leaves at its ends.
            let groups_on_plane = f64::from(plane.nodes) / f64::from(members_on[index].iter().sum::<u32>());
            let groups_on = |leaf: usize| {
                groups_on_plane.min(f64::from(plane.leaves[leaf].nodes) / f64::from(members_on[index][leaf]))
            };
            let trunks = |links: Links, sharing_groups: f64| Resource {
                rate: f64::from(plane.copies) * links.total_rate(),
                choices: if trunk_choice == TrunkChoice::Spread { 1 } else { (links.count / rails).max(1) },
                sharing_groups,
            };
            let mut leaves = Vec::new();
            for (number, leaf) in plane.leaves.iter().enumerate() {
                let mut device = DeviceResources::default();
                if let Some(uplinks) = leaf.uplinks {
                    device.upward.push(self.add_duplex(trunks(uplinks, groups_on(number)), ways));
                }
                for &(neighbour, links) in &leaf.neighbours {
                    let sharing_groups = groups_on(number).min(groups_on(neighbour as usize));
                    device.to_neighbours.push(self.add(trunks(links, sharing_groups), ways));
                }
                leaves.push(device);
            }
            planes.push(leaves);
        }
        planes
    }
}

impl Routes {
    pub fn new(geometry: Geometry, transport: Transport, uses_nearest_ports: bool) -> Self {
        let mut table = ResourceTable { resources: Vec::new(), is_pinned: geometry.is_pinned() };
        let members = table.add_members(&geometry);
        let leaves = table.add_leaves(&geometry, transport.trunk_choice);
        Self { geometry, transport, uses_nearest_ports, resources: table.resources, members, leaves }
    }

    /// Returns whether there is a route between two members. A member reaches itself.
    pub fn reaches(&self, from: u32, to: u32) -> bool {
        from == to || self.legs(from, to).next().is_some()
    }

    /// Returns whether every member has a route to every other.
    pub fn is_fully_connected(&self) -> bool {
        let connects = |members: &[u32]| members.iter().all(|&from| members.iter().all(|&to| self.reaches(from, to)));
        if self.geometry.has_direct_links() {
            return connects(&Vec::from_iter(0..self.geometry.member_count()));
        }
        // Members on the same switches have the same routes, so two of them stand for all.
        let leaves = self.geometry.members_by_leaf();
        connects(&Vec::from_iter(leaves.iter().flat_map(|members| members.iter().take(2)).copied()))
    }

    /// Writes the route between two different members into `route`, and returns whether there is one.
    pub fn find(&self, from: u32, to: u32, route: &mut Route) -> bool {
        route.legs.clear();
        route.legs.extend(self.legs(from, to));
        if route.legs.is_empty() {
            return false;
        }
        let pinned_link = self.keep_pinned_leg(from, to, &mut route.legs);
        // The flag that follows the data may take any of the pair's links.
        route.needs_fence = route.legs.iter().map(|leg| leg.links).sum::<u32>() > self.transport.max_ordered_links;
        if self.uses_nearest_ports {
            let shortest_reach = route.legs.iter().map(|leg| leg.reach).min();
            route.legs.retain(|leg| Some(leg.reach) == shortest_reach);
        }
        route.links = route.legs.iter().map(|leg| leg.links).sum();

        route.shares.clear();
        route.rate = f64::INFINITY;
        let mut flight_time = 0;
        for leg in &route.legs {
            let fraction = f64::from(leg.links) / f64::from(route.links);
            route.rate = route.rate.min(leg.link_rate * f64::from(route.links));
            flight_time = leg.latency.max(flight_time);
            for (hop, lanes) in leg.crossings.iter().flatten().enumerate() {
                let resource = lanes.first + (pinned_link % lanes.count) as usize;
                let Resource { rate, choices, .. } = self.resources[resource];
                route.rate = route.rate.min(rate / f64::from(choices) / fraction);
                route.shares.push(Share { resource, fraction, is_first_hop: hop == 0 });
            }
        }
        let one_way = (flight_time + self.transport.stack_latency.0) as f64;
        route.latency = one_way + self.transport.memory_latency.0 as f64;
        route.round_trip = route.latency + one_way;
        true
    }

    /// If traffic is pinned, narrows the legs to the one link that the pair takes, and returns its index in its leg.
    fn keep_pinned_leg(&self, from: u32, to: u32, legs: &mut Vec<Leg>) -> u32 {
        let pinning_id = |member: u32| self.geometry.members[member as usize].pinning_id;
        let Some((from_id, to_id)) = pinning_id(from).zip(pinning_id(to)) else { return 0 };
        let mut link = (from_id + to_id) % legs.iter().map(|leg| leg.links).sum::<u32>();
        while link >= legs[0].links {
            link -= legs.remove(0).links;
        }
        legs.truncate(1);
        legs[0].links = 1;
        link
    }

    fn legs(&self, from: u32, to: u32) -> impl Iterator<Item = Leg> {
        let source = &self.geometry.members[from as usize];
        let direct = links_to(&source.neighbours, to).map(|(index, links)| Leg {
            links: links.count,
            link_rate: links.rate.bytes_per_pico(),
            latency: links.latency.0,
            reach: 0,
            crossings: [Some(self.members[from as usize].to_neighbours[index]), None, None, None],
        });
        let switched = (0..source.attachments.len()).filter_map(move |index| self.switched_leg(from, index, to));
        direct.into_iter().chain(switched)
    }

    /// Returns the leg that starts at the attachment of `from` with this `index`, if its plane leads to `to`.
    fn switched_leg(&self, from: u32, index: usize, to: u32) -> Option<Leg> {
        let near = self.geometry.members[from as usize].attachments[index];
        let far_attachments = &self.geometry.members[to as usize].attachments;
        let far_index = far_attachments.binary_search_by_key(&near.plane, |far| far.plane).ok()?;
        let far = far_attachments[far_index];
        let plane = &self.geometry.planes[near.plane as usize];
        let outbound = self.members[from as usize].upward[index].outbound;
        let inbound = self.members[to as usize].upward[far_index].inbound;
        let mut leg = Leg {
            links: plane.copies * near.links.count.min(far.links.count),
            link_rate: near.links.rate.min(far.links.rate).bytes_per_pico(),
            latency: near.links.latency.0 + far.links.latency.0,
            reach: plane.nodes,
            crossings: [Some(outbound), None, None, Some(inbound)],
        };
        if near.leaf == far.leaf {
            return Some(leg);
        }

        let [near_leaf, far_leaf] = [near, far].map(|end| &plane.leaves[end.leaf as usize]);
        let [near_trunks, far_trunks] = [near, far].map(|end| &self.leaves[end.plane as usize][end.leaf as usize]);
        if let Some((neighbour, trunks)) = links_to(&near_leaf.neighbours, far.leaf) {
            leg.latency += trunks.latency.0;
            leg.crossings[1] = Some(near_trunks.to_neighbours[neighbour]);
        } else if share_a_spine(near_leaf, far_leaf) {
            leg.latency += near_leaf.uplinks?.latency.0 + far_leaf.uplinks?.latency.0;
            leg.crossings[1] = Some(near_trunks.upward[0].outbound);
            leg.crossings[2] = Some(far_trunks.upward[0].inbound);
        } else {
            return None;
        }
        Some(leg)
    }
}

fn share_a_spine(one: &Leaf, other: &Leaf) -> bool {
    one.spines.iter().any(|spine| other.spines.binary_search(spine).is_ok())
}
