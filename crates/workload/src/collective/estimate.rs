//! The estimate by which the generic library ranks its plans. It only chooses a plan: no result is taken from it.
//!
//! The time of a plan is that of one slice's way through the schedule, plus the interval at which each of the other
//! slices follows it. It is at least the time that the most loaded link takes. All times are in picoseconds.

use std::rc::Rc;

use super::congestion::{Congestion, StepTraffic};
use super::costs::Costs;
use super::group::Group;
use super::plan::{CollectivePlan, MessageSize, PlanChoice, ScheduleSource};
use super::routes::Route;
use super::schedule::{Peer, Step};
use super::transport::Transport;
use crate::collective_kind::{Algorithm, Collective};
use crate::software::Framing;

/// The share of the links' rate that the estimate takes to be payload, on any fabric.
const EFFICIENCY: f64 = 0.85;
/// The bytes that the estimate adds to each message, for the headers of its flag and of its last data.
const MESSAGE_OVERHEAD_BYTES: f64 = 48.0;

/// Estimates the plans of one schedule, which differ in their slices.
pub struct Estimator<'a> {
    transport: &'a Transport,
    links: LinkModel<'a>,
    /// The rate of all the links of a member, in bytes per picosecond.
    member_rate: f64,
    /// Whether the schedule is a tree or a chain, in which each step passes through several members in turn.
    is_tree: bool,
    in_network: bool,
}

/// How the estimate learns what a step's messages meet.
enum LinkModel<'a> {
    /// Every pair has this route, and no member has more to do than the schedule's busiest.
    Uniform(&'a Route),
    Congested(Rc<Congestion>),
}

/// The blocks that the busiest member moves in one step.
struct Blocks {
    sent: f64,
    received: f64,
    loaded: f64,
    /// The blocks that the switch reads from the member, for the load-reduces of all members.
    reduced: f64,
    /// The blocks that the multicasts of all members bring to the member.
    multicast: f64,
    /// The flags that those multicasts bring to the member.
    multicast_flags: f64,
    /// The number of channels, each of which has such a step.
    channels: f64,
    /// The number of members that the step sends to or loads from, which is at least 1.
    peers: f64,
}

/// What one slice of a block costs.
struct BlockCost {
    /// The bytes of data, without a tail.
    body: u64,
    /// The bytes that it takes on a link.
    wire_bytes: f64,
    /// The round trips for which it takes all the tags of a link.
    round_trips: f64,
}

/// What one slice asks of the busiest member, in one channel or in all of them.
#[derive(Default)]
struct SliceTotals {
    /// The time from the start of the first step to the end of the last.
    latency: f64,
    /// The part of that time in which the member waits for messages that are in flight.
    flight_time: f64,
    /// The longest time that one message is in flight.
    message_latency: f64,
    software_time: f64,
    /// The time that the hops of a tree lose to one another, which counts once on the way through the tree.
    contention_time: f64,
    /// The number of steps that issue data, each of which can work on another slice.
    pipeline_stages: u32,
    /// The byte time of the member's outgoing links. Only a uniform model counts it.
    outbound_byte_time: f64,
    inbound_blocks: f64,
    round_trip_load: f64,
}

impl<'a> Estimator<'a> {
    /// Returns `None` if a message of the schedule has no route.
    pub fn new(group: &'a Group, choice: &PlanChoice, costs: &Costs) -> Option<Self> {
        let in_network = choice.source.is_in_network();
        // A switch computes only where all pairs are linked alike, and an MSCCL file leaves only its slices to choose.
        let links = if group.is_flat || in_network || choice.source == ScheduleSource::MscclFile {
            LinkModel::Uniform(group.neighbour_route.as_ref()?)
        } else {
            LinkModel::Congested(group.congestion(choice, costs.thread_blocks)?)
        };
        let collective = choice.schedule.shape().collective;
        let has_root = matches!(collective, Collective::Broadcast | Collective::Reduce);
        let is_tree = match choice.source {
            ScheduleSource::BuiltIn(Algorithm::Ring) => has_root,
            ScheduleSource::BuiltIn(Algorithm::Tree) => has_root || collective == Collective::AllReduce,
            _ => false,
        };
        let member_rate = if in_network { group.in_network_rate() } else { group.member_rate };
        Some(Self { transport: &group.routes.transport, links, member_rate, is_tree, in_network })
    }

