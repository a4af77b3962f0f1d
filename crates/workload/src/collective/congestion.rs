//! What a schedule's messages meet on the links of a group whose pairs are not all linked alike.
//!
//! The figures do not depend on the size of the collective, so they are worked out once for each schedule and geometry.
//! All times are in picoseconds, and a *byte time* is the time for each byte of a block.

use super::link_loads::LinkLoads;
use super::routes::{Route, Routes};
use super::schedule::{Peer, Schedule, ScheduleShape, Step};

/// Of a schedule that has more steps than this, evenly spaced ones stand for the others.
const MAX_EXAMINED_STEPS: u32 = 16;
/// Of a step that has more peers than this, every `PEER_SAMPLING`-th stands for the others.
const MAX_EXAMINED_PEERS: usize = 128;
/// This is prime, so that the sampled peers do not keep to a few ports or to one place on each leaf.
const PEER_SAMPLING: usize = 17;

pub struct Congestion {
    /// The examined steps, of which each stands for `spacing` steps.
    steps: Vec<StepTraffic>,
    spacing: u32,
    /// The byte time of the link that is most loaded over the whole schedule.
    pub byte_time: f64,
    /// The largest sum of [`StepTraffic::round_trip_load`] that one member has over the whole schedule.
    pub round_trip_load: f64,
}

/// What a typical member meets when all members take one step together.
#[derive(Clone, Copy, Default)]
pub struct StepTraffic {
    /// The byte time of the most loaded link that the member's messages cross.
    pub byte_time: f64,
    /// The byte time of the member's messages if no other member sends.
    pub byte_time_alone: f64,
    /// The round trip of the member's messages, times the number of blocks that each of their links carries.
    pub round_trip_load: f64,
    /// The one-way latency of the member's slowest message.
    pub latency: f64,
    /// The same with the round trip of a fence, where a flag needs one.
    pub fenced_latency: f64,
    /// The round trip of the member's slowest transaction.
    pub round_trip: f64,
}

/// All that one member exchanges with one peer in one step of a channel.
struct Exchange {
    peer: u32,
    blocks: f64,
    is_load: bool,
}

/// What one member does in one step. Serial rings do not wait for one another, so a member has one of these for each
/// of them. Otherwise it has one for all its channels together.
#[derive(Clone, Default)]
struct MemberTraffic {
    /// The sum of the byte times that the exchanges would have alone.
    serial_byte_time: f64,
    longest_byte_time: f64,
    round_trip_load: f64,
    /// The resources that the member's data crosses.
    resources: Vec<usize>,
    sent: Latencies,
    received: Latencies,
}

#[derive(Clone, Copy, Default)]
struct Latencies {
    plain: f64,
    fenced: f64,
    round_trip: f64,
}

impl Latencies {
    fn include(&mut self, route: &Route) {
        self.plain = self.plain.max(route.latency);
        let fence = if route.needs_fence { route.round_trip } else { 0.0 };
        self.fenced = self.fenced.max(fence + route.latency);
        self.round_trip = self.round_trip.max(route.round_trip);
    }
}

/// The traffic of all the members in one step.
struct StepLoads<'a> {
    links: LinkLoads<'a>,
    members: Vec<MemberTraffic>,
    /// The number of entries that each member has in `members`.
    entries_per_member: u32,
}

impl Congestion {
    /// Returns `None` if a message has no route. A member has one transfer under way for each of its serial rings, or
    /// else at most `thread_blocks`.
    pub fn of(schedule: &dyn Schedule, routes: &Routes, thread_blocks: u32) -> Option<Self> {
        let ScheduleShape { steps, has_serial_rings, .. } = schedule.shape();
        let thread_blocks = if has_serial_rings { 1 } else { thread_blocks };
        let spacing = steps.div_ceil(MAX_EXAMINED_STEPS);
        let mut congestion = Self { steps: Vec::new(), spacing, byte_time: 0.0, round_trip_load: 0.0 };
        let mut byte_times = vec![0.0; routes.resources.len()];
        let mut round_trip_loads = vec![0.0; routes.resources.len()];
        let mut serial_byte_time = 0.0;
        let may_sample = routes.is_fully_connected() && !routes.geometry.has_direct_links();
        // A schedule with many steps is a ring, whose last step sends nothing.
        let sending_steps = if spacing == 1 { steps } else { steps - 1 };
        for index in (0..sending_steps).step_by(spacing as usize) {
            let loads = StepLoads::of(schedule, index, routes, may_sample)?;
            let weight = f64::from(spacing.min(sending_steps - index));
            for resource in 0..routes.resources.len() {
                byte_times[resource] += weight * loads.links.time(resource);
                round_trip_loads[resource] += weight * loads.links.round_trip_load(resource);
            }
            let serial = |member: &MemberTraffic| member.serial_byte_time / f64::from(thread_blocks);
            serial_byte_time += weight * loads.members.iter().map(serial).fold(0.0, f64::max);
            congestion.steps.push(loads.summary(thread_blocks));
        }
        congestion.byte_time = byte_times.into_iter().fold(serial_byte_time, f64::max);
        congestion.round_trip_load = round_trip_loads.into_iter().fold(0.0, f64::max);
        Some(congestion)
    }

