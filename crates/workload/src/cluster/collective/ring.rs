//! The ring of all the members, which enters each pod by a NIC, passes through its members, and leaves by a NIC.

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{Cause, Split, Stage, Traffic};

use super::groups::Groups;
use super::layout::Layout;
use super::planner::{CallPlan, CallPlanner};
use super::steps::in_software;
use crate::collective::{FLAG_BYTES, RingKernel, slot_bytes};
use crate::collective_kind::{Algorithm, Collective};
use crate::graph::CallSpec;
use crate::software::Framing;

/// Returns the number of steps of a ring and the bytes that a member sends in each, if the collective has a ring.
pub fn steps_and_block(CallSpec { collective, size }: CallSpec, members: u32) -> Option<(f64, f64)> {
    let peers = f64::from(members - 1);
    let share = size.div_ceil(members.into()) as f64;
    match collective {
        Collective::AllReduce => Some((2.0 * peers, share)),
        Collective::AllGather | Collective::ReduceScatter => Some((peers, share)),
        Collective::Barrier => Some((peers, FLAG_BYTES as f64)),
        _ => None,
    }
}

impl CallPlanner<'_, '_> {
    /// Returns `None` if the collective has no ring.
    pub(super) fn ring(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        framing: Framing,
    ) -> Result<Option<CallPlan>, Diagnostic> {
        let Some((steps, block)) = steps_and_block(call, groups.members) else { return Ok(None) };
        let software = self.software();
        let pattern = self.pattern(groups, Layout::Ring)?;
        let costs = self.step_costs(groups, pattern, framing)?;

        // Small calls use fewer thread blocks. With LL, the threshold applies to each member's share.
        let counted_bytes = if framing == Framing::Ll { block as u64 } else { call.size };
        let thread_blocks =
            (counted_bytes / framing.min_thread_block_bytes()).clamp(1, software.thread_blocks().into()) as f64;
        // A thread block posts a slice while it works on the next. The proxy sends nothing until a slice is complete.
        let slice_bytes = match framing {
            Framing::Simple | Framing::Auto => software.chunk.map_or(2 * slot_bytes(framing), |chunk| chunk.0),
            Framing::Ll | Framing::Ll128 => slot_bytes(framing),
        };
        let slices =
            (block / thread_blocks / slice_bytes as f64).ceil().max(if framing == Framing::Simple { 2.0 } else { 1.0 });
        let messages = self.messages(framing, block / slices / costs.nics);
        let traffic = self.model.traffic(pattern, steps * block, messages)?;

        let peaks = self.model.links.pattern(pattern).peaks;
        let on_pod_links = Split::of(Cause::PodLinks, block * peaks[Cause::PodLinks] * traffic.pod_cost);
        let step = if software.is_nccl() {
            let kernel = RingKernel::new(software, framing, thread_blocks, slice_bytes, false);
            in_software(kernel.forwarding_time(block as u64)).or_longer(on_pod_links)
        } else {
            in_software(costs.sync) + in_software(block / thread_blocks * costs.byte_time).or_longer(on_pod_links)
        };
        let slice = Traffic { units: block / slices, pod_cost: 0.0, ..traffic };
        let slice_time =
            slice.time(self.model.links.patterns()).or_longer(in_software(slice.units * costs.proxy_byte_time));
        let crossing = costs.between_pods + slice_time;

        // The longest chain of steps follows one block, and so crosses the network once for each pod that it leaves.
        let crossings =
            if groups.pods > 1 { (steps * f64::from(groups.pods) / f64::from(groups.members)).ceil() } else { 0.0 };
        let chain = step * steps + costs.within_pod * (steps - crossings) + crossing * crossings;
        // Even where the links set the pace, the last block must still arrive.
        let delay = if groups.pods > 1 { costs.between_pods } else { costs.within_pod };
        let pace = chain
            .scaled_to(chain.total() - delay.total())
            .or_longer(in_software(steps * block * costs.proxy_byte_time));
        let stage = Stage { delay, pace, traffic: vec![traffic] };
        Ok(Some(self.plan_of(groups, Algorithm::Ring.name(), framing, vec![stage])))
    }
}