    pub fn time(&self, plan: &CollectivePlan) -> f64 {
        let MessageSize { body, tail } = plan.message_size(1, 0);
        let block = BlockCost {
            body,
            wire_bytes: (body + tail) as f64 / EFFICIENCY + MESSAGE_OVERHEAD_BYTES,
            round_trips: self.transport.round_trips(body, tail),
        };
        let mut step = Step::default();
        let channels = (0..plan.shape.channels).map(|channel| self.channel_totals(plan, channel, &block, &mut step));
        let totals = channels.fold(SliceTotals::default(), SliceTotals::beside);

        let (byte_time, round_trip_load) = match &self.links {
            LinkModel::Uniform(_) => {
                (totals.outbound_byte_time.max(totals.inbound_blocks / self.member_rate), totals.round_trip_load)
            }
            LinkModel::Congested(congestion) => (congestion.byte_time, congestion.round_trip_load),
        };
        let memory_time = totals.inbound_blocks * body as f64 / self.transport.memory_bandwidth.bytes_per_pico();
        let busy_time = (byte_time * block.wire_bytes).max(memory_time).max(totals.software_time);
        let tag_time = round_trip_load * block.round_trips;
        let interval = busy_time.max(tag_time) / f64::from(totals.pipeline_stages.max(1));

        let slices = plan.fractional_slices();
        let depth = f64::from(plan.shape.depth);
        // A path through a tree has one member more than it has hops.
        let first_slice = depth * totals.latency + if self.is_tree { totals.software_time } else { 0.0 };
        let latency_bound = first_slice + totals.contention_time + (slices - 1.0) * interval;
        let fill_time = if self.is_tree { depth * totals.flight_time } else { totals.message_latency };
        let throughput_bound = f64::max(slices * busy_time + fill_time, slices * tag_time);
        latency_bound.max(throughput_bound)
    }

    /// Follows the first slice through the busiest member's steps in one channel. `step` is scratch space.
    fn channel_totals(&self, plan: &CollectivePlan, channel: u32, block: &BlockCost, step: &mut Step) -> SliceTotals {
        let shape = &plan.shape;
        let peer_time = plan.costs.peer_time(block.body).0 as f64;
        let mut totals = SliceTotals::default();
        let mut previous_traffic = None;
        let mut has_just_sent = false;
        for index in 0..plan.schedule.step_count(shape.busiest_member, channel) {
            let step = step.load(&*plan.schedule, shape.busiest_member, channel, index);
            let blocks = Blocks::of(step, plan);
            let traffic = match &self.links {
                LinkModel::Uniform(route) => {
                    let to_each_peer = blocks.sent / blocks.peers / route.rate / f64::from(shape.channels);
                    totals.outbound_byte_time += to_each_peer.max((blocks.sent + blocks.reduced) / self.member_rate);
                    self.uniform_traffic(&blocks, route)
                }
                LinkModel::Congested(congestion) => congestion.step(shape, index),
            };
            totals.inbound_blocks += blocks.received + blocks.loaded;
            totals.round_trip_load += traffic.round_trip_load;
            if blocks.sent + blocks.loaded > 0.0 && !self.in_network && !self.is_tree {
                totals.pipeline_stages += 1;
            }

            // A tree sends to the same step of another member, and any other schedule sends to a later step. The root
            // of a broadcast receives nothing, but the others wait for what it has sent.
            let wait_time = if self.is_tree {
                self.message_latency(plan, &traffic, block)
            } else if has_just_sent || !step.receives.is_empty() {
                let incoming = previous_traffic.unwrap_or(traffic);
                let has_only_flags = !step.receives.is_empty() && blocks.received == 0.0;
                if has_only_flags { incoming.latency } else { self.message_latency(plan, &incoming, block) }
            } else {
                0.0
            };
            previous_traffic = Some(traffic);
            has_just_sent = !step.sends.is_empty() && !shape.has_explicit_thread_blocks;

            let load_time = if step.loads.is_empty() { 0.0 } else { traffic.round_trip };
            let fixed_time = plan.fixed_time(step, index, 0).0 as f64;
            let work_time = plan.work_time(step, index, 0).0 as f64;
            // The first transactions need not wait for a tag.
            let tag_time = traffic.round_trip_load * block.round_trips - traffic.round_trip;
            let transfer_time = self.link_time(&traffic, block).max(tag_time).max(work_time).max(peer_time);
            totals.latency += wait_time + fixed_time + load_time + transfer_time;
            totals.contention_time += (traffic.byte_time * block.wire_bytes - transfer_time).max(0.0);
            totals.flight_time += wait_time;
            totals.message_latency = totals.message_latency.max(wait_time);
            totals.software_time += fixed_time + work_time;
        }
        totals
    }

    /// Returns the time for which one slice of a step occupies its links.
    fn link_time(&self, traffic: &StepTraffic, block: &BlockCost) -> f64 {
        // The levels of a tree send one after another, so they do not hold up one another's first slice.
        let byte_time = if self.is_tree { traffic.byte_time_alone } else { traffic.byte_time };
        byte_time * block.wire_bytes
    }

