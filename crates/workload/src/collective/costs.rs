//! The time that software takes for each step of a plan.

use flitwise_base::units::Picos;

use super::nccl_kernel::NcclKernel;
use super::schedule::{ScheduleShape, SliceStep};
use crate::software::{Framing, Software, picos, picos_per_byte};
use crate::token_exchange::KernelTimes;

/// What software charges for one plan.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// The time before the first step.
    pub launch: Picos,
    /// The number of thread blocks, which is how many transfers can be under way at once.
    pub thread_blocks: usize,
    pub(super) steps: StepCosts,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum StepCosts {
    Generic(GenericCosts),
    Nccl(NcclKernel),
    /// A dispatch or a combine, whose first step sends and whose second receives.
    Experts(KernelTimes),
}

/// The costs of a library that pays a fixed time for each step, and then moves the step's bytes at a fixed rate.
/// All times are in picoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct GenericCosts {
    step_time: f64,
    /// The further time for each peer after the first that a step receives from.
    time_per_peer: f64,
    /// The time that one thread block takes for a byte.
    thread_block_byte_time: f64,
    /// The time that all the thread blocks of a channel together take for a byte.
    channel_byte_time: f64,
    /// The time of a byte that is sent to one peer.
    peer_byte_time: f64,
    /// A step uses fewer thread blocks until each has this many bytes.
    min_thread_block_bytes: u64,
}

impl Costs {
    /// Returns the costs of any schedule that is not one of NCCL's own kernels.
    pub fn generic(shape: &ScheduleShape, in_network: bool, framing: Framing, software: &Software) -> Self {
        let is_send = shape.collective.is_point_to_point() && !shape.has_explicit_thread_blocks;
        let step_time = if in_network { software.in_network_step } else { software.step_time(framing) };
        let rate = match framing {
            _ if in_network => software.in_network_rate,
            Framing::Simple if is_send => software.send_rate.or(software.simple_rate),
            _ => software.rate(framing),
        };
        let thread_blocks = if shape.has_explicit_thread_blocks { shape.channels } else { software.thread_blocks() };
        let thread_blocks_per_channel = f64::from(thread_blocks) / f64::from(shape.channels);
        let generic = GenericCosts {
            step_time: picos(step_time),
            time_per_peer: picos(software.peer_step),
            thread_block_byte_time: picos_per_byte(rate),
            channel_byte_time: picos_per_byte(rate) / thread_blocks_per_channel,
            peer_byte_time: if is_send { picos_per_byte(software.peer_rate) } else { 0.0 },
            min_thread_block_bytes: framing.min_thread_block_bytes(),
        };
        Self {
            launch: software.launch.unwrap_or_default(),
            thread_blocks: thread_blocks as usize,
            steps: StepCosts::Generic(generic),
        }
    }

    /// Returns whether software neither delays the steps nor limits their rate.
    pub fn are_free(&self) -> bool {
        match self.steps {
            StepCosts::Generic(costs) => {
                costs.step_time == 0.0 && costs.thread_block_byte_time == 0.0 && costs.peer_byte_time == 0.0
            }
            StepCosts::Nccl(kernel) => kernel.is_free(),
            StepCosts::Experts(KernelTimes { before, work, after }) => before + work + after == Picos(0),
        }
    }

    /// Returns the time before a step does anything.
    #[inline]
    pub(super) fn fixed_time(&self, slice_step: SliceStep) -> Picos {
        let time = match &self.steps {
            StepCosts::Generic(costs) => {
                let further_peers = slice_step.step.receives.len().saturating_sub(1);
                costs.step_time + costs.time_per_peer * further_peers as f64
            }
            StepCosts::Nccl(kernel) => kernel.fixed_time(slice_step),
            StepCosts::Experts(times) => return if slice_step.is_first { times.before } else { times.after },
        };
        Picos(time as u64)
    }

    /// Returns the time for which the thread blocks work on a step, while the ports move its data.
    #[inline]
    pub(super) fn work_time(&self, slice_step: SliceStep) -> Picos {
        let time = match &self.steps {
            StepCosts::Generic(costs) => {
                let bytes = u64::from(slice_step.step.blocks_moved) * slice_step.bytes;
                let on_one_thread_block = bytes.min(costs.min_thread_block_bytes) as f64 * costs.thread_block_byte_time;
                on_one_thread_block.max(bytes as f64 * costs.channel_byte_time)
            }
            StepCosts::Nccl(kernel) => kernel.work_time(slice_step),
            StepCosts::Experts(times) => return if slice_step.is_first { times.work } else { Picos(0) },
        };
        Picos(time as u64)
    }

    /// Returns the shortest time in which software can send `bytes` to one peer.
    #[inline]
    pub fn peer_time(&self, bytes: u64) -> Picos {
        match &self.steps {
            StepCosts::Generic(costs) => Picos((bytes as f64 * costs.peer_byte_time) as u64),
            // NCCL's limit is on all the peers together, so it is part of a step's work.
            StepCosts::Nccl(_) => Picos(0),
            StepCosts::Experts(_) => Picos(0),
        }
    }
}
