//! The estimate by which the generic library ranks its plans. It only chooses a plan: no result is taken from it.

use flitwise_base::units::{BitRate, Picos};

use super::plan::{CollectivePlan, MessageSize};
use super::schedule::{Peer, Step};
use crate::software::Framing;

/// The share of the links' rate that the estimate takes to be payload, on any fabric.
const EFFICIENCY: f64 = 0.85;

/// What a collective library knows of its pod. Only `in_network` depends on the fabric.
#[derive(Clone, Copy)]
pub struct PodEstimate {
    /// The rate of all the ports of an accelerator together.
    pub rate: BitRate,
    /// The rate of the ports that lead to one peer.
    pub pair_rate: BitRate,
    /// The one-way latency of a write, until it is in the target's memory.
    pub latency: Picos,
    /// Whether data takes several paths to a peer, so that a fence costs a round trip.
    pub has_paths: bool,
    /// Whether the switches can reduce and multicast.
    pub in_network: bool,
}

/// Estimates the time of a plan in picoseconds, from the steps of its busiest member. The time is that of one slice's
/// way through the schedule, plus the interval at which each of the other slices follows it.
///
/// `step` is scratch space, which the caller keeps so that ranking many plans does not allocate.
pub fn estimate_time(plan: &CollectivePlan, network: &PodEstimate, step: &mut Step) -> f64 {
    let shape = plan.shape;
    let in_network = plan.source.is_in_network();
    let MessageSize { body, tail } = plan.message_size(1, 0);
    let block_time = |rate: BitRate| (body + tail) as f64 * 8e12 / EFFICIENCY / rate.0 as f64;
    let block_time_on_all_ports = block_time(network.rate);
    let block_time_to_one_peer = block_time(network.pair_rate);
    let latency = network.latency.0 as f64;
    let needs_fence = network.has_paths && plan.framing == Framing::Simple;
    let message_latency = latency * if needs_fence { 3.0 } else { 1.0 };

    // These are the times for which one slice occupies the member's links in each direction.
    let mut outbound_time = 0.0;
    let mut inbound_time = 0.0;
    // These are the largest values over the channels.
    let mut slice_latency: f64 = 0.0;
    let mut software_time: f64 = 0.0;
    let mut pipeline_stages = 1;
    for channel in 0..shape.channels {
        let mut channel_latency = 0.0;
        let mut channel_software_time = 0.0;
        let mut channel_stages = 0;
        for index in 0..plan.schedule.step_count(shape.busiest_member, channel) {
            let step = step.load(&*plan.schedule, shape.busiest_member, channel, index);
            let Step { receives, loads, sends, .. } = step;

            // These count blocks.
            let sent = sends.iter().map(|send| f64::from(send.count)).sum::<f64>();
            let received = receives.iter().map(|receive| f64::from(receive.count)).sum::<f64>();
            let loaded = loads.len() as f64;
            let reduced = loads.iter().filter(|load| load.peer == Peer::Group).count() as f64 * shape.blocks as f64;
            let multicast = if in_network { sent * f64::from(shape.members.min(shape.blocks)) } else { 0.0 };
            let issued = sent + loaded;

            let peers = sends.chunk_by(|a, b| a.peer == b.peer).count().max(loads.len()).max(1) as f64;
            let link_time = f64::max(
                issued * block_time_to_one_peer / peers,
                issued.max(reduced).max(multicast) * block_time_on_all_ports,
            );
            outbound_time += f64::max(
                (sent + reduced) * block_time_on_all_ports,
                sent * block_time_to_one_peer / peers / f64::from(shape.channels),
            );
            inbound_time += (received + loaded) * block_time_on_all_ports;
            if issued > 0.0 && !in_network && shape.depth == 1 {
                channel_stages += 1;
            }

            let fixed_time = plan.fixed_time(step, index, 0).0 as f64;
            let work_time = plan.work_time(step, index, 0).0 as f64;
            let wait_time = if receives.is_empty() {
                0.0
            } else if received > 0.0 {
                message_latency
            } else {
                // A flag alone needs no fence.
                latency
            };
            let load_round_trip = if loads.is_empty() { 0.0 } else { 2.0 * latency };
            let transfer_time = work_time.max(link_time).max(plan.costs.peer_time(body).0 as f64);
            channel_latency += wait_time + fixed_time + load_round_trip + transfer_time;
            channel_software_time += fixed_time + work_time;
        }
        slice_latency = slice_latency.max(channel_latency);
        software_time = software_time.max(channel_software_time);
        pipeline_stages = u32::max(pipeline_stages, channel_stages);
    }
    let period = f64::max(outbound_time, inbound_time).max(software_time);
    let slices = plan.fractional_slices();
    let latency_bound = slice_latency * f64::from(shape.depth) + (slices - 1.0) * period / f64::from(pipeline_stages);
    let throughput_bound = slices * period + message_latency;
    latency_bound.max(throughput_bound)
}