    /// Returns the time from when a message's data has left until its receiver knows that the data is there.
    fn message_latency(&self, plan: &CollectivePlan, traffic: &StepTraffic, block: &BlockCost) -> f64 {
        let has_fence = block.body > 0 && plan.framing == Framing::Simple && traffic.fenced_latency > traffic.latency;
        if !has_fence {
            return traffic.latency;
        }
        if self.in_network {
            return traffic.fenced_latency;
        }
        // While the fence waits, later slices fill the port's queue as far as its tags allow, ahead of the flag.
        let link_time = self.link_time(traffic, block);
        let windows = traffic.round_trip_load * block.round_trips / traffic.round_trip;
        let full_queue_time = if windows > 0.0 { link_time / windows } else { f64::INFINITY };
        let later_slices_time = (plan.fractional_slices() - 1.0) * link_time;
        let queue_time = (full_queue_time.min(later_slices_time) - traffic.round_trip).max(0.0);
        traffic.fenced_latency + queue_time
    }

    /// Returns what a step meets if every pair has this route.
    fn uniform_traffic(&self, blocks: &Blocks, route: &Route) -> StepTraffic {
        let in_switch = if self.in_network { self.transport.reduction_latency.0 as f64 } else { 0.0 };
        // The reducer that faces a member has tags of its own, for round trips over that member's link alone. It needs
        // one for the flag of each member, and all flags take the same link.
        let reducer_round_trip = route.round_trip / 2.0;
        let flag_round_trips = (blocks.multicast_flags / self.transport.outstanding).ceil().max(1.0);
        let latency = route.latency + in_switch / 2.0 + (flag_round_trips - 1.0) * reducer_round_trip;
        let round_trip = route.round_trip + in_switch;
        // The root of a tree sends a block of every tree, and its other members send or receive as many.
        let issued = if self.is_tree { blocks.channels } else { blocks.sent + blocks.loaded };
        let through_reducer = blocks.reduced.max(blocks.multicast);
        let on_all_links = issued.max(through_reducer) / self.member_rate;
        let byte_time = on_all_links.max(issued / blocks.peers / route.rate);
        // A load holds its bytes in the reduction buffer until every member has answered.
        let windows_per_buffer = self.transport.reduction_buffer / self.transport.window_bytes();
        let time_in_buffer = reducer_round_trip + self.transport.memory_latency.0 as f64 + in_switch;
        let buffer_load = if self.in_network { blocks.loaded * time_in_buffer / windows_per_buffer } else { 0.0 };
        let reducer_load =
            f64::max(blocks.reduced * (reducer_round_trip + in_switch), blocks.multicast * reducer_round_trip);
        let tag_load = reducer_load.max(issued * round_trip);
        StepTraffic {
            byte_time,
            byte_time_alone: byte_time,
            round_trip_load: tag_load.max(buffer_load) / f64::from(route.links),
            latency,
            fenced_latency: if route.needs_fence { round_trip + latency } else { latency },
            round_trip,
        }
    }
}

impl SliceTotals {
    /// Combines the totals of channels that run side by side and share the member's links.
    fn beside(self, other: Self) -> Self {
        Self {
            latency: self.latency.max(other.latency),
            flight_time: self.flight_time.max(other.flight_time),
            message_latency: self.message_latency.max(other.message_latency),
            software_time: self.software_time.max(other.software_time),
            contention_time: self.contention_time.max(other.contention_time),
            pipeline_stages: self.pipeline_stages.max(other.pipeline_stages),
            outbound_byte_time: self.outbound_byte_time + other.outbound_byte_time,
            inbound_blocks: self.inbound_blocks + other.inbound_blocks,
            round_trip_load: self.round_trip_load + other.round_trip_load,
        }
    }
}

impl Blocks {
    fn of(step: &Step, plan: &CollectivePlan) -> Self {
        let Step { receives, loads, sends, .. } = step;
        let shape = &plan.shape;
        let sent = sends.iter().map(|send| f64::from(send.count)).sum::<f64>();
        let load_reduces = loads.iter().filter(|load| load.peer == Peer::Group).count();
        // Every member multicasts a flag that has no data, but only those that have a block multicast data.
        let multicasting_members = match plan.source.is_in_network() {
            true if sent > 0.0 => shape.members.min(shape.blocks),
            true => shape.members,
            false => 0,
        };
        Self {
            sent,
            received: receives.iter().map(|receive| f64::from(receive.count)).sum(),
            loaded: loads.len() as f64,
            reduced: load_reduces as f64 * f64::from(shape.blocks),
            multicast: sent * f64::from(multicasting_members),
            multicast_flags: sends.len() as f64 * f64::from(multicasting_members),
            channels: f64::from(shape.channels),
            peers: sends.chunk_by(|a, b| a.peer == b.peer).count().max(loads.len()).max(1) as f64,
        }
    }
}
