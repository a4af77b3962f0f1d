//! What the steps of NCCL's three kinds of kernel cost. Times are in picoseconds.

use super::{MIN_NVLS_CHUNK, slot_payload};
use crate::collective::costs::{Turn, byte_time, picos};
use crate::collective::{Collective, Layout};
use crate::software::{Framing, Software};

#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    Ring(RingKernel),
    Nvls(NvlsKernel),
    Send(SendKernel),
}

impl Kernel {
    /// The time before a step does anything.
    pub fn fixed_time(&self, turn: Turn) -> f64 {
        match self {
            Self::Ring(_) => 0.0,
            Self::Nvls(kernel) => kernel.fixed_time(turn),
            Self::Send(kernel) => kernel.fixed_time(turn),
        }
    }

    /// The time for which the channels work on a step, while the ports move its data.
    pub fn work_time(&self, turn: Turn) -> f64 {
        match self {
            Self::Ring(kernel) => kernel.work_time(turn),
            Self::Nvls(kernel) => kernel.work_time(turn),
            Self::Send(kernel) => kernel.work_time(turn),
        }
    }

    /// Whether the kernel neither delays its steps nor limits their rate.
    pub fn is_free(&self) -> bool {
        match self {
            Self::Ring(kernel) => [kernel.sync, kernel.byte] == [0.0; 2],
            Self::Nvls(kernel) => kernel.stage == 0.0,
            Self::Send(kernel) => [kernel.sync, kernel.byte, kernel.peer_byte] == [0.0; 3],
        }
    }
}

/// A ring or a chain. A channel synchronises and copies while its earlier stores are still on their way, so a step
/// takes as long as the channels or as the ports, whichever is slower.
#[derive(Clone, Copy, Debug)]
pub struct RingKernel {
    framing: Framing,
    is_chain: bool,
    /// The channels that share a block.
    channels: f64,
    /// The bytes after which a channel tells its peer of them.
    slice: f64,
    /// The time to wait for a slice and to post it.
    sync: f64,
    /// The time of a byte in one channel, and of a byte that the channel only copies locally.
    byte: f64,
    local_byte: f64,
}

impl RingKernel {
    pub fn new(software: &Software, framing: Framing, channels: f64, slice: u64, is_chain: bool) -> Self {
        let (sync, rate) = software.step_and_rate(framing);
        let local_rate = if framing == Framing::Simple { software.copy_rate.or(rate) } else { rate };
        Self {
            framing,
            is_chain,
            channels,
            slice: slice as f64,
            sync: picos(sync),
            byte: byte_time(rate),
            local_byte: byte_time(local_rate),
        }
    }

    fn work_time(&self, Turn { step, bytes, is_first, .. }: Turn) -> f64 {
        let bytes = bytes as f64 / self.channels;
        let forwards = !step.receives.is_empty() && !step.sends.is_empty();
        match self.framing {
            // Lines stream through a chain, so a channel synchronises only at the start.
            Framing::Ll | Framing::Ll128 if self.is_chain => bytes * self.byte + if is_first { self.sync } else { 0.0 },
            // Each thread forwards its first line as it comes, so one pass of the threads overlaps the previous hop.
            Framing::Ll if forwards => {
                self.sync + (bytes - Framing::Ll.min_channel_bytes() as f64).max(0.0) * self.byte
            }
            Framing::Ll | Framing::Ll128 => self.sync + bytes * self.byte,
            _ if self.is_chain => (bytes / self.slice).ceil().max(1.0) * self.sync + bytes * self.byte,
            // A ring cuts even the smallest chunk into two slices. Its last step only copies locally, and after the
            // first slice the channels no longer wait for their peers.
            _ if step.sends.is_empty() => {
                let first_slice = bytes.min(self.slice);
                2.0 * self.sync + first_slice * self.byte + (bytes - first_slice) * self.local_byte
            }
            _ => (bytes / self.slice).ceil().max(2.0) * self.sync + bytes * self.byte,
        }
    }
}

/// NVLS, which is a pipeline of up to three stages. Every rank copies its input into a multicast buffer, the heads
/// load-reduce and multicast, and every rank copies the result out. Each stage works through the whole buffer, one
/// round of chunks at a time, so the pace is that of the whole size and not of a rank's share.
#[derive(Clone, Copy, Debug)]
pub struct NvlsKernel {
    /// The time that one stage takes for the first round.
    stage: f64,
    /// The time that the pipeline takes for each byte of a block.
    block_byte: f64,
    /// Whether the collective has the first stage, and the last.
    copies_in: bool,
    copies_out: bool,
}

