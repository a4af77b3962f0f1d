//! The time that software takes for each step of a plan.

use super::nccl::Kernel;
use super::{Layout, Step};
use crate::software::{Framing, Software};
use flitwise_base::units::{BitRate, Picos};

/// What software charges for one plan.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// The time before the first step.
    pub launch: Picos,
    /// The number of transfers that can be under way at once.
    pub channels: usize,
    pub(super) steps: StepCosts,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum StepCosts {
    Generic(Generic),
    Nccl(Kernel),
}

/// The costs of a library that pays a fixed time for each step, and then moves the step's bytes at a fixed rate.
/// All are in picoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Generic {
    step: f64,
    peer_step: f64,
    /// The time of a byte in one channel.
    channel_byte: f64,
    /// The time of a byte that all the channels of a lane share.
    lane_byte: f64,
    /// The time of a byte that goes to one peer.
    peer_byte: f64,
    /// A step uses fewer channels until each has this many bytes.
    min_channel_bytes: u64,
}

/// One slice's part in a step.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub step: &'a Step,
    /// The bytes of each block that the slice has.
    pub bytes: u64,
    /// Whether this is the first step of the first slice.
    pub is_first: bool,
    /// Whether this is the last step of the last slice.
    pub is_last: bool,
}

/// A time in picoseconds. An unset time is zero.
pub(super) fn picos(time: Option<Picos>) -> f64 {
    time.unwrap_or_default().0 as f64
}

/// The picoseconds that one byte takes at `rate`. An unset rate is no limit.
pub(super) fn byte_time(rate: Option<BitRate>) -> f64 {
    rate.map_or(0.0, |rate| 8e12 / rate.0 as f64)
}

impl Costs {
    /// The costs of any schedule that is not one of NCCL's own kernels.
    pub fn generic(layout: &Layout, in_network: bool, framing: Framing, software: &Software) -> Self {
        let is_send = layout.collective.is_point_to_point() && !layout.lanes_are_channels;
        let (step, rate) = match framing {
            _ if in_network => (software.in_network_step, software.in_network_rate),
            Framing::Simple if is_send => (software.simple_step, software.send_rate.or(software.simple_rate)),
            _ => software.step_and_rate(framing),
        };
        let channels = if layout.lanes_are_channels { layout.lanes } else { software.channels.unwrap_or(1) };
        let channels_in_a_lane = f64::from(channels) / f64::from(layout.lanes);
        let generic = Generic {
            step: picos(step),
            peer_step: picos(software.peer_step),
            channel_byte: byte_time(rate),
            lane_byte: byte_time(rate) / channels_in_a_lane,
            peer_byte: byte_time(software.peer_rate.filter(|_| is_send)),
            min_channel_bytes: framing.min_channel_bytes(),
        };
        Self {
            launch: software.launch.unwrap_or_default(),
            channels: channels as usize,
            steps: StepCosts::Generic(generic),
        }
    }

    /// Whether software neither delays the steps nor limits their rate.
    pub fn are_free(&self) -> bool {
        match self.steps {
            StepCosts::Generic(costs) => [costs.step, costs.channel_byte, costs.peer_byte] == [0.0; 3],
            StepCosts::Nccl(kernel) => kernel.is_free(),
        }
    }

    /// The time before a step does anything.
    #[inline]
    pub(super) fn fixed_time(&self, turn: Turn) -> Picos {
        let time = match &self.steps {
            StepCosts::Generic(costs) => {
                let further_peers = turn.step.receives.len().saturating_sub(1);
                costs.step + costs.peer_step * further_peers as f64
            }
            StepCosts::Nccl(kernel) => kernel.fixed_time(turn),
        };
        Picos(time as u64)
    }

    /// The time for which the channels work on a step, while the ports move its data.
    #[inline]
    pub(super) fn work_time(&self, turn: Turn) -> Picos {
        let time = match &self.steps {
            StepCosts::Generic(costs) => {
                let bytes = u64::from(turn.step.work) * turn.bytes;
                let on_one_channel = bytes.min(costs.min_channel_bytes) as f64 * costs.channel_byte;
                on_one_channel.max(bytes as f64 * costs.lane_byte)
            }
            StepCosts::Nccl(kernel) => kernel.work_time(turn),
        };
        Picos(time as u64)
    }

    /// The least time in which software sends `bytes` to one peer.
    #[inline]
    pub fn peer_time(&self, bytes: u64) -> Picos {
        match &self.steps {
            StepCosts::Generic(costs) => Picos((bytes as f64 * costs.peer_byte) as u64),
            // NCCL's limit is on all the peers together, so it is part of a step's work.
            StepCosts::Nccl(_) => Picos(0),
        }
    }
}