    /// Returns the traffic that the step with this index sends and loads.
    pub fn step(&self, shape: &ScheduleShape, index: u32) -> StepTraffic {
        if self.spacing > 1 && index + 1 == shape.steps {
            return StepTraffic::default();
        }
        self.steps[(index / self.spacing) as usize]
    }
}

impl<'a> StepLoads<'a> {
    fn of(schedule: &dyn Schedule, index: u32, routes: &'a Routes, may_sample: bool) -> Option<Self> {
        let shape = schedule.shape();
        let entries_per_member = if shape.has_serial_rings { shape.channels } else { 1 };
        let members = vec![MemberTraffic::default(); (shape.members * entries_per_member) as usize];
        let mut loads = Self { links: LinkLoads::new(routes), members, entries_per_member };
        let mut step = Step::default();
        let mut route = Route::default();
        let mut exchanges = Vec::new();
        for member in 0..shape.members {
            for channel in (0..shape.channels).filter(|&channel| index < schedule.step_count(member, channel)) {
                list_exchanges(step.load(schedule, member, channel, index), &mut exchanges);
                let sampling = if may_sample && exchanges.len() > MAX_EXAMINED_PEERS { PEER_SAMPLING } else { 1 };
                for alike in exchanges.chunks(sampling) {
                    let exchange = &alike[alike.len() / 2];
                    let count = alike.len() as f64;
                    if !routes.find(member, exchange.peer, &mut route) {
                        return None;
                    }
                    loads.add_requests(member, channel, exchange, &route, count);
                    if exchange.is_load {
                        routes.find(exchange.peer, member, &mut route);
                    }
                    loads.add_data(member, channel, exchange, &route, count);
                }
            }
        }
        Some(loads)
    }

    fn entry(&mut self, member: u32, channel: u32) -> &mut MemberTraffic {
        &mut self.members[(member * self.entries_per_member + channel % self.entries_per_member) as usize]
    }

    /// Adds the latency and the tags of `count` exchanges like this one, whose requests take `route`.
    fn add_requests(&mut self, member: u32, channel: u32, exchange: &Exchange, route: &Route, count: f64) {
        let round_trip_load = self.links.add_issued(route, count * exchange.blocks);
        self.entry(exchange.peer, channel).received.include(route);
        let issuer = self.entry(member, channel);
        issuer.sent.include(route);
        issuer.round_trip_load = issuer.round_trip_load.max(round_trip_load);
    }

    /// Adds the data of `count` exchanges like this one, which takes `route`.
    fn add_data(&mut self, member: u32, channel: u32, exchange: &Exchange, route: &Route, count: f64) {
        if exchange.blocks == 0.0 {
            return;
        }
        self.links.add(route, exchange.blocks, count);
        let issuer = self.entry(member, channel);
        let byte_time = exchange.blocks / route.rate;
        issuer.serial_byte_time += count * byte_time;
        issuer.longest_byte_time = issuer.longest_byte_time.max(byte_time);
        issuer.resources.extend(route.shares.iter().map(|share| share.resource));
    }

    /// Takes the mean over the members that have traffic, since data that is passed on meets one member after another.
    fn summary(&self, thread_blocks: u32) -> StepTraffic {
        let alone =
            |member: &MemberTraffic| member.longest_byte_time.max(member.serial_byte_time / f64::from(thread_blocks));
        let together = |member: &MemberTraffic| {
            member.resources.iter().map(|&resource| self.links.time(resource)).fold(alone(member), f64::max)
        };
        StepTraffic {
            byte_time: self.mean(together),
            byte_time_alone: self.mean(alone),
            round_trip_load: self.mean(|member| member.round_trip_load),
            latency: f64::max(self.mean(|member| member.sent.plain), self.mean(|member| member.received.plain)),
            fenced_latency: f64::max(
                self.mean(|member| member.sent.fenced),
                self.mean(|member| member.received.fenced),
            ),
            round_trip: self.mean(|member| member.sent.round_trip),
        }
    }

    /// Returns the mean of a figure over the members for which it is not zero.
    fn mean(&self, figure: impl Fn(&MemberTraffic) -> f64) -> f64 {
        let figures: Vec<f64> = self.members.iter().map(figure).filter(|&value| value > 0.0).collect();
        figures.iter().sum::<f64>() / figures.len().max(1) as f64
    }
}

/// Lists the peers of a step in `exchanges`. It leaves out what goes to the whole group.
fn list_exchanges(step: &Step, exchanges: &mut Vec<Exchange>) {
    exchanges.clear();
    for sends in step.sends.chunk_by(|one, other| one.peer == other.peer) {
        if let Peer::Member(peer) = sends[0].peer {
            let blocks = sends.iter().map(|send| f64::from(send.count)).sum();
            exchanges.push(Exchange { peer, blocks, is_load: false });
        }
    }
    for load in &step.loads {
        if let Peer::Member(peer) = load.peer {
            exchanges.push(Exchange { peer, blocks: 1.0, is_load: true });
        }
    }
}