impl NvlsKernel {
    /// `round` is the bytes that all the channels move for all the heads at a time.
    pub fn new(software: &Software, layout: &Layout, size: u64, round: u64, channels: u64) -> Self {
        let collective = layout.collective;
        let copies_read = if collective.reduces() { f64::from(layout.members) } else { 0.0 };
        let channel_byte = byte_time(software.in_network_rate) + copies_read * byte_time(software.fan_in_rate);
        let byte = channel_byte / channels as f64;
        // In each round a channel synchronises once, and then takes each head's chunk in turn. A small call has
        // chunks for only some of the heads.
        let chunks = size.div_ceil(channels * MIN_NVLS_CHUNK).clamp(1, layout.blocks.into());
        let overhead = picos(software.simple_step) + chunks as f64 * picos(software.in_network_step);
        let whole = size.div_ceil(round) as f64 * overhead + size as f64 * byte;
        Self {
            stage: overhead + size.min(round) as f64 * byte,
            block_byte: whole * f64::from(layout.blocks) / size.max(1) as f64,
            copies_in: collective.reduces(),
            copies_out: !matches!(collective, Collective::ReduceScatter | Collective::Reduce),
        }
    }

    /// The pipeline fills before the first step, and drains before the last ends.
    fn fixed_time(&self, turn: Turn) -> f64 {
        if turn.is_first && self.copies_in || turn.is_last && self.copies_out { self.stage } else { 0.0 }
    }

    /// The step that sets the pace is the load-reduce, or the multicast of a collective that reduces nothing.
    fn work_time(&self, Turn { step, bytes, .. }: Turn) -> f64 {
        let sets_pace = if self.copies_in { !step.loads.is_empty() } else { !step.sends.is_empty() };
        if sets_pace { bytes as f64 * self.block_byte } else { 0.0 }
    }
}

/// A group of sends and receives. Each send has a few channels of its own, and sends share a channel once there
/// are too few.
#[derive(Clone, Copy, Debug)]
pub struct SendKernel {
    /// The channels of one send, and all that there are.
    channels: u64,
    all_channels: u64,
    /// The bytes that a channel posts at a time.
    chunk: f64,
    sync: f64,
    peer_step: f64,
    /// The time of a byte: in a sending channel, in a receiving one, to the peers together, and to the rank itself.
    byte: f64,
    receive_byte: f64,
    peer_byte: f64,
    self_send_byte: f64,
}

impl SendKernel {
    pub fn new(software: &Software, framing: Framing, channels: u64, all_channels: u64) -> Self {
        let mut kernel = Self {
            channels,
            all_channels,
            chunk: slot_payload(framing) as f64,
            sync: 0.0,
            peer_step: picos(software.peer_step),
            byte: 0.0,
            receive_byte: 0.0,
            peer_byte: byte_time(software.peer_rate),
            self_send_byte: 0.0,
        };
        match framing {
            // With flags among the data, the receiver copies each line as it comes.
            Framing::Ll => kernel.byte = byte_time(software.send_ll_rate.or(software.ll_rate)),
            Framing::Ll128 => kernel.byte = byte_time(software.ll128_rate),
            Framing::Simple | Framing::Auto => {
                kernel.sync = picos(software.simple_step);
                kernel.byte = byte_time(software.send_rate.or(software.simple_rate));
                kernel.receive_byte = byte_time(software.copy_rate.or(software.simple_rate));
                kernel.self_send_byte = byte_time(software.self_send_rate);
            }
        }
        kernel
    }

    /// How many of a step's `operations` share the busiest channel.
    fn sharers(&self, operations: usize) -> f64 {
        (operations as u64 * self.channels).div_ceil(self.all_channels) as f64
    }

    /// A rank's own share is a send to itself, which competes with the others for its memory. A channel with several
    /// sends works on one while another waits, so they divide that delay among them.
    fn fixed_time(&self, Turn { step, bytes, .. }: Turn) -> f64 {
        let sends = step.sends.len() + step.copies.len();
        if sends == 0 {
            return self.peer_step * step.receives.len().saturating_sub(1) as f64;
        }
        let own_bytes = step.copies.len() as f64 * bytes as f64;
        self.sync + own_bytes * self.self_send_byte / self.sharers(sends)
    }

    fn work_time(&self, Turn { step, bytes, .. }: Turn) -> f64 {
        let channel_bytes = bytes as f64 / self.channels as f64;
        let sends = step.sends.len() + step.copies.len();
        if sends == 0 {
            // The receiver keeps up with the sender, so it has only the last chunk left to copy when that has come.
            return self.sharers(step.receives.len()) * channel_bytes.min(self.chunk) * self.receive_byte;
        }
        let in_channels = self.sharers(sends) * channel_bytes * self.byte;
        let to_peers = step.sends.len() as f64 * bytes as f64 * self.peer_byte;
        in_channels.max(to_peers)
    }
}
