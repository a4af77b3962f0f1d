//! A schedule that is written out step by step, as that of an MSCCL file is, on ranks of several pods.

use std::collections::BTreeMap;

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{Cause, Rank, Split, Stage};

use super::groups::Groups;
use super::planner::{CallPlan, CallPlanner};
use super::steps::{StepCosts, in_software};
use crate::collective::{Peer, Schedule, Step, StepId, block_bytes, slot_bytes};
use crate::graph::CallSpec;
use crate::software::Framing;

/// The most slices in which a block is pipelined.
const MAX_SLICES: f64 = 32.0;

/// The times of one slice of a block.
struct SliceTimes {
    bytes: f64,
    costs: StepCosts,
    /// The time of a byte on an accelerator's links in its pod, and on its NICs.
    pod_byte_time: f64,
    nic_byte_time: f64,
}

impl CallPlanner<'_, '_> {
    /// Plans a schedule that has been proved. The first slice takes its longest chain of steps, and the others follow
    /// at the rate of the fullest link or the busiest thread block.
    pub(super) fn written_schedule(
        &mut self,
        groups: &Groups,
        call: CallSpec,
        schedule: &dyn Schedule,
        framing: Framing,
    ) -> Result<CallPlan, Diagnostic> {
        let shape = schedule.shape();
        let members = &groups.all[0];
        let mut step = Step::default();
        let mut max_moved_blocks: f64 = 0.0;
        for (member, channel) in
            (0..shape.members).flat_map(|member| (0..shape.channels).map(move |channel| (member, channel)))
        {
            let mut moved_blocks = 0.0;
            for index in 0..schedule.step_count(member, channel) {
                moved_blocks += f64::from(step.load(schedule, member, channel, index).blocks_moved);
                for send in &step.sends {
                    let Peer::Member(peer) = send.peer else { continue };
                    self.model.links.add_transfer(members[member as usize], members[peer as usize], send.count.into());
                }
            }
            max_moved_blocks = max_moved_blocks.max(moved_blocks);
        }
        let pattern = self.model.links.finish_pattern()?;

        let block = block_bytes(&shape, call.size, self.choices.reduction) as f64;
        let slices = (block / slot_bytes(framing) as f64).ceil().clamp(1.0, MAX_SLICES);
        let traffic = self.model.traffic(pattern, block, self.messages(framing, block / slices))?;
        let network = self.model.links.network;
        let times = SliceTimes {
            bytes: block / slices,
            costs: self.step_costs(groups, pattern, framing)?,
            pod_byte_time: traffic.pod_cost * 8e12 / self.model.pod.platform.port_rates[0].0 as f64,
            nic_byte_time: traffic.network_cost * network.byte_time() / f64::from(network.max_own_nics()),
        };
        let first_slice = longest_chain(schedule, members, network.pod_size, &times);
        let in_thread_block = in_software((block - times.bytes) * max_moved_blocks * times.costs.byte_time);
        let delay = times.costs.within_pod.or_longer(times.costs.between_pods);
        let pace = first_slice.scaled_to((first_slice.total() - delay.total()).max(0.0)) + in_thread_block;
        let mut plan = self.plan_of(groups, "msccl", framing, vec![Stage { delay, pace, traffic: vec![traffic] }]);
        plan.method.slices = slices as u32;
        Ok(plan)
    }
}

/// Returns the time in which one slice passes through all the steps, if no two messages share a link.
fn longest_chain(schedule: &dyn Schedule, members: &[Rank], pod_size: u32, times: &SliceTimes) -> Split {
    let shape = schedule.shape();
    // This holds the ends of the steps that each channel of each member has taken.
    let mut ends = vec![vec![Vec::<Split>::new(); shape.channels as usize]; shape.members as usize];
    let mut arrivals = BTreeMap::<(u32, StepId, u32), Split>::new();
    let mut pending = Vec::from_iter(0..shape.members);
    let mut step = Step::default();
    while let Some(member) = pending.pop() {
        for channel in 0..shape.channels {
            let own_ends = &mut ends[member as usize];
            let index = own_ends[channel as usize].len() as u32;
            if index == schedule.step_count(member, channel) {
                continue;
            }
            step.load(schedule, member, channel, index);
            let id = StepId { channel, index };
            let messages = step.receives.iter().map(|receive| arrivals.get(&(member, id, receive.slot)));
            let other_channel =
                step.after.iter().map(|after| own_ends[after.channel as usize].get(after.index as usize));
            let Some(awaited) = messages.chain(other_channel).collect::<Option<Vec<&Split>>>() else { continue };
            let start = awaited
                .into_iter()
                .chain(own_ends[channel as usize].last())
                .copied()
                .fold(Split::default(), Split::or_longer);

            let work = f64::from(step.blocks_moved) * times.bytes * times.costs.byte_time;
            let mut end = start + in_software(times.costs.sync + work);
            for send in &step.sends {
                let Peer::Member(peer) = send.peer else { continue };
                let bytes = f64::from(send.count) * times.bytes;
                let (on_links, latency) = if members[member as usize] / pod_size == members[peer as usize] / pod_size {
                    (Split::of(Cause::PodLinks, bytes * times.pod_byte_time), times.costs.within_pod)
                } else {
                    (Split::of(Cause::Nics, bytes * times.nic_byte_time), times.costs.between_pods)
                };
                end = end.or_longer(start + in_software(times.costs.sync) + on_links);
                arrivals.insert((peer, send.to_step, send.slot), end + latency);
                pending.push(peer);
            }
            own_ends[channel as usize].push(end);
            pending.push(member);
        }
    }
    ends.into_iter().flatten().flatten().fold(Split::default(), Split::or_longer)
}
